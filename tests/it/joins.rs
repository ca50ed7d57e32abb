//! Tests of joins, `OVER` and `UNNEST` through the binary.

use crate::command::Folder;

const MODES: [&str; 2] = ["execution.runtime-mode=streaming", "execution.runtime-mode=batch"];

const TABLES: &str = "
    CREATE TABLE orders (id INT, currency STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
    WITH ('path' = 'orders.csv');
    CREATE TABLE rates (currency STRING, rate INT, ts TIMESTAMP(6), WATERMARK FOR ts AS ts,
                        PRIMARY KEY (currency) NOT ENFORCED)
    WITH ('path' = 'rates.csv');";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write(
        "orders.csv",
        "1,EUR,2024-01-01 12:00:01\n2,EUR,2024-01-01 12:00:10\n3,EUR,2024-01-01 12:00:20\n",
    );
    folder.write(
        "rates.csv",
        "EUR,110,2024-01-01 12:00:01.000001\nEUR,90,2024-01-01 12:00:10\nEUR,120,2024-01-01 12:00:20\n",
    );
    folder
}

#[track_caller]
fn in_both_modes(folder: &Folder, sql: &str, expected: &[&str]) {
    for mode in MODES {
        assert_eq!(folder.run(sql, &["--set", mode]).lines(), expected, "{mode}");
    }
}

