//! Holds rows until the watermark passes their time, then hands them to a sort or a rank.

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{SchemaRef, TimeUnit};

use super::{LatenessRule, reject_late_rows};
use crate::Result;
use crate::chunk::{Chunk, concat_rows};
use crate::operator::window::WindowEvaluator;
use crate::operator::{Downstream, Operator, Progress};
use crate::state::keyed::RowLog;
use crate::state::{SpillDisk, StateSnapshot};
use crate::time::{Watermark, raw_ticks};

/// The event time by which rows fall due. A row below its watermark is late.
#[derive(Clone, Copy)]
pub struct DueTime {
    pub column: usize,
    pub unit: TimeUnit,
    /// A row may still come with the very time of the watermark. If it could go before those that are
    /// here, they wait for the watermark to move on.
    pub waits_for_ties: bool,
}

pub struct TemporalSort<C> {
    /// With none, rows are due at the end of their micro-batch.
    timer: Option<DueTime>,
    closing: C,
    waiting: RowLog,
    fresh: Vec<RecordBatch>,
    passed: Watermark,
}

impl<C: WindowEvaluator> TemporalSort<C> {
    /// `key` is the columns by which rows were sent to this partition.
    pub fn new(schema: SchemaRef, key: Vec<usize>, timer: Option<DueTime>, closing: C) -> Self {
        let waiting = RowLog::new(0, schema, key, timer.map(|timer| timer.column));
        Self { timer, closing, waiting, fresh: Vec::new(), passed: Watermark::START }
    }

    fn take_due(
        &mut self,
        DueTime { column, unit, waits_for_ties: awaits_ties }: DueTime,
    ) -> Result<Vec<RecordBatch>> {
        let last = self.passed.shifted(-i128::from(awaits_ties)).ticks(unit);
        let (mut due, mut early) = (Vec::new(), Vec::new());
        while let Some(rows) = self.waiting.take_some_due(last)? {
            due.push(rows);
        }
        for rows in self.fresh.drain(..) {
            let times = raw_ticks(rows.column(column))?;
            let is_due = BooleanBuffer::collect_bool(times.len(), |row| times[row] <= last);
            early.push(filter_record_batch(&rows, &(!&is_due).into())?);
            due.push(filter_record_batch(&rows, &is_due.into())?);
        }
        if !early.is_empty() {
            self.waiting.append(&concat_rows(&early)?)?;
        }
        self.waiting.compact()?;
        Ok(due)
    }
}

impl<C: WindowEvaluator> Operator for TemporalSort<C> {
    fn process(&mut self, _: usize, mut chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        if let Some(DueTime { column, .. }) = self.timer {
            // This step is ahead of a row's own watermark only if the row's source was idle.
            chunk = reject_late_rows(chunk, column, LatenessRule::BeforeWatermark, self.passed, out)?;
        }
        self.fresh.push(chunk.batch);
        Ok(())
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        self.passed = progress.watermark;
        let due = match self.timer {
            Some(timer) => self.take_due(timer)?,
            None => std::mem::take(&mut self.fresh),
        };
        self.closing.evaluate(&[due], out)?;
        // Rows with the time of the watermark are still to come.
        Ok(progress.watermark.shifted(-1))
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        self.waiting.checkpoint(snapshot)
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        self.waiting.restored(table, &rows)?.map_or(Ok(()), |rows| self.waiting.append(&rows).map(drop))
    }

    fn resume(&mut self, progress: Progress) -> Result<()> {
        self.passed = progress.watermark;
        Ok(())
    }

    fn state_bytes(&self) -> usize {
        self.waiting.bytes()
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        self.waiting.spill(target, disk)
    }
}
