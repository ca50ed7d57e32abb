//! Tests of `--log` and `--log-format`.

use serde_json::Value;

use crate::command::{RunOutput, TestFolder};

const COUNT_JOB: &str = "
    CREATE TABLE t (n INT)
      WITH ('path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '1s', 'csv.ignore-parse-errors' = 'true');
    SELECT COUNT(n) AS n FROM t";
const ONCE: [&str; 3] = ["--checkpoint", "checkpoints", "--once"];

/// Parses every line of the standard error as a JSON event.
fn events(output: &RunOutput) -> Vec<Value> {
    output.stderr.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[track_caller]
fn find<'a>(events: &'a [Value], message: &str) -> &'a Value {
    events.iter().find(|event| event["message"] == message).expect(message)
}

#[test]
fn the_json_log_tells_the_start_the_checkpoints_the_bad_records_and_the_resume() {
    let folder = TestFolder::new();
    folder.write("in/a.csv", "1\nx\n3\n");
    let arguments = [&ONCE[..], &["--log-format", "json"]].concat();
    let first = events(&folder.run(COUNT_JOB, &arguments));
    assert!(first.iter().all(|event| event["timestamp"].as_str().unwrap().ends_with('Z')));
    assert_eq!(find(&first, "no checkpoint to resume from")["folder"], "checkpoints/job-1");
    assert_eq!(find(&first, "job started")["job"], 1);
    assert_eq!(find(&first, "checkpoint committed")["number"], 2);
    assert_eq!(find(&first, "done")["bad_records"], 1);
    let bad_records = find(&first, "bad records");
    assert_eq!(bad_records["level"], "WARN");
    assert!(bad_records["first"].as_str().unwrap().contains("a.csv:2"), "{bad_records}");

    let second = events(&folder.run(COUNT_JOB, &arguments));
    assert_eq!(find(&second, "resumed from a checkpoint")["attempt"], 2);
}

#[test]
fn an_error_is_one_line_with_its_place() {
    let folder = TestFolder::new();
    let output = folder.run("SELECT `a\nb`", &["--log", "error"]);
    output.assert_exit(2, &["ERROR", "-e:1:8"]);
    assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
}

#[test]
fn the_variable_sets_the_level_and_the_option_wins() {
    let folder = TestFolder::new();
    let run = |level: &str, arguments: &[&str]| {
        let mut command = folder.command(&[&["run", "-e", "SELECT 1"], arguments].concat());
        RunOutput::from(command.env("SAKIA_LOG", level).output().unwrap())
    };
    run("INFO", &[]).assert_exit(0, &["INFO job started"]);
    assert_eq!(run("info", &["--log", "warn"]).stderr, "");
    assert!(run("info", &["--log", "off"]).stderr.starts_with("done after"));
    run("loud", &[]).assert_exit(2, &["'loud' is not one of off, error, warn, info, debug", "SAKIA_LOG"]);
}
