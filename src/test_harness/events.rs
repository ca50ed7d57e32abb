//! Random inputs of any size for model tests, and the parts of a model that many tests share.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rand::prelude::*;

use super::sizes::SizeCase;
use crate::chunk::RowKind;

/// A row of a test's table. The fields have the names of the columns.
#[derive(Clone, Copy, Debug)]
pub struct TestEvent {
    /// Unique, and ascending in arrival order.
    pub id: i64,
    /// The key.
    pub k: Option<i64>,
    /// The value to aggregate or rank by.
    pub v: Option<i64>,
    /// The event time, in milliseconds.
    pub ts: i64,
}

/// A sequence of inserts and deletes.
pub struct TestChangelog {
    pub rows: Vec<TestEvent>,
    /// Whether each of `rows` is inserted or deleted.
    pub row_kinds: Vec<RowKind>,
    /// The rows that are inserted and never deleted, in arrival order.
    pub remaining: Vec<TestEvent>,
}

/// The random rows of `case`: about two in each millisecond, with pauses.
///
/// The first half has no null values and is at most 2 ms out of order, so it takes the fast paths. The second half
/// has null values, and rows that are up to 20 ms behind.
pub fn random_events(case: &SizeCase) -> Vec<TestEvent> {
    let mut rng = case.rng("events");
    let rows = case.rows() as i64;
    let mut now = -100;
    let mut events = Vec::new();
    for id in 0..rows {
        let is_first_half = id < rows / 2;
        let has_pause = rng.random_ratio(1, 40);
        now += if has_pause { rng.random_range(2..12) } else { id % 2 };
        let max_delay = if is_first_half || rng.random_ratio(7, 8) { 2 } else { 20 };
        let has_value = is_first_half || rng.random_ratio(7, 8);
        events.push(TestEvent {
            id,
            k: case.key(&mut rng),
            v: if has_value { Some(rng.random_range(0..4 * rows)) } else { None },
            ts: now - rng.random_range(0..=max_delay),
        });
    }
    events
}

/// A random changelog for `case`, whose table mostly grows, and mostly shrinks in the last quarter. Half of the
/// deletes remove the row with the largest `v`.
pub fn random_changelog(case: &SizeCase) -> TestChangelog {
    let mut rng = case.rng("changelog");
    // The table's rows by `v` and `id`.
    let mut table: BTreeMap<(Option<i64>, i64), TestEvent> = BTreeMap::new();
    let mut rows = Vec::new();
    let mut changes = Vec::new();
    for event in random_events(case) {
        let deletes_in_ten = if rows.len() < case.rows() / 4 * 3 { 1 } else { 7 };
        let mut deleted = None;
        if rng.random_ratio(deletes_in_ten, 10) {
            let entry =
                if rng.random() { table.last_key_value() } else { table.range((event.v, 0)..).next() };
            deleted = entry.map(|(_, row)| *row);
        }
        if let Some(deleted) = deleted {
            table.remove(&(deleted.v, deleted.id));
            rows.push(deleted);
            changes.push(RowKind::Delete);
        } else {
            table.insert((event.v, event.id), event);
            rows.push(event);
            changes.push(RowKind::Insert);
        }
    }
    let mut remaining: Vec<TestEvent> = table.into_values().collect();
    remaining.sort_unstable_by_key(|event| event.id);
    TestChangelog { rows, row_kinds: changes, remaining }
}

/// Each row's own watermark, which is `delay` milliseconds behind the latest time in the rows before it. With no
/// delay the watermark never advances, as in batch mode.
pub fn row_watermarks(events: &[TestEvent], delay: Option<i64>) -> Vec<i64> {
    let mut watermark = i64::MIN;
    let mut watermarks = Vec::new();
    for event in events {
        watermarks.push(watermark);
        if let Some(delay) = delay {
            watermark = watermark.max(event.ts - delay);
        }
    }
    watermarks
}

/// The rows that are not behind their own watermarks.
pub fn on_time_events(events: &[TestEvent], delay: Option<i64>) -> Vec<TestEvent> {
    let with_watermarks = events.iter().zip(row_watermarks(events, delay));
    with_watermarks.filter(|(event, watermark)| event.ts >= *watermark).map(|(event, _)| *event).collect()
}

/// The rows of each key, in arrival order.
pub fn events_by_key(events: &[TestEvent]) -> HashMap<Option<i64>, Vec<TestEvent>> {
    let mut groups = HashMap::<_, Vec<TestEvent>>::default();
    for event in events {
        groups.entry(event.k).or_default().push(*event);
    }
    groups
}
