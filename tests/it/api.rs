//! The columnar Rust API, as a program that depends on the library uses it.

mod against_sql;
mod mistakes;
mod rewrites;
mod running;
mod steps;
mod user_functions;

use std::sync::Arc;

use sakia::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use sakia::prelude::*;
use serde_json::Value;

/// Columns `k`, `ts` and `n`, of which `ts` is the event time.
fn events(job: &Job, rows: &[(&str, i64, i64)]) -> Table {
    job.read_batches([batch(rows)]).unwrap().event_time("ts", millis(2)).unwrap()
}

fn batch(rows: &[(&str, i64, i64)]) -> RecordBatch {
    let columns: [(&str, ArrayRef); 3] = [
        ("k", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.0)))),
        ("ts", Arc::new(TimestampMillisecondArray::from_iter_values(rows.iter().map(|row| row.1)))),
        ("n", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// These columns of each row with spaces between them, sorted.
fn shown(rows: &Rows, columns: &[&str]) -> Vec<String> {
    let line = |row: &String| {
        let row: Value = serde_json::from_str(row).unwrap();
        let values = columns.iter().map(|column| row.get(column).unwrap().to_string().replace('"', ""));
        values.collect::<Vec<_>>().join(" ")
    };
    sorted(rows.to_json().unwrap().iter().map(line).collect())
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
