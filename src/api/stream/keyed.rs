//! Keyed streams, and their running aggregates.

use std::marker::PhantomData;
use std::sync::Arc;

use super::handle::Stream;
use super::keyed_step::KeyedStep;
use super::window_plan::{FixedWindows, WindowAggregation};
use crate::operator::typed::codec::key_validator;
use crate::operator::typed::element::{Element, Key};
use crate::operator::typed::fold::{AddFn, Fold, Windowed};
use crate::operator::typed::running::RunningFold;
use crate::plan::{StateRetention, StepNeeds};
use crate::{Error, Result};

/// A stream of values that each have a key. The values of one key reach the next step in arrival order.
///
/// Its aggregates are running ones. In [per-window mode](crate::Job::per_window), each of them instead emits one
/// pair for each key and [source window](Stream::source_windows), and then forgets the key.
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
    /// The keys and values, which are not partitioned by key yet.
    pub(super) pairs: Stream<(K, V)>,
    /// Whether the next aggregate is a running one even in per-window mode.
    materialized: bool,
}

/// An aggregate function that you define. It adds values of type `V` to an accumulator of type `A`, from which it
/// computes a result of type `R`.
///
/// ```
/// let mean = sakia::Aggregate::new(
///     || (0.0, 0_u64),
///     |(sum, count), value: f64| {
///         *sum += value;
///         *count += 1;
///     },
///     |(sum, count)| sum / *count as f64,
/// )
/// .merge(|(sum, count), (other_sum, other_count)| {
///     *sum += other_sum;
///     *count += other_count;
/// });
/// ```
pub struct Aggregate<V, A, R> {
    create: Arc<dyn Fn() -> A + Send + Sync>,
    add: AddFn<A, V>,
    merge: Option<AddFn<A, A>>,
    pub(super) result: Arc<dyn Fn(&A) -> R + Send + Sync>,
}

impl<V: Element, A: Element, R: Element> Aggregate<V, A, R> {
    /// `create` returns an empty accumulator, `add` is called for each value in arrival order, and `result`
    /// computes the result from the accumulator.
    pub fn new(
        create: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
        result: impl Fn(&A) -> R + Send + Sync + 'static,
    ) -> Self {
        Self { create: Arc::new(create), add: Arc::new(add), merge: None, result: Arc::new(result) }
    }

    /// Allows values to be pre-aggregated before the exchange, which is much faster. `merge` gets an accumulator
    /// and the accumulator of some later values. It must have the same effect as adding those values.
    pub fn merge(self, merge: impl Fn(&mut A, A) + Send + Sync + 'static) -> Self {
        Self { merge: Some(Arc::new(merge)), ..self }
    }

    pub(super) fn to_fold(&self) -> Fold<V, A> {
        let create = self.create.clone();
        let add = self.add.clone();
        let init = move |value| {
            let mut accumulator = create();
            add(&mut accumulator, value);
            accumulator
        };
        Fold { init: Arc::new(init), add: self.add.clone(), merge: self.merge.clone(), is_commutative: false }
    }
}

/// The fold that adds values to a copy of `initial`.
pub(super) fn fold_from<V: Element, A: Element>(
    initial: A,
    add: impl Fn(&mut A, V) + Send + Sync + 'static,
) -> Fold<V, A> {
    Aggregate::new(move || initial.clone(), add, A::clone).to_fold()
}

/// The one value in the accumulator of [`Fold::reduce`].
pub(super) fn reduced_value<V>(mut accumulator: Vec<V>) -> Result<V> {
    accumulator.pop().ok_or_else(no_value_error)
}

fn no_value_error() -> Error {
    Error::internal("a key has no value")
}

impl<T: Element> Stream<T> {
    /// Keys the stream by the result of `key`.
    pub fn key_by<K: Key>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> KeyedStream<K, T> {
        self.key_by_with(key, |element| element)
    }

    /// Keys the stream by the result of `key`, and replaces each element with the result of `value`.
    pub fn key_by_with<K: Key, V: Element>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        value: impl Fn(T) -> V + Send + Sync + 'static,
    ) -> KeyedStream<K, V> {
        let validator = key_validator::<K>();
        KeyedStream::new(self.add_closure("key_by", move |row, element, collect| {
            let key = key(&element);
            if let Some(validate) = validator {
                validate(&key)?;
            }
            collect(row, (key, value(element)))
        }))
    }
}

impl<K: Key, V: Element> KeyedStream<K, V> {
    /// Makes the next aggregate a running one, even if the job is in per-window mode.
    pub fn materialize(self) -> Self {
        Self { materialized: true, ..self }
    }

