//! Finds the fixed windows of each row, and leaves it out of those that its own watermark has closed.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::SchemaRef;

use super::tag::{TagLayout, slice_tag, window_tag};
use super::{TimeDomain, WindowBound, WindowKind, WindowSpec};
use crate::chunk::{CHUNK_ROWS, Chunk};
use crate::operator::project::cast_exact;
use crate::operator::{Downstream, Operator, RejectReason};
use crate::time::{raw_ticks, timestamp_column};
use crate::{Error, Result};

/// What the steps downstream need of a window function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowAssignment {
    /// Each row once for each of its windows, late or not.
    AllWindows,
    /// Each row once for each window that takes it.
    OpenWindows,
    /// Each row once, with the tag of its slice in all three columns. Nothing may read those before the
    /// step that closes the windows has put the real bounds there.
    Slices,
}

/// Which columns of a batch are a window's.
pub type BoundColumns = Vec<(usize, WindowBound)>;

#[derive(Clone)]
pub struct WindowAssigner {
    pub windows: Arc<WindowSpec>,
    pub time_column: usize,
    pub assignment: WindowAssignment,
    /// The input's columns, then the window's three.
    pub schema: SchemaRef,
}

/// Times are kept this far from the ends of `i64`, so that no arithmetic on bounds and tags overflows.
const FURTHEST_MILLIS: i64 = 1 << 60;

/// The raw values of a window's time column, which must have no nulls.
pub(super) fn times_of(column: &ArrayRef, name: &str) -> Result<ScalarBuffer<i64>> {
    if column.null_count() > 0 {
        let error = Error::failed(format!("a row has no window, because its {name} is null"));
        return Err(error.help(format!("leave such rows out first, with WHERE {name} IS NOT NULL")));
    }
    raw_ticks(column)
}

impl WindowAssigner {
    fn judges(&self) -> bool {
        self.assignment != WindowAssignment::AllWindows && self.windows.domain == TimeDomain::EventTime
    }

    /// `of` the start and end of each row's slice, worked out once for neighbours in one slice.
    fn each_slice(&self, times: &ScalarBuffer<i64>, of: impl Fn(i64, i64) -> i64) -> Result<Vec<i64>> {
        let (locals, scale) = (self.windows.all_to_local(times), self.windows.ticks_per_milli());
        let mut values = Vec::with_capacity(locals.len());
        while let Some(first) = locals.get(values.len()) {
            let millis = first.div_euclid(scale);
            if !(-FURTHEST_MILLIS..FURTHEST_MILLIS).contains(&millis) {
                return Err(Error::failed(format!(
                    "the time {millis} ms is too far from 1970 to have a window"
                )));
            }
            let (start, end) = self.windows.kind.slice_of(millis);
            let slice = start.saturating_mul(scale)..end.saturating_mul(scale);
            let rest = &locals[values.len() + 1..];
            let more = rest.iter().position(|time| !slice.contains(time)).unwrap_or(rest.len());
            values.resize(values.len() + 1 + more, of(start, end));
        }
        Ok(values)
    }

    fn emit(&self, rows: Chunk, values: Vec<i64>, out: &mut dyn Downstream) -> Result<()> {
        let values = ScalarBuffer::from(values);
        let mut columns = rows.batch.columns().to_vec();
        for bound in [WindowBound::Start, WindowBound::End, WindowBound::Time] {
            columns.push(match self.assignment {
                WindowAssignment::Slices => {
                    timestamp_column(Int64Array::new(values.clone(), None), &self.windows.bound_type(bound))?
                }
                _ => self.windows.bound_column(bound, &values)?,
            });
        }
        let mut rows = rows.with_columns(&self.schema, columns)?;
        if self.judges() {
            rows.watermarks = None;
        }
        out.emit(rows)
    }
}

impl Operator for WindowAssigner {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let kind = self.windows.kind;
        let times =
            times_of(chunk.batch.column(self.time_column), self.schema.field(self.time_column).name())?;
        let marks = chunk.watermarks.as_ref().filter(|_| self.judges());
        let sliced = self.assignment == WindowAssignment::Slices
            && TagLayout::for_slices(kind) != TagLayout::WindowEnd;
        let has_gaps = matches!(kind, WindowKind::Hop { size, slide, .. } if size < slide);
        let once_each = sliced || matches!(kind, WindowKind::Tumble { .. });
        if marks.is_none() && once_each && !has_gaps {
            let values = self.each_slice(&times, |_, end| if sliced { slice_tag(end) } else { end })?;
            return self.emit(chunk, values, out);
        }

        let (mut rows, mut values, mut late) = (Vec::new(), Vec::new(), Vec::new());
        let (mut slice, mut first, mut last) = (None, 0, 0);
        for (row, slice_end) in self.each_slice(&times, |_, end| end)?.into_iter().enumerate() {
            if slice.replace(slice_end) != Some(slice_end) {
                (first, last) = (kind.end_after(slice_end - 1), kind.last_end(slice_end - 1));
            }
            let behind =
                marks.filter(|marks| marks.unit != self.windows.unit || marks.ticks[row] >= times[row]);
            let closed = behind.map_or(i64::MIN, |marks| self.windows.last_closed_end(marks.at(row)));
            if first > last {
                continue;
            } else if closed >= last {
                late.push(row as u32);
            } else if sliced && closed < first {
                rows.push(row as u32);
                values.push(slice_tag(slice_end));
            } else {
                let open = if closed < first { first } else { kind.end_after(closed) };
                for end in (open..=last).step_by(kind.stride() as usize) {
                    rows.push(row as u32);
                    values.push(if sliced { window_tag(end) } else { end });
                }
            }
            if rows.len() >= 2 * CHUNK_ROWS {
                self.emit(chunk.take(&std::mem::take(&mut rows).into())?, std::mem::take(&mut values), out)?;
            }
        }
        if !late.is_empty() {
            out.reject(RejectReason::Late, &chunk.take(&UInt32Array::from(late))?)?;
        }
        let unchanged = rows.iter().copied().eq(0..chunk.len() as u32);
        self.emit(if unchanged { chunk } else { chunk.take(&rows.into())? }, values, out)
    }
}

/// Rearranges rows whose first column is their window's end, and works out its other bounds.
#[derive(Clone)]
pub struct BoundsProjection {
    pub windows: Arc<WindowSpec>,
    pub columns: Vec<ProjectedColumn>,
    pub schema: SchemaRef,
}

#[derive(Clone, Copy)]
pub enum ProjectedColumn {
    Input(usize),
    Bound(WindowBound),
}

impl Operator for BoundsProjection {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let ends = raw_ticks(chunk.batch.column(0))?;
        let columns = self.columns.iter().zip(self.schema.fields()).map(|(pick, field)| match *pick {
            ProjectedColumn::Input(column) => {
                cast_exact(chunk.batch.column(column).clone(), field.data_type())
            }
            ProjectedColumn::Bound(bound) => self.windows.bound_column(bound, &ends),
        });
        let columns = columns.collect::<Result<_>>()?;
        out.emit(chunk.with_columns(&self.schema, columns)?)
    }
}
