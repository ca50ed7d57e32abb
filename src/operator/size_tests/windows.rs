//! Size tests of aggregates, Top-N and joins within tumbling, hopping and cumulating windows.

use std::cmp::Reverse;
use std::ops::Range;

use super::joins::{JoinKind, join};
use super::{choose_mode, choose_watermark_delay, count, delay_in_mode, interval, sum, values};
use crate::test_harness::sizes::{KeyCount, SizeCase, size_cases};
use crate::test_harness::{SizedHarness, TestEvent, random_events, row_watermarks};

/// The windows of a test, with their lengths in milliseconds.
#[derive(Clone, Copy)]
pub(super) enum TestWindows {
    Tumble { size: i64 },
    Hop { size: i64, slide: i64 },
    Cumulate { size: i64, step: i64 },
}

/// Identifies the rows with one key in one window.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct WindowGroup {
    window_end: i64,
    key: Option<i64>,
}

/// The rows of each group, and the number of rows that were late for all their windows.
struct AssignedRows {
    groups: foldhash::HashMap<WindowGroup, Vec<TestEvent>>,
    late_rows: usize,
}

impl TestWindows {
    /// Picks windows that hold a few rows, or tens of thousands.
    pub(super) fn choose(case: &SizeCase) -> Self {
        let unit = case.choose("unit", &[4, 6000]);
        let choices = [
            Self::Tumble { size: 4 * unit },
            Self::Hop { size: 3 * unit, slide: 2 * unit },
            Self::Cumulate { size: 4 * unit, step: 2 * unit },
        ];
        case.choose("shape", &choices)
    }

    pub(super) fn table_function(self, table: &str) -> String {
        let input = format!("TABLE {table}, DESCRIPTOR(ts)");
        match self {
            Self::Tumble { size } => format!("TUMBLE({input}, {})", interval(size)),
            Self::Hop { size, slide } => format!("HOP({input}, {}, {})", interval(slide), interval(size)),
            Self::Cumulate { size, step } => {
                format!("CUMULATE({input}, {}, {})", interval(step), interval(size))
            }
        }
    }

    /// The ends of the windows that hold a time.
    pub(super) fn ends(self, time: i64) -> impl Iterator<Item = i64> {
        let every = |stride: i64, ends: Range<i64>| ends.rev().step_by(stride as usize);
        let floor = |length: i64| time.div_euclid(length) * length;
        match self {
            Self::Tumble { size } => every(size, time + 1..floor(size) + size + 1),
            Self::Hop { size, slide } => every(slide, time + 1..floor(slide) + size + 1),
            Self::Cumulate { size, step } => every(step, time + 1..floor(size) + size + 1),
        }
    }

    fn assign(self, events: &[TestEvent], delay: Option<i64>) -> AssignedRows {
        let mut assigned = AssignedRows { groups: Default::default(), late_rows: 0 };
        for (event, watermark) in events.iter().zip(row_watermarks(events, delay)) {
            let mut is_late = true;
            for window_end in self.ends(event.ts).filter(|end| end - 1 > watermark) {
                assigned.groups.entry(WindowGroup { window_end, key: event.k }).or_default().push(*event);
                is_late = false;
            }
            assigned.late_rows += usize::from(is_late);
        }
        assigned
    }
}

#[test]
fn window_aggregates() {
    for case in size_cases() {
        let events = random_events(&case);
        let windows = TestWindows::choose(&case);
        let mode = choose_mode(&case);
        let delay = choose_watermark_delay(&case);
        // An aggregate that needs arrival order cannot share slices between windows.
        let needs_order = case.choose("order", &[false, false, true]);
        let call = if needs_order { "LAST_VALUE(v)" } else { "MAX(v)" };
        let sql = format!(
            "SELECT window_end, COUNT(*), SUM(v), {call} FROM {} GROUP BY [k, ]window_start, window_end",
            windows.table_function("t")
        );
        let assigned = windows.assign(&events, delay_in_mode(mode, delay));
        let mut expected = Vec::new();
        for (group, rows) in &assigned.groups {
            let result = if needs_order { values(rows).next_back() } else { values(rows).max() };
            expected.push(vec![Some(group.window_end), count(rows), sum(rows), result]);
        }
        let answer = SizedHarness::new(case, mode).table_with_watermark("t", &events, delay).run(&sql);
        answer.assert_rows(&expected).assert_late_rows(assigned.late_rows).assert_only_appends();
    }
}

#[test]
fn window_top_n() {
    for case in size_cases() {
        let events = random_events(&case);
        let windows = TestWindows::choose(&case);
        let mode = choose_mode(&case);
        let delay = choose_watermark_delay(&case);
        let sql = format!(
            "SELECT window_end, id, n FROM (
               SELECT *, ROW_NUMBER() OVER (PARTITION BY [k, ]window_start, window_end ORDER BY v / 16 DESC NULLS LAST) AS n
               FROM {}) WHERE n <= 2",
            windows.table_function("t")
        );
        let assigned = windows.assign(&events, delay_in_mode(mode, delay));
        let mut expected = Vec::new();
        for (group, mut rows) in assigned.groups {
            rows.sort_by_key(|event| Reverse(event.v.map(|v| v / 16)));
            for (event, rank) in rows.iter().zip(1..=2) {
                expected.push(vec![Some(group.window_end), Some(event.id), Some(rank)]);
            }
        }
        let answer = SizedHarness::new(case, mode).table_with_watermark("t", &events, delay).run(&sql);
        answer.assert_rows(&expected).assert_late_rows(assigned.late_rows).assert_only_appends();
    }
}

#[test]
fn window_joins() {
    for case in size_cases() {
        let left = random_events(&case);
        let right: Vec<TestEvent> =
            left.iter().step_by(4).map(|event| TestEvent { ts: event.ts + 1, ..*event }).collect();
        // The windows are short, as the pairs in one grow with the square of its rows.
        let windows =
            case.choose("shape", &[TestWindows::Tumble { size: 3 }, TestWindows::Hop { size: 3, slide: 2 }]);
        let kind = case.choose("kind", &[JoinKind::Inner, JoinKind::Left, JoinKind::Full]);
        let mode = choose_mode(&case);
        let delay = choose_watermark_delay(&case);
        let sql = kind.query(
            &format!("(SELECT * FROM {}) l", windows.table_function("a")),
            &format!("(SELECT * FROM {}) r", windows.table_function("b")),
            "[l.k = r.k AND ]l.v <= r.v AND l.window_start = r.window_start AND l.window_end = r.window_end",
        );
        let left_windows = windows.assign(&left, delay_in_mode(mode, delay));
        let mut right_windows = windows.assign(&right, delay_in_mode(mode, delay));
        let matches = |l: &TestEvent, r: &TestEvent| {
            (case.keys == KeyCount::None || l.k.is_some()) && l.v.is_some() && l.v <= r.v
        };
        let mut expected = Vec::new();
        for (group, rows) in &left_windows.groups {
            let right_rows = right_windows.groups.remove(group).unwrap_or_default();
            expected.extend(join(kind, rows, &right_rows, |_| 0..right_rows.len(), matches));
        }
        for right_rows in right_windows.groups.values() {
            expected.extend(join(kind, &[], right_rows, |_| 0..0, matches));
        }
        let answer = SizedHarness::new(case, mode)
            .table_with_watermark("a", &left, delay)
            .table_with_watermark("b", &right, delay)
            .run(&sql);
        let late_rows = left_windows.late_rows + right_windows.late_rows;
        answer.assert_rows(&expected).assert_late_rows(late_rows).assert_only_appends();
    }
}
