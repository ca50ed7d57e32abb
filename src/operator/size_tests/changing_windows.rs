//! Size tests of windows whose input or output is a changelog: windows over updating rows, and early firing.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::windows::TestWindows;
use super::{choose_watermark_delay, count, interval, sum, values};
use crate::chunk::RowKind;
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::settings::RuntimeMode;
use crate::test_harness::sizes::{KeyCount, SizeCase, size_cases_up_to};
use crate::test_harness::{
    CommittedRows, IntegerRow, JsonChange, QueryHarness, SizedHarness, TestChangelog, TestEvent,
    integer_batch, random_changelog, random_events, row_watermarks,
};
use crate::time::Millis;

/// A change as a window sees it.
#[derive(Clone, Copy)]
struct TimedChange {
    row: TestEvent,
    is_addition: bool,
    watermark: i64,
}

/// The rows that remain in each window, by its end and their key, and then by `id`.
type RemainingByGroup = HashMap<(i64, Option<i64>), BTreeMap<i64, TestEvent>>;

fn timed_changes(changelog: &TestChangelog, delay: i64) -> Vec<TimedChange> {
    let watermarks = row_watermarks(&changelog.rows, Some(delay));
    let change = |(index, row): (usize, &TestEvent)| TimedChange {
        row: *row,
        is_addition: changelog.row_kinds[index].is_addition(),
        watermark: watermarks[index],
    };
    changelog.rows.iter().enumerate().map(change).collect()
}

/// The changes that result when each of `upserts` replaces or deletes the row of its key. With `only_later`, a row
/// that is earlier than that one is dropped.
fn replacements(upserts: Vec<TimedChange>, only_later: bool) -> Vec<TimedChange> {
    let mut current = HashMap::<Option<i64>, TestEvent>::default();
    let mut changes = Vec::new();
    for upsert in upserts {
        if only_later && current.get(&upsert.row.k).is_some_and(|row| upsert.row.ts < row.ts) {
            continue;
        }
        changes.extend(current.remove(&upsert.row.k).map(|row| TimedChange {
            row,
            is_addition: false,
            ..upsert
        }));
        if upsert.is_addition {
            current.insert(upsert.row.k, upsert.row);
            changes.push(upsert);
        }
    }
    changes
}

/// Applies each change to those of its windows that are open. Also returns the number of changes that had none.
fn apply(windows: TestWindows, changes: &[TimedChange]) -> (RemainingByGroup, usize) {
    let mut groups = RemainingByGroup::default();
    let mut late_changes = 0;
    for TimedChange { row, is_addition, watermark } in changes {
        let open_ends: Vec<i64> = windows.ends(row.ts).filter(|end| end - 1 > *watermark).collect();
        late_changes += usize::from(open_ends.is_empty());
        for end in open_ends {
            let rows = groups.entry((end, row.k)).or_default();
            if *is_addition {
                rows.insert(row.id, *row);
            } else {
                rows.remove(&row.id);
            }
        }
    }
    (groups, late_changes)
}

/// `window_end, COUNT(*), SUM(v), COUNT(DISTINCT v)`, and then `LAST_VALUE(v)` or `MAX(v)`.
fn aggregate(groups: RemainingByGroup, needs_order: bool) -> Vec<IntegerRow> {
    let mut results = Vec::new();
    for ((end, _), rows) in groups.into_iter().filter(|(_, rows)| !rows.is_empty()) {
        let rows: Vec<TestEvent> = rows.into_values().collect();
        let distinct = values(&rows).collect::<foldhash::HashSet<_>>().len() as i64;
        let last = if needs_order { values(&rows).next_back() } else { values(&rows).max() };
        results.push(vec![Some(end), count(&rows), sum(&rows), Some(distinct), last]);
    }
    results
}

fn aggregate_sql(windows: TestWindows, table: &str, needs_order: bool) -> String {
    let call = if needs_order { "LAST_VALUE(v)" } else { "MAX(v)" };
    let from = windows.table_function(table);
    format!(
        "SELECT window_end, COUNT(*), SUM(v), COUNT(DISTINCT v), {call} FROM {from} GROUP BY [k, ]window_start, window_end"
    )
}

/// The random rows of `case`, as a changelog that only inserts.
fn inserts(case: &SizeCase) -> TestChangelog {
    let rows = random_events(case);
    TestChangelog { row_kinds: vec![RowKind::Insert; rows.len()], remaining: rows.clone(), rows }
}

#[test]
fn aggregates_of_a_changelog() {
    for case in size_cases_up_to(16_384) {
        let changelog = random_changelog(&case);
        let windows = TestWindows::choose(&case);
        let delay = choose_watermark_delay(&case);
        let needs_order = case.choose("order", &[false, true]);
        let (groups, late_changes) = apply(windows, &timed_changes(&changelog, delay));
        let tables = SizedHarness::new(case, RuntimeMode::Streaming)
            .changelog_with_watermark("t", &changelog, false, delay);
        let answer = tables.run(&aggregate_sql(windows, "t", needs_order));
        answer
            .assert_rows(&aggregate(groups, needs_order))
            .assert_late_rows(late_changes)
            .assert_only_appends();
    }
}

