//! A job that is built from tables has the same plan and results as the equivalent SQL, and one job can use both.

use std::sync::Arc;

use sakia::Result;
use sakia::arrow::array::AsArray;
use sakia::arrow::datatypes::{DataType, Int64Type, SchemaRef};
use sakia::datafusion::functions_aggregate::bit_and_or_xor::bit_or_udaf;
use sakia::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use sakia::prelude::*;

use super::{event_table, sorted, sorted_lines};

/// A table of `count` events that are slightly out of order. `step` varies their keys and times.
fn generated_table(job: &Job, count: i64, step: i64) -> Table {
    let keys = ["a", "b", "c", "d"];
    let key_count = (step - 1).min(4);
    let make_row = |index: i64| {
        let key = keys[(index * step % 11 % key_count) as usize];
        let time = index * 2 - index * step % 9;
        (key, time, index % 13)
    };
    event_table(job, &(0..count).map(make_row).collect::<Vec<_>>())
}

/// The stages, exchanges, steps and state of a plan. Projections are left out: they only name and select columns, which
/// the two front ends do differently.
fn outline(plan: &str) -> Vec<String> {
    let steps = plan.lines().filter(|line| !line.starts_with("  project"));
    let outline = |line: &str| match line.split_once(": ") {
        Some((head, routing)) if head.contains("exchange from") => routing.to_owned(),
        Some((head, _)) => head.split(" (after").next().unwrap().to_owned(),
        None => line.to_owned(),
    };
    steps.map(outline).collect()
}

/// Everything about a run that must not depend on the front end.
#[derive(Debug, PartialEq)]
struct RunOutcome {
    plan_outline: Vec<String>,
    schema: SchemaRef,
    changes: Vec<String>,
    late_rows: u64,
}

/// Runs the table that `build` makes from the inputs `t` and `u`.
fn run_in_mode(mode: &str, build: impl FnOnce(&Job, Table, Table) -> Result<Table>) -> RunOutcome {
    let job = Job::new().parallelism(2).set("execution.runtime-mode", mode);
    let t = generated_table(&job, 60, 7);
    let u = generated_table(&job, 25, 4);
    let rows = build(&job, t, u).unwrap().collect_changes().unwrap();
    let late_rows = job.run().unwrap().late_rows;
    RunOutcome {
        plan_outline: outline(&job.explain().unwrap()),
        schema: rows.schema(),
        changes: sorted(rows.to_json().unwrap()),
        late_rows,
    }
}

/// Asserts that `sql` and `build` have the same plan and results over the tables `t` and `u`, in both modes.
#[track_caller]
fn assert_same_as_sql(sql: &str, build: impl Fn(Table, Table) -> Result<Table>) {
    for mode in ["batch", "streaming"] {
        let expected = run_in_mode(mode, |job, t, u| {
            t.create_view("t");
            u.create_view("u");
            job.sql(sql)
        });
        assert!(!expected.changes.is_empty());
        assert_eq!(run_in_mode(mode, |_, t, u| build(t, u)), expected, "{mode}: {sql}");
    }
}

const TUMBLE: &str = "TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '0.01' SECOND)";

fn by_key(table: Table) -> sakia::KeyedTable {
    table.key_by([col("k")])
}

#[test]
fn filters_projections_and_unions() {
    assert_same_as_sql("SELECT k, n / 2 AS half, n * 3 AS n FROM t WHERE k <> 'a' AND n > 2", |t, _| {
        t.filter(col("k").not_eq(lit("a")).and(col("n").gt(lit(2))))?
            .with_column("half", col("n") / lit(2))?
            .select([col("k"), col("half"), (col("n") * lit(3)).alias("n")])
    });
    assert_same_as_sql("SELECT * FROM t UNION ALL SELECT * FROM u", |t, u| {
        t.union(u.select(["n", "k", "ts"].map(col))?)
    });
}

#[test]
fn aggregates_in_each_kind_of_time_window() {
    let hop = "HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '0.005' SECOND, INTERVAL '0.02' SECOND, INTERVAL '0.001' SECOND)";
    for (function, window) in [
        (TUMBLE, Window::tumbling(millis(10))),
        (hop, Window::hopping(millis(20), millis(5)).offset(millis(1))),
        (
            "CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '0.01' SECOND, INTERVAL '0.03' SECOND)",
            Window::cumulating(millis(30), millis(10)),
        ),
        (
            "SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '0.005' SECOND)",
            Window::session(millis(5)),
        ),
    ] {
        let sql = format!(
            "SELECT k, window_start, window_end, COUNT(*) AS c, AVG(n) AS mean, MAX(n) - MIN(n) AS span
             FROM {function} GROUP BY k, window_start, window_end"
        );
        assert_same_as_sql(&sql, |t, _| {
            let span = (max(col("n")) - min(col("n"))).alias("span");
            by_key(t).window(window.clone()).aggregate([
                count_rows().alias("c"),
                avg(col("n")).alias("mean"),
                span,
            ])
        });
    }
}

#[test]
fn a_window_over_a_window() {
    let sql = format!(
        "WITH s AS (SELECT k, window_time AS at, SUM(n) AS n FROM {TUMBLE} GROUP BY k, window_start, window_end, window_time)
         SELECT window_start, window_end, COUNT(DISTINCT n) AS n FROM TUMBLE(TABLE s, DESCRIPTOR(at), INTERVAL '0.05' SECOND)
         GROUP BY window_start, window_end"
    );
    assert_same_as_sql(&sql, |t, _| {
        let sums = by_key(t)
            .window(Window::tumbling(millis(10)))
            .with_window_time()
            .aggregate([sum(col("n")).alias("n")])?;
        sums.window(Window::tumbling(millis(50))).aggregate([count_distinct(col("n")).alias("n")])
    });
}

