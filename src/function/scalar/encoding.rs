//! The functions that spell bytes and integers in Base64, hexadecimal or binary, and parse them back.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};

use crate::Result;
use crate::function::call::{ArgReader, KernelCall, excerpt};
use crate::function::cast::Caster;
use crate::function::definition::{Returns, STRING, ScalarDefinition, define};
use crate::function::param::Param::{Any, Bytes, Integer, Str};

pub const LOWER_HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";
const UPPER_HEX_DIGITS: &[u8; 16] = b"0123456789ABCDEF";

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("to_base64", &[Bytes], STRING, to_base64),
    define("from_base64", &[Str], STRING, from_base64),
    define("hex", &[Any], STRING, hex),
    define("unhex", &[Str], Returns::Fixed(&DataType::BinaryView), unhex),
    define("bin", &[Integer], STRING, bin),
];

fn to_base64(call: &KernelCall) -> Result<ArrayRef> {
    let bytes = ArgReader::new(call.args[0].as_binary_view());
    call.build_strings(|row, out| {
        BASE64_STANDARD.encode_string(bytes.get(row)?, out);
        Some(())
    })
}

/// Padding is optional. The decoded bytes are read as UTF-8.
fn from_base64(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    let mut decoded = Vec::new();
    call.try_build_strings(|row, out| {
        let encoded = strings.get(row)?;
        decoded.clear();
        if BASE64_STANDARD_NO_PAD.decode_vec(encoded.trim_end_matches('='), &mut decoded).is_err() {
            return Some(Err(call.error(format!("{:?} is not Base64", excerpt(encoded)))));
        }
        out.push_str(&String::from_utf8_lossy(&decoded));
        Some(Ok(()))
    })
}

/// Appends two of `digits` for each byte.
pub fn push_hex(bytes: &[u8], digits: &[u8; 16], out: &mut String) {
    for byte in bytes {
        out.push(digits[usize::from(byte >> 4)].into());
        out.push(digits[usize::from(byte & 0xf)].into());
    }
}

/// The hexadecimal spelling of each value of `column`, cast to bytes.
pub fn hex_strings(call: &KernelCall, column: &ArrayRef, digits: &[u8; 16]) -> Result<ArrayRef> {
    let bytes = Caster::strict(call.zone).cast(column, &DataType::BinaryView)?;
    let bytes = ArgReader::new(bytes.as_binary_view());
    call.build_strings(|row, out| {
        push_hex(bytes.get(row)?, digits, out);
        Some(())
    })
}

/// Spells an integer as a number, and anything else byte by byte.
fn hex(call: &KernelCall) -> Result<ArrayRef> {
    if !call.args[0].data_type().is_integer() {
        return hex_strings(call, &call.args[0], UPPER_HEX_DIGITS);
    }
    let integers = cast(&call.args[0], &DataType::Int64)?;
    let integers = ArgReader::new(integers.as_primitive::<Int64Type>());
    call.build_strings(|row, out| write!(out, "{:X}", integers.get(row)?).ok())
}

/// A string that is not hexadecimal yields null. With an odd number of digits, the first stands for a zero byte.
fn unhex(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    let digit_value = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    call.build_bytes(|row, out| {
        let (odd_digit, pairs) = strings.get(row)?.as_bytes().as_rchunks::<2>();
        if let [digit] = *odd_digit {
            digit_value(digit)?;
            out.push(0);
        }
        for &[high, low] in pairs {
            out.push(digit_value(high)? << 4 | digit_value(low)?);
        }
        Some(())
    })
}

fn bin(call: &KernelCall) -> Result<ArrayRef> {
    let integers = call.integer_arg(0);
    call.build_strings(|row, out| write!(out, "{:b}", integers.get(row)?).ok())
}
