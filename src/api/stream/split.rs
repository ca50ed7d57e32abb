//! Splits a stream into named branches.

use super::handle::Stream;
use super::logical::LogicalStream;
use crate::api::Job;
use crate::operator::typed::element::Element;
use crate::{Error, Result, options};

/// The named branches of a stream, or the named outputs of an operator.
///
/// ```
/// let job = sakia::Job::new();
/// let numbers = job.iter(1..=6).split().when("even", |n| n % 2 == 0).when("large", |n| *n > 4);
/// let even = numbers.with_stream("even").collect();
/// let large = numbers.with_stream("large").collect();
/// job.run()?;
/// assert_eq!(even.take(), [2, 4, 6]);
/// assert_eq!(large.take(), [5, 6]);
/// # Ok::<(), sakia::Error>(())
/// ```
#[must_use = "a split does nothing until one of its branches reaches a sink"]
pub struct Split<T> {
    job: Job,
    /// The stream that the branches select from.
    input: Result<LogicalStream<T>>,
    branches: Vec<SplitBranch<T>>,
}

/// One branch of a [`Split`], and the stream of its elements.
struct SplitBranch<T> {
    name: String,
    stream: LogicalStream<T>,
}

impl<T: Element> Stream<T> {
    /// Starts a split. Add its branches with [`Split::when`].
    pub fn split(self) -> Split<T> {
        let job = self.job.clone();
        Split::new(&job, self.into_logical().and_then(LogicalStream::run_pending_closures))
    }
}

impl<T: Element> Split<T> {
    /// Adds a branch with the elements for which `predicate` returns true. An element can be in several branches.
    pub fn when(
        self,
        name: impl Into<String>,
        predicate: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with_branch(name.into(), |input| {
            input.fuse(
                "split",
                move |row, element, collect| {
                    if predicate(&element) { collect(row, element) } else { Ok(()) }
                },
            )
        })
    }

    /// Returns the branch with this name. If there is none, the job fails to start.
    pub fn with_stream(&self, name: &str) -> Stream<T> {
        let stream = self.find_branch(name).inspect_err(|error| self.job.record_error(error.clone()));
        Stream::planned(&self.job, Some(name.into()), stream)
    }

    pub(super) fn new(job: &Job, input: Result<LogicalStream<T>>) -> Self {
        Self { job: job.clone(), input, branches: Vec::new() }
    }

    /// Adds a branch, which `select` derives from the input.
    pub(super) fn with_branch(
        mut self,
        name: String,
        select: impl FnOnce(LogicalStream<T>) -> LogicalStream<T>,
    ) -> Self {
        if self.branches.iter().any(|branch| branch.name == name) {
            self.job.record_error(Error::invalid(format!("two streams of one split are named '{name}'")));
        }
        if let Ok(input) = &self.input {
            self.branches.push(SplitBranch { name, stream: select(input.clone()) });
        }
        self
    }

    fn find_branch(&self, name: &str) -> Result<LogicalStream<T>> {
        if let Err(error) = &self.input {
            return Err(error.clone());
        }
        match self.branches.iter().find(|branch| branch.name == name) {
            Some(branch) => Ok(branch.stream.clone()),
            None => {
                let known_names = self.branches.iter().map(|branch| branch.name.as_str());
                Err(options::unknown_name("stream", name, known_names))
            }
        }
    }
}
