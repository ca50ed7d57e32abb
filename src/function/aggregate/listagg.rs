//! `LISTAGG`, in arrival order. A state is a string like any other, so merging is updating.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, StringViewArray};
use datafusion::common::utils::proxy::VecAllocExt;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::selection::{for_each_selected_row, null_unselected_rows};

/// Joins the non-null strings of each group with a separator.
pub(super) struct ListAggAccumulator {
    separator: String,
    /// Each group's result so far.
    results: Vec<Option<String>>,
    /// The total length of `results`.
    result_bytes: usize,
}

impl ListAggAccumulator {
    pub fn new(separator: &str) -> Self {
        Self { separator: separator.into(), results: Vec::new(), result_bytes: 0 }
    }
}

impl GroupsAccumulator for ListAggAccumulator {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.results.resize(group_count, None);
        let strings = values[0].as_string_view();
        for_each_selected_row(strings, filter, |row| {
            let result = &mut self.results[groups[row]];
            if let Some(so_far) = result {
                so_far.push_str(&self.separator);
                self.result_bytes += self.separator.len();
            }
            let value = strings.value(row);
            result.get_or_insert_default().push_str(value);
            self.result_bytes += value.len();
        });
        Ok(())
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
        let results = emit.take_needed(&mut self.results);
        self.result_bytes -= results.iter().flatten().map(String::len).sum::<usize>();
        Ok(Arc::new(StringViewArray::from_iter(results)))
    }

    fn size(&self) -> usize {
        self.result_bytes + self.results.allocated_size()
    }
}
