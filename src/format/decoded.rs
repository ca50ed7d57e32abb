//! The result of decoding a split: its rows, where each was read, and the records that could not be read.

use std::sync::Arc;

use crate::chunk::{Chunk, RowPositions};

/// The rows of one split.
#[derive(Debug)]
pub struct DecodedRows {
    /// The requested columns, in exactly the source's types. Each chunk has about `CHUNK_ROWS` rows.
    pub chunks: Vec<Chunk>,
    /// Says where each row was read, for error messages.
    pub positions: Arc<dyn RowPositions>,
    pub bad_records: Vec<BadRecord>,
}

/// A record that was skipped, or in which a value was replaced by null, because the table ignores parse errors.
#[derive(Debug)]
pub struct BadRecord {
    /// Where the record was read, such as `orders.csv:12`.
    pub position: String,
    pub cause: String,
    /// The record as it was written in the input.
    pub text: String,
    /// The record's index among the split's decoded rows. `None` if the record was skipped.
    pub row: Option<usize>,
}
