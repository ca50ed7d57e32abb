//! `--workers` changes no answer, and a worker serves only those who may call it.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::command::{RunOutput, TestFolder};
use crate::workers::WorkerProcesses;

const TOKEN_VARIABLE: &str = "SAKIA_WORKER_TOKEN";
const COUNT_QUERY: &str = "CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'number-of-rows' = '50000'); SELECT COUNT(*) AS n FROM t";

/// A reading for each second. Every eleventh is a minute behind. The sensors' names are too long to be inlined in a
/// string view.
fn readings_csv(rows: usize) -> String {
    let line = |n: usize| {
        let second = (60 + n).saturating_sub(if n % 11 == 10 { 60 } else { 0 });
        format!("2024-01-01 00:{:02}:{:02},sensor number {},{n}\n", second / 60, second % 60, n % 13)
    };
    (0..rows).map(line).collect()
}

const READINGS_TABLE: &str = "
    SET 'execution.runtime-mode' = 'streaming'; SET 'sakia.micro-batch.max-rows' = '97';
    CREATE TABLE r (ts TIMESTAMP(3), k STRING, v INT, WATERMARK FOR ts AS ts - INTERVAL '2' SECOND)
    WITH ('path' = 'in/*.csv*');";

/// What a script has printed and rejected, each sorted, and its report.
struct ScriptOutcome {
    rows: Vec<String>,
    rejects: Vec<String>,
    report: Value,
}

/// Runs a script on 600 readings, of which 250 are in a file with a byte order mark and the rest in a gzip file.
fn run_on_readings(sql: &str, options: &[&str]) -> ScriptOutcome {
    let folder = TestFolder::new();
    let csv = readings_csv(600);
    let (last_newline_of_first, _) = csv.match_indices('\n').nth(249).unwrap();
    let (first, second) = csv.split_at(last_newline_of_first + 1);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(second.as_bytes()).unwrap();
    folder.write("in/1.csv", format!("\u{feff}{first}")).write("in/2.csv.gz", gzip.finish().unwrap());

    let output = folder.run(sql, &[&["--rejects", "rejects.json", "--report", "report"], options].concat());
    let read = |name| std::fs::read_to_string(folder.path(name)).unwrap_or_default();
    let mut rejects: Vec<String> = read("rejects.json").lines().map(String::from).collect();
    rejects.sort_unstable();
    ScriptOutcome {
        rows: output.sorted_lines().into_iter().map(String::from).collect(),
        rejects,
        report: serde_json::from_str(&read("report")).unwrap(),
    }
}

#[test]
fn workers_emit_the_rows_and_rejects_of_one_machine() {
    let window = "TUMBLE(TABLE r, DESCRIPTOR(ts), INTERVAL '10' SECOND)";
    let queries = [
        format!("SELECT k, window_end, SUM(v), COUNT(DISTINCT v) FROM {window} GROUP BY k, window_start, window_end"),
        "SELECT k, v, SUM(v) OVER (PARTITION BY k ORDER BY ts ROWS 3 PRECEDING) FROM r".into(),
        "SELECT k, window_start, COUNT(*) FROM SESSION(TABLE r PARTITION BY k, DESCRIPTOR(ts), INTERVAL '14' SECOND)
         GROUP BY k, window_start, window_end"
            .into(),
        "SELECT a.v, b.v, ARRAY[a.k, b.k] FROM r a JOIN r b
         ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '15' SECOND"
            .into(),
    ];
    let workers = WorkerProcesses::start(3);
    for query in queries {
        let sql = format!("{READINGS_TABLE} {query}");
        let ScriptOutcome { rows, rejects, report } = run_on_readings(&sql, &[]);
        assert!(
            !rows.is_empty() && rejects.iter().any(|line| line.contains(".csv:")),
            "{query}: {rejects:?}"
        );
        assert_eq!(report["shuffled_bytes"], 0);
        for parallelism in ["2", "7"] {
            let on_workers = run_on_readings(&sql, &[&workers.workers_argument(), "-p", parallelism]);
            assert_eq!(on_workers.rows, rows, "{query}");
            assert_eq!(on_workers.rejects, rejects, "{query}");
            for total in ["rows_read", "rows_written", "late_rows"] {
                assert_eq!(on_workers.report[total], report[total], "{total} of {query}");
            }
            assert_ne!(on_workers.report["shuffled_bytes"], 0);
        }
    }
}

