//! Aggregates the output of the engine's session and policy windows for a typed stream.
//!
//! Those operators keep the rows, and emit each *firing* (the rows of one completed window) whole, one after another.
//! So this step keeps no state: it folds rows by key until the next firing begins.

use std::ops::Range;

use arrow::array::RecordBatch;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::element::{Element, Key};
use super::fold::{Fold, NoTotal, WindowResultFn, Windowed};
use super::output::ElementBuffer;
use super::rows::{ElementTime, KEY_COLUMN, KeyedRowDecoder};
use crate::Result;
use crate::chunk::Chunk;
use crate::operator::{Downstream, Operator};
use crate::time::raw_ticks;

/// The kind of window that the rows come from, which decides the columns that follow the key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FiringKind {
    /// The start and the end of the session follow. Each key's session is a firing of its own.
    Session,
    /// The id of the window follows.
    Policy,
}

/// Folds the values of each key in each firing, and emits one result for each.
pub struct FiringAggregator<K, V, A, O> {
    kind: FiringKind,
    decoder: KeyedRowDecoder<K, V>,
    fold: Fold<V, A>,
    result: WindowResultFn<K, A, NoTotal, O>,
    /// Identifies the firing of the most recent row: a session's bounds, or a policy window's id as both bounds.
    current_firing: Range<i64>,
    /// The aggregates of the current firing, in the order in which their keys arrived.
    aggregates: IndexMap<K, KeyAggregate<A>, RandomState>,
    output: ElementBuffer<O>,
}

/// One key's aggregate in the current firing.
struct KeyAggregate<A> {
    /// The number of values in the accumulator.
    count: u64,
    accumulator: Option<A>,
}

impl<K: Key, V: Element, A: Element, O: Element> FiringAggregator<K, V, A, O> {
    pub fn new(
        kind: FiringKind,
        fold: Fold<V, A>,
        result: WindowResultFn<K, A, NoTotal, O>,
        output: ElementBuffer<O>,
    ) -> Self {
        let decoder = KeyedRowDecoder::new();
        Self { kind, decoder, fold, result, current_firing: 0..0, aggregates: IndexMap::default(), output }
    }

    /// Emits the results of the current firing. A marker follows each session, and the last key of a policy window.
    fn emit_firing(&mut self, out: &mut dyn Downstream) -> Result<()> {
        let is_session = self.kind == FiringKind::Session;
        let bounds = if is_session { Some(self.current_firing.clone()) } else { None };
        let time = ElementTime::on_time(self.current_firing.end.saturating_sub(1));
        let mut remaining = self.aggregates.len();
        for (key, KeyAggregate { count, accumulator }) in self.aggregates.drain(..) {
            let Some(accumulator) = accumulator else { continue };
            let window = Windowed::new(key, accumulator, bounds.clone(), count);
            self.output.push(time, (self.result)(window, &mut Vec::new())?);
            remaining -= 1;
            if is_session || remaining == 0 {
                self.output.push_marker(time);
            }
        }
        self.output.flush_if_full(out)
    }

    /// The key and the value of each row.
    fn decode(&self, batch: &RecordBatch) -> Result<Vec<(K, V)>> {
        let mut keys = self.decoder.keys(batch)?.into_iter();
        let mut pairs = Vec::with_capacity(batch.num_rows());
        self.decoder.for_each_value(batch, |_, value| {
            if let Some(key) = keys.next() {
                pairs.push((key, value));
            }
            Ok(())
        })?;
        Ok(pairs)
    }
}

impl<K: Key, V: Element, A: Element, O: Element> Operator for FiringAggregator<K, V, A, O> {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let starts = raw_ticks(chunk.batch.column(KEY_COLUMN + 1))?;
        let ends = match self.kind {
            FiringKind::Session => raw_ticks(chunk.batch.column(KEY_COLUMN + 2))?,
            FiringKind::Policy => starts.clone(),
        };
        for (row, (key, value)) in self.decode(&chunk.batch)?.into_iter().enumerate() {
            let firing = starts[row]..ends[row];
            if firing != self.current_firing {
                self.emit_firing(out)?;
                self.current_firing = firing;
            }
            let aggregate =
                self.aggregates.entry(key).or_insert(KeyAggregate { count: 0, accumulator: None });
            aggregate.count += 1;
            self.fold.accumulate(&mut aggregate.accumulator, value);
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        self.emit_firing(out)?;
        self.output.flush(out)
    }
}
