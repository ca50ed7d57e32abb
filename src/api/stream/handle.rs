//! [`Stream`], the handle on a stream of Rust values, with the steps that process one element at a time.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};

use parking_lot::Mutex;

use super::logical::LogicalStream;
use super::planned_rows::StepOptions;
use crate::api::Job;
use crate::api::fallible::{AnyError, user_error};
use crate::operator::typed::element::Element;
use crate::operator::typed::pipeline::Collector;
use crate::{Error, Result};

/// A stream of Rust values, which may be unbounded.
///
/// Adjacent closures are fused into one loop, and values are serialized only between steps. Clone a stream to
/// consume it twice: its source and its closures still run once. If a call builds an invalid graph, the [`Job`]
/// records the error and returns it when it is started.
///
/// ```
/// use sakia::{Job, Window};
///
/// let job = Job::new();
/// let counts = job
///     .iter(["to be or", "not to be"].map(String::from))
///     .flat_map(|line| line.split(' ').map(String::from).collect::<Vec<_>>())
///     .key_by(|word| word.clone())
///     .window(Window::tumbling_count(2).partial(false))
///     .count()
///     .map(|counted| counted.key)
///     .collect();
/// job.run()?;
///
/// let mut twice = counts.take();
/// twice.sort();
/// assert_eq!(twice, ["be", "to"]);
/// # Ok::<(), sakia::Error>(())
/// ```
#[must_use = "a stream does nothing until it reaches a sink"]
pub struct Stream<T> {
    pub(super) job: Job,
    /// The name of the last step, or of the branch of a split.
    pub(super) label: Option<String>,
    /// The lock lets `clone`, which has only `&self`, plan a pending step so that both streams share it.
    last_step: Mutex<LastStep<T>>,
}

// `parking_lot`'s mutex is not unwind safe, but users may rely on `Stream` being so.
impl<T> UnwindSafe for Stream<T> {}
impl<T> RefUnwindSafe for Stream<T> {}

/// Plans a step, once its options are final.
type StepPlanner<T> = Box<dyn FnOnce(StepOptions) -> Result<LogicalStream<T>> + Send>;

/// The last step of a stream. It is planned only when its name and parallelism can no longer change.
#[expect(clippy::large_enum_variant, reason = "there is one for each step of a job")]
enum LastStep<T> {
    Pending(StepOptions, StepPlanner<T>),
    Planned(Result<LogicalStream<T>>),
}

impl<T> LastStep<T> {
    fn plan(self) -> Result<LogicalStream<T>> {
        match self {
            Self::Pending(options, planner) => planner(options),
            Self::Planned(stream) => stream,
        }
    }
}

impl<T: Element> Stream<T> {
    /// Names the last step. The name appears in plans, metrics and errors, and identifies the step's state in
    /// checkpoints. A named closure is not fused with the closures after it.
    pub fn name(self, name: impl Into<String>) -> Self {
        let label = Some(name.into());
        Self { label: label.clone(), ..self.with_options(|options| options.name = label) }
    }

    /// Sets the number of partitions of the last step, and of the following steps until it is set again.
    pub fn parallelism(self, partitions: usize) -> Self {
        self.with_options(|options| options.parallelism = Some(partitions))
    }

    /// Replaces each element with the result of `f`.
    pub fn map<U: Element>(self, f: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.add_closure("map", move |row, element, collect| collect(row, f(element)))
    }

    /// Like [`map`](Self::map), for a function that can fail. An error fails the job.
    pub fn try_map<U: Element, E: Into<AnyError>>(
        self,
        f: impl Fn(T) -> std::result::Result<U, E> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.add_closure("map", move |row, element, collect| collect(row, f(element).map_err(user_error)?))
    }

    /// Keeps the elements for which `keep` returns true.
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.try_filter(move |element| Ok::<_, AnyError>(keep(element)))
    }

    /// Like [`filter`](Self::filter), for a predicate that can fail. An error fails the job.
    pub fn try_filter<E: Into<AnyError>>(
        self,
        keep: impl Fn(&T) -> std::result::Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        self.add_closure("filter", move |row, element, collect| {
            if keep(&element).map_err(user_error)? { collect(row, element) } else { Ok(()) }
        })
    }

    /// Replaces each element with the zero or more elements that `f` returns.
    pub fn flat_map<I: IntoIterator<Item: Element>>(
        self,
        f: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.try_flat_map(move |element| Ok::<_, AnyError>(f(element)))
    }

    /// Like [`flat_map`](Self::flat_map), for a function that can fail. An error fails the job.
    pub fn try_flat_map<I: IntoIterator<Item: Element>, E: Into<AnyError>>(
        self,
        f: impl Fn(T) -> std::result::Result<I, E> + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.add_closure("flat_map", move |row, element, collect| {
            for result in f(element).map_err(user_error)? {
                collect(row, result)?;
            }
            Ok(())
        })
    }

    /// Merges two streams into one. If they were cut into numbered windows by [`source_windows`](Self::source_windows),
    /// the windows with the same number become one window.
    pub fn union(self, other: Self) -> Self {
        self.union_all(vec![other], Vec::new())
    }

    /// Returns `count` clones of this stream, one for each consumer.
    pub fn clones(self, count: usize) -> Vec<Self> {
        vec![self; count]
    }
}

