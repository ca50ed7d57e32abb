//! Writes the `raw` format: the bytes of each row's one value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Schema};

use crate::chunk::Chunk;
use crate::format::line_encoder::{RowEncoder, RowWriter};
use crate::format::text::format::RowEncoderSpec;
use crate::format::text::read::charset::is_unset_or_utf8;
use crate::format::text::write::scalar::{ValueWriter, canonical, into_row_writer, with_null_text};
use crate::{Error, Result};

/// The encoder for a table's rows.
pub fn new_row_encoder(spec: RowEncoderSpec<'_>) -> Result<Arc<dyn RowEncoder>> {
    check_columns(spec.schema)?;
    if !is_unset_or_utf8(spec.options, "raw.charset") {
        return Err(Error::unsupported("writing with a 'raw.charset' other than UTF-8").near("raw.charset"));
    }
    let is_big_endian =
        spec.options.get_parsed("raw.endianness", |order| match order.to_lowercase().as_str() {
            "big-endian" => Ok(true),
            "little-endian" => Ok(false),
            _ => Err(Error::invalid(format!("'{order}' is neither big-endian nor little-endian"))),
        })?;
    Ok(Arc::new(RawEncoder { is_big_endian: is_big_endian.unwrap_or(true) }))
}

/// Fails unless the table has one column, of strings, bytes, booleans, integers or floating-point numbers.
fn check_columns(schema: &Schema) -> Result<()> {
    let [field] = &schema.fields()[..] else {
        let column_count = schema.fields().len();
        return Err(
            Error::invalid(format!("the raw format takes one column, not {column_count}")).near("raw")
        );
    };
    let data_type = field.data_type();
    let is_supported = data_type.is_integer()
        || data_type.is_floating()
        || data_type.is_string()
        || data_type.is_binary()
        || *data_type == DataType::Boolean;
    if !is_supported {
        let name = field.name();
        return Err(Error::invalid(format!("the raw format cannot write {name}, a {data_type}")).near(name));
    }
    Ok(())
}

/// Writes a string or binary value as its bytes, a boolean as one byte, a number in binary, and a null as nothing.
#[derive(Debug)]
struct RawEncoder {
    is_big_endian: bool,
}

impl RawEncoder {
    fn value_writer(&self, column: &ArrayRef) -> ValueWriter {
        if let Some(values) = column.as_boolean_opt().cloned() {
            return Box::new(move |row, out| out.push(values.value(row).into()));
        }
        if let Some(width) = column.data_type().primitive_width() {
            let data = column.to_data();
            let bytes = data.buffers()[0].slice(data.offset() * width);
            let must_swap_bytes = self.is_big_endian != cfg!(target_endian = "big");
            return Box::new(move |row, out| {
                let start = out.len();
                out.extend_from_slice(&bytes[row * width..][..width]);
                if must_swap_bytes {
                    out[start..].reverse();
                }
            });
        }
        let values = match column.as_string_view_opt() {
            Some(strings) => strings.clone().to_binary_view(),
            None => column.as_binary_view().clone(),
        };
        Box::new(move |row, out| out.extend_from_slice(values.value(row)))
    }
}

impl RowEncoder for RawEncoder {
    fn row_writer<'a>(&'a self, _schema: &Schema, chunk: &'a Chunk) -> Result<RowWriter<'a>> {
        let column = canonical(chunk.batch.column(0))?;
        Ok(into_row_writer(with_null_text(&column, b"", self.value_writer(&column))))
    }
}
