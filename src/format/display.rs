//! Writes values for people to read: query results, the names of partition folders, and rows as Flink prints them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::csv::CsvEncoder;
use super::json::JsonEncoder;
use super::line_encoder::{LineEncoder, RowEncoder, RowWriter};
use super::text::write::datetime::Notation;
use super::text::write::scalar::{ValueWriter, canonical, scalar_writer, with_null_text, write_integer};
use crate::Result;
use crate::chunk::Chunk;

/// Each value of a column as unquoted text, with nested values as JSON. `None` is a null.
pub fn display_strings(column: &ArrayRef) -> Result<Vec<Option<String>>> {
    let column = canonical(column)?;
    let write_value = if column.data_type().is_nested() {
        JsonEncoder::with_notation(Notation::Display).value_writer(&column)?
    } else {
        scalar_writer(&column, Notation::Display)?
    };
    let mut buffer = Vec::new();
    let display =
        |row| if column.is_valid(row) { Some(to_string(&write_value, row, &mut buffer)) } else { None };
    Ok((0..column.len()).map(display).collect())
}

/// Each row of a batch as a JSON object, as `--format json` prints it.
pub fn json_objects(batch: &RecordBatch) -> Result<Vec<String>> {
    let encoder = JsonEncoder::with_notation(Notation::Display);
    let write_object = encoder.object_writer(batch.schema_ref().fields(), batch.columns())?;
    let mut buffer = Vec::new();
    Ok((0..batch.num_rows()).map(|row| to_string(&write_object, row, &mut buffer)).collect())
}

/// What `write_value` writes for one row. `buffer` is scratch space.
fn to_string(write_value: &ValueWriter, row: usize, buffer: &mut Vec<u8>) -> String {
    buffer.clear();
    write_value(row, buffer);
    String::from_utf8_lossy(buffer).into_owned()
}

/// Builds a writer for the values of a column that is not nested. They have no quotes, and read back exactly. The
/// writer must not be called for a null.
pub fn unquoted_writer(column: &ArrayRef) -> Result<ValueWriter> {
    scalar_writer(&canonical(column)?, Notation::Sql)
}

impl LineEncoder {
    /// The encoder for query results under `--format json`.
    pub fn for_json_results(schema: SchemaRef) -> Self {
        Self::with_row_encoder(schema, Arc::new(JsonEncoder::with_notation(Notation::Display)))
    }

    /// The encoder for query results under `--format csv`.
    pub fn for_csv_results(schema: SchemaRef) -> Result<Self> {
        Ok(Self::with_row_encoder(schema, Arc::new(CsvEncoder::for_display()?)))
    }

    /// The encoder for the `print` connector. As in Flink, a line is `prefix` and then such as `+I[a, 1]`.
    pub fn for_print_connector(schema: SchemaRef, prefix: String) -> Self {
        Self::with_row_encoder(schema, Arc::new(FlinkPrintEncoder { prefix }))
    }
}

/// Writes a row as Flink's `Row.toString` does, after a prefix.
#[derive(Debug)]
struct FlinkPrintEncoder {
    prefix: String,
}

impl RowEncoder for FlinkPrintEncoder {
    fn row_writer<'a>(&'a self, _schema: &Schema, chunk: &'a Chunk) -> Result<RowWriter<'a>> {
        let write_fields = java_fields_writer(chunk.batch.columns())?;
        Ok(Box::new(move |row, out| {
            let kind = chunk.row_kind(row);
            out.extend_from_slice(self.prefix.as_bytes());
            out.extend_from_slice(kind.symbol().as_bytes());
            write_fields(row, out);
            Ok(())
        }))
    }
}

/// Builds the writer for the values of one row in all the `columns`, such as `[a, 1]`.
fn java_fields_writer(columns: &[ArrayRef]) -> Result<ValueWriter> {
    let writers = columns.iter().map(java_value_writer).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, out| {
        write_list(b'[', b']', &writers, out, |write_field, out| write_field(row, out))
    }))
}

/// Builds a writer that writes values as Java's `toString` does.
fn java_value_writer(column: &ArrayRef) -> Result<ValueWriter> {
    let column = canonical(column)?;
    let write_value: ValueWriter = match column.data_type() {
        DataType::Struct(_) => {
            let write_fields = java_fields_writer(column.as_struct().columns())?;
            Box::new(move |row, out| {
                out.extend_from_slice(b"+I");
                write_fields(row, out);
            })
        }
        DataType::List(_) => {
            let list = column.as_list::<i32>();
            let offsets = list.offsets().clone();
            let write_item = java_value_writer(list.values())?;
            Box::new(move |row, out| {
                let items = offsets[row] as usize..offsets[row + 1] as usize;
                write_list(b'[', b']', items, out, &write_item);
            })
        }
        DataType::Map(..) => {
            let map = column.as_map();
            let offsets = map.offsets().clone();
            let write_key = java_value_writer(map.keys())?;
            let write_value = java_value_writer(map.values())?;
            Box::new(move |row, out| {
                let entries = offsets[row] as usize..offsets[row + 1] as usize;
                write_list(b'{', b'}', entries, out, |entry, out| {
                    write_key(entry, out);
                    out.push(b'=');
                    write_value(entry, out);
                });
            })
        }
        // Java's bytes are signed.
        DataType::BinaryView => {
            let values = column.as_binary_view().clone();
            Box::new(move |row, out| {
                write_list(b'[', b']', values.value(row), out, |byte, out| {
                    write_integer(byte.cast_signed(), out)
                });
            })
        }
        _ => scalar_writer(&column, Notation::Java)?,
    };
    Ok(with_null_text(&column, b"null", write_value))
}

/// Appends the items between two brackets, separated by a comma and a space.
fn write_list<T>(
    opening: u8,
    closing: u8,
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write_item: impl Fn(T, &mut Vec<u8>),
) {
    out.push(opening);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        write_item(item, out);
    }
    out.push(closing);
}
