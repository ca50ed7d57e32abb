//! Top-N, deduplication, sorts and limits.

use std::cmp::Reverse;

use super::{either_mode, ids, short_or_endless_delay};
use crate::settings::Mode;
use crate::test_sizes::{Case, cases};
use crate::trial::{Event, IntegerRow, SizedTrial, by_key, changelog, events, not_behind};

/// An order with ties.
const ORDER: &str = "v / 16 DESC NULLS LAST";

fn order(event: &Event) -> Reverse<Option<i64>> {
    Reverse(event.v.map(|v| v / 16))
}

struct TopN {
    function: &'static str,
    limit: usize,
}

impl TopN {
    fn choose(case: &Case) -> Self {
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

    fn model(&self, events: &[Event]) -> Vec<IntegerRow> {
        let mut leaders = Vec::new();
        for mut rows in by_key(events).into_values() {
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
        let trial = SizedTrial::new(case, either_mode(&case)).table("t", &events);
        trial.run(&top.query()).assert_rows(&top.model(&events));
    }
}

#[test]
fn top_n_of_a_changelog() {
    for case in cases() {
        let changelog = changelog(&case);
        let top = TopN::choose(&case);
        let trial = SizedTrial::new(case, Mode::Streaming).changelog("t", &changelog);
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
        let accepted = not_behind(&events, (order == "ts").then_some(delay));
        let keep = |rows: Vec<Event>| match order {
            "ts" => rows.into_iter().min_by_key(|event| event.ts),
            "ts DESC" => rows.into_iter().max_by_key(|event| event.ts),
            "PROCTIME()" => rows.first().copied(),
            _ => rows.last().copied(),
        };
        let kept: Vec<Event> = by_key(&accepted).into_values().filter_map(keep).collect();
        let ranked = format!("SELECT *, ROW_NUMBER() OVER ([PARTITION BY k ]ORDER BY {order}) AS n FROM t");
        let trial = SizedTrial::new(case, Mode::Streaming).timed("t", &events, delay);
        let answer = trial.run(&format!("SELECT id FROM ({ranked}) WHERE n = 1"));
        answer.assert_rows(&ids(&kept)).assert_late_rows(events.len() - accepted.len());
    }
}

#[test]
fn sorts() {
    for case in cases() {
        let events = events(&case);
        let delay = short_or_endless_delay(&case);
        let mode = case.choose("mode", &[Mode::Streaming, Mode::Batch]);
        let trial = SizedTrial::new(case, mode).timed("t", &events, delay);
        if mode == Mode::Batch {
            let mut sorted = events;
            sorted.sort_by_key(|event| (event.k, order(event)));
            let answer = trial.run(&format!("SELECT id FROM t ORDER BY [k NULLS FIRST, ]{ORDER}"));
            answer.assert_rows_in_order(&ids(&sorted));
        } else {
            let mut sorted = not_behind(&events, Some(delay));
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
        let trial = SizedTrial::new(case, mode).table("t", &events);
        let limit = case.choose("limit", &[1, 70, case.size / 2 + 1]);
        let offset = case.choose("offset", &[0, 3, case.size / 2]);
        let is_sorted = case.choose("sorted", &[true, true, false]);
        let mut order_by = String::new();
        if is_sorted {
            events.sort_by_key(|event| (event.k, order(event)));
            order_by = format!("ORDER BY [k NULLS FIRST, ]{ORDER}");
        }
        let expected: Vec<Event> = events.into_iter().skip(offset).take(limit).collect();
        let answer = trial.run(&format!("SELECT id FROM t {order_by} LIMIT {limit} OFFSET {offset}"));
        if is_sorted && mode == Mode::Streaming {
            answer.assert_rows(&ids(&expected));
        } else {
            answer.assert_rows_in_order(&ids(&expected));
        }
    }
}
