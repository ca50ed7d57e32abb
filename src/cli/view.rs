//! What is shown of a job, worked out from its counters as they move: rates, lag, time left and stalls.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::TimeUnit;
use serde::Serialize;

use crate::connector::InputStatus;
use crate::plan::{Plan, StepId, StepKind, StepNeeds};
use crate::runtime::{JobHandle, JobStatus, Report, StepStatus, WorkerStatus};
use crate::time::{Millis, Watermark};

/// Rates are means over this many seconds.
const RATE_SPAN: f64 = 5.0;
/// A watermark that stands still for this many seconds is held.
const HELD_AFTER: f64 = 5.0;
/// The plots have one point a second.
const POINTS: usize = 600;

/// A run at one moment. Instants are milliseconds from the epoch, and spans are seconds.
#[derive(Clone, Default, Serialize)]
pub struct View {
    pub phase: Phase,
    pub now: i64,
    pub totals: Report,
    pub job: Option<Job>,
    pub rejected: Vec<Rejected>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Starting,
    Running,
    Stopping,
    Ended,
}

#[derive(Clone, Default, Serialize)]
pub struct Job {
    /// Counts the jobs that were seen, from 1.
    pub number: usize,
    pub bounded: bool,
    /// Rows read in a second.
    pub rate: f64,
    /// The share of a bounded input that has been read, and the time that the rest should take.
    pub done: Option<f64>,
    pub left: Option<f64>,
    /// The lowest among the sources that have one and count, and how far it is behind the clock.
    pub watermark: Option<i64>,
    pub lag: Option<f64>,
    pub state_bytes: u64,
    /// The time since the driver last came round its loop.
    pub silent: f64,
    pub held: Vec<Held>,
    pub steps: Vec<Step>,
    pub stages: Vec<Vec<StepId>>,
    pub workers: Vec<Worker>,
    /// The latest first: when it was cut, and how long its commit took.
    pub checkpoints: Vec<(i64, f64)>,
    pub history: VecDeque<Point>,
}

#[derive(Clone, Serialize)]
pub struct Step {
    pub name: String,
    pub kind: &'static str,
    pub detail: String,
    pub parallelism: usize,
    pub inputs: Vec<(StepId, String)>,
    pub rows_in: u64,
    pub rows_out: u64,
    /// Rows that it gives in a second, or for a sink takes.
    pub rate: f64,
    pub busy: f64,
    /// The share of its partitions' recent time that they spent in it.
    pub load: f64,
    /// None if it keeps no state.
    pub state_bytes: Option<u64>,
    pub watermark: Option<i64>,
    pub ended: bool,
    pub idle: bool,
}

#[derive(Clone, Serialize)]
pub struct Worker {
    pub url: String,
    pub rows_read: u64,
    pub busy: f64,
    pub state_bytes: u64,
    pub sent_bytes: u64,
}

impl Worker {
    fn of(status: &WorkerStatus) -> Self {
        let WorkerStatus { url, rows_read, busy_time: busy, state_bytes, sent_bytes } = status.clone();
        Self { url, rows_read, busy: busy.as_secs_f64(), state_bytes, sent_bytes }
    }
}

/// A source that keeps a step from closing anything.
#[derive(Clone, Serialize)]
pub struct Held {
    pub source: StepId,
    pub message: String,
    pub help: &'static str,
}

#[derive(Clone, Serialize)]
pub struct Point {
    at: i64,
    read: f64,
    written: f64,
    lag: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct Rejected {
    at: i64,
    reason: &'static str,
    place: String,
    cause: Option<String>,
    row: String,
}

/// Remembers enough of a run's past to give its views.
#[derive(Default)]
pub struct Observer {
    past: Option<Past>,
}

/// Its times are seconds on a steady clock.
struct Past {
    plan: Arc<Plan>,
    number: usize,
    /// Never empty.
    samples: VecDeque<(f64, Vec<StepStatus>)>,
    /// For each step, when its watermark last moved and when it last took a row.
    changed: Vec<(f64, f64)>,
    /// The run's own count of seconds, and when that last changed.
    beat: (f64, f64),
    /// A resumed job does not start from nothing, so its pace counts from the first share seen.
    first_done: Option<(f64, f64)>,
    next_point: f64,
    history: VecDeque<Point>,
}

impl Observer {
    /// `time` is in seconds from any fixed instant.
    pub fn view(&mut self, control: &JobHandle, time: f64, now: Millis) -> View {
        let totals = control.report();
        let job = control.status().map(|status| {
            let number = self.past.as_ref().map_or(1, |past| past.number + 1);
            self.past.take_if(|past| !Arc::ptr_eq(&past.plan, &status.plan));
            let past = self.past.get_or_insert_with(|| Past::new(&status, number, time));
            past.add(&status, totals.seconds, time);
            past.job(&status, time, now)
        });
        let rejected = control.recent_rejects().into_iter().map(|(at, row)| Rejected {
            at: at.0,
            reason: row.reason_name(),
            place: row.position.unwrap_or(row.table),
            cause: row.cause,
            row: row.row,
        });
        let phase = match job {
            _ if control.is_stop_requested() => Phase::Stopping,
            Some(_) => Phase::Running,
            None => Phase::Starting,
        };
        View { phase, now: now.0, totals, job, rejected: rejected.collect() }
    }
}

fn instant(watermark: Watermark) -> Option<i64> {
    (Watermark::START < watermark && watermark < Watermark::END)
        .then(|| watermark.ticks(TimeUnit::Millisecond))
}

impl Past {
    fn new(status: &JobStatus, number: usize, time: f64) -> Self {
        Self {
            plan: status.plan.clone(),
            number,
            samples: VecDeque::from([(time, status.steps.clone())]),
            changed: vec![(time, time); status.steps.len()],
            beat: (0.0, time),
            first_done: None,
            next_point: time + 1.0,
            history: VecDeque::new(),
        }
    }

