//! Regular, lookup, interval and temporal joins, and joins of whole inputs in batch mode.

use std::ops::Range;

use super::{either_mode, interval, model_delay, short_or_endless_delay};
use crate::settings::RuntimeMode;
use crate::test_harness::sizes::{KeyCount, cases};
use crate::test_harness::{
    IntegerRow, SizedHarness, TestEvent, changelog, events, on_time_events, watermarks,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
}

const ALL_KINDS: [JoinKind; 5] =
    [JoinKind::Inner, JoinKind::Left, JoinKind::Full, JoinKind::Semi, JoinKind::Anti];

impl JoinKind {
    /// A query for the ids of the rows of two tables that are named `l` and `r`.
    pub fn query(self, left: &str, right: &str, on: &str) -> String {
        let pairs =
            |kind: &str| format!("SELECT l.id AS a, r.id AS b FROM {left} {kind} JOIN {right} ON {on}");
        let test =
            |test: &str| format!("SELECT l.id FROM {left} WHERE {test} (SELECT 1 FROM {right} WHERE {on})");
        match self {
            Self::Inner => pairs("INNER"),
            Self::Left => pairs("LEFT"),
            Self::Full => pairs("FULL"),
            Self::Semi => test("EXISTS"),
            Self::Anti => test("NOT EXISTS"),
        }
    }
}

/// The result of [`JoinKind::query`]. `candidates` gives a range of `right` that holds all partners of a row.
pub fn join(
    kind: JoinKind,
    left: &[TestEvent],
    right: &[TestEvent],
    candidates: impl Fn(&TestEvent) -> Range<usize>,
    matches: impl Fn(&TestEvent, &TestEvent) -> bool,
) -> Vec<IntegerRow> {
    let mut result = Vec::new();
    let mut is_matched = vec![false; right.len()];
    for row in left {
        let mut has_partner = false;
        for partner in candidates(row).filter(|partner| matches(row, &right[*partner])) {
            has_partner = true;
            is_matched[partner] = true;
            if !matches!(kind, JoinKind::Semi | JoinKind::Anti) {
                result.push(vec![Some(row.id), Some(right[partner].id)]);
            }
        }
        match (kind, has_partner) {
            (JoinKind::Left | JoinKind::Full, false) => result.push(vec![Some(row.id), None]),
            (JoinKind::Semi, true) | (JoinKind::Anti, false) => result.push(vec![Some(row.id)]),
            _ => {}
        }
    }
    if kind == JoinKind::Full {
        let unmatched = right.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched);
        result.extend(unmatched.map(|(row, _)| vec![None, Some(row.id)]));
    }
    result
}

/// The rows with a key, among rows that are sorted by key. A null key equals none.
fn with_key(sorted: &[TestEvent], key: Option<i64>) -> Range<usize> {
    if key.is_none() {
        return 0..0;
    }
    let start = sorted.partition_point(|event| event.k < key);
    start..start + sorted[start..].partition_point(|event| event.k == key)
}

fn has_smaller_value(left: &TestEvent, right: &TestEvent) -> bool {
    left.v.is_some() && left.v <= right.v
}

/// Every other row, but at most two of each key, so that a join with them stays small.
fn few_of_each_key(events: &[TestEvent]) -> Vec<TestEvent> {
    let mut counts = foldhash::HashMap::<Option<i64>, usize>::default();
    let mut few = Vec::new();
    for event in events.iter().step_by(2) {
        let count = counts.entry(event.k).or_default();
        *count += 1;
        if *count <= 2 {
            few.push(*event);
        }
    }
    few
}

fn equi_join(kind: JoinKind, left: &[TestEvent], right: &[TestEvent]) -> Vec<IntegerRow> {
    let mut right = right.to_vec();
    right.sort_unstable_by_key(|event| event.k);
    join(kind, left, &right, |row| with_key(&right, row.k), has_smaller_value)
}

const ON: &str = "[l.k = r.k AND ]l.v <= r.v";

#[test]
fn regular_and_batch_joins() {
    for case in cases() {
        let changelog = changelog(&case);
        let other = few_of_each_key(&changelog.rows);
        let kind = case.choose("kind", &ALL_KINDS);
        let trial = SizedHarness::new(case, either_mode(&case)).changelog("a", &changelog).table("b", &other);
        if case.choose("changelog on the left", &[true, false]) {
            trial.run(&kind.query("a l", "b r", ON)).assert_rows(&equi_join(
                kind,
                &changelog.remaining,
                &other,
            ));
        } else {
            trial.run(&kind.query("b l", "a r", ON)).assert_rows(&equi_join(
                kind,
                &other,
                &changelog.remaining,
            ));
        }
    }
}

