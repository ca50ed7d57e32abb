//! Named branches of one stream.

use super::flow::Flow;
use super::{Element, Stream};
use crate::api::Job;
use crate::{Error, Result, options};

/// The named branches of a stream, or the named outputs of an operator.
///
/// ```
/// let job = sakia::Job::new();
/// let numbers = job.iter(1..=6).split().when("even", |n| n % 2 == 0).when("large", |n| *n > 4);
/// let (even, large) = (numbers.with_stream("even").collect(), numbers.with_stream("large").collect());
/// job.run()?;
/// assert_eq!((even.take(), large.take()), (vec![2, 4, 6], vec![5, 6]));
/// # Ok::<(), sakia::Error>(())
/// ```
#[must_use = "a split does nothing until one of its branches reaches a sink"]
pub struct Split<T> {
    job: Job,
    /// Every element, whatever its branch.
    all: Result<Flow<T>>,
    branches: Vec<(String, Flow<T>)>,
}

impl<T: Element> Stream<T> {
    /// Starts a split, whose branches are added with [`Split::when`].
    pub fn split(self) -> Split<T> {
        Split::new(&self.job.clone(), self.flow().and_then(Flow::shared))
    }
}

impl<T: Element> Split<T> {
    /// Adds a branch of the elements that meet `predicate`. An element goes to every branch that it meets.
    pub fn when(
        self,
        name: impl Into<String>,
        predicate: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with_branch(name.into(), |all| {
            all.fused(
                "split",
                move |row, element, take| if predicate(&element) { take(row, element) } else { Ok(()) },
            )
        })
    }

    /// The branch of this name. An unknown name fails the job when it is built.
    pub fn with_stream(&self, name: &str) -> Stream<T> {
        let branch = self.all.clone().and_then(|_| {
            let branch = self.branches.iter().find(|branch| branch.0 == name).map(|branch| branch.1.clone());
            branch.ok_or_else(|| {
                options::unknown_name("stream", name, self.branches.iter().map(|branch| &*branch.0))
            })
        });
        let branch = branch.inspect_err(|mistake| self.job.refuse(mistake.clone()));
        Stream::planned(&self.job, Some(name.into()), branch)
    }

    pub(super) fn new(job: &Job, all: Result<Flow<T>>) -> Self {
        Self { job: job.clone(), all, branches: Vec::new() }
    }

    pub(super) fn with_branch(mut self, name: String, of: impl FnOnce(Flow<T>) -> Flow<T>) -> Self {
        if self.branches.iter().any(|branch| branch.0 == name) {
            self.job.refuse(Error::invalid(format!("two streams of one split are named '{name}'")));
        }
        self.branches.extend(self.all.clone().map(|all| (name, of(all))));
        self
    }
}
