//! `FIRST_VALUE` and `LAST_VALUE`, by arrival order. A state is a value like any other, so merging is updating.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_null_array};
use arrow::compute::{interleave, take};
use arrow::datatypes::DataType;
use datafusion::common::utils::proxy::VecAllocExt;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::selection::{for_each_selected_row, null_unselected_rows};

/// The index of an array and of a row in it, as Arrow's `interleave` takes them.
type ValueLocation = (usize, usize);

/// The location of the null that stands for a group with no value yet.
const NO_VALUE: ValueLocation = (0, 0);

/// Keeps the first or last non-null value of each group, for any type. The values that a batch contributes are
/// copied to one new array, and each group points into one of those arrays.
pub(super) struct FirstLastAccumulator {
    keeps_last: bool,
    /// The first array is a single null.
    arrays: Vec<ArrayRef>,
    /// The rows in all arrays but the first, including those that no group points to any more.
    stored_rows: usize,
    stored_bytes: usize,
    /// Where each group's value is in `arrays`.
    locations: Vec<ValueLocation>,
}

impl FirstLastAccumulator {
    pub fn first(input_type: &DataType) -> Self {
        Self {
            keeps_last: false,
            arrays: vec![new_null_array(input_type, 1)],
            stored_rows: 0,
            stored_bytes: 0,
            locations: Vec::new(),
        }
    }

    pub fn last(input_type: &DataType) -> Self {
        Self { keeps_last: true, ..Self::first(input_type) }
    }

    fn values_at(&self, locations: &[ValueLocation]) -> Result<ArrayRef> {
        let arrays: Vec<&dyn Array> = self.arrays.iter().map(Arc::as_ref).collect();
        Ok(interleave(&arrays, locations)?)
    }

    fn push_array(&mut self, array: ArrayRef) {
        // A view array is copied, so that it keeps no more bytes alive than it shows.
        let array: ArrayRef = match array.data_type() {
            DataType::Utf8View => Arc::new(array.as_string_view().gc()),
            DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
            _ => array,
        };
        self.stored_rows += array.len();
        self.stored_bytes += array.get_array_memory_size();
        self.arrays.push(array);
    }

    /// Drops the values that have been replaced or emitted, once they are more than half of those stored.
    fn compact_if_sparse(&mut self) -> Result<()> {
        if self.stored_rows <= 2 * self.locations.len() {
            return Ok(());
        }
        let live_values = self.values_at(&self.locations)?;
        self.arrays.truncate(1);
        self.stored_rows = 0;
        self.stored_bytes = 0;
        self.push_array(live_values);
        for (group, location) in self.locations.iter_mut().enumerate() {
            if *location != NO_VALUE {
                *location = (1, group);
            }
        }
        Ok(())
    }
}

impl GroupsAccumulator for FirstLastAccumulator {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.locations.resize(group_count, NO_VALUE);
        let new_array = self.arrays.len();
        let mut kept_rows = Vec::new();
        for_each_selected_row(&values[0], filter, |row| {
            let location = &mut self.locations[groups[row]];
            let (array, slot) = *location;
            if self.keeps_last && array == new_array {
                kept_rows[slot] = row as u32;
            } else if self.keeps_last || *location == NO_VALUE {
                *location = (new_array, kept_rows.len());
                kept_rows.push(row as u32);
            }
        });
        if !kept_rows.is_empty() {
            self.push_array(take(&values[0], &UInt32Array::from(kept_rows), None)?);
        }
        self.compact_if_sparse()
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(state, groups, None, group_count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(vec![null_unselected_rows(&values[0], filter)?])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let locations = emit.take_needed(&mut self.locations);
        let values = self.values_at(&locations)?;
        self.compact_if_sparse()?;
        Ok(values)
    }

    fn size(&self) -> usize {
        self.stored_bytes + self.locations.allocated_size()
    }
}
