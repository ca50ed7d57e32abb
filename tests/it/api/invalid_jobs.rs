//! An invalid job is rejected with a helpful message before any row is read.

use sakia::prelude::*;
use sakia::{ErrorKind, Result};

use super::{event_batch, event_table};

/// Asserts that the table which `build` makes is invalid, with a message that contains `expected`.
#[track_caller]
fn assert_invalid(expected: &str, build: impl FnOnce(&Job, Table) -> Result<Table>) {
    let job = Job::new().streaming();
    let built = build(&job, event_table(&job, &[("a", 1, 1)])).and_then(Table::collect);
    let error = built.and_then(|_| job.explain()).unwrap_err();
    assert!(error.to_string().contains(expected), "{error}");
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
}

#[test]
fn errors_in_columns_and_expressions() {
    assert_invalid("did you mean 'ts'?", |_, table| table.select([col("TS")]));
    assert_invalid("unknown column 'key'", |_, table| table.key_by([col("key")]).aggregate([count_rows()]));
    assert_invalid("two columns called 'n'", |_, table| table.select([col("n"), col("k").alias("n")]));
    assert_invalid("is BIGINT, not BOOLEAN", |_, table| table.filter(col("n")));
    assert_invalid("sum(n) is computed over many rows", |_, table| table.select([sum(col("n"))]));
    assert_invalid("'n' is neither a key nor in an aggregate", |_, table| {
        table.key_by([col("k")]).aggregate([col("n")])
    });
    assert_invalid("SUM", |_, table| table.aggregate([sum(col("k"))]));
    assert_invalid("did you mean 'upper'?", |job, table| table.select([job.call("uper", [col("k")])?]));
    assert_invalid("needs the same columns", |_, table| table.clone().union(table.drop_columns(["k"])?));
}

#[test]
fn errors_in_windows() {
    let hourly = || Window::tumbling(hours(1));
    for (expected, window) in [
        ("a TUMBLE window takes no partition_count", hourly().partition_count(5)),
        ("a policy window takes no offset", Window::tumbling_count(2).offset(hours(1))),
        ("whole milliseconds", Window::tumbling(std::time::Duration::from_micros(1500))),
        ("at least 1 ms", Window::session(millis(0))),
        ("100 years", Window::tumbling(days(u64::MAX))),
        ("count must be at least 1", Window::sliding_count(3, 0)),
        ("emit_evicted needs", Window::tumbling_count(2).emit_evicted()),
        ("takes one of", Window::tumbling_count(2).tuple_count(1).partition_age(hours(1))),
        ("no punctuation", Window::sliding_by(Policy::marker(), Policy::count(1))),
        ("allowed_lateness on a table", hourly().allowed_lateness(hours(1))),
        ("not a timestamp", hourly().on("n")),
    ] {
        assert_invalid(expected, |_, table| {
            table.key_by([col("k")]).window(window).aggregate([count_rows()])
        });
    }
    assert_invalid("no event time", |_, table| {
        table.drop_columns(["ts"])?.window(hourly()).aggregate([count_rows()])
    });
    assert_invalid("not a timestamp", |_, table| table.event_time("n", millis(0)));
    assert_invalid("where a source is read", |_, table| table.filter(lit(true))?.event_time("ts", millis(0)));
}

#[test]
fn errors_in_the_graph_and_the_settings() {
    assert_invalid("different jobs", |_, table| table.union(event_table(&Job::new(), &[])));
    assert_invalid("has 1 keys, and the other 0", |_, table| {
        table.clone().key_by([col("k")]).join(table.key_by([]), JoinType::Inner)
    });
    assert_invalid("can only append", |_, table| table.key_by([col("k")]).aggregate([count_rows()]));
    assert_invalid("two steps are named 'x'", |_, table| {
        table.filter(col("n").gt(lit(1)))?.name("x").filter(col("n").lt(lit(9))).map(|table| table.name("x"))
    });
    assert_invalid("the parallelism must be from 1", |_, table| Ok(table.parallelism(0)));
    assert_invalid("did you mean 'parallelism.default'?", |job, table| {
        job.clone().set("parallelism.defalt", 2);
        Ok(table)
    });
    assert_invalid("before the job's first source", |job, table| {
        job.clone().set("table.local-time-zone", "Asia/Tokyo");
        Ok(table)
    });
    assert_invalid("unknown option 'csv.headr'", |job, _| {
        job.read(Csv::at("none").option("csv.headr", true))
    });
    assert_invalid("missing-folder", |job, _| job.read(Parquet::at("missing-folder")));
    assert_invalid("has the columns (k), not (k, ts, n)", |job, _| {
        job.read_batches([event_batch(&[]), event_batch(&[]).project(&[0]).unwrap()])
    });
    assert_invalid("execute_sql takes CREATE", |job, table| job.execute_sql("SELECT 1").map(|()| table));
    assert!(Job::new().run().unwrap_err().message().contains("no sink"));
}
