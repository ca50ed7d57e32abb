//! Checks the rows that each kind of streaming join emits.

use rand::prelude::*;
use serde_json::Value;

use super::model::{
    DELAY, JoinQuery, JoinRow, on_time_rows, output_row, random_rows, row_watermarks, sql_equal, sql_less,
    to_batch,
};
use crate::chunk::RowKind;
use crate::test_harness::{QueryHarness, sorted_rows};

/// A join condition, in SQL and as a function of a left and a right row.
#[derive(Clone, Copy)]
struct TestCondition {
    sql: &'static str,
    holds: fn(&JoinRow, &JoinRow) -> bool,
}

const REGULAR_CONDITIONS: [TestCondition; 4] = [
    TestCondition { sql: "l.k = r.k", holds: |l, r| sql_equal(l.k, r.k) },
    TestCondition { sql: "l.k = r.k AND l.v < r.v", holds: |l, r| sql_equal(l.k, r.k) && sql_less(l.v, r.v) },
    TestCondition {
        sql: "l.k IS NOT DISTINCT FROM r.k AND l.v = r.v",
        holds: |l, r| l.k == r.k && sql_equal(l.v, r.v),
    },
    TestCondition { sql: "l.v < r.k", holds: |l, r| sql_less(l.v, r.k) },
];

const INTERVAL_CONDITIONS: [TestCondition; 3] = [
    TestCondition {
        sql: "l.k = r.k AND r.ts BETWEEN l.ts - INTERVAL '0.004' SECOND AND l.ts + INTERVAL '0.009' SECOND",
        holds: |l, r| sql_equal(l.k, r.k) && (-4..=9).contains(&(r.ts - l.ts)),
    },
    TestCondition {
        sql: "l.v < r.v AND r.ts > l.ts + INTERVAL '0.003' SECOND AND r.ts - INTERVAL '0.008' SECOND < l.ts",
        holds: |l, r| sql_less(l.v, r.v) && (4..8).contains(&(r.ts - l.ts)),
    },
    TestCondition { sql: "l.ts = r.ts", holds: |l, r| l.ts == r.ts },
];

/// Every query with every condition. The index of a combination is its test's seed.
fn combinations(queries: &[JoinQuery], conditions: &[TestCondition]) -> Vec<(JoinQuery, TestCondition)> {
    conditions.iter().flat_map(|condition| queries.iter().map(|query| (*query, *condition))).collect()
}

/// A harness that, for every other seed, has so little memory that all state is spilled.
fn new_harness(seed: u64) -> QueryHarness {
    QueryHarness::new().set("sakia.memory-limit", if seed.is_multiple_of(2) { "1GB" } else { "1" })
}

/// Adds a table whose watermark trails its times by [`DELAY`].
fn with_stream(harness: QueryHarness, name: &str, rows: &[JoinRow]) -> QueryHarness {
    harness.table_with_watermark(name, to_batch(rows), DELAY as i32)
}

/// Adds a table of random inserts and deletes, and also returns the rows that are never deleted.
fn with_changelog(harness: QueryHarness, name: &str, rng: &mut StdRng) -> (QueryHarness, Vec<JoinRow>) {
    let mut remaining = Vec::new();
    let mut rows = Vec::new();
    let mut row_kinds = Vec::new();
    for row in random_rows(rng, 30, 0) {
        if !remaining.is_empty() && rng.random_bool(0.4) {
            rows.push(remaining.swap_remove(rng.random_range(0..remaining.len())));
            row_kinds.push(RowKind::Delete);
        } else {
            let row = JoinRow { ts: 0, ..row };
            rows.push(row);
            remaining.push(row);
            row_kinds.push(RowKind::Insert);
        }
    }
    (harness.changelog(name, to_batch(&rows), row_kinds), remaining)
}

