//! Compares the rows that a script printed with a case's answer.

use std::fmt;
use std::sync::LazyLock;

use libtest_mimic::Failed;
use regex::Regex;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use crate::case::SqlCase;

/// A printed row: its `_op`, and its other values in the order of their columns, as a JSON array.
struct PrintedRow {
    op: String,
    row: Value,
}

/// Two floating-point numbers are the same if they differ by at most one of these.
const RELATIVE_TOLERANCE: f64 = 1e-9;
const ABSOLUTE_TOLERANCE: f64 = 1e-12;

/// Checks that the changelog `printed`, a JSON object on each line, adds up to the rows that `case` expects.
pub fn check(case: &SqlCase, printed: &str) -> Result<(), Failed> {
    let mut actual = apply_changes(printed, case.append_only)?;
    let lines = case.rows.as_deref().unwrap_or_default().lines().filter(|line| !line.trim().is_empty());
    let mut expected = lines.map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    if case.ordered {
        if are_same(&actual, &expected) {
            return Ok(());
        }
        return Err(format!("got {}", Value::from(actual)).into());
    }
    expected.retain(|row| !remove_one(&mut actual, row));
    if expected.is_empty() && actual.is_empty() {
        return Ok(());
    }
    Err(format!("missing {}, extra {}", Value::from(expected), Value::from(actual)).into())
}

/// The rows that remain after the changelog `printed` is applied to an empty table.
fn apply_changes(printed: &str, append_only: bool) -> Result<Vec<Value>, Failed> {
    let mut rows = Vec::new();
    for line in printed.lines() {
        let PrintedRow { op, row } = serde_json::from_str(line)?;
        if append_only && op != "+I" {
            return Err(format!("{op} {row} in a result that must be append-only").into());
        }
        if op.starts_with('+') {
            rows.push(row);
        } else if !remove_one(&mut rows, &row) {
            return Err(format!("{op} of a row that is not there: {row}").into());
        }
    }
    Ok(rows)
}

/// Removes one row that is the same as `wanted`, and returns whether there was one.
fn remove_one(rows: &mut Vec<Value>, wanted: &Value) -> bool {
    let Some(index) = rows.iter().position(|row| is_same(row, wanted)) else { return false };
    rows.remove(index);
    true
}

fn are_same(a: &[Value], b: &[Value]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
}

/// Equality, but for the last digits of floating-point numbers and the spelling of times.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => are_same(a, b),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_same(a, b)))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            let a = a.as_f64().unwrap();
            let b = b.as_f64().unwrap();
            let tolerance = f64::max(RELATIVE_TOLERANCE * a.abs().max(b.abs()), ABSOLUTE_TOLERANCE);
            (a - b).abs() <= tolerance
        }
        (Value::String(a), Value::String(b)) => normalize_time(a) == normalize_time(b),
        _ => a == b,
    }
}

/// Spells a time with a space, no `Z` and no trailing zeros in its fraction. Other strings stay as they are.
fn normalize_time(text: &str) -> String {
    static TIME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d(\.\d+)?Z?$").unwrap());
    if !TIME.is_match(text) {
        return text.to_owned();
    }
    let time = text.trim_end_matches('Z').replace('T', " ");
    if time.contains('.') { time.trim_end_matches('0').trim_end_matches('.').to_owned() } else { time }
}

/// `serde_json::Map` would sort the columns by name, so the object's entries are read one by one.
impl<'de> Deserialize<'de> for PrintedRow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(PrintedRowVisitor)
    }
}

/// Reads a JSON object as a [`PrintedRow`]. A row without `_op` is an insert.
struct PrintedRowVisitor;

impl<'de> Visitor<'de> for PrintedRowVisitor {
    type Value = PrintedRow;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a row as a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<PrintedRow, A::Error> {
        let mut op = "+I".to_owned();
        let mut values = Vec::new();
        while let Some(name) = entries.next_key::<String>()? {
            if name == "_op" {
                op = entries.next_value()?;
            } else {
                values.push(entries.next_value()?);
            }
        }
        Ok(PrintedRow { op, row: Value::Array(values) })
    }
}
