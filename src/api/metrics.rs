//! What a program can read of its running job.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::datatypes::TimeUnit;

pub use crate::runtime::{Counter, Counters};
use crate::runtime::{JobHandle, JobStatus, Report};

/// A job's numbers at one moment. They start from zero in each run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// The totals so far.
    pub report: Report,
    /// Each step, after those that feed it. Empty until the job has opened its sources and sinks.
    pub steps: Vec<StepMetrics>,
    /// The job's [`Counter`]s, by name.
    pub counters: BTreeMap<String, i64>,
}

/// One step's numbers, summed over its partitions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepMetrics {
    /// As [`Job::explain`](crate::Job::explain) shows it.
    pub name: String,
    /// The number of its partitions.
    pub parallelism: usize,
    /// Rows that it took.
    pub rows_in: u64,
    /// Rows that it gave.
    pub rows_out: u64,
    /// Time spent in it.
    pub busy: Duration,
    /// Its state that is in memory.
    pub state_bytes: u64,
    /// Milliseconds from the epoch: none before the first event time, and `i64::MAX` once its input has ended.
    pub watermark: Option<i64>,
}

impl Metrics {
    pub(super) fn of(control: &JobHandle, counters: &Counters) -> Self {
        Self {
            report: control.report(),
            steps: control.status().as_ref().map(steps).unwrap_or_default(),
            counters: counters.values(),
        }
    }
}

fn steps(status: &JobStatus) -> Vec<StepMetrics> {
    let steps = status.plan.steps.iter().zip(&status.steps).map(|(step, seen)| StepMetrics {
        name: step.name.clone(),
        parallelism: step.parallelism,
        rows_in: seen.rows_in,
        rows_out: seen.rows_out,
        busy: seen.busy_time,
        state_bytes: seen.state_bytes,
        watermark: Some(seen.watermark.ticks(TimeUnit::Millisecond)).filter(|millis| *millis != i64::MIN),
    });
    steps.collect()
}
