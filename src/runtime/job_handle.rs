//! What other threads can see of a running job, and how they stop it.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::counters::Counters;
use super::executor::Tally;
use super::rejects::{EXAMPLES, Rejected, RejectedRow};
use crate::connector::InputStatus;
use crate::plan::{Plan, StepId, StepKind};
use crate::time::{Millis, Watermark};

/// The totals of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Rows that sources gave, late ones included.
    pub rows_read: u64,
    /// Rows that sinks took.
    pub rows_written: u64,
    /// Rows that came after all their windows had closed.
    pub late_rows: u64,
    /// Records that were skipped, or had a value replaced by null.
    pub bad_records: u64,
    /// Rows lost to partition eviction.
    pub evicted_rows: u64,
    /// Micro-batches that ran.
    pub micro_batches: u64,
    /// Checkpoints that were committed.
    pub checkpoints: u64,
    /// The most state that was in memory after any micro-batch.
    pub peak_state_bytes: u64,
    /// State written to local disk to stay under the memory limit.
    pub spilled_bytes: u64,
    /// What the driver and its workers sent each other. It is 0 without workers.
    pub shuffled_bytes: u64,
    /// How often the job went back to its last checkpoint because it lost a worker.
    pub rollbacks: u64,
    /// Time spent running.
    pub seconds: f64,
}

/// The job that is running, as of its last micro-batch.
#[derive(Clone)]
pub struct JobStatus {
    pub plan: Arc<Plan>,
    /// In the order of the plan's steps.
    pub steps: Vec<StepStatus>,
    pub sources: Vec<SourceStatus>,
    pub workers: Vec<WorkerStatus>,
    /// The latest few: when each was cut, and how long it took to commit.
    pub checkpoints: VecDeque<(Millis, Duration)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StepStatus {
    pub rows_in: u64,
    pub rows_out: u64,
    /// Summed over its partitions.
    #[serde(rename = "busy")]
    pub busy_time: Duration,
    pub state_bytes: u64,
    pub watermark: Watermark,
}

impl StepStatus {
    pub(super) fn at(watermark: Watermark) -> Self {
        Self { rows_in: 0, rows_out: 0, busy_time: Duration::ZERO, state_bytes: 0, watermark }
    }

    fn add(&mut self, more: Self) {
        self.rows_in += more.rows_in;
        self.rows_out += more.rows_out;
        self.busy_time += more.busy_time;
        self.state_bytes += more.state_bytes;
        self.watermark = more.watermark;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SourceStatus {
    pub step: StepId,
    pub input_status: InputStatus,
    pub idle: bool,
    /// The share of a bounded input that has been read.
    pub fraction_read: Option<f64>,
}

/// Since the driver last reached it anew.
#[derive(Clone, Debug, Default)]
pub struct WorkerStatus {
    pub url: String,
    pub rows_read: u64,
    /// Summed over its steps and partitions.
    pub busy_time: Duration,
    pub state_bytes: u64,
    pub sent_bytes: u64,
}

const CHECKPOINTS_SHOWN: usize = 20;
const REJECTS_SHOWN: usize = 30;

/// Shared by the jobs of one run, which add to its totals one after another.
#[derive(Clone, Default)]
pub struct JobHandle(Arc<Shared>);

type Listener = Box<dyn Fn(&str) + Send + Sync>;

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    seen: Mutex<Seen>,
    on_warning: Option<Listener>,
    counters: Counters,
}

#[derive(Default)]
pub(super) struct Seen {
    pub report: Report,
    /// As of the checkpoint that the job would go back to.
    committed: Report,
    status: Option<JobStatus>,
    /// The first few of each kind.
    examples: Vec<RejectedRow>,
    recent: VecDeque<(Millis, RejectedRow)>,
    /// The warnings of sources that were shown. Each site that opens a file raises the same ones.
    source_warnings: HashSet<String>,
}

impl Seen {
    fn note(&mut self, rejected: &Rejected) {
        let Self { report, examples, recent, .. } = self;
        let totals = [&mut report.late_rows, &mut report.bad_records, &mut report.evicted_rows];
        totals.into_iter().zip(rejected.counts).for_each(|(total, count)| *total += count);
        for row in &rejected.rows {
            if (examples.iter().filter(|example| example.reason == row.reason).count() as u64) < EXAMPLES {
                examples.push(row.abridged());
            }
        }
        for row in &rejected.rows[rejected.rows.len().saturating_sub(REJECTS_SHOWN)..] {
            recent.push_front((Millis::wall_clock(), row.abridged()));
        }
        recent.truncate(REJECTS_SHOWN);
    }
}

impl JobHandle {
    /// `on_warning` is called as each warning comes up.
    pub fn new(on_warning: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self::with_counters(Counters::default(), on_warning)
    }

