//! The rows of one input that wait for their windows to close.
//!
//! Each row has a tag that tells its windows, and each run is sorted by tag. So the rows of a range
//! of windows are one stretch of each run, overlapping windows share them, and closing a window
//! rewrites nothing: a run is dropped when the last of its windows has closed.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;

use super::{TagLayout, WindowEvaluator, WindowInput};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, concat_rows, new_batch, take_rows};
use crate::state::{Run, SpillDisk, merge_start};
use crate::time::raw_ticks;

/// Rows sorted by tag, and for equal tags in arrival order.
struct Part {
    run: Run,
    /// Each tag, and the row at which its rows start. It stays in memory when the rows are spilled.
    /// Where all rows are one window, their tag is 0.
    tags: Vec<(i64, usize)>,
}

impl Part {
    /// The places in `tags` of those within a range.
    fn between(&self, first_tag: i64, last_tag: i64) -> Range<usize> {
        let start = self.tags.partition_point(|(tag, _)| *tag < first_tag);
        start..start + self.tags[start..].partition_point(|(tag, _)| *tag <= last_tag)
    }

    fn rows_of(&self, places: Range<usize>) -> Range<usize> {
        let start = |place: usize| self.tags.get(place).map_or(self.run.num_rows(), |(_, start)| *start);
        start(places.start)..start(places.end)
    }

    fn rows_from(&self, first_tag: i64) -> Range<usize> {
        self.rows_of(self.between(first_tag, i64::MAX))
    }
}

/// Runs of rows that do not shrink are no longer merged once they are this long.
const LONG_RUN: usize = 8 * CHUNK_ROWS;

pub(super) struct Buffer {
    pub side: WindowInput,
    runs: Vec<Part>,
    /// This micro-batch's rows. Those whose windows close at its end never become a run.
    fresh: Vec<Part>,
    fresh_bytes: usize,
    /// After shrinking has done little, it is not tried again until there are this many rows.
    shrinks_from: usize,
}

impl Buffer {
    pub fn new(side: WindowInput) -> Self {
        Self { side, runs: Vec::new(), fresh: Vec::new(), fresh_bytes: 0, shrinks_from: 0 }
    }

    fn part(&self, mut rows: RecordBatch, run: impl FnOnce(RecordBatch) -> Result<Run>) -> Result<Part> {
        let Some((_, column)) = self.side.windows else {
            return Ok(Part { run: run(rows)?, tags: vec![(0, 0)] });
        };
        let (mut tags, mut start) = (Vec::new(), 0);
        for same in raw_ticks(rows.column(column))?.chunk_by(|a, b| a == b) {
            tags.push((same[0], start..start + same.len() as u32));
            start += same.len() as u32;
        }
        if !tags.is_sorted_by_key(|(tag, _)| *tag) {
            tags.sort_by_key(|(tag, _)| *tag);
            rows = take_rows(
                &rows,
                &UInt32Array::from_iter_values(tags.iter().flat_map(|(_, rows)| rows.clone())),
            )?;
        }
        let starts = tags
            .iter()
            .scan(0, |next, (tag, rows)| Some((*tag, std::mem::replace(next, *next + rows.len()))));
        let mut tags: Vec<_> = starts.collect();
        tags.dedup_by_key(|(tag, _)| *tag);
        tags.shrink_to_fit();
        Ok(Part { run: run(rows)?, tags })
    }

    /// Adds rows, and returns the indices of any whose windows had all closed.
    pub fn add(&mut self, rows: &RecordBatch, closed: i64) -> Result<Vec<u32>> {
        let part = self.part(rows.clone(), |rows| Ok(Run::uncompacted(rows)))?;
        let mut late = Vec::new();
        if let Some((_, column)) = self.side.windows
            && part.tags.first().is_some_and(|(tag, _)| *tag <= self.side.layout.last_tag(closed))
        {
            let is_late = |tag: i64| self.side.layout.open_ends(tag, closed).is_empty();
            let tags = raw_ticks(rows.column(column))?;
            late.extend((0..tags.len() as u32).filter(|row| is_late(tags[*row as usize])));
        }
        self.fresh_bytes += part.run.memory_bytes();
        self.fresh.push(part);
        Ok(late)
    }

    pub fn add_run(&mut self, rows: RecordBatch) -> Result<()> {
        self.runs.push(self.part(rows, |rows| Run::new(&rows))?);
        Ok(())
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().map(|part| &part.run)
    }

    pub fn fresh_bytes(&self) -> usize {
        self.fresh_bytes
    }

    pub fn bytes(&self) -> usize {
        self.runs.iter().map(|part| part.run.memory_bytes() + size_of_val(&part.tags[..])).sum()
    }