    fn add(&mut self, status: &JobStatus, seconds: f64, time: f64) {
        let before = self.samples.back().map_or(&[][..], |(_, steps)| steps);
        for ((before, step), (moved, fed)) in before.iter().zip(&status.steps).zip(&mut self.changed) {
            if before.watermark != step.watermark {
                *moved = time;
            }
            if before.rows_in != step.rows_in {
                *fed = time;
            }
        }
        if seconds != self.beat.0 {
            self.beat = (seconds, time);
        }
        self.samples.push_back((time, status.steps.clone()));
        while self.samples.get(1).is_some_and(|(then, _)| time - then >= RATE_SPAN) {
            self.samples.pop_front();
        }
    }

    fn job(&mut self, status: &JobStatus, time: f64, now: Millis) -> Job {
        let steps: Vec<Step> = (0..status.steps.len()).map(|id| self.step(status, id, time)).collect();
        let of_kind = |kind| steps.iter().filter(move |step| step.kind == kind);
        let rate = |kind| of_kind(kind).fold(0.0, |sum, step| sum + step.rate);
        let lowest =
            |idle| of_kind("source").filter(|step| step.idle == idle).filter_map(|step| step.watermark).min();
        let watermark = lowest(false).or(lowest(true));
        let lag = watermark.map(|watermark| now.0.saturating_sub(watermark) as f64 / 1e3);
        if time >= self.next_point {
            self.next_point = time.max(self.next_point + 1.0);
            self.history.push_back(Point { at: now.0, read: rate("source"), written: rate("sink"), lag });
            self.history.drain(..self.history.len().saturating_sub(POINTS));
        }
        let done = done(status);
        let left = done.and_then(|done| {
            let (then, first) = *self.first_done.get_or_insert((time, done));
            (done > first).then(|| (time - then) * (1.0 - done) / (done - first))
        });
        Job {
            number: self.number,
            bounded: self.plan.is_bounded(),
            rate: rate("source"),
            done,
            left,
            watermark,
            lag,
            state_bytes: status.steps.iter().map(|step| step.state_bytes).sum(),
            silent: time - self.beat.1,
            held: self.held(status, time),
            stages: self.plan.stages.iter().map(|stage| stage.steps.clone()).collect(),
            workers: status.workers.iter().map(Worker::of).collect(),
            checkpoints: status.checkpoints.iter().map(|(cut, took)| (cut.0, took.as_secs_f64())).collect(),
            history: self.history.clone(),
            steps,
        }
    }

    fn step(&self, status: &JobStatus, id: StepId, time: f64) -> Step {
        let (step, seen) = (&self.plan.steps[id], &status.steps[id]);
        let (then, before) = (self.samples[0].0, &self.samples[0].1[id]);
        let a_second = |amount: f64| if time > then { amount / (time - then) } else { 0.0 };
        let (kind, rows) = match step.kind {
            StepKind::Source(_) => ("source", seen.rows_in - before.rows_in),
            StepKind::Operator(_) => ("operator", seen.rows_out - before.rows_out),
            StepKind::Sink(_) => ("sink", seen.rows_in - before.rows_in),
        };
        Step {
            name: step.name.clone(),
            kind,
            detail: step.detail(),
            parallelism: step.parallelism,
            inputs: step.inputs.iter().map(|edge| (edge.from, edge.routing.to_string())).collect(),
            rows_in: seen.rows_in,
            rows_out: seen.rows_out,
            rate: a_second(rows as f64),
            busy: seen.busy_time.as_secs_f64(),
            load: (a_second((seen.busy_time - before.busy_time).as_secs_f64()) / step.parallelism as f64)
                .min(1.0),
            state_bytes: step.state().map(|_| seen.state_bytes),
            watermark: instant(seen.watermark),
            ended: seen.watermark == Watermark::END,
            idle: status.sources.iter().any(|source| source.step == id && source.idle),
        }
    }

