//! The steps of a planned job, and the edges between them.

use std::ops::BitOr;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::TimeUnit;

use super::Table;
use crate::Result;
use crate::connector::{Request, Sink};
use crate::operator::Operator;
use crate::operator::project::Formula;
use crate::state::checkpoint::Fingerprint;

/// An index into a plan's steps.
pub type StepId = usize;

pub struct Step {
    /// Such as `window aggregate 1`. No two steps of a job share it.
    pub name: String,
    pub inputs: Vec<Edge>,
    pub parallelism: usize,
    /// Whether the rows that it gives are a changelog.
    pub updating: bool,
    pub work: Work,
    /// What it computes. Each source, stateful step and sink has one if the job has checkpoints.
    pub fingerprint: Option<Fingerprint>,
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub from: StepId,
    pub routing: Routing,
}

/// Which partition of a step gets a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Routing {
    /// The one that made it.
    Forward,
    /// The one that owns the key in these columns. With none, the step has one partition.
    Key(Vec<usize>),
    /// Each partition in turn.
    Even,
    /// Every partition.
    Broadcast,
    /// The one whose number, modulo the parallelism, is in this `UInt32` column.
    Direct(usize),
}

pub enum Work {
    Read(Box<Reading>),
    Compute(Recipe),
    Write(Arc<dyn Sink>),
}

/// How a table is read.
pub struct Reading {
    pub table: Arc<Table>,
    pub request: Request,
    pub timing: Option<Timing>,
    /// What the steps downstream need, all together.
    pub needs: Needs,
    /// No other table is read until this one has ended.
    pub first: bool,
}

/// A table's event time, as expressions over the columns that are read.
pub struct Timing {
    pub column: String,
    pub time: Formula,
    pub unit: TimeUnit,
    /// The watermark is this many ticks after the value of this expression, or of the time itself.
    pub watermark: (Option<Formula>, i64),
    pub max_jump: Option<Duration>,
    pub skips_nulls: bool,
}

type Build = dyn Fn(usize) -> Result<Box<dyn Operator>> + Send + Sync;

/// What an operator is, and how to make one for each partition.
pub struct Recipe {
    /// Such as `window aggregate`. Steps are named after it, so it never changes for one with state.
    pub kind: &'static str,
    /// A name that the user gave instead.
    pub name: Option<String>,
    /// For people to read.
    pub detail: String,
    /// What its state means, in words that a later run must repeat to resume it, and how long it stays.
    pub state: Option<(String, Lifetime)>,
    pub needs: Needs,
    pub build: Box<Build>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    UntilWindowsClose,
    UntilInputEnds,
    /// It does not grow with the input.
    Bounded,
    UntilWatermarkPasses,
    UntilUntouchedFor(Duration),
    /// For ever, since the job sets no time to live.
    ForeverWithoutTtl,
    /// For ever, whatever the job's time to live.
    Forever,
}

/// What a step needs of the sources above it and of the driver. The rest is not worked out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs(u8);

impl Needs {
    pub const WATERMARK: Self = Self(1);
    /// Marks on rows that are ahead of their watermarks too.
    pub const EVERY_MARK: Self = Self(2 | 1);
    pub const ARRIVAL_ORDER: Self = Self(4);
    /// Micro-batches while no row arrives.
    pub const CLOCK: Self = Self(8);
    /// The watermark of a source's last rows, in a micro-batch before the one in which the source ends.
    pub const LAST_WATERMARK: Self = Self(16);

    pub fn has(self, needs: Self) -> bool {
        self.0 & needs.0 == needs.0
    }

    pub fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::default() }
    }
}

impl BitOr for Needs {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Recipe {
    /// `build` gets the partition's number.
    pub fn new<O: Operator + 'static>(
        kind: &'static str,
        detail: impl Into<String>,
        build: impl Fn(usize) -> Result<O> + Send + Sync + 'static,
    ) -> Self {
        let build = Box::new(move |partition| Ok(Box::new(build(partition)?) as Box<dyn Operator>));
        Self { kind, name: None, detail: detail.into(), state: None, needs: Needs::default(), build }
    }

    /// Each partition gets a copy of `operator`.
    pub fn of(
        kind: &'static str,
        detail: impl Into<String>,
        operator: impl Operator + Clone + Sync + 'static,
    ) -> Self {
        Self::new(kind, detail, move |_| Ok(operator.clone()))
    }

    pub fn keeping(self, shape: String, lifetime: Lifetime) -> Self {
        Self { state: Some((shape, lifetime)), ..self }
    }

    pub fn needing(self, needs: Needs) -> Self {
        Self { needs: self.needs | needs, ..self }
    }
}

impl Step {
    pub fn is_named_by_user(&self) -> bool {
        matches!(&self.work, Work::Compute(recipe) if recipe.name.is_some())
    }

    pub fn needs(&self) -> Needs {
        match &self.work {
            Work::Compute(recipe) => recipe.needs,
            Work::Read(_) | Work::Write(_) => Needs::default(),
        }
    }

    pub fn state(&self) -> Option<&(String, Lifetime)> {
        match &self.work {
            Work::Compute(recipe) => recipe.state.as_ref(),
            Work::Read(_) | Work::Write(_) => None,
        }
    }
}