#[test]
fn workers_know_the_tables_that_earlier_statements_made() {
    let sql = format!(
        "{READINGS_TABLE} RESET;
         CREATE TABLE copy WITH ('path' = 'copy', 'format' = 'parquet') AS SELECT k, v, '$${{kept}}' AS note FROM r;
         CREATE TABLE twin (half AS v / 2) LIKE copy;
         DROP TABLE copy; DROP TABLE r;
         CREATE VIEW copy AS SELECT * FROM twin /*+ OPTIONS('path' = 'copy/*.parquet') */ WHERE v < 3;
         CREATE TABLE IF NOT EXISTS twin (other INT) WITH ('path' = 'nowhere');
         SELECT note, SUM(half) AS total FROM copy GROUP BY note;
         SELECT COUNT(*) AS inferred FROM 'copy' JOIN (VALUES (1), (2)) AS few(n) ON n = v"
    );
    for count in [1, 2] {
        let ScriptOutcome { rows, .. } =
            run_on_readings(&sql, &[&WorkerProcesses::start(count).workers_argument()]);
        assert_eq!(rows, [r#"{"inferred":2}"#, r#"{"note":"${kept}","total":1}"#]);
    }
}

#[test]
fn the_driver_reads_the_standard_input_and_prints() {
    let folder = TestFolder::new();
    let workers = WorkerProcesses::start(2);
    let sql =
        "CREATE TABLE t WITH ('path' = '-', 'format' = 'json'); SELECT k, SUM(v) AS total FROM t GROUP BY k";
    folder.write("rows", "{\"k\":\"a\",\"v\":1}\n{\"k\":\"b\",\"v\":2}\n{\"k\":\"a\",\"v\":4}\n");
    let command = |verb| {
        let mut command = folder.command(&[verb, "-e", sql, &workers.workers_argument()]);
        RunOutput::from(command.stdin(std::fs::File::open(folder.path("rows")).unwrap()).output().unwrap())
    };
    assert_eq!(command("run").sorted_lines(), [r#"{"k":"a","total":5}"#, r#"{"k":"b","total":2}"#]);
    let plan = command("explain").stdout;
    let stages = plan.lines().filter(|line| line.starts_with("stage"));
    assert_eq!(
        Vec::from_iter(stages.map(|stage| stage.ends_with("on the driver"))),
        [true, false, true],
        "{plan}"
    );
}

#[test]
fn an_error_names_its_place_and_its_worker_and_leaves_no_output() {
    let folder = TestFolder::new();
    let workers = WorkerProcesses::start(2);
    folder.write("in/1.csv", readings_csv(300) + "2024-01-01 01:00:00,k,many\n");
    let sql = format!("{READINGS_TABLE} CREATE TABLE o WITH ('path' = 'out') AS SELECT v FROM r");
    folder
        .run(&sql, &[&workers.workers_argument()])
        .assert_exit(1, &["\"many\"", "in/1.csv:301", "on the worker http://127.0.0.1:"]);
    assert!(!folder.path("out").exists());
    assert_eq!(folder.run(COUNT_QUERY, &[&workers.workers_argument()]).sorted_lines(), [r#"{"n":50000}"#]);
}

#[test]
fn a_job_starts_with_the_workers_that_answer() {
    let folder = TestFolder::new();
    let workers = WorkerProcesses::start(2);
    let options = [&workers.workers_argument(), "--set=sakia.worker-timeout=2s", "-p", "2"];
    workers.signal(0, "STOP");
    let output = folder.run(COUNT_QUERY, &options);
    output.assert_exit(0, &[&format!("runs without the worker {}", workers.urls[0])]);
    assert_eq!(output.sorted_lines(), [r#"{"n":50000}"#]);
    workers.signal(1, "STOP");
    folder
        .run(COUNT_QUERY, &options)
        .assert_exit(1, &["no worker answers", &workers.urls[0], &workers.urls[1]]);
    folder
        .run(COUNT_QUERY, &["--workers", "ftp://here"])
        .assert_exit(2, &["'ftp://here' is not the address", "--workers"]);
}

#[test]
fn a_job_that_cannot_roll_back_fails_when_it_loses_a_worker() {
    let sql = "CREATE TABLE t (n INT) WITH ('path' = '-', 'format' = 'csv'); SELECT n FROM t";
    for (options, help) in
        [(&[][..], "with --checkpoint"), (&["--checkpoint", "state"], "t cannot be read again")]
    {
        let folder = TestFolder::new();
        let workers = WorkerProcesses::start(2);
        let mut command = folder.command(&["run", "-e", sql, &workers.workers_argument()]);
        command.args(options).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut job = command.spawn().unwrap();
        let mut input = job.stdin.take().unwrap();
        writeln!(input, "1").unwrap();
        std::io::Read::read_exact(job.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        workers.signal(1, "KILL");
        RunOutput::from(job.wait_with_output().unwrap())
            .assert_exit(1, &[&format!("{} is lost", workers.urls[1]), help]);
    }
}

#[test]
fn a_worker_needs_a_token_beyond_loopback_and_then_asks_for_it() {
    let folder = TestFolder::new();
    let secret = "correct horse battery staple";
    let run = |mut command: Command, token: &str| {
        RunOutput::from(command.env(TOKEN_VARIABLE, token).output().unwrap())
    };
    run(folder.command(&["worker", "--listen", "0.0.0.0:0"]), "")
        .assert_exit(2, &["cannot listen on 0.0.0.0:0", TOKEN_VARIABLE]);
    run(folder.command(&["worker", "--listen", "0"]), "short").assert_exit(2, &["at least 16"]);

    let workers = WorkerProcesses::start_with(2, |command| {
        command.env(TOKEN_VARIABLE, secret);
    });
    let job = || folder.command(&["run", "-e", COUNT_QUERY, &workers.workers_argument()]);
    for wrong in ["", "correct horse battery stapler"] {
        let output = run(job(), wrong);
        output.assert_exit(2, &[&workers.urls[0], "the token is wrong or missing"]);
        assert!(!output.stderr.contains("horse"));
    }
    assert_eq!(run(job(), secret).sorted_lines(), [r#"{"n":50000}"#]);
}

#[test]
fn workers_serve_tls_to_drivers_that_trust_their_authority() {
    let folder = TestFolder::new();
    let make_certificate = |name: &str, extra_args: &str| {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
        let args = format!("{request} -subj /CN={name} -keyout {name}.key -out {name}.pem {extra_args}");
        let output =
            Command::new("openssl").args(args.split_whitespace()).current_dir(folder.path("")).output();
        let output = output.expect("this test needs the openssl command");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    };
    make_certificate("ca", "");
    make_certificate("stranger", "");
    make_certificate(
        "worker",
        "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let workers = WorkerProcesses::start_with(2, |command| {
        command
            .arg("--tls-cert")
            .arg(folder.path("worker.pem"))
            .arg("--tls-key")
            .arg(folder.path("worker.key"));
        command.env("SAKIA_WORKER_CA", folder.path("ca.pem"));
    });
    let run = |option: &str, trusted: &str| {
        RunOutput::from(
            folder
                .command(&["run", "-e", COUNT_QUERY, option])
                .env("SAKIA_WORKER_CA", trusted)
                .output()
                .unwrap(),
        )
    };
    assert!(workers.urls[0].starts_with("https://"));
    assert_eq!(run(&workers.workers_argument(), "ca.pem").sorted_lines(), [r#"{"n":50000}"#]);
    run(&workers.workers_argument(), "stranger.pem").assert_exit(1, &["no worker answers", "certificate"]);
    run(&workers.workers_argument().replace("https", "http"), "ca.pem")
        .assert_exit(1, &["no worker answers"]);
    let swapped =
        folder.command(&["worker", "--listen", "0", "--tls-cert", "ca.key", "--tls-key", "ca.pem"]).output();
    RunOutput::from(swapped.unwrap()).assert_exit(2, &["cannot use ca.key and ca.pem"]);
}
