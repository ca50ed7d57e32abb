//! Types, operators and functions, end to end. The values come from a file, so that nothing is computed at planning.

use serde_json::json;

use crate::command::{RunOutput, TestFolder};

const CREATE_TABLE: &str = "
    SET 'table.local-time-zone' = 'Europe/Berlin';
    CREATE TABLE t (
      id INT, i INT, big BIGINT, x DOUBLE, d DECIMAL(10, 2), b BOOLEAN, s STRING, url STRING, doc STRING,
      ts TIMESTAMP(3), due DATE, xs ARRAY<INT>, m MAP<STRING, ARRAY<INT>>, r ROW<a INT, `b c` STRING>
    ) WITH ('connector' = 'filesystem', 'path' = 't.json', 'format' = 'json');";

/// Runs `query` over the table `t`, which has one row of values and one of nulls.
fn run_query(query: &str) -> RunOutput {
    let values = json!({
        "id": 1, "i": -7, "big": 9_000_000_000_i64, "x": 1.005, "d": 20.25, "b": true, "s": "né/b//dé",
        "url": "https://ann@example.com:80/a/longer-folder-name?k=1&channel_id=42#top",
        "doc": r#"{"a": {"b": [1, "t\"wo"]}, "n": 7}"#, "ts": "2024-01-31 23:30:05.250", "due": "2024-02-29",
        "xs": [3, 1, null, 3], "m": {"k": [5]}, "r": {"a": 1, "b c": null},
    });
    let folder = TestFolder::new();
    let lines = format!("{values}\n{}\n", json!({"id": 2}));
    folder.write("t.json", lines).run(&format!("{CREATE_TABLE} {query}"), &["--format", "json"])
}

/// An expression, and its results cast to strings.
struct ExpressionCase<'a> {
    expression: &'a str,
    /// On the row of values, and on the row of nulls.
    expected: [&'a str; 2],
}

impl<'a> ExpressionCase<'a> {
    /// Parses `expression => result on values | result on nulls`. The last part may be left out if it is null.
    fn parse(line: &'a str) -> Option<Self> {
        let (expression, results) = line.trim().rsplit_once(" => ")?;
        let (on_values, on_nulls) = results.split_once(" | ").unwrap_or((results, "null"));
        Some(Self { expression, expected: [on_values, on_nulls] })
    }
}

/// Checks the [`ExpressionCase`] on each of `lines`, all in one query, and reports every one that fails.
#[track_caller]
fn check_expressions(lines: &str) {
    let cases: Vec<_> = lines.lines().filter_map(ExpressionCase::parse).collect();
    let mut columns = Vec::new();
    for (position, case) in cases.iter().enumerate() {
        columns.push(format!("CAST({} AS STRING) || '' AS c{position}", case.expression));
    }
    let rows = run_query(&format!("SELECT id, {} FROM t", columns.join(",\n"))).sorted_rows();
    let mut failures = Vec::new();
    for (position, ExpressionCase { expression, expected }) in cases.iter().enumerate() {
        let actual = [&rows[0], &rows[1]].map(|row| row[format!("c{position}")].as_str().unwrap_or("null"));
        if actual != *expected {
            failures.push(format!("{expression} is {actual:?}, not {expected:?}"));
        }
    }
    assert_eq!(failures.join("\n"), "");
}

#[test]
fn arithmetic_and_comparisons_of_numbers() {
    check_expressions(
        "i / 2 => -3
         i % 3 => -1
         MOD(big, 7) => 5
         i * 1073741824 => 1073741824
         big * 0.908 => 8172000000.000
         big * 0.908 > 1000000 => TRUE
         d + 0.005 => 20.255
         1 - d => -19.25
         d / i => -2.8928571428571
         d % 7 => 6.25
         d * (x / x) => 20.25
         i * 1e0 => -7.0
         CAST(d AS DECIMAL(38, 18)) * CAST(d AS DECIMAL(38, 18)) => 410.062500
         CAST(big AS DECIMAL(38, 0)) * 1000000000000000000000000000000 => null
         ROUND(x, 2) => 1.01
         ROUND(d, 1) => 20.3
         ROUND(i, -1) => -10
         TRUNCATE(d, 1) => 20.2
         FLOOR(-d) => -21
         CEIL(x) => 2.0
         SIGN(i) => -1
         ABS(i) => 7
         POWER(i, 2) => 49.0
         i BETWEEN -7.5 AND 0 => TRUE
         i IN (1, -7.0, big) => TRUE
         i = '-7' => TRUE
         -(x - x) IN (0, 1, 2, 3, 4) => TRUE
         CASE WHEN b THEN i ELSE 0.5 END * 2 => -14.0 | 1.0
         IF(i = -7, 0, 1 / (i + 7)) => 0
         COALESCE(i, big, 0) => -7 | 0
         NULLIF(i, -7) => null
         GREATEST(i, d) => 20.25",
    );
}

