//! Writes values for people to read: cells of a table, names of folders, and rows as Flink prints them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

use super::calendar::Notation;
use super::json::Json;
use super::scalar::{bare, canonical, or_null};
use super::{Cell, strings};
use crate::Result;

/// Each value as unquoted text, with nested values as JSON. `None` is a null.
pub fn display_strings(column: &ArrayRef) -> Result<Vec<Option<String>>> {
    let column = canonical(column)?;
    let nested = column.data_type().is_nested();
    let cell = if nested { Json::SHOWN.value(&column)? } else { bare(&column, Notation::Shown)? };
    let texts = strings(&or_null(&column, b"", cell), column.len());
    Ok(texts.into_iter().enumerate().map(|(row, text)| column.is_valid(row).then_some(text)).collect())
}

/// Writes the values of a column that is not nested, unquoted, so that they read back exactly.
pub fn unquoted_writer(column: &ArrayRef) -> Result<Cell> {
    bare(&canonical(column)?, Notation::Sql)
}

/// Such as `[a, 1]`.
pub fn java_fields(columns: &[ArrayRef]) -> Result<Cell> {
    let fields = columns.iter().map(java).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, out| listed(*b"[]", &fields, out, |field, out| field(row, out))))
}

fn java(column: &ArrayRef) -> Result<Cell> {
    let column = canonical(column)?;
    let cell: Cell = match column.data_type() {
        DataType::Struct(_) => {
            let fields = java_fields(column.as_struct().columns())?;
            Box::new(move |row, out| {
                out.extend_from_slice(b"+I");
                fields(row, out);
            })
        }
        DataType::List(_) => {
            let list = column.as_list::<i32>();
            let (offsets, item) = (list.offsets().clone(), java(list.values())?);
            Box::new(move |row, out| {
                listed(*b"[]", offsets[row]..offsets[row + 1], out, |index, out| item(index as usize, out));
            })
        }
        DataType::Map(..) => {
            let map = column.as_map();
            let (offsets, key, value) = (map.offsets().clone(), java(map.keys())?, java(map.values())?);
            Box::new(move |row, out| {
                listed(*b"{}", offsets[row]..offsets[row + 1], out, |index, out| {
                    key(index as usize, out);
                    out.push(b'=');
                    value(index as usize, out);
                });
            })
        }
        DataType::BinaryView => {
            let values = column.as_binary_view().clone();
            Box::new(move |row, out| {
                listed(*b"[]", values.value(row), out, |byte, out| {
                    out.extend_from_slice(itoa::Buffer::new().format(byte.cast_signed()).as_bytes());
                });
            })
        }
        _ => bare(&column, Notation::Java)?,
    };
    Ok(or_null(&column, b"null", cell))
}

fn listed<T>(
    [opening, closing]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(opening);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        write(item, out);
    }
    out.push(closing);
}
