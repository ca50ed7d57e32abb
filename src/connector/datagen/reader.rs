//! The reader of a `datagen` table, which hands out ranges of row numbers at the table's rate, and its splits.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde_json::{Value, json};

use super::column::{GeneratedColumn, row_bytes};
use super::values::{PollTime, generate};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, new_batch};
use crate::connector::split_rows::NumberedRowPositions;
use crate::connector::{
    DecodedRows, InputStatus, PollBudget, PollResult, SourceReader, SourceSplit, SplitDescriptor,
    SplitDeserializer,
};
use crate::state::StateSnapshot;
use crate::time::{Millis, TimeZone, Watermark};

const MAX_SPLIT_BYTES: u64 = 4 << 20;
/// A row counts for this much of a poll's budget even if the job reads no column.
const MIN_ROW_BYTES: u64 = 8;

/// The columns of a `datagen` table that a job reads.
pub struct DatagenProjection {
    /// The name of the table's only source partition.
    pub source_partition: Arc<str>,
    pub schema: SchemaRef,
    pub columns: Vec<GeneratedColumn>,
}

/// The row number at which a [`DatagenReader`] stops.
#[derive(Clone, Copy)]
pub enum RowLimit {
    /// The table has no end.
    None,
    /// The table has this many rows.
    EndAt(u64),
    /// The table has no end, but this attempt of the job reads only the rows before this one.
    PauseAt(u64),
}

/// An open `datagen` table.
pub struct DatagenReader {
    pub projection: Arc<DatagenProjection>,
    /// The session's time zone.
    pub zone: TimeZone,
    /// `None` if rows are generated as fast as the job takes them.
    pub rate_limiter: Option<TokenBucket>,
    /// How many splits a large poll is cut into.
    pub splits_per_poll: u64,
    /// The number of the next row to generate, counted from 0.
    pub next_row: u64,
    pub limit: RowLimit,
}

impl DatagenReader {
    /// Cuts `rows` into splits of about equal size.
    fn splits(&self, rows: Range<u64>, row_bytes: u64, now: Millis) -> Vec<Box<dyn SourceSplit>> {
        let even_share = (rows.end - rows.start).div_ceil(self.splits_per_poll);
        let split_rows = even_share.max(CHUNK_ROWS as u64).min(MAX_SPLIT_BYTES.div_ceil(row_bytes));
        let time = PollTime::new(now, self.zone);
        let mut splits: Vec<Box<dyn SourceSplit>> = Vec::new();
        for start in rows.clone().step_by(split_rows as usize) {
            let end = rows.end.min(start.saturating_add(split_rows));
            splits.push(Box::new(DatagenSplit {
                projection: self.projection.clone(),
                rows: start..end,
                time,
            }));
        }
        splits
    }
}

impl SourceReader for DatagenReader {
    fn poll(&mut self, budget: PollBudget, now: Millis) -> Result<PollResult> {
        let end_row = match self.limit {
            RowLimit::None => u64::MAX,
            RowLimit::EndAt(row) | RowLimit::PauseAt(row) => row,
        };
        let rows_left = end_row.saturating_sub(self.next_row);
        let rows_due = match &mut self.rate_limiter {
            Some(bucket) => bucket.refill(now).min(rows_left),
            None => rows_left,
        };
        let row_bytes = row_bytes(&self.projection.columns).max(MIN_ROW_BYTES);
        let rows_in_budget = (budget.rows as u64).min((budget.bytes as u64 / row_bytes).max(1));
        let rows = rows_due.min(rows_in_budget);
        if let Some(bucket) = &mut self.rate_limiter {
            bucket.take(rows);
        }
        let splits = self.splits(self.next_row..self.next_row + rows, row_bytes, now);
        self.next_row += rows;

        let status = match self.limit {
            RowLimit::PauseAt(_) if rows == rows_left => InputStatus::Paused,
            _ if rows == rows_left => InputStatus::Ended,
            _ if rows == rows_due => InputStatus::CaughtUp,
            _ => InputStatus::Backlog,
        };
        let fraction_read = match self.limit {
            RowLimit::EndAt(total) if total != u64::MAX => {
                Some((self.next_row as f64 / total as f64).min(1.0))
            }
            _ => None,
        };
        Ok(PollResult {
            splits,
            status,
            partitions: vec![self.projection.source_partition.clone()],
            statistics_watermark: Watermark::START,
            fraction_read,
        })
    }

    fn checkpoint(&mut self, _snapshot: &mut StateSnapshot) -> Result<Value> {
        Ok(json!({ "rows": self.next_row }))
    }
}

/// A token bucket that limits the rate of rows. It holds at most one second's worth, so that a stall is not followed
/// by a flood.
pub struct TokenBucket {
    rows_per_second: u64,
    /// A row costs [`Self::TOKENS_PER_ROW`] tokens, so that each millisecond adds `rows_per_second` tokens.
    tokens: u128,
    last_refill: Option<Millis>,
}

impl TokenBucket {
    const TOKENS_PER_ROW: u128 = 1000;

    /// Starts with the tokens for one row.
    pub fn new(rows_per_second: u64) -> Self {
        Self { rows_per_second, tokens: Self::TOKENS_PER_ROW, last_refill: None }
    }

    /// Adds the tokens for the time since the last call, and returns how many rows the bucket can pay for.
    fn refill(&mut self, now: Millis) -> u64 {
        let elapsed_millis = self.last_refill.map_or(0, |last| now.0.saturating_sub(last.0).clamp(0, 1000));
        self.last_refill = Some(now);
        let rate = u128::from(self.rows_per_second);
        // The capacity leaves room for a fraction of a row, which would otherwise be lost.
        let capacity = (rate + 1) * Self::TOKENS_PER_ROW - 1;
        self.tokens = (self.tokens + elapsed_millis as u128 * rate).min(capacity);
        (self.tokens / Self::TOKENS_PER_ROW) as u64
    }

    /// Pays for `rows`, which must be no more than the last `refill` returned.
    fn take(&mut self, rows: u64) {
        self.tokens -= u128::from(rows) * Self::TOKENS_PER_ROW;
    }
}

/// A split that generates the rows with the numbers `rows`.
struct DatagenSplit {
    projection: Arc<DatagenProjection>,
    rows: Range<u64>,
    time: PollTime,
}

impl SourceSplit for DatagenSplit {
    fn partition(&self) -> Arc<str> {
        self.projection.source_partition.clone()
    }

    fn descriptor(&self) -> Option<SplitDescriptor> {
        SplitDescriptor::new((&self.rows, self.time), None)
    }

    fn decode(self: Box<Self>) -> Result<DecodedRows> {
        let DatagenProjection { schema, columns, .. } = &*self.projection;
        let mut chunks = Vec::new();
        for first_row in self.rows.clone().step_by(CHUNK_ROWS) {
            let rows = (self.rows.end - first_row).min(CHUNK_ROWS as u64) as usize;
            let arrays = columns.iter().map(|column| generate(column, first_row, rows, self.time));
            chunks.push(new_batch(schema, arrays.collect::<Result<_>>()?, rows)?.into());
        }
        let positions = Arc::new(NumberedRowPositions { rows_before: self.rows.start });
        Ok(DecodedRows { chunks, positions, bad_records: Vec::new() })
    }
}

impl SplitDeserializer for Arc<DatagenProjection> {
    fn deserialize(&mut self, descriptor: SplitDescriptor) -> Result<Box<dyn SourceSplit>> {
        let (rows, time) = descriptor.parse_description()?;
        Ok(Box::new(DatagenSplit { projection: self.clone(), rows, time }))
    }
}