#[test]
fn casts_between_types() {
    check_expressions(
        "CAST(big AS INT) => 410065408
         CAST(x AS DECIMAL(3, 2)) => 1.01
         CAST(d AS DECIMAL(2, 1)) => null
         CAST(d AS TINYINT) => 20
         CAST(big AS DOUBLE) => 9.0E9
         TRY_CAST(s AS INT) => null
         CAST(s AS VARCHAR(2)) => né
         CAST(i AS CHAR(3)) || '.' => -7 .
         CAST(CAST(s AS BYTES) AS STRING) => né/b//dé
         CAST(ts AS TIMESTAMP(1)) => 2024-01-31 23:30:05.2
         CAST(ts AS DATE) => 2024-01-31
         CAST(ts AS TIME) => 23:30:05
         CAST(CAST(ts AS TIMESTAMP(3) WITH LOCAL TIME ZONE) AS TIMESTAMP) => 2024-01-31 23:30:05.250000
         CAST(xs AS ARRAY<DOUBLE>) => [3.0, 1.0, NULL, 3.0]
         CAST(m AS MAP<STRING, ARRAY<STRING>>) => {k=[5]}
         CAST(r AS ROW<p BOOLEAN, q STRING>) => (TRUE, NULL)",
    );
}

#[test]
fn string_functions() {
    check_expressions(
        r"CHAR_LENGTH(s) => 8
          LENGTH(s) => 8
          UPPER(s) => NÉ/B//DÉ
          INITCAP(s) => Né/B//Dé
          SUBSTRING(url FROM 9 FOR 15) => ann@example.com
          SUBSTRING(s, -2) => dé
          RIGHT(s, 3) => /dé
          POSITION('b' IN s) => 4
          LOCATE('/', s, 4) => 5
          OVERLAY(s PLACING 'XY' FROM 2) => nXYb//dé
          REPLACE(s, '/', '') => nébdé
          REPLACE(s, 'é', 'ee') => nee/b//dee
          LPAD(s, 11, 'ab') => abané/b//dé
          TRIM(LEADING 'n' FROM s) => é/b//dé
          CONCAT_WS('-', 'a', s, i) => a-né/b//dé--7 | a
          SPLIT_INDEX(url, '/', 4) => longer-folder-name?k=1&channel_id=42#top
          SPLIT_INDEX(s, '//', 1) => dé
          SPLIT(s, '/') => [né, b, , dé]
          s LIKE 'n_#/%' ESCAPE '#' => TRUE
          s SIMILAR TO '(n|m)%' => TRUE
          REGEXP_EXTRACT(url, '(&|^)channel_id=(\d*)', 2) => 42
          REGEXP_REPLACE(s, '\w', '$0') => $0é/$0//$0é
          REGEXP_EXTRACT_ALL(url, '=(\d+)') => [1, 42]
          STR_TO_MAP(s, '//', '/') => {né=b, dé=NULL}
          PARSE_URL(url, 'HOST') => example.com
          PARSE_URL(url, 'QUERY', 'k') => 1
          URL_DECODE(URL_ENCODE(s || ' +')) => né/b//dé +
          FROM_BASE64(TO_BASE64(s)) => né/b//dé
          HEX(ENCODE(LEFT(s, 2), 'ISO-8859-1')) => 6EE9
          MD5(LEFT(s, 0)) => d41d8cd98f00b204e9800998ecf8427e
          LEFT(SHA256(LEFT(s, 0)), 16) => e3b0c44298fc1c14",
    );
}

