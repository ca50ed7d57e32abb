//! Tests in which the binary reads files, folders and the standard input.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::command::{RunOutput, TestFolder};

/// The columns of the sample files `orders*`.
const ORDER_COLUMNS: &str = "order_id INT, city STRING, ordered_at TIMESTAMP(3), due DATE, qty INT, \
                      unit_price DOUBLE, paid BOOLEAN, note STRING";

/// Reads a file from `testdata/samples`.
fn sample(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/testdata/samples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A script that declares a table and selects all of it.
fn select_all(columns: &str, options: &str) -> String {
    format!("CREATE TABLE t ({columns}) WITH ({options}); SELECT * FROM t")
}

/// A `sakia run` process with pipes for its standard input and output. Dropping it kills the process.
struct PipedJob {
    process: Child,
    /// The rows that the process prints, parsed from JSON.
    rows: Receiver<Value>,
}

impl PipedJob {
    fn start(folder: &TestFolder, sql: &str) -> Self {
        let mut command = folder.command(&["run", "-e", sql]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(process.stdout.take().unwrap());
        let (sender, rows) = mpsc::channel();
        std::thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                if sender.send(serde_json::from_str(&line).unwrap()).is_err() {
                    break;
                }
            }
        });
        Self { process, rows }
    }

    fn write_stdin(&mut self, text: &str) {
        self.process.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Waits for the next row that the process prints.
    fn next_row(&self) -> Value {
        self.rows.recv_timeout(Duration::from_secs(60)).unwrap()
    }
}

