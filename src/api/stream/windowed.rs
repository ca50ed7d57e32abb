//! Keyed streams in windows, and the results for each key and window.

use std::marker::PhantomData;

use super::handle::Stream;
use super::keyed::{Aggregate, KeyedStream, fold_from, reduced_value};
use super::keyed_step::KeyedStep;
use super::logical::LogicalStream;
use super::planned_rows::StreamTime;
use super::window_plan::{
    FixedWindows, WindowAggregation, late_row_filter, plan_combiner, require_event_time,
};
use crate::api::Window;
use crate::api::window_definition::WindowDefinition;
use crate::operator::typed::combine::Slicing;
use crate::operator::typed::count_windows::CountWindowCounter;
use crate::operator::typed::element::{Element, Key};
use crate::operator::typed::fold::{Fold, Windowed};
use crate::operator::typed::rows::{TIME_COLUMN, TIME_TYPE};
use crate::plan::logical::custom::CustomOperatorSpec;
use crate::plan::{StateRetention, StepNeeds};
use crate::{Error, Result};

/// A keyed stream whose values are grouped into windows. Each aggregate emits one [`Windowed`] for each key each
/// time that a window fires, followed by a marker.
///
/// ```
/// use sakia::{Job, Window, seconds};
///
/// let job = Job::new();
/// let sums = job
///     .iter([(1_000, 5), (2_000, 7), (61_000, 1)])
///     .event_time(|(time, _)| *time, seconds(5))
///     .key_by_with(|_| (), |(_, amount)| amount)
///     .window(Window::tumbling(seconds(60)))
///     .reduce(|a, b| a + b)
///     .map(|sum| (sum.start, sum.value))
///     .collect();
/// job.run()?;
/// assert_eq!(sums.take(), [(Some(0), 12), (Some(60_000), 1)]);
/// # Ok::<(), sakia::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a stream does nothing until it reaches a sink"]
pub struct WindowedStream<K: Key, V: Element> {
    pairs: Stream<(K, V)>,
    /// `None` stands for the stream's source windows.
    window: Result<Option<WindowDefinition>>,
}

impl<K: Key, V: Element> KeyedStream<K, V> {
    /// Groups each key's values into windows.
    ///
    /// The expressions of a [`Policy`](crate::Policy) refer to the fields of the value by name, or to the whole
    /// value as `value`.
    pub fn window(self, window: Window) -> WindowedStream<K, V> {
        WindowedStream { pairs: self.pairs, window: window.definition().map(Some) }
    }

    /// Groups each key's values by the stream's [source windows](Stream::source_windows).
    pub fn in_source_windows(self) -> WindowedStream<K, V> {
        WindowedStream { pairs: self.pairs, window: Ok(None) }
    }
}

impl<K: Key, V: Element> WindowedStream<K, V> {
    /// Reduces the values of each window, in arrival order.
    pub fn reduce(self, reduce: impl Fn(V, V) -> V + Send + Sync + 'static) -> Stream<Windowed<K, V>> {
        self.fold_windows("window reduce", Fold::reduce(reduce), reduced_value)
    }

    /// Adds the values of each window, in arrival order, to a copy of `initial`.
    pub fn fold<A: Element>(
        self,
        initial: A,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Stream<Windowed<K, A>> {
        self.fold_windows("window fold", fold_from(initial, add), Ok)
    }

    /// Counts the values of each window.
    pub fn count(self) -> Stream<Windowed<K, u64>> {
        if let Ok(Some(WindowDefinition::Policy(window))) = &self.window
            && let Some(window_size) = window.plain_tumbling_count()
        {
            let emits_partial = window.emits_partial;
            return self.count_without_storing(window_size, emits_partial);
        }
        self.fold_windows("window count", Fold::count(), Ok)
    }

    /// Computes your own aggregate over the values of each window.
    pub fn aggregate<A: Element, R: Element>(self, aggregate: Aggregate<V, A, R>) -> Stream<Windowed<K, R>> {
        let fold = aggregate.to_fold();
        self.fold_windows("window aggregate", fold, move |accumulator| Ok((aggregate.result)(&accumulator)))
    }

    /// Collects the values of each window into a list, in arrival order. Use it to give one input of an
    /// [`Operator`](crate::Operator) its own window.
    pub fn elements(self) -> Stream<Windowed<K, Vec<V>>> {
        self.fold_windows("window elements", Fold::list(), Ok)
    }

    /// The keys and values that arrived too late for all their windows, even with the allowed lateness. The
    /// windows must be tumbling, hopping or cumulating windows of event time.
    pub fn late(&self) -> Stream<(K, V)> {
        let window = self.window.clone();
        self.pairs.clone().add_step(move |input, options| {
            let window = window?.ok_or_else(|| Error::invalid("no element is late for a source window"))?;
            let filter = late_row_filter(&window, TIME_COLUMN, &TIME_TYPE)?;
            require_event_time(input.rows.time)?;
            let mut spec = CustomOperatorSpec::new("late", input.rows.schema(), move |_| Ok(filter.clone()));
            spec.name = options.name;
            spec.needs = StepNeeds::WATERMARK;
            let rows = input.rows.with_parallelism(options.parallelism).add_step(spec, StreamTime::Event)?;
            Ok(LogicalStream { rows, ..input })
        })
    }

    /// Folds the values of each key and window, and emits the `result` of the accumulator. Plans show the step as
    /// `kind`.
    pub(super) fn fold_windows<A: Element, R: Element>(
        self,
        kind: &'static str,
        fold: Fold<V, A>,
        result: impl Fn(A) -> Result<R> + Send + Sync + 'static,
    ) -> Stream<Windowed<K, R>> {
        let aggregation = WindowAggregation::new(kind, fold, move |windowed| {
            let (accumulator, window) = windowed.split_value();
            Ok(window.with_value(result(accumulator)?))
        });
        self.pairs.add_step(move |input, options| match self.window? {
            None => FixedWindows::source_windows(input.rows.time)?.plan(input, aggregation, options),
            Some(WindowDefinition::Policy(window)) => {
                aggregation.plan_policy_windows(input, &window, options)
            }
            Some(WindowDefinition::Time(window)) if window.kind.is_session() => {
                aggregation.plan_sessions(input, &window, options)
            }
            Some(WindowDefinition::Time(window)) => {
                FixedWindows::new(input.rows.time, &window)?.plan(input, aggregation, options)
            }
        })
    }

    /// Counts tumbling count windows from counts that are taken before the exchange, so no value is stored.
    fn count_without_storing(self, window_size: u64, emits_partial: bool) -> Stream<Windowed<K, u64>> {
        self.pairs.add_step(move |input, options| {
            let step = KeyedStep {
                kind: "window count",
                detail: format!("of {window_size} elements"),
                retention: StateRetention::Forever,
                needs: StepNeeds::default(),
                output_time: StreamTime::None,
            };
            let partial_counts =
                plan_combiner(input, Fold::count(), Slicing::ProcessingTime, StreamTime::None)?;
            step.plan(partial_counts, options, move |_| {
                Ok(CountWindowCounter { window_size, emits_partial, key_type: PhantomData })
            })
        })
    }
}
