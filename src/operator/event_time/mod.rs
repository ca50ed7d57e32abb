//! Rows that wait for the watermark, to be taken in the order of their times.

pub mod temporal_sort;

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Schema, TimeUnit};

use super::{Downstream, RejectReason};
use crate::chunk::{CHUNK_ROWS, Chunk, concat_rows, take_rows};
use crate::state::{Run, RunOwner, SpillDisk, StateSnapshot, merge_start};
use crate::time::{Watermark, raw_ticks};
use crate::{Error, Result};

/// Rows are merged into runs of at most this many, so that a merge needs little memory.
const LARGEST_MERGE: usize = 16 * CHUNK_ROWS;
/// Rows are taken about this many at a time.
const ROWS_AT_A_TIME: usize = 8 * CHUNK_ROWS;

pub struct EventTimeBuffer {
    /// The column of the time.
    time: usize,
    unit: TimeUnit,
    /// Oldest first, each in order of time, with the times of its rows that have not been taken. Taking
    /// rewrites nothing, so a restore learns from the watermark which those are.
    runs: Vec<(Run, ScalarBuffer<i64>)>,
}

/// The precision of a column of times.
pub fn time_unit_of(schema: &Schema, column: usize) -> Result<TimeUnit> {
    match schema.field(column).data_type() {
        DataType::Timestamp(unit, _) => Ok(*unit),
        other => Err(Error::internal(format!("a column of {other} was taken for a time"))),
    }
}

/// Where a row is, against its watermark, when it is late.
#[derive(Clone, Copy)]
pub enum LatenessRule {
    BeforeWatermark,
    AtOrBeforeWatermark,
}

/// Rejects the rows whose `time` is late for their own watermarks, or for `floor`, and returns the others.
pub fn reject_late_rows(
    chunk: Chunk,
    time: usize,
    rule: LatenessRule,
    floor: Watermark,
    out: &mut dyn Downstream,
) -> Result<Chunk> {
    let (times, unit) = (raw_ticks(chunk.batch.column(time))?, time_unit_of(chunk.batch.schema_ref(), time)?);
    let slack = match rule {
        LatenessRule::BeforeWatermark => -1,
        LatenessRule::AtOrBeforeWatermark => 0,
    };
    let (floor, is_too) = (floor.shifted(slack).ticks(unit), |row: usize, last: i64| times[row] <= last);
    let late = match &chunk.watermarks {
        None => BooleanBuffer::collect_bool(times.len(), |row| is_too(row, floor)),
        Some(marks) if marks.unit == unit => BooleanBuffer::collect_bool(times.len(), |row| {
            is_too(row, floor.max(marks.ticks[row].saturating_add(slack as i64)))
        }),
        Some(marks) => BooleanBuffer::collect_bool(times.len(), |row| {
            is_too(row, floor.max(marks.at(row).shifted(slack).ticks(unit)))
        }),
    };
    if late.count_set_bits() == 0 {
        return Ok(chunk);
    }
    out.reject(RejectReason::Late, &chunk.filter(&BooleanArray::new(late.clone(), None))?)?;
    chunk.filter(&BooleanArray::new(!&late, None))
}

impl EventTimeBuffer {
    pub fn new(schema: &Schema, time: usize) -> Result<Self> {
        Ok(Self { time, unit: time_unit_of(schema, time)?, runs: Vec::new() })
    }

