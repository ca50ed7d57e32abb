//! How a key's values become one result, and what a window says of that result.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Result;

pub type Add<A, V> = Arc<dyn Fn(&mut A, V) + Send + Sync>;

/// Gathers values of `V`, in arrival order, into an `A`.
pub struct Fold<V, A> {
    pub start: Arc<dyn Fn(V) -> A + Send + Sync>,
    pub add: Add<A, V>,
    /// Adds what was gathered from later values. With it, values are gathered before the exchange.
    pub merge: Option<Add<A, A>>,
    /// Whether the order of the values makes no difference.
    pub commutes: bool,
}

impl<V, A> Clone for Fold<V, A> {
    fn clone(&self) -> Self {
        Self {
            start: self.start.clone(),
            add: self.add.clone(),
            merge: self.merge.clone(),
            commutes: self.commutes,
        }
    }
}

impl<V: 'static, A: 'static> Fold<V, A> {
    pub fn new(
        start: impl Fn(V) -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Self {
        Self { start: Arc::new(start), add: Arc::new(add), merge: None, commutes: false }
    }

    pub fn merging(self, merge: impl Fn(&mut A, A) + Send + Sync + 'static) -> Self {
        Self { merge: Some(Arc::new(merge)), ..self }
    }

    pub fn gather<'a>(&self, gathered: &'a mut Option<A>, value: V) -> &'a mut A {
        match gathered {
            Some(gathered) => {
                (self.add)(gathered, value);
                gathered
            }
            empty => empty.insert((self.start)(value)),
        }
    }

    /// The fold of what this one gathered, each part with its number of values.
    pub fn of_parts(&self) -> Option<Fold<(u64, A), A>> {
        let merge = self.merge.clone()?;
        Some(Fold::new(|(_, part)| part, move |gathered, (_, part)| merge(gathered, part)))
    }
}

impl<V: 'static> Fold<V, u64> {
    pub fn count() -> Self {
        Self {
            commutes: true,
            ..Self::new(|_| 1, |count, _| *count += 1).merging(|count, more| *count += more)
        }
    }
}

impl<V: 'static> Fold<V, Vec<V>> {
    pub fn list() -> Self {
        Self::new(|value| vec![value], Vec::push).merging(|list, more| list.extend(more))
    }

    /// Its list holds one value.
    pub fn reducing(reduce: impl Fn(V, V) -> V + Send + Sync + 'static) -> Self {
        Self::new(
            |value| vec![value],
            move |only, value| {
                let reduced = match only.pop() {
                    Some(before) => reduce(before, value),
                    None => value,
                };
                only.push(reduced);
            },
        )
    }
}

/// Makes the output of a key's window from what it gathered, and from the key's total over earlier
/// windows, which is a list of at most one.
pub type Finish<K, A, C, O> = Arc<dyn Fn(Windowed<K, A>, &mut Vec<C>) -> Result<O> + Send + Sync>;

/// One key's result in one firing of a window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Windowed<K, V> {
    /// The key.
    pub key: K,
    /// What was computed from the key's elements in the window.
    pub value: V,
    /// The window's first millisecond from the epoch, or a source window's number from 0. A policy
    /// window has no bounds.
    pub start: Option<i64>,
    /// The first millisecond or number after the window.
    pub end: Option<i64>,
    /// The number of the key's elements in the window.
    pub count: u64,
    /// How often this key's window has fired before. It is above 0 only under allowed lateness.
    pub pane: u64,
    /// Whether an element that came after the window had closed fired it.
    pub late: bool,
}

impl<K, V> Windowed<K, V> {
    pub(crate) fn new(key: K, value: V, bounds: Option<(i64, i64)>, count: u64) -> Self {
        let (start, end) = bounds.unzip();
        Self { key, value, start, end, count, pane: 0, late: false }
    }

    /// The value, and all else.
    pub(crate) fn open(self) -> (V, Windowed<K, ()>) {
        let Self { key, value, start, end, count, pane, late } = self;
        (value, Windowed { key, value: (), start, end, count, pane, late })
    }

    pub(crate) fn with<U>(self, value: U) -> Windowed<K, U> {
        let Self { key, start, end, count, pane, late, .. } = self;
        Windowed { key, value, start, end, count, pane, late }
    }
}
