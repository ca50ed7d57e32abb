//! `INET_ATON` and `INET_NTOA`, which convert between IPv4 addresses and their numbers.

use std::fmt::Write;
use std::net::Ipv4Addr;

use arrow::array::ArrayRef;
use arrow::datatypes::Int64Type;

use crate::Result;
use crate::function::call::KernelCall;
use crate::function::definition::{BIGINT, STRING, ScalarDefinition, define};
use crate::function::param::Param::{Integer, Str};

pub static FUNCTIONS: &[ScalarDefinition] =
    &[define("inet_aton", &[Str], BIGINT, inet_aton), define("inet_ntoa", &[Integer], STRING, inet_ntoa)];

fn inet_aton(call: &KernelCall) -> Result<ArrayRef> {
    let addresses = call.string_arg(0);
    call.build_primitives::<Int64Type>(|row| parse_address(addresses.get(row)?).map(i64::from))
}

/// Parses one to four decimal bytes. The last is always the lowest byte, so `127.1` is `127.0.0.1`.
fn parse_address(address: &str) -> Option<u32> {
    let parse_byte = |digits: &str| if digits.starts_with('+') { None } else { digits.parse::<u8>().ok() };
    let mut parts = address.split('.');
    let mut bytes = [0, 0, 0, parse_byte(parts.next_back()?)?];
    for (position, part) in parts.enumerate() {
        *bytes[..3].get_mut(position)? = parse_byte(part)?;
    }
    Some(u32::from_be_bytes(bytes))
}

/// A number that 32 unsigned bits cannot hold yields null.
fn inet_ntoa(call: &KernelCall) -> Result<ArrayRef> {
    let numbers = call.integer_arg(0);
    call.build_strings(|row, out| {
        let number = u32::try_from(numbers.get(row)?).ok()?;
        write!(out, "{}", Ipv4Addr::from_bits(number)).ok()
    })
}