    /// For each element, emits its key and the reduction of that key's values so far.
    pub fn reduce(self, reduce: impl Fn(V, V) -> V + Send + Sync + 'static) -> Stream<(K, V)> {
        self.fold_by_key("reduce", Fold::reduce(reduce), reduced_value)
    }

    /// For each element, emits its key and the result of adding that key's values so far to a copy of `initial`.
    pub fn fold<A: Element>(
        self,
        initial: A,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Stream<(K, A)> {
        self.fold_by_key("fold", fold_from(initial, add), Ok)
    }

    /// For each element, emits its key and the number of that key's elements so far.
    pub fn count(self) -> Stream<(K, u64)> {
        self.fold_by_key("count", Fold::count(), Ok)
    }

    /// At the end of each source window, emits each key that occurred in the window, with the result over all of
    /// that key's values so far.
    pub fn aggregate<A: Element, R: Element>(self, aggregate: Aggregate<V, A, R>) -> Stream<(K, R)> {
        let fold = aggregate.to_fold();
        let result = aggregate.result;
        if self.is_per_window() {
            return self.fold_by_key("aggregate", fold, move |accumulator| Ok(result(&accumulator)));
        }
        // The windows of a union's inputs may overtake each other. So each window is accumulated separately, and is
        // added to the total when it ends.
        match fold.merge.clone() {
            Some(merge) => self.total_over_source_windows(fold, result, move |total, partial| match total {
                Some(total) => merge(total, partial),
                None => *total = Some(partial),
            }),
            None => self.total_over_source_windows(Fold::list(), result, move |total, values| {
                for value in values {
                    fold.accumulate(total, value);
                }
            }),
        }
    }

    /// The pairs of keys and values as a plain stream, partitioned by key.
    pub fn into_stream(self) -> Stream<(K, V)> {
        self.pairs.partition_by(|(key, _)| key.clone())
    }
}

impl<K: Key, V: Element> KeyedStream<K, V> {
    pub(super) fn new(pairs: Stream<(K, V)>) -> Self {
        Self { pairs, materialized: false }
    }

    fn is_per_window(&self) -> bool {
        self.pairs.job.is_per_window() && !self.materialized
    }

    /// Adds a running fold, or in per-window mode a fold of each source window. Plans show the step as `kind`.
    fn fold_by_key<A: Element, R: Element>(
        self,
        kind: &'static str,
        fold: Fold<V, A>,
        result: impl Fn(A) -> Result<R> + Send + Sync + 'static,
    ) -> Stream<(K, R)> {
        if self.is_per_window() {
            let aggregation =
                WindowAggregation::new(kind, fold, move |window| Ok((window.key, result(window.value)?)));
            return self.aggregate_source_windows(aggregation);
        }
        let result: Arc<dyn Fn(A) -> Result<R> + Send + Sync> = Arc::new(result);
        self.pairs.add_step(move |input, options| {
            let step = KeyedStep {
                kind,
                detail: "running".into(),
                retention: StateRetention::Forever,
                needs: StepNeeds::default(),
                output_time: input.rows.time,
            };
            let mut output = step.plan(input.partition_by_key()?, options, move |_| {
                Ok(RunningFold { fold: fold.clone(), result: result.clone(), key_type: PhantomData })
            })?;
            // A running fold emits no markers.
            output.rows.marker_switches.clear();
            Ok(output)
        })
    }

    /// Folds each source window into a `P`. When the window ends, adds that to the key's total, and emits the result
    /// of the total.
    fn total_over_source_windows<P: Element, A: Element, R: Element>(
        self,
        fold: Fold<V, P>,
        result: Arc<dyn Fn(&A) -> R + Send + Sync>,
        add_to_total: impl Fn(&mut Option<A>, P) + Send + Sync + 'static,
    ) -> Stream<(K, R)> {
        let update_total = move |window: Windowed<K, P>, stored_total: &mut Vec<A>| {
            let mut total = stored_total.pop();
            add_to_total(&mut total, window.value);
            let total = total.ok_or_else(no_value_error)?;
            let result = result(&total);
            stored_total.push(total);
            Ok((window.key, result))
        };
        self.aggregate_source_windows(WindowAggregation {
            kind: "aggregate",
            fold,
            result: Arc::new(update_total),
            retention: StateRetention::Forever,
        })
    }

    fn aggregate_source_windows<A: Element, C: Element, O: Element>(
        self,
        aggregation: WindowAggregation<K, V, A, C, O>,
    ) -> Stream<O> {
        self.pairs.add_step(|input, options| {
            FixedWindows::source_windows(input.rows.time)?.plan(input, aggregation, options)
        })
    }
}
