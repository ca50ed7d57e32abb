//! The `csv` format: its options, and the decoding of records into columns.

mod conventions;
mod detect;
mod dialect;
#[cfg(test)]
mod fuzz;
mod infer;
mod opening;
mod plain;

use std::sync::Arc;

use arrow::datatypes::DataType;

pub use detect::{can_lay_out, lay_out};
use dialect::{Dialect, Record};
pub use infer::Columns;
use plain::Stops;

use super::column::{Column, Spelling, Values};
use super::number::{self, Separator};
use super::rows::{self, Fault, Rows};
use super::unpack::Charset;
use super::{FileDecoder, json, raw};
use crate::format::character;
use crate::function::pattern::DatePattern;
use crate::options::{self, Options};
use crate::{Error, Result};

pub const OPTIONS: &[&str] = &[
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

#[derive(Clone)]
pub struct Settings {
    /// Its delimiter is a comma where the options give none.
    pub dialect: Dialect,
    detects_delimiter: bool,
    detects_padding: bool,
    pub header: Option<bool>,
    pub charset: Charset,
    separator: Option<Separator>,
    pattern: Option<Arc<DatePattern>>,
    null: Option<Vec<u8>>,
    element_delimiter: u8,
    trims: bool,
    empty_is_null: Option<bool>,
    allows_trailing_comma: bool,
    allows_more: bool,
    allows_fewer: bool,
}

impl Settings {
    pub fn new(options: &Options) -> Result<Self> {
        let flag = |key, default| {
            Ok::<_, Error>(options.get_parsed(key, options::parse_boolean)?.unwrap_or(default))
        };
        let delimiter = options.get_parsed("csv.field-delimiter", character)?;
        let quote = match (
            flag("csv.disable-quote-character", false)?,
            options.get_parsed("csv.quote-character", character)?,
        ) {
            (true, Some(_)) => return Err(Error::invalid("'csv.quote-character' is both set and disabled")),
            (true, None) => None,
            (false, quote) => quote.or(Some(b'"')),
        };
        // An escape that is the quote itself is the usual doubling.
        let escape =
            options.get_parsed("csv.escape-character", character)?.filter(|escape| Some(*escape) != quote);
        if [quote, escape].contains(&delimiter.or(Some(b','))) {
            return Err(Error::invalid("'csv.field-delimiter' is also the quote or the escape character"));
        }
        let trims = flag("csv.trim-spaces", false)?;
        let comments = flag("csv.allow-comments", false)?;
        Ok(Self {
            dialect: Dialect { delimiter: delimiter.unwrap_or(b','), quote, escape, comments, padded: trims },
            detects_delimiter: delimiter.is_none(),
            detects_padding: options.get("csv.trim-spaces").is_none(),
            header: options.get_parsed("csv.header", options::parse_boolean)?,
            charset: options
                .get_parsed("csv.encoding", raw::encoding)?
                .map_or(Charset::Detect, Charset::Given),
            separator: options.get_parsed("csv.decimal-separator", |text| match text {
                "." => Ok(Separator::Point),
                "," => Ok(Separator::Comma),
                _ => Err(Error::invalid(format!("'{text}' is not a point or a comma"))),
            })?,
            pattern: options.get_parsed("csv.timestamp-format", DatePattern::new)?.map(Arc::new),
            null: options.get("csv.null-literal").map(|text| text.as_bytes().to_vec()),
            element_delimiter: options.get_parsed("csv.array-element-delimiter", character)?.unwrap_or(b';'),
            trims,
            empty_is_null: options.get_parsed("csv.empty-string-as-null", options::parse_boolean)?,
            allows_trailing_comma: flag("csv.allow-trailing-comma", true)?,
            allows_more: flag("csv.ignore-trailing-unmappable", false)?,
            allows_fewer: !flag("csv.fail-on-missing-columns", true)?,
        })
    }

    /// `base` with what the options say of values.
    pub fn spelling(&self, base: &Spelling) -> Spelling {
        let separator = self.separator.unwrap_or(Separator::Point);
        Spelling { separator, pattern: self.pattern.clone(), ..base.clone() }
    }

    /// A quoted field is never the null literal.
    #[inline]
    fn is_null(&self, text: &[u8], quoted: bool) -> bool {
        !quoted
            && (self.null.as_deref() == Some(text) || (text.is_empty() && self.empty_is_null == Some(true)))
    }

    #[inline]
    fn push(&self, column: &mut Column, text: &[u8], quoted: bool) -> Result<(), Box<Fault>> {
        let text = if self.trims && !quoted { text.trim_ascii() } else { text };
        match column.values {
            _ if self.is_null(text, quoted) => column.push_null(),
            Values::Bytes(_) if text.is_empty() && !quoted => column.push_null(),
            Values::List(..) if text.is_empty() && quoted => column.close(),
            Values::List(..) | Values::Row(..) if !text.is_empty() && (quoted || !number::is_null(text)) => {
                return self.push_members(column, text);
            }
            _ => return rows::push(column, text),
        }
        Ok(())
    }

    /// A nested value is JSON, or else its members stand side by side as Flink writes them.
    fn push_members(&self, column: &mut Column, text: &[u8]) -> Result<(), Box<Fault>> {
        if let Some(outcome) = json::push_nested(column, text) {
            return outcome;
        }
        let is_array = matches!(column.data_type, DataType::List(_));
        let (members, mut fault) = (text.split(|byte| *byte == self.element_delimiter), None);
        match &mut column.values {
            Values::List(_, items) if is_array => {
                members.for_each(|item| rows::note(&mut fault, self.push(items, item, false), ""))
            }
            Values::Row(fields, columns) if members.clone().count() == columns.len() => {
                for ((member, column), field) in members.zip(columns).zip(fields.iter()) {
                    rows::note(&mut fault, self.push(column, member, false), field.name());
                }
            }
            _ => return rows::push(column, text),
        }
        column.close();
        fault.map_or(Ok(()), Err)
    }
}

/// Where the wanted columns are in the records of one file.
pub struct Table {
    settings: Settings,
    pub dialect: Dialect,
    /// The fields that a record must have. More are allowed if they are empty.
    width: usize,
    /// For each wanted column, its field.
    fields: Vec<Option<usize>>,
    has_header: bool,
    /// An empty field without quotes is null in a `STRING` column too.
    empty_is_null: bool,
    skipped_lines: SkippedLines,
}

/// The lines without a delimiter that are not records.
#[derive(Clone, Copy)]
enum SkippedLines {
    /// Those that hold nothing but white space.
    Blank,
    /// Only the empty ones, where spaces are a value of the table's one column.
    Empty,
    /// None, where an empty line is a null in the table's one column.
    None,
}

impl Table {
    pub fn by_position(format: &FileDecoder, settings: &Settings, dialect: Dialect) -> Self {
        let fields = format.columns.iter().copied().map(Some).collect();
        let declared = format.declared.fields();
        let is_lone_text = declared.len() == 1 && *declared[0].data_type() == DataType::Utf8View;
        Self {
            settings: settings.clone(),
            dialect,
            width: declared.len(),
            fields,
            has_header: false,
            empty_is_null: false,
            skipped_lines: if is_lone_text { SkippedLines::Empty } else { SkippedLines::Blank },
        }
    }

    /// Reads nulls as the file sink writes them: as an empty field, where an empty string is `""`.
    fn read_as_written(&mut self) {
        let settings = &self.settings;
        self.empty_is_null =
            self.dialect.quote.is_some() && settings.null.is_none() && settings.empty_is_null.is_none();
        if self.width == 1 {
            self.skipped_lines = SkippedLines::None;
        }
    }

    /// Whether a record is a comment or a line that holds no row.
    #[inline]
    fn skips(&self, record: &Record, text: &[u8]) -> bool {
        if !record.is_blank(text) {
            return false;
        }
        match (self.skipped_lines, record.fields.first()) {
            (SkippedLines::None, Some(_)) => false,
            (SkippedLines::Empty, Some(field)) => self.width > 1 || field.start == field.end,
            _ => true,
        }
    }

    #[inline]
    fn check(&self, record: &Record, text: &[u8]) -> Result<(), Box<Fault>> {
        if let Some(flaw) = record.flaw {
            return Err(Fault::new(flaw).remedy("'csv.disable-quote-character' = 'true'"));
        }
        let (found, settings) = (record.fields.len(), &self.settings);
        let fits = match record.fields.get(self.width..) {
            Some([]) => true,
            Some(more) => {
                let blank = more.iter().all(|field| text[field.start..field.end].trim_ascii().is_empty());
                settings.allows_more || (settings.allows_trailing_comma && blank)
            }
            None => settings.allows_fewer,
        };
        if fits {
            return Ok(());
        }
        let other = if self.has_header { "the header has" } else { "the table declares" };
        let (record, plural) = (rows::excerpt(text[record.start..record.end].trim_ascii_end()), found != 1);
        let fields = if plural { "fields" } else { "field" };
        let fault =
            Fault::new(format!("the record {record:?} has {found} {fields}, where {other} {}", self.width));
        Err(if self.has_header { fault } else { fault.remedy("'csv.field-delimiter'") })
    }
}

pub struct Decoder<'a> {
    table: &'a Table,
    record: Record,
    unescaped: Vec<u8>,
}

