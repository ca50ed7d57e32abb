//! The engine infers nothing about a user's function from its name.

use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, Volatility, create_udaf};
use sakia::arrow::array::{ArrayRef, AsArray};
use sakia::arrow::datatypes::{DataType, Int64Type};
use sakia::prelude::*;

/// Accumulates the bitwise OR of its values, which is neither a sum nor one of the values.
#[derive(Debug)]
struct BitOrAccumulator(i64);

impl Accumulator for BitOrAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Int64Type>().iter().flatten() {
            self.0 |= value;
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.0.into()])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// Runs `query` on the numbers from 1 to 6. `BitOrAccumulator` is registered as `name`, and replaces `F` in the query. Returns the
/// value of the column `flags` in each change.
fn run_with_aggregate_named(name: &str, query: &str) -> Vec<i64> {
    let job = Job::new().streaming().set("sakia.micro-batch.max-rows", 1);
    job.register_aggregate(create_udaf(
        name,
        vec![DataType::Int64],
        Arc::new(DataType::Int64),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(BitOrAccumulator(0)))),
        Arc::new(vec![DataType::Int64]),
    ));
    job.execute_sql(
        "CREATE TABLE numbers (n BIGINT, arrived AS PROCTIME()) WITH ('connector' = 'datagen',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '6')",
    )
    .unwrap();
    let rows = job.sql(&query.replace("F(", &format!("{name}("))).unwrap().collect_changes().unwrap();
    job.run().unwrap();
    let flags = |row: &String| serde_json::from_str::<serde_json::Value>(row).unwrap()["flags"].as_i64();
    rows.to_json().unwrap().iter().filter_map(flags).collect()
}

#[test]
fn nothing_is_guessed_from_the_name_of_an_aggregate() {
    let over_updates = "SELECT F(total) AS flags FROM (SELECT SUM(n) AS total FROM numbers GROUP BY n % 2)";
    let sliding = "SELECT F(n) AS flags
        FROM SLIDE_BY(TABLE numbers, size => ROW_COUNT(2), every => ROW_COUNT(1)) GROUP BY window_id";
    for name in ["var_at_risk", "stddev_of_flags", "avg", "max"] {
        assert_eq!(run_with_aggregate_named(name, over_updates).last(), Some(&13), "{name}");
        assert_eq!(run_with_aggregate_named(name, sliding), [3, 3, 7, 5, 7], "{name}");
    }
    let running = "SELECT F(n) OVER (ORDER BY arrived) AS flags FROM numbers";
    assert_eq!(run_with_aggregate_named("rank", running), [1, 3, 3, 7, 7, 7]);
}

#[test]
fn an_aggregate_replaces_a_built_in_function_that_has_its_own_syntax() {
    let query = "SELECT F(n) AS flags FROM numbers";
    for name in ["json_arrayagg", "json_objectagg", "percentile", "position", "to_changelog", "translate3"] {
        assert_eq!(run_with_aggregate_named(name, query).last(), Some(&7), "{name}");
    }
}
