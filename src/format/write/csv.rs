//! Writes CSV. A null is an empty field and an empty string is `""`, so that readers can tell them apart.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Schema};

use super::calendar::Notation;
use super::csv_members::Members;
use super::json::Json;
use super::scalar::{bare, canonical};
use super::{Cell, Row};
use crate::format::{DETECTED_DELIMITERS, character, loose_name};
use crate::options::{self, Options};
use crate::{Error, Result};

pub const OPTIONS: &[&str] = &[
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

/// What a reader takes for something other than a value at the start of a line or file: a comment, a byte order
/// mark, a spreadsheet's choice of delimiter, and the magic bytes of bzip2.
const LINE_MARKERS: [&str; 4] = ["#", "\u{feff}", "sep=", "BZh"];

#[derive(Clone, Debug)]
pub struct Csv {
    notation: Notation,
    delimiter: u8,
    quote: Option<u8>,
    escape: Option<u8>,
    point: u8,
    /// How the members of an array or row are written. Without it they are written as JSON.
    members: Option<Members>,
    null: Vec<u8>,
    /// The table's reader skips lines that start with `#`.
    has_comments: bool,
    /// By byte, whether it makes a field need quotes.
    special: Box<[bool; 256]>,
    /// By byte, whether a field that starts with it may be misread without quotes.
    doubtful_start: Box<[bool; 256]>,
    /// The loose names of the columns, where a reader might take a row that spells them for a header.
    names: Vec<String>,
    longest_name: usize,
    /// A null in the table's one column is an empty line, as `""` would read back as an empty value.
    null_is_empty_line: bool,
}

enum Field {
    Whole(Cell),
    Members(Row<'static>),
}

impl Csv {
    /// For people. It takes any columns.
    pub fn shown() -> Result<Self> {
        Ok(Self {
            notation: Notation::Shown,
            members: None,
            ..Self::new(&Schema::empty(), &Options::default())?
        })
    }

    /// As in Flink, arrays and rows hold only scalars, and there are no maps.
    pub fn new(schema: &Schema, options: &Options) -> Result<Self> {
        let fits = |kind: &DataType| match kind {
            DataType::List(item) => !item.data_type().is_nested(),
            DataType::Struct(fields) => fields.iter().all(|field| !field.data_type().is_nested()),
            other => !other.is_nested(),
        };
        if let Some(field) = schema.fields().iter().find(|field| !fits(field.data_type())) {
            return Err(Error::invalid(format!("CSV cannot hold the nested column {}", field.name()))
                .help("use 'format' = 'json' or 'parquet'")
                .near(field.name()));
        }
        let is_on = |key| Ok::<_, Error>(options.get_parsed(key, options::parse_boolean)?.unwrap_or(false));
        let refused = |key: &str| Err(Error::unsupported(format!("writing with this '{key}'")).near(key));
        if options.get("csv.timestamp-format").is_some() {
            return refused("csv.timestamp-format");
        }
        if !options.get("csv.encoding").is_none_or(super::text::is_utf8) {
            return refused("csv.encoding");
        }
        if is_on("csv.write-bigdecimal-in-scientific-notation")? {
            return refused("csv.write-bigdecimal-in-scientific-notation");
        }
        let delimiter = options.get_parsed("csv.field-delimiter", character)?.unwrap_or(b',');
        let quote = options.get_parsed("csv.quote-character", character)?.unwrap_or(b'"');
        let quote = (!is_on("csv.disable-quote-character")?).then_some(quote);
        let escape =
            options.get_parsed("csv.escape-character", character)?.filter(|&escape| Some(escape) != quote);
        let mut special = Box::new([false; 256]);
        for &byte in [delimiter, b'\n', b'\r'].iter().chain(&quote).chain(&escape) {
            special[usize::from(byte)] = true;
        }
        // A reader that detects the delimiter must not meet another one outside quotes, and the magic bytes of
        // most binary formats hold a control character.
        if quote.is_some() {
            for byte in DETECTED_DELIMITERS.into_iter().filter(|byte| *byte != b',').chain(0..b' ') {
                special[usize::from(byte)] = true;
            }
        }
        let mut doubtful_start = Box::new([false; 256]);
        for marker in LINE_MARKERS {
            doubtful_start[usize::from(marker.as_bytes()[0])] = true;
        }
        let point = options.get_parsed("csv.decimal-separator", character)?.unwrap_or(b'.');
        let null = options.get("csv.null-literal").unwrap_or_default().into();
        let members = Some(Members::new(options)?);
        if [quote, escape].contains(&Some(delimiter)) {
            return Err(Error::invalid("'csv.field-delimiter' is also the quote or the escape character"));
        }
        Ok(Self {
            notation: Notation::Sql,
            delimiter,
            quote,
            escape,
            point,
            members,
            null,
            has_comments: is_on("csv.allow-comments")?,
            special,
            doubtful_start,
            names: Vec::new(),
            longest_name: 0,
            null_is_empty_line: false,
        })
    }

    /// Turns on the spellings that a reader knows only in the files of a sink.
    pub fn prepare_for_file(&mut self, schema: &Schema, options: &Options) {
        if let [only] = &schema.fields()[..] {
            let kind = only.data_type();
            self.null_is_empty_line = kind.is_string() || kind.is_binary() || kind.is_list();
        }
        if options.get("csv.header").is_some() {
            return;
        }
        self.names = schema.fields().iter().map(|field| loose_name(field.name()).collect()).collect();
        self.longest_name = self.names.iter().map(String::len).max().unwrap_or(0);
        for first in self.names.iter().filter_map(|name| name.bytes().next()) {
            self.doubtful_start[usize::from(first)] = true;
            self.doubtful_start[usize::from(first.to_ascii_uppercase())] = true;
        }
        self.doubtful_start[0x80..].fill(true);
    }

    /// Appends the names of the columns, with quotes only where they cannot do without.
    pub fn header(&self, schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
        for (index, field) in schema.fields().iter().enumerate() {
            if index > 0 {
                out.push(self.delimiter);
            }
            let start = out.len();
            let name = field.name();
            out.extend_from_slice(name.as_bytes());
            if name.is_empty() || (index == 0 && name.starts_with('#')) || self.has_special(name.as_bytes()) {
                self.protect(start, out)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn has_special(&self, field: &[u8]) -> bool {
        field.iter().any(|&byte| self.special[usize::from(byte)])
    }

    /// Whether a reader would take the field at `index` of a record for something else, unless it is quoted.
    #[inline]
    fn needs_quotes(&self, index: usize, field: &[u8]) -> bool {
        let (Some(first), Some(last)) = (field.first(), field.last()) else { return true };
        field == self.null
            || *first == b' '
            || *last == b' '
            || (self.doubtful_start[usize::from(*first)] && self.is_marker_or_name(index, field))
            || self.has_special(field)
    }

    fn is_marker_or_name(&self, index: usize, field: &[u8]) -> bool {
        if index == 0 && LINE_MARKERS.iter().any(|marker| field.starts_with(marker.as_bytes())) {
            return true;
        }
        // A letter in another case, or a wide space, takes up to three bytes.
        if field.len() > 3 * self.longest_name {
            return false;
        }
        // This runs for a large share of all texts, so lengths rule out most names before any letter is compared.
        if field.is_ascii() {
            let loose = |byte: &u8| if *byte == b' ' { b'_' } else { byte.to_ascii_lowercase() };
            let is_spelt =
                |name: &String| name.len() == field.len() && field.iter().map(loose).eq(name.bytes());
            return self.names.iter().any(is_spelt);
        }
        str::from_utf8(field).is_ok_and(|text| self.names.contains(&loose_name(text).collect()))
    }

    /// Without quotes, some values cannot be told from a null or a comment.
    fn check_bare(&self, index: usize, field: &[u8]) -> Result<()> {
        let is_comment = self.has_comments && index == 0 && field.starts_with(b"#");
        if is_comment || (!field.is_empty() && field == self.null) {
            let value = String::from_utf8_lossy(field);
            return Err(Error::failed(format!("cannot write {value:?} as CSV without quotes"))
                .help("remove 'csv.disable-quote-character'"));
        }
        Ok(())
    }

    pub fn record(&self, columns: &[ArrayRef]) -> Result<Row<'_>> {
        let mut fields = Vec::new();
        for column in columns {
            let column = canonical(column)?;
            fields.push((self.field(&column)?, column.nulls().cloned()));
        }
        Ok(Box::new(move |row, out| {
            let line = out.len();
            for (index, (text, nulls)) in fields.iter().enumerate() {
                if index > 0 {
                    out.push(self.delimiter);
                }
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    out.extend_from_slice(&self.null);
                    continue;
                }
                let start = out.len();
                match text {
                    Field::Whole(text) => text(row, out),
                    Field::Members(text) => text(row, out)?,
                }
                if self.needs_quotes(index, &out[start..]) {
                    if self.quote.is_none() {
                        self.check_bare(index, &out[start..])?;
                    }
                    self.protect(start, out)?;
                }
            }
            // Readers skip an empty line, which would lose the row.
            if out.len() == line && !self.null_is_empty_line {
                self.protect(line, out)?;
            }
            Ok(())
        }))
    }

    fn field(&self, column: &ArrayRef) -> Result<Field> {
        if !column.data_type().is_nested() {
            return Ok(Field::Whole(self.scalar(column)?));
        }
        let json = Json::with(self.notation).value(column)?;
        Ok(match &self.members {
            Some(members) => Field::Members(members.plan(column, json, |member| self.scalar(member))?),
            None => Field::Whole(json),
        })
    }

    fn scalar(&self, column: &ArrayRef) -> Result<Cell> {
        let (text, point) = (bare(column, self.notation)?, self.point);
        if point == b'.'
            || !matches!(column.data_type(), DataType::Float32 | DataType::Float64 | DataType::Decimal128(..))
        {
            return Ok(text);
        }
        Ok(Box::new(move |row, out| {
            let start = out.len();
            text(row, out);
            out[start..].iter_mut().filter(|byte| **byte == b'.').for_each(|byte| *byte = point);
        }))
    }

    /// Quotes and escapes, in place, the field that runs from `start` to the end of `out`.
    fn protect(&self, start: usize, out: &mut Vec<u8>) -> Result<()> {
        let end = out.len();
        out.extend(self.quote);
        for index in start..end {
            let byte = out[index];
            if Some(byte) == self.quote {
                out.push(byte);
            } else if Some(byte) == self.escape || (self.quote.is_none() && self.special[usize::from(byte)]) {
                out.push(self.escape.ok_or_else(|| {
                    let value = String::from_utf8_lossy(&out[start..end]);
                    Error::failed(format!("cannot write {value:?} as CSV without quotes"))
                        .help("remove 'csv.disable-quote-character', or set 'csv.escape-character'")
                })?);
            }
            // A carriage return at the end of a bare field would read as part of the line end.
            out.push(if byte == b'\r' && self.quote.is_none() { b'r' } else { byte });
        }
        out.extend(self.quote);
        out.drain(start..end);
        Ok(())
    }
}
