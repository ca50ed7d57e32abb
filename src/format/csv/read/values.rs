//! Adds the value of one CSV field to its column, which may be an array, a map or a row.

use arrow::datatypes::DataType;

use super::options::CsvReadOptions;
use crate::format::json::push_json_value;
use crate::format::text::read::column::{ColumnBuilder, ColumnValues};
use crate::format::text::read::number::is_null_word;
use crate::format::text::read::record_error::{RecordResult, WorstError, push_scalar};

/// Adds a field, whose quotes and escapes have been removed, to `column`. A value that is refused is added as null.
#[inline]
pub fn push_field(
    options: &CsvReadOptions,
    column: &mut ColumnBuilder,
    text: &[u8],
    is_quoted: bool,
) -> RecordResult {
    let text = if options.trims_spaces && !is_quoted { text.trim_ascii() } else { text };
    if options.is_null(text, is_quoted) {
        column.push_null();
        return Ok(());
    }
    match column.values {
        ColumnValues::Binary(_) if text.is_empty() && !is_quoted => column.push_null(),
        // `""` is an empty array.
        ColumnValues::List { .. } if text.is_empty() && is_quoted => column.end_value(),
        ColumnValues::List { .. } | ColumnValues::Struct { .. }
            if !text.is_empty() && (is_quoted || !is_null_word(text)) =>
        {
            return push_nested(options, column, text);
        }
        _ => return push_scalar(column, text),
    }
    Ok(())
}

/// Adds a nested value. It is either JSON, or its elements are separated by the element delimiter, as Flink writes them.
fn push_nested(options: &CsvReadOptions, column: &mut ColumnBuilder, text: &[u8]) -> RecordResult {
    if let Some(result) = push_json_value(column, text) {
        return result;
    }
    let is_array = matches!(column.data_type, DataType::List(_));
    let elements = text.split(|byte| *byte == options.element_delimiter);
    let mut error = WorstError::default();
    match &mut column.values {
        ColumnValues::List { items, .. } if is_array => {
            for element in elements {
                error.add(push_field(options, items, element, false));
            }
        }
        ColumnValues::Struct { fields, columns } if elements.clone().count() == columns.len() => {
            for ((element, column), field) in elements.zip(columns).zip(fields.iter()) {
                error.add_in_column(push_field(options, column, element, false), field.name());
            }
        }
        // A nested column refuses any scalar, with the usual error.
        _ => return push_scalar(column, text),
    }
    column.end_value();
    error.into_result()
}
