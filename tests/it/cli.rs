//! Tests of the `sakia` command: its options, standard streams, exit statuses and signals.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use serde_json::json;

use crate::command::{RunOutput, TestFolder, signal};

const ENDLESS_JOB: &str =
    "CREATE TABLE g (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000'); SELECT * FROM g;";

/// Starts a script with its output piped, and waits until it has printed a row.
fn start_and_wait_for_a_row(folder: &TestFolder, sql: &str) -> Child {
    let mut child =
        folder.command(&["run", "-e", sql]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut first_row = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut first_row).unwrap();
    assert!(!first_row.is_empty());
    child
}

#[test]
fn a_variable_inside_quotes_cannot_end_them() {
    let folder = TestFolder::new();
    let value = "it's */ -- '; DROP TABLE t; ${N}";
    let output = folder.run(
        "SELECT '${V}' AS `${C}`, ${N} AS n",
        &["--var", &format!("V={value}"), "--var", "N=1 + 1", "--var", "C=a`b"],
    );
    assert_eq!(output.sorted_rows(), [json!({"a`b": value, "n": 2})]);
    folder
        .run("SELECT '${DAY}'", &["--var", "DAYS=1"])
        .assert_exit(2, &["DAY has no value", "-e:1:9", "DAYS"]);
}

#[test]
fn the_command_line_wins_over_set_and_reset() {
    let script = "SET 'parallelism.default' = '2'; SET table.local-time-zone = Asia/Tokyo;
                  SET 'table.exec.state.ttl' = '1h'; RESET 'table.exec.state.ttl'; RESET 'parallelism.default'; SET;";
    let output = TestFolder::new().run(script, &["--set", "parallelism.default=3", "--format", "csv"]);
    assert_eq!(output.stdout, "key,value\nparallelism.default,3\ntable.local-time-zone,Asia/Tokyo\n");
}

#[test]
fn flinks_own_settings_get_one_warning_without_their_values() {
    let script = "SET 'fs.s3.secret-key' = 'hunter2'; SET 'pipeline.name' = 'x'; SELECT 1;";
    let output = TestFolder::new().run(script, &["--set", "taskmanager.numberOfTaskSlots=4"]);
    let warnings: Vec<_> = output.stderr.lines().filter(|line| line.starts_with("warning")).collect();
    assert_eq!(warnings.len(), 1, "{}", output.stderr);
    assert!(warnings[0].ends_with("fs.s3.secret-key, pipeline.name, taskmanager.numberOfTaskSlots"));
}

#[test]
fn a_wrong_command_exits_with_2() {
    let folder = TestFolder::new();
    folder.sakia(&["run"]).assert_exit(2, &["JOB.sql"]);
    folder.sakia(&["run", "missing.sql"]).assert_exit(2, &["missing.sql"]);
    folder.run("SELECT 1", &["--parallelism", "0"]).assert_exit(2, &["--parallelism", "at least 1"]);
    folder.run("SELECT 1", &["--memory-limit", "lots"]).assert_exit(2, &["--memory-limit", "512MB"]);
    folder.run("SELECT 1", &["--report", "no/such/folder.json"]).assert_exit(2, &["no/such/folder.json"]);
}

