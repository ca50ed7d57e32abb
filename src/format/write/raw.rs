//! Writes the `raw` format: the bytes of a row's one value.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Schema};

use super::Cell;
use super::scalar::{canonical, or_null};
use crate::options::Options;
use crate::{Error, Result};

pub const OPTIONS: &[&str] = &["charset", "endianness"];

#[derive(Clone, Copy, Debug)]
pub struct Raw {
    big_endian: bool,
}

impl Raw {
    pub fn new(schema: &Schema, options: &Options) -> Result<Self> {
        let [field] = &schema.fields()[..] else {
            let columns = schema.fields().len();
            return Err(Error::invalid(format!("the raw format takes one column, not {columns}")).near("raw"));
        };
        let kind = field.data_type();
        if !(kind.is_integer() || kind.is_floating() || kind.is_string() || kind.is_binary())
            && kind != &DataType::Boolean
        {
            let name = field.name();
            return Err(Error::invalid(format!("the raw format cannot write {name}, a {kind}")).near(name));
        }
        if !options.get("raw.charset").is_none_or(super::text::is_utf8) {
            return Err(
                Error::unsupported("writing with a 'raw.charset' other than UTF-8").near("raw.charset")
            );
        }
        let big_endian =
            options.get_parsed("raw.endianness", |order| match order.to_lowercase().as_str() {
                "big-endian" => Ok(true),
                "little-endian" => Ok(false),
                _ => Err(Error::invalid(format!("'{order}' is neither big-endian nor little-endian"))),
            })?;
        Ok(Self { big_endian: big_endian.unwrap_or(true) })
    }

    pub fn value(self, column: &ArrayRef) -> Result<Cell> {
        let column = canonical(column)?;
        let cell: Cell = if let Some(values) = column.as_boolean_opt().cloned() {
            Box::new(move |row, out| out.push(values.value(row).into()))
        } else if let Some(width) = column.data_type().primitive_width() {
            let data = column.to_data();
            let bytes = data.buffers()[0].slice(data.offset() * width);
            Box::new(move |row, out| {
                let start = out.len();
                out.extend_from_slice(&bytes[row * width..][..width]);
                if self.big_endian != cfg!(target_endian = "big") {
                    out[start..].reverse();
                }
            })
        } else {
            let values = match column.as_string_view_opt() {
                Some(text) => text.clone().to_binary_view(),
                None => column.as_binary_view().clone(),
            };
            Box::new(move |row, out| out.extend_from_slice(values.value(row)))
        };
        Ok(or_null(&column, b"", cell))
    }
}
