//! Reads and builds the offsets that say where each row of a list or map column has its elements.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};

use crate::{Error, Result};

/// The offsets of lists or maps with these lengths. Where Arrow's own function panics on an overflow, this fails.
pub(super) fn offsets_from_lengths(lengths: impl IntoIterator<Item = usize>) -> Result<OffsetBuffer<i32>> {
    let lengths = lengths.into_iter();
    let mut offsets = Vec::with_capacity(lengths.size_hint().0 + 1);
    offsets.push(0);
    let mut end = 0;
    for length in lengths {
        end += length;
        let Ok(offset) = i32::try_from(end) else {
            return Err(Error::failed("a batch of collections holds more than 2^31 values"));
        };
        offsets.push(offset);
    }
    Ok(OffsetBuffer::new(offsets.into()))
}

/// The offsets and the null mask of lists or maps with these lengths, where `None` is a null row.
pub(super) fn offsets_and_nulls(lengths: &[Option<usize>]) -> Result<(OffsetBuffer<i32>, NullBuffer)> {
    let offsets = offsets_from_lengths(lengths.iter().map(|length| length.unwrap_or(0)))?;
    Ok((offsets, lengths.iter().map(Option::is_some).collect()))
}

/// The offsets and values of a list or map column, without the values that slicing the column has cut off.
pub(super) fn trim_to_offsets(
    offsets: &OffsetBuffer<i32>,
    values: &dyn Array,
) -> (OffsetBuffer<i32>, ArrayRef) {
    let start = offsets[0] as usize;
    let end = offsets[offsets.len() - 1] as usize;
    (OffsetBuffer::from_lengths(offsets.lengths()), values.slice(start, end - start))
}

/// Where a row of a list or map column has its elements, or `None` if the row is null. A column of one row is a
/// constant, and stands for every row.
pub(super) fn element_range(column: &ArrayRef, row: usize) -> Option<Range<usize>> {
    let offsets = match column.as_list_opt::<i32>() {
        Some(list) => list.offsets(),
        None => column.as_map().offsets(),
    };
    let row = if column.len() == 1 { 0 } else { row };
    if column.is_null(row) {
        return None;
    }
    Some(offsets[row] as usize..offsets[row + 1] as usize)
}