/// A harness with two tables that have no watermark, in batch mode for even seeds and else in streaming mode.
fn with_two_tables(seed: u64, left: &[JoinRow], right: &[JoinRow]) -> QueryHarness {
    let mode = if seed.is_multiple_of(2) { "batch" } else { "streaming" };
    QueryHarness::new()
        .set("execution.runtime-mode", mode)
        .table("l", to_batch(left))
        .table("r", to_batch(right))
}

#[test]
fn regular_joins_of_append_only_inputs_match_nested_loops() {
    for (seed, (query, on)) in (0..).zip(combinations(&JoinQuery::ALL, &REGULAR_CONDITIONS)) {
        let mut rng = StdRng::seed_from_u64(seed);
        let left_count = rng.random_range(0..20);
        let right_count = rng.random_range(0..20);
        let left = random_rows(&mut rng, left_count, 3);
        let right = random_rows(&mut rng, right_count, 3);
        let harness = new_harness(seed).table("l", to_batch(&left)).table("r", to_batch(&right));
        let answer = harness.run(&query.sql(on.sql), seed);
        assert_eq!(answer.rows(), query.model(&left, &right, on.holds), "seed {seed}");
        if matches!(query, JoinQuery::Inner | JoinQuery::Semi) {
            assert!(answer.only_appends(), "seed {seed}");
        }
    }
}

#[test]
fn regular_joins_of_changelogs_match_nested_loops() {
    for (seed, (query, on)) in (0..).zip(combinations(&JoinQuery::ALL, &REGULAR_CONDITIONS)) {
        let mut rng = StdRng::seed_from_u64(seed);
        let (harness, left) = with_changelog(new_harness(seed), "l", &mut rng);
        let (harness, right) = with_changelog(harness, "r", &mut rng);
        let answer = harness.run(&query.sql(on.sql), seed);
        assert_eq!(answer.rows(), query.model(&left, &right, on.holds), "seed {seed}");
    }
}

#[test]
fn interval_joins_only_append_and_lose_only_late_rows() {
    for (seed, (query, on)) in (0..).zip(combinations(&JoinQuery::ALL, &INTERVAL_CONDITIONS)) {
        let mut rng = StdRng::seed_from_u64(seed);
        let left = random_rows(&mut rng, 30, DELAY + 5);
        let right = random_rows(&mut rng, 40, DELAY + 5);
        let harness = with_stream(with_stream(new_harness(seed), "l", &left), "r", &right);
        let answer = harness.run(&query.sql(on.sql), seed);
        let left = on_time_rows(&left);
        let right = on_time_rows(&right);
        assert_eq!(answer.rows(), query.model(&left, &right, on.holds), "seed {seed}");
        assert_eq!(answer.late_rows as usize, 70 - left.len() - right.len(), "seed {seed}");
        assert!(answer.only_appends(), "seed {seed}");
    }
}

#[test]
fn a_time_bound_may_be_any_time_column_of_the_row() {
    let sql = "WITH l AS (SELECT *, CASE WHEN v > 2 THEN ts + INTERVAL '0.03' SECOND WHEN v > 0 THEN ts END AS expires FROM a)
               SELECT l.k, l.v, l.ts, r.k AS a, r.v AS b, r.ts AS c FROM l LEFT JOIN r ON l.k = r.k AND r.ts BETWEEN l.ts AND l.expires";
    let on = |l: &JoinRow, r: &JoinRow| {
        let expires = match l.v {
            Some(3..) => l.ts + 30,
            Some(1..) => l.ts,
            _ => return false,
        };
        sql_equal(l.k, r.k) && (l.ts..=expires).contains(&r.ts)
    };
    for seed in 0..6 {
        let mut rng = StdRng::seed_from_u64(seed);
        let left = random_rows(&mut rng, 30, DELAY);
        let right = random_rows(&mut rng, 40, DELAY);
        let answer = with_stream(with_stream(new_harness(seed), "a", &left), "r", &right).run(sql, seed);
        assert_eq!(answer.rows(), JoinQuery::Left.model(&left, &right, on), "seed {seed}");
        assert!(answer.only_appends());
    }
}

