//! The orderly ends of a run: the end of its input, `--once`, a signal, and a second process.

use std::process::Command;

use super::support::{
    BackgroundJob, ONCE, SUMS, add_readings, has_staged_rows, has_staging_folder, published_sums, read_tree,
};
use crate::command::{RunOutput, TestFolder};

/// Starts [`SUMS`], and waits until it has closed one window and opened the next.
fn start_sums(folder: &TestFolder, args: &[&str]) -> BackgroundJob {
    add_readings(folder, "1.csv", &[(1, 1), (2, 2), (11, 4)]);
    let mut command = folder.command(&["run", "-e", SUMS]);
    command.args(args);
    let mut job = BackgroundJob::start(command);
    job.wait_until(|| has_staged_rows(folder));
    job
}

#[test]
fn once_keeps_windows_open_for_the_next_run() {
    let folder = TestFolder::new();
    add_readings(&folder, "1.csv", &[(1, 1), (11, 2)]);
    folder.run(SUMS, ONCE).assert_exit(0, &["2 rows read, 1 written"]);
    let published = read_tree(&folder.path("out"));
    folder.run(SUMS, ONCE).assert_exit(0, &["0 rows read, 0 written"]);
    assert_eq!(read_tree(&folder.path("out")), published);

    add_readings(&folder, "0.csv", &[(3, 100), (12, 4), (25, 8)]);
    folder
        .run(SUMS, &[ONCE, &["--parallelism", "3"]].concat())
        .assert_exit(0, &["3 rows read", "1 late row"]);
    assert_eq!(published_sums(&folder), [1, 6]);
    assert!(!has_staging_folder(&folder));
    folder.run(SUMS, &["--once"]).assert_exit(2, &["--checkpoint"]);
}

#[test]
fn a_finished_job_does_nothing() {
    let folder = TestFolder::new();
    let sql = SUMS.replace(", 'source.monitor-interval' = '20ms'", "");
    add_readings(&folder, "1.csv", &[(1, 1), (11, 2)]);
    folder.run(&sql, &["--checkpoint", "state"]).assert_exit(0, &["2 rows read"]);
    let published = read_tree(&folder.path("out"));
    let checkpoint_files = read_tree(&folder.path("state")).len();
    add_readings(&folder, "2.csv", &[(21, 4)]);
    folder.run(&sql, &["--checkpoint", "state"]).assert_exit(0, &["has finished", "0 rows read"]);
    assert_eq!(read_tree(&folder.path("out")), published);
    assert_eq!(read_tree(&folder.path("state")).len(), checkpoint_files);
}

#[test]
fn a_signal_publishes_what_is_finished_and_checkpoints_the_rest() {
    for signal in ["INT", "TERM"] {
        let folder = TestFolder::new();
        let mut job = start_sums(&folder, &["--checkpoint", "state"]);
        job.signal(signal);
        job.wait().assert_exit(0, &["stopped after"]);
        assert_eq!(published_sums(&folder), [3]);
        assert!(!has_staging_folder(&folder));
        add_readings(&folder, "2.csv", &[(12, 8), (21, 0)]);
        folder.run(SUMS, ONCE).assert_exit(0, &["2 rows read"]);
        assert_eq!(published_sums(&folder), [3, 12]);
    }
}

#[test]
fn a_signal_without_a_checkpoint_warns_of_the_open_windows() {
    let folder = TestFolder::new();
    let mut job = start_sums(&folder, &[]);
    job.signal("INT");
    job.wait().assert_exit(0, &["open windows and other state are lost"]);
    assert_eq!(published_sums(&folder), [3]);
    assert!(!has_staging_folder(&folder));
}

#[test]
fn a_stopped_overwrite_replaces_nothing() {
    let sql = "CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '${RATE}',
                 'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '5000');
               CREATE TABLE copied WITH ('path' = 'out', 'format' = 'json');
               INSERT OVERWRITE copied SELECT n AS total FROM numbers";
    for args in [&[][..], &["--checkpoint", "state"]] {
        let folder = TestFolder::new();
        folder.write("out/part-old.json", r#"{"total":0}"#);
        let mut command = folder.command(&["run", "-e", sql, "--var", "RATE=20"]);
        command.args(args);
        let mut job = BackgroundJob::start(command);
        job.wait_until(|| has_staged_rows(&folder));
        job.signal("TERM");
        job.wait().assert_exit(0, &["stopped after"]);
        assert_eq!(published_sums(&folder), [0]);
        assert_eq!(has_staging_folder(&folder), !args.is_empty());

        folder.run(sql, &[args, &["--var", "RATE=1000000"]].concat()).assert_exit(0, &["done after"]);
        assert_eq!(published_sums(&folder), Vec::from_iter(1..=5000));
        assert!(!has_staging_folder(&folder));
    }
}

#[test]
fn a_second_process_fences_the_first() {
    let folder = TestFolder::new();
    let mut first =
        start_sums(&folder, &["--checkpoint", "state", "--set", "execution.checkpointing.interval=50ms"]);
    add_readings(&folder, "2.csv", &[(12, 8), (21, 0)]);
    folder.run(SUMS, ONCE).assert_exit(0, &[]);
    first.wait().assert_exit(1, &["another process", "fenced off"]);
    assert_eq!(published_sums(&folder), [3, 12]);
}

#[test]
fn a_full_disk_fails_the_job_and_loses_nothing() {
    let folder = TestFolder::new();
    let sql = SUMS.replace("SUM(v) AS total", "SUM(v) AS total, REPEAT('x', 10000) AS filler");
    add_readings(&folder, "1.csv", &[(1, 1), (11, 2)]);
    folder.run(&sql, ONCE).assert_exit(0, &[]);
    add_readings(&folder, "2.csv", &[(12, 4), (21, 0)]);
    // With no space at all the checkpoint cannot be written, and with a little the output cannot.
    for (blocks, file) in [(0, "manifest"), (8, ".staged")] {
        let limited = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\"");
        let mut command = Command::new("sh");
        command.args(["-c", &limited, "sh", env!("CARGO_BIN_EXE_sakia"), "run", "-e", &sql]).args(ONCE);
        RunOutput::from(command.current_dir(folder.path("")).output().unwrap())
            .assert_exit(1, &["cannot write", file]);
        assert_eq!(published_sums(&folder), [1]);
    }
    folder.run(&sql, ONCE).assert_exit(0, &[]);
    assert_eq!(published_sums(&folder), [1, 6]);
    assert!(!has_staging_folder(&folder));
}
