//! Stops stateful jobs at each step of the commit protocol, restores them at another parallelism, and
//! holds them to the answer of a run that was never stopped.
//!
//! `SAKIA_TEST_SEED` picks other input and other faults. With `SAKIA_TEST_EVERY_FAULT` set, each job meets
//! every kind of fault at every one of its store operations, which takes minutes.

mod faulty;
mod format_1;
mod jobs;
mod lake;
mod takeover;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use rand::prelude::*;

use self::faulty::{Fault, Faulty};
use self::jobs::{Job, Kind};
use self::lake::{Lake, Rows, View};
use super::{Driver, JobHandle, MicroBatchOutcome};
use crate::Result;
use crate::connector::{self, InsertMode, PrintStyle, TableSpec};
use crate::options::Options;
use crate::plan::{self, JobOutput, Plan};
use crate::settings::{RuntimeMode, Settings};
use crate::sql::{Script, SqlSession};
use crate::test_harness::test_env;
use crate::time::Millis;

/// One process's run of a job.
struct Attempt {
    job: Job,
    store: Faulty,
    settings: Settings,
}

impl Attempt {
    fn new(job: Job, lake: &Lake, parallelism: usize, fault: Option<Fault>) -> Self {
        let mut settings = Settings {
            mode: Some(if job.0 == Kind::Overwrites { RuntimeMode::Batch } else { RuntimeMode::Streaming }),
            parallelism,
            max_rows: Some(7 + parallelism),
            // These checkpoint state that has been spilled.
            memory_limit: (parallelism == 3).then_some(1),
            checkpoint_dir: Some("memory://lake/checkpoints".into()),
            rejects: Some("memory://lake/rejects".into()),
            ..Settings::default()
        };
        let store = Faulty::new(&lake.0, fault);
        settings.stores.register("memory://lake", Arc::new(store.clone()));
        Self { job, store, settings }
    }

    fn plan(&self) -> Result<Plan> {
        let ((kind, sql), settings) = (self.job, &self.settings);
        let script = |text| Script::new("job", text, &Default::default());
        let mut session = SqlSession::new(settings.clone(), PrintStyle::Json);
        session.run(&script(jobs::TABLES)?, &JobHandle::default())?;
        let query = session.plan_query(&script(sql)?)?;
        let columns = plan::analyze(query.clone(), settings)?.schema().fields().clone();
        let columns = columns.iter().map(|field| field.as_ref().clone().with_nullable(true));
        let format = match kind {
            Kind::Appends => "json",
            Kind::Updates => "debezium-json",
            Kind::Partitions | Kind::Overwrites => "parquet",
        };
        let table = TableSpec {
            name: "out".into(),
            schema: Arc::new(Schema::new(columns.collect::<Vec<_>>())),
            metadata: Vec::new(),
            partitioned_by: Vec::from_iter((kind == Kind::Partitions).then(|| "k".into())),
            primary_key: Vec::new(),
            // Some checkpoints then end files, and others leave them growing.
            options: Options::from_iter([
                ("path", "memory://lake/out"),
                ("format", format),
                ("sink.rolling-policy.rollover-interval", "2s"),
            ]),
            zone: settings.zone.clone(),
            stores: settings.stores.clone(),
        };
        let sink = connector::sink(
            &table,
            if kind == Kind::Overwrites { InsertMode::Overwrite } else { InsertMode::Into },
        )?;
        Plan::new(vec![JobOutput::new(table.name, query, sink)], settings)
    }

    fn start(&self) -> Result<Driver> {
        Driver::start(self.plan()?, &self.settings, 1, &JobHandle::default())
    }

    /// Also gives the step of each of its store operations.
    fn run(self) -> (Result<()>, Vec<String>) {
        (self.start().and_then(run_to_end), self.store.end())
    }
}

/// A micro-batch takes a second, and every second one is followed by a checkpoint.
fn run_to_end(mut driver: Driver) -> Result<()> {
    for second in 1.. {
        if driver.run_micro_batch(Millis(1000 * second))? == MicroBatchOutcome::Done {
            break;
        }
        if second % 2 == 0 {
            driver.checkpoint()?;
        }
    }
    driver.finish()
}

/// A job, its input, and what it gives when nothing disturbs it.
struct Case {
    job: Job,
    input: Lake,
    output: Rows,
    rejects: Rows,
}

impl Case {
    fn new(job: Job, rng: &mut StdRng) -> Self {
        let input = Lake::new(rng);
        Self::over(job, if job.0 == Kind::Overwrites { input.with_old_output() } else { input })
    }

    fn over(job: Job, input: Lake) -> Self {
        let lake = input.fork();
        let mut plain = Attempt::new(job, &lake, 1, None);
        (plain.settings.checkpoint_dir, plain.settings.max_rows) = (None, None);
        let ran = plain.start().and_then(|mut driver| {
            for second in 1.. {
                if driver.run_micro_batch(Millis(1000 * second))? == MicroBatchOutcome::Done {
                    break;
                }
            }
            driver.finish()
        });
        ran.unwrap_or_else(|error| panic!("{}: {error}", job.1));
        let (output, rejects) = (lake.view().rows("out"), lake.view().rows("rejects"));
        assert!(output.len() >= 3, "{} gives too little to test: {output:?}", job.1);
        assert_eq!(rejects.is_empty(), !job.1.contains("bids"), "{}", job.1);
        Self { job, input, output, rejects }
    }