#[test]
fn time_functions_and_intervals() {
    check_expressions(
        "ts - INTERVAL '1' SECOND => 2024-01-31 23:30:04.250
         ts + INTERVAL '1-01' YEAR TO MONTH => 2025-02-28 23:30:05.250
         ts + i * INTERVAL '1' HOUR => 2024-01-31 16:30:05.250
         ts + INTERVAL '-1 00:00:05.25' DAY TO SECOND(3) => 2024-01-30 23:30:00.000
         due + INTERVAL '1' YEAR => 2025-02-28
         due + INTERVAL '1' HOUR => 2024-02-29
         ts > TIMESTAMP '2024-01-31 23:30:05.2499' => TRUE
         ts >= TIMESTAMP '2024-01-31 23:30:05.2501' => FALSE
         ts < due AND due = '2024-02-29' => TRUE
         ts < TIMESTAMP '9999-12-31 00:00:00' => TRUE
         ts < NOW() AND LOCALTIMESTAMP > ts AND CURRENT_DATE > due => TRUE
         TIMESTAMPDIFF(HOUR, due, ts) => -672
         TIMESTAMPDIFF(MONTH, due, DATE '2025-02-28') => 12
         TIMESTAMPADD(WEEK, 1, due) => 2024-03-07
         FLOOR(ts TO HOUR) => 2024-01-31 23:00:00.000
         CEIL(ts TO MONTH) => 2024-02-01 00:00:00.000
         FLOOR(due TO WEEK) => 2024-02-25
         EXTRACT(DOY FROM due) => 60
         HOUR(TO_TIMESTAMP_LTZ(i, 0)) => 0
         TO_TIMESTAMP_LTZ(x, 0) => 1970-01-01 01:00:01.005
         TO_TIMESTAMP_LTZ(big, 3) => 1970-04-15 05:00:00.000
         DATE_FORMAT(ts, 'EEE d MMM, h a') => Wed 31 Jan, 11 PM
         FROM_UNIXTIME(UNIX_TIMESTAMP(CAST(ts AS STRING))) => 2024-01-31 23:30:05
         TO_DATE(DATE_FORMAT(ts, 'dd.MM.yy'), 'dd.MM.yy') => 2024-01-31
         CONVERT_TZ(CAST(ts AS STRING), 'UTC', 'Asia/Tokyo') => 2024-02-01 08:30:05",
    );
}

