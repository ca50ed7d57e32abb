//! Derives what is shown of a run from repeated samples of its counters: rates, lag, time left and stalls.
//!
//! A `time` in this file is in seconds on a monotonic clock, from any fixed instant.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::TimeUnit;

use super::units::{format_seconds, millis_to_seconds};
use super::view::{
    CheckpointView, HistoryPoint, JobView, RejectedRowView, RunPhase, RunView, StalledSource, StepInputView,
    StepRole, StepView, WorkerView,
};
use crate::connector::InputStatus;
use crate::plan::{Plan, StepId, StepKind, StepNeeds};
use crate::runtime::{JobHandle, JobStatus, StepStatus, WorkerStatus};
use crate::time::{Millis, Watermark};

/// Rates are means over this many seconds.
const RATE_WINDOW_SECONDS: f64 = 5.0;
/// A watermark that has not advanced for this many seconds is stalled.
const STALL_SECONDS: f64 = 5.0;
/// The plots have a point for each second of the last ten minutes.
const MAX_HISTORY_POINTS: usize = 600;

const IDLE_TIMEOUT_HELP: &str =
    "set 'table.exec.source.idle-timeout' to go on without a silent source or partition";
const LATER_ROWS_HELP: &str = "only later rows move a watermark; 'table.exec.source.idle-timeout' lets other sources go on without this one";

/// Samples a run, and remembers enough of the earlier samples to make a [`RunView`] of each.
#[derive(Default)]
pub struct RunObserver {
    job: Option<JobObserver>,
}

impl RunObserver {
    /// Samples the run of `handle`. `now` is the wall clock at `time`.
    pub fn observe(&mut self, handle: &JobHandle, time: f64, now: Millis) -> RunView {
        let totals = handle.report();
        let job = handle.status().map(|status| {
            let observer = self.job_observer(&status, time);
            observer.record_sample(&status, totals.seconds, time);
            observer.job_view(&status, time, now)
        });
        let rejected = rejected_row_views(handle);
        let phase = if handle.is_stop_requested() {
            RunPhase::Stopping
        } else if job.is_some() {
            RunPhase::Running
        } else {
            RunPhase::Starting
        };
        RunView { phase, now: now.0, totals, job, rejected }
    }

    /// The observer of the job that `status` describes. Each new plan gets a new observer.
    fn job_observer(&mut self, status: &JobStatus, time: f64) -> &mut JobObserver {
        let next_number = self.job.as_ref().map_or(1, |job| job.number + 1);
        self.job.take_if(|job| !Arc::ptr_eq(&job.plan, &status.plan));
        self.job.get_or_insert_with(|| JobObserver::new(status, next_number, time))
    }
}

/// What has been observed of one job.
struct JobObserver {
    plan: Arc<Plan>,
    number: usize,
    /// The samples that span the rate window, oldest first. Never empty.
    samples: VecDeque<StepsSample>,
    /// Indexed by [`StepId`].
    activity: Vec<StepActivity>,
    /// The run's own count of its seconds. The driver updates it each time round its loop.
    run_seconds: f64,
    run_seconds_changed_at: f64,
    /// The first progress that was seen. A resumed job does not start from zero, so its pace counts from here.
    first_progress: Option<ProgressSample>,
    next_point_at: f64,
    history: VecDeque<HistoryPoint>,
}

/// The counters of every step at one time.
struct StepsSample {
    time: f64,
    steps: Vec<StepStatus>,
}

/// The times at which a step was last seen to change.
#[derive(Clone, Copy)]
struct StepActivity {
    watermark_advanced_at: f64,
    received_rows_at: f64,
}

/// How much of a bounded input had been read at one time.
#[derive(Clone, Copy)]
struct ProgressSample {
    time: f64,
    fraction_read: f64,
}

impl JobObserver {
    fn new(status: &JobStatus, number: usize, time: f64) -> Self {
        Self {
            plan: status.plan.clone(),
            number,
            samples: VecDeque::from([StepsSample { time, steps: status.steps.clone() }]),
            activity: vec![
                StepActivity { watermark_advanced_at: time, received_rows_at: time };
                status.steps.len()
            ],
            run_seconds: 0.0,
            run_seconds_changed_at: time,
            first_progress: None,
            next_point_at: time + 1.0,
            history: VecDeque::new(),
        }
    }

