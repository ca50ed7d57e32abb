//! The metrics that a program can read from its running job.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::datatypes::TimeUnit;

pub use crate::runtime::{Counter, Counters};
use crate::runtime::{JobHandle, JobStatus, Report};

/// A snapshot of a job's metrics. They start from zero in each run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// The totals of the whole job so far.
    pub report: Report,
    /// The metrics of each step, which is listed after its inputs. Empty until the job has opened its sources and
    /// sinks.
    pub steps: Vec<StepMetrics>,
    /// The values of the job's [`Counter`]s, by name.
    pub counters: BTreeMap<String, i64>,
}

/// The metrics of one step, summed over its partitions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepMetrics {
    /// The name of the step, as [`Job::explain`](crate::Job::explain) shows it.
    pub name: String,
    /// The number of the step's partitions.
    pub parallelism: usize,
    /// The number of rows that the step has received.
    pub rows_in: u64,
    /// The number of rows that the step has emitted.
    pub rows_out: u64,
    /// The time spent in the step.
    pub busy: Duration,
    /// The size of the step's state in memory.
    pub state_bytes: u64,
    /// The step's watermark, in milliseconds from the epoch. It is `None` before the first event time, and
    /// `i64::MAX` after the input has ended.
    pub watermark: Option<i64>,
}

impl Metrics {
    pub(super) fn snapshot(handle: &JobHandle, counters: &Counters) -> Self {
        Self {
            report: handle.report(),
            steps: handle.status().as_ref().map(step_metrics).unwrap_or_default(),
            counters: counters.values(),
        }
    }
}

fn step_metrics(status: &JobStatus) -> Vec<StepMetrics> {
    let mut metrics = Vec::new();
    for (step, measured) in status.plan.steps.iter().zip(&status.steps) {
        let watermark = measured.watermark.to_ticks(TimeUnit::Millisecond);
        metrics.push(StepMetrics {
            name: step.name.clone(),
            parallelism: step.parallelism,
            rows_in: measured.rows_in,
            rows_out: measured.rows_out,
            busy: measured.busy_time,
            state_bytes: measured.state_bytes,
            watermark: if watermark == i64::MIN { None } else { Some(watermark) },
        });
    }
    metrics
}