    /// Holds what a reader sees now to what they saw before, and to the answer.
    fn check(&self, view: &View, earlier: &View, finished: bool) {
        let (output, rejects) = (view.rows("out"), view.rows("rejects"));
        let within = |part: &Rows, all: &Rows| part.iter().all(|(row, count)| all.get(row) >= Some(count));
        assert!(view.extends(earlier), "a file was changed or removed");
        assert!(self.job.0 == Kind::Updates || within(&output, &self.output), "wrong rows in {output:?}");
        assert!(within(&rejects, &self.rejects), "wrong rows in {rejects:?}");
        if finished || (self.job.0 == Kind::Overwrites && !view.has_old) {
            assert_eq!(output, self.output);
        }
        if finished {
            assert_eq!((&rejects, view.has_old), (&self.rejects, false));
        }
    }

    /// Runs the job into `fault`, and then again until a run meets none.
    fn survive(&self, mut parallelism: usize, fault: Fault, rng: &mut StdRng) {
        let (lake, mut fault, mut seen) = (self.input.fork(), Some(fault), View::default());
        loop {
            println!("  at parallelism {parallelism}: {fault:?}");
            let (outcome, steps) = Attempt::new(self.job, &lake, parallelism, fault).run();
            let met = fault.is_some_and(|fault| fault.after < steps.len());
            if let Err(error) = &outcome {
                assert!(met && error.message().contains("the store is down"), "{error}");
                assert!(!error.to_string().contains("hunter2"), "{error}");
            }
            let view = lake.view();
            self.check(&view, &seen, outcome.is_ok());
            if !met {
                return assert_tidy(&lake);
            }
            (seen, parallelism) = (view, (parallelism + rng.random_range(0..3)) % 4 + 1);
            // The first operations of a resume are those that finish the last commit.
            fault = rng.random_bool(0.3).then(|| any_fault(rng.random_range(0..25), rng));
        }
    }
}

fn assert_tidy(lake: &Lake) {
    let staged: Vec<_> = lake.names("").into_iter().filter(|name| name.contains("/_")).collect();
    assert_eq!(staged, [""; 0]);
    let manifests = lake.names("checkpoints").into_iter().filter(|name| name.contains("manifest"));
    assert_eq!(manifests.count(), 1);
}

fn any_fault(after: usize, rng: &mut StdRng) -> Fault {
    Fault { after, takes_effect: rng.random(), lasts: rng.random_bool(0.7) }
}

fn seeded() -> StdRng {
    StdRng::seed_from_u64(test_env::seed(1))
}

/// `choose` picks faults from the steps of an undisturbed run.
fn stop(jobs: &[Job], choose: fn(&[String], &mut StdRng) -> Vec<Fault>) {
    let rng = &mut seeded();
    let choose = if std::env::var_os("SAKIA_TEST_EVERY_FAULT").is_some() { every_fault } else { choose };
    for &job in jobs {
        let (case, parallelism) = (Case::new(job, rng), rng.random_range(2..=3));
        let (outcome, steps) = Attempt::new(job, &case.input.fork(), parallelism, None).run();
        outcome.unwrap();
        assert!(steps.iter().any(|step| step == "put checkpoints/job/runs"), "{steps:?}");
        println!("{}", job.1);
        for fault in choose(&steps, rng) {
            println!(" {}", steps[fault.after]);
            case.survive(parallelism, fault, rng);
        }
    }
}

fn every_fault(steps: &[String], _: &mut StdRng) -> Vec<Fault> {
    let kinds = [(false, true), (true, true), (false, false), (true, false)];
    let at = |after| kinds.map(|(takes_effect, lasts)| Fault { after, takes_effect, lasts });
    (0..steps.len()).flat_map(at).collect()
}

/// A read has no effect to take, so only a write fails in both ways.
fn at_every_operation(steps: &[String], rng: &mut StdRng) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (after, step) in steps.iter().enumerate() {
        faults.push(Fault { after, takes_effect: false, lasts: true });
        if ["put", "copy", "delete"].iter().any(|verb| step.starts_with(verb)) {
            faults.push(Fault { takes_effect: true, ..any_fault(after, rng) });
        }
    }
    faults
}

/// Each step recurs at every checkpoint, and fails at one of them. Those on input and rejects are the
/// same for any job, and are left to [`at_every_operation`].
fn at_every_step(steps: &[String], rng: &mut StdRng) -> Vec<Fault> {
    let mut places: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (place, step) in steps.iter().enumerate() {
        if step.contains(" checkpoints") || step.contains(" out") {
            places.entry(step).or_default().push(place);
        }
    }
    places.into_values().map(|places| any_fault(*places.choose(rng).unwrap(), rng)).collect()
}

#[test]
fn a_job_survives_a_fault_at_every_store_operation() {
    stop(&[jobs::TUMBLE], at_every_operation);
}

#[test]
fn windows_survive_a_fault_at_every_step() {
    stop(jobs::WINDOWS, at_every_step);
}

#[test]
fn batch_jobs_survive_a_fault_at_every_step() {
    stop(jobs::BATCH, at_every_step);
}

#[test]
fn policy_windows_survive_a_fault_at_every_step() {
    stop(jobs::POLICY_WINDOWS, at_every_step);
}

#[test]
fn updating_results_survive_a_fault_at_every_step() {
    stop(jobs::UPDATING, at_every_step);
}

#[test]
fn joins_survive_a_fault_at_every_step() {
    stop(jobs::JOINS, at_every_step);
}

#[test]
fn whole_inputs_survive_a_fault_at_every_step() {
    stop(jobs::WHOLE_INPUTS, at_every_step);
}

#[test]
fn orders_survive_a_fault_at_every_step() {
    stop(jobs::ORDERS, at_every_step);
}

#[test]
fn row_order_survives_a_fault_at_every_step() {
    stop(jobs::ROW_ORDER, at_every_step);
}

#[test]
fn aggregates_survive_a_fault_at_every_step() {
    stop(jobs::AGGREGATES, at_every_step);
}

#[test]
fn frames_survive_a_fault_at_every_step() {
    stop(jobs::FRAMES, at_every_step);
}
