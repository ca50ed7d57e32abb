//! Random inputs of any size for model tests.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::sizes::SizeCase;
use crate::chunk::RowKind;

/// A row of the columns `id`, `k`, `v` and `ts`.
#[derive(Clone, Copy, Debug)]
pub struct TestEvent {
    /// It ascends in arrival order.
    pub id: i64,
    pub k: Option<i64>,
    pub v: Option<i64>,
    /// In milliseconds.
    pub ts: i64,
}

/// Inserts and deletes, and the rows that they leave in arrival order.
pub struct TestChangelog {
    pub rows: Vec<TestEvent>,
    pub changes: Vec<RowKind>,
    pub remaining: Vec<TestEvent>,
}

/// About two rows in each millisecond, with pauses.
///
/// The first half has no null values and is at most 2 ms out of order, so it takes the fast paths. The second half
/// has null values, and rows that are up to 20 ms behind.
pub fn events(case: &SizeCase) -> Vec<TestEvent> {
    let mut rng = case.rng("events");
    let rows = case.rows() as i64;
    let mut now = -100;
    let mut events = Vec::new();
    for id in 0..rows {
        let is_tidy = id < rows / 2;
        now += if rng.random_ratio(1, 40) { rng.random_range(2..12) } else { id % 2 };
        let most_behind = if is_tidy || rng.random_ratio(7, 8) { 2 } else { 20 };
        let has_value = is_tidy || rng.random_ratio(7, 8);
        events.push(TestEvent {
            id,
            k: case.key(&mut rng),
            v: has_value.then(|| rng.random_range(0..4 * rows)),
            ts: now - rng.random_range(0..=most_behind),
        });
    }
    events
}

/// A changelog that mostly grows, and mostly shrinks in its last quarter. Half of the deletes take the row
/// with the largest `v`.
pub fn changelog(case: &SizeCase) -> TestChangelog {
    let mut rng = case.rng("changelog");
    let mut present: BTreeMap<(Option<i64>, i64), TestEvent> = BTreeMap::new();
    let mut rows = Vec::new();
    let mut changes = Vec::new();
    for event in events(case) {
        let deletes_in_ten = if rows.len() < case.rows() / 4 * 3 { 1 } else { 7 };
        let mut deleted = None;
        if rng.random_ratio(deletes_in_ten, 10) {
            let victim =
                if rng.random() { present.last_key_value() } else { present.range((event.v, 0)..).next() };
            deleted = victim.map(|(_, victim)| *victim);
        }
        if let Some(deleted) = deleted {
            present.remove(&(deleted.v, deleted.id));
            rows.push(deleted);
            changes.push(RowKind::Delete);
        } else {
            present.insert((event.v, event.id), event);
            rows.push(event);
            changes.push(RowKind::Insert);
        }
    }
    let mut remaining: Vec<TestEvent> = present.into_values().collect();
    remaining.sort_unstable_by_key(|event| event.id);
    TestChangelog { rows, changes, remaining }
}

/// Each row's own watermark, which is `delay` behind the latest time before it. With no delay there is none,
/// as in batch mode.
pub fn watermarks(events: &[TestEvent], delay: Option<i64>) -> Vec<i64> {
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
    let marked = events.iter().zip(watermarks(events, delay));
    marked.filter(|(event, watermark)| event.ts >= *watermark).map(|(event, _)| *event).collect()
}

/// The rows of each key, in arrival order.
pub fn events_by_key(events: &[TestEvent]) -> foldhash::HashMap<Option<i64>, Vec<TestEvent>> {
    let mut groups = foldhash::HashMap::<_, Vec<TestEvent>>::default();
    for event in events {
        groups.entry(event.k).or_default().push(*event);
    }
    groups
}
