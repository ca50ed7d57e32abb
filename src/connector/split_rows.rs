//! Helpers for the splits of several sources: cutting decoded rows into chunks, and naming a row by its number.

use crate::chunk::{CHUNK_ROWS, Chunk, RowPositions};

/// Slices the rows of a split into chunks of at most [`CHUNK_ROWS`] rows, without copying the columns.
pub fn cut_into_chunks(rows: &Chunk) -> Vec<Chunk> {
    let starts = (0..rows.len()).step_by(CHUNK_ROWS);
    starts.map(|start| rows.slice(start, CHUNK_ROWS.min(rows.len() - start))).collect()
}

/// The positions of a split whose rows have no file or offset. Messages show them as `row 7`, counted from 1.
#[derive(Debug)]
pub struct NumberedRowPositions {
    /// The number of the source's rows before the split.
    pub rows_before: u64,
}

impl RowPositions for NumberedRowPositions {
    fn describe(&self, row: usize) -> String {
        format!("row {}", self.rows_before + row as u64 + 1)
    }
}
