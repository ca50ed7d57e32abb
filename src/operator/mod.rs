//! Batches in, batches out. Operators know no threads, network or wall clock: time is handed in.

pub mod aggregate;
pub mod changelog;
pub mod event_time;
pub mod join;
pub mod keyed;
pub mod limit;
pub mod not_null;
pub mod over;
pub mod policy;
pub mod project;
pub mod rank;
pub mod sequence;
#[cfg(all(test, feature = "sql"))]
mod size_tests;
pub mod sort;
pub mod typed;
pub mod unnest;
pub mod window;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::chunk::Chunk;
use crate::state::{MemoryBudget, SpillDisk, StateSnapshot};
use crate::time::{Millis, Watermark};

/// One partition of a step.
///
/// In each micro-batch it gets the chunks of each input in arrival order, input 0 first, then `flush`
/// and `advance`. A step that is chained to a source gets whichever splits its thread takes, with a
/// `flush` after each, so it must keep nothing beyond a `flush`.
pub trait Operator: Send {
    fn process(&mut self, input: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()>;

    /// Emits whatever it holds only to save work.
    fn flush(&mut self, _out: &mut dyn Downstream) -> Result<()> {
        Ok(())
    }

    /// Ends a micro-batch, and returns the watermark of its own output.
    fn advance(&mut self, progress: Progress<'_>, _out: &mut dyn Downstream) -> Result<Watermark> {
        Ok(progress.watermark)
    }

    /// Called between micro-batches.
    fn checkpoint(&mut self, _snapshot: &mut StateSnapshot) -> Result<()> {
        Ok(())
    }

    /// Takes back this partition's share of a run. Runs come in the order of the snapshot.
    fn restore(&mut self, _table: usize, _rows: RecordBatch) -> Result<()> {
        Ok(())
    }

    /// Follows the last `restore`, with the progress at the checkpoint.
    fn resume(&mut self, _progress: Progress<'_>) -> Result<()> {
        Ok(())
    }

    /// The memory that its state takes.
    fn state_bytes(&self) -> usize {
        0
    }

    /// Moves state to `disk` until [`Self::state_bytes`] is at most `target`, or as near as it can get.
    /// Called between micro-batches, and between the runs of a restore.
    fn spill(&mut self, _target: usize, _disk: &SpillDisk) -> Result<()> {
        Ok(())
    }
}

/// How far time has come at the end of a micro-batch.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The smallest of the inputs that are not idle. It never falls, and is [`Watermark::END`] once
    /// they have all ended. A later row that is not ahead of it has [`Chunk::marks`].
    pub watermark: Watermark,
    /// Each input's own. Empty on a resume.
    pub inputs: &'a [Watermark],
    pub now: Millis,
}

impl Progress<'_> {
    pub fn has_ended(&self) -> bool {
        self.watermark == Watermark::END
    }
}

/// What comes after an operator.
pub trait Downstream {
    fn emit(&mut self, chunk: Chunk) -> Result<()>;

    /// Counts rows that are left out of the result, and keeps them if the job keeps rejects.
    fn reject(&mut self, reason: RejectReason, rows: &Chunk) -> Result<()>;

    /// The clock of this micro-batch.
    fn now(&self) -> Millis;

    /// `None` is no limit.
    fn memory_budget(&self) -> Option<MemoryBudget> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RejectReason {
    Late,
    Unreadable,
    Evicted,
}
