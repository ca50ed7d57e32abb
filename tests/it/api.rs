//! Tests of the Rust table API, through the public interface that a dependent program uses.

mod against_sql;
mod invalid_jobs;
mod panics;
mod rewrites;
mod running;
mod steps;
mod user_functions;

use std::sync::Arc;

use sakia::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use sakia::arrow::datatypes::SchemaRef;
use sakia::prelude::*;
use serde_json::Value;

/// The values of the columns `k`, `ts` (in milliseconds) and `n`.
type EventRow<'a> = (&'a str, i64, i64);

/// A table of these rows. Its event time is `ts`, with a watermark that lags by 2 ms.
fn event_table(job: &Job, rows: &[EventRow]) -> Table {
    job.read_batches([event_batch(rows)]).unwrap().event_time("ts", millis(2)).unwrap()
}

fn event_batch(rows: &[EventRow]) -> RecordBatch {
    let keys = StringArray::from_iter_values(rows.iter().map(|(key, _, _)| key));
    let times = TimestampMillisecondArray::from_iter_values(rows.iter().map(|(_, time, _)| *time));
    let numbers = Int64Array::from_iter_values(rows.iter().map(|(_, _, number)| *number));
    let columns: [(&str, ArrayRef); 3] =
        [("k", Arc::new(keys)), ("ts", Arc::new(times)), ("n", Arc::new(numbers))];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn event_schema() -> SchemaRef {
    event_batch(&[]).schema()
}

/// One line for each row, with the values of these columns separated by spaces. The lines are sorted.
fn sorted_lines(rows: &Rows, columns: &[&str]) -> Vec<String> {
    let to_line = |json: &String| {
        let row: Value = serde_json::from_str(json).unwrap();
        let values = columns.iter().map(|column| row.get(column).unwrap().to_string().replace('"', ""));
        values.collect::<Vec<_>>().join(" ")
    };
    sorted(rows.to_json().unwrap().iter().map(to_line).collect())
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
