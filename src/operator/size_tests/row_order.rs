//! Size tests of the order in which `FIRST_VALUE` and `LAST_VALUE` see the rows of an aggregate, a rank, an `OVER` or a join.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{choose_mode, choose_watermark_delay, delay_in_mode, interval};
use crate::settings::RuntimeMode;
use crate::test_harness::sizes::size_cases;
use crate::test_harness::{
    IntegerRow, SizedHarness, TestEvent, events_by_key, random_events, row_watermarks,
};

/// A query for the first and the last `n` of each group of the query `rows`. The groups cut across the keys of `rows`.
fn first_and_last_of(rows: &str) -> String {
    format!("SELECT MOD(n, 7), FIRST_VALUE(n), LAST_VALUE(n) FROM ({rows}) GROUP BY MOD(n, 7)")
}

/// The model of [`first_and_last_of`], for values that are in order.
fn first_and_last(values: impl IntoIterator<Item = i64>) -> Vec<IntegerRow> {
    let mut groups = BTreeMap::new();
    for value in values {
        let row = groups.entry(value % 7).or_insert(vec![Some(value % 7), Some(value), None]);
        row[2] = Some(value);
    }
    groups.into_values().collect()
}

/// A sort key that puts nulls last.
fn nulls_last(value: Option<i64>) -> i64 {
    value.unwrap_or(i64::MAX)
}

#[test]
fn groups_are_aggregated_in_the_order_of_their_keys() {
    for case in size_cases() {
        let events = random_events(&case);
        let mut latest_ids = BTreeMap::new();
        for event in &events {
            latest_ids.insert((nulls_last(event.v.map(|v| v / 8)), nulls_last(event.k)), event.id);
        }
        let harness = SizedHarness::new(case, choose_mode(&case)).table("t", &events);
        let answer = harness.run(&first_and_last_of("SELECT MAX(id) AS n FROM t GROUP BY v / 8[, k]"));
        answer.assert_rows(&first_and_last(latest_ids.into_values()));
    }
}

#[test]
fn distinct_values_are_aggregated_in_ascending_order() {
    for case in size_cases() {
        let events = random_events(&case);
        let values: BTreeSet<i64> = events.iter().filter_map(|event| event.v).collect();
        let harness = SizedHarness::new(case, choose_mode(&case)).table("t", &events);
        let answer = harness.run(&first_and_last_of("SELECT DISTINCT v AS n FROM t WHERE v IS NOT NULL"));
        answer.assert_rows(&first_and_last(values));
    }
}

#[test]
fn windows_are_aggregated_in_the_order_of_their_ends() {
    const SIZE: i64 = 4;
    for case in size_cases() {
        let events = random_events(&case);
        let mode = choose_mode(&case);
        let delay = choose_watermark_delay(&case);
        let mut latest_ids = BTreeMap::new();
        for (event, watermark) in events.iter().zip(row_watermarks(&events, delay_in_mode(mode, delay))) {
            let window_end = (event.ts.div_euclid(SIZE) + 1) * SIZE;
            if window_end - 1 > watermark {
                latest_ids.insert((window_end, nulls_last(event.k)), event.id);
            }
        }
        let windows = format!("TUMBLE(TABLE t, DESCRIPTOR(ts), {})", interval(SIZE));
        let rows = format!("SELECT MAX(id) AS n FROM {windows} GROUP BY [k, ]window_start, window_end");
        let harness = SizedHarness::new(case, mode).table_with_watermark("t", &events, delay);
        harness.run(&first_and_last_of(&rows)).assert_rows(&first_and_last(latest_ids.into_values()));
    }
}

#[test]
fn rows_of_over_are_aggregated_in_its_order() {
    for case in size_cases() {
        let mut events = random_events(&case);
        let harness =
            SizedHarness::new(case, choose_mode(&case)).table_with_watermark("t", &events, 1_000_000);
        events.sort_by_key(|event| (event.ts, nulls_last(event.k)));
        let counted = "SELECT id, COUNT(*) OVER ([PARTITION BY k ]ORDER BY ts) AS so_far FROM t";
        let answer =
            harness.run(&first_and_last_of(&format!("SELECT id AS n FROM ({counted}) WHERE so_far > 0")));
        answer.assert_rows(&first_and_last(events.iter().map(|event| event.id)));
    }
}

#[test]
fn top_rows_are_aggregated_in_the_order_of_their_rank() {
    for case in size_cases() {
        let events = random_events(&case);
        let limit = case.choose("limit", &[1, 3, case.size / 16 + 2]);
        let order = |event: &TestEvent| Reverse(event.v.map(|v| v / 16));
        let mut top_rows = Vec::new();
        for mut rows in events_by_key(&events).into_values() {
            rows.sort_by_key(order);
            top_rows.extend(rows.into_iter().take(limit));
        }
        top_rows.sort_by_key(|event| (order(event), nulls_last(event.k)));
        let ranked =
            "SELECT *, ROW_NUMBER() OVER ([PARTITION BY k ]ORDER BY v / 16 DESC NULLS LAST) AS place FROM t";
        let harness = SizedHarness::new(case, choose_mode(&case)).table("t", &events);
        let answer = harness
            .run(&first_and_last_of(&format!("SELECT id AS n FROM ({ranked}) WHERE place <= {limit}")));
        answer.assert_rows(&first_and_last(top_rows.iter().map(|event| event.id)));
    }
}

#[test]
fn pairs_are_aggregated_in_the_order_of_the_left_rows_and_then_of_the_right() {
    const SIZE: i64 = 16;
    for case in size_cases() {
        let events = random_events(&case);
        let is_windowed = case.choose("windows", &[true, false]);
        let window = |event: &TestEvent| if is_windowed { event.ts.div_euclid(SIZE) } else { 0 };
        // Each row matches itself and one neighbour.
        let mut pairs = Vec::new();
        for neighbours in events.chunks(2) {
            for left in neighbours {
                for right in neighbours.iter().filter(|right| window(right) == window(left)) {
                    pairs.push((window(left), 3 * left.id + right.id));
                }
            }
        }
        pairs.sort_by_key(|(window, _)| *window);

        let mut input = "t".to_owned();
        let mut condition = "a.id / 2 = b.id / 2".to_owned();
        let mut mode = RuntimeMode::Batch;
        if is_windowed {
            input = format!("(SELECT * FROM TUMBLE(TABLE t, DESCRIPTOR(ts), {}))", interval(SIZE));
            condition += " AND a.window_start = b.window_start AND a.window_end = b.window_end";
            mode = choose_mode(&case);
        }
        let kind = case.choose("kind", &["INNER", "LEFT", "RIGHT", "FULL"]);
        let rows = format!("SELECT 3 * a.id + b.id AS n FROM {input} a {kind} JOIN {input} b ON {condition}");
        let harness = SizedHarness::new(case, mode).table_with_watermark("t", &events, 1_000_000);
        harness
            .run(&first_and_last_of(&rows))
            .assert_rows(&first_and_last(pairs.into_iter().map(|(_, n)| n)));
    }
}
