//! The untyped half of planning a stream: a logical plan, and how its rows are partitioned on the way to the next step.
//!
//! A *grouping* is a call that chooses partitions for elements, such as `partition_by` or `broadcast`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;

use crate::api::Job;
use crate::operator::typed::output::MarkerSwitch;
use crate::operator::typed::rows::{KEY_COLUMN, TIME_COLUMN};
use crate::operator::typed::stateless::{OrderedRescale, PassThrough};
use crate::plan::logical::custom::{
    CustomInput, CustomOperatorSpec, LegacyMinParallelism, TimeAttributeKind,
};
use crate::plan::{Routing, StepNeeds};
use crate::{Error, Result};

/// The name and the parallelism that the user set for one step.
#[derive(Clone, Default)]
pub struct StepOptions {
    pub name: Option<String>,
    pub parallelism: Option<usize>,
}

/// What the time column of a stream's rows holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamTime {
    None,
    Event,
    /// The number of the source window.
    SourceWindows,
    /// Processing time. Rows have it only on the way into a processing-time window.
    Processing,
}

impl StreamTime {
    pub fn is_timed(self) -> bool {
        self != Self::None
    }

    /// The time of a step whose inputs have these times: the one that they share, or else none.
    pub fn common(inputs: &[Self]) -> Result<Self> {
        match inputs {
            [first, others @ ..] if others.iter().all(|other| other == first) => Ok(*first),
            _ if inputs.contains(&Self::SourceWindows) => {
                let error = Error::invalid("some of these inputs are in source windows, and some are not");
                Err(error.help("call source_windows on each of them"))
            }
            _ => Ok(Self::None),
        }
    }
}

/// Where the last step of a plan runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProducedIn {
    /// In the stage of a source, whose splits can go to any number of partitions and stay in order.
    SourceStage,
    /// In this many partitions. `None` is the job's parallelism.
    Partitions(Option<usize>),
}

/// How an earlier grouping restricts the partitions that the rows may go to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GroupingConstraint {
    /// There is no restriction.
    Free,
    /// The rows are yet to be routed, among a number of partitions that the grouping or `parallelism` has set.
    Pinned,
    /// The rows have been routed by key or by partition number, and only stateless steps have followed. Rows that are
    /// in one partition must stay together.
    Grouped,
    /// The rows have been broadcast, and only stateless steps have followed. Every partition has all of them.
    Replicated,
}

/// The rows that a planned step emits, with what is needed to connect the next step to them.
#[derive(Clone)]
pub struct PlannedRows {
    pub job: Job,
    pub plan: LogicalPlan,
    pub produced_in: ProducedIn,
    /// How the rows are routed to the next step.
    pub routing: Routing,
    /// The parallelism of the next step, unless that sets its own. `None` is the job's.
    pub parallelism: Option<usize>,
    pub constraint: GroupingConstraint,
    /// Set once the closures after a grouping have taken the parallelism of a later step. It holds the parallelism that
    /// they had before, which plan version 1 still uses.
    pub legacy_min_parallelism: Option<LegacyMinParallelism>,
    pub time: StreamTime,
    /// The switch of each upstream step whose markers can reach these rows.
    pub marker_switches: Vec<MarkerSwitch>,
}

impl PlannedRows {
    /// The rows of a source, which have no time yet.
    pub fn from_source(job: &Job, plan: LogicalPlan, options: &StepOptions) -> Self {
        Self {
            job: job.clone(),
            plan,
            produced_in: ProducedIn::SourceStage,
            routing: Routing::Forward,
            parallelism: options.parallelism,
            constraint: GroupingConstraint::Free,
            legacy_min_parallelism: None,
            time: StreamTime::None,
            marker_switches: Vec::new(),
        }
    }

    pub fn schema(&self) -> SchemaRef {
        self.plan.schema().inner().clone()
    }

    /// Sets the parallelism of the next step and of those after it. `None` changes nothing.
    pub fn with_parallelism(mut self, parallelism: Option<usize>) -> Self {
        if parallelism.is_some() {
            self.parallelism = parallelism;
            if self.routing != Routing::Forward {
                self.constraint = GroupingConstraint::Pinned;
            }
        }
        self
    }

    /// Routes each row, which must be in the keyed layout, to the partition that owns its key.
    pub fn routed_by_key(self) -> Self {
        Self { routing: Routing::Key(vec![KEY_COLUMN]), ..self }
    }

    /// Adds a step that reads these rows. Its output has the given `time`.
    pub fn add_step(self, spec: CustomOperatorSpec, time: StreamTime) -> Result<Self> {
        self.add_step_with(Vec::new(), spec, time)
    }