#[test]
fn a_filter_tests_the_version_in_force_wherever_it_stands() {
    let join =
        "SELECT id, rate FROM orders o JOIN rates FOR SYSTEM_TIME AS OF o.ts r ON o.currency = r.currency";
    let view = "CREATE VIEW high AS SELECT * FROM rates WHERE rate > 100;";
    for query in [
        format!("{join} WHERE rate > 100"),
        format!("{join} AND rate > 100"),
        format!("{join} AND rate = id * 40"),
        format!("{view} {}", join.replace("JOIN rates", "JOIN high")),
    ] {
        in_both_modes(&folder(), &format!("{TABLES} {query}"), &[r#"{"id":3,"rate":120}"#]);
    }
}

#[test]
fn a_changelog_gives_a_temporal_join_its_history() {
    let folder = folder();
    let row = |rate, second| {
        format!(r#"{{"currency": "EUR", "rate": {rate}, "ts": "2024-01-01 12:00:{second:02}"}}"#)
    };
    let (first, second) = (row(110, 0), row(90, 5));
    folder.write(
        "changes.json",
        format!(
            "{{\"op\": \"c\", \"after\": {first}}}\n{{\"op\": \"u\", \"before\": {first}, \"after\": {second}}}\n\
             {{\"op\": \"d\", \"before\": {}}}\n",
            row(90, 15)
        ),
    );
    let tables = TABLES.replace("'rates.csv'", "'changes.json', 'format' = 'debezium-json'");
    let sql = format!(
        "{tables} SELECT id, rate FROM orders o LEFT JOIN rates FOR SYSTEM_TIME AS OF o.ts r ON o.currency = r.currency"
    );
    in_both_modes(
        &folder,
        &sql,
        &[r#"{"id":1,"rate":110}"#, r#"{"id":2,"rate":90}"#, r#"{"id":3,"rate":null}"#],
    );
}

#[test]
fn times_of_different_precision_bound_each_other() {
    let sql = format!(
        "{TABLES} SELECT id, rate FROM orders o LEFT JOIN rates r ON r.ts BETWEEN o.ts - INTERVAL '9' SECOND AND o.ts"
    );
    let pairs = [
        r#"{"id":1,"rate":null}"#,
        r#"{"id":2,"rate":110}"#,
        r#"{"id":2,"rate":90}"#,
        r#"{"id":3,"rate":120}"#,
    ];
    in_both_modes(&folder(), &sql, &pairs);
}

#[test]
fn a_window_may_follow_a_lookup_or_come_before_it() {
    let names = "(VALUES ('EUR', 'euro')) AS n (code, name)";
    let windows = |table| format!("TUMBLE(TABLE {table}, DESCRIPTOR(ts), INTERVAL '15' SECOND)");
    let (count, by) = ("SELECT name, COUNT(*) AS n FROM", "GROUP BY name, window_start, window_end");
    for query in [
        format!(
            "CREATE VIEW v AS SELECT * FROM orders JOIN {names} ON currency = code; {count} {} {by}",
            windows("v")
        ),
        format!("{count} {} JOIN {names} ON currency = code {by}", windows("orders")),
    ] {
        in_both_modes(
            &folder(),
            &format!("{TABLES} {query}"),
            &[r#"{"name":"euro","n":1}"#, r#"{"name":"euro","n":2}"#],
        );
    }
}

#[test]
fn not_in_sees_only_the_nulls_of_its_own_window() {
    let windows = |table| format!("TUMBLE(TABLE {table}, DESCRIPTOR(ts), INTERVAL '10' SECOND)");
    let sql = format!(
        "{TABLES} SELECT id FROM {} o WHERE id * 40 NOT IN (SELECT NULLIF(rate, 90) FROM {} r
         WHERE r.window_start = o.window_start AND r.window_end = o.window_end)",
        windows("orders"),
        windows("rates")
    );
    in_both_modes(&folder(), &sql, &[r#"{"id":1}"#]);
}

#[test]
fn unnest_pads_only_in_a_left_join() {
    let folder = Folder::new();
    folder.write("t.json", "{\"id\": 1, \"xs\": [5, null]}\n{\"id\": 2, \"xs\": []}\n{\"id\": 3}\n");
    let query = "CREATE TABLE t (id INT, xs ARRAY<INT>) WITH ('path' = 't.json'); SELECT id, x FROM t";
    let rows = [r#"{"id":1,"x":5}"#, r#"{"id":1,"x":null}"#, r#"{"id":2,"x":null}"#, r#"{"id":3,"x":null}"#];
    in_both_modes(&folder, &format!("{query}, UNNEST(xs) AS u (x)"), &rows[..2]);
    in_both_modes(&folder, &format!("{query} LEFT JOIN UNNEST(xs) AS u (x) ON TRUE"), &rows);
}

#[test]
fn what_a_stream_cannot_give_is_refused_by_name() {
    let as_of = "SELECT id FROM orders o JOIN rates FOR SYSTEM_TIME AS OF";
    for (query, word) in [
        ("SELECT LEAD(id) OVER (ORDER BY ts) FROM orders".into(), "LEAD"),
        ("SELECT SUM(id) OVER (ORDER BY id) FROM orders".into(), "time attribute"),
        (
            "SELECT SUM(id) OVER (ORDER BY ts ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) FROM orders".into(),
            "follow",
        ),
        (format!("{as_of} o.ts r ON o.id = r.rate"), "leaves out currency"),
        (format!("{as_of} o.ts + INTERVAL '1' SECOND r ON o.currency = r.currency"), "time attribute"),
        (format!("{as_of} o.ts r ON TRUE").replace("JOIN rates", "JOIN orders"), "PRIMARY KEY"),
        (format!("{as_of} o.ts r ON TRUE").replace("JOIN", "FULL JOIN"), "inner or left"),
    ] {
        folder()
            .run(&format!("{TABLES} {query}").replace("SELECT id", "SELECT o.id"), &["--set", MODES[0]])
            .fails(2, &[word]);
    }
}

#[test]
fn a_subquery_for_one_value_may_give_one_row_or_none() {
    let query = |least| {
        format!(
            "{TABLES} SELECT id, (SELECT currency FROM rates WHERE rate > {least}) AS c FROM orders WHERE id = 1"
        )
    };
    for mode in MODES {
        let run = |least| folder().run(&query(least), &["--set", mode]);
        assert_eq!(run(115).rows().iter().map(|row| &row["c"]).collect::<Vec<_>>(), ["EUR"]);
        assert_eq!(run(200).rows().iter().map(|row| row["c"].is_null()).collect::<Vec<_>>(), [true]);
        run(100).fails(1, &["more than one row"]);
    }
}

#[test]
fn a_lookup_drops_no_late_row_unless_its_windows_are_grouped() {
    let folder = folder();
    folder.write("names.csv", "EUR,euro\n");
    folder.write(
        "orders.csv",
        "1,EUR,2024-01-01 12:00:01\n2,EUR,2024-01-01 12:00:20\n3,EUR,2024-01-01 12:00:02\n",
    );
    let tables =
        format!("{TABLES} CREATE TABLE names (currency STRING, name STRING) WITH ('path' = 'names.csv');");
    for names in ["names n", "names FOR SYSTEM_TIME AS OF PROCTIME() n"] {
        let from = format!(
            "FROM (SELECT * FROM HOP(TABLE orders, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND)) o
             JOIN {names} ON o.currency = n.currency WHERE SECOND(window_start) IN (0, 20)"
        );
        let run = |query: String| folder.run(&format!("{tables} {query}"), &["--set", MODES[0]]);
        assert_eq!(run(format!("SELECT id {from}")).lines(), [r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":3}"#]);
        let grouped = run(format!("SELECT SUM(id) AS ids {from} GROUP BY name, window_start, window_end"));
        assert_eq!(grouped.lines(), [r#"{"ids":1}"#, r#"{"ids":2}"#]);
        assert!(grouped.stderr.contains("1 late"), "{}", grouped.stderr);
    }
}

/// A folder with the Parquet tables `few` and `many`, in which each file is later than the one before.
/// `few` has the keys 0 to 9, each at 100 seconds times its key. `many` has a row each second for 1,200
/// seconds, whose key is the number of whole hundreds.
fn backfill() -> (Folder, String) {
    let (folder, mut tables) = (Folder::new(), String::new());
    for (name, rows, apart) in [("few", 10, 100), ("many", 1200, 1)] {
        let line = |second| format!("{},2024-01-01 00:{:02}:{:02}\n", second / 100, second / 60, second % 60);
        folder.write("rows.csv", (0..rows).map(|row| line(row * apart)).collect::<String>());
        let copy = format!(
            "CREATE TABLE t (k INT, ts TIMESTAMP(3)) WITH ('path' = 'rows.csv');
             CREATE TABLE copy PARTITIONED BY (m) WITH ('path' = '{name}', 'format' = 'parquet')
             AS SELECT k, ts, DATE_FORMAT(ts, 'mm') AS m FROM t"
        );
        folder.run(&copy, &[]).lines();
        tables += &format!(
            "CREATE TABLE {name} (k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('path' = '{name}');"
        );
    }
    (folder, tables)
}

/// The rows of a query of few rows at a time, and the most bytes of state that it took.
fn in_small_steps(folder: &Folder, sql: &str) -> (Vec<serde_json::Value>, u64) {
    let options = ["--parallelism", "1", "--set", "sakia.micro-batch.max-rows=60", "--report", "report.json"];
    let rows = folder.run(sql, &options).rows();
    let report: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.path("report.json")).unwrap()).unwrap();
    (rows, report["peak_state_bytes"].as_u64().unwrap())
}

#[test]
fn a_batch_join_keeps_only_the_rows_that_can_still_match() {
    let (folder, tables) = backfill();
    let run = |kind: &str, bounds: &str| {
        let query = format!("SELECT m.ts, f.k FROM many m {kind} JOIN few f ON m.k = f.k {bounds}");
        let (rows, bytes) = in_small_steps(&folder, &format!("{tables} {query}"));
        (rows.len(), rows.iter().filter(|row| row["k"].is_null()).count(), bytes)
    };
    let (rows, unmatched, all_bytes) = run("FULL", "");
    assert_eq!((rows, unmatched), (1200, 200));
    let within_a_minute = "AND m.ts BETWEEN f.ts AND f.ts + INTERVAL '1' MINUTE";
    for (kind, bounds, expected) in
        [("INNER", "", (1000, 0)), ("LEFT", "", (1200, 200)), ("INNER", within_a_minute, (610, 0))]
    {
        let (rows, unmatched, bytes) = run(kind, bounds);
        assert_eq!((rows, unmatched), expected, "{kind} {bounds}");
        assert!(bytes < all_bytes / 2, "{kind} {bounds}: {bytes} of {all_bytes}");
    }
}

/// A lookup copies its table to every partition, so batch mode avoids it where it can.
#[test]
fn batch_mode_plans_a_lookup_only_if_the_order_of_its_rows_is_read() {
    let folder = folder();
    folder.write("names.csv", "EUR,euro\n");
    let view = "
        CREATE TABLE names (currency STRING, name STRING) WITH ('path' = 'names.csv');
        CREATE VIEW named AS SELECT id, name, ts FROM orders o JOIN names n ON o.currency = n.currency;";
    for (query, is_lookup) in [
        ("SELECT * FROM named ORDER BY ts", false),
        ("SELECT * FROM named LIMIT 1", false),
        ("SELECT id, RANK() OVER (ORDER BY ts) FROM named", false),
        ("SELECT id, SUM(id) OVER (PARTITION BY name) FROM named", false),
        ("SELECT id, SUM(id) OVER (ORDER BY ts) FROM named", false),
        ("SELECT id FROM named ORDER BY ts LIMIT 1", true),
        ("SELECT id, ROW_NUMBER() OVER (ORDER BY ts) FROM named", true),
        ("SELECT id, SUM(id) OVER (ORDER BY ts ROWS 1 PRECEDING) FROM named", true),
        ("SELECT LAST_VALUE(id) FROM named", true),
    ] {
        let ran = folder.run(&format!("{TABLES}{view} EXPLAIN {query}"), &["--set", MODES[1]]);
        ran.fails(0, &[]);
        assert_eq!(ran.stdout.contains("lookup join"), is_lookup, "{query}\n{}", ran.stdout);
    }
}
