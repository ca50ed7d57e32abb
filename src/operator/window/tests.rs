//! Holds every kind of time window, and every evaluator of windows, to a model that takes one row at a time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use rand::prelude::*;
use serde_json::{Value, json};

use super::test_model::{ModelKind, ModelWindow, WindowEvent, WindowedEvents, random_events};
use crate::test_harness::{JsonRow, QueryHarness, integer_batch, sorted_rows};

const SEEDS: u64 = 12;

const FIXED_KINDS: [ModelKind; 6] = [
    ModelKind::tumble(8),
    ModelKind::Hop { size: 8, slide: 8, offset: -3 },
    ModelKind::Hop { size: 12, slide: 4, offset: 1 },
    ModelKind::Hop { size: 10, slide: 4, offset: 0 },
    ModelKind::Hop { size: 3, slide: 5, offset: 0 },
    ModelKind::Cumulate { size: 12, step: 3 },
];

const SESSION_KINDS: [ModelKind; 3] =
    [ModelKind::Session { gap: 1 }, ModelKind::Session { gap: 4 }, ModelKind::Session { gap: 9 }];

fn all_kinds() -> Vec<ModelKind> {
    [&FIXED_KINDS[..], &SESSION_KINDS].concat()
}

/// A batch of the columns `k`, `v` and `ts`.
fn event_batch(events: &[WindowEvent]) -> RecordBatch {
    let rows: Vec<_> = events.iter().map(|event| [event.key, Some(event.value), Some(event.time)]).collect();
    integer_batch(["k", "v", "ts"], &rows)
}

fn values_by_key(events: &[WindowEvent]) -> BTreeMap<Option<i64>, Vec<i64>> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        values.entry(event.key).or_default().push(event.value);
    }
    values
}

/// The row for a JSON array.
fn row(values: Value) -> JsonRow {
    values.as_array().unwrap().clone()
}

/// Runs `sql`, in which `{l}` and `{r}` stand for two windowed tables, with each seed and `kinds` in turn.
/// `expected_rows` is the model of the query: its output for one window and the events of each table in it.
fn check_query(
    kinds: &[ModelKind],
    sql: &str,
    expected_rows: impl Fn(ModelWindow, &[WindowEvent], &[WindowEvent]) -> Vec<JsonRow>,
) {
    for (seed, kind) in (0..SEEDS).zip(kinds.iter().cycle()) {
        let mut rng = StdRng::seed_from_u64(seed);
        let left_events = random_events(&mut rng);
        let right_events = random_events(&mut rng);
        let delay = rng.random_range(0..6);
        let is_streaming = seed % 5 != 4;
        let harness = QueryHarness::new()
            .table_with_watermark("l", event_batch(&left_events), delay)
            .table_with_watermark("r", event_batch(&right_events), delay)
            .set("execution.runtime-mode", if is_streaming { "streaming" } else { "batch" })
            .set("sakia.memory-limit", if seed % 4 == 1 { "1" } else { "1GB" });
        let output = harness.run(&sql.replace("{l}", &kind.sql("l")).replace("{r}", &kind.sql("r")), seed);

        let model_delay = if is_streaming { Some(delay.into()) } else { None };
        let left = kind.assign(&left_events, model_delay);
        let right = if sql.contains("{r}") {
            kind.assign(&right_events, model_delay)
        } else {
            WindowedEvents::default()
        };
        let windows: BTreeSet<_> = left.by_window.keys().chain(right.by_window.keys()).collect();
        let mut expected = Vec::new();
        for window in windows {
            let events_in = |table: &WindowedEvents| table.by_window.get(window).cloned().unwrap_or_default();
            expected.extend(expected_rows(*window, &events_in(&left), &events_in(&right)));
        }
        assert_eq!(output.rows(), sorted_rows(expected), "seed {seed}, {kind:?}");
        assert_eq!(output.late_rows, left.late_rows + right.late_rows, "seed {seed}, {kind:?}");
        assert!(output.only_appends());
    }
}

fn check_aggregates(kinds: &[ModelKind]) {
    let sql = "SELECT k, window_start, window_end, window_time, SUM(v), MAX(v), COUNT(DISTINCT v)
                      FROM {l} GROUP BY k, window_start, window_end, window_time";
    check_query(kinds, sql, |ModelWindow { start, end }, events, _| {
        let mut rows = Vec::new();
        for (key, values) in values_by_key(events) {
            let sum: i64 = values.iter().sum();
            let distinct = BTreeSet::from_iter(&values).len();
            rows.push(row(json!([key, start, end, end - 1, sum, values.iter().max(), distinct])));
        }
        rows
    });
}

#[test]
fn aggregates_over_fixed_windows() {
    check_aggregates(&FIXED_KINDS);
}

#[test]
fn aggregates_over_sessions() {
    check_aggregates(&SESSION_KINDS);
}

#[test]
fn aggregates_that_read_bounds_or_arrival_order() {
    let sql = "SELECT window_start, MAX(window_end), FIRST_VALUE(v), LAST_VALUE(v) FROM {l} GROUP BY k, window_start, window_end";
    check_query(&all_kinds(), sql, |window, events, _| {
        let row_of_key =
            |values: &Vec<i64>| row(json!([window.start, window.end, values.first(), values.last()]));
        values_by_key(events).values().map(row_of_key).collect()
    });
}

