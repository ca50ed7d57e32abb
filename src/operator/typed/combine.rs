//! Runs a stream's closures and gathers what they give by key, so that an exchange carries one row for
//! each key and slice, and no element is ever serialized.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::codec::{Element, Key};
use super::fold::Fold;
use super::rows::{Feed, Outbox, Stamp, Stamps};
use crate::Result;
use crate::chunk::Chunk;
use crate::operator::window::WindowKind;
use crate::operator::{Downstream, Operator, Progress};
use crate::time::Watermark;

/// It sends what it has once it holds this many keys.
const MOST_KEYS: usize = 1 << 20;

/// Elements are looked up this many at a time. In a loop of their own their cache misses overlap, and a key is
/// not read just as a closure has written it, which makes the processor wait.
const AT_A_TIME: usize = 128;

struct Part<K, A> {
    key: K,
    /// The number of its values, and what was gathered from them.
    count: u64,
    gathered: A,
    /// How many keys came before it, so that they leave in an order that no hash decides.
    place: usize,
}

type Parts<K, A> = HashTable<Part<K, A>>;

/// What tells apart the elements that must not be gathered together.
#[derive(Clone, Copy)]
pub enum Slicing {
    ByTime(WindowKind),
    /// A micro-batch has one processing time.
    ByClock,
}

pub struct Combine<K, V, A> {
    feed: Feed<(K, V)>,
    fold: Fold<V, A>,
    slicing: Slicing,
    /// The slice of the last element, and its parts.
    slice: Range<i64>,
    parts: Parts<K, A>,
    hasher: RandomState,
    /// The other slices, by their starts, and the number of their keys.
    others: BTreeMap<i64, Parts<K, A>>,
    other_keys: usize,
    outbox: Outbox<(K, (u64, A))>,
}

impl<K: Key, V: Element, A: Element> Combine<K, V, A> {
    pub fn new(
        feed: Feed<(K, V)>,
        fold: Fold<V, A>,
        slicing: Slicing,
        outbox: Outbox<(K, (u64, A))>,
    ) -> Self {
        let (slice, parts, hasher, others, other_keys) = Default::default();
        Self { feed, fold, slicing, slice, parts, hasher, others, other_keys, outbox }
    }

    /// Takes elements, each with the index of the row that it came from.
    #[inline(never)]
    fn gather(
        &mut self,
        elements: &mut Vec<(usize, (K, V))>,
        stamps: &Stamps,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        let (now, mut stamped, mut late) = (Stamp::at(out.now().0), usize::MAX, None);
        for (row, (key, value)) in elements.drain(..) {
            if std::mem::replace(&mut stamped, row) != row {
                let stamp = if let Slicing::ByTime(_) = self.slicing { stamps.at(row) } else { now };
                if !self.slice.contains(&stamp.time) {
                    self.turn_to(stamp.time);
                }
                late = Some(stamp).filter(|stamp| stamp.mark >= self.slice.end - 1);
            }
            // Some of its windows may refuse it, so it goes alone, with its watermark.
            if let Some(stamp) = late {
                self.outbox.push(stamp, (key, (1, (self.fold.start)(value))));
                continue;
            }
            let hash = self.hasher.hash_one(&key);
            match self.parts.find_mut(hash, |part| part.key == key) {
                Some(part) => {
                    part.count += 1;
                    (self.fold.add)(&mut part.gathered, value);
                }
                None => {
                    let part =
                        Part { key, count: 1, gathered: (self.fold.start)(value), place: self.parts.len() };
                    self.parts.insert_unique(hash, part, |part| self.hasher.hash_one(&part.key));
                }
            }
        }
        self.outbox.send_if_full(out)
    }

    #[cold]
    fn turn_to(&mut self, time: i64) {
        let (start, end) = match self.slicing {
            Slicing::ByTime(kind) => kind.slice_of(time),
            Slicing::ByClock => (time, time + 1),
        };
        if !self.parts.is_empty() {
            self.other_keys += self.parts.len();
            self.others.insert(self.slice.start, std::mem::take(&mut self.parts));
        }
        if let Some(parts) = self.others.remove(&start) {
            self.other_keys -= parts.len();
            self.parts = parts;
        }
        self.slice = start..end;
    }

    fn send(&mut self, out: &mut dyn Downstream) -> Result<()> {
        let mut others = std::mem::take(&mut self.others);
        self.other_keys = 0;
        for (start, parts) in others.iter_mut().chain([(&self.slice.start, &mut self.parts)]) {
            let mut in_order: Vec<_> = std::iter::repeat_with(|| None).take(parts.len()).collect();
            for Part { key, count, gathered, place } in parts.drain() {
                in_order[place] = Some((key, (count, gathered)));
            }
            for part in in_order.into_iter().flatten() {
                self.outbox.push(Stamp::at(*start), part);
                self.outbox.send_if_full(out)?;
            }
        }
        self.outbox.send(out)
    }
}

impl<K: Key, V: Element, A: Element> Operator for Combine<K, V, A> {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let (feed, stamps, mut waiting) =
            (self.feed.clone(), Stamps::of(&chunk), Vec::with_capacity(AT_A_TIME));
        feed(&chunk.batch, &mut |row, element| {
            waiting.push((row, element));
            if waiting.len() == AT_A_TIME { self.gather(&mut waiting, &stamps, out) } else { Ok(()) }
        })?;
        self.gather(&mut waiting, &stamps, out)?;
        if self.parts.len() + self.other_keys >= MOST_KEYS { self.send(out) } else { Ok(()) }
    }

    /// Each thread takes splits as it comes free, so only a fold that no order affects can go on across them.
    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if self.fold.commutes { Ok(()) } else { self.send(out) }
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        self.send(out).map(|()| progress.watermark)
    }
}
