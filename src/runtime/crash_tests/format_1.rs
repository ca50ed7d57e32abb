//! Resumes the checkpoints of format version 1 that `testdata/checkpoints` keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::jobs::{FINGERPRINTS, Job, KEPT, Kind, TUMBLE};
use super::lake::{Lake, View};
use super::{Attempt, Case, MicroBatchOutcome, seeded};
use crate::state::checkpoint::{CheckpointStore, StepFingerprint};
use crate::time::Millis;

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/checkpoints/1/sql").join(name)
}

fn is_to_be_written(folder: &Path) -> bool {
    std::env::var_os("SAKIA_TEST_WRITE_CHECKPOINTS").is_some() && !folder.exists()
}

fn jobs() -> impl Iterator<Item = (String, Job)> {
    let named = |(group, jobs): &(&'static str, &'static [Job])| {
        let group = *group;
        jobs.iter().zip(1..).map(move |(job, place)| (format!("{group}-{place}"), *job))
    };
    KEPT.iter().flat_map(named)
}

/// Keeps what the job has written when it crashes after a checkpoint, two thirds of the way through.
fn write(case: &Case, folder: &Path) {
    let mut whole = Attempt::new(case.job, &case.input.fork(), 2, None).start().unwrap();
    let micro_batches = (1..)
        .find(|second| whole.run_micro_batch(Millis(1000 * second)).unwrap() == MicroBatchOutcome::Done)
        .unwrap();
    let lake = case.input.fork();
    let mut driver = Attempt::new(case.job, &lake, 2, None).start().unwrap();
    for second in 1..=micro_batches * 2 / 3 {
        driver.run_micro_batch(Millis(1000 * second)).unwrap();
    }
    driver.checkpoint().unwrap();
    let input = case.input.names("");
    lake.save(folder, |name| input.iter().all(|own| own != name));
}

/// An attempt that is planned with the version of the checkpoint in `lake`.
fn resuming(job: Job, lake: &Lake) -> Attempt {
    let mut attempt = Attempt::new(job, lake, 3, None);
    attempt.settings.plan_version = crate::runtime::plan_version(&attempt.settings, 1).unwrap();
    attempt
}

#[test]
fn every_kept_checkpoint_resumes_to_the_uninterrupted_answer() {
    if is_to_be_written(&kept("input")) {
        Lake::new(&mut seeded()).save(&kept("input"), |_| true);
    }
    for (name, job) in jobs() {
        println!("{name}");
        let input = Lake(Default::default()).load(&kept("input"));
        let case = Case::over(job, if job.0 == Kind::Overwrites { input.with_old_output() } else { input });
        if is_to_be_written(&kept(&name)) {
            write(&case, &kept(&name));
        }
        let lake = case.input.fork().load(&kept(&name));
        let (resumed, control) = (resuming(job, &lake), super::JobHandle::default());
        let driver = super::Driver::start(resumed.plan().unwrap(), &resumed.settings, 1, &control);
        driver.and_then(super::run_to_end).unwrap();
        case.check(&lake.view(), &View::default(), true);
        let tables = resumed.plan().unwrap().steps.iter().filter(|step| step.inputs.is_empty()).count();
        assert!((1..40 * tables as u64).contains(&control.report().rows_read), "it did not resume midway");
    }
}

fn stored_fingerprints(attempt: &Attempt) -> BTreeMap<String, StepFingerprint> {
    let folder = attempt.settings.stores.locate("memory://lake/checkpoints/job-1").unwrap();
    CheckpointStore::open(folder).unwrap().1.unwrap().fingerprints
}

/// If this fails, the canonical text has changed, and users' checkpoints would be refused.
#[test]
fn the_kept_fingerprints_are_those_of_today() {
    for (job, place) in FINGERPRINTS.iter().zip(1..) {
        let lake =
            Lake(Default::default()).load(&kept("input")).load(&kept(&format!("fingerprints-{place}")));
        let attempt = resuming(*job, &lake);
        assert_eq!(attempt.plan().unwrap().fingerprints(), stored_fingerprints(&attempt), "{}", job.1);
    }
}

#[test]
fn a_checkpoint_without_fingerprints_is_followed_by_one_with_them() {
    let lake = Lake(Default::default()).load(&kept("input")).load(&kept("tumble-1"));
    let attempt = resuming(TUMBLE, &lake);
    assert!(stored_fingerprints(&attempt).is_empty());
    attempt.start().unwrap().checkpoint().unwrap();
    assert_eq!(
        Vec::from_iter(stored_fingerprints(&attempt).into_keys()),
        ["sink out", "source bids", "window aggregate 1"]
    );
}

/// `upserts` has its checkpoint among the tests of Kafka.
#[test]
fn the_kept_jobs_have_every_kind_of_stateful_step() {
    let lake = Lake::new(&mut seeded());
    let mut kinds = BTreeSet::new();
    for (_, job) in jobs() {
        let plan = Attempt::new(job, &lake, 2, None).plan().unwrap();
        let stateful = plan.steps.iter().filter(|step| step.state().is_some());
        kinds
            .extend(stateful.map(|step| step.name.trim_end_matches(|c: char| !c.is_alphabetic()).to_owned()));
    }
    assert_eq!(
        Vec::from_iter(kinds).join(", "),
        "aggregate, distinct, earliest, final rows, interval join, join, keep first, limit, lookup join, over, \
         policy window, rank, regular join, row order, running over, sequence numbers, session, sort, \
         temporal join, time sort, updating aggregate, updating rank, window aggregate, window join, \
         window over, window rank"
    );
}
