//! `OVER` on a stream, in the order of its time.
//!
//! Each key keeps the rows that later frames can still reach, reduced to what the functions need: a
//! value for `LAG`, and a partial state for an aggregate. Where a frame has no start, that state covers
//! the row and all before it, so the last row stands for the whole past.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Field, Schema, SchemaRef, TimeUnit};

use super::{FrameBound, FrameSpec, OverFunction, OverSpec, Sorted, by_group};
use crate::chunk::{Chunk, concat_rows, interleave_rows};
use crate::operator::aggregate::cast_to_schema;
use crate::operator::aggregate::segment_tree::{Frame, SegmentTree, leaves};
use crate::operator::event_time::{EventTimeBuffer, LatenessRule, reject_late_rows, time_unit_of};
use crate::operator::keyed::DistinctKeys;
use crate::operator::project::evaluate;
use crate::operator::sort::TieBreak;
use crate::operator::{Downstream, Operator, Progress};
use crate::state::keyed::KeyedState;
use crate::state::{SpillDisk, StateSnapshot};
use crate::time::{Watermark, raw_ticks};
use crate::{Error, Result};

/// What puts the rows in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverOrdering {
    /// The event time in this column.
    EventTime(usize),
    ProcessingTime,
}

const WAITING: usize = KeyedState::TABLE_COUNT;

pub struct StreamingOver {
    over: Arc<OverSpec>,
    unit: TimeUnit,
    /// On event time, its column and the rows that are ahead of the watermark.
    waiting: Option<(usize, EventTimeBuffer)>,
    /// On processing time, the rows of this micro-batch.
    arrived: Vec<RecordBatch>,
    released: Watermark,
    /// The key, the time, then the columns of each function.
    kept: SchemaRef,
    columns: Vec<Range<usize>>,
    history: KeyedState,
}

impl OverFunction {
    fn edges(&self) -> Result<(FrameBound, FrameBound)> {
        match self {
            Self::Aggregate(_, FrameSpec::Between(from, to)) => Ok((*from, *to)),
            Self::LagLead(neighbour) => Ok((neighbour.edge(), neighbour.edge())),
            _ => Err(Error::internal("a function that needs whole partitions was given a stream")),
        }
    }

    /// What it needs of each row.
    fn leaves(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        match self {
            Self::Aggregate(call, _) => leaves(call, rows),
            Self::LagLead(neighbour) => Ok(vec![evaluate(&neighbour.value, rows)?]),
            Self::Other(_) => Ok(Vec::new()),
        }
    }
}

impl OverSpec {
    /// How many ticks back its frames reach, if they all start at a time.
    pub fn lookback_ticks(&self) -> Option<i64> {
        let back = |function: &OverFunction| match function.edges() {
            Ok((FrameBound::Ticks(distance), _)) => Some(distance.saturating_neg()),
            _ => None,
        };
        self.functions.iter().try_fold(0, |reach, function| Some(back(function)?.max(reach)))
    }
}

impl StreamingOver {
    pub fn new(
        over: Arc<OverSpec>,
        input: &SchemaRef,
        clock: OverOrdering,
        ttl: Option<Duration>,
    ) -> Result<Self> {
        let mut types: Vec<_> =
            over.partition_key.iter().map(|key| input.field(*key).data_type().clone()).collect();
        let time = types.len();
        types.push(over.order.keys[0].0.data_type(input)?);
        let mut columns = Vec::new();
        for function in &over.functions {
            let first = types.len();
            match function {
                OverFunction::Aggregate(call, _) => types.extend_from_slice(&call.state_types),
                OverFunction::LagLead(neighbour) => types.push(neighbour.value.data_type(input)?),
                OverFunction::Other(_) => {}
            }
            columns.push(first..types.len());
        }
        let field = |(index, data_type)| Field::new(format!("c{index}"), data_type, true);
        let kept = Arc::new(Schema::new(types.into_iter().enumerate().map(field).collect::<Vec<_>>()));
        let history = match over.lookback_ticks() {
            Some(_) => KeyedState::new(0, kept.clone(), (0..time).collect(), None).with_due_time(time),
            None => KeyedState::new(0, kept.clone(), (0..time).collect(), ttl),
        };
        let waiting = match clock {
            OverOrdering::EventTime(column) => Some((column, EventTimeBuffer::new(input, column)?)),
            OverOrdering::ProcessingTime => None,
        };
        let (unit, arrived, released) = (time_unit_of(&kept, time)?, Vec::new(), Watermark::START);
        Ok(Self { over, unit, waiting, arrived, released, kept, columns, history })
    }