#[test]
fn no_pair_is_late_for_a_window_after_an_interval_join() {
    let on = INTERVAL_CONDITIONS[0];
    for seed in 0..6 {
        let mut rng = StdRng::seed_from_u64(seed);
        let left = random_rows(&mut rng, 40, DELAY);
        let right = random_rows(&mut rng, 40, DELAY);
        let time_table = if seed.is_multiple_of(2) { "l" } else { "r" };
        let sql = format!(
            "WITH pairs AS (SELECT {time_table}.ts FROM l JOIN r ON {})
             SELECT COUNT(*) FROM TUMBLE(TABLE pairs, DESCRIPTOR(ts), INTERVAL '0.001' SECOND) GROUP BY window_start, window_end",
            on.sql
        );
        let answer = with_stream(with_stream(new_harness(seed), "l", &left), "r", &right).run(&sql, seed);
        let pair_count: u64 = answer.rows().iter().map(|row| row[0].as_u64().unwrap()).sum();
        assert_eq!(pair_count as usize, JoinQuery::Inner.model(&left, &right, on.holds).len(), "seed {seed}");
        assert_eq!(answer.late_rows, 0, "seed {seed}");
    }
}

#[test]
fn a_bounded_table_is_complete_before_the_first_lookup() {
    let queries = [JoinQuery::Inner, JoinQuery::Left, JoinQuery::Semi, JoinQuery::Anti, JoinQuery::Mark];
    for (seed, (query, on)) in (0..).zip(combinations(&queries, &REGULAR_CONDITIONS)) {
        let mut rng = StdRng::seed_from_u64(seed);
        let left = random_rows(&mut rng, 20, 20);
        let harness = new_harness(seed).table_with_watermark("l", to_batch(&left), 0);
        let (harness, right) = with_changelog(harness, "r", &mut rng);
        let answer = harness.run(&query.sql(on.sql), seed);
        assert_eq!(answer.rows(), query.model(&left, &right, on.holds), "seed {seed}");
        assert!(answer.only_appends());
    }
}

#[test]
fn a_table_may_be_looked_up_in_itself() {
    let on = REGULAR_CONDITIONS[1];
    let sql = format!("SELECT * FROM t l LEFT JOIN t FOR SYSTEM_TIME AS OF PROCTIME() AS r ON {}", on.sql);
    for seed in 0..6 {
        let rows = random_rows(&mut StdRng::seed_from_u64(seed), 20, 0);
        let answer = new_harness(seed).table("t", to_batch(&rows)).run(&sql, seed);
        assert_eq!(answer.rows(), JoinQuery::Left.model(&rows, &rows, on.holds), "seed {seed}");
    }
}

#[test]
fn a_temporal_join_uses_the_version_that_is_valid_at_the_rows_time() {
    let sql = "WITH r AS (SELECT k, v, ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS n FROM q)
                          WHERE n = 1 AND v > 0)
               SELECT * FROM l LEFT JOIN r FOR SYSTEM_TIME AS OF l.ts ON l.k = r.k AND l.v <> r.v";
    for seed in 0..16 {
        let mut rng = StdRng::seed_from_u64(seed);
        let is_streaming = seed < 12;
        let stream = random_rows(&mut rng, 40, DELAY + 5);
        let versions = random_rows(&mut rng, 30, DELAY + 5);
        let harness = with_stream(with_stream(new_harness(seed), "l", &stream), "q", &versions)
            .set("execution.runtime-mode", if is_streaming { "streaming" } else { "batch" });

        // In streaming mode a late version takes effect at its watermark.
        let effective_time = |(version, watermark): (&JoinRow, i64)| {
            if is_streaming { version.ts.max(watermark) } else { version.ts }
        };
        let effective_times: Vec<i64> =
            versions.iter().zip(row_watermarks(&versions)).map(effective_time).collect();
        let join_row = |l: &JoinRow| {
            let in_effect = versions
                .iter()
                .zip(&effective_times)
                .filter(|(r, since)| sql_equal(l.k, r.k) && **since <= l.ts);
            let version = in_effect.map(|(r, _)| r).max_by_key(|r| r.ts);
            output_row(&[Some(l), version.filter(|r| r.v > Some(0) && l.v.is_some() && l.v != r.v)])
        };
        let joined_rows = if is_streaming { on_time_rows(&stream) } else { stream };
        let expected = joined_rows.iter().map(join_row).collect();
        assert_eq!(harness.run(sql, seed).rows(), sorted_rows(expected), "seed {seed}");
    }
}

