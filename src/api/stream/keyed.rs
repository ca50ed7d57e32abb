//! Streams of keys and values, and their running results.

use std::marker::PhantomData;
use std::sync::Arc;

use super::flow::{Clock, Flow, Options, Rows};
use super::gathering::{Fixed, Gathering};
use super::{Element, Key, Stream};
use crate::operator::typed::OperatorContext;
use crate::operator::typed::codec::key_check;
use crate::operator::typed::fold::{Add, Fold};
use crate::operator::typed::kept::Kept;
use crate::operator::typed::keyed::{Keyed, Logic, Running};
use crate::operator::typed::rows::{Layout, Outbox, Punctuation};
use crate::plan::logical::custom::CustomOperatorSpec;
use crate::plan::{StateRetention, StepNeeds};
use crate::{Error, Result};

/// Values with a key. Each key's values reach the next step in arrival order.
///
/// Its results are running ones, unless the job is in [per-window mode](crate::Job::per_window): each of
/// them then gives one pair for each key and [source window](Stream::source_windows), and forgets it.
///
/// ```
/// let job = sakia::Job::new().parallelism(1);
/// let counts = job.iter(['a', 'b', 'a']).key_by(|letter| *letter).count().collect();
/// job.run()?;
/// assert_eq!(counts.take(), [('a', 1), ('b', 1), ('a', 2)]);
/// # Ok::<(), sakia::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a stream does nothing until it reaches a sink"]
pub struct KeyedStream<K: Key, V: Element> {
    pub(super) pairs: Stream<(K, V)>,
    materialized: bool,
}

/// An aggregate of your own: it gathers values of `V` into a state `A`, whose result is an `R`.
///
/// ```
/// let mean = sakia::Aggregate::new(
///     || (0.0, 0_u64),
///     |(sum, count), value: f64| (*sum, *count) = (*sum + value, *count + 1),
///     |(sum, count)| sum / *count as f64,
/// )
/// .merge(|own, other| *own = (own.0 + other.0, own.1 + other.1));
/// ```
pub struct Aggregate<V, A, R> {
    create: Arc<dyn Fn() -> A + Send + Sync>,
    add: Add<A, V>,
    merge: Option<Add<A, A>>,
    pub(super) result: Arc<dyn Fn(&A) -> R + Send + Sync>,
}

impl<V: Element, A: Element, R: Element> Aggregate<V, A, R> {
    /// `create` makes a state of no values, and `add` gets each value in arrival order.
    pub fn new(
        create: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
        result: impl Fn(&A) -> R + Send + Sync + 'static,
    ) -> Self {
        Self { create: Arc::new(create), add: Arc::new(add), merge: None, result: Arc::new(result) }
    }

    /// Lets values be gathered before the exchange, which is much faster. `merge` gets a state and that of
    /// some later values, and must have the effect of adding those values.
    pub fn merge(self, merge: impl Fn(&mut A, A) + Send + Sync + 'static) -> Self {
        Self { merge: Some(Arc::new(merge)), ..self }
    }

    pub(super) fn fold(&self) -> Fold<V, A> {
        let (create, add) = (self.create.clone(), self.add.clone());
        let start = move |value| {
            let mut state = create();
            add(&mut state, value);
            state
        };
        Fold { start: Arc::new(start), add: self.add.clone(), merge: self.merge.clone(), commutes: false }
    }
}

impl<V: Element, A: Element> Aggregate<V, A, A> {
    pub(super) fn folding(initial: A, add: impl Fn(&mut A, V) + Send + Sync + 'static) -> Fold<V, A> {
        Self::new(move || initial.clone(), add, A::clone).fold()
    }
}

impl<T: Element> Stream<T> {
    /// Gives each element a key.
    pub fn key_by<K: Key>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> KeyedStream<K, T> {
        self.key_by_with(key, |element| element)
    }

    /// Gives each element a key, and replaces it with a value.
    pub fn key_by_with<K: Key, V: Element>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        value: impl Fn(T) -> V + Send + Sync + 'static,
    ) -> KeyedStream<K, V> {
        let check = key_check::<K>();
        KeyedStream::of(self.fuse("key_by", move |row, element, take| {
            let key = key(&element);
            if let Some(check) = check {
                check(&key)?;
            }
            take(row, (key, value(element)))
        }))
    }
}

impl<K: Key, V: Element> KeyedStream<K, V> {
    /// Keeps the next result running even though the job is in per-window mode.
    pub fn materialize(self) -> Self {
        Self { materialized: true, ..self }
    }

    /// For each element, its key and the reduction of that key's values so far.
    pub fn reduce(self, reduce: impl Fn(V, V) -> V + Send + Sync + 'static) -> Stream<(K, V)> {
        self.running("reduce", Fold::reducing(reduce), only)
    }