#[test]
fn aggregates_with_no_key_but_the_window() {
    let sql = "SELECT window_end, COUNT(*) FROM {l} GROUP BY window_start, window_end";
    check_query(&all_kinds(), sql, |window, events, _| vec![row(json!([window.end, events.len()]))]);
}

#[test]
fn full_joins_with_a_further_condition() {
    let sql = "SELECT COALESCE(l.window_start, r.window_start), l.k, l.v, r.v FROM (SELECT * FROM {l}) l FULL JOIN (SELECT * FROM {r}) r
               ON l.k = r.k AND l.v < r.v AND l.window_start = r.window_start AND l.window_end = r.window_end";
    let matches = |l: &WindowEvent, r: &WindowEvent| l.key.is_some() && l.key == r.key && l.value < r.value;
    check_query(&all_kinds(), sql, |window, left, right| {
        let mut rows = Vec::new();
        for l in left {
            for r in right.iter().filter(|r| matches(l, r)) {
                rows.push(row(json!([window.start, l.key, l.value, r.value])));
            }
            if !right.iter().any(|r| matches(l, r)) {
                rows.push(row(json!([window.start, l.key, l.value, null])));
            }
        }
        for r in right {
            if !left.iter().any(|l| matches(l, r)) {
                rows.push(row(json!([window.start, null, null, r.value])));
            }
        }
        rows
    });
}

#[test]
fn an_aggregate_over_a_full_join_on_the_window_alone() {
    let sql = "SELECT e, COUNT(*) FROM (
                 SELECT COALESCE(l.window_start, r.window_start) AS s, COALESCE(l.window_end, r.window_end) AS e
                 FROM (SELECT * FROM {l}) l FULL JOIN (SELECT * FROM {r}) r ON l.window_start = r.window_start AND l.window_end = r.window_end)
               GROUP BY s, e";
    check_query(&FIXED_KINDS, sql, |window, left, right| {
        vec![row(json!([window.end, left.len().max(1) * right.len().max(1)]))]
    });
}

#[test]
fn top_n_breaks_ties_by_arrival() {
    let sql = "SELECT window_end, k, ts, n FROM (
                 SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, k ORDER BY v DESC) AS n FROM {l}) WHERE n <= 2";
    check_query(&FIXED_KINDS, sql, |window, events, _| {
        let mut rows = Vec::new();
        for key in values_by_key(events).into_keys() {
            let mut ranked: Vec<_> = events.iter().filter(|event| event.key == key).collect();
            ranked.sort_by_key(|event| Reverse(event.value));
            for (event, rank) in ranked.into_iter().zip(1..=2) {
                rows.push(row(json!([window.end, key, event.time, rank])));
            }
        }
        rows
    });
}

#[test]
fn windows_over_windows_lose_nothing() {
    let sql = format!(
        "WITH small AS (SELECT window_time AS ts, k, COUNT(*) AS n FROM {} GROUP BY k, window_start, window_end, window_time)
         SELECT window_end, SUM(n) FROM {} GROUP BY window_start, window_end",
        ModelKind::tumble(4).sql("l"),
        ModelKind::tumble(12).sql("small")
    );
    for seed in 0..SEEDS {
        let events = random_events(&mut StdRng::seed_from_u64(seed));
        let small_windows = ModelKind::tumble(4).assign(&events, Some(2));
        let mut counts_by_end = BTreeMap::<i64, usize>::new();
        for (window, events) in &small_windows.by_window {
            *counts_by_end.entry(window.start.div_euclid(12) * 12 + 12).or_default() += events.len();
        }
        let expected = counts_by_end.into_iter().map(|(end, count)| row(json!([end, count]))).collect();

        let output = QueryHarness::new().table_with_watermark("l", event_batch(&events), 2).run(&sql, seed);
        assert_eq!(output.rows(), sorted_rows(expected), "seed {seed}");
        assert_eq!(output.late_rows, small_windows.late_rows);
    }
}

#[test]
fn global_windows_larger_than_memory_have_the_same_results() {
    let queries = [
        "SELECT k, v, COUNT(*), FIRST_VALUE(ts) FROM l GROUP BY k, v",
        "SELECT l.ts, r.ts FROM l FULL JOIN r ON l.k = r.k AND l.v = r.v",
        "SELECT * FROM (SELECT *, RANK() OVER (PARTITION BY k ORDER BY v) AS n FROM l) WHERE n <= 9",
        "SELECT COUNT(*) FROM l WHERE v NOT IN (SELECT k FROM r WHERE k IS NOT NULL)",
        "SELECT * FROM l ORDER BY v DESC, k",
    ];
    for (seed, sql) in (0..15).zip(queries.iter().cycle()) {
        let mut rng = StdRng::seed_from_u64(seed);
        let left = event_batch(&random_events(&mut rng));
        let right = event_batch(&random_events(&mut rng));
        let harness =
            QueryHarness::new().table("l", left).table("r", right).set("execution.runtime-mode", "batch");
        let in_memory = harness.run(sql, seed);
        let spilled = harness.set("sakia.memory-limit", "1").run(sql, seed + 100);
        assert!(in_memory.spilled_bytes == 0 && spilled.spilled_bytes > 0, "{sql}");
        assert_eq!(spilled.rows(), in_memory.rows(), "{sql}");
        let is_sorted_query = sql.contains("v DESC");
        if is_sorted_query {
            assert!(spilled.changes == in_memory.changes);
        }
    }
}
