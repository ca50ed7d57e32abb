//! Hashes, encodings and URLs.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::functions::crypto;
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Result;
use crate::function::builtin::Param::{Any, Bytes, Integer, Text};
use crate::function::builtin::{Definition, Returns, STRING, Site, define};
use crate::function::call::{Arg, Call};
use crate::function::cast::Conversion;

const BYTES: Returns = Returns::Always(&DataType::BinaryView);

pub static ALL: &[Definition] = &[
    define("sha1", &[Bytes], STRING, sha1),
    define("sha224", &[Bytes], STRING, |call| digest(call, crypto::sha224())),
    define("sha256", &[Bytes], STRING, |call| digest(call, crypto::sha256())),
    define("sha384", &[Bytes], STRING, |call| digest(call, crypto::sha384())),
    define("sha512", &[Bytes], STRING, |call| digest(call, crypto::sha512())),
    define("sha2", &[Bytes, Integer], Returns::By(sha2_type), sha2),
    define("to_base64", &[Bytes], STRING, to_base64),
    define("from_base64", &[Text], STRING, from_base64),
    define("hex", &[Any], STRING, hex),
    define("unhex", &[Text], BYTES, unhex),
    define("bin", &[Integer], STRING, bin),
    define("encode", &[Text, Text], Returns::By(|site| charset_at(site, DataType::BinaryView)), encode),
    define("decode", &[Bytes, Text], Returns::By(|site| charset_at(site, DataType::Utf8View)), decode),
    define("url_encode", &[Text], STRING, url_encode),
    define("url_decode", &[Text], STRING, url_decode).memoized(),
    define("parse_url", &[Text, Text, Text], STRING, parse_url).optional(1).memoized(),
];

fn in_hex(call: &Call, bytes: &ArrayRef, digits: &[u8; 16]) -> Result<ArrayRef> {
    let bytes = Conversion::strict(call.zone).apply(bytes, &DataType::BinaryView)?;
    let bytes = Arg::new(bytes.as_binary_view());
    call.written(|row, out| {
        out.extend(
            bytes
                .get(row)?
                .iter()
                .flat_map(|byte| [byte >> 4, byte & 15])
                .map(|half| char::from(digits[half as usize])),
        );
        Some(())
    })
}

fn digest(call: &Call, hash: Arc<ScalarUDF>) -> Result<ArrayRef> {
    let field = |data_type| Arc::new(Field::new("", data_type, true));
    let digests = hash.invoke_with_args(ScalarFunctionArgs {
        args: vec![call.column(0)?.into()],
        arg_fields: vec![field(DataType::BinaryView)],
        number_rows: call.rows,
        return_field: field(DataType::Binary),
        config_options: Arc::default(),
    })?;
    in_hex(call, &digests.into_array(call.rows)?, b"0123456789abcdef")
}

fn sha1(call: &Call) -> Result<ArrayRef> {
    let bytes = Arg::new(call.args[0].as_binary_view());
    call.written(|row, out| {
        super::sha1::digest(bytes.get(row)?).iter().try_for_each(|word| write!(out, "{word:08x}")).ok()
    })
}

fn sha2_type(site: &Site) -> Result<DataType> {
    match site.integer(1) {
        Some(224 | 256 | 384 | 512) => Ok(DataType::Utf8View),
        _ => Err(site.refuse("takes the literal 224, 256, 384 or 512 as its length")),
    }
}

fn sha2(call: &Call) -> Result<ArrayRef> {
    let hash = match call.integer(1).constant() {
        Some(224) => crypto::sha224(),
        Some(384) => crypto::sha384(),
        Some(512) => crypto::sha512(),
        _ => crypto::sha256(),
    };
    digest(call, hash)
}

fn to_base64(call: &Call) -> Result<ArrayRef> {
    let bytes = Arg::new(call.args[0].as_binary_view());
    call.written(|row, out| bytes.get(row).map(|bytes| BASE64_STANDARD.encode_string(bytes, out)))
}