    pub fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() > 0 {
            let run = Run::new(&self.sorted(rows.clone())?)?;
            let times = run.in_memory().map(|rows| raw_ticks(rows.column(self.time))).transpose()?;
            self.runs.extend(times.map(|times| (run, times)));
        }
        Ok(())
    }

    /// Rows with one time stay in the order in which they came.
    fn sorted(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let times = raw_ticks(rows.column(self.time))?;
        if times.is_sorted() {
            return Ok(rows);
        }
        let mut order: Vec<u32> = (0..times.len() as u32).collect();
        order.sort_by_key(|row| times[*row as usize]);
        take_rows(&rows, &UInt32Array::from(order))
    }

    /// How far to take rows next, on the way to `through`, so that they are not too many.
    pub fn next_batch_end(&self, through: Watermark) -> Watermark {
        let count = |last: i64| -> usize {
            self.runs.iter().map(|(_, times)| times.partition_point(|time| *time <= last)).sum()
        };
        let mut far = through.ticks(self.unit);
        let first = self.runs.iter().map(|(_, times)| times[0]).min();
        let Some(mut near) = first.filter(|_| count(far) > ROWS_AT_A_TIME) else { return through };
        while far.abs_diff(near) > 1 {
            let middle = near.midpoint(far);
            *if count(middle) > ROWS_AT_A_TIME { &mut far } else { &mut near } = middle;
        }
        Watermark::from_ticks(near, self.unit)
    }

    /// Removes the rows whose time is at most `through`, and returns them in order.
    pub fn take_through(&mut self, through: Watermark) -> Result<Option<RecordBatch>> {
        let (last, mut parts) = (through.ticks(self.unit), Vec::new());
        for (run, times) in &self.runs {
            let (first, due) = (run.num_rows() - times.len(), times.partition_point(|time| *time <= last));
            if due > 0 {
                parts.push(run.read(first..first + due)?);
            }
        }
        self.discard_through(through);
        if parts.is_empty() { Ok(None) } else { self.sorted(concat_rows(&parts)?).map(Some) }
    }

    /// Removes the rows whose time is at most `through`.
    pub fn discard_through(&mut self, through: Watermark) {
        let last = through.ticks(self.unit);
        self.runs.retain_mut(|(_, times)| {
            let due = times.partition_point(|time| *time <= last);
            *times = times.slice(due, times.len() - due);
            !times.is_empty()
        });
    }

    /// Merges the small runs that micro-batches leave.
    pub fn merge_runs(&mut self) -> Result<()> {
        let mut room = LARGEST_MERGE;
        let fits = |(run, times): &&(Run, ScalarBuffer<i64>)| {
            room = room.saturating_sub(times.len());
            room > 0 && run.in_memory().is_some()
        };
        let first = self.runs.len() - self.runs.iter().rev().take_while(fits).count();
        let rows: Vec<usize> = self.runs[first..].iter().map(|(_, times)| times.len()).collect();
        let Some(from) = merge_start(&rows) else { return Ok(()) };
        let parts = self
            .runs
            .drain(first + from..)
            .map(|(run, times)| run.read(run.num_rows() - times.len()..run.num_rows()));
        let merged = concat_rows(&parts.collect::<Result<Vec<_>>>()?)?;
        self.add(&merged)
    }

    pub fn checkpoint(&self, table: usize, key: &[usize], snapshot: &mut StateSnapshot) {
        self.runs.iter().for_each(|(run, _)| snapshot.add(table, RunOwner::Key(key.to_vec()), run));
    }

    pub fn memory_bytes(&self) -> usize {
        let times = |run: &Run| if run.in_memory().is_some() { 0 } else { run.num_rows() * size_of::<i64>() };
        self.runs.iter().map(|(run, _)| run.memory_bytes() + times(run)).sum()
    }

    /// The newest rows go first, as they are needed last.
    pub fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        let mut excess = self.memory_bytes().saturating_sub(target);
        for (run, _) in self.runs.iter_mut().rev().filter(|(run, _)| run.in_memory().is_some()) {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(run.memory_bytes());
            run.spill(disk)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, TimestampMillisecondArray};

    use super::*;

    /// Rows out of order, so that every run overlaps the others.
    fn time_of(id: i64) -> i64 {
        id * 7 % 5000
    }

    fn rows(ids: std::ops::Range<i64>) -> RecordBatch {
        let times: ArrayRef = Arc::new(TimestampMillisecondArray::from_iter_values(ids.clone().map(time_of)));
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
        RecordBatch::try_from_iter([("ts", times), ("id", ids)]).unwrap()
    }

    #[test]
    fn more_rows_than_one_merge_holds_are_taken_in_parts_by_time_and_arrival() {
        let total = (LARGEST_MERGE + 4 * CHUNK_ROWS) as i64;
        let mut pending = EventTimeBuffer::new(&rows(0..0).schema(), 0).unwrap();
        for start in (0..total).step_by(2 * CHUNK_ROWS) {
            pending.add(&rows(start..start + 2 * CHUNK_ROWS as i64)).unwrap();
            pending.merge_runs().unwrap();
        }
        assert!(pending.runs.iter().all(|(run, _)| run.num_rows() <= LARGEST_MERGE));
        pending.spill(pending.memory_bytes() / 2, &SpillDisk::default()).unwrap();
        let mut taken: Vec<i64> = Vec::new();
        while let Some(part) = pending.take_through(pending.next_batch_end(Watermark::END)).unwrap() {
            assert!(part.num_rows() <= ROWS_AT_A_TIME);
            taken.extend(raw_ticks(part.column(1)).unwrap().iter());
        }
        assert_eq!(taken.len() as i64, total);
        assert!(taken.is_sorted_by(|a, b| (time_of(*a), a) < (time_of(*b), b)));
    }
}
