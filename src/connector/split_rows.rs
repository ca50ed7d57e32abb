//! Helpers for the splits of several sources: cutting decoded rows into chunks, and naming a row by its number.

use crate::chunk::RowPositions;
pub use crate::chunk::cut_into_chunks;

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
