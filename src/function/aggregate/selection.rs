//! Finds the rows that an aggregate takes: those whose argument is not null and that pass its `FILTER`.

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::nullif;
use datafusion::error::Result;

/// A mask of the rows that have a value and pass `filter`, or `None` if all do.
pub(super) fn selected_rows(values: &dyn Array, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passing = filter.map(|filter| match filter.nulls() {
        Some(valid) => NullBuffer::new(valid.inner() & filter.values()),
        None => NullBuffer::new(filter.values().clone()),
    });
    let selected = NullBuffer::union(values.logical_nulls().as_ref(), passing.as_ref());
    selected.filter(|selected| selected.null_count() > 0)
}

/// Calls `visit` with the index of each row that has a value and passes `filter`.
#[inline]
pub(super) fn for_each_selected_row(
    values: &dyn Array,
    filter: Option<&BooleanArray>,
    mut visit: impl FnMut(usize),
) {
    match selected_rows(values, filter) {
        Some(selected) => {
            for row in selected.valid_indices() {
                visit(row);
            }
        }
        None => {
            for row in 0..values.len() {
                visit(row);
            }
        }
    }
}

/// `values` with null in the rows that do not pass `filter`.
pub(super) fn null_unselected_rows(values: &ArrayRef, filter: Option<&BooleanArray>) -> Result<ArrayRef> {
    match selected_rows(values, filter) {
        Some(selected) => Ok(nullif(values, &BooleanArray::new(!selected.inner(), None))?),
        None => Ok(values.clone()),
    }
}
