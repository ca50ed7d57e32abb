//! Gathers by key the rows of sessions and of policy windows, which come one whole firing after another.

use arrow::array::RecordBatch;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::codec::{Element, Key};
use super::fold::{Finish, Fold, Windowed};
use super::rows::{KEY, Outbox, Pairs, Stamp};
use crate::Result;
use crate::chunk::Chunk;
use crate::operator::{Downstream, Operator};
use crate::time::raw_ticks;

/// What the columns after the key say of a row's firing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Labels {
    /// Its start and end. Each key's session is a firing of its own.
    Session,
    /// Its id.
    Policy,
}

pub struct Firings<K, V, A, O> {
    labels: Labels,
    pairs: Pairs<K, V>,
    fold: Fold<V, A>,
    finish: Finish<K, A, bool, O>,
    /// The labels of the last row, and what each key has gathered in that firing.
    firing: (i64, i64),
    parts: IndexMap<K, (u64, Option<A>), RandomState>,
    outbox: Outbox<O>,
}

impl<K: Key, V: Element, A: Element, O: Element> Firings<K, V, A, O> {
    pub fn new(labels: Labels, fold: Fold<V, A>, finish: Finish<K, A, bool, O>, outbox: Outbox<O>) -> Self {
        Self { labels, pairs: Pairs::new(), fold, finish, firing: (0, 0), parts: IndexMap::default(), outbox }
    }

    fn fire(&mut self, out: &mut dyn Downstream) -> Result<()> {
        let bounds = (self.labels == Labels::Session).then_some(self.firing);
        let (stamp, mut left) = (Stamp::at(self.firing.1.saturating_sub(1)), self.parts.len());
        for (key, count, gathered) in
            self.parts.drain(..).filter_map(|(key, part)| Some((key, part.0, part.1?)))
        {
            self.outbox
                .push(stamp, (self.finish)(Windowed::new(key, gathered, bounds, count), &mut Vec::new())?);
            left -= 1;
            if left == 0 || self.labels == Labels::Session {
                self.outbox.punctuate(stamp);
            }
        }
        self.outbox.send_if_full(out)
    }

    fn rows(&self, batch: &RecordBatch) -> Result<Vec<(K, V)>> {
        let (mut keys, mut rows) =
            (self.pairs.keys(batch)?.into_iter(), Vec::with_capacity(batch.num_rows()));
        self.pairs.values(batch, |_, value| {
            rows.extend(keys.next().map(|key| (key, value)));
            Ok(())
        })?;
        Ok(rows)
    }
}

impl<K: Key, V: Element, A: Element, O: Element> Operator for Firings<K, V, A, O> {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let label = |column| raw_ticks(chunk.batch.column(column));
        let (firsts, seconds) =
            (label(KEY + 1)?, label(KEY + 1 + usize::from(self.labels == Labels::Session))?);
        for (row, (key, value)) in self.rows(&chunk.batch)?.into_iter().enumerate() {
            if self.firing != (firsts[row], seconds[row]) {
                self.fire(out)?;
                self.firing = (firsts[row], seconds[row]);
            }
            let (count, gathered) = self.parts.entry(key).or_default();
            *count += 1;
            self.fold.gather(gathered, value);
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        self.fire(out)?;
        self.outbox.send(out)
    }
}