#[test]
fn top_n_in_a_window() {
    let sql = format!(
        "SELECT * FROM (SELECT k, ts, n, window_start, window_end,
           ROW_NUMBER() OVER (PARTITION BY k, window_start, window_end ORDER BY n DESC) AS `rank` FROM {TUMBLE})
         WHERE `rank` <= 2"
    );
    assert_same_as_sql(&sql, |t, _| {
        by_key(t).window(Window::tumbling(millis(10))).top_n(2, [desc(col("n"))])
    });
}

#[test]
fn joins_in_a_window() {
    // `shared_column` is the SQL for a column that both sides have, with `#` in place of its name.
    for (kind, keyword, shared_column) in [
        (JoinType::Inner, "", "l.#"),
        (JoinType::Right, "RIGHT", "r.#"),
        (JoinType::Full, "FULL", "COALESCE(l.#, r.#)"),
    ] {
        let [k, start, end] = ["k", "window_start", "window_end"]
            .map(|name| format!("{} AS {name}", shared_column.replace('#', name)));
        let sql = format!(
            "SELECT {k}, l.ts, l.n, {start}, {end}, r.ts AS ts_right, r.n AS n_right FROM {TUMBLE} l {keyword} JOIN {} r
             ON l.k = r.k AND l.window_start = r.window_start AND l.window_end = r.window_end",
            TUMBLE.replace("TABLE t", "TABLE u")
        );
        assert_same_as_sql(&sql, |t, u| by_key(t).window(Window::tumbling(millis(10))).join(by_key(u), kind));
    }
}

#[test]
fn policy_windows() {
    for (function, window) in [
        (
            "TUMBLE_BY(TABLE t PARTITION BY k, size => ROW_COUNT(3), partition_count => 2)",
            Window::tumbling_count(3).partition_count(2),
        ),
        (
            "TUMBLE_BY(TABLE t PARTITION BY k, size => PUNCTUATION(n = 0))",
            Window::tumbling_by(Policy::punctuation(col("n").eq(lit(0)))),
        ),
        (
            "SLIDE_BY(TABLE t PARTITION BY k, size => DELTA(ts, INTERVAL '0.02' SECOND), every => DELTA(n, 2), partial => TRUE)",
            Window::sliding_by(Policy::delta_time(col("ts"), millis(20)), Policy::delta(col("n"), 2))
                .partial(true),
        ),
        ("TUMBLE_BY(TABLE t, size => ROW_COUNT(7))", Window::tumbling_count(7).across_keys()),
    ] {
        assert_same_as_sql(
            &format!("SELECT k, SUM(n) AS total FROM {function} GROUP BY k, window_id"),
            |t, _| {
                by_key(t)
                    .window(window.clone())
                    .aggregate([sum(col("n")).alias("total")])?
                    .drop_columns(["window_id"])
            },
        );
    }
}

#[test]
fn running_aggregates_and_plain_joins() {
    assert_same_as_sql("SELECT k, SUM(n) AS total FROM t GROUP BY k", |t, _| {
        by_key(t).aggregate([sum(col("n")).alias("total")])
    });
    assert_same_as_sql(
        "SELECT t.*, u.ts AS ts_right, u.n AS n_right FROM t JOIN u ON t.k = u.k AND t.n < u.n",
        |t, u| by_key(t).join_where(by_key(u), JoinType::Inner, col("n").lt(col("n_right"))),
    );
}

#[test]
fn sql_and_tables_share_sources_sinks_and_functions() {
    let job = Job::new().parallelism(2);
    let folder = tempfile::tempdir().unwrap();
    let double = |arguments: &[ColumnarValue]| {
        let values = ColumnarValue::values_to_arrays(arguments)?;
        Ok(ColumnarValue::Array(Arc::new(
            values[0].as_primitive::<Int64Type>().unary::<_, Int64Type>(|n| n * 2),
        )))
    };
    job.register_function(create_udf(
        "twice",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(double),
    ));
    job.register_aggregate(bit_or_udaf().as_ref().clone().with_aliases(["flags"]));
    job.execute_sql(&format!(
        "SET 'sakia.micro-batch.max-rows' = '2';
         CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence',
           'fields.n.start' = '1', 'fields.n.end' = '4');
         CREATE TABLE copy WITH ('path' = '{}', 'format' = 'json');
         INSERT INTO copy SELECT twice(n) AS n FROM numbers",
        folder.path().display()
    ))
    .unwrap();
    let numbers = job.sql("SELECT * FROM numbers").unwrap();
    numbers.with_column("n", job.call("TWICE", [col("n")]).unwrap()).unwrap().create_view("doubled");
    let flags = job.sql("SELECT flags(n) AS n FROM doubled").unwrap().collect().unwrap();
    let report = job.run().unwrap();
    assert_eq!(report.rows_read, 4);
    assert_eq!(sorted_lines(&flags, &["n"]), ["14"]);
    assert!(report.micro_batches >= 2);

    let job = Job::new();
    let copy = job.read(Json::at(folder.path())).unwrap().collect().unwrap();
    job.run().unwrap();
    assert_eq!(sorted_lines(&copy, &["n"]), ["2", "4", "6", "8"]);
}

#[test]
fn a_table_that_is_declared_again_is_another_table() {
    let job = Job::new();
    let declare = |end: u8| {
        let options =
            format!("'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '{end}'");
        job.execute_sql(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (n INT) WITH ('connector' = 'datagen', {options})"
        ))
        .unwrap();
        job.sql("SELECT n FROM t").unwrap().collect().unwrap()
    };
    let first = declare(2);
    let second = declare(3);
    job.run().unwrap();
    assert_eq!(first.len(), 2);
    assert_eq!(second.len(), 3);
}