    /// The oldest runs go first, so those that are still being merged are the last to.
    pub fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        let mut bytes = self.bytes();
        for part in &mut self.runs {
            if bytes > target && part.run.in_memory().is_some() {
                bytes -= part.run.memory_bytes();
                part.run.spill(disk)?;
            }
        }
        Ok(())
    }

    /// In arrival order, each with the places of the tags that the windows which end after `closed` and
    /// by `through` can hold.
    fn parts(&self, closed: i64, through: i64) -> impl Iterator<Item = (&Part, Range<usize>)> {
        let (first_tag, last_tag) =
            (self.side.layout.first_open_tag(closed), self.side.layout.last_tag(through));
        let parts =
            self.runs.iter().chain(&self.fresh).map(move |part| (part, part.between(first_tag, last_tag)));
        parts.filter(|(_, places)| !places.is_empty())
    }

    /// No window that ends after `closed` and before this has rows.
    pub fn next_end(&self, closed: i64) -> Option<i64> {
        let first = self.parts(closed, i64::MAX).map(|(part, places)| part.tags[places.start].0).min()?;
        Some(*self.side.layout.open_ends(first, closed).start())
    }

    /// About how many rows and bytes the windows that end after `closed` and by `through` hold together.
    pub fn size_of(&self, closed: i64, through: i64) -> (usize, usize) {
        let repeats = match self.side.layout {
            TagLayout::Sliced(kind) if let Some(next) = self.next_end(closed) => {
                let overlap = (kind.last_end(kind.start_of(next)) - kind.start_of(next)) / kind.stride();
                (through.saturating_sub(next) / kind.stride() + 1).min(overlap).max(1) as usize
            }
            _ => 1,
        };
        self.parts(closed, through).fold((0, 0), |(rows, bytes), (part, places)| {
            let more = part.rows_of(places).len() * repeats;
            (rows + more, bytes + part.run.estimated_bytes(more))
        })
    }

    /// Hands on each row once for each of its windows that ends after `closed` and by `through`, with
    /// that window's bounds.
    pub fn read(
        &self,
        closed: i64,
        through: i64,
        mut each: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        for (part, places) in self.parts(closed, through) {
            let (all, mut place) = (part.rows_of(places.clone()), places.start);
            for start in all.clone().step_by(2 * CHUNK_ROWS) {
                let range = start..all.end.min(start + 2 * CHUNK_ROWS);
                let rows = part.run.read(range.clone())?;
                let TagLayout::Sliced(kind) = self.side.layout else {
                    each(match &self.side.windows {
                        Some((_, column)) => {
                            self.with_bounds(&rows, &raw_ticks(rows.column(*column))?, None)?
                        }
                        None => rows,
                    })?;
                    continue;
                };
                let (mut picked, mut ends) = (Vec::new(), Vec::new());
                while place < places.end && part.tags[place].1 < range.end {
                    let own = part.rows_of(place..place + 1);
                    let (first, last) = self.side.layout.open_ends(part.tags[place].0, closed).into_inner();
                    for end in (first..=last.min(through)).step_by(kind.stride() as usize) {
                        picked.extend(
                            (own.start.max(start) - start) as u32..(own.end.min(range.end) - start) as u32,
                        );
                        ends.resize(picked.len(), end);
                    }
                    if own.end > range.end {
                        break;
                    }
                    place += 1;
                }
                if !picked.is_empty() {
                    each(self.with_bounds(&rows, &ends.into(), Some(&picked.into()))?)?;
                }
            }
        }
        Ok(())
    }

    fn with_bounds(
        &self,
        rows: &RecordBatch,
        ends: &ScalarBuffer<i64>,
        picked: Option<&UInt32Array>,
    ) -> Result<RecordBatch> {
        let column = |(index, column): (usize, &ArrayRef)| {
            let placeholder = self.side.bound_columns.iter().find(|(at, _)| *at == index);
            match (placeholder.zip(self.side.windows.as_ref()), picked) {
                (Some(((_, bound), (windows, _))), _) => windows.bound_column(*bound, ends),
                (None, Some(picked)) => Ok(take(column, picked, None)?),
                (None, None) => Ok(column.clone()),
            }
        };
        new_batch(
            rows.schema_ref(),
            rows.columns().iter().enumerate().map(column).collect::<Result<_>>()?,
            ends.len(),
        )
    }

    /// Drops what no open window needs, and makes a run of the other fresh rows.
    pub fn settle(&mut self, closed: i64, closing: &mut dyn WindowEvaluator) -> Result<()> {
        let first_tag = self.side.layout.first_open_tag(closed);
        let open = |part: &Part| part.rows_from(first_tag).len();
        self.runs.retain(|part| open(part) > 0);
        self.fresh_bytes = 0;
        let fresh: Vec<Part> = self.fresh.drain(..).filter(|part| open(part) > 0).collect();
        if fresh.is_empty() {
            return Ok(());
        }
        let mut sizes: Vec<usize> = self.runs.iter().map(open).collect();
        sizes.push(fresh.iter().map(open).sum());
        let held: usize = sizes.iter().sum();
        let due_from = |first: usize| merge_start(&sizes[first..]).map(|from| first + from);
        let rows_from = |from: usize| -> Result<Vec<_>> {
            self.runs[from..]
                .iter()
                .chain(&fresh)
                .map(|part| part.run.read(part.rows_from(first_tag)))
                .collect()
        };
        let in_memory =
            self.runs.iter().rposition(|part| part.run.in_memory().is_none()).map_or(0, |last| last + 1);
        let shrunk = match due_from(in_memory).filter(|_| held >= self.shrinks_from) {
            Some(from) => closing.combine(&rows_from(from)?)?.map(|rows| (from, rows)),
            None => None,
        };
        let (from, rows) = match shrunk {
            Some((from, rows)) => {
                let did_little = rows.num_rows() > LONG_RUN.max(sizes[from..].iter().sum::<usize>() / 4 * 3);
                self.shrinks_from = if did_little { 8 * held } else { 0 };
                (from, rows)
            }
            None => {
                let short = sizes.iter().rposition(|rows| *rows >= LONG_RUN).map_or(0, |long| long + 1);
                let from = due_from(short.max(in_memory)).unwrap_or(self.runs.len());
                (from, concat_rows(&rows_from(from)?)?)
            }
        };
        self.runs.truncate(from);
        if rows.num_rows() == 0 { Ok(()) } else { self.add_run(rows) }
    }
}
