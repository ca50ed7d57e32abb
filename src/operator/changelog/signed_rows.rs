//! Stored rows and a micro-batch's changelog as one batch.

use arrow::array::RecordBatch;

use crate::Result;
use crate::chunk::concat_rows;
use crate::operator::keyed::InputChunk;

/// Rows of a changelog, each marked as an addition or a retraction.
pub struct SignedRows {
    pub rows: RecordBatch,
    pub is_addition: Vec<bool>,
}

impl SignedRows {
    /// Concatenates the `stored` rows, which count as additions, and then the rows of `chunks`.
    pub fn concat(stored: &RecordBatch, chunks: Vec<InputChunk>) -> Result<Self> {
        let mut batches = vec![stored.clone()];
        let mut is_addition = vec![true; stored.num_rows()];
        for InputChunk { chunk, .. } in chunks {
            is_addition.extend(chunk.addition_flags());
            batches.push(chunk.batch);
        }
        Ok(Self { rows: concat_rows(&batches)?, is_addition })
    }
}
