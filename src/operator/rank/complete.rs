//! Top-N over a complete set of rows, such as those of a closed window or a bounded input, and the pruning that keeps
//! that set small while it grows.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;

use super::function::{RankFunction, select_first};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, concat_rows, new_batch, take_rows};
use crate::hash::KeyInterner;
use crate::hash::counting_sort::{SortedByGroup, sort_rows_by_group};
use crate::operator::project::cast_exact;
use crate::operator::sort::SortOrder;
use crate::operator::window::WindowEvaluator;
use crate::operator::{Downstream, Operator};

/// What a Top-N computes: `function() OVER (PARTITION BY … ORDER BY …)`, for the rows whose rank is at most `limit`.
///
/// As an [`Operator`] it prunes rows before the exchange. As a [`WindowEvaluator`] it ranks them after it.
#[derive(Clone)]
pub struct RankSpec {
    /// The columns of `PARTITION BY`, which include the window's if there is one.
    pub partition_by: Vec<usize>,
    pub order: SortOrder,
    pub function: RankFunction,
    /// The highest rank that is emitted. `usize::MAX` is no limit.
    pub limit: usize,
    /// The output: the first columns of the input, then the rank.
    pub schema: SchemaRef,
}

impl RankSpec {
    /// Builds the output for the rows of `input` at `indices`, which have the given `ranks`.
    pub(super) fn output_rows(
        &self,
        input: &RecordBatch,
        indices: &UInt32Array,
        ranks: UInt64Array,
    ) -> Result<RecordBatch> {
        let rank_column = self.schema.fields().len() - 1;
        let emitted_columns: Vec<usize> = (0..rank_column).collect();
        let mut columns = take_rows(&input.project(&emitted_columns)?, indices)?.columns().to_vec();
        columns.push(cast_exact(Arc::new(ranks), self.schema.field(rank_column).data_type())?);
        new_batch(&self.schema, columns, indices.len())
    }

    /// The indices of `rows`, grouped by the key of `PARTITION BY`.
    fn group_by_key(&self, rows: &RecordBatch) -> Result<SortedByGroup<u32>> {
        let key = rows.project(&self.partition_by)?;
        let mut interner = KeyInterner::new(key.columns().iter().map(|column| column.data_type().clone()))?;
        let mut row_keys = Vec::new();
        interner.intern(key.columns(), rows.num_rows(), &mut row_keys)?;
        Ok(sort_rows_by_group(&row_keys, interner.len()))
    }

    /// Drops the rows whose rank among `rows` is already over the limit. The others stay in arrival order.
    fn prune(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let comparator = self.order.comparator(rows)?;
        let mut by_key = self.group_by_key(rows)?;
        let mut is_kept = vec![false; rows.num_rows()];
        for range in by_key.offsets.ranges() {
            let rows_of_key = &mut by_key.items[range];
            // Where ties cannot matter, the rows need not be sorted.
            if self.function == RankFunction::RowNumber || rows_of_key.len() <= self.limit {
                for row in select_first(&comparator, rows_of_key, self.limit) {
                    is_kept[*row as usize] = true;
                }
            } else {
                let keep = |row: u32, _rank| is_kept[row as usize] = true;
                self.function.for_each_ranked(&comparator, rows_of_key, self.limit, keep);
            }
        }
        let is_kept = BooleanBuffer::collect_bool(is_kept.len(), |row| is_kept[row]);
        let kept_rows: Vec<u32> = is_kept.set_indices_u32().collect();
        take_rows(rows, &kept_rows.into())
    }
}

/// Prunes each chunk on its own, and emits the remaining rows with no rank.
impl Operator for RankSpec {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let rows = if chunk.len() > self.limit { self.prune(&chunk.batch)? } else { chunk.batch };
        out.emit(rows.into())
    }
}

/// Emits the rows within the limit with their ranks, key by key and in order within each key.
impl WindowEvaluator for RankSpec {
    fn combine(&mut self, batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
        if self.limit == usize::MAX {
            return Ok(None);
        }
        self.prune(&concat_rows(batches)?).map(Some)
    }

    fn evaluate(&mut self, inputs: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        let batches = &inputs[0];
        if batches.is_empty() {
            return Ok(());
        }
        let rows = concat_rows(batches)?;
        let comparator = self.order.comparator(&rows)?;
        let mut by_key = self.group_by_key(&rows)?;
        let mut top_rows = Vec::new();
        let mut ranks = Vec::new();
        for range in by_key.offsets.ranges() {
            self.function.for_each_ranked(&comparator, &mut by_key.items[range], self.limit, |row, rank| {
                top_rows.push(row);
                ranks.push(rank as u64);
            });
        }
        for (top_rows, ranks) in top_rows.chunks(CHUNK_ROWS).zip(ranks.chunks(CHUNK_ROWS)) {
            out.emit(self.output_rows(&rows, &top_rows.to_vec().into(), ranks.to_vec().into())?.into())?;
        }
        Ok(())
    }
}
