//! Folds, which accumulate a key's values into one result, and [`Windowed`], which is that result with its window.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Result;

/// Adds a `V` to an accumulator of type `A`.
pub type AddFn<A, V> = Arc<dyn Fn(&mut A, V) + Send + Sync>;

/// A partial aggregate on its way through an exchange: the number of values in it, and their accumulator.
///
/// It is a tuple because its serde layout is the type of the exchanged column.
pub type CountedPartial<A> = (u64, A);

/// Accumulates values of `V`, in arrival order, into an accumulator of type `A`.
pub struct Fold<V, A> {
    /// Makes an accumulator from the first value.
    pub init: Arc<dyn Fn(V) -> A + Send + Sync>,
    /// Adds a further value.
    pub add: AddFn<A, V>,
    /// Adds the accumulator of some later values. A fold that has this can pre-aggregate before the exchange.
    pub merge: Option<AddFn<A, A>>,
    /// Whether the result is the same for any order of the values.
    pub is_commutative: bool,
}

impl<V, A> Clone for Fold<V, A> {
    fn clone(&self) -> Self {
        Self {
            init: self.init.clone(),
            add: self.add.clone(),
            merge: self.merge.clone(),
            is_commutative: self.is_commutative,
        }
    }
}

impl<V: 'static, A: 'static> Fold<V, A> {
    /// A fold that depends on the order of its values and cannot merge accumulators.
    pub fn new(
        init: impl Fn(V) -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Self {
        Self { init: Arc::new(init), add: Arc::new(add), merge: None, is_commutative: false }
    }

    pub fn with_merge(self, merge: impl Fn(&mut A, A) + Send + Sync + 'static) -> Self {
        Self { merge: Some(Arc::new(merge)), ..self }
    }

    /// Adds `value` to `accumulator`, or initializes an empty one with it. Returns the updated accumulator.
    pub fn accumulate<'a>(&self, accumulator: &'a mut Option<A>, value: V) -> &'a mut A {
        match accumulator {
            Some(accumulator) => {
                (self.add)(accumulator, value);
                accumulator
            }
            empty => empty.insert((self.init)(value)),
        }
    }

    /// The fold that merges this fold's partial aggregates after the exchange, or `None` if they cannot be merged.
    pub fn over_partials(&self) -> Option<Fold<CountedPartial<A>, A>> {
        let merge = self.merge.clone()?;
        Some(Fold::new(|(_, partial)| partial, move |accumulator, (_, partial)| merge(accumulator, partial)))
    }
}

impl<V: 'static> Fold<V, u64> {
    /// Counts the values.
    pub fn count() -> Self {
        let count = Self::new(|_| 1, |count, _| *count += 1).with_merge(|count, more| *count += more);
        Self { is_commutative: true, ..count }
    }
}

impl<V: 'static> Fold<V, Vec<V>> {
    /// Collects the values into a list.
    pub fn list() -> Self {
        Self::new(|value| vec![value], Vec::push).with_merge(|list, more| list.extend(more))
    }

    /// Reduces the values pairwise. The accumulator is a list of exactly one value, so that the value can be moved out.
    pub fn reduce(reduce: impl Fn(V, V) -> V + Send + Sync + 'static) -> Self {
        let add = move |accumulator: &mut Vec<V>, value| {
            let reduced = match accumulator.pop() {
                Some(previous) => reduce(previous, value),
                None => value,
            };
            accumulator.push(reduced);
        };
        Self::new(|value| vec![value], add)
    }
}

/// Computes the output `O` of one key's window from its accumulator `A`.
///
/// The second argument is the key's running total `C` over earlier windows, as a list of at most one value. The
/// function may update it.
pub type WindowResultFn<K, A, C, O> = Arc<dyn Fn(Windowed<K, A>, &mut Vec<C>) -> Result<O> + Send + Sync>;

/// The running total's type for a [`WindowResultFn`] that keeps none. It is part of the state's fingerprint.
pub type NoTotal = bool;

/// The result for one key in one firing of a window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Windowed<K, V> {
    /// The key.
    pub key: K,
    /// The result that was computed from the key's elements in the window.
    pub value: V,
    /// The start of the window, inclusive: milliseconds from the epoch, or the number of a source window,
    /// counted from 0. It is `None` for a policy window, which has no bounds.
    pub start: Option<i64>,
    /// The end of the window, exclusive, in the same unit as `start`.
    pub end: Option<i64>,
    /// The number of the key's elements in the window.
    pub count: u64,
    /// How many times this key's window has fired before. It is above 0 only with allowed lateness.
    pub pane: u64,
    /// Whether this firing was caused by an element that arrived after the window had closed.
    pub late: bool,
}

impl<K, V> Windowed<K, V> {
    /// The result of a window's first firing, on time.
    pub(crate) fn new(key: K, value: V, bounds: Option<Range<i64>>, count: u64) -> Self {
        let start = bounds.as_ref().map(|bounds| bounds.start);
        let end = bounds.map(|bounds| bounds.end);
        Self { key, value, start, end, count, pane: 0, late: false }
    }

    /// Separates the value from the key and the description of the window.
    pub(crate) fn split_value(self) -> (V, Windowed<K, ()>) {
        let Self { key, value, start, end, count, pane, late } = self;
        (value, Windowed { key, value: (), start, end, count, pane, late })
    }

    /// The same key and window with another value.
    pub(crate) fn with_value<U>(self, value: U) -> Windowed<K, U> {
        let Self { key, start, end, count, pane, late, .. } = self;
        Windowed { key, value, start, end, count, pane, late }
    }
}
