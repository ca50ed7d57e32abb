//! Tests of the commit protocol: crashes at each of its steps, fencing, failures and `INSERT OVERWRITE`.

use serde_json::{Value, json};

use super::harness::{OutputTable, ROLLOVER, SinkJob, values_below};
use crate::connector::BarrierKind::{self, EndOfInput, Periodic};
use crate::connector::InsertMode;
use crate::connector::file_writer::from_json;
use crate::connector::filesystem::sink::state::FileSinkState;

/// A job in the crash tests takes this many checkpoints, each after ten more rows.
const CHECKPOINTS: i64 = 3;

/// The last step of a checkpoint that a job completes before it crashes, in the order of the steps.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum CrashAfter {
    Write,
    Prepare,
    Manifest,
    /// The commit has copied one file to its final path, and has not removed the staged file.
    FirstCopy,
    Commit,
}

const CRASH_POINTS: [CrashAfter; 5] =
    [CrashAfter::Write, CrashAfter::Prepare, CrashAfter::Manifest, CrashAfter::FirstCopy, CrashAfter::Commit];

fn barrier_kind(checkpoint: i64) -> BarrierKind {
    if checkpoint + 1 == CHECKPOINTS { EndOfInput } else { Periodic }
}

/// Writes the ten rows that come before `checkpoint`. The checkpoint's index is also its time.
fn write_rows(job: &mut SinkJob, checkpoint: i64) {
    job.write(checkpoint * 10..checkpoint * 10 + 10, checkpoint);
}

/// Does the first half of a move in a store without renames: copies a staged file, and leaves the original.
fn copy_first_pending_file(table: &OutputTable, manifest: Value) {
    let state: FileSinkState = from_json(manifest).unwrap();
    let file = &state.to_publish[0];
    table.create_file(
        &file.path,
        &table.staged_files()[&format!("_sakia-staged-job/{}.staged", file.staged_name)],
    );
}

/// Crashes a job in `crashing_checkpoint`, resumes it, and checks that each row is published exactly once. A job that
/// `aborts` fails with an error, and one that does not is killed.
fn crash_and_resume(table: &OutputTable, crashing_checkpoint: i64, crash: CrashAfter, aborts: bool) {
    let mut job = table.start();
    let mut manifest = None;
    let mut durable_checkpoints = 0;
    for checkpoint in 0..=crashing_checkpoint {
        let last_step = if checkpoint == crashing_checkpoint { crash } else { CrashAfter::Commit };
        write_rows(&mut job, checkpoint);
        if last_step >= CrashAfter::Prepare {
            let prepared = job.prepare(checkpoint, barrier_kind(checkpoint));
            if last_step >= CrashAfter::Manifest {
                manifest = Some(prepared);
                durable_checkpoints = checkpoint + 1;
            }
        }
        match last_step {
            CrashAfter::FirstCopy => copy_first_pending_file(table, manifest.clone().unwrap()),
            CrashAfter::Commit => job.committer.commit().unwrap(),
            _ => {}
        }
    }
    if aborts {
        job.writers.clear();
        job.committer.abort();
    }
    drop(job);
    let files_before_resume = table.published_files();
    let values = table.sorted_values();
    assert!(values.is_sorted_by(|a, b| a < b), "a value was published twice");
    assert!(values.iter().all(|&value| value < durable_checkpoints * 10));

    let mut job = table.resume(2, manifest);
    for checkpoint in durable_checkpoints..CHECKPOINTS {
        write_rows(&mut job, checkpoint);
        job.checkpoint(checkpoint, barrier_kind(checkpoint));
    }
    let case = format!("checkpoint {crashing_checkpoint}, {crash:?}, {}", table.root);
    assert_eq!(table.sorted_values(), values_below(CHECKPOINTS * 10), "{case}");
    let files = table.published_files();
    assert!(files_before_resume.iter().all(|(path, bytes)| files[path] == bytes), "{case}");
    assert!(table.staged_files().is_empty(), "{case}");
}

/// Crashes at each step of the second and of the last checkpoint, on fresh tables.
fn crash_at_every_step(new_tables: impl Fn() -> [OutputTable; 2]) {
    for checkpoint in 1..CHECKPOINTS {
        for (step, crash) in CRASH_POINTS.into_iter().enumerate() {
            let aborts = (checkpoint as usize + step).is_multiple_of(2);
            for table in new_tables() {
                crash_and_resume(&table, checkpoint, crash, aborts);
            }
        }
    }
}

