//! Holds policy windows to their model on both sides of every size threshold.

use serde_json::json;

use super::model::ModelPolicy::{Count, Delta, Punctuation};
use super::model::{ModelLimit, ModelSpec, PolicyEvent, PolicyModel};
use crate::settings::RuntimeMode;
use crate::test_harness::sizes::{KeyCount, size_cases_up_to};
use crate::test_harness::{self, IntegerRow, QueryHarness, SizedHarness, integer_batch};

/// `SELECT {columns} FROM the windows {clauses}`, and its model. The harness drops what is in square brackets in
/// the cases that have no key.
#[derive(Clone, Copy)]
struct IntegerFiringQuery {
    columns: &'static str,
    clauses: &'static str,
    /// The rows of `columns` for a firing with these values of `v`.
    model: fn(&[i64]) -> Vec<IntegerRow>,
}

const QUERIES: [IntegerFiringQuery; 4] = [
    IntegerFiringQuery {
        columns: "v",
        clauses: "",
        model: |values| values.iter().map(|v| vec![Some(*v)]).collect(),
    },
    IntegerFiringQuery {
        columns: "SUM(v), MIN(v)",
        clauses: "GROUP BY [k, ]window_id",
        model: |values| vec![vec![Some(values.iter().sum()), values.iter().copied().min()]],
    },
    // Two stacks cannot compute `FIRST_VALUE`, so this one goes to the segment tree aggregator.
    IntegerFiringQuery {
        columns: "FIRST_VALUE(v), MAX(v)",
        clauses: "GROUP BY [k, ]window_id",
        model: |values| vec![vec![values.first().copied(), values.iter().copied().max()]],
    },
    // With a filter on `window_id`, the window emits rows and a separate step aggregates them.
    IntegerFiringQuery {
        columns: "SUM(v)",
        clauses: "WHERE window_id > 0 GROUP BY [k, ]window_id",
        model: |values| vec![vec![Some(values.iter().sum())]],
    },
];

#[test]
fn policy_windows() {
    for case in size_cases_up_to(131_072) {
        let mut rows = test_harness::random_events(&case);
        for row in &mut rows {
            row.v = Some(row.ts);
        }
        let specs = [
            ModelSpec::new(Count(7), None, true),
            ModelSpec::new(Count(case.size / 3 + 1), None, true),
            ModelSpec::new(Delta(9), None, true),
            ModelSpec::new(Punctuation, None, true),
            ModelSpec::new(Count(12), Some(Count(8)), true),
            ModelSpec::new(Delta(8), Some(Delta(6)), true),
        ];
        let mut spec = case.choose("policy", &specs);
        if case.keys == KeyCount::Many {
            spec.limit = case
                .choose("limit", &[None, Some(ModelLimit::Partitions(50)), Some(ModelLimit::Tuples(300))]);
        }
        let query = case.choose("query", &QUERIES);
        let windows = spec.sql("TABLE t").replace(" PARTITION BY k", "[ PARTITION BY k]");
        let sql = format!("SELECT {} FROM {windows} {}", query.columns, query.clauses);

        let events: Vec<_> =
            rows.iter().map(|row| PolicyEvent { key: row.k, value: row.ts, second: 0 }).collect();
        let firings = PolicyModel::run(spec, &events, 0).firings.into_values().flatten();
        let expected: Vec<IntegerRow> = firings.flat_map(|values| (query.model)(&values)).collect();
        let mode = case.choose("mode", &[RuntimeMode::Streaming, RuntimeMode::Batch]);
        SizedHarness::new(case, mode)
            .table("t", &rows)
            .run(&sql)
            .assert_rows(&expected)
            .assert_only_appends();
    }
}

/// Runs `windows` over `non_null_rows` values and then 300 nulls, and checks that the `MAX` of each of the
/// `null_firings` that hold only nulls is null.
fn check_max_of_nulls(windows: &str, non_null_rows: i64, null_firings: usize) {
    let value_of = |id| if id < non_null_rows { Some(5) } else { None };
    let rows: Vec<_> = (0..non_null_rows + 300).map(|id| [Some(id), value_of(id)]).collect();
    let sql = format!(
        "SELECT most, COUNT(*) FROM (SELECT MAX(v) AS most, FIRST_VALUE(id) AS earliest FROM TABLE({windows}) GROUP BY window_id)
         WHERE earliest >= {non_null_rows} GROUP BY most"
    );
    let harness = QueryHarness::new().table("t", integer_batch(["id", "v"], &rows));
    let output = harness.run_in_micro_batches_of(rows.len(), &sql);
    assert_eq!(json!(output.rows()), json!([[null, null_firings]]), "{windows}");
}

#[test]
fn the_extreme_of_a_window_of_nulls_is_null_after_a_chunk_with_no_nulls() {
    check_max_of_nulls("TUMBLE_BY(TABLE t, size => ROW_COUNT(100))", 9000, 3);
    // These firings overlap so much that a segment tree is built.
    check_max_of_nulls("SLIDE_BY(TABLE t, size => ROW_COUNT(100))", 4000, 201);
}
