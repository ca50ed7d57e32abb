//! Holds rows until their session closes, then gives them with its bounds.
//!
//! Its runs hold the rows that it took, each with the span and the watermark that it came with.
//! Taking them again in order makes the same sessions, which is how it is restored and compacted.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::assigner::times_of;
use super::open_sessions::{OpenSessions, Span};
use super::{TimeDomain, WindowBound, WindowEvaluator, WindowSpec};
use crate::chunk::{CHUNK_ROWS, Chunk, concat_rows, interleave_rows, new_batch, take_rows};
use crate::hash::key_interner::KeyInterner;
use crate::operator::aggregate::Aggregation;
use crate::operator::typed::legacy_layout;
use crate::operator::{Downstream, Operator, Progress, RejectReason};
use crate::state::{MemoryBudget, Run, RunOwner, SpillDisk, StateSnapshot, merge_start};
use crate::time::{Watermark, raw_ticks, timestamp_column};
use crate::{Error, Result};

#[derive(Clone)]
pub struct SessionSpec {
    pub windows: Arc<WindowSpec>,
    pub key: Vec<usize>,
    pub input: SessionInput,
    /// Whether a late row is given as a session of its own, and not left out.
    pub emits_late_rows: bool,
    /// The input's columns, then the window's three.
    pub schema: SchemaRef,
}

#[derive(Clone)]
pub enum SessionInput {
    /// Rows with their time in this column.
    Rows(usize),
    /// Partial states. The first key is free to use, and the last two states are the times of the first
    /// and the last row that each stands for.
    PartialStates(Arc<Aggregation>),
}

/// It is not worth compacting fewer rows than this.
const FEWEST_TO_COMPACT: usize = 8 * CHUNK_ROWS;

pub struct SessionOperator {
    spec: SessionSpec,
    /// The input's columns, then a row's start, end and mark.
    kept: SchemaRef,
    keys: KeyInterner,
    open: OpenSessions,
    runs: Vec<Run>,
    /// This micro-batch's rows, numbered on from those of the runs.
    fresh: Vec<Run>,
    /// The number of rows at which it compacts next.
    most_rows: usize,
    watermark: i64,
}

impl SessionOperator {
    pub fn new(spec: SessionSpec) -> Result<Self> {
        let own = spec.schema.fields()[..spec.schema.fields().len() - 3].iter().cloned();
        let span = ["start", "end", "mark"].map(|name| Arc::new(Field::new(name, DataType::Int64, true)));
        let kept = Arc::new(Schema::new(own.chain(span).collect::<Vec<_>>()));
        let keys = KeyInterner::new(spec.key.iter().map(|column| kept.field(*column).data_type().clone()))?;
        let (open, runs, fresh) = Default::default();
        Ok(Self { spec, kept, keys, open, runs, fresh, most_rows: FEWEST_TO_COMPACT, watermark: i64::MIN })
    }

    fn width(&self) -> usize {
        self.kept.fields().len() - 3
    }

    fn with_spans(&self, columns: &[ArrayRef], spans: &[Span]) -> Result<RecordBatch> {
        let parts: [fn(&Span) -> i64; 3] = [|span| span.start, |span| span.end, |span| span.mark];
        let parts =
            parts.map(|part| Arc::new(Int64Array::from_iter_values(spans.iter().map(part))) as ArrayRef);
        new_batch(&self.kept, columns[..self.width()].iter().cloned().chain(parts).collect(), spans.len())
    }

    fn spans_of(&self, kept: &RecordBatch) -> Result<Vec<Span>> {
        let part = |index| raw_ticks(kept.column(self.width() + index));
        let (starts, ends, marks) = (part(0)?, part(1)?, part(2)?);
        Ok((0..kept.num_rows())
            .map(|row| Span { start: starts[row], end: ends[row], mark: marks[row] })
            .collect())
    }

    /// Puts rows in their sessions, and returns the indices of the late ones.
    fn take(&mut self, kept: RecordBatch, spans: &[Span]) -> Result<Vec<u32>> {
        if self.open.rows() + spans.len() >= u32::MAX as usize {
            return Err(Error::failed("one partition's sessions hold more than 4 billion rows"));
        }
        let mut keys = Vec::new();
        self.keys.intern(kept.project(&self.spec.key)?.columns(), spans.len(), &mut keys)?;
        let rows = 0..spans.len() as u32;
        let (taken, late): (Vec<u32>, _) =
            rows.partition(|row| self.open.add(keys[*row as usize], spans[*row as usize]));
        self.fresh.push(Run::uncompacted(if late.is_empty() {
            kept
        } else {
            take_rows(&kept, &taken.into())?
        }));
        Ok(late)
    }

