//! What a piece of input becomes: its rows, their places, and the records that could not be read.

use std::sync::Arc;

use crate::chunk::{Chunk, RowPositions};

#[derive(Debug)]
pub struct DecodedRows {
    /// The requested columns, in exactly the source's types, about `CHUNK_ROWS` rows at a time.
    pub chunks: Vec<Chunk>,
    pub positions: Arc<dyn RowPositions>,
    pub bad_records: Vec<BadRecord>,
}

/// A record that was skipped, or that had a value replaced by null.
#[derive(Debug)]
pub struct BadRecord {
    pub position: String,
    pub cause: String,
    /// The record as it stood in the input.
    pub text: String,
    /// Its index among the split's decoded rows, unless it was skipped.
    pub row: Option<usize>,
}
