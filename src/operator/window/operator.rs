//! Holds rows until their windows close, then hands those windows to an aggregate, join or rank.

use arrow::array::{Array, RecordBatch};
use arrow::compute::{is_not_null, is_null};

use super::buffer::Buffer;
use super::{TimeDomain, WindowInput, overflow};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk};
use crate::operator::sort::SortOrder;
use crate::operator::{Downstream, Operator, Progress, RejectReason};
use crate::state::{RunOwner, SpillDisk, StateSnapshot};
use crate::time::Watermark;

/// What is computed over whole windows. It takes many at a time, and tells them apart by their bounds.
pub trait WindowEvaluator: Send {
    /// Fewer rows that give the same result as these, if there is such a thing. They still have tags
    /// for bounds, so rows with different tags must stay apart.
    fn combine(&mut self, _batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
        Ok(None)
    }

    /// Set if all it does is sort, which can be done on disk with no key to split the rows by.
    fn sort_order(&self) -> Option<&SortOrder> {
        None
    }

    /// Whether the rows of this one of two inputs can be closed some at a time, each time with all of the other's.
    fn accepts_partial_input(&self, _input: usize) -> bool {
        false
    }

    /// Gets from each input all the rows of some windows, or all their rows with some of the keys.
    fn evaluate(&mut self, sides: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()>;
}

/// Windows close together until they hold about this many rows, so that the work stays in cache.
const ROWS_AT_A_TIME: usize = 2 * CHUNK_ROWS;

pub struct WindowOperator<C> {
    buffers: Vec<Buffer>,
    closing: C,
    /// Every window that ends by this has closed.
    closed: i64,
}

impl<C: WindowEvaluator> WindowOperator<C> {
    pub fn new(sides: &[WindowInput], closing: C) -> Self {
        Self { buffers: sides.iter().cloned().map(Buffer::new).collect(), closing, closed: i64::MIN }
    }

    /// For each input, the latest end that `progress` closes.
    fn closable(&self, progress: Progress) -> impl Iterator<Item = i64> {
        self.buffers.iter().map(move |buffer| match &buffer.side.windows {
            Some((windows, _)) => windows.last_closed_end(windows.watermark(progress)),
            None if progress.has_ended() => i64::MAX,
            None => i64::MIN,
        })
    }

    /// The last end, from `next` up to `most`, of the windows that should close along with `next`.
    fn reach(&self, next: i64, most: i64) -> i64 {
        let fit = |through| {
            self.buffers.iter().map(|b| b.size_of(self.closed, through).0).sum::<usize>() <= ROWS_AT_A_TIME
        };
        if fit(most) {
            return most;
        }
        let (mut through, mut span) = (next, 1_i64);
        loop {
            let after =
                self.buffers.iter().filter_map(|buffer| buffer.next_end(through)).min().unwrap_or(most);
            let further = after.max(next.saturating_add(span)).min(most);
            if further == through || !fit(further) {
                return through;
            }
            (through, span) = (further, further.saturating_sub(next).saturating_mul(2));
        }
    }

    fn close_through(&mut self, through: i64, out: &mut dyn Downstream) -> Result<()> {
        let closed = std::mem::replace(&mut self.closed, through);
        let bytes: usize = self.buffers.iter().map(|buffer| buffer.size_of(closed, through).1).sum();
        if let Some(room) = out.memory_budget().filter(|room| bytes > room.bytes) {
            return overflow::close(&self.buffers, (closed, through), bytes, &room, &mut self.closing, out);
        }
        let mut sides = vec![Vec::new(); self.buffers.len()];
        for (buffer, side) in self.buffers.iter().zip(&mut sides) {
            buffer.read(closed, through, |rows| {
                side.push(rows);
                Ok(())
            })?;
        }
        self.closing.evaluate(&sides, out)
    }

