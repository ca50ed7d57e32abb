//! The options of the `csv` format, and the parsing that its reader and its writer share.

use crate::options::Options;
use crate::{Error, Result};

pub const READ_OPTIONS: &[&str] = &[
    "field-delimiter",
    "quote-character",
    "disable-quote-character",
    "escape-character",
    "allow-comments",
    "array-element-delimiter",
    "null-literal",
    "ignore-parse-errors",
    "trim-spaces",
    "empty-string-as-null",
    "allow-trailing-comma",
    "ignore-trailing-unmappable",
    "fail-on-missing-columns",
    "header",
    "encoding",
    "decimal-separator",
    "timestamp-format",
];

pub const WRITE_OPTIONS: &[&str] = &[
    "field-delimiter",
    "quote-character",
    "disable-quote-character",
    "escape-character",
    "array-element-delimiter",
    "null-literal",
    "header",
    "decimal-separator",
    "write-bigdecimal-in-scientific-notation",
];

pub const DEFAULT_DELIMITER: u8 = b',';
pub const DEFAULT_QUOTE: u8 = b'"';

/// The delimiters that are detected where no option sets one. The default comes first.
pub const DETECTED_DELIMITERS: [u8; 4] = *b",\t;|";

/// The value of an option that is one ASCII character, if it is set. It may be written as `\t` or `\u0001`.
pub fn character_option(options: &Options, key: &str) -> Result<Option<u8>> {
    options.get_parsed(key, |text| {
        let byte = match text.as_bytes() {
            [byte] => Some(*byte),
            b"\\t" => Some(b'\t'),
            _ => text.strip_prefix("\\u").and_then(|code| u8::from_str_radix(code, 16).ok()),
        };
        byte.filter(|byte| byte.is_ascii() && !matches!(byte, b'\n' | b'\r'))
            .ok_or_else(|| Error::invalid(format!("'{text}' is not one ASCII character")))
    })
}

/// The escape character. An escape that is the `quote` itself is the usual doubling of quotes, and counts as none.
pub fn escape_option(options: &Options, quote: Option<u8>) -> Result<Option<u8>> {
    Ok(character_option(options, "csv.escape-character")?.filter(|escape| Some(*escape) != quote))
}

/// The byte between the items of an array, or the fields of a row, within one CSV field.
pub fn element_delimiter_option(options: &Options) -> Result<u8> {
    Ok(character_option(options, "csv.array-element-delimiter")?.unwrap_or(b';'))
}

/// Fails if the delimiter is also the quote or the escape character.
pub fn check_delimiter(delimiter: u8, quote: Option<u8>, escape: Option<u8>) -> Result<()> {
    if quote == Some(delimiter) || escape == Some(delimiter) {
        return Err(Error::invalid("'csv.field-delimiter' is also the quote or the escape character"));
    }
    Ok(())
}