    /// Removes the sessions that `watermark` closes, and hands on their rows, each with its session's span.
    fn drain(
        &mut self,
        watermark: i64,
        mut each: impl FnMut(&Self, RecordBatch, &[Span]) -> Result<()>,
    ) -> Result<()> {
        let (mut rows, mut spans) = (Vec::new(), Vec::new());
        let parts: Vec<Run> = self.runs.iter().chain(&self.fresh).cloned().collect();
        let own: Vec<usize> = (0..self.width()).collect();
        loop {
            let closed = self.open.close_next(watermark, &mut rows);
            if let Some(span) = closed {
                spans.resize(rows.len(), span);
            }
            if rows.len() >= CHUNK_ROWS || (closed.is_none() && !rows.is_empty()) {
                each(self, pick(&parts, &std::mem::take(&mut rows), &own)?, &spans)?;
                spans.clear();
            }
            if closed.is_none() {
                return Ok(());
            }
        }
    }

    fn label(&self, rows: &RecordBatch, spans: &[Span]) -> Result<Chunk> {
        let windows = &self.spec.windows;
        let starts = Int64Array::from_iter_values(spans.iter().map(|span| windows.to_local(span.start)));
        let ends: ScalarBuffer<i64> = spans.iter().map(|span| windows.to_local(span.end - 1) + 1).collect();
        let mut columns = rows.columns().to_vec();
        columns.push(timestamp_column(starts, &windows.bound_type(WindowBound::Start))?);
        columns.extend([
            windows.bound_column(WindowBound::End, &ends)?,
            windows.bound_column(WindowBound::Time, &ends)?,
        ]);
        Ok(new_batch(&self.spec.schema, columns, spans.len())?.into())
    }

    /// Starts afresh from the open sessions alone.
    fn compact(&mut self, room: Option<MemoryBudget>) -> Result<()> {
        let mut compacted = Self::new(self.spec.clone())?;
        match self.spec.input.clone() {
            SessionInput::Rows(_) => self.move_open_rows(&mut compacted, room.as_ref())?,
            SessionInput::PartialStates(aggregation) => {
                self.move_merged_states(&aggregation, &mut compacted, room.as_ref())?;
            }
        }
        let most_rows = FEWEST_TO_COMPACT.max(2 * compacted.open.rows());
        *self = Self { most_rows, watermark: self.watermark, ..compacted };
        Ok(())
    }

    /// Adds the rows of the open sessions to `compacted` in arrival order. Moving them session by session
    /// would lose the order between two sessions that a later row merges.
    fn move_open_rows(&mut self, compacted: &mut Self, room: Option<&MemoryBudget>) -> Result<()> {
        let mut open_rows = Vec::new();
        while self.open.close_next(i64::MAX, &mut open_rows).is_some() {}
        open_rows.sort_unstable();
        let runs: Vec<Run> = self.runs.iter().chain(&self.fresh).cloned().collect();
        let columns: Vec<usize> = (0..self.kept.fields().len()).collect();
        for numbers in open_rows.chunks(CHUNK_ROWS) {
            compacted.keep_within(room)?;
            let rows = pick(&runs, numbers, &columns)?;
            let spans = self.spans_of(&rows)?;
            compacted.take(rows, &spans)?;
        }
        Ok(())
    }

    /// Merges the partial states of each open session, and adds them to `compacted`.
    fn move_merged_states(
        &mut self,
        aggregation: &Arc<Aggregation>,
        compacted: &mut Self,
        room: Option<&MemoryBudget>,
    ) -> Result<()> {
        self.drain(i64::MAX, |this, rows, spans| {
            compacted.keep_within(room)?;
            // The rows of a session are neighbours, so the first of them can stand for it.
            let same = |a: &Span, b: &Span| (a.start, a.end, a.mark) == (b.start, b.end, b.mark);
            let mut firsts = Vec::with_capacity(spans.len());
            spans
                .chunk_by(same)
                .for_each(|session| firsts.resize(firsts.len() + session.len(), firsts.len() as i64));
            let mut columns = rows.columns().to_vec();
            columns[0] = timestamp_column(firsts, columns[0].data_type())?;
            let merged = aggregation.totals()?.combine(&[new_batch(
                aggregation.state_schema(),
                columns,
                spans.len(),
            )?])?;
            let merged = merged.ok_or_else(|| Error::internal("partial states did not merge"))?;
            let spans: Vec<Span> =
                raw_ticks(merged.column(0))?.iter().map(|first| spans[*first as usize]).collect();
            compacted.take(this.with_spans(merged.columns(), &spans)?, &spans).map(drop)
        })
    }

    /// Makes a run of the fresh rows. Merging runs keeps their order, and so the rows' numbers.
    fn seal(&mut self) -> Result<()> {
        let fresh = self.fresh.iter().map(Run::num_rows).sum();
        if fresh > 0 {
            let first =
                self.runs.iter().rposition(|run| run.in_memory().is_none()).map_or(0, |last| last + 1);
            let sizes: Vec<usize> = self.runs[first..].iter().map(Run::num_rows).chain([fresh]).collect();
            let merged =
                self.runs.split_off(merge_start(&sizes).map_or(self.runs.len(), |from| first + from));
            let parts = merged.iter().chain(&self.fresh).map(Run::read_all).collect::<Result<Vec<_>>>()?;
            self.runs.push(Run::new(&concat_rows(&parts)?)?);
        }
        self.fresh.clear();
        Ok(())
    }

