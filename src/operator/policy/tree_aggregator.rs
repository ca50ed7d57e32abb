//! Any aggregates of windows, from the partial states of blocks of rows.
//!
//! The rows that a batch of firings covers are put in key order once, so that each firing is a range.
//! Where the ranges overlap much, each is merged from a few aligned blocks of 1, 2, 4… rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::log::NumberedRows;
use super::members::Firing;
use super::output::{Fired, FiringAggregates, FiringOutput};
use crate::Result;
use crate::chunk::CHUNK_ROWS;
use crate::operator::Downstream;
use crate::operator::aggregate::AggregateCall;

/// Up to this many firings for each row, reading the rows again is cheaper than making blocks.
const MOST_REPEATS: usize = 8;

pub struct SegmentTreeAggregator {
    summary: Arc<FiringAggregates>,
    /// The slot and length of each strand: rows of one key, of which successive firings are ranges.
    strands: Vec<(usize, usize)>,
    /// For each slot, its latest strand, if that is still the slot's.
    latest: Vec<usize>,
    /// For each firing, its strand, the rows that it added to it, and its length.
    firings: Vec<(usize, usize, usize)>,
    /// The rows that each firing added, one firing's after another's.
    rows: Vec<u32>,
}

impl SegmentTreeAggregator {
    pub fn new(summary: Arc<FiringAggregates>) -> Self {
        Self { summary, strands: Vec::new(), latest: Vec::new(), firings: Vec::new(), rows: Vec::new() }
    }

    /// The rows strand by strand, and each firing's range of them.
    fn take_ranges(&mut self) -> (Vec<u32>, Vec<Range<usize>>) {
        let starts = self.strands.drain(..).scan(0, |end, (_, len)| Some(std::mem::replace(end, *end + len)));
        let (mut ends, mut ordered, mut from) = (starts.collect::<Vec<_>>(), vec![0; self.rows.len()], 0);
        let place = |(strand, added, len): (usize, usize, usize)| {
            ordered[ends[strand]..][..added].copy_from_slice(&self.rows[from..][..added]);
            from += added;
            ends[strand] += added;
            ends[strand] - len..ends[strand]
        };
        let ranges = self.firings.drain(..).map(place).collect();
        self.rows.clear();
        (ordered, ranges)
    }

    /// Feeds each row to the group that goes with it. The groups ascend from 0, and none is left out.
    fn accumulate(
        &self,
        log: &NumberedRows,
        mut members: impl Iterator<Item = (usize, u32)>,
    ) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
        let mut accumulators =
            self.summary.calls.iter().map(AggregateCall::accumulator).collect::<Result<Vec<_>>>()?;
        loop {
            let (assigned, rows): (Vec<usize>, Vec<u32>) = members.by_ref().take(CHUNK_ROWS).unzip();
            if rows.is_empty() {
                return Ok(accumulators);
            }
            let rows = log.gather(&rows, &self.summary.columns)?;
            for (call, accumulator) in self.summary.calls.iter().zip(&mut accumulators) {
                let (arguments, filter) = call.evaluate_inputs(&rows)?;
                accumulator.update_batch(&arguments, &assigned, filter.as_ref(), groups_so_far(&assigned))?;
            }
        }
    }
}

impl FiringOutput for SegmentTreeAggregator {
    fn add(&mut self, firing: Firing<'_>) -> bool {
        if firing.slot >= self.latest.len() {
            self.latest.resize(firing.slot + 1, usize::MAX);
        }
        let latest = &mut self.latest[firing.slot];
        let goes_on =
            firing.repeated > 0 && self.strands.get(*latest).is_some_and(|(slot, _)| *slot == firing.slot);
        if !goes_on {
            *latest = self.strands.len();
            self.strands.push((firing.slot, 0));
        }
        let added = if goes_on { firing.len - firing.repeated } else { firing.len };
        self.strands[*latest].1 += added as usize;
        self.firings.push((*latest, added as usize, firing.len as usize));
        firing.copy_last(added, &mut self.rows);
        self.firings.len() >= CHUNK_ROWS || self.rows.len() >= 8 * CHUNK_ROWS + 2 * firing.len as usize
    }

