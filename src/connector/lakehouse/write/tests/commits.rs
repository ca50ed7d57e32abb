//! Each row reaches the table's log exactly once, or the job is refused.

use rand::prelude::*;
use serde_json::Value;

use super::harness::{CommitFault, MemoryTable, TableJob, numbers};
use crate::connector::BarrierKind::{EndOfInput, Periodic, Stop};
use crate::connector::InsertMode;

const FAULTS: [CommitFault; 5] = [
    CommitFault::Rival,
    CommitFault::LostRequest,
    CommitFault::LostAnswer,
    CommitFault::LateRequest,
    CommitFault::Refusal,
];

/// Runs one attempt from the `checkpoint` and its number of rows, until it crashes or fails at a random step.
fn run_until_crash(
    job: &mut TableJob,
    checkpoint: &mut (Option<Value>, i64),
    now: &mut i64,
    rng: &mut StdRng,
) {
    let Ok(mut attempt) = job.start(checkpoint.0.clone()) else { return };
    loop {
        let end = checkpoint.1 + rng.random_range(0..9);
        *now += rng.random_range(0..8);
        attempt.write(&numbers(checkpoint.1..end), *now).unwrap();
        let state = attempt.prepare(*now, Periodic).unwrap();
        if rng.random_bool(0.1) {
            return;
        }
        *checkpoint = (Some(state), end);
        if rng.random_bool(0.15) {
            return;
        }
        if attempt.committer.commit().is_err() {
            return attempt.committer.abort();
        }
    }
}

#[test]
fn every_row_is_committed_once_through_crashes_rescaling_and_faulty_commits() {
    for seed in 0..12 {
        let mut rng = StdRng::seed_from_u64(seed);
        let table = MemoryTable::of_numbers();
        let mut job = TableJob::new(&table);
        let mut checkpoint = (None, 0);
        let mut now = 0;
        for _ in 0..6 {
            job.parallelism = rng.random_range(1..4);
            if seed % 2 == 1 {
                table.partition_by_remainder(rng.random_range(2..4));
            }
            table.contents.lock().faults = (0..3).map(|_| *FAULTS.choose(&mut rng).unwrap()).collect();
            run_until_crash(&mut job, &mut checkpoint, &mut now, &mut rng);
            let committed = table.numbers();
            assert!(committed.is_sorted_by(|a, b| a < b), "seed {seed}");
            assert!(committed.last() < Some(&checkpoint.1), "seed {seed}");
        }
        table.contents.lock().faults.clear();
        job.start(checkpoint.0).unwrap().checkpoint(now, EndOfInput).unwrap();
        assert_eq!(table.numbers(), Vec::from_iter(0..checkpoint.1), "seed {seed}");
        assert_eq!(table.orphans(), [""; 0], "seed {seed}");
    }
}

#[test]
fn each_fault_alone_leaves_one_commit() {
    for fault in &FAULTS[..4] {
        let table = MemoryTable::of_numbers();
        table.contents.lock().faults.push_back(*fault);
        let mut attempt = TableJob::new(&table).start(None).unwrap();
        attempt.write(&numbers(0..3), 0).unwrap();
        attempt.checkpoint(0, EndOfInput).unwrap();
        assert_eq!(table.numbers(), [0, 1, 2], "{fault:?}");
    }
}

#[test]
fn all_partitions_roll_in_one_commit_and_an_idle_job_commits_nothing() {
    let table = MemoryTable::of_numbers();
    table.partition_by_remainder(3);
    let mut attempt = TableJob::new(&table).start(None).unwrap();
    for number in 0..3 {
        attempt.write(&numbers(number..number + 1), number * 4).unwrap();
        attempt.checkpoint(number * 4, Periodic).unwrap();
    }
    assert_eq!(table.version().commit_count, 0);
    attempt.checkpoint(10, Periodic).unwrap();
    assert_eq!(table.numbers(), [0, 1, 2]);
    attempt.checkpoint(100, Periodic).unwrap();
    attempt.checkpoint(200, Stop).unwrap();
    assert_eq!(table.version().commit_count, 1);
}

