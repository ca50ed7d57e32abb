//! Encodes rows as CSV records.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Schema};

use super::nested::DelimitedElements;
use super::quoting::FieldQuoting;
use crate::chunk::Chunk;
use crate::format::csv::options::{
    DEFAULT_DELIMITER, DEFAULT_QUOTE, character_option, check_delimiter, escape_option,
};
use crate::format::json::JsonEncoder;
use crate::format::line_encoder::{RowEncoder, RowWriter};
use crate::format::text::format::{RowEncoderSpec, TextDestination};
use crate::format::text::read::charset::is_unset_or_utf8;
use crate::format::text::read::table::boolean_option;
use crate::format::text::write::datetime::Notation;
use crate::format::text::write::scalar::{ValueWriter, canonical, scalar_writer};
use crate::options::Options;
use crate::{Error, Result};

/// The encoder for a table's rows, which a program is to read back.
pub fn new_row_encoder(spec: RowEncoderSpec<'_>) -> Result<Arc<dyn RowEncoder>> {
    check_columns(spec.schema)?;
    check_unsupported_options(spec.options)?;
    let mut encoder = CsvEncoder::new(spec.options)?;
    if spec.destination == TextDestination::SinkFiles {
        encoder.use_sink_conventions(spec.schema, spec.options);
    }
    Ok(Arc::new(encoder))
}

/// As in Flink, arrays and rows may hold only scalars, and there are no maps.
fn check_columns(schema: &Schema) -> Result<()> {
    for field in schema.fields() {
        let is_too_nested = match field.data_type() {
            DataType::List(item) => item.data_type().is_nested(),
            DataType::Struct(fields) => fields.iter().any(|field| field.data_type().is_nested()),
            other => other.is_nested(),
        };
        if is_too_nested {
            return Err(Error::invalid(format!("CSV cannot hold the nested column {}", field.name()))
                .help("use 'format' = 'json' or 'parquet'")
                .near(field.name()));
        }
    }
    Ok(())
}

fn check_unsupported_options(options: &Options) -> Result<()> {
    const SCIENTIFIC_NOTATION: &str = "csv.write-bigdecimal-in-scientific-notation";
    let key = if options.get("csv.timestamp-format").is_some() {
        "csv.timestamp-format"
    } else if !is_unset_or_utf8(options, "csv.encoding") {
        "csv.encoding"
    } else if boolean_option(options, SCIENTIFIC_NOTATION)?.unwrap_or(false) {
        SCIENTIFIC_NOTATION
    } else {
        return Ok(());
    };
    Err(Error::unsupported(format!("writing with this '{key}'")).near(key))
}

/// Writes rows as CSV under one table's options.
#[derive(Clone, Debug)]
pub struct CsvEncoder {
    notation: Notation,
    delimiter: u8,
    decimal_separator: u8,
    quoting: FieldQuoting,
    /// How the elements of an array or row are written. `None` writes every nested value as JSON.
    elements: Option<DelimitedElements>,
    has_header: bool,
    /// Whether a null in the table's one column is an empty line, because `""` would read back as an empty value.
    null_is_empty_line: bool,
}

/// Writes the fields of one column, without quotes.
struct CsvColumnWriter {
    write: FieldWriter,
    nulls: Option<NullBuffer>,
}

/// Writes the text of one field that is not null.
enum FieldWriter {
    /// A scalar, or a nested value as JSON.
    Value(ValueWriter),
    /// An array or row as delimited elements, which fails if an element holds the element delimiter.
    Elements(RowWriter<'static>),
}

impl CsvEncoder {
    /// The encoder for results that people read. It takes any columns, and writes a header.
    pub fn for_display() -> Result<Self> {
        Ok(Self {
            notation: Notation::Display,
            elements: None,
            has_header: true,
            ..Self::new(&Options::default())?
        })
    }