    /// `rows` are in order of time, and later than all before them.
    fn compute(&mut self, rows: &RecordBatch, out: &mut dyn Downstream) -> Result<()> {
        let (over, count) = (self.over.clone(), rows.num_rows());
        let keys = DistinctKeys::from_batches([rows], &over.partition_key)?;
        let (mut order, stretches) = by_group(&keys.row_keys, keys.len);
        if over.order.tie_break == TieBreak::ByValue || over.order.keys.len() > 1 {
            let comparison = over.order.comparator(rows)?;
            stretches.iter().for_each(|own| order[own.clone()].sort_by(|a, b| comparison.compare(*a, *b)));
        }
        let mut fresh = rows.project(&over.partition_key)?.columns().to_vec();
        fresh.push(evaluate(&over.order.keys[0].0, rows)?);
        for function in &over.functions {
            fresh.extend(function.leaves(rows)?);
        }
        let fresh = cast_to_schema(&self.kept, fresh, count)?;

        // Each key's history and then its new rows make one partition.
        let past = keys.find_in(&mut self.history)?;
        let (mut picks, mut places, mut partitions) = (Vec::new(), vec![0; count], Vec::new());
        for (key, own) in stretches.iter().enumerate() {
            let first = picks.len();
            picks.extend(past.rows_of_key(key).map(|row| (0, row)));
            for row in &order[own.clone()] {
                places[*row as usize] = picks.len();
                picks.push((1, *row as usize));
            }
            partitions.push(first..picks.len());
        }
        let all = interleave_rows(&[past.rows.clone(), fresh], &picks)?;
        let ticks =
            raw_ticks(all.column(over.partition_key.len()))?.iter().map(|tick| i128::from(*tick)).collect();
        let sorted = Sorted { partitions, ticks };
        // The frame from a partition's start to `end`, by way of the last state that covers its past.
        let so_far = |key: usize, end: u32| {
            let (first, known) = (sorted.partitions[key].start as u32, past.rows_of_key(key).len() as u32);
            end.min(first + known).saturating_sub(1).max(first)..end
        };

        let mut needed_from: Vec<usize> = sorted.partitions.iter().map(|partition| partition.end).collect();
        let (mut results, mut cumulative) = (Vec::new(), Vec::new());
        for (function, columns) in over.functions.iter().zip(&self.columns) {
            let ((from, to), leaves) = (function.edges()?, &all.columns()[columns.clone()]);
            let frames = sorted.frames(from, to);
            for (needed, partition) in needed_from.iter_mut().zip(&sorted.partitions) {
                *needed = first_needed(from, to, partition, &frames[partition.end - 1]).min(*needed);
            }
            let own = |(place, key): (&usize, &usize)| match from {
                FrameBound::Unbounded => so_far(*key, frames[*place].end),
                _ => frames[*place].clone(),
            };
            let frames: Vec<Frame> = places.iter().zip(&keys.row_keys).map(own).collect();
            match function {
                OverFunction::Aggregate(call, _) => {
                    let mut tree = SegmentTree::new(call, leaves.to_vec(), rows)?;
                    results.push(tree.results(&frames)?);
                    cumulative.extend((from == FrameBound::Unbounded).then_some((columns.clone(), tree)));
                }
                OverFunction::LagLead(neighbour) => {
                    results.push(neighbour.results(&leaves[0], &frames, rows)?)
                }
                OverFunction::Other(_) => {}
            }
        }
        out.emit(over.extended(rows, results)?.into())?;

        let (mut added, mut frames) = (Vec::new(), Vec::new());
        for (key, (partition, needed)) in sorted.partitions.iter().zip(needed_from).enumerate() {
            self.history
                .remove(past.positions[past.rows_of_key(key)].iter().take(needed - partition.start).copied());
            for row in needed.max(partition.start + past.rows_of_key(key).len())..partition.end {
                added.push(row as u32);
                frames.push(so_far(key, row as u32 + 1));
            }
        }
        let mut columns = take_arrays(all.columns(), &UInt32Array::from(added), None)?;
        for (own, mut tree) in cumulative {
            columns.splice(own, tree.states(&frames)?);
        }
        self.history.append(&cast_to_schema(&self.kept, columns, frames.len())?)
    }
}

