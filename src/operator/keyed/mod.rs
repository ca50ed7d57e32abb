//! Operators whose results update, and those that take a changelog.
//!
//! Each is a [`KeyedOperator`] that sees a whole micro-batch at once. So it reads and writes a key's state once,
//! and emits only the difference between what held before and what holds after.

pub mod keys;
#[cfg(all(test, feature = "sql"))]
mod tests;

use std::sync::Arc;

use arrow::array::RecordBatch;

pub use self::keys::DistinctKeys;
use super::{Downstream, Operator, Progress};
use crate::Result;
use crate::chunk::Chunk;
use crate::state::keyed::KeyedState;
use crate::state::{SpillDisk, StateSnapshot};
use crate::time::Watermark;

/// What an operator does with its stores. It has no other state, so all partitions share one.
pub trait KeyedOperator: Send + Sync + 'static {
    /// Each with its index as its number.
    fn create_state(&self) -> Vec<KeyedState>;

    /// Takes the chunks of a micro-batch, of which there may be none, each with its input's number.
    fn process_micro_batch(
        &self,
        stores: &mut [KeyedState],
        chunks: Vec<(usize, Chunk)>,
        out: &mut dyn Downstream,
    ) -> Result<()>;

    /// Follows [`Self::process_micro_batch`], and returns the watermark of its output.
    fn advance(&self, _: &mut [KeyedState], progress: Progress, _: &mut dyn Downstream) -> Result<Watermark> {
        Ok(progress.watermark)
    }
}

/// One partition of a rule.
pub struct KeyedPartition<R> {
    rule: Arc<R>,
    stores: Vec<KeyedState>,
    chunks: Vec<(usize, Chunk)>,
}

impl<R: KeyedOperator> KeyedPartition<R> {
    pub fn new(rule: &Arc<R>) -> Self {
        Self { rule: rule.clone(), stores: rule.create_state(), chunks: Vec::new() }
    }
}

impl<R: KeyedOperator> Operator for KeyedPartition<R> {
    fn process(&mut self, input: usize, chunk: Chunk, _: &mut dyn Downstream) -> Result<()> {
        self.chunks.push((input, chunk));
        Ok(())
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        self.stores.iter_mut().try_for_each(|store| store.expire(progress.now))?;
        self.rule.process_micro_batch(&mut self.stores, std::mem::take(&mut self.chunks), out)?;
        self.stores.iter_mut().try_for_each(KeyedState::compact)?;
        self.rule.advance(&mut self.stores, progress, out)
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        self.stores.iter_mut().try_for_each(|store| store.checkpoint(snapshot))
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        self.stores.iter_mut().try_for_each(|store| store.restore(table, &rows))
    }

    fn resume(&mut self, progress: Progress) -> Result<()> {
        self.stores.iter_mut().try_for_each(|store| store.expire(progress.now))
    }

    fn state_bytes(&self) -> usize {
        self.stores.iter().map(KeyedState::memory_bytes).sum()
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        KeyedState::spill_all(&mut self.stores, target, disk)
    }
}