fn from_base64(call: &Call) -> Result<ArrayRef> {
    let (texts, mut bytes) = (call.text(0), Vec::new());
    call.try_written(|row, out| {
        let text = texts.get(row)?;
        bytes.clear();
        let decoded =
            base64::prelude::BASE64_STANDARD_NO_PAD.decode_vec(text.trim_end_matches('='), &mut bytes);
        out.push_str(&String::from_utf8_lossy(&bytes));
        Some(decoded.map_err(|_| {
            call.fail(format!("{:?} is not Base64", text.chars().take(200).collect::<String>()))
        }))
    })
}

fn hex(call: &Call) -> Result<ArrayRef> {
    if !call.args[0].data_type().is_integer() {
        return in_hex(call, &call.args[0], b"0123456789ABCDEF");
    }
    let numbers = cast(&call.args[0], &DataType::Int64)?;
    let numbers = Arg::new(numbers.as_primitive::<Int64Type>());
    call.written(|row, out| write!(out, "{:X}", numbers.get(row)?).ok())
}

fn bin(call: &Call) -> Result<ArrayRef> {
    let numbers = call.integer(0);
    call.written(|row, out| write!(out, "{:b}", numbers.get(row)?).ok())
}

/// Bytes that `each` writes into an empty buffer.
fn written_bytes(call: &Call, mut each: impl FnMut(&str, &mut Vec<u8>) -> Option<()>) -> Result<ArrayRef> {
    let (texts, mut buffer) = (call.text(0), Vec::new());
    let mut column = arrow::array::BinaryViewBuilder::with_capacity(call.rows);
    for row in 0..call.rows {
        buffer.clear();
        let written = texts.get(row).and_then(|text| each(text, &mut buffer));
        column.append_option(written.and(Some(&buffer)));
    }
    Ok(Arc::<BinaryViewArray>::new(column.finish()))
}

/// An odd first digit stands for a zero byte.
fn unhex(call: &Call) -> Result<ArrayRef> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    written_bytes(call, |text, out| {
        for pair in text.as_bytes().rchunks(2).rev() {
            out.push(if let [high, low] = pair {
                digit(high)? << 4 | digit(low)?
            } else {
                digit(&pair[0]).and(Some(0))?
            } as u8);
        }
        Some(())
    })
}

#[derive(Clone, Copy)]
enum Charset {
    Utf8,
    /// One byte for each character up to this one.
    Narrow(u8),
    Utf16 {
        big_endian: bool,
        marked: bool,
    },
}

fn charset(name: &str) -> Option<Charset> {
    Some(match name.to_uppercase().as_str() {
        "UTF-8" | "UTF8" => Charset::Utf8,
        "US-ASCII" => Charset::Narrow(0x7f),
        "ISO-8859-1" => Charset::Narrow(0xff),
        "UTF-16" => Charset::Utf16 { big_endian: true, marked: true },
        "UTF-16BE" => Charset::Utf16 { big_endian: true, marked: false },
        "UTF-16LE" => Charset::Utf16 { big_endian: false, marked: false },
        _ => return None,
    })
}

fn charset_at(site: &Site, returns: DataType) -> Result<DataType> {
    let known = "takes the literal 'UTF-8', 'US-ASCII', 'ISO-8859-1', 'UTF-16', 'UTF-16BE' or 'UTF-16LE'";
    site.text(1).and_then(charset).and(Some(returns)).ok_or_else(|| site.refuse(known))
}

fn encode(call: &Call) -> Result<ArrayRef> {
    let charset = charset(call.keyword(1)?).unwrap_or(Charset::Utf8);
    written_bytes(call, |text, out| {
        match charset {
            Charset::Utf8 => out.extend(text.bytes()),
            Charset::Narrow(last) => {
                out.extend(
                    text.chars()
                        .map(|letter| u8::try_from(letter).ok().filter(|byte| *byte <= last).unwrap_or(b'?')),
                );
            }
            Charset::Utf16 { big_endian, marked } => {
                let units =
                    (marked && !text.is_empty()).then_some(0xfeff).into_iter().chain(text.encode_utf16());
                out.extend(units.flat_map(if big_endian { u16::to_be_bytes } else { u16::to_le_bytes }));
            }
        }
        Some(())
    })
}