    /// For each step that has rows and a watermark that stands still, the furthest behind of its sources.
    fn held(&self, status: &JobStatus, time: f64) -> Vec<Held> {
        let mut held: Vec<Held> = Vec::new();
        for (id, step) in self.plan.steps.iter().enumerate().filter(|_| !self.plan.is_bounded()) {
            let waits = step.state().is_some()
                && step.needs().contains(StepNeeds::WATERMARK)
                && status.steps[id].rows_in > 0;
            if !waits || time - self.changed[id].0 < HELD_AFTER {
                continue;
            }
            let above = above(&self.plan, id);
            let open = status
                .sources
                .iter()
                .filter(|source| above[source.step] && source.input_status != InputStatus::Ended);
            let Some(last) = open.min_by_key(|source| (source.idle, status.steps[source.step].watermark))
            else {
                continue;
            };
            let (moved, fed) = self.changed[last.step];
            if time - moved < HELD_AFTER || held.iter().any(|held| held.source == last.step) {
                continue;
            }
            let (name, seen) = (&self.plan.steps[last.step].name, &status.steps[last.step]);
            let at =
                instant(seen.watermark).map_or_else(|| "back".into(), |_| format!("at {}", seen.watermark));
            let (cause, help) = match () {
                () if seen.rows_in == 0 => ("it has given no rows".to_owned(), SET_IDLE_TIMEOUT),
                () if time - fed < HELD_AFTER => {
                    ("a partition is silent, or its times do not advance".to_owned(), SET_IDLE_TIMEOUT)
                }
                () => (format!("it has given no rows for {}", super::line::span(time - fed)), LATER_ROWS),
            };
            let message =
                format!("{name} holds the watermark {at}, so {} cannot move on: {cause}", step.name);
            held.push(Held { source: last.step, message, help });
        }
        held
    }
}

const SET_IDLE_TIMEOUT: &str =
    "set 'table.exec.source.idle-timeout' to go on without a silent source or partition";
const LATER_ROWS: &str = "only later rows move a watermark; 'table.exec.source.idle-timeout' lets other sources go on without this one";

/// For each step, whether its rows reach `step`.
fn above(plan: &Plan, step: StepId) -> Vec<bool> {
    let mut above = vec![false; plan.steps.len()];
    above[step] = true;
    for id in (0..=step).rev() {
        if above[id] {
            plan.steps[id].inputs.iter().for_each(|edge| above[edge.from] = true);
        }
    }
    above
}

/// The mean of the sources' shares, if all are bounded and any knows its own.
fn done(status: &JobStatus) -> Option<f64> {
    let share = |source: &crate::runtime::SourceStatus| {
        source.fraction_read.or((source.input_status == InputStatus::Ended).then_some(1.0))
    };
    let is_known =
        status.plan.is_bounded() && status.sources.iter().any(|source| source.fraction_read.is_some());
    is_known.then(|| status.sources.iter().filter_map(share).sum::<f64>() / status.sources.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connector::PrintStyle;
    use crate::runtime::Driver;
    use crate::settings::Settings;
    use crate::sql::{Script, SqlSession};

    fn start(sql: &str, control: &JobHandle) -> Driver {
        let settings = Settings { parallelism: 1, max_rows: Some(10), ..Settings::default() };
        let script = Script::new("test", sql, &Default::default()).unwrap();
        let plan =
            SqlSession::new(settings.clone(), PrintStyle::Json).plans(&script, control).unwrap().remove(0);
        Driver::start(plan, &settings, 1, control).unwrap()
    }

    #[test]
    fn the_time_left_follows_from_the_pace() {
        let (control, mut observer) = (JobHandle::default(), Observer::default());
        let mut driver = start(
            "CREATE TABLE g (n INT) WITH ('connector' = 'datagen', 'number-of-rows' = '100');
             CREATE TABLE b WITH ('connector' = 'blackhole') AS SELECT * FROM g",
            &control,
        );
        let mut at = |second: i64| {
            driver.run_micro_batch(Millis(second * 1000)).unwrap();
            observer.view(&control, second as f64, Millis(second * 1000)).job.unwrap()
        };
        assert_eq!(at(0).left, None);
        let job = at(2);
        assert_eq!((job.done, job.rate, job.left.map(f64::round)), (Some(0.2), 5.0, Some(16.0)));
    }

    #[test]
    fn the_silent_source_is_named_and_the_busy_one_is_not() {
        let (control, mut observer, empty) =
            (JobHandle::default(), Observer::default(), tempfile::tempdir().unwrap());
        let sql = format!(
            "CREATE TABLE busy (n INT, ts AS LOCALTIMESTAMP, WATERMARK FOR ts AS ts) WITH ('connector' = 'datagen');
             CREATE TABLE quiet (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
               WITH ('path' = '{}', 'format' = 'json', 'source.monitor-interval' = '1s');
             CREATE VIEW every AS SELECT ts FROM busy UNION ALL SELECT ts FROM quiet;
             CREATE TABLE b WITH ('connector' = 'blackhole') AS
               SELECT COUNT(*) AS n FROM every GROUP BY TUMBLE(ts, INTERVAL '1' SECOND)",
            empty.path().display()
        );
        let mut driver = start(&sql, &control);
        for second in 0..8 {
            driver.run_micro_batch(Millis(second * 1000)).unwrap();
            let job = observer.view(&control, second as f64, Millis(second * 1000)).job.unwrap();
            assert_eq!(job.held.len(), usize::from(second >= 5));
            for held in job.held {
                assert!(held.message.contains("quiet holds the watermark back"), "{}", held.message);
            }
        }
    }
}