    fn drain(&mut self, fired: &Fired<'_>, out: &mut dyn Downstream) -> Result<()> {
        let (rows, ranges) = self.take_ranges();
        let results: Result<_> = if ranges.iter().map(Range::len).sum::<usize>() <= MOST_REPEATS * rows.len()
        {
            let firings = ranges.iter().cloned().enumerate();
            let members =
                firings.flat_map(|(firing, range)| rows[range].iter().map(move |row| (firing, *row)));
            let totals = self.accumulate(fired.rows, members)?;
            totals.into_iter().map(|mut total| Ok(total.evaluate(EmitTo::All)?)).collect()
        } else {
            let singles = self.accumulate(fired.rows, rows.iter().copied().enumerate())?;
            let cover = Cover::new(&ranges);
            let each = self.summary.calls.iter().zip(singles);
            each.map(|(call, mut singles)| cover.merge(call, singles.state(EmitTo::All)?, rows.len()))
                .collect()
        };
        self.summary.emit(fired, results?, out)
    }

    fn forget(&mut self) {
        self.latest = Vec::new();
    }

    fn bytes(&self) -> usize {
        self.latest.capacity() * size_of::<usize>()
    }
}

/// The number of groups to declare to an accumulator along with these ascending group indices.
///
/// It must not count the groups of later batches. After a batch with no nulls, DataFusion's accumulators take
/// every declared group to have a value, so the `MAX` of a later group of nulls would not be null.
fn groups_so_far(assigned: &[usize]) -> usize {
    assigned.last().map_or(0, |last| last + 1)
}

/// The blocks that make up each of some ranges, in order.
struct Cover {
    /// Block `(level, n)` is the `n`th stretch of `2^level` rows.
    blocks: Vec<(usize, usize)>,
    /// For each block, its range.
    owners: Vec<usize>,
}

impl Cover {
    fn new(ranges: &[Range<usize>]) -> Self {
        let (mut blocks, mut owners) = (Vec::new(), Vec::new());
        for (owner, mut range) in ranges.iter().cloned().enumerate() {
            while !range.is_empty() {
                let level = range.start.trailing_zeros().min(range.len().ilog2()) as usize;
                blocks.push((level, range.start >> level));
                owners.push(owner);
                range.start += 1 << level;
            }
        }
        Self { blocks, owners }
    }

    /// From the states of single rows, the result for each range.
    fn merge(&self, call: &AggregateCall, singles: Vec<ArrayRef>, mut count: usize) -> Result<ArrayRef> {
        let (width, mut levels) = (singles.len(), vec![singles]);
        for below in 0..self.blocks.iter().map(|(level, _)| *level).max().unwrap_or(0) {
            let (halves, mut pairs) =
                ((0..count).map(|block| block / 2).collect::<Vec<_>>(), call.accumulator()?);
            count = count.div_ceil(2);
            pairs.merge_batch(&levels[below], &halves, count)?;
            levels.push(pairs.state(EmitTo::All)?);
        }
        let mut total = call.accumulator()?;
        for (blocks, owners) in self.blocks.chunks(CHUNK_ROWS).zip(self.owners.chunks(CHUNK_ROWS)) {
            let column = |column: usize| {
                interleave(
                    &levels.iter().map(|level| level[column].as_ref()).collect::<Vec<&dyn Array>>(),
                    blocks,
                )
            };
            total.merge_batch(
                &(0..width).map(column).collect::<Result<Vec<_>, _>>()?,
                owners,
                groups_so_far(owners),
            )?;
        }
        Ok(total.evaluate(EmitTo::All)?)
    }
}
