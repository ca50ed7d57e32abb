//! Random inserts and deletes of rows with three integer columns.

use arrow::array::RecordBatch;
use rand::prelude::*;

use crate::chunk::RowKind;
use crate::test_harness::integer_batch;

/// The values of the columns `a`, `b` and `c`.
pub type AbcRow = [Option<i64>; 3];

pub const COLUMNS: [&str; 3] = ["a", "b", "c"];

/// How many different values each column has, apart from null.
const VALUE_COUNTS: [i64; 3] = [3, 6, 30];

/// A changelog in which every delete retracts an earlier insert.
pub struct RandomChangelog {
    pub rows: Vec<AbcRow>,
    pub row_kinds: Vec<RowKind>,
    /// The rows that are never deleted, in arrival order.
    pub remaining: Vec<AbcRow>,
}

impl RandomChangelog {
    pub fn new(rng: &mut StdRng, length: usize, delete_probability: f64) -> Self {
        let mut changelog = Self { rows: Vec::new(), row_kinds: Vec::new(), remaining: Vec::new() };
        for _ in 0..length {
            if let Some(row) = changelog.remaining.choose(rng).copied()
                && rng.random_bool(delete_probability)
            {
                let earliest_copy = changelog.remaining.iter().position(|other| *other == row).unwrap();
                changelog.remaining.remove(earliest_copy);
                changelog.rows.push(row);
                changelog.row_kinds.push(RowKind::Delete);
            } else {
                let row = VALUE_COUNTS
                    .map(|count| if rng.random_bool(0.9) { Some(rng.random_range(0..count)) } else { None });
                changelog.remaining.push(row);
                changelog.rows.push(row);
                changelog.row_kinds.push(RowKind::Insert);
            }
        }
        changelog
    }

    /// All the changes, without their kinds.
    pub fn batch(&self) -> RecordBatch {
        integer_batch(COLUMNS, &self.rows)
    }
}
