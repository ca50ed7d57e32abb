//! A step that keeps a Rust value for each key, and the two simplest things to do with one.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::codec::{Element, Key};
use super::fold::{Fold, Windowed};
use super::kept::Kept;
use super::rows::{Outbox, Pairs, Stamp, Stamps};
use crate::Result;
use crate::chunk::Chunk;
use crate::operator::{Downstream, Operator, Progress, RejectReason};
use crate::state::{SpillDisk, StateSnapshot};
use crate::time::Watermark;

/// What happens to a key's state.
pub trait Logic: Send + 'static {
    type Key: Key;
    type Value: Element;
    type State: Element;
    type Output: Element;

    /// Returns whether it took the value, which is late otherwise.
    fn take(&self, entry: Entry<Self>, stamp: Stamp, value: Self::Value) -> Result<bool>;

    /// When the key is next due, by the clock of [`Self::advance`].
    fn due(_: &Self::State) -> Option<i64> {
        None
    }

    fn wake(&self, _: Entry<Self>, _time: i64) -> Result<()> {
        Ok(())
    }

    /// Returns the time that its clock has reached, and the watermark of its output.
    fn advance(&mut self, progress: Progress) -> (i64, Watermark) {
        (if progress.has_ended() { i64::MAX } else { i64::MIN }, progress.watermark)
    }
}

pub struct Entry<'a, L: Logic + ?Sized> {
    pub key: &'a L::Key,
    pub state: &'a mut Option<L::State>,
    pub outbox: &'a mut Outbox<L::Output>,
}

pub struct Keyed<L: Logic> {
    logic: L,
    pairs: Pairs<L::Key, L::Value>,
    kept: Kept<L::Key, L::State>,
    outbox: Outbox<L::Output>,
}

impl<L: Logic> Keyed<L> {
    pub fn new(logic: L, outbox: Outbox<L::Output>) -> Self {
        Self { logic, pairs: Pairs::new(), kept: Kept::new(|state| [L::due(state), None]), outbox }
    }
}

impl<L: Logic> Operator for Keyed<L> {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let (keys, stamps, mut late) = (self.pairs.keys(&chunk.batch)?, Stamps::of(&chunk), Vec::new());
        self.kept.load(&keys)?;
        self.pairs.values(&chunk.batch, |row, value| {
            let (key, outbox) = (&keys[row], &mut self.outbox);
            if !self
                .kept
                .update(key, |state| self.logic.take(Entry { key, state, outbox }, stamps.at(row), value))?
            {
                late.push(row as u32);
            }
            self.outbox.send_if_full(out)
        })?;
        if late.is_empty() { Ok(()) } else { out.reject(RejectReason::Late, &chunk.take(&late.into())?) }
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        let (reached, watermark) = self.logic.advance(progress);
        while let Some((time, keys)) = self.kept.next_due(0, reached)? {
            for key in &keys {
                let outbox = &mut self.outbox;
                self.kept.update(key, |state| match state.as_ref().and_then(L::due) == Some(time) {
                    true => self.logic.wake(Entry { key, state, outbox }, time),
                    false => Ok(()),
                })?;
                self.outbox.send_if_full(out)?;
            }
        }
        self.kept.settle();
        self.outbox.send(out).map(|()| watermark)
    }

    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        self.kept.checkpoint(snapshot)
    }

    fn restore(&mut self, table: usize, rows: RecordBatch) -> Result<()> {
        self.kept.restore(table, &rows)
    }

    fn resume(&mut self, progress: Progress) -> Result<()> {
        self.logic.advance(progress);
        self.kept.resume()
    }

    fn state_bytes(&self) -> usize {
        self.kept.bytes()
    }

    fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        self.kept.spill(target, disk)
    }
}

/// Gives a key's result so far for each of its values.
pub struct Running<K, V, A, R> {
    pub fold: Fold<V, A>,
    pub result: Arc<dyn Fn(A) -> Result<R> + Send + Sync>,
    pub key: PhantomData<K>,
}

impl<K: Key, V: Element, A: Element, R: Element> Logic for Running<K, V, A, R> {
    type Key = K;
    type Value = V;
    type State = A;
    type Output = (K, R);

    fn take(&self, Entry { key, state, outbox }: Entry<Self>, stamp: Stamp, value: V) -> Result<bool> {
        outbox.push(stamp, (key.clone(), (self.result)(self.fold.gather(state, value).clone())?));
        Ok(true)
    }
}

/// The count of each key's tumbling count windows. It needs no element, only how many there were, so it
/// takes counts that were made before the exchange.
pub struct Tally<K> {
    pub size: u64,
    /// Whether what is left at the end of the input is a window.
    pub partial: bool,
    pub key: PhantomData<K>,
}

impl<K: Key> Tally<K> {
    fn fire(key: &K, count: u64, outbox: &mut Outbox<Windowed<K, u64>>) {
        outbox.push(Stamp::at(0), Windowed::new(key.clone(), count, None, count));
        outbox.punctuate(Stamp::at(0));
    }
}

impl<K: Key> Logic for Tally<K> {
    type Key = K;
    type Value = (u64, u64);
    type State = u64;
    type Output = Windowed<K, u64>;

    fn take(
        &self,
        Entry { key, state, outbox }: Entry<Self>,
        _: Stamp,
        (more, _): (u64, u64),
    ) -> Result<bool> {
        let count = state.unwrap_or(0) + more;
        (0..count / self.size).for_each(|_| Self::fire(key, self.size, outbox));
        *state = Some(count % self.size);
        Ok(true)
    }

    fn due(_: &u64) -> Option<i64> {
        Some(i64::MAX)
    }

    fn wake(&self, Entry { key, state, outbox }: Entry<Self>, _: i64) -> Result<()> {
        if let Some(count) = state.take().filter(|count| self.partial && *count > 0) {
            Self::fire(key, count, outbox);
        }
        Ok(())
    }
}
