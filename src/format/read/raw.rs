//! The `raw` format: a whole line or message is the value of the table's one column.

use arrow::datatypes::{DataType, Field, Fields, Schema};
use encoding_rs::{Encoding, UTF_16BE};

use super::column::{Values, Whole};
use super::rows::{self, Fault, Rows};
use super::unpack::Charset;
use crate::function::types::sql_name;
use crate::options::{self, Options};
use crate::{Error, Result};

pub const OPTIONS: &[&str] = &["charset", "endianness"];

#[derive(Clone, Copy)]
pub struct Settings {
    pub charset: Charset,
    little_endian: bool,
}

pub fn columns() -> Fields {
    vec![Field::new("line", DataType::Utf8View, true)].into()
}

pub fn encoding(name: &str) -> Result<&'static Encoding> {
    // Java takes UTF-16 without a byte order mark as big-endian, and the web as little-endian.
    let java = name.eq_ignore_ascii_case("utf-16").then_some(UTF_16BE);
    java.or_else(|| Encoding::for_label_no_replacement(name.as_bytes()))
        .ok_or_else(|| Error::invalid(format!("'{name}' is not an encoding, such as UTF-8 or windows-1250")))
}

impl Settings {
    pub fn new(options: &Options, declared: &Schema) -> Result<Self> {
        let mut charset =
            options.get_parsed("raw.charset", encoding)?.map_or(Charset::Detect, Charset::Given);
        match &declared.fields()[..] {
            [] => {}
            [only] => match only.data_type() {
                DataType::Utf8View => {}
                DataType::BinaryView | DataType::Boolean => charset = Charset::Binary,
                number if number.is_signed_integer() || number.is_floating() => charset = Charset::Binary,
                other => return Err(Error::unsupported(format!("{} in the raw format", sql_name(other)))),
            },
            all => return Err(Error::invalid(format!("the raw format has one column, not {}", all.len()))),
        }
        let little_endian =
            options.get_parsed("raw.endianness", |text| match text.to_lowercase().as_str() {
                "big-endian" => Ok(false),
                "little-endian" => Ok(true),
                _ => Err(options::unknown_name("byte order", text, ["big-endian", "little-endian"])),
            })?;
        Ok(Self { charset, little_endian: little_endian.unwrap_or(false) })
    }

    /// A message is still in its encoding, where a file's text has been transcoded.
    pub fn message(&self, bytes: &[u8], rows: &mut Rows) -> Result<()> {
        match self.charset.other_than_utf8() {
            Some(encoding) => self.value(encoding.decode(bytes).0.as_bytes(), rows),
            None => self.value(bytes, rows),
        }
    }

    pub fn value(&self, bytes: &[u8], rows: &mut Rows) -> Result<()> {
        let mut fault = None;
        for (column, field) in rows.columns.iter_mut().zip(rows.schema.fields()) {
            let width = column.data_type.primitive_width().unwrap_or(1);
            let bits = || {
                let shift = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
                if self.little_endian {
                    bytes.iter().rev().fold(0, shift)
                } else {
                    bytes.iter().fold(0, shift)
                }
            };
            match &mut column.values {
                Values::Text(_) => {
                    rows::note(&mut fault, rows::push(column, bytes), field.name());
                    continue;
                }
                Values::Bytes(values) => values.append_value(bytes),
                Values::Boolean(values) if bytes.len() == width => values.push(bits() != 0),
                Values::Whole(Whole::Integer(_), values) if bytes.len() == width => {
                    values.push(bits() as i64)
                }
                Values::Float(values) if bytes.len() == width => values.push(f32::from_bits(bits() as u32)),
                Values::Double(values) if bytes.len() == width => values.push(f64::from_bits(bits())),
                _ => {
                    let cause =
                        format!("{} takes {width} bytes, not {}", sql_name(&column.data_type), bytes.len());
                    fault = Some(Fault::new(cause).within(field.name()));
                    column.push_null();
                    continue;
                }
            }
            column.close();
        }
        rows.end(None, fault, bytes)
    }
}