    /// As [`Self::new`]. What the job's workers count is added to `counters`.
    pub fn with_counters(counters: Counters, on_warning: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { on_warning: Some(Box::new(on_warning)), counters, ..Shared::default() }))
    }

    /// Asks the job to checkpoint, commit and end after its current micro-batch.
    pub fn stop(&self) {
        self.0.stop.store(true, Ordering::Relaxed);
    }

    pub fn is_stop_requested(&self) -> bool {
        self.0.stop.load(Ordering::Relaxed)
    }

    pub fn warn(&self, warning: &str) {
        if let Some(listener) = &self.0.on_warning {
            listener(warning);
        }
    }

    pub fn report(&self) -> Report {
        self.seen().report.clone()
    }

    /// The first few late, unreadable and evicted rows, as one line each with their place.
    pub fn rejected_examples(&self) -> Vec<String> {
        self.seen().examples.iter().map(RejectedRow::summary).collect()
    }

    /// Some of the latest such rows, the newest first, each with the time that it was seen.
    pub fn recent_rejects(&self) -> VecDeque<(Millis, RejectedRow)> {
        self.seen().recent.clone()
    }

    pub fn status(&self) -> Option<JobStatus> {
        self.seen().status.clone()
    }

    /// Takes the rows since the last checkpoint out of the totals, as they will be counted again.
    pub fn roll_back(&self) {
        let Seen { report, committed, .. } = &mut *self.seen();
        let Report { rows_read, rows_written, late_rows, bad_records, evicted_rows, .. } = *committed;
        let rollbacks = report.rollbacks + 1;
        *report =
            Report { rows_read, rows_written, late_rows, bad_records, evicted_rows, rollbacks, ..*report };
    }

    /// A job, or another go at one, is about to start.
    pub(super) fn expect_job(&self) {
        let mut seen = self.seen();
        seen.committed = seen.report.clone();
    }

    pub(super) fn begin(&self, plan: &Arc<Plan>, workers: &[String]) {
        let workers =
            workers.iter().map(|url| WorkerStatus { url: url.clone(), ..WorkerStatus::default() }).collect();
        let status = &mut self.seen().status;
        // After a rollback the steps go on counting the work that they do.
        let (steps, checkpoints) = match status.take().filter(|earlier| Arc::ptr_eq(&earlier.plan, plan)) {
            Some(earlier) => (earlier.steps, earlier.checkpoints),
            None => (vec![StepStatus::at(Watermark::START); plan.steps.len()], VecDeque::new()),
        };
        *status = Some(JobStatus { plan: plan.clone(), steps, sources: Vec::new(), workers, checkpoints });
    }

    /// Adds what each site did in one micro-batch, the driver first, and returns the rows that they rejected.
    pub(super) fn record(&self, tallies: Vec<Tally>, sources: Vec<SourceStatus>) -> Rejected {
        for warning in tallies.iter().flat_map(|tally| &tally.warnings) {
            let is_new = self.seen().source_warnings.insert(warning.clone());
            if is_new {
                self.warn(warning);
            }
        }
        let (mut seen, mut rejected) = (self.seen(), Rejected::new(false));
        let Seen { report, status: Some(status), .. } = &mut *seen else { return rejected };
        status.steps.iter_mut().for_each(|step| step.state_bytes = 0);
        let mut driver = WorkerStatus::default();
        for (mut tally, site) in tallies.into_iter().zip([&mut driver].into_iter().chain(&mut status.workers))
        {
            site.state_bytes = 0;
            for ((total, new), step) in status.steps.iter_mut().zip(tally.steps).zip(&status.plan.steps) {
                let read = if matches!(step.kind, StepKind::Source(_)) { new.rows_in } else { 0 };
                report.rows_read += read;
                report.rows_written += if matches!(step.kind, StepKind::Sink(_)) { new.rows_in } else { 0 };
                site.rows_read += read;
                site.busy_time += new.busy_time;
                site.state_bytes += new.state_bytes;
                total.add(new);
            }
            site.sent_bytes += tally.sent_bytes;
            report.shuffled_bytes += tally.sent_bytes;
            report.spilled_bytes += tally.spilled_bytes;
            rejected.take_from(&mut tally.rejected);
            tally.counted.iter().for_each(|(name, amount)| self.0.counters.get_or_create(name).add(*amount));
        }
        report.micro_batches += 1;
        report.peak_state_bytes =
            report.peak_state_bytes.max(status.steps.iter().map(|step| step.state_bytes).sum());
        status.sources = sources;
        seen.note(&rejected);
        rejected
    }

    pub(super) fn record_checkpoint(&self, cut: Millis, took: Duration, totals: Report) {
        let mut seen = self.seen();
        seen.report.checkpoints += 1;
        seen.committed = totals;
        if let Some(JobStatus { checkpoints, .. }) = &mut seen.status {
            checkpoints.push_front((cut, took));
            checkpoints.truncate(CHECKPOINTS_SHOWN);
        }
    }

    pub(super) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
