//! What is shown of a run at one moment: on the status line, on the page and in the metrics.
//!
//! `/status.json` serves these types, so their serialized names are the ones that `page/page.js` reads.
//! Instants are milliseconds since the Unix epoch.

use std::collections::VecDeque;

use serde::Serialize;

use crate::plan::StepId;
use crate::runtime::Report;

/// A run of a script at one moment.
#[derive(Clone, Default, Serialize)]
pub struct RunView {
    pub phase: RunPhase,
    /// When the view was made.
    pub now: i64,
    /// The totals of all the run's jobs so far.
    pub totals: Report,
    /// The latest job, once one has started.
    pub job: Option<JobView>,
    /// A sample of the latest rejected rows.
    pub rejected: Vec<RejectedRowView>,
}

/// How far a run has come.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunPhase {
    #[default]
    Starting,
    Running,
    Stopping,
    Ended,
}

/// One job of a run.
#[derive(Clone, Default, Serialize)]
pub struct JobView {
    /// Counts the jobs that have been observed, from 1.
    pub number: usize,
    /// Whether every source is bounded.
    pub bounded: bool,
    /// The recent rate at which the sources read.
    #[serde(rename = "rate")]
    pub rows_per_second: f64,
    /// The share of a bounded input that has been read.
    #[serde(rename = "done")]
    pub fraction_read: Option<f64>,
    /// An estimate of how long the rest of a bounded input will take.
    #[serde(rename = "left")]
    pub seconds_left: Option<f64>,
    /// The lowest watermark among the active sources, or if none has one among the idle sources.
    pub watermark: Option<i64>,
    /// How far `watermark` is behind the wall clock.
    #[serde(rename = "lag")]
    pub lag_seconds: Option<f64>,
    pub state_bytes: u64,
    /// The time since the driver last came round its loop.
    #[serde(rename = "silent")]
    pub seconds_without_progress: f64,
    /// By how long the next checkpoint's commit is overdue. It is 0 if the job takes no checkpoints.
    #[serde(skip)]
    pub checkpoint_overdue_seconds: f64,
    #[serde(rename = "held")]
    pub stalled_sources: Vec<StalledSource>,
    /// Indexed by [`StepId`].
    pub steps: Vec<StepView>,
    /// The steps of each stage.
    pub stages: Vec<Vec<StepId>>,
    pub workers: Vec<WorkerView>,
    /// The latest checkpoints, newest first.
    pub checkpoints: Vec<CheckpointView>,
    /// The points of the page's plots, oldest first.
    pub history: VecDeque<HistoryPoint>,
}

/// One step of a job's plan, with the sums over its partitions.
#[derive(Clone, Serialize)]
pub struct StepView {
    pub name: String,
    #[serde(rename = "kind")]
    pub role: StepRole,
    pub detail: String,
    pub parallelism: usize,
    pub inputs: Vec<StepInputView>,
    pub rows_in: u64,
    pub rows_out: u64,
    /// The recent rate at which the step emits rows, or for a sink receives them.
    #[serde(rename = "rate")]
    pub rows_per_second: f64,
    #[serde(rename = "busy")]
    pub busy_seconds: f64,
    /// The share of their recent time that the step's partitions spent in it, from 0 to 1.
    #[serde(rename = "load")]
    pub utilization: f64,
    /// `None` if the step keeps no state.
    pub state_bytes: Option<u64>,
    pub watermark: Option<i64>,
    /// Whether all the step's input has ended.
    pub ended: bool,
    /// Whether the step is a source that has been marked idle.
    pub idle: bool,
}

/// What a step does with rows.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StepRole {
    Source,
    Operator,
    Sink,
}

/// An edge into a step. It is serialized as `[from, routing]`.
#[derive(Clone, Serialize)]
#[serde(into = "(StepId, String)")]
pub struct StepInputView {
    pub from: StepId,
    /// How the edge routes rows to partitions, in words.
    pub routing: String,
}

impl From<StepInputView> for (StepId, String) {
    fn from(input: StepInputView) -> Self {
        (input.from, input.routing)
    }
}

/// A committed checkpoint. It is serialized as `[taken_at, commit_seconds]`.
#[derive(Clone, Serialize)]
#[serde(into = "(i64, f64)")]
pub struct CheckpointView {
    pub taken_at: i64,
    pub commit_seconds: f64,
}

impl From<CheckpointView> for (i64, f64) {
    fn from(checkpoint: CheckpointView) -> Self {
        (checkpoint.taken_at, checkpoint.commit_seconds)
    }
}

/// One worker's share of a job.
#[derive(Clone, Serialize)]
pub struct WorkerView {
    pub url: String,
    pub rows_read: u64,
    #[serde(rename = "busy")]
    pub busy_seconds: f64,
    pub state_bytes: u64,
    pub sent_bytes: u64,
}

/// A source whose watermark does not advance, and so keeps a later step from emitting.
#[derive(Clone, Serialize)]
pub struct StalledSource {
    pub source: StepId,
    pub message: String,
    pub help: &'static str,
}

/// One point of the page's throughput and lag plots.
#[derive(Clone, Serialize)]
pub struct HistoryPoint {
    pub at: i64,
    #[serde(rename = "read")]
    pub rows_read_per_second: f64,
    #[serde(rename = "written")]
    pub rows_written_per_second: f64,
    #[serde(rename = "lag")]
    pub lag_seconds: Option<f64>,
}

/// A late, unreadable or evicted row.
#[derive(Clone, Serialize)]
pub struct RejectedRowView {
    /// When the row was rejected.
    pub at: i64,
    pub reason: &'static str,
    /// The row's position in its input, or else the name of its table.
    pub place: String,
    pub cause: Option<String>,
    pub row: String,
}
