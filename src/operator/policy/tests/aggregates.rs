//! Aggregates and ranks over the firings of policy windows.

use rand::prelude::*;
use serde_json::json;

use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::test_harness::{CommittedRows, QueryHarness, integer_batch};
use crate::time::Millis;

/// A harness whose table `t` has these values in its one column `v`.
fn harness_with_values(values: &[i64]) -> QueryHarness {
    let rows: Vec<_> = values.iter().map(|value| [Some(*value)]).collect();
    QueryHarness::new().table("t", integer_batch(["v"], &rows))
}

#[test]
fn two_stacks_and_the_segment_tree_match_the_plain_accumulators() {
    let mut rng = StdRng::seed_from_u64(4);
    let mut rows = Vec::new();
    for _ in 0..150 {
        let key = rng.random_range(0..2);
        let value = rng.random_range(-50..50);
        rows.push([Some(key), if rng.random_bool(0.7) { Some(value) } else { None }]);
    }
    let harness = QueryHarness::new().table("t", integer_batch(["k", "v"], &rows));
    let input = "(SELECT CAST(k AS STRING) AS k, v, CAST(v AS INT) AS i, CAST(v AS FLOAT) AS f, CAST(v AS DECIMAL(30, 2)) AS d,
        CAST(v AS STRING) AS s, TO_TIMESTAMP_LTZ(v, 3) AS ts FROM t)";
    let windows = format!("SLIDE_BY({input} PARTITION BY k, size => ROW_COUNT(25), partial => TRUE)");
    let two_stacks_calls =
        "COUNT(v), SUM(i), AVG(v), SUM(d), AVG(d), AVG(f), MIN(i), MAX(f), MIN(d), MAX(ts), VAR_POP(v),
        SUM(v * 2) FILTER (WHERE v > 40), MAX(v * 2) FILTER (WHERE v > 40), COUNT(*) FILTER (WHERE v < 0)";
    let segment_tree_calls =
        "MIN(s), COUNT(DISTINCT v), SUM(DISTINCT i), FIRST_VALUE(s), LAST_VALUE(v), LISTAGG(s), SUM(v)";
    for (seed, calls) in (0..).zip([two_stacks_calls, segment_tree_calls].repeat(3)) {
        let run_with_filter = |filter: &str| {
            let sql = format!("SELECT k, {calls} FROM TABLE({windows}) {filter} GROUP BY k, window_id");
            harness.run(&sql, seed).rows()
        };
        let from_the_window = run_with_filter("");
        assert_eq!(from_the_window.len(), 150);
        // With a filter on `window_id`, the window emits rows and a separate step aggregates them.
        assert_eq!(from_the_window, run_with_filter("WHERE window_id > 0"), "{calls}");
    }
}

#[test]
fn only_the_sum_of_a_whole_window_can_overflow() {
    let sql = "SELECT SUM(v) FROM TABLE(SLIDE_BY(TABLE t, size => ROW_COUNT(3))) GROUP BY window_id";
    let output = harness_with_values(&[i64::MAX, i64::MAX, -i64::MAX, 0]).run(sql, 1);
    assert_eq!(output.rows(), [[json!(0)], [json!(i64::MAX)]]);
    let error = harness_with_values(&[0, 0, i64::MAX, 1]).try_run(sql, 1).unwrap_err();
    assert!(error.message().contains("overflow in"), "{error}");
}

#[test]
fn a_float_sum_keeps_no_rounding_error_from_evicted_rows() {
    let sql = "SELECT SUM(CAST(v AS DOUBLE)) FROM TABLE(SLIDE_BY(TABLE t, size => ROW_COUNT(2))) GROUP BY window_id";
    let rows = harness_with_values(&[1 << 62, 1, 2, 3]).run(sql, 1).rows();
    assert!(rows.contains(&vec![json!(3.0)]) && rows.contains(&vec![json!(5.0)]), "{rows:?}");
}

#[test]
fn top_n_breaks_ties_by_arrival_and_can_rank_groups() {
    let harness = harness_with_values(&[31, 12, 32, 13, 14, 21]);
    let windows = "TABLE(SLIDE_BY(TABLE t, size => ROW_COUNT(4), every => ROW_COUNT(2)))";
    let first_of_each_firing = |input: &str, order: &str, seed| {
        let ranked = format!(
            "SELECT *, ROW_NUMBER() OVER (PARTITION BY window_id ORDER BY {order}) AS n FROM {input}"
        );
        let output = harness.run(&format!("SELECT v FROM ({ranked}) WHERE n = 1"), seed);
        assert!(output.only_appends());
        output.rows().concat()
    };
    let counts =
        format!("(SELECT window_id, v / 10 AS v, COUNT(*) AS c FROM {windows} GROUP BY window_id, v / 10)");
    for seed in 0..3 {
        assert_eq!(first_of_each_firing(windows, "v / 10 DESC", seed), [31, 32]);
        assert_eq!(first_of_each_firing(&counts, "c, v DESC", seed), [3, 3]);
    }
}

#[test]
fn firings_larger_than_a_chunk_are_ranked_whole() {
    let harness = harness_with_values(&(0..25_000).collect::<Vec<_>>());
    let sql = "SELECT v FROM (SELECT v, RANK() OVER (PARTITION BY window_id ORDER BY v DESC) AS n
        FROM TABLE(TUMBLE_BY(TABLE t, size => ROW_COUNT(10000)))) WHERE n = 1";
    let settings = harness.settings();
    let committed = CommittedRows::default();
    let plan = harness.plan(sql, &settings, &committed).unwrap();
    let mut driver = Driver::start(plan, &settings, 1, &JobHandle::default()).unwrap();
    while driver.run_micro_batch(Millis::default()).unwrap() != MicroBatchOutcome::Done {}
    driver.finish().unwrap();
    let largest_values: Vec<_> = committed.changes().into_iter().flat_map(|change| change.row).collect();
    assert_eq!(largest_values, [9_999, 19_999, 24_999]);
}

#[test]
fn grouping_sets_keep_firings_apart() {
    let sql =
        "SELECT odd, SUM(v) FROM TABLE(TUMBLE_BY((SELECT v, MOD(v, 2) AS odd FROM t), size => ROW_COUNT(2)))
        GROUP BY window_id, ROLLUP(odd)";
    let output = harness_with_values(&[1, 2, 5, 7]).run(sql, 2);
    assert!(output.only_appends());
    assert_eq!(json!(output.rows()), json!([[0, 2], [1, 12], [1, 1], [null, 12], [null, 3]]));
}
