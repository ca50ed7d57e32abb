//! Writes JSON.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Fields};

use super::Cell;
use super::calendar::Notation;
use super::scalar::{bare, canonical, or_null};
use crate::format::FormatKind;
use crate::options::{self, Options};
use crate::{Error, Result};

/// Decimals are always plain and a map's keys never null, so the last three need no code.
pub const OPTIONS: &[&str] = &[
    "timestamp-format.standard",
    "encode.ignore-null-fields",
    "encode.decimal-as-plain-number",
    "map-null-key.mode",
    "map-null-key.literal",
];

#[derive(Clone, Copy, Debug)]
pub struct Json {
    notation: Notation,
    omit_nulls: bool,
}

impl Json {
    pub const SHOWN: Self = Self::with(Notation::Shown);

    pub const fn with(notation: Notation) -> Self {
        Self { notation, omit_nulls: false }
    }

    pub fn new(format: FormatKind, options: &Options) -> Result<Self> {
        let key = |name| format!("{}.{name}", format.name());
        let notation = options.get_parsed(&key("timestamp-format.standard"), |standard| {
            match standard.to_uppercase().as_str() {
                "SQL" => Ok(Notation::Sql),
                "ISO-8601" => Ok(Notation::Iso),
                _ => Err(Error::invalid(format!("'{standard}' is neither SQL nor ISO-8601"))),
            }
        })?;
        if !options.get(&key("encoding")).is_none_or(super::text::is_utf8) {
            let option = key("encoding");
            return Err(
                Error::unsupported(format!("writing with a '{option}' other than UTF-8")).near(option)
            );
        }
        let omit_nulls = options.get_parsed(&key("encode.ignore-null-fields"), options::parse_boolean)?;
        Ok(Self { notation: notation.unwrap_or(Notation::Sql), omit_nulls: omit_nulls.unwrap_or(false) })
    }

    pub fn object(self, fields: &Fields, columns: &[ArrayRef]) -> Result<Cell> {
        let mut members = Vec::new();
        for (field, column) in fields.iter().zip(columns) {
            let mut name = Vec::new();
            string(field.name().as_bytes(), &mut name);
            name.push(b':');
            members.push((name, column.logical_nulls().filter(|_| self.omit_nulls), self.value(column)?));
        }
        Ok(Box::new(move |row, out| {
            out.push(b'{');
            for (name, omitted, value) in &members {
                if omitted.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    out.extend_from_slice(name);
                    value(row, out);
                    out.push(b',');
                }
            }
            close(b'}', out);
        }))
    }

    pub fn value(self, column: &ArrayRef) -> Result<Cell> {
        let column = &canonical(column)?;
        let cell: Cell = match column.data_type() {
            DataType::Utf8View => {
                let values = column.as_string_view().clone();
                Box::new(move |row, out| string(values.value(row).as_bytes(), out))
            }
            DataType::Struct(fields) => self.object(fields, column.as_struct().columns())?,
            DataType::List(_) => {
                let list = column.as_list::<i32>();
                sequence(*b"[]", list.offsets().clone(), self.value(list.values())?)
            }
            DataType::Map(..) => {
                let map = column.as_map();
                let (key, value) = (self.value(map.keys())?, self.value(map.values())?);
                let entry = move |entry, out: &mut Vec<u8>| {
                    let start = out.len();
                    key(entry, out);
                    if out.get(start) != Some(&b'"') {
                        let key = out.split_off(start);
                        string(&key, out);
                    }
                    out.push(b':');
                    value(entry, out);
                };
                sequence(*b"{}", map.offsets().clone(), Box::new(entry))
            }
            DataType::Float32 | DataType::Float64 => {
                let number = bare(column, self.notation)?;
                Box::new(move |row, out| {
                    let start = out.len();
                    number(row, out);
                    // NaN and the infinities are no JSON numbers.
                    if !out.last().is_some_and(u8::is_ascii_digit) {
                        out.insert(start, b'"');
                        out.push(b'"');
                    }
                })
            }
            other if other.is_numeric() || other == &DataType::Boolean => bare(column, self.notation)?,
            _ => {
                let text = bare(column, self.notation)?;
                Box::new(move |row, out| {
                    out.push(b'"');
                    text(row, out);
                    out.push(b'"');
                })
            }
        };
        Ok(or_null(column, b"null", cell))
    }
}

fn sequence([opening, closing]: [u8; 2], offsets: OffsetBuffer<i32>, item: Cell) -> Cell {
    Box::new(move |row, out| {
        out.push(opening);
        for index in offsets[row]..offsets[row + 1] {
            item(index as usize, out);
            out.push(b',');
        }
        close(closing, out);
    })
}

/// Ends a sequence whose every item was followed by a comma.
fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

fn string(text: &[u8], out: &mut Vec<u8>) {
    let is_special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    out.push(b'"');
    // A fold has no early exit, so it is vectorized.
    if text.iter().fold(false, |found, &byte| found | is_special(byte)) {
        for &byte in text {
            match byte {
                b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\t' => out.extend_from_slice(b"\\t"),
                0..0x20 => {
                    out.extend_from_slice(b"\\u00");
                    out.extend([byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[usize::from(half)]));
                }
                _ => out.push(byte),
            }
        }
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}
