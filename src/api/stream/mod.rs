//! Streams of Rust values, and the closures that work on them.

mod chained;
mod context;
mod flow;
mod gathering;
mod grouping;
mod host;
mod join;
mod keyed;
mod operator;
mod sink;
mod source;
mod split;
mod table;
mod time;
mod timer_bounds;
mod windowed;

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use chained::ChainedJoin;
pub use context::{Context, Timer};
pub use keyed::{Aggregate, KeyedStream};
pub use operator::{Operator, OperatorBuilder};
pub use sink::{Collected, Sink};
pub use source::{Next, Source};
pub use split::Split;
pub use time::SourceWindow;
pub use windowed::WindowedStream;

pub use crate::operator::typed::codec::{Element, Key};
pub use crate::operator::typed::fold::Windowed;

use self::flow::{Flow, Options};
use super::Job;
use crate::operator::typed::rows::Take;
use crate::{Error, Result};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// What your own sources, operators and sinks return. An error fails the job with the step's name.
pub type Fallible<T = ()> = std::result::Result<T, AnyError>;

fn failure(error: impl Into<AnyError>) -> Error {
    error.into().downcast::<Error>().map_or_else(|other| Error::failed(other.to_string()), |ours| *ours)
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Rust values, which may never end.
///
/// Adjacent closures run as one loop, and values are serialized only between steps. Clone a stream to use
/// it twice: its source and its closures still run once. A mistake in the graph is kept by the [`Job`],
/// which then refuses to start.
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
    job: Job,
    /// Its last step's name, or its branch's.
    label: Option<String>,
    last: Mutex<Last<T>>,
}

type Make<T> = Box<dyn FnOnce(Options) -> Result<Flow<T>> + Send>;

/// A stream's last step is planned only once its name and parallelism can no longer change.
#[expect(clippy::large_enum_variant, reason = "there is one for each step of a job")]
enum Last<T> {
    Open(Options, Make<T>),
    Planned(Result<Flow<T>>),
}

impl<T> Last<T> {
    fn plan(self) -> Result<Flow<T>> {
        match self {
            Self::Open(options, make) => make(options),
            Self::Planned(flow) => flow,
        }
    }
}

impl<T: Element> Stream<T> {
    /// Names the last step. The name shows in plans, metrics and errors, and identifies the step's state.
    /// A named closure is the last of its loop.
    pub fn name(self, name: impl Into<String>) -> Self {
        let label = Some(name.into());
        Self { label: label.clone(), ..self.with_options(|options| options.name = label) }
    }

    /// Sets the number of partitions of the last step, and of those after it until it is set again.
    pub fn parallelism(self, partitions: usize) -> Self {
        self.with_options(|options| options.parallelism = Some(partitions))
    }

    /// Replaces each element.
    pub fn map<U: Element>(self, f: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.fuse("map", move |row, element, take| take(row, f(element)))
    }

    /// As [`map`](Self::map). An error fails the job.
    pub fn try_map<U: Element, E: Into<AnyError>>(
        self,
        f: impl Fn(T) -> std::result::Result<U, E> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.fuse("map", move |row, element, take| take(row, f(element).map_err(failure)?))
    }

    /// Keeps the elements that meet `keep`.
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.try_filter(move |element| Ok::<_, AnyError>(keep(element)))
    }

    /// As [`filter`](Self::filter). An error fails the job.
    pub fn try_filter<E: Into<AnyError>>(
        self,
        keep: impl Fn(&T) -> std::result::Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        self.fuse("filter", move |row, element, take| match keep(&element).map_err(failure)? {
            true => take(row, element),
            false => Ok(()),
        })
    }

    /// Replaces each element with any number.
    pub fn flat_map<I: IntoIterator<Item: Element>>(
        self,
        f: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.try_flat_map(move |element| Ok::<_, AnyError>(f(element)))
    }

    /// As [`flat_map`](Self::flat_map). An error fails the job.
    pub fn try_flat_map<I: IntoIterator<Item: Element>, E: Into<AnyError>>(
        self,
        f: impl Fn(T) -> std::result::Result<I, E> + Send + Sync + 'static,
    ) -> Stream<I::Item> {
        self.fuse("flat_map", move |row, element, take| {
            f(element).map_err(failure)?.into_iter().try_for_each(|given| take(row, given))
        })
    }

    /// The elements of both streams. Their source windows pair up, the first with the first.
    pub fn union(self, other: Self) -> Self {
        self.union_all(vec![other], Vec::new())
    }

    /// So many consumers of this stream at once.
    pub fn clones(self, count: usize) -> Vec<Self> {
        vec![self; count]
    }
}

