//! Aggregates and ranks over firings.

use rand::prelude::*;
use serde_json::json;

use crate::test_harness::{QueryHarness, integer_batch};

fn values(values: &[i64]) -> QueryHarness {
    QueryHarness::new()
        .table("t", integer_batch(["v"], &values.iter().map(|v| [Some(*v)]).collect::<Vec<_>>()))
}

/// A filter on `window_id` has the aggregates computed from each firing's rows.
#[test]
fn the_window_computes_what_the_accumulators_do() {
    let mut rng = StdRng::seed_from_u64(4);
    let mut row =
        |_| [Some(rng.random_range(0..2)), Some(rng.random_range(-50..50)).filter(|_| rng.random_bool(0.7))];
    let trial = QueryHarness::new()
        .table("t", integer_batch(["k", "v"], &(0..150).map(&mut row).collect::<Vec<_>>()));
    let input = "(SELECT CAST(k AS STRING) AS k, v, CAST(v AS INT) AS i, CAST(v AS FLOAT) AS f, CAST(v AS DECIMAL(30, 2)) AS d,
        CAST(v AS STRING) AS s, TO_TIMESTAMP_LTZ(v, 3) AS ts FROM t)";
    let by_stacks =
        "COUNT(v), SUM(i), AVG(v), SUM(d), AVG(d), AVG(f), MIN(i), MAX(f), MIN(d), MAX(ts), VAR_POP(v),
        SUM(v * 2) FILTER (WHERE v > 40), MAX(v * 2) FILTER (WHERE v > 40), COUNT(*) FILTER (WHERE v < 0)";
    let by_blocks =
        "MIN(s), COUNT(DISTINCT v), SUM(DISTINCT i), FIRST_VALUE(s), LAST_VALUE(v), LISTAGG(s), SUM(v)";
    for (seed, calls) in [by_stacks, by_blocks].repeat(3).into_iter().enumerate() {
        let rows = |filter: &str| {
            let windows = format!("SLIDE_BY({input} PARTITION BY k, size => ROW_COUNT(25), partial => TRUE)");
            trial
                .run(
                    &format!("SELECT k, {calls} FROM TABLE({windows}) {filter} GROUP BY k, window_id"),
                    seed as u64,
                )
                .rows()
        };
        let direct = rows("");
        assert_eq!(direct.len(), 150);
        assert_eq!(direct, rows("WHERE window_id > 0"), "{calls}");
    }
}

#[test]
fn only_the_sum_of_a_window_can_overflow() {
    let sql = "SELECT SUM(v) FROM TABLE(SLIDE_BY(TABLE t, size => ROW_COUNT(3))) GROUP BY window_id";
    let fits = values(&[i64::MAX, i64::MAX, -i64::MAX, 0]).run(sql, 1);
    assert_eq!(fits.rows(), [[json!(0)], [json!(i64::MAX)]]);
    let error = values(&[0, 0, i64::MAX, 1]).try_run(sql, 1).unwrap_err();
    assert!(error.message().contains("overflow in"), "{error}");
}

#[test]
fn a_float_sum_keeps_no_trace_of_rows_that_left() {
    let sql = "SELECT SUM(CAST(v AS DOUBLE)) FROM TABLE(SLIDE_BY(TABLE t, size => ROW_COUNT(2))) GROUP BY window_id";
    let rows = values(&[1 << 62, 1, 2, 3]).run(sql, 1).rows();
    assert!(rows.contains(&vec![json!(3.0)]) && rows.contains(&vec![json!(5.0)]), "{rows:?}");
}

#[test]
fn top_n_settles_ties_by_arrival_and_can_rank_groups() {
    let trial = values(&[31, 12, 32, 13, 14, 21]);
    let windows = "TABLE(SLIDE_BY(TABLE t, size => ROW_COUNT(4), every => ROW_COUNT(2)))";
    let top = |input: &str, order: &str, seed| {
        let ranked = format!(
            "SELECT *, ROW_NUMBER() OVER (PARTITION BY window_id ORDER BY {order}) AS n FROM {input}"
        );
        let answer = trial.run(&format!("SELECT v FROM ({ranked}) WHERE n = 1"), seed);
        assert!(answer.only_appends());
        answer.rows().concat()
    };
    let counts =
        format!("(SELECT window_id, v / 10 AS v, COUNT(*) AS c FROM {windows} GROUP BY window_id, v / 10)");
    for seed in 0..3 {
        assert_eq!(top(windows, "v / 10 DESC", seed), [31, 32]);
        assert_eq!(top(&counts, "c, v DESC", seed), [3, 3]);
    }
}

#[test]
fn firings_that_outgrow_a_chunk_stay_whole() {
    let trial = values(&(0..25_000).collect::<Vec<_>>());
    let sql = "SELECT v FROM (SELECT v, RANK() OVER (PARTITION BY window_id ORDER BY v DESC) AS n
        FROM TABLE(TUMBLE_BY(TABLE t, size => ROW_COUNT(10000)))) WHERE n = 1";
    let (settings, collected) = (trial.settings(), Default::default());
    let plan = trial.plan(sql, &settings, &collected).unwrap();
    let mut driver = crate::runtime::Driver::start(plan, &settings, 1, &Default::default()).unwrap();
    while driver.run_micro_batch(Default::default()).unwrap() != crate::runtime::MicroBatchOutcome::Done {}
    driver.finish().unwrap();
    let tops: Vec<_> = collected.changes().into_iter().flat_map(|(_, row)| row).collect();
    assert_eq!(tops, [9_999, 19_999, 24_999]);
}

#[test]
fn grouping_sets_keep_firings_apart() {
    let sql =
        "SELECT odd, SUM(v) FROM TABLE(TUMBLE_BY((SELECT v, MOD(v, 2) AS odd FROM t), size => ROW_COUNT(2)))
        GROUP BY window_id, ROLLUP(odd)";
    let answer = values(&[1, 2, 5, 7]).run(sql, 2);
    assert!(answer.only_appends());
    assert_eq!(json!(answer.rows()), json!([[0, 2], [1, 12], [1, 1], [null, 12], [null, 3]]));
}