#[test]
fn collection_and_json_functions() {
    check_expressions(
        r#"xs[i + 9] => 1
           m['k'][1] => 5
           m[s] => null
           ARRAY[r][1].a => 1
           CAST(ROW(i) AS ROW<z BIGINT>).z => -7
           ARRAY[i, 0.5] => [-7.0, 0.5] | [NULL, 0.5]
           MAP['a', 0, 'b', i, 'a', id] => {b=-7, a=1} | {b=NULL, a=2}
           ROW(id, s) => (1, né/b//dé) | (2, NULL)
           (id, i) IN ((1, -7), (3, 4)) => TRUE | FALSE
           ARRAY_DISTINCT(xs) => [3, 1, NULL]
           ARRAY_SORT(xs, FALSE) => [3, 3, 1, NULL]
           ARRAY_PREPEND(xs, i) => [-7, 3, 1, NULL, 3]
           ARRAY_EXCEPT(xs, ARRAY[3]) => [1, NULL]
           ARRAY_SLICE(xs, -3, 3) => [1, NULL]
           ARRAY_POSITION(xs, 9) => 0
           ARRAY_JOIN(xs, '+') => 3+1+3
           MAP_KEYS(MAP_UNION(m, MAP['z', xs])) => [k, z]
           JSON_VALUE(doc, '$.a.b[1]') => t"wo
           JSON_VALUE(doc, '$.n' RETURNING DOUBLE) => 7.0
           JSON_VALUE(doc, 'lax $.z' DEFAULT 'none' ON EMPTY ERROR ON ERROR) => none
           JSON_QUERY(doc, '$.a') => {"b":[1,"t\"wo"]}
           JSON_EXISTS(doc, '$.a.b[2]') => FALSE
           doc IS JSON OBJECT => TRUE | FALSE
           JSON_STRING(r) => {"a":1,"b c":null}
           JSON_OBJECT('z' VALUE JSON_ARRAY(i, b), KEY 'a' VALUE due ABSENT ON NULL) => {"a":"2024-02-29","z":[-7,true]} | {"z":[]}"#,
    );
}

#[test]
fn a_union_has_its_types_before_anything_is_computed_on_it() {
    let query = "SELECT CAST(CASE WHEN v > 0 THEN v ELSE CAST(0 AS BIGINT) END + 0.5 AS STRING) AS w
                 FROM (SELECT id AS v FROM t WHERE b UNION ALL SELECT d FROM t WHERE b)";
    assert_eq!(run_query(query).sorted_rows(), [json!({"w": "1.50"}), json!({"w": "20.75"})]);
}

#[test]
fn aggregates_keep_their_types() {
    let query = "SELECT AVG(id) AS mean, CAST(AVG(d) AS STRING) AS fixed, SUM(DISTINCT id / 3) AS once,
                   AVG(CAST(id AS DOUBLE)) AS exact,
                   VAR_SAMP(id * 3) AS spread, COUNT(DISTINCT s) AS texts, LAST_VALUE(i) AS tail,
                   CAST(COLLECT(id / 3) AS STRING) AS bag
                 FROM t GROUP BY id / 3";
    let expected = json!({"mean": 1, "exact": 1.5, "fixed": "20.250000", "once": 0, "spread": 4, "texts": 1, "tail": -7, "bag": "{0=2}"});
    assert_eq!(
        run_query(&format!("SET 'execution.runtime-mode' = 'batch'; {query}")).sorted_rows(),
        [expected]
    );
}

#[test]
fn mistakes_are_refused_at_planning() {
    for (expr, message) in [
        ("SPLIT_INDEX(s, '/')", "SPLIT_INDEX takes 3 arguments, not 2"),
        ("HOUR(i)", "HOUR takes a timestamp, date, time or interval as argument 1, not INT"),
        ("CAST(big AS TIMESTAMP(3))", "TO_TIMESTAMP_LTZ"),
        ("CASE WHEN b THEN i ELSE ts END", "CASE cannot mix INT and TIMESTAMP(3)"),
        ("REGEXP(s, '(a')", "unclosed group"),
        ("DATE_FORMAT(ts, 'yyyy-MM-ddTHH')", "the letter T"),
        ("JSON_VALUE(doc, '$.a.max()')", "the JSON path '$.a.max()' is not supported"),
        ("DATE '2023-02-29'", "2023-02-29"),
        ("i = ts", "cannot apply = to INT and TIMESTAMP(3)"),
        ("SUM(s)", "SUM takes a number, not STRING"),
    ] {
        run_query(&format!("SELECT {expr} FROM t")).assert_exit(2, &[message]);
    }
}

#[test]
fn bad_values_stop_the_job() {
    for (expr, message) in [
        ("CAST(s AS INT)", "cannot cast \"né/b//dé\" to INT"),
        ("d / (i + 7)", "division by zero"),
        ("i % (i + 7)", "division by zero"),
        ("REPEAT(s, big)", "longer than 64 MiB"),
        ("SUM(id + 2000000000)", "does not fit INT"),
    ] {
        run_query(&format!("SELECT {expr} FROM t")).assert_exit(1, &[message]);
    }
}

#[test]
fn printf_sha1_and_typeof() {
    check_expressions(
        "PRINTF('%s has %d, 100%%', s, i) => né/b//dé has -7, 100% | null has null, 100%
         PRINTF('[%-4.2S][%5s][%05d][%+d]', 'né/b', b, i, id) => [NÉ  ][ true][-0007][+1] | [NÉ  ][ null][ null][+2]
         PRINTF('%2$,d %1$x %1$X %3$o', i, big, 8) => 9,000,000,000 fffffff9 FFFFFFF9 10 | null null NULL 10
         PRINTF('%.2f %.0f %f %,.1f', x, d, id, 9.9999995e7) => 1.01 20 1.000000 99,999,995.0 | null null 2.000000 99,999,995.0
         PRINTF('%.1f', 99.96) => 100.0 | 100.0
         PRINTF(s) => né/b//dé
         SHA1('') => da39a3ee5e6b4b0d3255bfef95601890afd80709 | da39a3ee5e6b4b0d3255bfef95601890afd80709
         SHA1(s) => a31ac3b9ab6cdbd5a6193cba54261be1f1b5d904
         SHA1(REPEAT(s, 6)) => f06c99af11fd047fdda670417e7ac4ae8dfa024c
         SHA1(REPEAT(s, 20)) => ad4aef10d2f254f6bfc1415c458fdd4ef96fd208
         TYPEOF(d * i) => DECIMAL(21, 2) | DECIMAL(21, 2)
         TYPEOF(m) => MAP<STRING, ARRAY<INT>> | MAP<STRING, ARRAY<INT>>",
    );
    run_query("SELECT PRINTF('%d', s) FROM t").assert_exit(2, &["PRINTF cannot print STRING with %d"]);
    run_query("SELECT PRINTF('%s %s', s) FROM t").assert_exit(2, &["no argument for %s"]);
    run_query("SELECT PRINTF(s || '%tY', ts) FROM t").assert_exit(1, &["does not support %t"]);
}
