//! A source of record batches that are already in memory.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde_json::Value;

use super::{
    DecodedRows, InputStatus, PollBudget, PollResult, ResumePoint, ScanRequest, SourceConnector,
    SourceReader, SourceSplit,
};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, RowKind, RowPositions};
use crate::state::StateSnapshot;
use crate::time::{Millis, Watermark};

const SPLIT_ROWS: usize = 8 * CHUNK_ROWS;

#[derive(Debug)]
pub struct MemorySource {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    /// One for each row, if they are a changelog.
    pub changes: Option<Arc<[RowKind]>>,
}

impl MemorySource {
    fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }
}

impl SourceConnector for MemorySource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        format!("{} rows in memory", self.rows())
    }

    fn identity(&self) -> String {
        self.describe()
    }

    fn is_bounded(&self) -> bool {
        true
    }

    fn is_changelog(&self) -> bool {
        self.changes.is_some()
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        let given = resume.and_then(|resume| resume.position.as_u64()).unwrap_or(0) as usize;
        let (mut left, mut skip) = (Vec::new(), given);
        for batch in &self.batches {
            let skipped = skip.min(batch.num_rows());
            skip -= skipped;
            left.push(batch.project(&request.columns)?.slice(skipped, batch.num_rows() - skipped));
        }
        left.retain(|batch| batch.num_rows() > 0);
        left.reverse();
        Ok(Box::new(Cursor { left, given, rows: self.rows(), changes: self.changes.clone() }))
    }
}

struct Cursor {
    /// The next one is last.
    left: Vec<RecordBatch>,
    given: usize,
    rows: usize,
    changes: Option<Arc<[RowKind]>>,
}

impl SourceReader for Cursor {
    fn poll(&mut self, budget: PollBudget, _: Millis) -> Result<PollResult> {
        let (mut splits, end) = (Vec::<Box<dyn SourceSplit>>::new(), self.given.saturating_add(budget.rows));
        while self.given < end
            && let Some(batch) = self.left.pop()
        {
            let rows = batch.num_rows().min(end - self.given).min(SPLIT_ROWS);
            self.left.extend((rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows)));
            let changes = self.changes.as_ref().map(|changes| changes[self.given..][..rows].into());
            splits.push(Box::new(Piece(
                Chunk { row_kinds: changes, ..batch.slice(0, rows).into() },
                After(self.given),
            )));
            self.given += rows;
        }
        Ok(PollResult {
            splits,
            status: if self.left.is_empty() { InputStatus::Ended } else { InputStatus::Backlog },
            partitions: vec![Arc::default()],
            statistics_watermark: Watermark::START,
            fraction_read: Some(self.given as f64 / self.rows.max(1) as f64),
        })
    }

    fn checkpoint(&mut self, _: &mut StateSnapshot) -> Result<Value> {
        Ok(self.given.into())
    }
}

struct Piece(Chunk, After);

/// The number of rows before a split.
#[derive(Debug)]
struct After(usize);

impl RowPositions for After {
    fn describe(&self, row: usize) -> String {
        format!("row {}", self.0 + row + 1)
    }
}

impl SourceSplit for Piece {
    fn partition(&self) -> Arc<str> {
        Arc::default()
    }

    fn decode(self: Box<Self>) -> Result<DecodedRows> {
        let Self(rows, positions) = *self;
        let chunk = |start| rows.slice(start, CHUNK_ROWS.min(rows.len() - start));
        let chunks = (0..rows.len()).step_by(CHUNK_ROWS).map(chunk).collect();
        Ok(DecodedRows { chunks, positions: Arc::new(positions), bad_records: Vec::new() })
    }
}
