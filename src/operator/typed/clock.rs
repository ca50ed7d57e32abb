//! What gives a stream its time: source windows, a watermark of its own, or a table's event time.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::datatypes::{SchemaRef, TimeUnit};

use super::rows::{MARKER, MILLIS, TIME};
use crate::chunk::{Chunk, RowWatermarks};
use crate::operator::window::WindowSpec;
use crate::operator::{Downstream, Operator, Progress};
use crate::state::{Run, RunOwner, StateSnapshot};
use crate::time::{Watermark, nanos_per_tick, raw_ticks, timestamp_column};
use crate::{Error, Result};

/// No arithmetic on the bounds of a window overflows within this.
const FURTHEST_MILLIS: i64 = 1 << 60;

pub fn checked_time(millis: i64) -> Result<i64> {
    match (-FURTHEST_MILLIS..FURTHEST_MILLIS).contains(&millis) {
        true => Ok(millis),
        false => Err(Error::failed(format!("the time {millis} ms is too far from 1970"))),
    }
}

pub fn watermark_at(millis: i64) -> Watermark {
    Watermark::from_ticks(millis, TimeUnit::Millisecond)
}

fn save(number: Option<i64>, snapshot: &mut StateSnapshot) -> Result<()> {
    if let Some(number) = number {
        let column: ArrayRef = Arc::new(Int64Array::from_value(number, 1));
        snapshot.add(
            0,
            RunOwner::Partition(0),
            &Run::new(&RecordBatch::try_from_iter([("number", column)])?)?,
        );
    }
    Ok(())
}

fn saved(rows: &RecordBatch) -> Result<Option<i64>> {
    Ok(raw_ticks(rows.column(0))?.first().copied())
}

fn with_times(chunk: Chunk, schema: &SchemaRef, times: Vec<i64>) -> Result<Chunk> {
    let mut columns = chunk.batch.columns().to_vec();
    columns[TIME] = timestamp_column(times, &MILLIS)?;
    chunk.with_columns(schema, columns)
}

#[derive(Clone, Copy, Debug)]
pub enum Cut {
    Count(i64),
    Millis(i64),
    Never,
}

/// Makes the number of each row's source window its time. Its watermark is the last whole window.
pub struct Cuts {
    pub cut: Cut,
    pub schema: SchemaRef,
    /// The elements so far, or the clock at which it started.
    pub base: Option<i64>,
}

impl Cuts {
    fn open_window(&mut self, now: i64) -> i64 {
        match self.cut {
            Cut::Count(size) => *self.base.get_or_insert(0) / size,
            Cut::Millis(length) => (now - *self.base.get_or_insert(now)) / length,
            Cut::Never => 0,
        }
    }
}

impl Operator for Cuts {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let mut open = self.open_window(out.now().0);
        let numbers = match (self.cut, &mut self.base) {
            (Cut::Count(size), Some(seen)) => {
                let mut room = size - *seen % size;
                let number = |is_marker: bool| {
                    if room == 0 {
                        (open, room) = (open + 1, size);
                    }
                    *seen += i64::from(!is_marker);
                    room -= i64::from(!is_marker);
                    open
                };
                chunk.batch.column(MARKER).as_boolean().values().iter().map(number).collect()
            }
            _ => vec![open; chunk.len()],
        };
        out.emit(with_times(Chunk { watermarks: None, ..chunk }, &self.schema, numbers)?)
    }

    fn advance(&mut self, progress: Progress, _: &mut dyn Downstream) -> Result<Watermark> {
        Ok(if progress.has_ended() {
            Watermark::END
        } else {
            watermark_at(self.open_window(progress.now.0) - 1)
        })
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        save(self.base, snapshot)
    }

    fn restore(&mut self, _: usize, rows: RecordBatch) -> Result<()> {
        saved(&rows).map(|base| self.base = base)
    }
}

