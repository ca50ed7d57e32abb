//! From a front end's logical plans to the steps and stages that the runtime runs.

mod explain;
mod fingerprint;
pub mod logical;
mod lower;
mod optimize;
mod stage;
mod step;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

pub use logical::window::TimeWindowNode;
pub use optimize::analyze;
#[cfg(feature = "sql")]
pub use optimize::{without_dependencies, without_false_dependencies};
pub use stage::Stage;
pub use step::{
    EventTimeSpec, OperatorSpec, Routing, SourceScan, StateRetention, Step, StepEdge, StepId, StepKind,
    StepNeeds,
};
pub use table::{SourceTable, WatermarkClause};

pub use crate::operator::window::WindowKind;

use crate::Result;
use crate::connector::SinkConnector;
use crate::settings::{RuntimeMode, Settings};
use crate::state::checkpoint::{PlanVersion, StepFingerprint};

/// A query and where its rows go.
#[derive(Clone, Debug)]
pub struct JobOutput {
    /// The sink's name in messages and checkpoints.
    pub name: String,
    /// Not yet analyzed or optimized. Its columns are cast to the sink's by position.
    pub query: LogicalPlan,
    pub sink: Arc<dyn SinkConnector>,
    /// The names of the sink's columns in which a null stops the job.
    pub not_null: Vec<String>,
}

impl JobOutput {
    /// One that takes nulls in every column.
    pub fn new(name: impl Into<String>, query: LogicalPlan, sink: Arc<dyn SinkConnector>) -> Self {
        Self { name: name.into(), query, sink, not_null: Vec::new() }
    }
}

/// A job that is ready to run. It prints as its stages, exchanges and state.
pub struct Plan {
    pub mode: RuntimeMode,
    pub version: PlanVersion,
    /// Each comes after its inputs.
    pub steps: Vec<Step>,
    /// Each comes after those that feed it.
    pub stages: Vec<Stage>,
}

impl Plan {
    /// Checks the outputs, and plans them as one job that reads each of its tables once.
    pub fn new(outputs: Vec<JobOutput>, settings: &Settings) -> Result<Self> {
        let planned =
            lower::lower(outputs, settings).map_err(|error| error.with_kind(crate::ErrorKind::Invalid));
        planned.map(|(mode, steps)| Self {
            mode,
            version: settings.plan_version,
            stages: stage::cut(&steps, !settings.workers.is_empty()),
            steps,
        })
    }

    /// The fingerprints of its sources, stateful steps and sinks, by the steps' names.
    pub fn fingerprints(&self) -> BTreeMap<String, StepFingerprint> {
        self.steps.iter().filter_map(|step| Some((step.name.clone(), step.fingerprint.clone()?))).collect()
    }

    /// The names of the tables that cannot be read again.
    pub fn non_replayable_tables(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| match &step.kind {
            StepKind::Source(reading) if !reading.table.source.is_replayable() => {
                Some(reading.table.name.as_str())
            }
            _ => None,
        })
    }

    /// Whether it comes to an end by itself.
    pub fn is_bounded(&self) -> bool {
        self.steps.iter().all(
            |step| !matches!(&step.kind, StepKind::Source(reading) if !reading.table.source.is_bounded()),
        )
    }
}
