//! Computes any aggregates for the firings of a policy window, with a segment tree where the firings overlap.
//!
//! Successive firings of a sliding window share most of their rows. A *series* is the rows of such firings of one
//! key, each row listed once, so that every firing is a range of its series. The series of a batch of firings are
//! laid end to end, and the ranges are aggregated together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::log::AppendLog;
use super::membership::Firing;
use super::output::{FiringAggregates, FiringBatch, FiringOutput};
use crate::Result;
use crate::chunk::CHUNK_ROWS;
use crate::operator::Downstream;
use crate::operator::aggregate::AggregateCall;
use crate::operator::aggregate::segment_tree::SegmentTree;

/// Up to this many firings for each row, aggregating each firing's rows is cheaper than building a tree.
const MAX_OVERLAP_WITHOUT_TREE: usize = 8;
/// A flush is due at this many rows, plus twice the size of a window so that large windows share rows too.
const ROWS_PER_FLUSH: usize = 8 * CHUNK_ROWS;
const NO_SERIES: usize = usize::MAX;

/// Emits one row of aggregates for each firing. It supports every aggregate function.
pub struct SegmentTreeAggregator {
    aggregates: Arc<FiringAggregates>,
    series: Vec<RowSeries>,
    /// By key id, the index of the key's latest series. An entry may be left from before the last flush, so it is
    /// valid only if that series has the same key.
    latest_series: Vec<usize>,
    firings: Vec<NotedFiring>,
    /// The numbers of the rows that each firing added to its series, one firing after another.
    added_rows: Vec<u32>,
}

/// The rows of overlapping firings of one key, each row counted once.
struct RowSeries {
    key: usize,
    len: usize,
}

/// A firing that has not been flushed. It is the last `len` rows of its series, once it has added its own.
struct NotedFiring {
    series: usize,
    added_rows: usize,
    len: u32,
}

/// The rows of all series, laid end to end.
struct SeriesLayout {
    /// Row numbers in the log.
    rows: Vec<u32>,
    /// The range of `rows` that each firing holds.
    firings: Vec<Range<u32>>,
}

impl SegmentTreeAggregator {
    pub fn new(aggregates: Arc<FiringAggregates>) -> Self {
        Self {
            aggregates,
            series: Vec::new(),
            latest_series: Vec::new(),
            firings: Vec::new(),
            added_rows: Vec::new(),
        }
    }

    /// Arranges the noted rows by series, and clears the notes.
    fn take_layout(&mut self) -> SeriesLayout {
        // Where the next rows of each series go.
        let mut cursors = Vec::with_capacity(self.series.len());
        let mut total_rows = 0;
        for series in self.series.drain(..) {
            cursors.push(total_rows);
            total_rows += series.len;
        }
        let mut layout =
            SeriesLayout { rows: vec![0; total_rows], firings: Vec::with_capacity(self.firings.len()) };
        let mut remaining = &self.added_rows[..];
        for firing in self.firings.drain(..) {
            let (added, rest) = remaining.split_at(firing.added_rows);
            remaining = rest;
            let cursor = &mut cursors[firing.series];
            layout.rows[*cursor..][..added.len()].copy_from_slice(added);
            *cursor += added.len();
            layout.firings.push(*cursor as u32 - firing.len..*cursor as u32);
        }
        self.added_rows.clear();
        layout
    }

    /// Each call's results, from feeding every firing its own rows.
    fn evaluate_directly(&self, log: &AppendLog, layout: &SeriesLayout) -> Result<Vec<ArrayRef>> {
        let grouped_rows = layout.firings.iter().enumerate().flat_map(|(firing, range)| {
            layout.rows[range.start as usize..range.end as usize].iter().map(move |row| (firing, *row))
        });
        let mut results = Vec::new();
        for mut accumulator in self.accumulate(log, grouped_rows)? {
            results.push(accumulator.evaluate(EmitTo::All)?);
        }
        Ok(results)
    }

    /// Each call's results, from a segment tree over the rows.
    fn evaluate_with_tree(&self, log: &AppendLog, layout: &SeriesLayout) -> Result<Vec<ArrayRef>> {
        let sample_row = log.gather(&layout.rows[..1], &self.aggregates.columns)?;
        let leaves_by_call = self.accumulate(log, layout.rows.iter().copied().enumerate())?;
        let mut results = Vec::new();
        for (call, mut leaves) in self.aggregates.calls.iter().zip(leaves_by_call) {
            let mut tree = SegmentTree::new(call, leaves.state(EmitTo::All)?, &sample_row)?;
            results.push(tree.evaluate(&layout.firings)?);
        }
        Ok(results)
    }

    /// Returns an accumulator for each call. `grouped_rows` yields a group and the number of a row to add to it.
    /// The groups must ascend from 0, with none left out.
    fn accumulate(
        &self,
        log: &AppendLog,
        mut grouped_rows: impl Iterator<Item = (usize, u32)>,
    ) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
        let calls = &self.aggregates.calls;
        let mut accumulators = calls.iter().map(AggregateCall::accumulator).collect::<Result<Vec<_>>>()?;
        loop {
            let (groups, row_numbers): (Vec<usize>, Vec<u32>) =
                grouped_rows.by_ref().take(CHUNK_ROWS).unzip();
            let Some(last_group) = groups.last() else { return Ok(accumulators) };
            // This must not count the groups of later batches. After a batch with no nulls, DataFusion's accumulators
            // assume that every declared group has a value, so the `MAX` of a later group of nulls would not be null.
            let group_count = last_group + 1;
            let rows = log.gather(&row_numbers, &self.aggregates.columns)?;
            for (call, accumulator) in calls.iter().zip(&mut accumulators) {
                let (arguments, filter) = call.evaluate_inputs(&rows)?;
                accumulator.update_batch(&arguments, &groups, filter.as_ref(), group_count)?;
            }
        }
    }
}

impl FiringOutput for SegmentTreeAggregator {
    fn add(&mut self, firing: Firing<'_>) -> bool {
        if firing.key >= self.latest_series.len() {
            self.latest_series.resize(firing.key + 1, NO_SERIES);
        }
        let series = &mut self.latest_series[firing.key];
        let continues_series =
            firing.overlap > 0 && self.series.get(*series).is_some_and(|series| series.key == firing.key);
        if !continues_series {
            *series = self.series.len();
            self.series.push(RowSeries { key: firing.key, len: 0 });
        }
        let added_rows = if continues_series { firing.len - firing.overlap } else { firing.len };
        self.series[*series].len += added_rows as usize;
        self.firings.push(NotedFiring { series: *series, added_rows: added_rows as usize, len: firing.len });
        firing.append_last_rows(added_rows, &mut self.added_rows);
        self.firings.len() >= CHUNK_ROWS || self.added_rows.len() >= ROWS_PER_FLUSH + 2 * firing.len as usize
    }

    fn flush(&mut self, firings: &FiringBatch<'_>, out: &mut dyn Downstream) -> Result<()> {
        let layout = self.take_layout();
        let rows_with_repeats: usize = layout.firings.iter().map(Range::len).sum();
        let results = if rows_with_repeats <= MAX_OVERLAP_WITHOUT_TREE * layout.rows.len() {
            self.evaluate_directly(firings.log, &layout)?
        } else {
            self.evaluate_with_tree(firings.log, &layout)?
        };
        self.aggregates.emit(firings, results, out)
    }

    fn reset(&mut self) {
        self.latest_series = Vec::new();
    }

    fn memory_bytes(&self) -> usize {
        self.latest_series.capacity() * size_of::<usize>()
    }
}
