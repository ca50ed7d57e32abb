//! What the firings of a policy window become: their rows, or one row of aggregates each.
//!
//! A firing is first only noted, as row numbers. Many firings are then turned into columns at once.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::SchemaRef;

use super::key_dictionary::KeyDictionary;
use super::log::AppendLog;
use super::membership::Firing;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, new_batch};
use crate::operator::Downstream;
use crate::operator::aggregate::{AggregateCall, cast_to_schema};

/// Turns the firings of a policy window into output rows.
pub trait FiringOutput: Send + 'static {
    /// Notes a firing. Returns whether enough have been noted that [`Self::flush`] should be called.
    fn add(&mut self, firing: Firing<'_>) -> bool;

    /// Emits the output of the firings that were added since the last flush, of which there is at least one.
    fn flush(&mut self, firings: &FiringBatch<'_>, out: &mut dyn Downstream) -> Result<()>;

    /// Drops whatever is cached by key id, because keys and rows have been renumbered. It follows a flush.
    fn reset(&mut self) {}

    /// The memory that is kept between flushes.
    fn memory_bytes(&self) -> usize {
        0
    }
}

/// The firings since the last flush, and where the values of their rows and keys are.
pub struct FiringBatch<'a> {
    pub log: &'a AppendLog,
    pub keys: &'a KeyDictionary,
    /// The key of each firing.
    pub key_ids: &'a [u32],
    /// The `window_id` of each firing.
    pub window_ids: &'a [i64],
}

/// Emits the rows of each firing, together and in arrival order, with the firing's `window_id` as the last column.
pub struct FiringRows {
    schema: SchemaRef,
    /// The numbers of the rows of one firing after another.
    rows: Vec<u32>,
    /// The number of rows in each firing.
    firing_lens: Vec<u32>,
}

impl FiringRows {
    /// `schema` has the leading columns of the log, then `window_id`.
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, rows: Vec::new(), firing_lens: Vec::new() }
    }
}

impl FiringOutput for FiringRows {
    fn add(&mut self, firing: Firing<'_>) -> bool {
        firing.append_last_rows(firing.len, &mut self.rows);
        self.firing_lens.push(firing.len);
        self.rows.len() >= CHUNK_ROWS / 2
    }

    fn flush(&mut self, firings: &FiringBatch<'_>, out: &mut dyn Downstream) -> Result<()> {
        let log_columns: Vec<usize> = (0..self.schema.fields().len() - 1).collect();
        let ids_and_lens = firings.window_ids.iter().zip(self.firing_lens.drain(..));
        let mut row_window_ids = ids_and_lens.flat_map(|(id, len)| std::iter::repeat_n(*id, len as usize));
        for rows in self.rows.chunks(CHUNK_ROWS) {
            let mut columns = firings.log.gather(rows, &log_columns)?.columns().to_vec();
            columns.push(Arc::new(Int64Array::from_iter_values(row_window_ids.by_ref().take(rows.len()))));
            out.emit(new_batch(&self.schema, columns, rows.len())?.into())?;
        }
        self.rows.clear();
        Ok(())
    }
}

/// The aggregates to compute for each firing.
pub struct FiringAggregates {
    /// The columns of the log that are the input of the calls.
    pub columns: Vec<usize>,
    pub calls: Vec<AggregateCall>,
    /// The key, `window_id`, then each call's result.
    pub schema: SchemaRef,
}

impl FiringAggregates {
    /// Emits one row for each of `firings`. `results` has one column for each call.
    pub(super) fn emit(
        &self,
        firings: &FiringBatch<'_>,
        results: Vec<ArrayRef>,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        let mut columns = firings.keys.key_columns(firings.key_ids)?;
        columns.push(Arc::new(Int64Array::from(firings.window_ids.to_vec())));
        columns.extend(results);
        out.emit(cast_to_schema(&self.schema, columns, firings.window_ids.len())?.into())
    }
}