#[test]
fn parquet_is_written_once_whichever_step_a_job_dies_at() {
    crash_at_every_step(|| OutputTable::in_each_store(&[(ROLLOVER, "1ms")]));
}

#[test]
fn partitioned_text_is_written_once_whichever_step_a_job_dies_at() {
    let options = [("format", "csv"), ("csv.header", "true"), ("compression", "gzip"), (ROLLOVER, "1ms")];
    crash_at_every_step(|| OutputTable::in_each_store(&options).map(OutputTable::partitioned));
}

#[test]
fn the_manifest_has_the_fields_of_checkpoint_format_1() {
    let stored = json!({
        "layout": "00ff",
        "growing": {"k=1/": {"since": 7, "pieces": [["a", 0, 10, false, 1, null]]}},
        "ready": [{"file": "b", "name": "part-b.csv", "size": 3, "checksum": null}],
        "withheld": [],
        "replaced": [{"name": "old.csv", "size": 5, "modified": 9}],
        "own": ["part-b.csv"],
        "wrote": true,
    });
    let state: FileSinkState = from_json(stored.clone()).unwrap();
    assert_eq!(serde_json::to_value(state).unwrap().to_string(), stored.to_string());
}

#[test]
fn a_file_that_a_consumer_removed_does_not_come_back() {
    for table in OutputTable::in_each_store(&[]) {
        let mut job = table.start();
        job.write(0..4, 0);
        let manifest = job.checkpoint(0, EndOfInput);
        table.root.remove_files(table.published_files().keys()).unwrap();
        table.resume(2, Some(manifest)).checkpoint(1, EndOfInput);
        assert!(table.published_files().is_empty());
    }
}

#[test]
fn neither_a_fenced_attempt_nor_another_job_harms_a_running_one() {
    for table in OutputTable::in_each_store(&[]) {
        let mut fenced = table.start();
        fenced.write(0..4, 0);
        let manifest = fenced.checkpoint(0, Periodic);
        let mut running = table.resume(2, Some(manifest));
        running.write(4..8, 0);
        running.checkpoint(0, Periodic);
        fenced.write(4..8, 0);
        fenced.prepare(0, EndOfInput);
        fenced.committer.abort();
        table.try_start("other", 3, InsertMode::Into, None).unwrap().committer.abort();
        running.checkpoint(0, EndOfInput);
        assert_eq!(table.values(), values_below(8));
    }
}

#[test]
fn lost_pieces_are_an_error() {
    let table = OutputTable::local(&[]);
    let mut job = table.start();
    job.write(0..4, 0);
    let manifest = job.checkpoint(0, Periodic);
    table.root.remove_files(table.staged_files().keys().take(1)).unwrap();
    let error = table.try_start("job", 2, InsertMode::Into, Some(manifest)).err().unwrap();
    assert!(error.message().contains("are gone"), "{error}");
}

#[test]
fn a_failed_job_without_checkpoints_leaves_nothing() {
    for table in OutputTable::in_each_store(&[]).map(OutputTable::partitioned) {
        let mut job = table.start_without_checkpoints();
        job.write(0..4, 0);
        job.prepare(0, EndOfInput);
        job.committer.abort();
        assert!(table.root.list_recursively().unwrap().is_empty());
        assert!(table.root.local_path.is_none_or(|path| !path.exists()));
    }
}

#[test]
fn overwriting_replaces_only_the_partitions_written_and_only_at_the_end() {
    for table in OutputTable::in_each_store(&[(ROLLOVER, "0")]).map(OutputTable::partitioned) {
        let mut job = table.start_without_checkpoints();
        job.write(0..4, 0);
        job.checkpoint(0, EndOfInput);
        table.create_file("k=0/_notes.csv", b"v\n");

        let mut job = table.try_start("next", 1, InsertMode::Overwrite, None).unwrap();
        job.write(8..9, 0);
        job.checkpoint(0, Periodic);
        let manifest = job.prepare(0, EndOfInput);
        assert_eq!(table.sorted_values(), values_below(4));
        for number in [2, 3] {
            let mut resumed =
                table.try_start("next", number, InsertMode::Overwrite, Some(manifest.clone())).unwrap();
            resumed.checkpoint(0, EndOfInput);
            assert_eq!(table.sorted_values(), [1, 3, 8]);
        }
        assert!(table.published_files().contains_key("k=0/_notes.csv"));
    }
}