impl Drop for PipedJob {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn every_encoding_and_compression_yields_the_same_rows() {
    let folder = TestFolder::new();
    let csv = sample("orders.csv");
    let utf16 = format!("\u{feff}{}", String::from_utf8_lossy(&csv))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let files = [
        ("sheet.csv", sample("orders-spreadsheet.csv")),
        ("lines.json", sample("orders.json")),
        ("wide.csv", utf16),
        ("members.csv.gz", [gzip(&csv[..99]), gzip(&csv[99..])].concat()),
        ("small.json.zst", zstd::encode_all(&sample("orders.json")[..], 1).unwrap()),
    ];
    let expected_rows = folder.write("clean.csv", &csv).run("SELECT * FROM 'clean.csv'", &[]).sorted_rows();
    let second_row = json!({"order_id": 2, "city": "Málaga", "ordered_at": "2024-03-14 09:05:10", "due": "2024-03-25",
                        "qty": 1, "unit_price": 1250.75, "paid": false, "note": "fragile"});
    assert_eq!(expected_rows.len(), 4);
    assert_eq!(expected_rows[1], second_row);
    for (name, bytes) in files {
        folder.write(name, bytes);
        let sql = select_all(ORDER_COLUMNS, &format!("'path' = '{name}'"));
        assert_eq!(folder.run(&sql, &[]).sorted_rows(), expected_rows, "{name}");
    }
}

#[test]
fn parquet_types_become_sql_types() {
    let folder = TestFolder::new();
    let output =
        folder.write("t.parquet", sample("foreign-types.parquet")).run("SELECT * FROM 't.parquet'", &[]);
    let first_row = json!({"big": u64::MAX, "half": 1.5, "code": "YWI=", "moment": "9999-12-31 03:00:00", "kind": "a",
                       "nothing": null, "bytes": [200]});
    assert_eq!(output.sorted_rows()[0], first_row);
    assert_eq!(output.sorted_rows()[1]["moment"], "1969-12-31 23:59:59.5");
    folder
        .run(&select_all("big INT", "'path' = 't.parquet'"), &[])
        .assert_exit(1, &["t.parquet, column big"]);
    folder
        .run(&select_all("kind INT", "'path' = 't.parquet'"), &[])
        .assert_exit(1, &["STRING as INT", "column kind"]);
}

#[test]
fn partition_folders_add_columns_and_files_may_have_different_columns() {
    let folder = TestFolder::new();
    folder.write("in/shop=9/a.csv", "id,qty\n1,2\n").write("in/shop=10/b.csv", "note,id\nnew,2.5\n");
    folder.write("in/shop=__HIVE_DEFAULT_PARTITION__/c.csv", "id\n3\n").write("in/_SUCCESS", "x");
    let rows = [
        json!({"id": 1.0, "qty": 2, "note": null, "shop": 9}),
        json!({"id": 2.5, "qty": null, "note": "new", "shop": 10}),
        json!({"id": 3.0, "qty": null, "note": null, "shop": null}),
    ];
    assert_eq!(folder.run("SELECT id, qty, note, shop FROM 'in'", &[]).sorted_rows(), rows);
    let columns = "id DOUBLE, name STRING METADATA FROM 'file.name', size BIGINT METADATA FROM 'file.size'";
    let rows = folder.run(&select_all(columns, "'path' = 'in/*/a.csv'"), &[]).sorted_rows();
    assert_eq!(rows, [json!({"id": 1.0, "name": "a.csv", "size": 11})]);
}

#[test]
fn the_error_for_a_truncated_file_names_the_file() {
    let folder = TestFolder::new();
    let zstd_bytes = zstd::encode_all(&sample("orders.csv")[..], 1).unwrap();
    for (name, bytes) in [
        ("a.csv.gz", gzip(&sample("orders.csv"))),
        ("b.csv.zst", zstd_bytes),
        ("c.parquet", sample("foreign-types.parquet")),
    ] {
        folder.write(name, &bytes[..bytes.len() - 5]);
        folder
            .run(&select_all("qty INT", &format!("'path' = '{name}'")), &[])
            .assert_exit(1, &[name, "cut short"]);
    }
}

#[test]
fn a_file_that_makes_the_decoder_panic_yields_only_an_error() {
    let folder = TestFolder::new();
    let mut bytes = sample("foreign-types.parquet");
    bytes[333] ^= 0xff;
    let output = folder.write("t.parquet", bytes).run("SELECT * FROM 't.parquet'", &[]);
    output.assert_exit(1, &["cannot read t.parquet as Parquet"]);
    assert!(!output.stderr.contains("panicked"), "{}", output.stderr);
}

#[test]
fn the_error_for_a_bad_value_has_its_line_and_a_remedy() {
    let folder = TestFolder::new();
    folder.write("t.csv", "note,price\n\"two\nlines\",1\n\nx,\"12,5\"\n");
    let expected_words =
        ["cannot read \"12,5\" as DOUBLE", "t.csv:5, column price", "'csv.decimal-separator'"];
    folder
        .run(&select_all("note STRING, price DOUBLE", "'path' = 't.csv'"), &[])
        .assert_exit(1, &expected_words);
}

#[test]
fn each_guess_about_a_file_is_warned_of_once() {
    let folder = TestFolder::new();
    folder.write("t.csv", sample("orders-spreadsheet.csv"));
    let output = folder.run("SELECT city FROM 't.csv' UNION ALL SELECT note FROM 't.csv'", &[]);
    assert_eq!(output.sorted_rows().len(), 8);
    for warning in ["t.csv is not UTF-8, and is read as windows-1252", "above the header of"] {
        assert_eq!(output.stderr.matches(warning).count(), 1, "{}", output.stderr);
    }
}

#[test]
fn windows_over_a_pipe_close_while_it_is_open() {
    let folder = TestFolder::new();
    let sql = "CREATE TABLE t (ts TIMESTAMP(3), v INT, WATERMARK FOR ts AS ts) WITH ('path' = '-', 'format' = 'csv');
               SELECT SUM(v) AS total FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY window_start, window_end";
    let mut job = PipedJob::start(&folder, sql);
    job.write_stdin("2024-01-01 08:00,1\n2024-01-01 08:30,2\n2024-01-01 09:10,4\n2024-01-01 09:");
    assert_eq!(job.next_row(), json!({"total": 3}));
    job.write_stdin("20,8");
    drop(job.process.stdin.take());
    assert_eq!(job.next_row(), json!({"total": 12}));
    assert!(job.process.wait().unwrap().success());
}

#[test]
fn a_file_on_the_standard_input_is_bounded_and_has_its_columns_inferred() {
    let folder = TestFolder::new();
    folder.write("orders", sample("orders.json"));
    let sql = "CREATE TABLE t WITH ('path' = '-', 'format' = 'json'); SELECT SUM(qty) AS total FROM t";
    let input = std::fs::File::open(folder.path("orders")).unwrap();
    let output = RunOutput::from(folder.command(&["run", "-e", sql]).stdin(input).output().unwrap());
    assert_eq!(output.sorted_rows(), [json!({"total": 23})]);
}

#[test]
fn an_aggregate_with_no_key_emits_its_row_once_while_a_watched_folder_has_no_rows() {
    let folder = TestFolder::new();
    folder.write("in/empty.csv", "");
    let sql =
        "CREATE TABLE t (v INT) WITH ('path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '1s');
               SELECT COUNT(*) AS n FROM t";
    let run_once = || folder.run(sql, &["--checkpoint", "checkpoints", "--once"]).sorted_rows();
    let first_rows = run_once();
    assert_eq!(first_rows.len(), 1);
    assert_eq!(first_rows[0]["n"], json!(0));
    assert!(run_once().is_empty());
}

#[test]
fn a_watched_file_is_read_when_its_writer_is_done() {
    let folder = TestFolder::new();
    folder.write("in/a.csv", "1\n").write("in/b.csv", "2");
    let job = PipedJob::start(
        &folder,
        &select_all("v INT", "'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '10ms'"),
    );
    assert_eq!(job.next_row(), json!({"v": 1}));
    folder.write("in/b.csv", "23\n");
    assert_eq!(job.next_row(), json!({"v": 23}));
}
