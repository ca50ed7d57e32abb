//! Sorts all the rows of a bounded input, or of the windows that close together.

use arrow::array::{RecordBatch, UInt32Array};

use crate::Result;
use crate::chunk::{CHUNK_ROWS, concat_rows, take_rows};
use crate::operator::Downstream;
use crate::operator::sort::SortOrder;
use crate::operator::window::WindowEvaluator;

/// Emits the rows of the one input in sorted order.
impl WindowEvaluator for SortOrder {
    fn sort_order(&self) -> Option<&SortOrder> {
        Some(self)
    }

    fn evaluate(&mut self, inputs: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        let batches = &inputs[0];
        if batches.is_empty() {
            return Ok(());
        }
        let rows = concat_rows(batches)?;
        for indices in self.sort_to_indices(&rows)?.chunks(CHUNK_ROWS) {
            out.emit(take_rows(&rows, &UInt32Array::from(indices.to_vec()))?.into())?;
        }
        Ok(())
    }
}