    fn record_sample(&mut self, status: &JobStatus, run_seconds: f64, time: f64) {
        if let Some(previous) = self.samples.back() {
            for (id, (before, after)) in previous.steps.iter().zip(&status.steps).enumerate() {
                if before.watermark != after.watermark {
                    self.activity[id].watermark_advanced_at = time;
                }
                if before.rows_in != after.rows_in {
                    self.activity[id].received_rows_at = time;
                }
            }
        }
        if run_seconds != self.run_seconds {
            self.run_seconds = run_seconds;
            self.run_seconds_changed_at = time;
        }
        self.samples.push_back(StepsSample { time, steps: status.steps.clone() });
        while self
            .samples
            .get(1)
            .is_some_and(|second_oldest| time - second_oldest.time >= RATE_WINDOW_SECONDS)
        {
            self.samples.pop_front();
        }
    }

    fn job_view(&mut self, status: &JobStatus, time: f64, now: Millis) -> JobView {
        let steps: Vec<StepView> =
            (0..status.steps.len()).map(|id| self.step_view(status, id, time)).collect();
        let rows_read_per_second = total_rate(&steps, StepRole::Source);
        let rows_written_per_second = total_rate(&steps, StepRole::Sink);
        let watermark = lowest_source_watermark(&steps);
        let lag_seconds = watermark.map(|watermark| millis_to_seconds(now.0.saturating_sub(watermark)));
        self.record_point(
            HistoryPoint { at: now.0, rows_read_per_second, rows_written_per_second, lag_seconds },
            time,
        );
        let fraction_read = fraction_read(status);
        JobView {
            number: self.number,
            bounded: self.plan.is_bounded(),
            rows_per_second: rows_read_per_second,
            fraction_read,
            seconds_left: fraction_read.and_then(|fraction| self.estimate_seconds_left(fraction, time)),
            watermark,
            lag_seconds,
            state_bytes: status.steps.iter().map(|step| step.state_bytes).sum(),
            seconds_without_progress: time - self.run_seconds_changed_at,
            checkpoint_overdue_seconds: status.checkpoint_overdue().as_secs_f64(),
            stalled_sources: self.stalled_sources(status, time),
            stages: self.plan.stages.iter().map(|stage| stage.steps.clone()).collect(),
            workers: status.workers.iter().map(worker_view).collect(),
            checkpoints: checkpoint_views(status),
            history: self.history.clone(),
            steps,
        }
    }

    /// Adds `point` to the plots, if a second has passed since the last one.
    fn record_point(&mut self, point: HistoryPoint, time: f64) {
        if time < self.next_point_at {
            return;
        }
        self.next_point_at = time.max(self.next_point_at + 1.0);
        self.history.push_back(point);
        if self.history.len() > MAX_HISTORY_POINTS {
            self.history.pop_front();
        }
    }

    /// Extrapolates the mean pace since the first sample. `None` until the job has advanced from there.
    fn estimate_seconds_left(&mut self, fraction_read: f64, time: f64) -> Option<f64> {
        let first = *self.first_progress.get_or_insert(ProgressSample { time, fraction_read });
        let advanced = fraction_read - first.fraction_read;
        if advanced > 0.0 { Some((time - first.time) * (1.0 - fraction_read) / advanced) } else { None }
    }

    fn step_view(&self, status: &JobStatus, id: StepId, time: f64) -> StepView {
        let step = &self.plan.steps[id];
        let latest = &status.steps[id];
        let oldest = &self.samples[0].steps[id];
        let elapsed = time - self.samples[0].time;
        let per_second = |amount: f64| if elapsed > 0.0 { amount / elapsed } else { 0.0 };
        let role = match step.kind {
            StepKind::Source(_) => StepRole::Source,
            StepKind::Operator(_) => StepRole::Operator,
            StepKind::Sink(_) => StepRole::Sink,
        };
        let recent_rows = match role {
            StepRole::Source | StepRole::Sink => latest.rows_in - oldest.rows_in,
            StepRole::Operator => latest.rows_out - oldest.rows_out,
        };
        let recent_busy_seconds = (latest.busy_time - oldest.busy_time).as_secs_f64();
        let inputs = step
            .inputs
            .iter()
            .map(|edge| StepInputView { from: edge.from, routing: edge.routing.to_string() });
        StepView {
            name: step.name.clone(),
            role,
            detail: step.detail(),
            parallelism: step.parallelism,
            inputs: inputs.collect(),
            rows_in: latest.rows_in,
            rows_out: latest.rows_out,
            rows_per_second: per_second(recent_rows as f64),
            busy_seconds: latest.busy_time.as_secs_f64(),
            utilization: (per_second(recent_busy_seconds) / step.parallelism as f64).min(1.0),
            state_bytes: step.state_spec().map(|_| latest.state_bytes),
            watermark: watermark_millis(latest.watermark),
            ended: latest.watermark == Watermark::END,
            idle: status.sources.iter().any(|source| source.step == id && source.is_idle),
        }
    }