impl<T: Element> Stream<T> {
    /// A stream whose last step `planner` will plan, once the step's options are final.
    pub(super) fn pending(
        job: &Job,
        planner: impl FnOnce(StepOptions) -> Result<LogicalStream<T>> + Send + 'static,
    ) -> Self {
        let last_step = LastStep::Pending(StepOptions::default(), Box::new(planner));
        Self { job: job.clone(), label: None, last_step: Mutex::new(last_step) }
    }

    /// A stream whose steps are all planned.
    pub(super) fn planned(job: &Job, label: Option<String>, stream: Result<LogicalStream<T>>) -> Self {
        Self { job: job.clone(), label, last_step: Mutex::new(LastStep::Planned(stream)) }
    }

    /// Plans the last step. The job records any error, so that it fails even if nothing consumes this stream.
    pub(super) fn into_logical(self) -> Result<LogicalStream<T>> {
        self.last_step.into_inner().plan().inspect_err(|error| self.job.record_error(error.clone()))
    }

    /// Like [`Self::into_logical`], but fails if this stream does not belong to `job`.
    pub(super) fn into_input_of(self, job: &Job) -> Result<LogicalStream<T>> {
        job.check_same(&self.job)?;
        self.into_logical()
    }

    /// Adds a step, which `planner` will plan from its input and its options.
    pub(super) fn add_step<U: Element>(
        self,
        planner: impl FnOnce(LogicalStream<T>, StepOptions) -> Result<LogicalStream<U>> + Send + 'static,
    ) -> Stream<U> {
        let job = self.job.clone();
        let input = self.into_logical();
        Stream::pending(&job, move |options| planner(input?, options))
    }

    /// Adds a closure, which is fused with its neighbours unless it is given a name. Plans show it as `kind`.
    ///
    /// `closure` takes the index of an input row and its element. It passes each result on with that index.
    pub(super) fn add_closure<U: Element>(
        self,
        kind: &'static str,
        closure: impl Fn(usize, T, Collector<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.add_step(move |input, options| {
            input.with_parallelism(options.parallelism)?.fuse(kind, closure).end_step_if_named(options.name)
        })
    }

    /// Appends a closure to the last step, so that a later `name` or `parallelism` still applies to that step.
    pub(super) fn extend_last_step<U: Element>(
        self,
        kind: &'static str,
        closure: impl Fn(usize, T, Collector<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        match self.last_step.into_inner() {
            LastStep::Pending(_, planner) => {
                Stream::pending(&self.job, move |options| Ok(planner(options)?.fuse(kind, closure)))
            }
            LastStep::Planned(stream) => Self::planned(&self.job, None, stream).add_closure(kind, closure),
        }
    }

    /// Changes the options of the last step.
    pub(super) fn with_options(self, change: impl FnOnce(&mut StepOptions)) -> Self {
        let Self { job, label, last_step } = self;
        match last_step.into_inner() {
            LastStep::Pending(mut options, planner) => {
                change(&mut options);
                Self { job, label, last_step: Mutex::new(LastStep::Pending(options, planner)) }
            }
            // Another consumer shares the last step, so the options go to a new step that does nothing.
            LastStep::Planned(stream) => {
                let identity = Self::planned(&job, None, stream).map(|element| element);
                Self { label, ..identity }.with_options(change)
            }
        }
    }

    /// Merges this stream with `others`. `input_roles` is empty, or says what each input is to the stateful steps that
    /// follow, such as the side of a join.
    pub(super) fn union_all(self, others: Vec<Self>, input_roles: Vec<String>) -> Self {
        let others: Result<Vec<_>> = others.into_iter().map(|other| other.into_input_of(&self.job)).collect();
        self.add_step(|first, options| first.union(others?, input_roles, options))
    }
}

impl<T: Element> Clone for Stream<T> {
    fn clone(&self) -> Self {
        let mut last_step = self.last_step.lock();
        let placeholder = LastStep::Planned(Err(Error::internal("a stream was lost")));
        let taken = std::mem::replace(&mut *last_step, placeholder);
        let shared = taken.plan().and_then(LogicalStream::run_pending_closures);
        *last_step = LastStep::Planned(shared.clone());
        Self::planned(&self.job, self.label.clone(), shared)
    }
}

impl<T> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("of", &std::any::type_name::<T>()).finish_non_exhaustive()
    }
}