#[test]
fn a_script_saved_as_utf_16_runs() {
    let folder = TestFolder::new();
    let script = "\u{feff}SELECT 'é' AS e;\r\n";
    folder.write("job.sql", script.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(folder.sakia(&["run", "job.sql"]).sorted_rows(), [json!({"e": "é"})]);
}

#[test]
fn the_report_is_written_also_on_failure() {
    let folder = TestFolder::new();
    folder.write("good.csv", "1\n2\n").write("bad.csv", "1\nx\n");
    let script = "CREATE TABLE t (v INT) WITH ('path' = 'good.csv', 'csv.header' = 'false');
                  SELECT * FROM t; SELECT * FROM t /*+ OPTIONS('path' = 'bad.csv') */;";
    folder.run(script, &["--report", "report.json"]).assert_exit(1, &["bad.csv"]);
    assert_eq!(folder.read_json("report.json")["rows_written"], 2);
    folder.run("SELECT nothing", &["--report", "report.json"]).assert_exit(2, &["nothing"]);
    assert_eq!(folder.read_json("report.json")["rows_read"], 0);
}

#[test]
fn the_summary_names_late_rows() {
    let folder = TestFolder::new();
    folder.write("t.csv", "2024-01-01 00:01:00\n2024-01-01 00:00:00\n");
    let script = "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('path' = 't.csv');
                  SELECT COUNT(*) AS n FROM t GROUP BY TUMBLE(ts, INTERVAL '1' SECOND)";
    let output = folder.run(script, &["--set", "execution.runtime-mode=streaming"]);
    assert_eq!(output.sorted_lines(), [r#"{"n":1}"#]);
    output.assert_exit(0, &["2 rows read, 1 written", "warning: 1 late row", "--rejects"]);
}

#[test]
fn explain_describes_jobs_and_runs_none() {
    let folder = TestFolder::new();
    let script = "CREATE TABLE numbers (n INT) WITH ('path' = 'numbers.csv');
                  CREATE TABLE copied WITH ('path' = 'out', 'format' = 'json') AS SELECT * FROM numbers;";
    let output = folder.sakia(&["explain", "-e", script]);
    assert!(output.stdout.starts_with("job 1 (-e:2)") && output.stdout.contains("numbers"), "{output:?}");
    assert!(!folder.path("out").exists());
}

#[test]
fn inspect_reads_the_checkpoint_of_a_run() {
    let folder = TestFolder::new();
    folder.write("t.csv", "1\n");
    let script = "CREATE TABLE readings (v INT) WITH ('path' = 't.csv'); SELECT * FROM readings";
    assert_eq!(folder.run(script, &["--checkpoint", "state"]).sorted_lines(), [r#"{"v":1}"#]);
    let output = folder.sakia(&["inspect", "state"]);
    assert!(output.stdout.contains("readings"), "{output:?}");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let folder = TestFolder::new();
    let mut child = start_and_wait_for_a_row(&folder, ENDLESS_JOB);
    drop(child.stdout.take());
    let output = RunOutput::from(child.wait_with_output().unwrap());
    assert_eq!(output.status, Some(0));
    assert_eq!(output.stderr, "");
}

#[cfg(unix)]
#[test]
fn a_signal_stops_the_job_and_the_rest_of_the_script() {
    let folder = TestFolder::new();
    let child = start_and_wait_for_a_row(&folder, &format!("{ENDLESS_JOB} SELECT 'later'"));
    signal(&child, "TERM");
    let output = RunOutput::from(child.wait_with_output().unwrap());
    output.assert_exit(0, &["stopped after"]);
    assert!(!output.stdout.contains("later"));
}

#[cfg(unix)]
#[test]
fn a_second_signal_ends_a_job_that_cannot_stop() {
    // The job's one row is more than the pipe holds, so the job waits for ever for a reader.
    let folder = TestFolder::new();
    let mut command = folder.command(&["run", "-e", "SELECT REPEAT('x', 4000000)"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut results = BufReader::new(child.stdout.take().unwrap());
    assert!(!results.fill_buf().unwrap().is_empty());
    signal(&child, "TERM");
    let mut messages = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(messages.next().unwrap().unwrap().starts_with("stopping"));
    signal(&child, "INT");
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn a_diagram_escapes_names() {
    let script = r#"CREATE TABLE `a"]<i>\` (k INT) WITH ('connector' = 'datagen', 'number-of-rows' = '9');
                    SELECT k, COUNT(*) FROM `a"]<i>\` GROUP BY k"#;
    let diagram = |notation| {
        let arguments = ["explain", "-e", script, "-p", "2", "--graph", notation];
        TestFolder::new().sakia(&arguments).stdout
    };
    let mermaid = diagram("mermaid");
    assert!(mermaid.starts_with("flowchart"), "{mermaid}");
    assert!(mermaid.contains("a#34;#93;#60;i#62;#92;<"), "{mermaid}");
    assert!(mermaid.contains("==>|hash by key|"), "{mermaid}");
    let dot = diagram("dot");
    assert!(dot.starts_with("digraph") && dot.ends_with("}\n"), "{dot}");
    assert!(dot.contains(r#"a\"]<i>\\\n"#), "{dot}");
}

#[test]
fn the_shell_runs_piped_statements_until_one_fails() {
    let run_shell = |text: &str| {
        let folder = TestFolder::new();
        let mut command = folder.command(&["shell"]);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        RunOutput::from(child.wait_with_output().unwrap())
    };
    let view = "CREATE VIEW v AS\nSELECT 'a;\nb' AS s; -- done\n";
    assert_eq!(run_shell(&format!("{view}SELECT s FROM v")).sorted_rows(), [json!({"s": "a;\nb"})]);
    let output = run_shell(&format!("{view}SELECT 1 AS n;\nSELECT\n  ss FROM v;\nSELECT 2;\n"));
    output.assert_exit(2, &["input:2:3", "'s'"]);
    assert_eq!(output.stdout, "{\"n\":1}\n");
}

#[test]
fn a_result_is_ordered_by_a_column_whose_name_it_reuses() {
    let folder = TestFolder::new();
    folder.write("t.csv", "k,g\n1,a\n3,a\n2,b\n");
    for (query, expected) in [
        ("SELECT -k AS k FROM 't.csv' t ORDER BY t.k LIMIT 2", "k\n-1\n-2\n"),
        ("SELECT -k AS k FROM 't.csv' t ORDER BY t.k > 1, k", "k\n-1\n-3\n-2\n"),
        ("SELECT COUNT(*) AS g FROM 't.csv' t GROUP BY g ORDER BY t.g DESC", "g\n1\n2\n"),
    ] {
        let output = folder.run(query, &["--format", "csv"]);
        assert_eq!(output.stdout, expected, "{output:?}");
    }
}

#[test]
fn long_chains_of_operators_keep_their_meaning() {
    let folder = TestFolder::new();
    folder.write("t.csv", "k,s\n1,a\n700,b\n399,c\n");
    let disjunction = (0..400).map(|k| format!("k = {k}")).collect::<Vec<_>>().join(" OR ");
    let concatenation = " || k || '-'".repeat(200);
    let query = format!("SELECT NULLIF(s, 'c'){concatenation} AS s FROM 't.csv' WHERE {disjunction}");
    assert_eq!(
        folder.run(&query, &[]).sorted_rows(),
        [json!({"s": format!("a{}", "1-".repeat(200))}), json!({"s": null})]
    );
    folder
        .run(&format!("SELECT 1{}", " + 1".repeat(101)), &[])
        .assert_exit(2, &["limit of 100", "parentheses"]);
}