    fn new(options: &Options) -> Result<Self> {
        let delimiter = character_option(options, "csv.field-delimiter")?.unwrap_or(DEFAULT_DELIMITER);
        let quote = character_option(options, "csv.quote-character")?.unwrap_or(DEFAULT_QUOTE);
        let is_quote_disabled = boolean_option(options, "csv.disable-quote-character")?.unwrap_or(false);
        let quote = if is_quote_disabled { None } else { Some(quote) };
        let escape = escape_option(options, quote)?;
        let decimal_separator = character_option(options, "csv.decimal-separator")?.unwrap_or(b'.');
        let elements = DelimitedElements::new(options)?;
        check_delimiter(delimiter, quote, escape)?;
        let null_literal = options.get("csv.null-literal").unwrap_or_default().into();
        let reader_skips_comments = boolean_option(options, "csv.allow-comments")?.unwrap_or(false);
        Ok(Self {
            notation: Notation::Sql,
            delimiter,
            decimal_separator,
            quoting: FieldQuoting::new(delimiter, quote, escape, null_literal, reader_skips_comments),
            elements: Some(elements),
            has_header: boolean_option(options, "csv.header")?.unwrap_or(false),
            null_is_empty_line: false,
        })
    }

    /// Turns on the conventions that a reader relies on only in a file that it knows a sink wrote.
    fn use_sink_conventions(&mut self, schema: &Schema, options: &Options) {
        if let [only_column] = &schema.fields()[..] {
            let data_type = only_column.data_type();
            self.null_is_empty_line = data_type.is_string() || data_type.is_binary() || data_type.is_list();
        }
        // Without the option, a reader detects whether the first record is a header.
        if options.get("csv.header").is_none() {
            self.quoting.quote_column_names(schema);
        }
    }

    fn column_writer(&self, column: &ArrayRef) -> Result<CsvColumnWriter> {
        let column = canonical(column)?;
        let nulls = column.nulls().cloned();
        if !column.data_type().is_nested() {
            return Ok(CsvColumnWriter { write: FieldWriter::Value(self.scalar_writer(&column)?), nulls });
        }
        let write_json = JsonEncoder::with_notation(self.notation).value_writer(&column)?;
        let write = match &self.elements {
            Some(elements) => FieldWriter::Elements(
                elements.writer(&column, write_json, |element| self.scalar_writer(element))?,
            ),
            None => FieldWriter::Value(write_json),
        };
        Ok(CsvColumnWriter { write, nulls })
    }

    /// The writer for a column that is not nested, with the table's decimal separator.
    fn scalar_writer(&self, column: &ArrayRef) -> Result<ValueWriter> {
        let write_value = scalar_writer(column, self.notation)?;
        let separator = self.decimal_separator;
        let has_fractions =
            matches!(column.data_type(), DataType::Float32 | DataType::Float64 | DataType::Decimal128(..));
        if separator == b'.' || !has_fractions {
            return Ok(write_value);
        }
        Ok(Box::new(move |row, out| {
            let start = out.len();
            write_value(row, out);
            for byte in &mut out[start..] {
                if *byte == b'.' {
                    *byte = separator;
                }
            }
        }))
    }

    #[inline]
    fn write_record(&self, columns: &[CsvColumnWriter], row: usize, out: &mut Vec<u8>) -> Result<()> {
        let record_start = out.len();
        for (index, column) in columns.iter().enumerate() {
            if index > 0 {
                out.push(self.delimiter);
            }
            if column.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.extend_from_slice(&self.quoting.null_literal);
                continue;
            }
            let field_start = out.len();
            match &column.write {
                FieldWriter::Value(write) => write(row, out),
                FieldWriter::Elements(write) => write(row, out)?,
            }
            self.quoting.protect_if_needed(index, field_start, out)?;
        }
        // Readers skip an empty line, which would lose the row.
        if out.len() == record_start && !self.null_is_empty_line {
            self.quoting.protect(record_start, out)?;
        }
        Ok(())
    }
}

impl RowEncoder for CsvEncoder {
    fn has_header(&self) -> bool {
        self.has_header
    }

    /// A name is quoted only where it must be, because the reader takes a first line with other quotes for data.
    fn write_header(&self, schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
        for (index, field) in schema.fields().iter().enumerate() {
            if index > 0 {
                out.push(self.delimiter);
            }
            let start = out.len();
            let name = field.name().as_bytes();
            out.extend_from_slice(name);
            if name.is_empty()
                || (index == 0 && name.starts_with(b"#"))
                || self.quoting.has_special_byte(name)
            {
                self.quoting.protect(start, out)?;
            }
        }
        Ok(())
    }

    fn row_writer<'a>(&'a self, _schema: &Schema, chunk: &'a Chunk) -> Result<RowWriter<'a>> {
        let columns = chunk.batch.columns().iter().map(|column| self.column_writer(column));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |row, out| self.write_record(&columns, row, out)))
    }
}