fn decode(call: &Call) -> Result<ArrayRef> {
    let (bytes, charset) =
        (Arg::new(call.args[0].as_binary_view()), charset(call.keyword(1)?).unwrap_or(Charset::Utf8));
    call.written(|row, out| {
        let bytes = bytes.get(row)?;
        match charset {
            Charset::Utf8 => out.push_str(&String::from_utf8_lossy(bytes)),
            Charset::Narrow(last) => {
                out.extend(
                    bytes
                        .iter()
                        .map(|&byte| if byte <= last { byte.into() } else { char::REPLACEMENT_CHARACTER }),
                );
            }
            Charset::Utf16 { marked: true, .. } => out.push_str(&encoding_rs::UTF_16BE.decode(bytes).0),
            Charset::Utf16 { big_endian, .. } => {
                let encoding = if big_endian { encoding_rs::UTF_16BE } else { encoding_rs::UTF_16LE };
                out.push_str(&encoding.decode_without_bom_handling(bytes).0);
            }
        }
        Some(())
    })
}

fn url_encode(call: &Call) -> Result<ArrayRef> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'*').remove(b'_');
    let texts = call.text(0);
    call.written(|row, out| {
        out.extend(
            utf8_percent_encode(texts.get(row)?, ESCAPED)
                .map(|piece| if piece == "%20" { "+" } else { piece }),
        );
        Some(())
    })
}

fn url_decode(call: &Call) -> Result<ArrayRef> {
    let texts = call.text(0);
    let is_escape = |after: &str| {
        after.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    };
    call.written(|row, out| {
        let text = texts.get(row).filter(|text| text.split('%').skip(1).all(is_escape))?;
        for (position, word) in text.split('+').enumerate() {
            out.extend([if position > 0 { " " } else { "" }, &percent_decode_str(word).decode_utf8_lossy()]);
        }
        Some(())
    })
}

/// A URL's protocol and what follows its colon. One that Java knows is given in lower case, and needs no `//`.
fn split_protocol(url: &str) -> Option<(&str, &str)> {
    let (protocol, rest) = url.split_once(':')?;
    if let Some(known) = ["http", "https", "ftp", "file", "mailto"]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(protocol))
    {
        return Some((known, rest));
    }
    let is_name = protocol.starts_with(|first: char| first.is_ascii_alphabetic())
        && protocol.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    (is_name && rest.starts_with("//")).then_some((protocol, rest))
}

/// Gives the parts as they are written, which a URL library would normalize.
fn parse_url(call: &Call) -> Result<ArrayRef> {
    fn optional(text: &str, mark: char) -> (&str, Option<&str>) {
        text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
    }
    let (parts, keys) = (call.text(1), call.text_or(2, ""));
    call.parts(|row, url| {
        let (protocol, rest) = split_protocol(url.trim_ascii())?;
        let (rest, fragment) = optional(rest, '#');
        let authority =
            rest.strip_prefix("//").map(|rest| &rest[..rest.find(['/', '?']).unwrap_or(rest.len())]);
        let file = authority.map_or(rest, |authority| &rest["//".len() + authority.len()..]);
        let (path, query) = optional(file, '?');
        let (user, address) = match authority.and_then(|authority| authority.rsplit_once('@')) {
            Some((user, address)) => (Some(user), address),
            None => (None, authority.unwrap_or_default()),
        };
        let host = address.find(']').map_or(optional(address, ':').0, |end| &address[..=end]);
        let port = address[host.len()..].trim_start_matches(':');
        if !port.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        match (parts.get(row)?, call.args.len()) {
            ("QUERY", 3) => {
                query?.split('&').find_map(|pair| pair.strip_prefix(keys(row)?)?.strip_prefix('='))
            }
            ("HOST", 2) => Some(host),
            ("PATH", 2) => Some(path),
            ("QUERY", 2) => query,
            ("REF", 2) => fragment,
            ("PROTOCOL", 2) => Some(protocol),
            ("FILE", 2) => Some(file),
            ("AUTHORITY", 2) => authority,
            ("USERINFO", 2) => user,
            _ => None,
        }
    })
}