/// Whether `value NOT IN (SELECT v FROM rows)` is true in SQL.
fn sql_not_in<'a>(value: Option<i64>, mut rows: impl Iterator<Item = &'a JoinRow>) -> bool {
    rows.all(|r| value.is_some() && r.v.is_some() && r.v != value)
}

#[test]
fn not_in_is_unknown_where_a_null_might_match() {
    type Predicate = fn(&JoinRow, &[JoinRow]) -> bool;
    let predicates: [(&str, Predicate); 5] = [
        ("v NOT IN (SELECT v FROM r)", |l, right| sql_not_in(l.v, right.iter())),
        ("v NOT IN (SELECT v FROM r WHERE r.k = l.k)", |l, right| {
            sql_not_in(l.v, right.iter().filter(|r| sql_equal(r.k, l.k)))
        }),
        ("3 NOT IN (SELECT v FROM r WHERE r.k = l.k)", |l, right| {
            sql_not_in(Some(3), right.iter().filter(|r| sql_equal(r.k, l.k)))
        }),
        ("v NOT IN (SELECT v FROM r WHERE r.k < l.k)", |l, right| {
            sql_not_in(l.v, right.iter().filter(|r| sql_less(r.k, l.k)))
        }),
        ("k = 0 OR v NOT IN (SELECT v FROM r)", |l, right| l.k == Some(0) || sql_not_in(l.v, right.iter())),
    ];
    for seed in 0..30 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (condition, holds) = predicates[seed as usize % predicates.len()];
        let left = random_rows(&mut rng, 20, 0);
        let mut right = random_rows(&mut rng, seed as i64 / 5, 0);
        if let Some(fourth) = right.get_mut(3) {
            fourth.v = None;
        }
        let expected = left.iter().filter(|l| holds(l, &right)).map(|l| output_row(&[Some(l)])).collect();
        let answer =
            with_two_tables(seed, &left, &right).run(&format!("SELECT * FROM l WHERE {condition}"), seed);
        assert_eq!(answer.rows(), sorted_rows(expected), "seed {seed}");
    }
}

#[test]
fn set_operations_with_all_count_copies() {
    for seed in 0..8 {
        let mut rng = StdRng::seed_from_u64(seed);
        let left = random_rows(&mut rng, 30, 0);
        let right = random_rows(&mut rng, 20, 0);
        let mut unmatched_values: Vec<_> = right.iter().map(|r| r.v).collect();
        let mut intersection = Vec::new();
        let mut difference = Vec::new();
        for l in &left {
            if let Some(index) = unmatched_values.iter().position(|value| *value == l.v) {
                unmatched_values.remove(index);
                intersection.push(vec![Value::from(l.v)]);
            } else {
                difference.push(vec![Value::from(l.v)]);
            }
        }
        let (operation, expected) =
            if seed < 4 { ("INTERSECT", intersection) } else { ("EXCEPT", difference) };
        let sql = format!("SELECT v FROM l {operation} ALL SELECT v FROM r");
        assert_eq!(
            with_two_tables(seed, &left, &right).run(&sql, seed).rows(),
            sorted_rows(expected),
            "seed {seed}"
        );
    }
}
