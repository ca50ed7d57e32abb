//! Reads the `raw` format, in which a whole line or message is the value of the table's one column.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};

use crate::format::text::read::charset::CharsetOption;
use crate::format::text::read::column::{ColumnBuilder, ColumnValues, Int64Kind};
use crate::format::text::read::lines::{RecordPrefix, count_lines, lines, whole_lines};
use crate::format::text::read::parse_options::ParseOptions;
use crate::format::text::read::record_error::{RecordError, RecordResult, WorstError, push_scalar};
use crate::format::text::read::rows::RowCollector;
use crate::format::text::read::sample::FileSample;
use crate::format::text::read::syntax::{
    DetectedLayout, RecordLayout, SampleInference, TextMessages, TextSyntax,
};
use crate::format::text::read::table::TextTable;
use crate::function::types::sql_name;
use crate::options::{self, Options};
use crate::{Error, Result};

/// The syntax of the `raw` format under a table's options.
pub fn new_syntax(table: &TextTable, options: &Options) -> Result<Box<dyn TextSyntax>> {
    let declared_charset = CharsetOption::from_option(options, "raw.charset")?;
    let charset = if has_binary_column(&table.schema)? { CharsetOption::Binary } else { declared_charset };
    let is_little_endian =
        options.get_parsed("raw.endianness", |text| match text.to_lowercase().as_str() {
            "big-endian" => Ok(false),
            "little-endian" => Ok(true),
            _ => Err(options::unknown_name("byte order", text, ["big-endian", "little-endian"])),
        })?;
    Ok(Box::new(RawSyntax { charset, is_little_endian: is_little_endian.unwrap_or(false) }))
}

/// Whether the table's one column is stored as bytes and not as text. Fails if the format cannot hold the columns.
fn has_binary_column(schema: &Schema) -> Result<bool> {
    let column = match &schema.fields()[..] {
        // The column is yet to be inferred.
        [] => return Ok(false),
        [column] => column,
        all => return Err(Error::invalid(format!("the raw format has one column, not {}", all.len()))),
    };
    match column.data_type() {
        DataType::Utf8View => Ok(false),
        DataType::BinaryView | DataType::Boolean => Ok(true),
        number if number.is_signed_integer() || number.is_floating() => Ok(true),
        other => Err(Error::unsupported(format!("{} in the raw format", sql_name(other)))),
    }
}

/// A table's options for reading `raw`. Every file has the same layout, so this is also the [`RecordLayout`].
#[derive(Clone, Copy)]
struct RawSyntax {
    charset: CharsetOption,
    is_little_endian: bool,
}

impl RawSyntax {
    /// Adds one line or message as a row.
    fn push_row(&self, bytes: &[u8], rows: &mut RowCollector) -> Result<()> {
        let mut error = WorstError::default();
        // There is one column, or none if the query reads none.
        for (column, field) in rows.columns.iter_mut().zip(rows.schema.fields()) {
            error.add_in_column(self.push_value(bytes, column), field.name());
        }
        rows.end_row(None, error.into_result(), bytes)
    }

    #[inline]
    fn push_value(&self, bytes: &[u8], column: &mut ColumnBuilder) -> RecordResult {
        let width = column.data_type.primitive_width().unwrap_or(1);
        let has_width = bytes.len() == width;
        match &mut column.values {
            ColumnValues::String(_) => return push_scalar(column, bytes),
            ColumnValues::Binary(values) => values.append_value(bytes),
            ColumnValues::Boolean(values) if has_width => values.push(self.read_bits(bytes) != 0),
            // A narrow integer gets its sign back when the column is cut to its width.
            ColumnValues::Int64 { kind: Int64Kind::Integer(_), values } if has_width => {
                values.push(self.read_bits(bytes) as i64);
            }
            ColumnValues::Float32(values) if has_width => {
                values.push(f32::from_bits(self.read_bits(bytes) as u32))
            }
            ColumnValues::Float64(values) if has_width => values.push(f64::from_bits(self.read_bits(bytes))),
            _ => {
                column.push_null();
                let type_name = sql_name(&column.data_type);
                return Err(RecordError::new(format!(
                    "{type_name} takes {width} bytes, not {}",
                    bytes.len()
                )));
            }
        }
        column.end_value();
        Ok(())
    }

    /// Reads up to eight bytes as an unsigned number, in the table's byte order.
    fn read_bits(&self, bytes: &[u8]) -> u64 {
        let append_byte = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        if self.is_little_endian {
            bytes.iter().rev().fold(0, append_byte)
        } else {
            bytes.iter().fold(0, append_byte)
        }
    }
}

impl TextSyntax for RawSyntax {
    fn charset(&self) -> CharsetOption {
        self.charset
    }

    fn count_records(&self, text: &[u8]) -> usize {
        count_lines(text)
    }

    fn detect_layout(&self, _: &TextTable, _: &FileSample, _: &mut [ParseOptions]) -> Result<DetectedLayout> {
        Ok(DetectedLayout { layout: Box::new(*self), first_record: 0 })
    }

    fn start_inference(&self) -> Box<dyn SampleInference> {
        Box::new(RawInference)
    }

    fn decode_messages(&self, _: &TextTable, messages: TextMessages, rows: &mut RowCollector) -> Result<()> {
        messages.decode_each(rows, |message, rows| self.push_row(message, rows))
    }
}

impl RecordLayout for RawSyntax {
    fn whole_records(&self, text: &[u8], is_final: bool, max_records: usize) -> RecordPrefix {
        whole_lines(text, is_final, max_records)
    }

    fn decode(&self, text: &[u8], rows: &mut RowCollector) -> Result<()> {
        for (line_index, line) in lines(text).enumerate() {
            if !line.is_empty() {
                rows.position = line_index;
                self.push_row(line, rows)?;
            }
        }
        Ok(())
    }
}

/// Infers the one column `line STRING`, whatever the files hold.
struct RawInference;

impl SampleInference for RawInference {
    fn add_sample(&mut self, _: &TextTable, _: &FileSample) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>, _zone: &Arc<str>, _: &mut Options) -> Fields {
        vec![Field::new("line", DataType::Utf8View, true)].into()
    }
}
