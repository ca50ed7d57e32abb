//! Size tests of Top-N, deduplication, sorts and limits.

use std::cmp::Reverse;

use super::{choose_mode, choose_watermark_delay, ids};
use crate::settings::RuntimeMode;
use crate::test_harness::sizes::{SizeCase, size_cases};
use crate::test_harness::{
    IntegerRow, SizedHarness, TestEvent, events_by_key, on_time_events, random_changelog, random_events,
};

/// A sort key with many ties, which [`sort_key`] models.
const ORDER: &str = "v / 16 DESC NULLS LAST";

fn sort_key(event: &TestEvent) -> Reverse<Option<i64>> {
    Reverse(event.v.map(|v| v / 16))
}

/// A Top-N query with its model.
struct TopNQuery {
    function: &'static str,
    limit: usize,
}

impl TopNQuery {
    fn choose(case: &SizeCase) -> Self {
        Self {
            function: case.choose("function", &["ROW_NUMBER", "ROW_NUMBER", "RANK", "DENSE_RANK"]),
            limit: case.choose("limit", &[1, 3, case.size / 16 + 2]),
        }
    }

    fn query(&self) -> String {
        let Self { function, limit } = self;
        let ranked = format!("SELECT *, {function}() OVER ([PARTITION BY k ]ORDER BY {ORDER}) AS n FROM t");
        format!("SELECT id, n FROM ({ranked}) WHERE n <= {limit}")
    }

    fn model(&self, events: &[TestEvent]) -> Vec<IntegerRow> {
        let mut top_rows = Vec::new();
        for mut rows in events_by_key(events).into_values() {
            rows.sort_by_key(sort_key);
            let mut rank = 0;
            for (index, event) in rows.iter().enumerate() {
                let is_tied = index > 0 && sort_key(&rows[index - 1]) == sort_key(event);
                rank = match self.function {
                    "RANK" | "DENSE_RANK" if is_tied => rank,
                    "DENSE_RANK" => rank + 1,
                    _ => index + 1,
                };
                if rank > self.limit {
                    break;
                }
                top_rows.push(vec![Some(event.id), Some(rank as i64)]);
            }
        }
        top_rows
    }
}

#[test]
fn top_n_of_an_append_only_input() {
    for case in size_cases() {
        let events = random_events(&case);
        let top = TopNQuery::choose(&case);
        let harness = SizedHarness::new(case, choose_mode(&case)).table("t", &events);
        harness.run(&top.query()).assert_rows(&top.model(&events));
    }
}

#[test]
fn top_n_of_a_changelog() {
    for case in size_cases() {
        let changelog = random_changelog(&case);
        let top = TopNQuery::choose(&case);
        let harness = SizedHarness::new(case, RuntimeMode::Streaming).changelog("t", &changelog);
        harness.run(&top.query()).assert_rows(&top.model(&changelog.remaining));
    }
}

#[test]
fn deduplication() {
    for case in size_cases() {
        let events = random_events(&case);
        let delay = choose_watermark_delay(&case);
        let order = case.choose("order", &["ts", "ts", "ts DESC", "PROCTIME()", "PROCTIME() DESC"]);
        // Only keeping the first row by event time drops late rows.
        let accepted = on_time_events(&events, if order == "ts" { Some(delay) } else { None });
        let keep = |rows: Vec<TestEvent>| match order {
            "ts" => rows.into_iter().min_by_key(|event| event.ts),
            "ts DESC" => rows.into_iter().max_by_key(|event| event.ts),
            "PROCTIME()" => rows.first().copied(),
            _ => rows.last().copied(),
        };
        let kept: Vec<TestEvent> = events_by_key(&accepted).into_values().filter_map(keep).collect();
        let ranked = format!("SELECT *, ROW_NUMBER() OVER ([PARTITION BY k ]ORDER BY {order}) AS n FROM t");
        let harness =
            SizedHarness::new(case, RuntimeMode::Streaming).table_with_watermark("t", &events, delay);
        let answer = harness.run(&format!("SELECT id FROM ({ranked}) WHERE n = 1"));
        answer.assert_rows(&ids(&kept)).assert_late_rows(events.len() - accepted.len());
    }
}

#[test]
fn sorts() {
    for case in size_cases() {
        let events = random_events(&case);
        let delay = choose_watermark_delay(&case);
        let mode = case.choose("mode", &[RuntimeMode::Streaming, RuntimeMode::Batch]);
        let harness = SizedHarness::new(case, mode).table_with_watermark("t", &events, delay);
        if mode == RuntimeMode::Batch {
            let mut sorted = events;
            sorted.sort_by_key(|event| (event.k, sort_key(event)));
            let answer = harness.run(&format!("SELECT id FROM t ORDER BY [k NULLS FIRST, ]{ORDER}"));
            answer.assert_rows_in_order(&ids(&sorted));
        } else {
            let mut sorted = on_time_events(&events, Some(delay));
            sorted.sort_by_key(|event| (event.ts, event.k));
            let answer = harness.run("SELECT id FROM t ORDER BY ts[, k NULLS FIRST]");
            answer.assert_rows_in_order(&ids(&sorted)).assert_late_rows(events.len() - sorted.len());
        }
    }
}

#[test]
fn limits() {
    for case in size_cases() {
        let mut events = random_events(&case);
        let mode = choose_mode(&case);
        let harness = SizedHarness::new(case, mode).table("t", &events);
        let limit = case.choose("limit", &[1, 70, case.size / 2 + 1]);
        let offset = case.choose("offset", &[0, 3, case.size / 2]);
        let is_sorted = case.choose("sorted", &[true, true, false]);
        let mut order_by = String::new();
        if is_sorted {
            events.sort_by_key(|event| (event.k, sort_key(event)));
            order_by = format!("ORDER BY [k NULLS FIRST, ]{ORDER}");
        }
        let expected: Vec<TestEvent> = events.into_iter().skip(offset).take(limit).collect();
        let answer = harness.run(&format!("SELECT id FROM t {order_by} LIMIT {limit} OFFSET {offset}"));
        if is_sorted && mode == RuntimeMode::Streaming {
            answer.assert_rows(&ids(&expected));
        } else {
            answer.assert_rows_in_order(&ids(&expected));
        }
    }
}
