//! Traces rows back to their source, so that a rejected row can be reported as it was read, with its file and line.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::ScalarBuffer;
use serde::{Deserialize, Serialize};

/// Maps the rows of a chunk to the rows of the source batch that they came from.
#[derive(Clone, Debug)]
pub struct Lineage {
    pub source: SourceRef,
    /// For each row of the chunk, its index in the source batch.
    pub rows: ScalarBuffer<u32>,
}

impl Lineage {
    /// Describes where the chunk's row with this index was read. `None` if another process read it.
    pub fn position(&self, row: usize) -> Option<String> {
        match &self.source {
            SourceRef::Local(source_batch) => Some(source_batch.position(self.rows[row])),
            SourceRef::Remote(_) => None,
        }
    }
}

/// A reference to a [`SourceBatch`] in this process or in another process of the cluster.
#[derive(Clone, Debug)]
pub enum SourceRef {
    Local(Arc<SourceBatch>),
    Remote(RemoteSourceBatch),
}

/// Identifies a [`SourceBatch`] that another process holds until the micro-batch ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RemoteSourceBatch {
    /// The number of the process that read the batch.
    pub process: usize,
    /// The number under which that process holds the batch.
    pub number: usize,
}

/// A record batch as its source decoded it, before any operator changed it.
#[derive(Debug)]
pub struct SourceBatch {
    /// The name of the source table.
    pub table: Arc<str>,
    pub batch: RecordBatch,
    /// Describes the positions of the rows of the split that this batch is part of.
    pub positions: Arc<dyn RowPositions>,
    /// The index of this batch's first row among the rows of its split.
    pub first_row: usize,
}

impl SourceBatch {
    /// Describes where the batch's row with this index was read.
    pub fn position(&self, row: u32) -> String {
        self.positions.describe(self.first_row + row as usize)
    }
}

/// Describes where the rows of one split lie in their source. Only rejected rows are described, so it may be slow.
pub trait RowPositions: Debug + Send + Sync {
    /// A position such as `orders/03.csv:1207`, for the row with this index among the split's decoded rows.
    fn describe(&self, row: usize) -> String;
}