impl<T: Element> Stream<T> {
    fn open(job: &Job, make: impl FnOnce(Options) -> Result<Flow<T>> + Send + 'static) -> Self {
        Self {
            job: job.clone(),
            label: None,
            last: Mutex::new(Last::Open(Options::default(), Box::new(make))),
        }
    }

    fn planned(job: &Job, label: Option<String>, flow: Result<Flow<T>>) -> Self {
        Self { job: job.clone(), label, last: Mutex::new(Last::Planned(flow)) }
    }

    /// Plans its last step. The job keeps any mistake, even if nothing comes to read this stream.
    fn flow(self) -> Result<Flow<T>> {
        let last = self.last.into_inner().unwrap_or_else(PoisonError::into_inner);
        last.plan().inspect_err(|mistake| self.job.refuse(mistake.clone()))
    }

    fn flow_in(self, job: &Job) -> Result<Flow<T>> {
        job.check_same(&self.job).and_then(|()| self.flow())
    }

    fn then<U: Element>(
        self,
        step: impl FnOnce(Flow<T>, Options) -> Result<Flow<U>> + Send + 'static,
    ) -> Stream<U> {
        let (job, flow) = (self.job.clone(), self.flow());
        Stream::open(&job, move |options| step(flow?, options))
    }

    fn fuse<U: Element>(
        self,
        what: &'static str,
        closure: impl Fn(usize, T, Take<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.then(move |flow, options| {
            let flow = flow.at(options.parallelism)?.fused(what, closure);
            if options.name.is_some() { flow.encode(options.name) } else { Ok(flow) }
        })
    }

    /// Adds a closure that is part of the last step, which a name or a parallelism still goes to.
    fn expanded<U: Element>(
        self,
        what: &'static str,
        closure: impl Fn(usize, T, Take<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        match self.last.into_inner().unwrap_or_else(PoisonError::into_inner) {
            Last::Open(_, make) => {
                Stream::open(&self.job, move |options| Ok(make(options)?.fused(what, closure)))
            }
            Last::Planned(flow) => Self::planned(&self.job, None, flow).fuse(what, closure),
        }
    }

    fn with_options(self, change: impl FnOnce(&mut Options)) -> Self {
        let Self { job, label, last } = self;
        match last.into_inner().unwrap_or_else(PoisonError::into_inner) {
            Last::Open(mut options, make) => {
                change(&mut options);
                Self { job, label, last: Mutex::new(Last::Open(options, make)) }
            }
            // Another consumer shares the last step, so this one gets a step of its own.
            Last::Planned(flow) => {
                Self { label, ..Self::planned(&job, None, flow).map(|same| same) }.with_options(change)
            }
        }
    }

    /// See [`Definition::input_roles`](crate::plan::logical::custom::Definition::input_roles) for `roles`.
    fn union_all(self, others: Vec<Self>, roles: Vec<String>) -> Self {
        let others: Result<Vec<_>> = others.into_iter().map(|other| other.flow_in(&self.job)).collect();
        self.then(|first, options| first.union(others?, roles, options))
    }
}

impl<T: Element> Clone for Stream<T> {
    fn clone(&self) -> Self {
        let mut last = locked(&self.last);
        let taken = std::mem::replace(&mut *last, Last::Planned(Err(Error::internal("a stream was lost"))));
        let flow = taken.plan().and_then(Flow::shared);
        *last = Last::Planned(flow.clone());
        Self::planned(&self.job, self.label.clone(), flow)
    }
}

impl<T> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("of", &std::any::type_name::<T>()).finish_non_exhaustive()
    }
}