    /// For each element, its key and a copy of `initial` to which that key's values so far were added.
    pub fn fold<A: Element>(
        self,
        initial: A,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Stream<(K, A)> {
        self.running("fold", Aggregate::folding(initial, add), Ok)
    }

    /// For each element, its key and the number of that key's elements so far.
    pub fn count(self) -> Stream<(K, u64)> {
        self.running("count", Fold::count(), Ok)
    }

    /// At the end of each source window, each key that it touched and the result over all that key's values.
    pub fn aggregate<A: Element, R: Element>(self, aggregate: Aggregate<V, A, R>) -> Stream<(K, R)> {
        let (fold, result) = (aggregate.fold(), aggregate.result);
        if self.is_per_window() {
            return self.running("aggregate", fold, move |state| Ok(result(&state)));
        }
        // A union's windows may overtake each other, so each is gathered apart and added when it ends.
        match fold.merge.clone() {
            Some(merge) => self.cumulative(fold, result, move |total, part| match total {
                Some(total) => merge(total, part),
                empty => *empty = Some(part),
            }),
            None => self.cumulative(Fold::list(), result, move |total, values| {
                for value in values {
                    fold.gather(total, value);
                }
            }),
        }
    }

    /// The keys and values, each in the partition of its key.
    pub fn into_stream(self) -> Stream<(K, V)> {
        self.pairs.partition_by(|pair| pair.0.clone())
    }
}

impl<K: Key, V: Element> KeyedStream<K, V> {
    pub(super) fn of(pairs: Stream<(K, V)>) -> Self {
        Self { pairs, materialized: false }
    }

    fn is_per_window(&self) -> bool {
        self.pairs.job.is_per_window() && !self.materialized
    }

    fn running<A: Element, R: Element>(
        self,
        kind: &'static str,
        fold: Fold<V, A>,
        result: impl Fn(A) -> Result<R> + Send + Sync + 'static,
    ) -> Stream<(K, R)> {
        if self.is_per_window() {
            let gathering = Gathering::new(kind, fold, move |part| Ok((part.key, result(part.value)?)));
            return self
                .pairs
                .then(|flow, options| Fixed::of_source(&flow)?.gather(flow, gathering, options));
        }
        let result: Arc<dyn Fn(A) -> Result<R> + Send + Sync> = Arc::new(result);
        self.pairs.then(move |flow, options| {
            let (clock, rows) = (flow.rows.clock, flow.by_key()?);
            let step = KeyedStep {
                kind,
                detail: "running".into(),
                lifetime: StateRetention::Forever,
                needs: StepNeeds::default(),
                clock,
            };
            let running = move |_: &OperatorContext| {
                Ok(Running { fold: fold.clone(), result: result.clone(), key: PhantomData })
            };
            let mut flow = step.plan(rows, options, running)?;
            flow.rows.punctuation.clear();
            Ok(flow)
        })
    }

    fn cumulative<P: Element, A: Element, R: Element>(
        self,
        fold: Fold<V, P>,
        result: Arc<dyn Fn(&A) -> R + Send + Sync>,
        add: impl Fn(&mut Option<A>, P) + Send + Sync + 'static,
    ) -> Stream<(K, R)> {
        let finish = move |part: super::Windowed<K, P>, kept: &mut Vec<A>| {
            let mut total = kept.pop();
            add(&mut total, part.value);
            kept.extend(total);
            Ok((part.key, result(only(kept.iter().collect())?)))
        };
        let gathering = Gathering { kind: "aggregate", fold, finish: Arc::new(finish), keeps_totals: true };
        self.pairs.then(|flow, options| Fixed::of_source(&flow)?.gather(flow, gathering, options))
    }
}

pub(super) fn only<V>(mut list: Vec<V>) -> Result<V> {
    list.pop().ok_or_else(|| Error::internal("a key has no value"))
}

/// A step that keeps state by key.
pub(super) struct KeyedStep {
    pub kind: &'static str,
    pub detail: String,
    pub lifetime: StateRetention,
    pub needs: StepNeeds,
    /// Of its output.
    pub clock: Clock,
}

impl KeyedStep {
    pub fn plan<L: Logic>(
        self,
        rows: Rows,
        options: Options,
        logic: impl Fn(&OperatorContext) -> Result<L> + Send + Sync + 'static,
    ) -> Result<Flow<L::Output>> {
        let (layout, punctuation) = (Layout::plain(self.clock.is_timed()), Punctuation::default());
        let shape = format!("{} {} keeping {}", self.kind, self.detail, Kept::<L::Key, L::State>::shape());
        let own = punctuation.clone();
        let keyed = CustomOperatorSpec {
            name: options.name,
            detail: self.detail,
            state: Some((shape, self.lifetime)),
            needs: self.needs,
            ..CustomOperatorSpec::new(self.kind, layout.schema.clone(), move |site| {
                Ok(Keyed::new(logic(site)?, Outbox::new(layout.clone(), own.is_wanted())))
            })
        };
        Ok(Flow::plain(Rows {
            punctuation: vec![punctuation],
            ..rows.at(options.parallelism).step(keyed, self.clock)?
        }))
    }
}