#[test]
fn lookup_joins() {
    for case in cases() {
        let stream = events(&case);
        let table = few_of_each_key(&stream);
        let kind = case.choose("kind", &[JoinKind::Inner, JoinKind::Left, JoinKind::Semi, JoinKind::Anti]);
        let trial = SizedHarness::new(case, RuntimeMode::Streaming)
            .table_with_watermark("l", &stream, 0)
            .table("r", &table);
        let answer = trial.run(&kind.query("l", "r", ON));
        answer.assert_rows(&equi_join(kind, &stream, &table)).assert_only_appends();
    }
}

#[test]
fn interval_joins() {
    for case in cases() {
        let left = events(&case);
        let right: Vec<TestEvent> =
            left.iter().step_by(3).map(|event| TestEvent { ts: event.ts + 1, ..*event }).collect();
        // Batch mode frees rows by statistics only in an inner join with a key.
        let mode = if case.keys == KeyCount::None { RuntimeMode::Streaming } else { either_mode(&case) };
        let kind = if mode == RuntimeMode::Batch { JoinKind::Inner } else { case.choose("kind", &ALL_KINDS) };
        let delay = short_or_endless_delay(&case);
        let on = format!("{ON} AND r.ts BETWEEN l.ts - {0} AND l.ts + {0}", interval(1));

        let left_on_time = on_time_events(&left, model_delay(mode, delay));
        let mut right_on_time = on_time_events(&right, model_delay(mode, delay));
        right_on_time.sort_by_key(|event| event.ts);
        let first_from = |time: i64| right_on_time.partition_point(|event| event.ts < time);
        let expected = join(
            kind,
            &left_on_time,
            &right_on_time,
            |row| first_from(row.ts - 1)..first_from(row.ts + 2),
            |l, r| l.k.is_some() && l.k == r.k && has_smaller_value(l, r),
        );
        let late_rows = left.len() - left_on_time.len() + right.len() - right_on_time.len();
        let trial = SizedHarness::new(case, mode)
            .table_with_watermark("l", &left, delay)
            .table_with_watermark("r", &right, delay);
        let answer = trial.run(&kind.query("l", "r", &on));
        answer.assert_rows(&expected).assert_late_rows(late_rows).assert_only_appends();
    }
}

/// The version of a key that is in force from some time on.
struct InForce {
    since: i64,
    version: TestEvent,
}

/// For each key, what is in force from when, in order of time.
fn version_history(versions: &[TestEvent], delay: Option<i64>) -> foldhash::HashMap<i64, Vec<InForce>> {
    // A version that is behind its watermark counts from that watermark.
    let counted = |(version, watermark): (&TestEvent, i64)| InForce {
        since: version.ts.max(watermark),
        version: *version,
    };
    let mut changes: Vec<InForce> = versions.iter().zip(watermarks(versions, delay)).map(counted).collect();
    changes.sort_by_key(|change| change.since);
    let mut history = foldhash::HashMap::<i64, Vec<InForce>>::default();
    for change in changes {
        let Some(key) = change.version.k else { continue };
        let own = history.entry(key).or_default();
        if own.last().is_none_or(|last| last.version.ts <= change.version.ts) {
            own.push(change);
        }
    }
    history
}

#[test]
fn temporal_joins() {
    let sql = "WITH r AS (SELECT id, k, ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS n FROM q)
                          WHERE n = 1)
               SELECT l.id AS a, r.id AS b FROM l LEFT JOIN r FOR SYSTEM_TIME AS OF l.ts ON l.k = r.k";
    // A versioned table always has a key.
    for case in cases().into_iter().filter(|case| case.keys != KeyCount::None) {
        let stream = events(&case);
        let versions: Vec<TestEvent> =
            stream.iter().map(|event| TestEvent { ts: event.ts - event.id % 3 + 1, ..*event }).collect();
        let mode = either_mode(&case);
        let delay = short_or_endless_delay(&case);
        let history = version_history(&versions, model_delay(mode, delay));
        let mut expected = Vec::new();
        for row in on_time_events(&stream, model_delay(mode, delay)) {
            let own = row.k.and_then(|key| history.get(&key)).map_or(&[][..], Vec::as_slice);
            let in_force = own[..own.partition_point(|change| change.since <= row.ts)].last();
            expected.push(vec![Some(row.id), in_force.map(|change| change.version.id)]);
        }
        let trial = SizedHarness::new(case, mode)
            .table_with_watermark("l", &stream, delay)
            .table_with_watermark("q", &versions, delay);
        trial.run(sql).assert_rows(&expected).assert_only_appends();
    }
}
