//! Rows that wait for the watermark, to be taken in the order of their times.

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Schema, TimeUnit};

use super::{Downstream, Rejection};
use crate::chunk::{CHUNK_ROWS, Chunk, concat_rows, take_rows};
use crate::state::{Disk, Owner, Run, Snapshot, due_for_merge};
use crate::time::{Watermark, ticks_of};
use crate::{Error, Result};

/// Rows are merged into runs of at most this many, so that a merge needs little memory.
const LARGEST_MERGE: usize = 16 * CHUNK_ROWS;
/// Rows are taken about this many at a time.
const ROWS_AT_A_TIME: usize = 8 * CHUNK_ROWS;

pub struct Pending {
    /// The column of the time.
    time: usize,
    unit: TimeUnit,
    /// Oldest first, each in order of time, with the times of its rows that have not been taken. Taking
    /// rewrites nothing, so a restore learns from the watermark which those are.
    runs: Vec<(Run, ScalarBuffer<i64>)>,
}

/// The precision of a column of times.
pub fn unit_of(schema: &Schema, column: usize) -> Result<TimeUnit> {
    match schema.field(column).data_type() {
        DataType::Timestamp(unit, _) => Ok(*unit),
        other => Err(Error::internal(format!("a column of {other} was taken for a time"))),
    }
}

/// Where a row is, against its watermark, when it is late.
#[derive(Clone, Copy)]
pub enum Late {
    Behind,
    NotAhead,
}

/// Rejects the rows whose `time` is late for their own watermarks, or for `floor`, and returns the others.
pub fn without_late(
    chunk: Chunk,
    time: usize,
    rule: Late,
    floor: Watermark,
    out: &mut dyn Downstream,
) -> Result<Chunk> {
    let (times, unit) = (ticks_of(chunk.batch.column(time))?, unit_of(chunk.batch.schema_ref(), time)?);
    let slack = match rule {
        Late::Behind => -1,
        Late::NotAhead => 0,
    };
    let (floor, is_too) = (floor.shifted(slack).ticks(unit), |row: usize, last: i64| times[row] <= last);
    let late = match &chunk.marks {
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
    out.reject(Rejection::Late, &chunk.filter(&BooleanArray::new(late.clone(), None))?)?;
    chunk.filter(&BooleanArray::new(!&late, None))
}

impl Pending {
    pub fn new(schema: &Schema, time: usize) -> Result<Self> {
        Ok(Self { time, unit: unit_of(schema, time)?, runs: Vec::new() })
    }

    pub fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() > 0 {
            let run = Run::new(&self.sorted(rows.clone())?)?;
            let times = run.in_memory().map(|rows| ticks_of(rows.column(self.time))).transpose()?;
            self.runs.extend(times.map(|times| (run, times)));
        }
        Ok(())
    }

    /// Rows with one time stay in the order in which they came.
    fn sorted(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let times = ticks_of(rows.column(self.time))?;
        if times.is_sorted() {
            return Ok(rows);
        }
        let mut order: Vec<u32> = (0..times.len() as u32).collect();
        order.sort_by_key(|row| times[*row as usize]);
        take_rows(&rows, &UInt32Array::from(order))
    }

    /// How far to take rows next, on the way to `through`, so that they are not too many.
    pub fn next_stop(&self, through: Watermark) -> Watermark {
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
        Watermark::at(near, self.unit)
    }

    /// Removes the rows whose time is at most `through`, and returns them in order.
    pub fn take(&mut self, through: Watermark) -> Result<Option<RecordBatch>> {
        let (last, mut parts) = (through.ticks(self.unit), Vec::new());
        for (run, times) in &self.runs {
            let (first, due) = (run.rows() - times.len(), times.partition_point(|time| *time <= last));
            if due > 0 {
                parts.push(run.read(first..first + due)?);
            }
        }
        self.forget(through);
        if parts.is_empty() { Ok(None) } else { self.sorted(concat_rows(&parts)?).map(Some) }
    }

    /// Removes the rows whose time is at most `through`.
    pub fn forget(&mut self, through: Watermark) {
        let last = through.ticks(self.unit);
        self.runs.retain_mut(|(_, times)| {
            let due = times.partition_point(|time| *time <= last);
            *times = times.slice(due, times.len() - due);
            !times.is_empty()
        });
    }

    /// Merges the small runs that micro-batches leave.
    pub fn tidy(&mut self) -> Result<()> {
        let mut room = LARGEST_MERGE;
        let fits = |(run, times): &&(Run, ScalarBuffer<i64>)| {
            room = room.saturating_sub(times.len());
            room > 0 && run.in_memory().is_some()
        };
        let first = self.runs.len() - self.runs.iter().rev().take_while(fits).count();
        let rows: Vec<usize> = self.runs[first..].iter().map(|(_, times)| times.len()).collect();
        let Some(from) = due_for_merge(&rows) else { return Ok(()) };
        let parts = self
            .runs
            .drain(first + from..)
            .map(|(run, times)| run.read(run.rows() - times.len()..run.rows()));
        let merged = concat_rows(&parts.collect::<Result<Vec<_>>>()?)?;
        self.add(&merged)
    }

    pub fn checkpoint(&self, table: usize, key: &[usize], snapshot: &mut Snapshot) {
        self.runs.iter().for_each(|(run, _)| snapshot.add(table, Owner::Key(key.to_vec()), run));
    }

    pub fn bytes(&self) -> usize {
        let times = |run: &Run| if run.in_memory().is_some() { 0 } else { run.rows() * size_of::<i64>() };
        self.runs.iter().map(|(run, _)| run.bytes() + times(run)).sum()
    }

    /// The newest rows go first, as they are needed last.
    pub fn spill(&mut self, target: usize, disk: &Disk) -> Result<()> {
        let mut excess = self.bytes().saturating_sub(target);
        for (run, _) in self.runs.iter_mut().rev().filter(|(run, _)| run.in_memory().is_some()) {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(run.bytes());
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
        let mut pending = Pending::new(&rows(0..0).schema(), 0).unwrap();
        for start in (0..total).step_by(2 * CHUNK_ROWS) {
            pending.add(&rows(start..start + 2 * CHUNK_ROWS as i64)).unwrap();
            pending.tidy().unwrap();
        }
        assert!(pending.runs.iter().all(|(run, _)| run.rows() <= LARGEST_MERGE));
        pending.spill(pending.bytes() / 2, &Disk::default()).unwrap();
        let mut taken: Vec<i64> = Vec::new();
        while let Some(part) = pending.take(pending.next_stop(Watermark::END)).unwrap() {
            assert!(part.num_rows() <= ROWS_AT_A_TIME);
            taken.extend(ticks_of(part.column(1)).unwrap().iter());
        }
        assert_eq!(taken.len() as i64, total);
        assert!(taken.is_sorted_by(|a, b| (time_of(*a), a) < (time_of(*b), b)));
    }
}
