//! `COUNT`, with no branch for each row that a filter or a null could mispredict.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::datatypes::Int64Type;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::selection::{for_each_selected_row, selected_rows};

/// Counts the rows of each group whose argument is not null.
#[derive(Default)]
pub(super) struct CountAccumulator {
    counts: Vec<i64>,
}

impl GroupsAccumulator for CountAccumulator {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.counts.resize(group_count, 0);
        match &mut self.counts[..] {
            [only_count] => {
                let skipped = selected_rows(&values[0], filter).map_or(0, |selected| selected.null_count());
                *only_count += (groups.len() - skipped) as i64;
            }
            counts => for_each_selected_row(&values[0], filter, |row| counts[groups[row]] += 1),
        }
        Ok(())
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.counts.resize(group_count, 0);
        let partial_counts = state[0].as_primitive::<Int64Type>().values();
        for (&group, count) in groups.iter().zip(partial_counts) {
            self.counts[group] += count;
        }
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut counts = vec![0; values[0].len()];
        for_each_selected_row(&values[0], filter, |row| counts[row] = 1);
        Ok(vec![Arc::new(Int64Array::from(counts))])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(emit.take_needed(&mut self.counts))))
    }

    fn size(&self) -> usize {
        self.counts.capacity() * size_of::<i64>()
    }
}
