//! Windows over a changelog. Its changes wait for their window to close, as rows that only append, and the rows that
//! no retraction has cancelled are then emitted.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;

use super::consolidation::uncancelled_rows;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, concat_rows, indices_where, take_rows};
use crate::operator::sort::SortOrder;
use crate::operator::window::WindowEvaluator;
use crate::operator::{Downstream, Operator};

/// Turns each change into an insert, with one more column that says whether the change was an addition.
#[derive(Clone)]
pub struct AppendSign {
    /// The input's columns, then the sign.
    pub schema: SchemaRef,
}

impl Operator for AppendSign {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let mut columns = chunk.batch.columns().to_vec();
        columns.push(Arc::new(BooleanArray::new(chunk.addition_flags().collect(), None)));
        out.emit(Chunk { row_kinds: None, ..chunk.with_columns(&self.schema, columns)? })
    }
}

/// Emits the additions of closed windows that no later retraction cancels.
#[derive(Clone)]
pub struct RemainingRows {
    /// The column that [`AppendSign`] added.
    pub sign_column: usize,
    /// The columns in which a retraction equals the row that it retracts. They include the window's bounds.
    pub identity: Vec<usize>,
    /// The order in which the rows are emitted. With `None` it is the order in which they arrived.
    pub order: Option<SortOrder>,
}

impl WindowEvaluator for RemainingRows {
    fn evaluate(&mut self, inputs: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        if inputs[0].is_empty() {
            return Ok(());
        }
        let changes = concat_rows(&inputs[0])?;
        let is_addition: Vec<bool> = changes.column(self.sign_column).as_boolean().values().iter().collect();
        let is_left = uncancelled_rows(&changes.project(&self.identity)?, &is_addition)?;
        let remaining = indices_where(is_left.len(), |row| is_left[row] && is_addition[row]);
        if let Some(order) = &mut self.order
            && !remaining.is_empty()
        {
            return order.evaluate(&[vec![take_rows(&changes, &remaining)?]], out);
        }
        for start in (0..remaining.len()).step_by(CHUNK_ROWS) {
            let indices = remaining.slice(start, CHUNK_ROWS.min(remaining.len() - start));
            out.emit(take_rows(&changes, &indices)?.into())?;
        }
        Ok(())
    }
}
