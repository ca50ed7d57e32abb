//! `ENCODE` and `DECODE`, which convert between strings and bytes in the character sets that every JVM has.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use encoding_rs::{UTF_16BE, UTF_16LE};

use crate::Result;
use crate::function::call::{ArgReader, KernelCall};
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::param::Param::{Bytes, Str};

const BYTE_ORDER_MARK: u16 = 0xfeff;

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define(
        "encode",
        &[Str, Str],
        Returns::Computed(|site| check_charset(site, DataType::BinaryView)),
        encode,
    ),
    define(
        "decode",
        &[Bytes, Str],
        Returns::Computed(|site| check_charset(site, DataType::Utf8View)),
        decode,
    ),
];

/// A character set that `ENCODE` and `DECODE` accept.
#[derive(Clone, Copy)]
enum JavaCharset {
    Utf8,
    /// ASCII or Latin-1: each character up to `last` is the byte of its code point.
    SingleByte {
        last: u8,
    },
    /// Big-endian after a byte order mark. In decoding, the mark is optional and may say little-endian.
    Utf16,
    Utf16BigEndian,
    Utf16LittleEndian,
}

impl JavaCharset {
    fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_uppercase().as_str() {
            "UTF-8" | "UTF8" => Self::Utf8,
            "US-ASCII" => Self::SingleByte { last: 0x7f },
            "ISO-8859-1" => Self::SingleByte { last: 0xff },
            "UTF-16" => Self::Utf16,
            "UTF-16BE" => Self::Utf16BigEndian,
            "UTF-16LE" => Self::Utf16LittleEndian,
            _ => return None,
        })
    }

    /// The character set that a call's second argument names, which planning has checked.
    fn from_call(call: &KernelCall) -> Result<Self> {
        Ok(Self::from_name(call.constant_string(1)?).unwrap_or(Self::Utf8))
    }

    /// Appends the bytes of `text`. A character that the set lacks becomes `?`.
    fn encode(self, text: &str, out: &mut Vec<u8>) {
        match self {
            Self::Utf8 => out.extend_from_slice(text.as_bytes()),
            Self::SingleByte { last } => {
                out.extend(text.chars().map(|character| match u8::try_from(character) {
                    Ok(byte) if byte <= last => byte,
                    _ => b'?',
                }))
            }
            Self::Utf16 => {
                if !text.is_empty() {
                    out.extend(BYTE_ORDER_MARK.to_be_bytes());
                }
                Self::Utf16BigEndian.encode(text, out);
            }
            Self::Utf16BigEndian => out.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Self::Utf16LittleEndian => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
        }
    }

    /// Appends the characters of `bytes`. Invalid bytes become the replacement character.
    fn decode(self, bytes: &[u8], out: &mut String) {
        match self {
            Self::Utf8 => out.push_str(&String::from_utf8_lossy(bytes)),
            Self::SingleByte { last } => {
                let to_char =
                    |&byte: &u8| if byte <= last { byte.into() } else { char::REPLACEMENT_CHARACTER };
                out.extend(bytes.iter().map(to_char));
            }
            Self::Utf16 => {
                let (text, ..) = UTF_16BE.decode(bytes);
                out.push_str(&text);
            }
            Self::Utf16BigEndian => {
                let (text, _) = UTF_16BE.decode_without_bom_handling(bytes);
                out.push_str(&text);
            }
            Self::Utf16LittleEndian => {
                let (text, _) = UTF_16LE.decode_without_bom_handling(bytes);
                out.push_str(&text);
            }
        }
    }
}

/// Returns `return_type` if the second argument is a literal that names a known character set.
fn check_charset(site: &CallSite, return_type: DataType) -> Result<DataType> {
    if site.string_literal(1).and_then(JavaCharset::from_name).is_none() {
        let names = "'UTF-8', 'US-ASCII', 'ISO-8859-1', 'UTF-16', 'UTF-16BE' or 'UTF-16LE'";
        return Err(site.invalid(format!("takes the literal {names}")));
    }
    Ok(return_type)
}

fn encode(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    let charset = JavaCharset::from_call(call)?;
    call.build_bytes(|row, out| {
        charset.encode(strings.get(row)?, out);
        Some(())
    })
}

fn decode(call: &KernelCall) -> Result<ArrayRef> {
    let bytes = ArgReader::new(call.args[0].as_binary_view());
    let charset = JavaCharset::from_call(call)?;
    call.build_strings(|row, out| {
        charset.decode(bytes.get(row)?, out);
        Some(())
    })
}