    fn keep_within(&mut self, room: Option<&MemoryBudget>) -> Result<()> {
        match room.filter(|room| self.fresh.iter().map(Run::memory_bytes).sum::<usize>() > room.bytes) {
            Some(room) => self.seal().and_then(|()| self.spill(room.bytes, &room.disk)),
            None => Ok(()),
        }
    }
}

/// Some columns of the rows with these numbers, which count through all the runs.
fn pick(runs: &[Run], rows: &[u32], columns: &[usize]) -> Result<RecordBatch> {
    let firsts: Vec<u32> = runs
        .iter()
        .scan(0, |next, run| Some(std::mem::replace(next, *next + run.num_rows() as u32)))
        .collect();
    let mut from_disk = vec![Vec::new(); runs.len()];
    let place = |row: &u32| {
        let run = firsts.partition_point(|first| first <= row) - 1;
        if runs[run].in_memory().is_some() {
            return (run, (row - firsts[run]) as usize);
        }
        from_disk[run].push(row - firsts[run]);
        (run, from_disk[run].len() - 1)
    };
    let places: Vec<_> = rows.iter().map(place).collect();
    let part = |(run, wanted): (&Run, Vec<u32>)| {
        Ok(run.in_memory().cloned().map_or_else(|| run.take(&wanted.into()), Ok)?.project(columns)?)
    };
    interleave_rows(&runs.iter().zip(from_disk).map(part).collect::<Result<Vec<_>>>()?, &places)
}

impl Operator for SessionOperator {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let windows = self.spec.windows.clone();
        let times = |column| times_of(chunk.batch.column(column), self.kept.field(column).name());
        let (firsts, lasts) = match self.spec.input {
            SessionInput::Rows(time) => (times(time)?, times(time)?),
            SessionInput::PartialStates(_) => (times(self.width() - 2)?, times(self.width() - 1)?),
        };
        let gap = windows.kind.stride() * windows.ticks_per_milli();
        let marks = chunk.watermarks.as_ref().filter(|_| windows.domain == TimeDomain::EventTime);
        let span = |row: usize| Span {
            start: firsts[row],
            end: lasts[row].saturating_add(gap).min(i64::MAX - 1),
            mark: marks.map_or(i64::MIN, |marks| marks.at(row).ticks(windows.unit)).max(self.watermark),
        };
        let spans: Vec<Span> = (0..chunk.len()).map(span).collect();
        let late = self.take(self.with_spans(chunk.batch.columns(), &spans)?, &spans)?;
        self.keep_within(out.memory_budget().as_ref())?;
        if late.is_empty() {
            return Ok(());
        }
        let spans: Vec<Span> = late.iter().map(|row| spans[*row as usize]).collect();
        let late = chunk.take(&late.into())?;
        if self.spec.emits_late_rows {
            out.emit(Chunk { batch: self.label(&late.batch, &spans)?.batch, ..late })
        } else {
            out.reject(RejectReason::Late, &late)
        }
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        let watermark = self.spec.windows.watermark(progress);
        self.watermark = watermark.ticks(self.spec.windows.unit);
        self.drain(self.watermark, |this, rows, spans| out.emit(this.label(&rows, spans)?))?;
        let mostly_closed = self.open.open_rows() * 2 <= self.open.rows();
        let may_shrink = mostly_closed || matches!(self.spec.input, SessionInput::PartialStates(_));
        if (self.open.rows() >= self.most_rows && may_shrink)
            || (self.open.open_rows() == 0 && self.open.rows() > 0)
        {
            self.compact(out.memory_budget())?;
        }
        self.seal()?;
        Ok(if self.spec.windows.domain == TimeDomain::EventTime || progress.has_ended() {
            watermark
        } else {
            Watermark::START
        })
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        self.runs.iter().for_each(|run| snapshot.add(0, RunOwner::Key(self.spec.key.clone()), run));
        Ok(())
    }

    fn restore(&mut self, _: usize, rows: RecordBatch) -> Result<()> {
        let rows = legacy_layout::upgrade_columns(rows, &self.kept)?;
        let spans = self.spans_of(&rows)?;
        self.take(new_batch(&self.kept, rows.columns().to_vec(), spans.len())?, &spans)?;
        self.seal()
    }

    /// The sessions that had closed by the checkpoint were given then.
    fn resume(&mut self, progress: Progress) -> Result<()> {
        self.watermark = self.spec.windows.watermark(progress).ticks(self.spec.windows.unit);
        self.drain(self.watermark, |_, _, _| Ok(()))?;
        self.seal()
    }

    fn state_bytes(&self) -> usize {
        self.runs.iter().map(Run::memory_bytes).sum::<usize>() + self.keys.memory_bytes() + self.open.bytes()
    }

    /// The rows go to disk. The sessions' bounds and keys stay.
    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        for run in 0..self.runs.len() {
            if self.runs[run].in_memory().is_some() && self.state_bytes() > target {
                self.runs[run].spill(disk)?;
            }
        }
        Ok(())
    }
}
