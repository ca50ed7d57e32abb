//! Pre-aggregation of a keyed stream before the exchange, as a combiner does in MapReduce.
//!
//! The exchange then carries one row for each key and time slice, and no element is ever serialized.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::element::{Element, Key};
use super::fold::{CountedPartial, Fold};
use super::output::ElementBuffer;
use super::pipeline::ElementPipeline;
use super::rows::{ChunkTimes, ElementTime};
use crate::Result;
use crate::chunk::Chunk;
use crate::operator::window::WindowKind;
use crate::operator::{Downstream, Operator, Progress};
use crate::time::Watermark;

/// The combiner emits its partial aggregates once it holds this many.
const MAX_PARTIALS: usize = 1 << 20;

/// Elements are looked up this many at a time. In a loop of their own their cache misses overlap, and a key is not read
/// right after a closure has written it, which would stall the processor.
const LOOKUP_BATCH: usize = 128;

/// The partial aggregate of one key in one slice.
struct KeyPartial<K, A> {
    key: K,
    /// The number of values in the accumulator.
    count: u64,
    accumulator: A,
    /// How many keys of the slice arrived before this one. Keys are emitted in this order, which no hash affects.
    arrival_index: usize,
}

/// The partial aggregates of one slice, hashed by key.
type PartialTable<K, A> = HashTable<KeyPartial<K, A>>;

/// How time is cut into slices. Elements of different slices are never combined.
#[derive(Clone, Copy)]
pub enum Slicing {
    /// By the time column, into the longest stretches that no bound of these windows cuts.
    TimeColumn(WindowKind),
    /// By processing time, of which each micro-batch has one value.
    ProcessingTime,
}

/// Runs a pipeline of closures, and folds the keyed values that it produces into a partial aggregate for each key and
/// slice.
pub struct KeyedCombiner<K, V, A> {
    pipeline: ElementPipeline<(K, V)>,
    fold: Fold<V, A>,
    slicing: Slicing,
    /// The slice of the most recent element.
    current_slice: Range<i64>,
    current_partials: PartialTable<K, A>,
    hasher: RandomState,
    /// The partial aggregates of the other slices, by the start of the slice.
    other_slices: BTreeMap<i64, PartialTable<K, A>>,
    /// The total length of the tables in `other_slices`.
    other_partial_count: usize,
    output: ElementBuffer<(K, CountedPartial<A>)>,
}

impl<K: Key, V: Element, A: Element> KeyedCombiner<K, V, A> {
    pub fn new(
        pipeline: ElementPipeline<(K, V)>,
        fold: Fold<V, A>,
        slicing: Slicing,
        output: ElementBuffer<(K, CountedPartial<A>)>,
    ) -> Self {
        Self {
            pipeline,
            fold,
            slicing,
            current_slice: 0..0,
            current_partials: HashTable::new(),
            hasher: RandomState::default(),
            other_slices: BTreeMap::new(),
            other_partial_count: 0,
            output,
        }
    }

    /// Drains `elements` into the partial aggregates. Each comes with the index of its row in `times`.
    #[inline(never)]
    fn accumulate(
        &mut self,
        elements: &mut Vec<(usize, (K, V))>,
        times: &ChunkTimes,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        let now = ElementTime::on_time(out.now().0);
        let mut previous_row = usize::MAX;
        // The time of the current row, if its watermark has passed the end of its slice.
        let mut late_time = None;
        for (row, (key, value)) in elements.drain(..) {
            if row != previous_row {
                previous_row = row;
                let time = match self.slicing {
                    Slicing::TimeColumn(_) => times.get(row),
                    Slicing::ProcessingTime => now,
                };
                if !self.current_slice.contains(&time.time) {
                    self.switch_slice(time.time);
                }
                late_time = if time.watermark >= self.current_slice.end - 1 { Some(time) } else { None };
            }
            // Some of a late element's windows may reject it, so it is emitted alone, with its watermark.
            if let Some(time) = late_time {
                self.output.push(time, (key, (1, (self.fold.init)(value))));
                continue;
            }
            let hash = self.hasher.hash_one(&key);
            match self.current_partials.find_mut(hash, |partial| partial.key == key) {
                Some(partial) => {
                    partial.count += 1;
                    (self.fold.add)(&mut partial.accumulator, value);
                }
                None => {
                    let accumulator = (self.fold.init)(value);
                    let arrival_index = self.current_partials.len();
                    let partial = KeyPartial { key, count: 1, accumulator, arrival_index };
                    self.current_partials
                        .insert_unique(hash, partial, |partial| self.hasher.hash_one(&partial.key));
                }
            }
        }
        self.output.flush_if_full(out)
    }

    /// Makes the slice that contains `time` the current one.
    #[cold]
    fn switch_slice(&mut self, time: i64) {
        let slice = match self.slicing {
            Slicing::TimeColumn(kind) => kind.slice_containing(time),
            Slicing::ProcessingTime => time..time + 1,
        };
        if !self.current_partials.is_empty() {
            self.other_partial_count += self.current_partials.len();
            self.other_slices.insert(self.current_slice.start, std::mem::take(&mut self.current_partials));
        }
        if let Some(partials) = self.other_slices.remove(&slice.start) {
            self.other_partial_count -= partials.len();
            self.current_partials = partials;
        }
        self.current_slice = slice;
    }

    /// Emits and forgets every partial aggregate, with those of the current slice last.
    fn emit_all(&mut self, out: &mut dyn Downstream) -> Result<()> {
        self.other_partial_count = 0;
        for (start, mut partials) in std::mem::take(&mut self.other_slices) {
            emit_slice(start, &mut partials, &mut self.output, out)?;
        }
        emit_slice(self.current_slice.start, &mut self.current_partials, &mut self.output, out)?;
        self.output.flush(out)
    }
}

/// Drains the partial aggregates of one slice into `output`, in the order in which their keys arrived.
fn emit_slice<K, A>(
    slice_start: i64,
    partials: &mut PartialTable<K, A>,
    output: &mut ElementBuffer<(K, CountedPartial<A>)>,
    out: &mut dyn Downstream,
) -> Result<()> {
    let mut in_arrival_order = Vec::new();
    in_arrival_order.resize_with(partials.len(), || None);
    for KeyPartial { key, count, accumulator, arrival_index } in partials.drain() {
        in_arrival_order[arrival_index] = Some((key, (count, accumulator)));
    }
    for partial in in_arrival_order.into_iter().flatten() {
        output.push(ElementTime::on_time(slice_start), partial);
        output.flush_if_full(out)?;
    }
    Ok(())
}

impl<K: Key, V: Element, A: Element> Operator for KeyedCombiner<K, V, A> {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let pipeline = self.pipeline.clone();
        let times = ChunkTimes::new(&chunk);
        let mut elements = Vec::with_capacity(LOOKUP_BATCH);
        pipeline(&chunk.batch, &mut |row, element| {
            elements.push((row, element));
            if elements.len() == LOOKUP_BATCH { self.accumulate(&mut elements, &times, out) } else { Ok(()) }
        })?;
        self.accumulate(&mut elements, &times, out)?;
        if self.current_partials.len() + self.other_partial_count >= MAX_PARTIALS {
            self.emit_all(out)?;
        }
        Ok(())
    }

    /// Threads take splits in no fixed order, so only a commutative fold can keep accumulating across splits.
    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if self.fold.is_commutative { Ok(()) } else { self.emit_all(out) }
    }

    fn advance(&mut self, progress: Progress, out: &mut dyn Downstream) -> Result<Watermark> {
        self.emit_all(out)?;
        Ok(progress.watermark)
    }
}