/// Gives each row the watermark of the rows before it.
pub struct Watermarks {
    /// `None` in batch mode, where nothing is late.
    pub delay: Option<i64>,
    pub mark: i64,
}

impl Operator for Watermarks {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let Some(delay) = self.delay else { return out.emit(chunk) };
        let (times, markers) =
            (raw_ticks(chunk.batch.column(TIME))?, chunk.batch.column(MARKER).as_boolean());
        let before = |(time, is_marker): (&i64, bool)| {
            let next = if is_marker { self.mark } else { self.mark.max(time.saturating_sub(delay)) };
            std::mem::replace(&mut self.mark, next)
        };
        let ticks = times.iter().zip(markers.values()).map(before).collect();
        out.emit(Chunk { watermarks: Some(RowWatermarks { ticks, unit: TimeUnit::Millisecond }), ..chunk })
    }

    fn advance(&mut self, progress: Progress, _: &mut dyn Downstream) -> Result<Watermark> {
        Ok(if progress.has_ended() { Watermark::END } else { watermark_at(self.mark) })
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        save(Some(self.mark), snapshot)
    }

    fn restore(&mut self, _: usize, rows: RecordBatch) -> Result<()> {
        saved(&rows).map(|mark| self.mark = mark.unwrap_or(i64::MIN))
    }
}

/// Turns a table's event time and watermarks into milliseconds.
pub struct Retime {
    pub unit: TimeUnit,
    pub schema: SchemaRef,
    /// In batch mode the watermark may follow another column.
    pub follows: bool,
}

impl Retime {
    /// The last millisecond that lies wholly at or before `watermark`.
    fn coarse(&self, watermark: Watermark) -> i64 {
        watermark
            .shifted((nanos_per_tick(self.unit).min(1_000_000) - 1_000_000).into())
            .ticks(TimeUnit::Millisecond)
    }
}

impl Operator for Retime {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        if chunk.batch.column(TIME).null_count() > 0 {
            return Err(Error::failed("a row's event time is null"));
        }
        let millis =
            |ticks: &i64| checked_time(Watermark::from_ticks(*ticks, self.unit).ticks(TimeUnit::Millisecond));
        let times = raw_ticks(chunk.batch.column(TIME))?.iter().map(millis).collect::<Result<_>>()?;
        let marks = chunk.watermarks.as_ref().map(|marks| RowWatermarks {
            ticks: (0..chunk.len()).map(|row| self.coarse(marks.at(row))).collect(),
            unit: TimeUnit::Millisecond,
        });
        out.emit(with_times(Chunk { watermarks: marks, ..chunk }, &self.schema, times)?)
    }

    fn advance(&mut self, progress: Progress, _: &mut dyn Downstream) -> Result<Watermark> {
        let follows = self.follows || progress.has_ended();
        Ok(if follows { watermark_at(self.coarse(progress.watermark)) } else { Watermark::START })
    }
}

/// Keeps the rows that every one of their fixed windows refuses.
#[derive(Clone)]
pub struct OnlyLate {
    pub windows: WindowSpec,
    pub time: usize,
    pub lateness: i64,
}

impl Operator for OnlyLate {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let Some(marks) = &chunk.watermarks else { return Ok(()) };
        let (windows, column) = (&self.windows, chunk.batch.column(self.time));
        let times = windows.all_to_local(&raw_ticks(column)?);
        let is_late = |row: usize| {
            if column.is_null(row) {
                return Ok(false);
            }
            let time = checked_time(times[row].div_euclid(windows.ticks_per_milli()))?;
            let expired = windows.last_closed_end(marks.at(row)).saturating_sub(self.lateness);
            Ok((time + 1..=expired).contains(&windows.kind.last_end(time)))
        };
        let late = (0..chunk.len()).map(is_late).collect::<Result<Vec<bool>>>()?;
        out.emit(chunk.filter(&BooleanArray::from(late))?)
    }
}
