//! Results by key and window.

use std::marker::PhantomData;

use super::flow::{Clock, Flow};
use super::gathering::{
    Fixed, Gathering, check_event_time, clock_of, combined, only_late, policy_rows, session_rows,
};
use super::keyed::{KeyedStep, only};
use super::{Aggregate, Element, Key, KeyedStream, Stream, Windowed};
use crate::api::Window;
use crate::api::window::{PolicyWindow, Rule, Shape};
use crate::operator::typed::combine::Slicing;
use crate::operator::typed::firings::Labels;
use crate::operator::typed::fold::Fold;
use crate::operator::typed::keyed::Tally;
use crate::operator::typed::rows::{MILLIS, TIME};
use crate::plan::logical::custom::CustomOperatorSpec;
use crate::plan::{StateRetention, StepNeeds};
use crate::{Error, Result};

/// A keyed stream in windows. Each of its results is one [`Windowed`] for each key and firing, and is
/// followed by a marker.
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
    shape: Result<Option<Shape>>,
}

impl<K: Key, V: Element> KeyedStream<K, V> {
    /// Gathers each key's values into windows.
    ///
    /// The expressions of a [`Policy`](crate::Policy) name the fields of the value, or the whole of it as
    /// `value`.
    pub fn window(self, window: Window) -> WindowedStream<K, V> {
        WindowedStream { pairs: self.pairs, shape: window.shape().map(Some) }
    }

    /// Gathers each key's values by the stream's [source windows](Stream::source_windows).
    pub fn in_source_windows(self) -> WindowedStream<K, V> {
        WindowedStream { pairs: self.pairs, shape: Ok(None) }
    }
}

impl<K: Key, V: Element> WindowedStream<K, V> {
    /// Reduces the values in arrival order.
    pub fn reduce(self, reduce: impl Fn(V, V) -> V + Send + Sync + 'static) -> Stream<Windowed<K, V>> {
        self.gather("window reduce", Fold::reducing(reduce), only)
    }

    /// Adds the values, in arrival order, to a copy of `initial`.
    pub fn fold<A: Element>(
        self,
        initial: A,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Stream<Windowed<K, A>> {
        self.gather("window fold", Aggregate::folding(initial, add), Ok)
    }

    /// Counts the values.
    pub fn count(self) -> Stream<Windowed<K, u64>> {
        let tally = match &self.shape {
            Ok(Some(Shape::Policy(window))) => match **window {
                PolicyWindow {
                    size: Rule::Count(size),
                    every: None,
                    eviction: None,
                    across_keys: false,
                    partial,
                    ..
                } => Some((size, partial)),
                _ => None,
            },
            _ => None,
        };
        let Some((size, partial)) = tally else { return self.gather("window count", Fold::count(), Ok) };
        self.pairs.then(move |flow, options| {
            let (detail, needs) = (format!("of {size} elements"), StepNeeds::default());
            let step = KeyedStep {
                kind: "window count",
                detail,
                lifetime: StateRetention::Forever,
                needs,
                clock: Clock::None,
            };
            let parts = combined(flow, Fold::count(), Slicing::ByClock, Clock::None)?;
            step.plan(parts, options, move |_| Ok(Tally { size, partial, key: PhantomData }))
        })
    }

    /// Computes an aggregate of your own.
    pub fn aggregate<A: Element, R: Element>(self, aggregate: Aggregate<V, A, R>) -> Stream<Windowed<K, R>> {
        self.gather("window aggregate", aggregate.fold(), move |state| Ok((aggregate.result)(&state)))
    }

    /// Lists the values in arrival order. This is how an input of an [`Operator`](crate::Operator) gets a
    /// window of its own.
    pub fn elements(self) -> Stream<Windowed<K, Vec<V>>> {
        self.gather("window elements", Fold::list(), Ok)
    }

    /// The keys and values that came too late for all their windows, allowed lateness included. It is for
    /// tumbling, hopping and cumulating windows of event time.
    pub fn late(&self) -> Stream<(K, V)> {
        let shape = self.shape.clone();
        self.pairs.clone().then(move |flow, options| {
            let window = shape?.ok_or_else(|| Error::invalid("no element is late for a source window"))?;
            let late = only_late(&window, TIME, &MILLIS)?;
            check_event_time(&flow)?;
            let (schema, name) = (flow.rows.schema(), options.name);
            let step = CustomOperatorSpec {
                name,
                needs: StepNeeds::WATERMARK,
                ..CustomOperatorSpec::new("late", schema, move |_| Ok(late.clone()))
            };
            Ok(Flow { rows: flow.rows.at(options.parallelism).step(step, Clock::Event)?, ..flow })
        })
    }

    pub(super) fn gather<A: Element, R: Element>(
        self,
        kind: &'static str,
        fold: Fold<V, A>,
        result: impl Fn(A) -> Result<R> + Send + Sync + 'static,
    ) -> Stream<Windowed<K, R>> {
        let gathering = Gathering::new(kind, fold, move |part| {
            let (gathered, window) = part.open();
            Ok(window.with(result(gathered)?))
        });
        self.pairs.then(move |flow, options| match self.shape? {
            None => Fixed::of_source(&flow)?.gather(flow, gathering, options),
            Some(Shape::Policy(window)) => {
                gathering.of_firings(policy_rows(flow, &window)?, Labels::Policy, options)
            }
            Some(Shape::Time(window)) if window.kind.is_session() => {
                gathering.of_firings(session_rows(flow, &window)?, Labels::Session, options)
            }
            Some(Shape::Time(window)) => {
                let (clock, lateness) = (clock_of(&flow, &window)?, window.allowed_lateness.as_millis());
                let lateness = i64::try_from(lateness).unwrap_or(i64::MAX);
                Fixed { kind: window.kind, clock, lateness }.gather(flow, gathering, options)
            }
        })
    }
}
