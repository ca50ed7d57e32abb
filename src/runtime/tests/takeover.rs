//! Two processes on one checkpoint: the second takes the job over, and the first is fenced off.

use std::sync::mpsc;

use super::support::harness::{
    CrashCase, TestProcess, assert_no_leftovers, micro_batch_time, run_with_checkpoints, seeded_rng,
};
use super::support::job_files::{JobFiles, PublishedFiles};
use super::support::jobs::TUMBLE;
use crate::runtime::Driver;

/// Starts a process that has state in a checkpoint, and has read more since.
fn start_first_process(files: &JobFiles) -> Driver {
    let mut driver = TestProcess::new(TUMBLE, files, 1, None).start().unwrap();
    for number in 1..=3 {
        driver.checkpoint().unwrap();
        driver.run_micro_batch(micro_batch_time(number)).unwrap();
    }
    driver
}

#[test]
fn a_process_that_is_taken_over_says_so_and_leaves_no_trace() {
    let case = CrashCase::with_random_input(TUMBLE, &mut seeded_rng());
    for successor_checkpoints in [0, 3] {
        let files = case.input.fork();
        let first = start_first_process(&files);
        let mut second = TestProcess::new(TUMBLE, &files, 3, None).start().unwrap();
        for _ in 0..successor_checkpoints {
            second.run_micro_batch(micro_batch_time(10)).unwrap();
            second.checkpoint().unwrap();
        }

        let published_before = files.published();
        let error = run_with_checkpoints(first).unwrap_err();
        assert!(error.message().contains("fenced off"), "{error}");
        assert!(published_before.contains_all_of(&files.published()), "the fenced process has published");

        run_with_checkpoints(second).unwrap();
        case.assert_complete(&files.published(), &published_before);
        assert_no_leftovers(&files);
    }
}

#[test]
fn a_process_is_taken_over_although_it_commits_whenever_its_state_is_read() {
    let case = CrashCase::with_random_input(TUMBLE, &mut seeded_rng());
    let files = case.input.fork();
    let mut first = start_first_process(&files);
    let second = TestProcess::new(TUMBLE, &files, 3, None);
    let (sender, receiver) = mpsc::channel();
    second.store.before_each_operation(move |label| {
        if label == "head checkpoints/job/runs" {
            sender.send(first.checkpoint().is_ok()).unwrap();
        }
    });
    second.run().result.unwrap();

    let commit_succeeded: Vec<bool> = receiver.try_iter().collect();
    assert_eq!(commit_succeeded.first(), Some(&true));
    assert_eq!(commit_succeeded.last(), Some(&false));
    case.assert_complete(&files.published(), &PublishedFiles::default());
}
