//! Random inputs for the join tests, and a nested-loop model of each join type.

use arrow::array::RecordBatch;
use rand::prelude::*;
use serde_json::json;

use crate::test_harness::{JsonRow, integer_batch, sorted_rows};

/// The delay of the test tables' watermarks, in milliseconds.
pub const DELAY: i64 = 6;

/// A row of a test table: a key, a value and a time in milliseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct JoinRow {
    pub k: Option<i64>,
    pub v: Option<i64>,
    pub ts: i64,
}

pub fn to_batch(rows: &[JoinRow]) -> RecordBatch {
    let values: Vec<_> = rows.iter().map(|row| [row.k, row.v, Some(row.ts)]).collect();
    integer_batch(["k", "v", "ts"], &values)
}

/// An output row with the columns of each of `parts`. `None` stands for the nulls of an outer join.
pub fn output_row(parts: &[Option<&JoinRow>]) -> JsonRow {
    let columns = |part: &Option<&JoinRow>| part.map_or([None; 3], |row| [row.k, row.v, Some(row.ts)]);
    parts.iter().flat_map(columns).map(|value| json!(value)).collect()
}

/// Random rows that are 2 ms apart, and then each moved back by up to `disorder` ms.
pub fn random_rows(rng: &mut StdRng, count: i64, disorder: i64) -> Vec<JoinRow> {
    let random_row = |index: i64| {
        let mut nullable_below =
            |end| if rng.random_bool(0.9) { Some(rng.random_range(0..end)) } else { None };
        let k = nullable_below(3);
        let v = nullable_below(5);
        JoinRow { k, v, ts: 1000 + 2 * index - rng.random_range(0..=disorder) }
    };
    (0..count).map(random_row).collect()
}

/// The watermark at each row, which comes from the rows before it.
pub fn row_watermarks(rows: &[JoinRow]) -> Vec<i64> {
    let mut watermarks = Vec::new();
    let mut watermark = i64::MIN;
    for row in rows {
        watermarks.push(watermark);
        watermark = watermark.max(row.ts - DELAY);
    }
    watermarks
}

/// The rows that are not behind their watermarks.
pub fn on_time_rows(rows: &[JoinRow]) -> Vec<JoinRow> {
    let with_watermarks = rows.iter().zip(row_watermarks(rows));
    with_watermarks.filter(|(row, watermark)| row.ts >= *watermark).map(|(row, _)| *row).collect()
}

/// Whether `a = b` is true in SQL.
pub fn sql_equal(a: Option<i64>, b: Option<i64>) -> bool {
    a.is_some() && a == b
}

/// Whether `a < b` is true in SQL.
pub fn sql_less(a: Option<i64>, b: Option<i64>) -> bool {
    a.is_some() && a < b
}

/// A query of the tables `l` and `r` that plans to each type of join.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JoinQuery {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
    /// An `EXISTS` under an `OR`.
    Mark,
}

impl JoinQuery {
    pub const ALL: [Self; 7] =
        [Self::Inner, Self::Left, Self::Right, Self::Full, Self::Semi, Self::Anti, Self::Mark];

    /// The query's text, with `on` as its join condition.
    pub fn sql(self, on: &str) -> String {
        match self {
            Self::Inner => format!("SELECT * FROM l INNER JOIN r ON {on}"),
            Self::Left => format!("SELECT * FROM l LEFT JOIN r ON {on}"),
            Self::Right => format!("SELECT * FROM l RIGHT JOIN r ON {on}"),
            Self::Full => format!("SELECT * FROM l FULL JOIN r ON {on}"),
            Self::Semi => format!("SELECT * FROM l WHERE EXISTS (SELECT * FROM r WHERE {on})"),
            Self::Anti => format!("SELECT * FROM l WHERE NOT EXISTS (SELECT * FROM r WHERE {on})"),
            Self::Mark => format!("SELECT * FROM l WHERE v = 0 OR EXISTS (SELECT * FROM r WHERE {on})"),
        }
    }

    /// The query's sorted result, by nested loops.
    pub fn model(
        self,
        left: &[JoinRow],
        right: &[JoinRow],
        on: impl Fn(&JoinRow, &JoinRow) -> bool,
    ) -> Vec<JsonRow> {
        let mut output = Vec::new();
        for l in left {
            let matches: Vec<&JoinRow> = right.iter().filter(|r| on(l, r)).collect();
            let has_match = !matches.is_empty();
            match self {
                Self::Semi if has_match => output.push(output_row(&[Some(l)])),
                Self::Anti if !has_match => output.push(output_row(&[Some(l)])),
                Self::Mark if has_match || l.v == Some(0) => output.push(output_row(&[Some(l)])),
                Self::Semi | Self::Anti | Self::Mark => {}
                Self::Left | Self::Full if !has_match => output.push(output_row(&[Some(l), None])),
                _ => output.extend(matches.into_iter().map(|r| output_row(&[Some(l), Some(r)]))),
            }
        }
        if matches!(self, Self::Right | Self::Full) {
            let unmatched = right.iter().filter(|r| !left.iter().any(|l| on(l, r)));
            output.extend(unmatched.map(|r| output_row(&[None, Some(r)])));
        }
        sorted_rows(output)
    }
}