    /// The sources that keep a step of a streaming job waiting. For each step that has rows and a stalled
    /// watermark, that is the upstream source which is furthest behind, if it is stalled too.
    fn stalled_sources(&self, status: &JobStatus, time: f64) -> Vec<StalledSource> {
        let mut stalled: Vec<StalledSource> = Vec::new();
        if self.plan.is_bounded() {
            return stalled;
        }
        let is_stalled = |id: StepId| time - self.activity[id].watermark_advanced_at >= STALL_SECONDS;
        for (id, step) in self.plan.steps.iter().enumerate() {
            let waits_for_watermark = step.state_spec().is_some()
                && step.needs().contains(StepNeeds::WATERMARK)
                && status.steps[id].rows_in > 0;
            if waits_for_watermark
                && is_stalled(id)
                && let Some(source) = slowest_upstream_source(status, id)
                && is_stalled(source)
                && !stalled.iter().any(|reported| reported.source == source)
            {
                stalled.push(self.describe_stall(status, source, &step.name, time));
            }
        }
        stalled
    }

    fn describe_stall(
        &self,
        status: &JobStatus,
        source: StepId,
        waiting_step: &str,
        time: f64,
    ) -> StalledSource {
        let name = &self.plan.steps[source].name;
        let counters = &status.steps[source];
        let position = match watermark_millis(counters.watermark) {
            Some(_) => format!("at {}", counters.watermark),
            None => "back".to_owned(),
        };
        let stall = |cause: &str, help| StalledSource {
            source,
            message: format!(
                "{name} holds the watermark {position}, so {waiting_step} cannot move on: {cause}"
            ),
            help,
        };
        let seconds_without_rows = time - self.activity[source].received_rows_at;
        if counters.rows_in == 0 {
            stall("it has given no rows", IDLE_TIMEOUT_HELP)
        } else if seconds_without_rows < STALL_SECONDS {
            stall("a partition is silent, or its times do not advance", IDLE_TIMEOUT_HELP)
        } else {
            stall(
                &format!("it has given no rows for {}", format_seconds(seconds_without_rows)),
                LATER_ROWS_HELP,
            )
        }
    }
}

/// The watermark as an instant. `None` before the first watermark and after the end of the input.
fn watermark_millis(watermark: Watermark) -> Option<i64> {
    let is_instant = Watermark::START < watermark && watermark < Watermark::END;
    if is_instant { Some(watermark.to_ticks(TimeUnit::Millisecond)) } else { None }
}

fn total_rate(steps: &[StepView], role: StepRole) -> f64 {
    // `sum` would give -0.0 for no steps.
    steps.iter().filter(|step| step.role == role).fold(0.0, |total, step| total + step.rows_per_second)
}

/// The lowest watermark among the active sources, or if none has one among the idle sources.
fn lowest_source_watermark(steps: &[StepView]) -> Option<i64> {
    let sources = || steps.iter().filter(|step| step.role == StepRole::Source);
    let among_active = sources().filter(|source| !source.idle).filter_map(|source| source.watermark).min();
    among_active.or_else(|| sources().filter_map(|source| source.watermark).min())
}

/// Among the sources that feed `step` and have not ended, the one with the lowest watermark. An active source
/// is preferred to an idle one.
fn slowest_upstream_source(status: &JobStatus, step: StepId) -> Option<StepId> {
    let is_upstream = upstream_steps(&status.plan, step);
    status
        .sources
        .iter()
        .filter(|source| is_upstream[source.step] && source.input_status != InputStatus::Ended)
        .min_by_key(|source| (source.is_idle, status.steps[source.step].watermark))
        .map(|source| source.step)
}

/// For each step of `plan`, whether its rows reach `step`. A step's inputs have lower ids than the step.
fn upstream_steps(plan: &Plan, step: StepId) -> Vec<bool> {
    let mut is_upstream = vec![false; plan.steps.len()];
    is_upstream[step] = true;
    for id in (0..=step).rev() {
        if is_upstream[id] {
            for input in &plan.steps[id].inputs {
                is_upstream[input.from] = true;
            }
        }
    }
    is_upstream
}

