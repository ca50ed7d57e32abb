//! Formats one column of a result as the cells of a table on a terminal.

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use unicode_width::UnicodeWidthStr;

use crate::Result;
use crate::format::display_strings;

/// The column's name, then each of its values.
pub fn column_cells(field: &Field, column: &ArrayRef) -> Result<Vec<String>> {
    let mut cells = vec![field.name().clone()];
    for value in display_strings(column)? {
        cells.push(value.unwrap_or_else(|| "NULL".into()));
    }
    Ok(cells)
}

/// The width on a terminal of the widest of `cells`.
pub fn max_width(cells: &[String]) -> usize {
    cells.iter().map(|cell| cell.width()).max().unwrap_or(0)
}
