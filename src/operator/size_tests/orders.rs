//! Top-N, deduplication, sorts and limits.

use std::cmp::Reverse;

use super::{either_mode, ids, short_or_endless_delay};
use crate::settings::RuntimeMode;
use crate::test_harness::sizes::{SizeCase, cases};
use crate::test_harness::{
    IntegerRow, SizedHarness, TestEvent, changelog, events, events_by_key, on_time_events,
};

/// An order with ties.
const ORDER: &str = "v / 16 DESC NULLS LAST";

fn order(event: &TestEvent) -> Reverse<Option<i64>> {
    Reverse(event.v.map(|v| v / 16))
}

struct TopN {
    function: &'static str,
    limit: usize,
}

impl TopN {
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
        let mut leaders = Vec::new();
        for mut rows in events_by_key(events).into_values() {
            rows.sort_by_key(order);
            let mut rank = 0;
            for (place, event) in rows.iter().enumerate() {
                let is_tied = place > 0 && order(&rows[place - 1]) == order(event);
                rank = match self.function {
                    "RANK" | "DENSE_RANK" if is_tied => rank,
                    "DENSE_RANK" => rank + 1,
                    _ => place + 1,
                };
                if rank > self.limit {
                    break;
                }
                leaders.push(vec![Some(event.id), Some(rank as i64)]);
            }
        }
        leaders
    }
}

#[test]
fn top_n_of_rows_that_append() {
    for case in cases() {
        let events = events(&case);
        let top = TopN::choose(&case);
        let trial = SizedHarness::new(case, either_mode(&case)).table("t", &events);
        trial.run(&top.query()).assert_rows(&top.model(&events));
    }
}

#[test]
fn top_n_of_a_changelog() {
    for case in cases() {
        let changelog = changelog(&case);
        let top = TopN::choose(&case);
        let trial = SizedHarness::new(case, RuntimeMode::Streaming).changelog("t", &changelog);
        trial.run(&top.query()).assert_rows(&top.model(&changelog.remaining));
    }
}

#[test]
fn deduplication() {
    for case in cases() {
        let events = events(&case);
        let delay = short_or_endless_delay(&case);
        let order = case.choose("order", &["ts", "ts", "ts DESC", "PROCTIME()", "PROCTIME() DESC"]);
        // Only keeping the first row by event time refuses late rows.
        let accepted = on_time_events(&events, (order == "ts").then_some(delay));
        let keep = |rows: Vec<TestEvent>| match order {
            "ts" => rows.into_iter().min_by_key(|event| event.ts),
            "ts DESC" => rows.into_iter().max_by_key(|event| event.ts),
            "PROCTIME()" => rows.first().copied(),
            _ => rows.last().copied(),
        };
        let kept: Vec<TestEvent> = events_by_key(&accepted).into_values().filter_map(keep).collect();
        let ranked = format!("SELECT *, ROW_NUMBER() OVER ([PARTITION BY k ]ORDER BY {order}) AS n FROM t");
        let trial = SizedHarness::new(case, RuntimeMode::Streaming).table_with_watermark("t", &events, delay);
        let answer = trial.run(&format!("SELECT id FROM ({ranked}) WHERE n = 1"));
        answer.assert_rows(&ids(&kept)).assert_late_rows(events.len() - accepted.len());
    }
}

#[test]
fn sorts() {
    for case in cases() {
        let events = events(&case);
        let delay = short_or_endless_delay(&case);
        let mode = case.choose("mode", &[RuntimeMode::Streaming, RuntimeMode::Batch]);
        let trial = SizedHarness::new(case, mode).table_with_watermark("t", &events, delay);
        if mode == RuntimeMode::Batch {
            let mut sorted = events;
            sorted.sort_by_key(|event| (event.k, order(event)));
            let answer = trial.run(&format!("SELECT id FROM t ORDER BY [k NULLS FIRST, ]{ORDER}"));
            answer.assert_rows_in_order(&ids(&sorted));
        } else {
            let mut sorted = on_time_events(&events, Some(delay));
            sorted.sort_by_key(|event| (event.ts, event.k));
            let answer = trial.run("SELECT id FROM t ORDER BY ts[, k NULLS FIRST]");
            answer.assert_rows_in_order(&ids(&sorted)).assert_late_rows(events.len() - sorted.len());
        }
    }
}

#[test]
fn limits() {
    for case in cases() {
        let mut events = events(&case);
        let mode = either_mode(&case);
        let trial = SizedHarness::new(case, mode).table("t", &events);
        let limit = case.choose("limit", &[1, 70, case.size / 2 + 1]);
        let offset = case.choose("offset", &[0, 3, case.size / 2]);
        let is_sorted = case.choose("sorted", &[true, true, false]);
        let mut order_by = String::new();
        if is_sorted {
            events.sort_by_key(|event| (event.k, order(event)));
            order_by = format!("ORDER BY [k NULLS FIRST, ]{ORDER}");
        }
        let expected: Vec<TestEvent> = events.into_iter().skip(offset).take(limit).collect();
        let answer = trial.run(&format!("SELECT id FROM t {order_by} LIMIT {limit} OFFSET {offset}"));
        if is_sorted && mode == RuntimeMode::Streaming {
            answer.assert_rows(&ids(&expected));
        } else {
            answer.assert_rows_in_order(&ids(&expected));
        }
    }
}