    /// Once one whole input has ended, the rows of the other need not wait for their own end.
    fn close_early(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<()> {
        let [left, right] = &self.buffers[..] else { return Ok(()) };
        if progress.has_ended() || left.side.windows.is_some() {
            return Ok(());
        }
        let sizes = [left, right].map(|buffer| buffer.size_of(self.closed, i64::MAX));
        // Each time goes through the other input again, so it waits for more rows than that has.
        let is_due = |input: &usize| {
            let ((rows, _), (others, bytes)) = (sizes[*input], sizes[1 - input]);
            progress.inputs[1 - input] == Watermark::END
                && self.closing.accepts_partial_input(*input)
                && rows > 2 * others
                && out.memory_budget().is_none_or(|room| bytes <= room.bytes / 2)
        };
        let Some(input) = (0..2).find(is_due) else { return Ok(()) };
        let closed = self.closed;
        self.close_through(i64::MAX, out)?;
        (self.buffers[input], self.closed) = (Buffer::new(self.buffers[input].side.clone()), closed);
        Ok(())
    }
}

impl<C: WindowEvaluator> Operator for WindowOperator<C> {
    fn process(&mut self, input: usize, mut chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let tags =
            self.buffers[input].side.windows.as_ref().map(|(_, column)| chunk.batch.column(*column).clone());
        if let Some(tags) = tags.filter(|tags| tags.null_count() > 0) {
            // An earlier outer join padded these rows' window, so nothing can match them.
            let mut sides = vec![Vec::new(); self.buffers.len()];
            sides[input].push(chunk.filter(&is_null(&tags)?)?.batch);
            self.closing.evaluate(&sides, out)?;
            chunk = chunk.filter(&is_not_null(&tags)?)?;
        }
        if chunk.is_empty() {
            return Ok(());
        }
        // Rows are late here only when they come from a step that was idle while this one moved on.
        let buffer = &mut self.buffers[input];
        let late = buffer.add(&chunk.batch, self.closed)?;
        if let Some(room) = out.memory_budget().filter(|room| buffer.fresh_bytes() > room.bytes) {
            buffer.settle(self.closed, &mut self.closing)?;
            buffer.spill(room.bytes, &room.disk)?;
        }
        if late.is_empty() { Ok(()) } else { out.reject(RejectReason::Late, &chunk.take(&late.into())?) }
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        let most = self.closable(progress).min().unwrap_or(i64::MIN);
        while self.closed < most {
            match self.buffers.iter().filter_map(|buffer| buffer.next_end(self.closed)).min() {
                Some(next) if next <= most => self.close_through(self.reach(next, most), out)?,
                // The one window of a whole input closes even when it is empty.
                _ if self.closed == i64::MIN && progress.has_ended() => self.close_through(most, out)?,
                _ => self.closed = most,
            }
        }
        self.close_early(progress, out)?;
        for buffer in &mut self.buffers {
            buffer.settle(self.closed, &mut self.closing)?;
        }
        let by_watermark = |buffer: &Buffer| {
            buffer.side.windows.as_ref().is_some_and(|(w, _)| w.domain == TimeDomain::EventTime)
        };
        Ok(if !progress.has_ended() && !self.buffers.iter().all(by_watermark) {
            Watermark::START
        } else if self.closable(progress).any(|closable| closable > most) {
            // The input with the coarser time waits, for less than a millisecond, for the other.
            progress.watermark.shifted(-1_000_000)
        } else {
            progress.watermark
        })
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        for (table, buffer) in self.buffers.iter().enumerate() {
            buffer.runs().for_each(|run| snapshot.add(table, RunOwner::Key(buffer.side.key.clone()), run));
        }
        Ok(())
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        self.buffers[table].add_run(rows)
    }

    fn resume(&mut self, progress: Progress) -> Result<()> {
        self.closed = self.closable(progress).min().unwrap_or(i64::MIN);
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.buffers.iter().map(Buffer::bytes).sum()
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        let share = target as f64 / self.state_bytes().max(1) as f64;
        self.buffers
            .iter_mut()
            .try_for_each(|buffer| buffer.spill((buffer.bytes() as f64 * share) as usize, disk))
    }
}
