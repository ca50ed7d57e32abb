//! Decides which CSV fields need quotes, and quotes or escapes them.

use arrow::datatypes::Schema;

use crate::format::csv::names::normalize_name;
use crate::format::csv::options::DETECTED_DELIMITERS;
use crate::{Error, Result};

/// What a reader takes for something other than a value at the start of a line or file: a comment, a byte order
/// mark, a spreadsheet's choice of delimiter, and the magic bytes of bzip2.
const LINE_MARKERS: [&str; 4] = ["#", "\u{feff}", "sep=", "BZh"];

/// A set of bytes, as a lookup table.
#[derive(Clone, Debug)]
struct ByteTable(Box<[bool; 256]>);

impl ByteTable {
    fn empty() -> Self {
        Self(Box::new([false; 256]))
    }

    fn insert_all(&mut self, bytes: impl IntoIterator<Item = u8>) {
        for byte in bytes {
            self.0[usize::from(byte)] = true;
        }
    }

    #[inline]
    fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }
}

/// The rules for protecting a field so that it reads back as the same value.
#[derive(Clone, Debug)]
pub struct FieldQuoting {
    quote: Option<u8>,
    escape: Option<u8>,
    /// The text that stands for a null, which is empty by default.
    pub null_literal: Vec<u8>,
    /// Whether the table's reader skips lines that start with `#`.
    reader_skips_comments: bool,
    /// The bytes that make any field need quotes.
    special_bytes: ByteTable,
    /// The bytes that a line marker or one of the `column_names` may start with.
    suspect_first_bytes: ByteTable,
    /// The normalized names of the columns, if a reader might take a row that holds them for a header.
    column_names: Vec<String>,
    longest_name_bytes: usize,
}

impl FieldQuoting {
    pub fn new(
        delimiter: u8,
        quote: Option<u8>,
        escape: Option<u8>,
        null_literal: Vec<u8>,
        reader_skips_comments: bool,
    ) -> Self {
        let mut special_bytes = ByteTable::empty();
        special_bytes.insert_all([delimiter, b'\n', b'\r']);
        if let Some(escape) = escape {
            special_bytes.insert_all([escape]);
        }
        if let Some(quote) = quote {
            special_bytes.insert_all([quote]);
            // A reader that detects the delimiter must not meet another one outside quotes.
            special_bytes.insert_all(DETECTED_DELIMITERS.into_iter().filter(|byte| *byte != b','));
            // The magic bytes of most binary formats hold a control character.
            special_bytes.insert_all(0..b' ');
        }
        let mut suspect_first_bytes = ByteTable::empty();
        suspect_first_bytes.insert_all(LINE_MARKERS.map(|marker| marker.as_bytes()[0]));
        Self {
            quote,
            escape,
            null_literal,
            reader_skips_comments,
            special_bytes,
            suspect_first_bytes,
            column_names: Vec::new(),
            longest_name_bytes: 0,
        }
    }

    /// Also quotes any value that equals a column's name. This tells a reader that the record is a row and no header.
    pub fn quote_column_names(&mut self, schema: &Schema) {
        self.column_names = schema.fields().iter().map(|field| normalize_name(field.name())).collect();
        self.longest_name_bytes = self.column_names.iter().map(String::len).max().unwrap_or(0);
        for first_byte in self.column_names.iter().filter_map(|name| name.bytes().next()) {
            self.suspect_first_bytes.insert_all([first_byte, first_byte.to_ascii_uppercase()]);
        }
        // Any character outside ASCII may be a name's first letter in another case.
        self.suspect_first_bytes.insert_all(0x80..=u8::MAX);
    }

    #[inline]
    pub fn has_special_byte(&self, field: &[u8]) -> bool {
        field.iter().any(|&byte| self.special_bytes.contains(byte))
    }

    /// Protects the value that runs from `start` to the end of `out`, if a reader would otherwise take it for
    /// something else. `field_index` is its position in the record.
    #[inline]
    pub fn protect_if_needed(&self, field_index: usize, start: usize, out: &mut Vec<u8>) -> Result<()> {
        let field = &out[start..];
        if !self.needs_quotes(field_index, field) {
            return Ok(());
        }
        if self.quote.is_none() {
            self.check_readable_without_quotes(field_index, field)?;
        }
        self.protect(start, out)
    }

    #[inline]
    fn needs_quotes(&self, field_index: usize, field: &[u8]) -> bool {
        // An empty string without quotes would be a null.
        let Some(&first) = field.first() else { return true };
        field == self.null_literal
            || first == b' '
            || field.ends_with(b" ")
            || (self.suspect_first_bytes.contains(first) && self.is_marker_or_name(field_index, field))
            || self.has_special_byte(field)
    }

    /// Whether a field starts its line with one of the [`LINE_MARKERS`], or equals a column's name.
    fn is_marker_or_name(&self, field_index: usize, field: &[u8]) -> bool {
        if field_index == 0 && LINE_MARKERS.iter().any(|marker| field.starts_with(marker.as_bytes())) {
            return true;
        }
        // A letter in another case, or a wide space, takes up to three bytes.
        if field.len() > 3 * self.longest_name_bytes {
            return false;
        }
        // This runs for a large share of all strings, so lengths rule out most names before any letter is compared.
        if field.is_ascii() {
            let normalize = |byte: &u8| if *byte == b' ' { b'_' } else { byte.to_ascii_lowercase() };
            let equals =
                |name: &String| name.len() == field.len() && field.iter().map(normalize).eq(name.bytes());
            return self.column_names.iter().any(equals);
        }
        str::from_utf8(field).is_ok_and(|text| self.column_names.contains(&normalize_name(text)))
    }

    /// Fails for a value that, without quotes, cannot be told from a null or a comment.
    fn check_readable_without_quotes(&self, field_index: usize, field: &[u8]) -> Result<()> {
        let is_comment = self.reader_skips_comments && field_index == 0 && field.starts_with(b"#");
        if is_comment || (!field.is_empty() && field == self.null_literal) {
            return Err(needs_quotes_error(field).help("remove 'csv.disable-quote-character'"));
        }
        Ok(())
    }

    /// Quotes and escapes, in place, the field that runs from `start` to the end of `out`.
    pub fn protect(&self, start: usize, out: &mut Vec<u8>) -> Result<()> {
        // The protected field is appended after the original, which is then removed.
        let end = out.len();
        self.push_quote(out);
        for index in start..end {
            let byte = out[index];
            if Some(byte) == self.quote {
                out.push(byte);
            } else if Some(byte) == self.escape || (self.quote.is_none() && self.special_bytes.contains(byte))
            {
                let Some(escape) = self.escape else {
                    return Err(needs_quotes_error(&out[start..end])
                        .help("remove 'csv.disable-quote-character', or set 'csv.escape-character'"));
                };
                out.push(escape);
            }
            // A carriage return at the end of an unquoted field would read as part of the line end, so it becomes `\r`.
            out.push(if byte == b'\r' && self.quote.is_none() { b'r' } else { byte });
        }
        self.push_quote(out);
        out.drain(start..end);
        Ok(())
    }

    fn push_quote(&self, out: &mut Vec<u8>) {
        if let Some(quote) = self.quote {
            out.push(quote);
        }
    }
}

fn needs_quotes_error(field: &[u8]) -> Error {
    Error::failed(format!("cannot write {:?} as CSV without quotes", String::from_utf8_lossy(field)))
}
