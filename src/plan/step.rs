//! The steps of a planned job, and the edges between them.

use std::ops::BitOr;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::TimeUnit;

use super::SourceTable;
use crate::Result;
use crate::connector::{ScanRequest, SinkConnector};
use crate::operator::Operator;
use crate::operator::project::PhysicalExprRef;
use crate::state::checkpoint::StepFingerprint;

/// An index into a plan's steps.
pub type StepId = usize;

pub struct Step {
    /// Such as `window aggregate 1`. No two steps of a job share it.
    pub name: String,
    pub inputs: Vec<StepEdge>,
    pub parallelism: usize,
    /// Whether the rows that it gives are a changelog.
    pub updating: bool,
    pub kind: StepKind,
    /// What it computes. Each source, stateful step and sink has one if the job has checkpoints.
    pub fingerprint: Option<StepFingerprint>,
}

#[derive(Clone, Debug)]
pub struct StepEdge {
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
    RoundRobin,
    /// Every partition.
    Broadcast,
    /// The one whose number, modulo the parallelism, is in this `UInt32` column.
    Direct(usize),
}

pub enum StepKind {
    Source(Box<SourceScan>),
    Operator(OperatorSpec),
    Sink(Arc<dyn SinkConnector>),
}

/// How a table is read.
pub struct SourceScan {
    pub table: Arc<SourceTable>,
    pub request: ScanRequest,
    pub event_time: Option<EventTimeSpec>,
    /// What the steps downstream need, all together.
    pub needs: StepNeeds,
    /// No other table is read until this one has ended.
    pub read_first: bool,
}

/// A table's event time, as expressions over the columns that are read.
pub struct EventTimeSpec {
    pub column_name: String,
    pub time: PhysicalExprRef,
    pub unit: TimeUnit,
    /// The watermark is this many ticks after the value of this expression, or of the time itself.
    pub watermark: (Option<PhysicalExprRef>, i64),
    pub max_jump: Option<Duration>,
    pub skips_nulls: bool,
}

type Build = dyn Fn(usize) -> Result<Box<dyn Operator>> + Send + Sync;

/// What an operator is, and how to make one for each partition.
pub struct OperatorSpec {
    /// Such as `window aggregate`. Steps are named after it, so it never changes for one with state.
    pub kind: &'static str,
    /// A name that the user gave instead.
    pub name: Option<String>,
    /// For people to read.
    pub detail: String,
    /// What its state means, in words that a later run must repeat to resume it, and how long it stays.
    pub state: Option<(String, StateRetention)>,
    pub needs: StepNeeds,
    pub build: Box<Build>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateRetention {
    UntilWindowsClose,
    UntilInputEnds,
    /// It does not grow with the input.
    Bounded,
    UntilWatermarkPasses,
    UntilIdleFor(Duration),
    /// For ever, since the job sets no time to live.
    ForeverWithoutTtl,
    /// For ever, whatever the job's time to live.
    Forever,
}

/// What a step needs of the sources above it and of the driver. The rest is not worked out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StepNeeds(u8);

impl StepNeeds {
    pub const WATERMARK: Self = Self(1);
    /// Marks on rows that are ahead of their watermarks too.
    pub const ALL_ROW_WATERMARKS: Self = Self(2 | 1);
    pub const ARRIVAL_ORDER: Self = Self(4);
    /// Micro-batches while no row arrives.
    pub const CLOCK: Self = Self(8);
    /// The watermark of a source's last rows, in a micro-batch before the one in which the source ends.
    pub const LAST_WATERMARK: Self = Self(16);

    pub fn contains(self, needs: Self) -> bool {
        self.0 & needs.0 == needs.0
    }

    pub fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::default() }
    }
}

impl BitOr for StepNeeds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl OperatorSpec {
    /// `build` gets the partition's number.
    pub fn new<O: Operator + 'static>(
        kind: &'static str,
        detail: impl Into<String>,
        build: impl Fn(usize) -> Result<O> + Send + Sync + 'static,
    ) -> Self {
        let build = Box::new(move |partition| Ok(Box::new(build(partition)?) as Box<dyn Operator>));
        Self { kind, name: None, detail: detail.into(), state: None, needs: StepNeeds::default(), build }
    }

    /// Each partition gets a copy of `operator`.
    pub fn from_prototype(
        kind: &'static str,
        detail: impl Into<String>,
        operator: impl Operator + Clone + Sync + 'static,
    ) -> Self {
        Self::new(kind, detail, move |_| Ok(operator.clone()))
    }

    pub fn with_state(self, shape: String, lifetime: StateRetention) -> Self {
        Self { state: Some((shape, lifetime)), ..self }
    }

    pub fn with_needs(self, needs: StepNeeds) -> Self {
        Self { needs: self.needs | needs, ..self }
    }
}

impl Step {
    pub fn is_named_by_user(&self) -> bool {
        matches!(&self.kind, StepKind::Operator(recipe) if recipe.name.is_some())
    }

    pub fn needs(&self) -> StepNeeds {
        match &self.kind {
            StepKind::Operator(recipe) => recipe.needs,
            StepKind::Source(_) | StepKind::Sink(_) => StepNeeds::default(),
        }
    }

    pub fn state(&self) -> Option<&(String, StateRetention)> {
        match &self.kind {
            StepKind::Operator(recipe) => recipe.state.as_ref(),
            StepKind::Source(_) | StepKind::Sink(_) => None,
        }
    }
}