#[test]
fn an_attempt_that_was_taken_over_does_not_repeat_the_commit() {
    let table = MemoryTable::of_numbers();
    let mut job = TableJob::new(&table);
    let mut first = job.start(None).unwrap();
    first.write(&numbers(0..2), 0).unwrap();
    let state = first.prepare(10, Periodic).unwrap();
    let mut second = job.start(Some(state)).unwrap();
    second.write(&numbers(2..4), 10).unwrap();
    second.checkpoint(20, Periodic).unwrap();
    first.committer.commit().unwrap();
    assert_eq!(table.numbers(), [0, 1, 2, 3]);
}

#[test]
fn an_overwrite_is_one_commit_at_the_end_that_a_resume_does_not_repeat() {
    let table = MemoryTable::of_numbers();
    let mut job = TableJob::new(&table);
    job.mode = InsertMode::Overwrite;
    let mut attempt = job.start(None).unwrap();
    attempt.write(&numbers(0..2), 0).unwrap();
    attempt.checkpoint(10, Periodic).unwrap();
    let state = attempt.checkpoint(20, Stop).unwrap();
    assert_eq!(table.version().commit_count, 0);
    let mut attempt = job.start(Some(state)).unwrap();
    attempt.write(&numbers(2..4), 20).unwrap();
    let state = attempt.checkpoint(20, EndOfInput).unwrap();
    job.start(Some(state)).unwrap();
    assert_eq!(table.numbers(), [0, 1, 2, 3]);
    assert_eq!(table.version().commit_count, 1);
}

#[test]
fn a_job_without_checkpoints_removes_its_files_unless_the_commit_may_have_happened() {
    let refused = vec![CommitFault::Refusal];
    let unanswered = vec![CommitFault::LostRequest; 20];
    for (faults, orphan_count) in [(refused, 0), (unanswered, 1)] {
        let table = MemoryTable::of_numbers();
        table.contents.lock().faults = faults.into();
        let mut job = TableJob::new(&table);
        job.is_resumable = false;
        let mut attempt = job.start(None).unwrap();
        attempt.write(&numbers(0..2), 0).unwrap();
        let error = attempt.checkpoint(0, EndOfInput).unwrap_err();
        attempt.committer.abort();
        assert_eq!(table.orphans().len(), orphan_count);
        assert_eq!(error.to_string().contains("may have happened"), orphan_count > 0, "{error}");
    }
}

#[test]
fn a_table_that_loses_an_accepted_commit_fails_the_next() {
    let table = MemoryTable::of_numbers();
    let mut attempt = TableJob::new(&table).start(None).unwrap();
    let mut commit_one_row = || {
        attempt.write(&numbers(0..1), 0).unwrap();
        attempt.checkpoint(10, Periodic)
    };
    commit_one_row().unwrap();
    let first_version = table.version();
    commit_one_row().unwrap();
    table.contents.lock().version = first_version;
    let error = commit_one_row().unwrap_err();
    assert!(error.message().contains("has lost commit 2"), "{error}");
}

#[test]
fn a_table_that_does_not_match_the_checkpoint_is_refused() {
    let table = MemoryTable::of_numbers();
    let mut job = TableJob::new(&table);
    let mut attempt = job.start(None).unwrap();
    let mut states = Vec::new();
    for number in 0..3 {
        if number == 2 {
            table.contents.lock().faults.push_back(CommitFault::Refusal);
        }
        attempt.write(&numbers(number..number + 1), 0).unwrap();
        states.push(attempt.prepare(10, Periodic).unwrap());
        assert_eq!(attempt.committer.commit().is_ok(), number < 2);
    }
    let mut assert_refused = |state: &Value, cause: &str| {
        let error = job.start(Some(state.clone())).err().unwrap();
        assert!(error.message().contains(cause), "{error}");
    };
    assert_refused(&states[0], "would write rows twice");
    let orphans = table.orphans();
    table.contents.lock().layout.data_folder.remove_files(orphans).unwrap();
    assert_refused(&states[2], "is gone or damaged");
    table.contents.lock().version.numbers_by_writer.clear();
    assert_refused(&states[2], "no longer records commit 2");
    table.contents.lock().layout.table_id = "second".into();
    assert_refused(&states[2], "dropped and created again");
    assert_eq!(table.numbers(), [0, 1]);
}