#[test]
fn aggregates_of_the_last_row_of_each_key() {
    for case in size_cases_up_to(8192).into_iter().filter(|case| case.keys != KeyCount::None) {
        let windows = TestWindows::choose(&case);
        let delay = choose_watermark_delay(&case);
        let is_deduplicated = case.choose("input", &[false, true]);
        let tables = SizedHarness::new(case, RuntimeMode::Streaming);
        let (changelog, answer) = if is_deduplicated {
            let changelog = inserts(&case);
            let last_rows = "(SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS n FROM t) WHERE n = 1)";
            let answer = tables
                .table_with_watermark("t", &changelog.rows, delay)
                .run(&aggregate_sql(windows, last_rows, false));
            (changelog, answer)
        } else {
            let changelog = random_changelog(&case);
            let answer = tables
                .changelog_with_watermark("t", &changelog, true, delay)
                .run(&aggregate_sql(windows, "t", false));
            (changelog, answer)
        };
        let (groups, late_changes) =
            apply(windows, &replacements(timed_changes(&changelog, delay), is_deduplicated));
        answer.assert_rows(&aggregate(groups, false)).assert_late_rows(late_changes).assert_only_appends();
    }
}

#[test]
fn sessions_of_a_changelog() {
    const GAP: i64 = 5;
    for case in size_cases_up_to(8192) {
        let mut changelog = random_changelog(&case);
        changelog.remaining.sort_by_key(|row| (row.k, row.ts));
        let mut times: Vec<_> = changelog.rows.iter().map(|row| (row.k, row.ts)).collect();
        times.sort_unstable();
        let mut expected = Vec::new();
        for session in times.chunk_by(|earlier, later| earlier.0 == later.0 && later.1 - earlier.1 <= GAP) {
            let (first, last) = (session[0], session[session.len() - 1]);
            let start = changelog.remaining.partition_point(|row| (row.k, row.ts) < first);
            let end = changelog.remaining.partition_point(|row| (row.k, row.ts) <= last);
            let rows = &changelog.remaining[start..end];
            if !rows.is_empty() {
                expected.push(vec![Some(first.1), Some(last.1 + GAP), count(rows), sum(rows)]);
            }
        }
        let sql = format!(
            "SELECT window_start, window_end, COUNT(*), SUM(v) FROM SESSION(TABLE t[ PARTITION BY k], DESCRIPTOR(ts), {})
             GROUP BY [k, ]window_start, window_end",
            interval(GAP)
        );
        let tables = SizedHarness::new(case, RuntimeMode::Streaming)
            .changelog_with_watermark("t", &changelog, false, 1_000_000);
        tables.run(&sql).assert_rows(&expected).assert_only_appends();
    }
}

#[test]
fn early_firing_ends_with_the_same_results() {
    for case in size_cases_up_to(32_768) {
        let is_updating = case.choose("input", &[false, true]);
        let changelog = if is_updating { random_changelog(&case) } else { inserts(&case) };
        let windows = TestWindows::choose(&case);
        let delay = choose_watermark_delay(&case);
        let firing_delay = case.choose("firing", &["0", "1h"]);
        let tables = SizedHarness::new(case, RuntimeMode::Streaming)
            .set("table.exec.emit.early-fire.enabled", "true")
            .set("table.exec.emit.early-fire.delay", firing_delay);
        let tables = if is_updating {
            tables.changelog_with_watermark("t", &changelog, false, delay)
        } else {
            tables.table_with_watermark("t", &changelog.rows, delay)
        };
        let (groups, late_changes) = apply(windows, &timed_changes(&changelog, delay));
        let answer = tables.run(&aggregate_sql(windows, "t", false));
        answer.assert_rows(&aggregate(groups, false)).assert_late_rows(late_changes);
        // The clock stands still, so with a delay each window fires only when it closes.
        if firing_delay != "0" {
            answer.assert_only_appends();
        }
    }
}

#[test]
fn an_open_window_fires_once_in_each_delay_and_a_closed_one_keeps_no_state() {
    // One row arrives each second, and each window has five.
    let rows: Vec<_> = (0..200).map(|row| [Some(row * 10)]).collect();
    let harness = QueryHarness::new()
        .table_with_watermark("t", integer_batch(["ts"], &rows), 0)
        .set("table.exec.emit.early-fire.enabled", "true")
        .set("table.exec.emit.early-fire.delay", "2s")
        .set("parallelism.default", "1")
        .set("sakia.micro-batch.max-rows", "1");
    let settings = harness.settings();
    let committed = CommittedRows::default();
    let sql = "SELECT COUNT(*) FROM t GROUP BY TUMBLE(ts, INTERVAL '0.05' SECOND)";
    let job = JobHandle::default();
    let mut driver =
        Driver::start(harness.plan(sql, &settings, &committed).unwrap(), &settings, 1, &job).unwrap();
    let mut peak_bytes = Vec::new();
    for second in 1.. {
        if driver.run_micro_batch(Millis(second * 1000)).unwrap() == MicroBatchOutcome::Done {
            break;
        }
        peak_bytes.push(job.report().peak_state_bytes);
    }
    driver.finish().unwrap();
    let signed_count =
        |change: &JsonChange| change.row[0].as_i64().unwrap() * if change.is_addition { 1 } else { -1 };
    let counts: Vec<i64> = committed.changes().iter().map(signed_count).collect();
    assert_eq!(counts[..8], [3, -3, 5, 2, -2, 4, -4, 5]);
    assert!(peak_bytes[190] < 2 * peak_bytes[20], "{peak_bytes:?}");
}
