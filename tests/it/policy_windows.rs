//! Tests of the policy windows `TUMBLE_BY` and `SLIDE_BY` through the binary.

use serde_json::{Value, json};

use crate::command::{RunOutput, TestFolder};

/// The table `t`, over a CSV file in a folder of its own.
struct CsvTable {
    folder: TestFolder,
    declaration: String,
}

impl CsvTable {
    fn new(columns: &str, csv: &str) -> Self {
        Self::with_options(columns, csv, "")
    }

    /// `options` are appended to the `WITH` clause, and so start with a comma.
    fn with_options(columns: &str, csv: &str, options: &str) -> Self {
        let folder = TestFolder::new();
        folder.write("t.csv", csv);
        let with = format!("'connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv'{options}");
        Self { folder, declaration: format!("CREATE TABLE t ({columns}) WITH ({with});") }
    }

    fn run(&self, query: &str, args: &[&str]) -> RunOutput {
        self.folder.run(&format!("{} {query}", self.declaration), &[&["--format", "json"], args].concat())
    }

    /// The rows that a run with [`KEEP_REJECTS`] has rejected.
    fn rejects(&self) -> Vec<Value> {
        let lines = std::fs::read_to_string(self.folder.path("rejects.jsonl")).unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

const KEEP_REJECTS: &[&str] = &["--rejects", "rejects.jsonl"];

/// The column `n` of a result.
fn column_n(output: &RunOutput) -> Vec<Value> {
    output.sorted_rows().into_iter().map(|row| row["n"].clone()).collect()
}

#[test]
fn evicted_rows_are_kept_as_rejects() {
    let query = "SELECT k, SUM(v) AS total
        FROM TABLE(TUMBLE_BY(TABLE t PARTITION BY k, size => ROW_COUNT(3), partition_count => 2))
        GROUP BY k, window_id";
    let table = CsvTable::new("k STRING, v INT, note STRING", "a,1,x\nb,2,y\na,4,x\nc,8,x\na,16,x\n");
    let output = table.run(query, KEEP_REJECTS);
    assert_eq!(output.sorted_rows(), [json!({"k": "a", "total": 21}), json!({"k": "c", "total": 8})]);
    let [reject] = &table.rejects()[..] else { panic!("{}", output.stderr) };
    assert_eq!(reject["reason"], "evicted");
    assert_eq!(reject["row"], json!({"k": "b", "v": 2}));
}

#[test]
fn a_null_or_nan_delta_value_is_a_bad_record() {
    let query = "SELECT COUNT(*) AS n FROM TABLE(TUMBLE_BY(TABLE t, size => DELTA(v, 4))) GROUP BY window_id";
    let columns = "k STRING, v DOUBLE";
    for csv in ["a,1\nb,\nc,2\n", "a,1\nb,NaN\nc,2\n"] {
        CsvTable::new(columns, csv).run(query, &[]).assert_exit(1, &["DELTA value v is null or NaN"]);
    }
    let lenient =
        CsvTable::with_options(columns, "a,1\nb,\nc,NaN\nd,2\n", ", 'csv.ignore-parse-errors' = 'true'");
    assert_eq!(column_n(&lenient.run(query, KEEP_REJECTS)), [2]);
    let rejects = lenient.rejects();
    assert_eq!(rejects.iter().map(|reject| &reject["row"]["k"]).collect::<Vec<_>>(), ["b", "c"]);
    assert!(rejects.iter().all(|reject| reject["reason"] == "unreadable"));
}

#[test]
fn a_delta_is_exact_in_every_type() {
    // The second value is just within the amount, and the third just beyond it.
    let cases = [
        ("INT", "2.5", "-1\n1\n2\n"),
        ("BIGINT", "9223372036854775807", "-9223372036854775808\n-1\n9223372036854775807\n"),
        ("DECIMAL(6, 2)", "0.295", "0.10\n0.39\n0.40\n"),
        ("DOUBLE", "0.5", "-0.75\n-0.25\n-0.24\n"),
        ("DATE", "INTERVAL '36' HOUR", "2024-01-01\n2024-01-02\n2024-01-03\n"),
        ("TIME(0)", "INTERVAL '1' MINUTE", "10:00:00\n10:01:00\n10:01:01\n"),
        (
            "TIMESTAMP(6)",
            "INTERVAL '1' SECOND",
            "2024-01-01 00:00:00\n2024-01-01 00:00:01\n2024-01-01 00:00:01.000001\n",
        ),
    ];
    for (data_type, amount, csv) in cases {
        let windows = format!("TUMBLE_BY(TABLE t, size => DELTA(v, {amount}), partial => FALSE)");
        let query = format!("SELECT COUNT(*) AS n FROM TABLE({windows}) GROUP BY window_id");
        let table = CsvTable::new(&format!("v {data_type}"), csv);
        assert_eq!(column_n(&table.run(&query, &[])), [2], "{data_type}");
    }
}

#[test]
fn a_filter_on_the_output_does_not_change_the_windows() {
    let query = "SELECT SUM(v) AS n FROM TABLE(TUMBLE_BY(TABLE t, size => ROW_COUNT(2)))
        WHERE v <> 2 GROUP BY window_id";
    assert_eq!(column_n(&CsvTable::new("v INT", "1\n2\n3\n4\n").run(query, &[])), [1, 7]);
}

#[test]
fn arguments_that_do_not_apply_are_refused_by_name() {
    let cases = [
        ("TUMBLE_BY(TABLE t)", "size"),
        ("TUMBLE_BY(TABLE t, size => 3)", "ROW_COUNT(n)"),
        ("TUMBLE_BY(TABLE t, size => ROW_COUNT(-1))", "ROW_COUNT"),
        ("TUMBLE_BY(TABLE t, size => ROW_COUNT(1.5))", "ROW_COUNT"),
        ("TUMBLE_BY(TABLE t, size => ROW_COUNT(2), every => ROW_COUNT(1))", "every"),
        ("TUMBLE_BY(TABLE t, size => ROW_COUNT(2), partial => 1)", "partial"),
        ("TUMBLE_BY(TABLE t, size => ROW_COUNT(2), emit_evicted => TRUE)", "emit_evicted"),
        ("TUMBLE_BY(TABLE t, size => INTERVAL '0' SECOND)", "positive"),
        ("TUMBLE_BY(TABLE t, size => DELTA(v, -1))", "at least 0"),
        ("TUMBLE_BY(TABLE t, size => DELTA(v, INTERVAL '1' SECOND))", "a number"),
        ("TUMBLE_BY(TABLE t, size => DELTA(k, 1))", "STRING"),
        ("TUMBLE_BY(TABLE t, size => PUNCTUATION(v))", "condition"),
        ("SLIDE_BY(TABLE t, size => ROW_COUNT(2), every => PUNCTUATION(v = 0))", "PUNCTUATION"),
        ("SLIDE_BY(TABLE t PARTITION BY k, size => ROW_COUNT(2), tuple_count => 0)", "tuple_count"),
        (
            "SLIDE_BY(TABLE t PARTITION BY k, size => ROW_COUNT(2), tuple_count => 9, emit_evicted => TRUE)",
            "emit_evicted",
        ),
        ("TUMBLE_BY((SELECT v AS window_id FROM t), size => ROW_COUNT(2))", "another name"),
    ];
    let table = CsvTable::new("k STRING, v INT", "a,1\n");
    for (call, word) in cases {
        table.run(&format!("SELECT * FROM TABLE({call})"), &[]).assert_exit(2, &[word]);
    }
}

#[test]
fn grouping_sets_take_computed_keys() {
    let folder = TestFolder::new();
    folder.write("t.csv", "v\n1\n2\n3\n");
    let by_firing = "TUMBLE_BY(TABLE 't.csv', size => ROW_COUNT(3)) GROUP BY window_id,";
    for from in [by_firing, "'t.csv' GROUP BY"] {
        for sets in ["ROLLUP(MOD(v, 2))", "CUBE(MOD(v, 2))", "GROUPING SETS ((MOD(v, 2)), ())"] {
            let sql = format!(
                "SELECT MOD(v, 2) AS odd, GROUPING(MOD(v, 2)) AS g, SUM(MOD(v, 2)) AS n FROM {from} {sets}"
            );
            let rows =
                [r#"{"odd":0,"g":0,"n":0}"#, r#"{"odd":1,"g":0,"n":2}"#, r#"{"odd":null,"g":1,"n":2}"#];
            assert_eq!(folder.run(&sql, &[]).sorted_lines(), rows, "{sql}");
        }
    }
}

#[test]
fn explain_offers_no_time_to_live_where_none_applies() {
    let folder = TestFolder::new();
    folder.write("t.csv", "v\n1\n");
    let plan = folder
        .run("EXPLAIN SELECT v FROM TUMBLE_BY(TABLE 't.csv' PARTITION BY v, size => ROW_COUNT(3))", &[]);
    assert!(plan.sorted_lines().contains(&"    keeps state for ever"), "{}", plan.stdout);
}
