//! Size tests of session windows, which store either whole rows or partial states.
//!
//! SQL in square brackets is left out when a case has no key.

use std::collections::BTreeMap;

use serde_json::json;

use super::{choose_mode, choose_watermark_delay, count, delay_in_mode, interval, sum, values};
use crate::test_harness::sizes::size_cases;
use crate::test_harness::{
    QueryHarness, SizedHarness, TestEvent, integer_batch, random_events, row_watermarks,
};

/// A session of one key in the model, from `start` to before `end`.
struct ModelSession {
    start: i64,
    end: i64,
    rows: Vec<TestEvent>,
}

impl ModelSession {
    fn merge(&mut self, mut other: Self) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        if other.rows.len() > self.rows.len() {
            std::mem::swap(&mut self.rows, &mut other.rows);
        }
        self.rows.append(&mut other.rows);
    }
}

/// The sessions of all keys, each with its rows in arrival order. Late rows are in none.
fn sessions(events: &[TestEvent], gap: i64, delay: Option<i64>) -> Vec<ModelSession> {
    // The sessions that may still be open, by key and start. Those of one key never touch each other.
    let mut latest: BTreeMap<(Option<i64>, i64), ModelSession> = BTreeMap::new();
    let mut all = Vec::new();
    for (event, watermark) in events.iter().zip(row_watermarks(events, delay)) {
        let mut merged = ModelSession { start: event.ts, end: event.ts + gap, rows: vec![*event] };
        while let Some((&(key, start), session)) = latest.range(..=(event.k, event.ts + gap)).next_back()
            && key == event.k
            && session.end >= event.ts
        {
            let session = latest.remove(&(key, start)).unwrap();
            if session.end - 1 > watermark {
                merged.merge(session);
            } else {
                all.push(session);
            }
        }
        if merged.end - 1 > watermark {
            latest.insert((event.k, merged.start), merged);
        }
    }
    all.extend(latest.into_values());
    for session in &mut all {
        session.rows.sort_unstable_by_key(|event| event.id);
    }
    all
}

#[test]
fn session_aggregates() {
    for case in size_cases() {
        let events = random_events(&case);
        let gap = case.choose("gap", &[1, 5, 40]);
        let mode = choose_mode(&case);
        let delay = choose_watermark_delay(&case);
        // With an aggregate that needs arrival order, sessions hold whole rows and not partial states.
        let needs_order = case.choose("order", &[false, true]);
        let call = if needs_order { "LAST_VALUE(v)" } else { "SUM(v)" };
        let sql = format!(
            "SELECT window_start, window_end, COUNT(*), {call}
             FROM SESSION(TABLE t[ PARTITION BY k], DESCRIPTOR(ts), {}) GROUP BY [k, ]window_start, window_end",
            interval(gap)
        );
        let mut late_rows = events.len();
        let mut expected = Vec::new();
        for ModelSession { start, end, rows } in sessions(&events, gap, delay_in_mode(mode, delay)) {
            let result = if needs_order { values(&rows).next_back() } else { sum(&rows) };
            expected.push(vec![Some(start), Some(end), count(&rows), result]);
            late_rows -= rows.len();
        }
        let answer = SizedHarness::new(case, mode).table_with_watermark("t", &events, delay).run(&sql);
        answer.assert_rows(&expected).assert_late_rows(late_rows).assert_only_appends();
    }
}

#[test]
fn sessions_that_merge_after_a_compaction_keep_the_arrival_order_of_their_rows() {
    // The first micro-batch closes a session large enough to cause a compaction, and leaves two open.
    let closed_rows = 65_536;
    let mut rows = vec![[Some(0), Some(0)]; closed_rows];
    rows.extend([[1, 1016], [2, 1000], [3, 1008]].map(|row| row.map(Some)));
    let sql = "SELECT FIRST_VALUE(v), COUNT(*) FROM SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '0.01' SECOND)
               GROUP BY window_start, window_end";
    let harness = QueryHarness::new().table_with_watermark("t", integer_batch(["v", "ts"], &rows), 100);
    let answer = harness.run_in_micro_batches_of(closed_rows + 2, sql);
    assert_eq!(json!(answer.rows()), json!([[0, closed_rows], [1, 3]]));
}

#[test]
fn rows_that_waited_in_an_earlier_step_touch_a_session_at_any_micro_batch_size() {
    // Each input takes the times 0, 5 and 11. The other rows only move the watermark to the first session's end.
    let rows =
        integer_batch(["id", "ts"], &[[0, 0], [-1, 4], [-2, 5], [1, 5], [2, 11]].map(|row| row.map(Some)));
    let harness = QueryHarness::new().table_with_watermark("events", rows, 0);
    let inputs = [
        "SELECT ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY ts) AS n FROM t) WHERE n = 1",
        "SELECT l.ts FROM t l JOIN t r ON l.id = r.id AND l.ts = r.ts",
        "SELECT window_time AS ts FROM TUMBLE(TABLE on_time, DESCRIPTOR(ts), INTERVAL '0.001' SECOND)
         GROUP BY window_start, window_end, window_time",
    ];
    for input in inputs {
        let sql = format!(
            "WITH t AS (SELECT * FROM events WHERE id >= 0),
                  on_time AS (SELECT * FROM events WHERE id % 2 = 0),
                  waited AS ({input})
             SELECT COUNT(*) FROM SESSION(TABLE waited, DESCRIPTOR(ts), INTERVAL '0.005' SECOND)
             GROUP BY window_start, window_end"
        );
        for rows in [1, 2, 100] {
            let answer = harness.run_in_micro_batches_of(rows, &sql);
            assert_eq!(json!(answer.rows()), json!([[1], [2]]), "{rows} rows at a time: {input}");
        }
    }
}