impl<'a> Decoder<'a> {
    pub fn new(table: &'a Table) -> Self {
        Self { table, record: Record::default(), unescaped: Vec::new() }
    }

    pub fn block(&mut self, text: &[u8], rows: &mut Rows) -> Result<()> {
        let (mut at, mut stops) = (0, Stops::new(&self.table.dialect, text));
        while at < text.len() {
            if !stops.as_mut().is_some_and(|stops| stops.split(at, &mut self.record)) {
                if !self.table.dialect.split(text, at, true, &mut self.record) {
                    break;
                }
                stops.iter_mut().for_each(|stops| stops.go_to(self.record.end));
            }
            self.push_record(text, rows)?;
            at = self.record.end;
            rows.origin += 1 + self.record.inner_lines;
        }
        Ok(())
    }

    pub fn message(&mut self, message: &[u8], rows: &mut Rows) -> Result<()> {
        let transcoded =
            self.table.settings.charset.other_than_utf8().map(|encoding| encoding.decode(message).0);
        let (text, mut at) = (transcoded.as_ref().map_or(message, |text| text.as_bytes()), 0);
        while at < text.len() && self.table.dialect.split(text, at, true, &mut self.record) {
            self.push_record(text, rows)?;
            at = self.record.end;
        }
        Ok(())
    }

    #[inline]
    fn push_record(&mut self, text: &[u8], rows: &mut Rows) -> Result<()> {
        let (table, record) = (self.table, &self.record);
        let whole = &text[record.start..record.end];
        if table.skips(record, text) {
            return Ok(());
        }
        if let Err(fault) = table.check(record, text) {
            return rows.skip(*fault, whole);
        }
        let mut fault = None;
        for (index, (column, field)) in rows.columns.iter_mut().zip(&table.fields).enumerate() {
            let Some(field) = field.and_then(|field| record.fields.get(field)) else {
                column.push_null();
                continue;
            };
            if table.settings.null.is_none()
                && !field.escaped
                && column.push_digits(text, field.start..field.end)
            {
                continue;
            }
            if table.empty_is_null && field.start == field.end && !field.quoted {
                column.push_null();
                continue;
            }
            let value = table.dialect.value(text, field, &mut self.unescaped);
            if let Err(found) = table.settings.push(column, value, field.quoted) {
                rows::note(&mut fault, Err(found), rows.schema.field(index).name());
            }
        }
        rows.end(None, fault, whole)
    }
}
