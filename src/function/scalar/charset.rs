//! `ENCODE` and `DECODE`, which convert between strings and bytes, in a character set of the given name.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use super::last_compiled::LastCompiled;
use crate::function::call::{ArgReader, KernelCall};
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::param::Param::{Bytes, Str};
use crate::{Error, Result};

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
    /// One of the web's legacy encodings, such as `GBK` or `windows-1252`.
    Legacy(&'static Encoding),
}

impl JavaCharset {
    fn from_name(name: &str) -> Result<Self> {
        Ok(match name.to_uppercase().as_str() {
            "UTF-8" | "UTF8" => Self::Utf8,
            "US-ASCII" | "ASCII" => Self::SingleByte { last: 0x7f },
            "ISO-8859-1" | "ISO8859-1" | "ISO8859_1" | "LATIN1" => Self::SingleByte { last: 0xff },
            "UTF-16" => Self::Utf16,
            "UTF-16BE" => Self::Utf16BigEndian,
            "UTF-16LE" => Self::Utf16LittleEndian,
            // The web's other labels stand for supersets of what they name in Java.
            _ => match Encoding::for_label(name.as_bytes()) {
                Some(encoding)
                    if encoding.name().eq_ignore_ascii_case(name) && encoding.is_ascii_compatible() =>
                {
                    Self::Legacy(encoding)
                }
                _ => {
                    return Err(Error::unsupported(format!("the character set '{name}'")).help(
                        "write a name such as 'UTF-8', 'UTF-16LE', 'ISO-8859-1', 'windows-1252' or 'GBK'",
                    ));
                }
            },
        })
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
            Self::Legacy(encoding) => {
                let mut encoder = encoding.new_encoder();
                let mut bytes = [0; 8];
                for character in text.split_inclusive(|_| true) {
                    let (_, _, length) =
                        encoder.encode_from_utf8_without_replacement(character, &mut bytes, false);
                    out.extend_from_slice(if length == 0 { b"?" } else { &bytes[..length] });
                }
            }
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
            Self::Legacy(encoding) => {
                let (text, _) = encoding.decode_without_bom_handling(bytes);
                out.push_str(&text);
            }
        }
    }
}

/// Returns `return_type`, unless the second argument is a literal that names no known character set.
fn check_charset(site: &CallSite, return_type: DataType) -> Result<DataType> {
    if let Some(name) = site.string_literal(1) {
        JavaCharset::from_name(name).map_err(|error| error.near(site.name))?;
    }
    Ok(return_type)
}

/// The character set that the second argument names, for each of that argument's rows.
fn charsets(call: &KernelCall) -> Result<Vec<Option<JavaCharset>>> {
    let mut known = LastCompiled::new(JavaCharset::from_name);
    let names = call.args[1].as_string_view().iter();
    names.map(|name| name.map(|name| known.get(name).copied()).transpose()).collect()
}

fn encode(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    let charsets = charsets(call)?;
    call.build_bytes(|row, out| {
        // A constant has only row 0.
        charsets[row % charsets.len()]?.encode(strings.get(row)?, out);
        Some(())
    })
}

fn decode(call: &KernelCall) -> Result<ArrayRef> {
    let bytes = ArgReader::new(call.args[0].as_binary_view());
    let charsets = charsets(call)?;
    call.build_strings(|row, out| {
        charsets[row % charsets.len()]?.decode(bytes.get(row)?, out);
        Some(())
    })
}
