//! Policy windows on both sides of every threshold, and through compactions.

use serde_json::json;

use super::model::Policy::{Count, Delta, Marker};
use super::model::{Event, Limit, Model, Spec};
use crate::settings::RuntimeMode;
use crate::test_harness;
use crate::test_harness::sizes::{KeyCount, cases_up_to};
use crate::test_harness::{IntegerRow, QueryHarness, SizedHarness, integer_batch};

/// A query of the firings, and its rows for the values of one firing.
#[derive(Clone, Copy)]
struct Query {
    columns: &'static str,
    group_by: &'static str,
    model: fn(&[i64]) -> Vec<IntegerRow>,
}

const QUERIES: [Query; 4] = [
    Query { columns: "v", group_by: "", model: |values| values.iter().map(|v| vec![Some(*v)]).collect() },
    Query {
        columns: "SUM(v), MIN(v)",
        group_by: "GROUP BY [k, ]window_id",
        model: |values| vec![vec![Some(values.iter().sum()), values.iter().copied().min()]],
    },
    // A sliding window merges this one from blocks of rows.
    Query {
        columns: "FIRST_VALUE(v), MAX(v)",
        group_by: "GROUP BY [k, ]window_id",
        model: |values| vec![vec![values.first().copied(), values.iter().copied().max()]],
    },
    // The filter has the aggregate computed from the rows of each firing.
    Query {
        columns: "SUM(v)",
        group_by: "WHERE window_id > 0 GROUP BY [k, ]window_id",
        model: |values| vec![vec![Some(values.iter().sum())]],
    },
];

#[test]
fn policy_windows() {
    for case in cases_up_to(131_072) {
        let mut rows = test_harness::events(&case);
        for row in &mut rows {
            row.v = Some(row.ts);
        }
        let specs = [
            Spec::new(Count(7), None, true),
            Spec::new(Count(case.size / 3 + 1), None, true),
            Spec::new(Delta(9), None, true),
            Spec::new(Marker, None, true),
            Spec::new(Count(12), Some(Count(8)), true),
            Spec::new(Delta(8), Some(Delta(6)), true),
        ];
        let mut spec = case.choose("policy", &specs);
        if case.keys == KeyCount::Many {
            spec.limit = case.choose("limit", &[None, Some(Limit::Partitions(50)), Some(Limit::Tuples(300))]);
        }
        let query = case.choose("query", &QUERIES);
        let windows = spec.sql("TABLE t").replace(" PARTITION BY k", "[ PARTITION BY k]");
        let sql = format!("SELECT {} FROM {windows} {}", query.columns, query.group_by);

        let events: Vec<Event> = rows.iter().map(|row| Event { k: row.k, v: row.ts, second: 0 }).collect();
        let firings = Model::run(spec, &events, 0).firings.into_values().flatten();
        let expected: Vec<IntegerRow> = firings.flat_map(|values| (query.model)(&values)).collect();
        let mode = case.choose("mode", &[RuntimeMode::Streaming, RuntimeMode::Batch]);
        SizedHarness::new(case, mode)
            .table("t", &rows)
            .run(&sql)
            .assert_rows(&expected)
            .assert_only_appends();
    }
}

#[test]
fn the_extreme_of_a_window_of_nulls_is_null_after_a_chunk_with_no_nulls() {
    // In the second, firings overlap so much that they are merged from blocks.
    let windows = [
        ("TUMBLE_BY(TABLE t, size => ROW_COUNT(100))", 9000, 3),
        ("SLIDE_BY(TABLE t, size => ROW_COUNT(100))", 4000, 201),
    ];
    for (windows, values, windows_of_nulls) in windows {
        let rows: Vec<_> = (0..values + 300).map(|id| [Some(id), (id < values).then_some(5)]).collect();
        let sql = format!(
            "SELECT most, COUNT(*) FROM (SELECT MAX(v) AS most, FIRST_VALUE(id) AS earliest FROM TABLE({windows}) GROUP BY window_id)
             WHERE earliest >= {values} GROUP BY most"
        );
        let answer = QueryHarness::new()
            .table("t", integer_batch(["id", "v"], &rows))
            .run_in_micro_batches_of(rows.len(), &sql);
        assert_eq!(json!(answer.rows()), json!([[null, windows_of_nulls]]), "{windows}");
    }
}
