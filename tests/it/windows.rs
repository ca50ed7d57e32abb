//! Tests of windows, watermarks and late rows through the binary.

use serde_json::json;

use crate::command::TestFolder;

const STREAMING: [&str; 2] = ["--set", "execution.runtime-mode=streaming"];

/// Declares the table `t` over `t.csv` with further `options`, and the view `w` of its rows in tumbling windows.
fn table_and_windows(options: &str) -> String {
    format!(
        "CREATE TABLE t (k STRING, v INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('path' = 't.csv' {options});
         CREATE VIEW w AS SELECT * FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND);"
    )
}

#[test]
fn the_readme_job_shows_the_worst_hours() {
    let folder = TestFolder::new();
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    std::os::unix::fs::symlink(root.join("testdata"), folder.path("testdata")).unwrap();
    let script = std::fs::read_to_string(root.join("sql/hourly_delays.sql")).unwrap();
    for _ in 0..2 {
        assert_eq!(folder.run(&format!("\n{script}"), &[]).sorted_rows().len(), 10);
        let totals = folder.run("SELECT SUM(flights) AS flights FROM 'out/hourly_delays'", &[]);
        assert_eq!(totals.sorted_rows(), [json!({"flights": 27_004})]);
    }
}

#[test]
fn a_late_row_is_counted_shown_and_kept_whole() {
    let folder = TestFolder::new();
    folder.write("t.csv", "a,1,2024-01-01 12:00:01\nb,2,2024-01-01 12:00:12\nc,4,2024-01-01 12:00:03\n");
    let sql = table_and_windows("") + "SELECT SUM(v) AS v FROM w GROUP BY window_start, window_end";
    let output =
        folder.run(&sql, &[&STREAMING[..], &["--rejects", "late.jsonl", "--report", "report"]].concat());
    assert_eq!(output.sorted_rows(), [json!({"v": 1}), json!({"v": 2})]);
    assert!(output.stderr.contains("t.csv:3"), "{}", output.stderr);
    assert_eq!(folder.read_json("report")["late_rows"], 1);
    let kept = folder.read_json("late.jsonl");
    let row = json!({"k": "c", "v": 4, "ts": "2024-01-01 12:00:03"});
    assert_eq!(kept, json!({"reason": "late", "table": "t", "position": "t.csv:3", "row": row}));
}

#[test]
fn max_jump_lets_the_watermark_jump_only_after_a_hundred_rows_far_ahead() {
    let early_row = "a,1,2024-01-01 12:00:01\n";
    let far_ahead_row = "a,1,2024-06-01 00:00:00\n";
    for (rows_ahead, late_rows) in [(99, 0), (100, 1)] {
        let folder = TestFolder::new();
        folder.write("t.csv", [early_row, &far_ahead_row.repeat(rows_ahead), early_row].concat());
        let sql = table_and_windows(", 'watermark.max-jump' = '1h'")
            + "SELECT COUNT(*) FROM w GROUP BY window_start, window_end";
        let output = folder.run(&sql, &[&STREAMING[..], &["--report", "report"]].concat());
        assert_eq!(output.sorted_rows().len(), 2);
        assert_eq!(folder.read_json("report")["late_rows"], late_rows);
    }
}

#[test]
fn a_backfill_closes_windows_as_it_goes() {
    let folder = TestFolder::new();
    let flights = format!("{}/testdata/flights", env!("CARGO_MANIFEST_DIR"));
    let by_day = format!(
        "CREATE TABLE days (departure TIMESTAMP(3), tailnum STRING, d STRING) PARTITIONED BY (d) WITH ('path' = 'days', 'format' = 'parquet');
         INSERT INTO days SELECT departure, tailnum, CAST(DAYOFMONTH(departure) AS STRING) FROM '{flights}'"
    );
    folder.run(&by_day, &[]).assert_exit(0, &[]);
    // The folders sort as 1, 10, 11 … 2, 20, so the files are out of time order.
    let peak_state_bytes = |time: &str| {
        let sql = format!(
            "WITH f AS (SELECT {time} AS ts, tailnum FROM 'days')
             SELECT SUM(n) AS n FROM (SELECT COUNT(*) AS n FROM TUMBLE(TABLE f, DESCRIPTOR(ts), INTERVAL '1' HOUR)
                                      GROUP BY tailnum, window_start, window_end)"
        );
        let output = folder.run(&sql, &["--set", "sakia.micro-batch.max-rows=1000", "--report", "report"]);
        assert_eq!(output.sorted_rows(), [json!({"n": 27_004})]);
        folder.read_json("report")["peak_state_bytes"].as_u64().unwrap()
    };
    // Only a plain column has Parquet statistics that can advance the watermark.
    assert!(peak_state_bytes("departure") * 5 < peak_state_bytes("departure + INTERVAL '1' SECOND"));
}

#[test]
fn tables_listed_with_commas_join_within_their_windows() {
    let folder = TestFolder::new();
    folder.write("t.csv", "a,1,2024-01-01 12:00:01\na,2,2024-01-01 12:00:02\na,3,2024-01-01 12:00:03\na,4,2024-01-01 12:00:13\n");
    let sql = "SELECT a.v + b.v + c.v AS v FROM w a, w b, w c WHERE a.v < b.v AND b.v < c.v
               AND a.window_start = c.window_start AND a.window_end = c.window_end
               AND b.window_start = c.window_start AND b.window_end = c.window_end";
    assert_eq!(folder.run(&(table_and_windows("") + sql), &STREAMING).sorted_rows(), [json!({"v": 6})]);
    assert!(
        !folder
            .run(&format!("{} EXPLAIN {sql}", table_and_windows("")), &STREAMING)
            .stdout
            .contains("for ever")
    );
}

#[test]
fn a_random_filter_does_not_move_where_sessions_end() {
    let folder = TestFolder::new();
    folder.write(
        "t.csv",
        (0..60).map(|second| format!("a,1,2024-01-01 12:00:{second:02}\n")).collect::<String>(),
    );
    let sql = "SELECT DISTINCT window_start, window_end FROM SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND) WHERE RAND() < 0.5";
    let whole = json!({"window_start": "2024-01-01 12:00:00", "window_end": "2024-01-01 12:01:00"});
    assert_eq!(folder.run(&(table_and_windows("") + sql), &[]).sorted_rows(), [whole]);
}

#[test]
fn a_lone_rollup_or_cube_emits_every_grouping_set() {
    let folder = TestFolder::new();
    folder.write("t.csv", "a,1,2024-01-01 12:00:01\nb,1,2024-01-01 12:00:02\n");
    for (sets, rows) in [("ROLLUP", 5), ("CUBE", 6)] {
        let output = folder.run(
            &format!("{} SELECT k, v, COUNT(*) AS n FROM t GROUP BY {sets}(k, v)", table_and_windows("")),
            &[],
        );
        assert_eq!(output.sorted_rows().len(), rows);
        assert!(output.sorted_rows().contains(&json!({"k": null, "v": null, "n": 2})));
    }
}
