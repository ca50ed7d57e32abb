//! The steps, sources and sinks of the table API that have no equivalent in SQL.

use std::sync::Arc;

use sakia::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use sakia::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use sakia::prelude::*;
use sakia::testing::{Harness, Input};
use serde_json::json;

use super::{EventRow, event_batch, event_schema, event_table, sorted_lines};

/// Collects one string for each key and window, such as `a[1, 3]`: the key, then the values of `n` in arrival order.
fn list_windows(window: sakia::WindowedTable) -> Rows {
    let schema = Schema::new(vec![Field::new("values", DataType::Utf8, true)]);
    let listed = window.map_windows(schema, |rows| {
        let key = rows["k"].as_string_view().value(0);
        let values = rows["n"].as_primitive::<Int64Type>().values();
        let line: ArrayRef = Arc::new(StringArray::from(vec![format!("{key}{:?}", values.to_vec())]));
        Ok(RecordBatch::try_from_iter([("values", line)])?)
    });
    listed.unwrap().collect().unwrap()
}

/// The fifth row arrives behind the watermark.
const ROWS: &[EventRow] = &[("a", 1, 1), ("b", 2, 2), ("a", 6, 3), ("a", 14, 4), ("a", 3, 5), ("b", 25, 6)];

#[test]
fn map_windows_gets_each_whole_window_across_a_rescale() {
    for (window, expected) in [
        (Window::tumbling(millis(10)), &["a[1, 3]", "a[4]", "b[2]", "b[6]"][..]),
        (
            Window::hopping(millis(20), millis(10)),
            &["a[1, 3, 4, 5]", "a[1, 3]", "a[4]", "b[2]", "b[2]", "b[6]", "b[6]"],
        ),
        (Window::session(millis(4)), &["a[1]", "a[3]", "a[4]", "b[2]", "b[6]"]),
        (Window::tumbling_count(3), &["a[1, 3, 4]", "a[5]", "b[2, 6]"]),
        (Window::tumbling(hours(1)).processing_time(), &["a[1, 3, 4, 5]", "b[2, 6]"]),
    ] {
        let job = Job::new().parallelism(2);
        let input = Input::new(&job, event_schema()).unwrap();
        let rows = list_windows(
            input.table().event_time("ts", millis(2)).unwrap().key_by([col("k")]).window(window),
        );
        let mut harness = Harness::new(&job).unwrap();
        input.push_batch(&event_batch(&ROWS[..3])).unwrap();
        harness.step().unwrap();
        harness.checkpoint().unwrap();
        input.push_batch(&event_batch(&ROWS[3..])).unwrap();
        harness.step().unwrap();
        harness.restore(3).unwrap();
        input.close();
        harness.step().unwrap();
        assert!(harness.is_finished());
        assert_eq!(sorted_lines(&rows, &["values"]), expected);
    }
}

#[test]
fn in_batch_mode_no_row_is_late_for_map_windows() {
    let job = Job::new();
    let rows = list_windows(event_table(&job, ROWS).key_by([col("k")]).window(Window::tumbling(millis(10))));
    job.run().unwrap();
    assert_eq!(sorted_lines(&rows, &["values"]), ["a[1, 3, 5]", "a[4]", "b[2]", "b[6]"]);
}

#[test]
fn rows_are_as_late_after_map_batches_as_before() {
    for micro_batch_rows in [1, 100] {
        let job = Job::new().streaming().set("sakia.micro-batch.max-rows", micro_batch_rows);
        let duplicate_rows =
            |rows: RecordBatch| Ok(sakia::arrow::compute::concat_batches(rows.schema_ref(), [&rows, &rows])?);
        let mapped = event_table(&job, ROWS).map_batches(event_schema(), duplicate_rows).unwrap();
        let sums = mapped
            .window(Window::tumbling(millis(10)))
            .aggregate([sum(col("n"))])
            .unwrap()
            .collect()
            .unwrap();
        assert_eq!(job.run().unwrap().late_rows, 2);
        assert_eq!(sorted_lines(&sums, &["sum(n)"]), ["12", "12", "8"]);
    }
}