/// The first row of a partition that a later row's frame can need, given the frame of its last row.
fn first_needed(from: FrameBound, to: FrameBound, partition: &Range<usize>, last: &Frame) -> usize {
    let next = |distance: i64| partition.end.saturating_add_signed(distance as isize);
    let needed = match (from, to) {
        (FrameBound::Unbounded, FrameBound::Rows(distance)) => next(distance).min(partition.end - 1),
        (FrameBound::Unbounded, _) => (last.end as usize).saturating_sub(1),
        (FrameBound::Rows(distance), _) => next(distance),
        (FrameBound::Ticks(_), _) => last.start as usize,
    };
    needed.max(partition.start)
}

impl Operator for StreamingOver {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let Some((time, waiting)) = &mut self.waiting else {
            self.arrived.push(chunk.batch);
            return Ok(());
        };
        waiting.add(
            &reject_late_rows(chunk, *time, LatenessRule::AtOrBeforeWatermark, self.released, out)?.batch,
        )
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        self.history.expire(progress.now)?;
        if !self.arrived.is_empty() {
            let rows = concat_rows(&std::mem::take(&mut self.arrived))?;
            self.compute(&rows, out)?;
        }
        while let Some((_, waiting)) = self.waiting.as_mut().filter(|_| self.released < progress.watermark) {
            self.released = waiting.next_batch_end(progress.watermark);
            if let Some(rows) = waiting.take_through(self.released)? {
                self.compute(&rows, out)?;
            }
        }
        self.waiting.iter_mut().try_for_each(|(_, waiting)| waiting.merge_runs())?;
        if let Some(reach) = self.over.lookback_ticks() {
            let now = Watermark::from_ticks(progress.now.0, TimeUnit::Millisecond);
            let earliest = if self.waiting.is_some() { progress.watermark } else { now }.ticks(self.unit);
            while self.history.take_due_batch(earliest.saturating_sub(reach).saturating_sub(1))?.is_some() {}
        }
        self.history.compact()?;
        Ok(progress.watermark)
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        self.waiting
            .iter()
            .for_each(|(_, waiting)| waiting.checkpoint(WAITING, &self.over.partition_key, snapshot));
        self.history.checkpoint(snapshot)
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        match &mut self.waiting {
            Some((_, waiting)) if table == WAITING => waiting.add(&rows),
            _ => self.history.restore(table, &rows),
        }
    }

    fn resume(&mut self, progress: Progress) -> Result<()> {
        self.released = progress.watermark;
        self.waiting.iter_mut().for_each(|(_, waiting)| waiting.discard_through(progress.watermark));
        self.history.expire(progress.now)
    }

    fn state_bytes(&self) -> usize {
        self.history.memory_bytes() + self.waiting.as_ref().map_or(0, |(_, waiting)| waiting.memory_bytes())
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        if let Some((_, waiting)) = &mut self.waiting {
            waiting.spill(target.saturating_sub(self.history.memory_bytes()), disk)?;
        }
        self.history.spill(target.saturating_sub(self.state_bytes() - self.history.memory_bytes()), disk)
    }
}
