//! Tests of SQL scripts through the binary: table definitions, inserts, column names, errors and limits.

use serde_json::json;

use crate::command::{RunOutput, TestFolder};

const CREATE_T: &str = "CREATE TABLE t (k STRING, amount INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('path' = 't.csv');\n";

/// A folder with the file of the table `t`.
fn folder_with_input() -> TestFolder {
    let folder = TestFolder::new();
    folder.write("t.csv", "a,1,2024-01-01 00:00:01\nb,2,2024-01-01 00:00:04\na,4,2024-01-01 00:00:12\n");
    folder
}

/// Runs `sql` after the declaration of the table `t`. Errors locate the start of `sql` on line 2.
fn run_after_create_t(folder: &TestFolder, sql: &str) -> RunOutput {
    folder.run(&format!("{CREATE_T}{sql}"), &["-p", "2"])
}

/// Asserts that `sql`, which may read the table `t`, prints `lines` in any order. They must be sorted.
#[track_caller]
fn assert_lines(sql: &str, lines: &[&str]) {
    assert_eq!(run_after_create_t(&folder_with_input(), sql).sorted_lines(), lines, "{sql}");
}

#[test]
fn columns_get_flinks_names() {
    assert_lines(
        "SELECT k, amount + 1, k, AMOUNT, t.K AS k FROM t WHERE Amount = 2",
        &[r#"{"k":"b","EXPR$1":3,"k0":"b","amount":2,"k1":"b"}"#],
    );
    assert_lines("SELECT *, 7 FROM (VALUES (1, 'x'))", &[r#"{"EXPR$0":1,"EXPR$1":"x","EXPR$2":7}"#]);
    assert_lines("SELECT a, A FROM (VALUES (1, 2)) v (a, A)", &[r#"{"a":1,"A":2}"#]);
    run_after_create_t(&folder_with_input(), "SELECT `AMOUNT` FROM t")
        .assert_exit(2, &["unknown column 'AMOUNT'", "did you mean 'amount'?"]);
    run_after_create_t(&folder_with_input(), "SELECT AB FROM (VALUES (1, 2)) v (ab, Ab)")
        .assert_exit(2, &["unknown column 'AB'"]);
}

#[test]
fn every_syntax_for_a_window_has_the_same_result() {
    let select = "SELECT window_end, SUM(amount) AS total";
    let group = "GROUP BY window_start, window_end";
    let ten = "INTERVAL '10' SECOND";
    let spellings = [
        format!("{select} FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), {ten})) {group}"),
        format!(
            "{select} FROM tumble(size => {ten}, data => TABLE t, timecol => DESCRIPTOR(TS)) AS w {group}"
        ),
        format!("{select} FROM TUMBLE((SELECT amount, ts FROM t), DESCRIPTOR(ts), {ten}, -{ten}) {group}"),
        format!(
            "WITH c AS (SELECT * FROM t) {select} FROM HOP(TABLE c, DESCRIPTOR(ts), {ten}, {ten}) {group}"
        ),
        format!(
            "SELECT TUMBLE_END(ts, {ten}) AS window_end, SUM(amount) AS total FROM t GROUP BY TUMBLE(ts, {ten})"
        ),
        format!(
            "CREATE VIEW small AS SELECT window_start, window_end, window_time, SUM(amount) AS amount
             FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '2' SECOND) {group}, window_time;
             {select} FROM TUMBLE(TABLE small, DESCRIPTOR(window_time), {ten}) {group}"
        ),
    ];
    let lines = [
        r#"{"window_end":"2024-01-01 00:00:10","total":3}"#,
        r#"{"window_end":"2024-01-01 00:00:20","total":4}"#,
    ];
    for sql in &spellings {
        assert_lines(sql, &lines);
    }
}

#[test]
fn a_filtered_row_does_not_bridge_grouped_sessions() {
    let sessions =
        "SELECT SUM(amount) AS total FROM t WHERE k = 'a' GROUP BY SESSION(ts, INTERVAL '9' SECOND)";
    assert_lines(sessions, &[r#"{"total":1}"#, r#"{"total":4}"#]);
}

#[test]
fn a_using_column_is_shown_once_and_first() {
    let side = |column: &str, amount: i32| {
        format!(
            "(SELECT amount AS {column}, window_start, window_end
              FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND) WHERE amount = {amount})"
        )
    };
    assert_lines(
        &format!(
            "SELECT * FROM {} FULL JOIN {} USING (window_start, window_end)",
            side("l", 1),
            side("r", 2)
        ),
        &[
            r#"{"window_start":"2024-01-01 00:00:01","window_end":"2024-01-01 00:00:02","l":1,"r":null}"#,
            r#"{"window_start":"2024-01-01 00:00:04","window_end":"2024-01-01 00:00:05","l":null,"r":2}"#,
        ],
    );
}

#[test]
fn collections_expose_their_elements_fields_keys_and_values() {
    let folder = folder_with_input();
    folder.write(
        "n.json",
        "{\"id\":1,\"xs\":[5,6],\"rs\":[{\"a\":1,\"b\":\"x\"}],\"m\":{\"p\":2}}\n{\"id\":2,\"xs\":[]}\n",
    );
    let table = "CREATE TABLE n (id INT, xs ARRAY<INT>, rs ARRAY<ROW<a INT, b STRING>>, m MAP<STRING, INT>) WITH ('path' = 'n.json');";
    let rows = |query: &str| run_after_create_t(&folder, &format!("{table}{query}")).sorted_rows();
    assert_eq!(
        rows("SELECT n.RS[1].b AS b FROM n WHERE id IS DISTINCT FROM 2 AND id > 0"),
        [json!({"b": "x"})]
    );
    let columns = rows(
        "CREATE VIEW v AS SELECT x, r.*, e.* FROM n LEFT JOIN UNNEST(xs) AS u (x) ON TRUE, UNNEST(n.rs) r
         CROSS JOIN UNNEST(m) e (k, v); DESCRIBE v",
    );
    let types: Vec<_> = columns.iter().map(|column| json!([column["name"], column["type"]])).collect();
    assert_eq!(
        json!(types),
        json!([["a", "INT"], ["b", "STRING"], ["k", "STRING"], ["v", "INT"], ["x", "INT"]])
    );
}

#[test]
fn inserts_fill_their_sink_by_position_list_and_partition() {
    assert_lines(
        "CREATE TABLE s (a INT, p STRING, twice AS a * 2, b BIGINT) PARTITIONED BY (p) WITH ('path' = 's', 'format' = 'json');
         INSERT INTO s VALUES (0, 'x', 0), (1, 'kept', 1);
         INSERT OVERWRITE s PARTITION (p = 'x') VALUES (2, 3);
         BEGIN STATEMENT SET;
         INSERT INTO s (b, p) SELECT amount, k FROM t WHERE amount = 4;
         INSERT INTO s (SELECT amount, k, 9 FROM t WHERE amount = 2);
         END;
         SELECT * FROM s",
        &[
            r#"{"a":1,"p":"kept","twice":2,"b":1}"#,
            r#"{"a":2,"p":"b","twice":4,"b":9}"#,
            r#"{"a":2,"p":"x","twice":4,"b":3}"#,
            r#"{"a":null,"p":"a","twice":null,"b":4}"#,
        ],
    );
}

#[test]
fn a_statement_waits_only_for_files_that_are_still_to_be_written() {
    let script = "CREATE TABLE s WITH ('path' = 's', 'format' = 'parquet');
                  INSERT INTO s SELECT k, amount * 2 AS twice FROM t;
                  CREATE VIEW v AS SELECT twice FROM './s/*.parquet';
                  SELECT * FROM v WHERE twice > 4;";
    assert_lines(script, &[r#"{"twice":8}"#]);
    let folder = folder_with_input();
    run_after_create_t(&folder, &format!("{script} SELECT amuont FROM t"))
        .assert_exit(2, &["-e:5:", "amuont"]);
    assert!(!folder.path("s").exists());
}

#[test]
fn like_and_hints_change_only_what_they_name() {
    let folder = folder_with_input();
    folder.write("u.csv", "z,9,2024-01-01 00:00:00\n");
    let output = run_after_create_t(
        &folder,
        "CREATE TABLE u (half AS amount / 2) WITH ('path' = 'u.csv') LIKE t;
         SELECT half FROM u UNION ALL SELECT half + 10 FROM u /*+ OPTIONS('path' = 't.csv') */ AS x WHERE x.k = 'b'",
    );
    assert_eq!(output.sorted_lines(), [r#"{"half":11}"#, r#"{"half":4}"#]);
    run_after_create_t(&folder, "CREATE TABLE u WITH ('path' = 'u.csv') LIKE t (INCLUDING OPTIONS)")
        .assert_exit(2, &["'path'", "LIKE"]);
}

#[test]
fn the_catalog_can_be_listed_and_dropped() {
    assert_lines(
        "CREATE VIEW v (n) AS SELECT amount FROM t; CREATE VIEW w AS SELECT 1; DROP VIEW w; DROP TABLE IF EXISTS x;
         CREATE TABLE IF NOT EXISTS t (other INT); SHOW TABLES; DESCRIBE v",
        &[
            r#"{"name":"n","type":"INT","key":null,"extras":null,"watermark":null}"#,
            r#"{"table name":"t"}"#,
            r#"{"table name":"v"}"#,
        ],
    );
}

#[test]
fn an_error_points_at_its_line_and_column() {
    let folder = folder_with_input();
    let output = run_after_create_t(&folder, "SELECT k,\n\tamuont FROM t");
    assert_eq!(
        output.stderr,
        "error: unknown column 'amuont'\n  --> -e:3:2\n   |\n 3 |  amuont FROM t\n   |  ^^^^^^\nhelp: did you mean 'amount'?\n"
    );
    for (sql, words) in [
        ("SELECT * FROM tt", ["2:15", "did you mean 't'?"]),
        ("SELECT UPER(k) FROM t", ["2:8", "did you mean 'UPPER'?"]),
        ("SELECT MD5(ts, k) + 1 FROM t", ["2:8", "MD5 does not take the arguments"]),
        ("SELEC 1", ["2:1", "did you mean SELECT?"]),
        ("SELECT k, amount FROM t GROUP BY k", ["2:11", "neither in GROUP BY"]),
        ("SELECT 'open", ["2:8", "never closed"]),
        ("SELECT 1 +", ["2:11", "the end of the statement"]),
        ("SET 'sakia.micro-batch.max-row' = '1'", ["2:6", "sakia.micro-batch.max-rows"]),
        ("RESET 'paralelism.default'", ["2:8", "parallelism.default"]),
        ("CREATE TABLE t (a INT)", ["2:14", "already a table"]),
        ("CREATE TABLE u (a INT, WATERMARK FOR a AS a)", ["2:38", "not a timestamp"]),
        ("CREATE TABLE u (a INT, b AS c)", ["2:29", "unknown column 'c'"]),
        ("INSERT INTO t SELECT 1", ["2:13", "gives 1 columns, and t takes 3"]),
        ("SELECT * FROM t x /*+ OPTIONS('a' = 'b') */", ["2:19", "right after the name"]),
        ("SELECT * FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MONTH)", ["2:56", "months"]),
        (
            "SELECT * FROM TUMBLE(TABLE t, DESCRIPTOR(ts), sise => INTERVAL '1' DAY)",
            ["2:47", "did you mean SIZE?"],
        ),
        (
            "SELECT TUMBLE_END(ts, INTERVAL '2' DAY) FROM t GROUP BY TUMBLE(ts, INTERVAL '1' DAY)",
            ["2:8", "same arguments"],
        ),
    ] {
        run_after_create_t(&folder, sql).assert_exit(2, &words);
    }
}

#[test]
fn unsupported_syntax_is_refused_by_name() {
    let folder = folder_with_input();
    for (sql, name) in [
        (
            "SELECT * FROM t MATCH_RECOGNIZE (PATTERN (A) DEFINE A AS TRUE)",
            "MATCH_RECOGNIZE without ORDER BY",
        ),
        ("SELECT * FROM t TABLESAMPLE BERNOULLI (10)", "TABLESAMPLE"),
        ("SELECT * FROM t FOR UPDATE", "FOR UPDATE"),
        ("SELECT * FROM t PARTITION (p)", "PARTITION"),
        ("SELECT * INTO u FROM t", "SELECT INTO"),
        ("SELECT * FROM t, LATERAL TABLE(split(k))", "LATERAL TABLE"),
        ("WITH RECURSIVE r AS (SELECT 1) SELECT * FROM r", "WITH RECURSIVE"),
        ("SELECT /*+ LOOKUP('table' = 't') */ * FROM t", "the hint LOOKUP"),
        ("ALTER TABLE t ADD PARTITION (k = 'a')", "ALTER TABLE of a PARTITION"),
        ("ALTER TABLE t DROP DISTRIBUTION", "ALTER TABLE of a DISTRIBUTION"),
        ("ALTER MODEL m RENAME TO n", "ALTER MODEL"),
        ("CREATE CATALOG c WITH ('type' = 'hive')", "CREATE CATALOG"),
        ("USE MODULES core", "USE MODULES"),
        ("DESCRIBE DATABASE default_database", "DESCRIBE DATABASE"),
        ("SHOW JOBS", "SHOW JOBS"),
        ("EXECUTE PLAN 'plan.json'", "EXECUTE PLAN"),
        ("SELECT k COLLATE de FROM t", "COLLATE"),
        ("DELETE FROM t", "DELETE"),
        ("CREATE FUNCTION f AS 'a.B'", "CREATE FUNCTION"),
    ] {
        run_after_create_t(&folder, sql).assert_exit(2, &[&format!("{name} is not supported"), "-e:2:"]);
    }
}

#[test]
fn an_error_shows_no_secret() {
    let folder = folder_with_input();
    for options in [
        "'connector' = 'kafak', 'properties.sasl.password' = 'hunter2'",
        "'properties.sasl.password' 'hunter2'",
        "'properties.sasl.password' = hunter2",
        "'properties.sasl.password' = 'hunter2",
        "'connector' = 'print', 'tokn' = '${SECRET}'",
    ] {
        let output =
            folder.run(&format!("CREATE TABLE k (a INT) WITH ({options})"), &["--var", "SECRET=hunter2"]);
        output.assert_exit(2, &["CREATE TABLE k"]);
        assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
    }
}

#[test]
fn a_script_past_a_limit_is_refused_and_one_within_it_runs() {
    let folder = folder_with_input();
    let run_from_file =
        |sql: String| folder.write("job.sql", format!("{CREATE_T}{sql}")).sakia(&["run", "job.sql"]);
    let doubling: String = (1..40)
        .map(|n| format!("CREATE VIEW v{n} AS SELECT * FROM v{0} UNION ALL SELECT * FROM v{0};", n - 1))
        .collect();
    for sql in [
        format!("SELECT {}1{}", "(".repeat(50_000), ")".repeat(50_000)),
        format!("SELECT 1{}", "+1".repeat(1_500)),
        format!("SELECT 1{}", "+1".repeat(50_000)),
        format!("SELECT {}", "JSON_OBJECT(".repeat(20_000)),
        format!("SELECT * FROM {}t x y", "((SELECT * FROM ".repeat(30)),
        format!("SELECT k{} FROM t", "[1]".repeat(5_000)),
        format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(5_000)),
        format!("CREATE VIEW v0 AS SELECT 1; {doubling}"),
        "CREATE VIEW v AS SELECT * FROM t; DROP TABLE t; CREATE VIEW t AS SELECT 1 AS k;
         CREATE OR REPLACE VIEW t AS SELECT * FROM v; SELECT * FROM t"
            .to_owned(),
        " ".repeat(5 << 20),
    ] {
        run_from_file(sql).assert_exit(2, &["above the limit"]);
    }
    run_from_file(format!("SELECT {}1 +", "SUBSTRING(".repeat(60))).assert_exit(2, &["job.sql:2:"]);
    for prefix in ["NOT ", "INTERVAL "] {
        run_from_file(format!("SELECT {}TRUE", prefix.repeat(20_000))).assert_exit(2, &["job.sql:2:"]);
    }
    let chain = format!("SELECT amount{} AS n FROM t WHERE amount = 2", " + amount".repeat(49));
    assert_eq!(run_from_file(chain).sorted_lines(), [r#"{"n":100}"#]);
}

#[test]
fn columns_that_are_only_sorted_by_are_planned_in_the_order_of_the_keys() {
    let query = "SELECT a FROM (VALUES (1, 2, 3, 4, 5, 6)) t(a, b, c, d, e, f) ORDER BY f + d + b + e + c";
    let explain = || TestFolder::new().sakia(&["explain", "-e", query]);
    let first = explain();
    assert_eq!(first.status, Some(0));
    for _ in 0..4 {
        assert_eq!(explain().stdout, first.stdout);
    }
}