#[test]
fn a_count_window_counts_both_sides_of_a_join() {
    let pairs = ["p1 17 10", "p1 17 12", "p1 4 10", "p1 4 12", "p1 5 10", "p1 5 12"];
    for (kind, unmatched) in [
        (JoinType::Inner, &[][..]),
        (JoinType::Left, &["p3 1 null"]),
        (JoinType::Full, &["p2 null 27", "p3 1 null"]),
    ] {
        let job = Job::new().parallelism(3).streaming();
        let left =
            event_table(&job, &[("p1", 0, 4), ("p1", 0, 5), ("p1", 0, 17), ("p3", 0, 1)]).key_by([col("k")]);
        let right = event_table(&job, &[("p1", 0, 10), ("p1", 0, 12), ("p2", 0, 27)]).key_by([col("k")]);
        let rows = left.window(Window::tumbling_count(5)).join(right, kind).unwrap().collect().unwrap();
        job.run().unwrap();
        assert_eq!(sorted_lines(&rows, &["k", "n", "n_right"]), [&pairs, unmatched].concat());
        assert!(!sorted_lines(&rows, &["window_id"]).contains(&"null".to_owned()));
    }
}

#[test]
fn names_and_parallelism_show_in_metrics_and_names_keep_state() {
    let job = Job::new().parallelism(2);
    let input = Input::new(&job, event_schema()).unwrap();
    let events = input.table().event_time("ts", millis(0)).unwrap();
    let rows = events
        .filter(col("n").gt(lit(0)))
        .unwrap()
        .name("positive")
        .key_by([col("k")])
        .window(Window::tumbling(millis(10)))
        .aggregate([sum(col("n")).alias("n")])
        .unwrap()
        .parallelism(3)
        .name("sums")
        .key_by([col("window_start"), col("window_end")])
        .top_n(1, [desc(col("n"))])
        .unwrap()
        .name("best")
        .collect()
        .unwrap();
    let mut harness = Harness::new(&job).unwrap();
    input
        .push(&[
            json!({"k": "a", "ts": 1, "n": 5}),
            json!({"k": "b", "ts": 2, "n": 7}),
            json!({"k": "b", "ts": 10}),
        ])
        .unwrap();
    harness.step().unwrap();
    assert_eq!(sorted_lines(&rows, &["k", "n"]), ["b 7"]);
    let steps = harness.metrics().steps;
    let named = ["positive", "sums", "best"].map(|name| steps.iter().find(|step| step.name == name).unwrap());
    assert_eq!(named.map(|step| (step.parallelism, step.rows_out)), [(2, 2), (3, 2), (3, 1)]);
    assert_eq!(named[1].watermark, Some(10));
    let plan = job.explain().unwrap();
    let keeps_state = |name| {
        plan.lines().skip_while(|line| !line.starts_with(name)).nth(1).unwrap().contains("keeps state")
    };
    assert!(keeps_state("  sums:") && keeps_state("  best:"), "{plan}");
}

#[test]
fn files_are_written_by_name_and_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let path_of = |name: &str| folder.path().join(name);
    let narrow =
        Schema::new(vec![Field::new("n", DataType::Int16, true), Field::new("k", DataType::Utf8, true)]);
    let job = Job::new().parallelism(2);
    let table = event_table(&job, &ROWS[..3]).drop_columns(["ts"]).unwrap();
    table.clone().write(Parquet::at(path_of("p")).partitioned_by(["k"])).unwrap();
    table.write(Csv::at(path_of("c")).schema(narrow.clone())).unwrap();
    assert_eq!(job.run().unwrap().rows_read, 3);
    assert!(path_of("p/k=b").is_dir());

    let job = Job::new();
    let connectors = [Parquet::at(path_of("p")), Csv::at(path_of("c")).schema(narrow)];
    let read = connectors.map(|from| job.read(from).unwrap().collect().unwrap());
    job.run().unwrap();
    for rows in &read {
        assert_eq!(sorted_lines(rows, &["k", "n"]), ["a 1", "a 3", "b 2"]);
    }
}

#[test]
fn a_computed_column_can_be_the_event_time_under_another_name() {
    let job = Job::new().streaming();
    let later = job
        .read_batches([event_batch(&ROWS[..4])])
        .unwrap()
        .with_column("Later", col("ts") + interval(millis(5)))
        .unwrap();
    let renamed =
        later.event_time("Later", millis(0)).unwrap().select([col("Later").alias("a.b"), col("n")]).unwrap();
    let sums = renamed
        .window(Window::tumbling(millis(10)))
        .aggregate([sum(col("n")).alias("n")])
        .unwrap()
        .collect()
        .unwrap();
    job.run().unwrap();
    assert_eq!(sorted_lines(&sums, &["n"]), ["3", "7"]);
}
