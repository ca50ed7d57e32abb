//! `LIMIT` and `OFFSET` over rows that only append.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::UInt64Type;

use super::{Downstream, Operator, Progress};
use crate::Result;
use crate::chunk::Chunk;
use crate::state::{Run, RunOwner, StateSnapshot};
use crate::time::Watermark;

/// Passes on the rows from `start` up to `end`, counted in arrival order, and then ends its output.
#[derive(Clone)]
pub struct LimitOperator {
    pub start: usize,
    pub end: usize,
    pub seen: usize,
}

impl Operator for LimitOperator {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let within = |position: usize| position.saturating_sub(self.seen).min(chunk.len());
        let (from, to) = (within(self.start), within(self.end));
        self.seen += chunk.len();
        out.emit(chunk.slice(from, to - from))
    }

    fn advance(&mut self, progress: Progress, _: &mut dyn Downstream) -> Result<Watermark> {
        Ok(if self.seen >= self.end { Watermark::END } else { progress.watermark })
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        let seen =
            RecordBatch::try_from_iter([("seen", Arc::new(UInt64Array::from(vec![self.seen as u64])) as _)])?;
        snapshot.add(0, RunOwner::Partition(0), &Run::new(&seen)?);
        Ok(())
    }

    fn restore(&mut self, _: usize, rows: RecordBatch) -> Result<()> {
        self.seen = rows.column(0).as_primitive::<UInt64Type>().value(0) as usize;
        Ok(())
    }
}