/// The mean share of their input that the sources have read, if all are bounded and any knows its share. A
/// source that does not know counts as 0 until it ends, and then as 1.
fn fraction_read(status: &JobStatus) -> Option<f64> {
    if !status.plan.is_bounded() || status.sources.iter().all(|source| source.fraction_read.is_none()) {
        return None;
    }
    let mut total = 0.0;
    for source in &status.sources {
        let if_unknown = if source.input_status == InputStatus::Ended { 1.0 } else { 0.0 };
        total += source.fraction_read.unwrap_or(if_unknown);
    }
    Some(total / status.sources.len() as f64)
}

fn worker_view(status: &WorkerStatus) -> WorkerView {
    WorkerView {
        url: status.url.clone(),
        rows_read: status.rows_read,
        busy_seconds: status.busy_time.as_secs_f64(),
        state_bytes: status.state_bytes,
        sent_bytes: status.sent_bytes,
    }
}

fn checkpoint_views(status: &JobStatus) -> Vec<CheckpointView> {
    let mut views = Vec::new();
    for checkpoint in &status.recent_checkpoints {
        let commit_seconds = checkpoint.commit_duration.as_secs_f64();
        views.push(CheckpointView { taken_at: checkpoint.taken_at.0, commit_seconds });
    }
    views
}

fn rejected_row_views(handle: &JobHandle) -> Vec<RejectedRowView> {
    let mut views = Vec::new();
    for recent in handle.recent_rejected_rows() {
        let rejected = recent.row;
        views.push(RejectedRowView {
            at: recent.recorded_at.0,
            reason: rejected.reason_name(),
            place: rejected.position.unwrap_or(rejected.table),
            cause: rejected.cause,
            row: rejected.row,
        });
    }
    views
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connector::PrintStyle;
    use crate::runtime::Driver;
    use crate::settings::Settings;
    use crate::sql::{Script, SqlSession};

    /// A job that is run by hand, ten rows at a time, and its observer.
    struct ObservedJob {
        driver: Driver,
        handle: JobHandle,
        observer: RunObserver,
    }

    impl ObservedJob {
        fn start(sql: &str) -> Self {
            let handle = JobHandle::default();
            let settings = Settings { parallelism: 1, micro_batch_max_rows: Some(10), ..Settings::default() };
            let script = Script::new("test", sql, &Default::default()).unwrap();
            let session = SqlSession::new(settings.clone(), PrintStyle::Json);
            let plan = session.plan_jobs(&script, &handle).unwrap().remove(0);
            let driver = Driver::start(plan, &settings, 1, &handle).unwrap();
            Self { driver, handle, observer: RunObserver::default() }
        }

        /// Runs one micro-batch at `second`, and observes the job.
        fn step_at(&mut self, second: i64) -> JobView {
            let now = Millis(second * 1000);
            self.driver.run_micro_batch(now).unwrap();
            self.observer.observe(&self.handle, second as f64, now).job.unwrap()
        }
    }

    #[test]
    fn the_time_left_follows_from_the_pace() {
        let mut job = ObservedJob::start(
            "CREATE TABLE g (n INT) WITH ('connector' = 'datagen', 'number-of-rows' = '100');
             CREATE TABLE b WITH ('connector' = 'blackhole') AS SELECT * FROM g",
        );
        assert_eq!(job.step_at(0).seconds_left, None);
        let view = job.step_at(2);
        assert_eq!(view.fraction_read, Some(0.2));
        assert_eq!(view.rows_per_second, 5.0);
        assert_eq!(view.seconds_left.map(f64::round), Some(16.0));
    }

    #[test]
    fn the_source_without_rows_is_reported_as_stalled_and_the_busy_one_is_not() {
        let empty_folder = tempfile::tempdir().unwrap();
        let mut job = ObservedJob::start(&format!(
            "CREATE TABLE busy (n INT, ts AS LOCALTIMESTAMP, WATERMARK FOR ts AS ts) WITH ('connector' = 'datagen');
             CREATE TABLE quiet (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
               WITH ('path' = '{}', 'format' = 'json', 'source.monitor-interval' = '1s');
             CREATE VIEW every AS SELECT ts FROM busy UNION ALL SELECT ts FROM quiet;
             CREATE TABLE b WITH ('connector' = 'blackhole') AS
               SELECT COUNT(*) AS n FROM every GROUP BY TUMBLE(ts, INTERVAL '1' SECOND)",
            empty_folder.path().display()
        ));
        for second in 0..8 {
            let stalled = job.step_at(second).stalled_sources;
            assert_eq!(stalled.len(), usize::from(second >= 5));
            for source in stalled {
                assert!(source.message.contains("quiet holds the watermark back"), "{}", source.message);
            }
        }
    }
}