    /// Adds a step that reads these rows and `other_inputs`. It has the parallelism of `spec`, or else that of `self`.
    pub fn add_step_with(
        self,
        other_inputs: Vec<Self>,
        mut spec: CustomOperatorSpec,
        time: StreamTime,
    ) -> Result<Self> {
        let step_parallelism = spec.parallelism.or(self.parallelism);
        let is_stateful = spec.state.is_some();
        let is_chained = other_inputs.is_empty() && self.routing == Routing::Forward && !is_stateful;
        let produced_in = match (self.produced_in, step_parallelism) {
            (ProducedIn::SourceStage, None) if is_chained => ProducedIn::SourceStage,
            _ => ProducedIn::Partitions(step_parallelism),
        };
        spec.parallelism = step_parallelism;
        spec.needs |= StepNeeds::ARRIVAL_ORDER;
        spec.time_attributes = match time {
            StreamTime::Event => vec![(TIME_COLUMN, TimeAttributeKind::Event)],
            StreamTime::Processing => vec![(TIME_COLUMN, TimeAttributeKind::Processing)],
            StreamTime::None | StreamTime::SourceWindows => Vec::new(),
        };

        let job = self.job.clone();
        let parallelism = self.parallelism;
        let mut inputs = other_inputs;
        inputs.insert(0, self);
        let marker_switches = inputs.iter().flat_map(|input| input.marker_switches.clone()).collect();
        let constraint = if is_stateful {
            GroupingConstraint::Free
        } else if inputs.iter().any(Self::is_grouped) {
            GroupingConstraint::Grouped
        } else if inputs.iter().all(|input| input.is_replicated_among(step_parallelism)) {
            GroupingConstraint::Replicated
        } else {
            GroupingConstraint::Free
        };
        let inputs =
            inputs.into_iter().map(|input| input.into_input(step_parallelism)).collect::<Result<_>>()?;
        Ok(Self {
            job,
            plan: spec.into_plan(inputs)?,
            produced_in,
            routing: Routing::Forward,
            parallelism,
            constraint,
            legacy_min_parallelism: None,
            time,
            marker_switches,
        })
    }

    /// Adds a step that only receives the rows, so that their routing and parallelism take effect.
    pub fn add_exchange(self) -> Result<Self> {
        let spec = pass_through("exchange", self.schema());
        let time = self.time;
        self.add_step(spec, time)
    }

    /// These rows as an input of a step with this parallelism. If that step may be wider, a rescaling step is inserted
    /// so that each of its partitions gets a share.
    fn into_input(self, parallelism: Option<usize>) -> Result<CustomInput> {
        let can_rescale = self.routing == Routing::Forward && self.constraint != GroupingConstraint::Grouped;
        if !can_rescale || !self.may_be_narrower_than(parallelism) {
            return Ok(CustomInput { plan: self.plan, routing: self.routing });
        }
        let mut fields = self.schema().fields().to_vec();
        let target_column = fields.len();
        fields.push(Arc::new(Field::new(format!("__target_{target_column}"), DataType::UInt32, true)));
        let schema = Arc::new(Schema::new(fields));
        let mut spec = CustomOperatorSpec::new("spread", schema.clone(), move |context| {
            let receivers = parallelism.unwrap_or(context.settings.parallelism);
            Ok(OrderedRescale::new(schema.clone(), context, receivers))
        });
        spec.detail = "in order".into();
        let plan = spec.into_plan(vec![CustomInput::forward(self.plan)])?;
        Ok(CustomInput { plan, routing: Routing::Direct(target_column) })
    }

    /// Whether the rows may be produced in fewer partitions than `receivers`. The job's parallelism is not final yet.
    fn may_be_narrower_than(&self, receivers: Option<usize>) -> bool {
        let ProducedIn::Partitions(senders) = self.produced_in else { return false };
        match (senders, receivers) {
            (_, Some(1)) | (None, None) => false,
            (Some(senders), Some(receivers)) => senders < receivers,
            (Some(_), None) | (None, Some(_)) => true,
        }
    }

    /// Whether every partition of a step with this parallelism gets all the rows.
    pub fn is_replicated_among(&self, parallelism: Option<usize>) -> bool {
        match self.routing {
            Routing::Broadcast => true,
            Routing::Forward => {
                self.constraint == GroupingConstraint::Replicated
                    && self.produced_in == ProducedIn::Partitions(parallelism)
            }
            _ => false,
        }
    }

    /// Whether the next step gets the rows grouped by key or by partition number.
    fn is_grouped(&self) -> bool {
        match &self.routing {
            Routing::Key(columns) => !columns.is_empty(),
            Routing::Direct(_) => true,
            Routing::Forward => self.constraint == GroupingConstraint::Grouped,
            Routing::RoundRobin | Routing::Broadcast => false,
        }
    }

    /// Whether a grouping is yet to route the rows, among as many partitions as the next step turns out to have.
    pub fn awaits_parallelism(&self) -> bool {
        self.routing != Routing::Forward && self.constraint != GroupingConstraint::Pinned
    }
}

/// A step of this kind that emits its input, cut down to the columns of `schema`.
pub fn pass_through(kind: &'static str, schema: SchemaRef) -> CustomOperatorSpec {
    CustomOperatorSpec::new(kind, schema.clone(), move |_| Ok(PassThrough { output_schema: schema.clone() }))
}
