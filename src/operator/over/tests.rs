//! Holds `OVER` to a model that lists each row's frame, at any batch size and parallelism and through crashes.

use rand::prelude::*;
use serde_json::{Value, json};

use crate::test_harness::{JsonRow, QueryHarness, integer_batch, sorted};

const DELAY: i64 = 5;

#[derive(Clone, Copy)]
struct Event {
    id: i64,
    key: Option<i64>,
    value: Option<i64>,
    time: i64,
}

/// Whether a frame holds a row that is so many rows and milliseconds after the current one.
type Frame = (&'static str, fn(i64, i64) -> bool);

const BACKWARD: [Frame; 8] = [
    ("", |_, time| time <= 0),
    ("ROWS UNBOUNDED PRECEDING", |rows, _| rows <= 0),
    ("ROWS 3 PRECEDING", |rows, _| (-3..=0).contains(&rows)),
    ("ROWS BETWEEN 4 PRECEDING AND 2 PRECEDING", |rows, _| (-4..=-2).contains(&rows)),
    ("ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING", |rows, _| rows <= -2),
    ("RANGE INTERVAL '0.007' SECOND PRECEDING", |_, time| (-7..=0).contains(&time)),
    ("RANGE BETWEEN UNBOUNDED PRECEDING AND INTERVAL '0.003' SECOND PRECEDING", |_, time| time <= -3),
    ("RANGE CURRENT ROW", |_, time| time == 0),
];

const FORWARD: [Frame; 3] = [
    ("ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING", |rows, _| (-1..=2).contains(&rows)),
    ("RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING", |_, time| time >= 0),
    ("RANGE BETWEEN INTERVAL '0.001' SECOND FOLLOWING AND INTERVAL '0.006' SECOND FOLLOWING", |_, time| {
        (1..=6).contains(&time)
    }),
];

fn events(seed: u64) -> (Vec<Event>, QueryHarness) {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut event = |id: i64| {
        let mut small = |most| rng.random_bool(0.85).then(|| rng.random_range(0..most));
        Event { id, key: small(2), value: small(6), time: 1000 + id - rng.random_range(0..DELAY + 3) }
    };
    let events: Vec<Event> = (0..60).map(&mut event).collect();
    let rows: Vec<_> = events.iter().map(|e| [Some(e.id), e.key, e.value, Some(e.time)]).collect();
    let trial =
        QueryHarness::new().set("sakia.memory-limit", if seed.is_multiple_of(2) { "1GB" } else { "1" });
    (events, trial.table_with_watermark("t", integer_batch(["id", "k", "v", "ts"], &rows), DELAY as i32))
}

/// The event's own watermark, which it then moves on.
fn pass(mark: &mut i64, event: &Event) -> i64 {
    std::mem::replace(mark, (event.time - DELAY).max(*mark))
}

fn on_time(events: &[Event]) -> Vec<Event> {
    let mut mark = i64::MIN;
    let is_ahead = |event: &Event| event.time > pass(&mut mark, event);
    events.iter().copied().filter(is_ahead).collect()
}

fn query(over: &str, frame: &str) -> String {
    format!(
        "SELECT id, SUM(v) OVER w, MIN(v) OVER w, COUNT(DISTINCT v) OVER w, LAST_VALUE(v) OVER w,
           LISTAGG(CAST(v AS STRING)) OVER w FROM t WINDOW w AS ({over} {frame})"
    )
}

/// Each row with its partition, in order, and its place there.
fn each(
    events: &[Event],
    alike: fn(&Event, &Event) -> bool,
    row: impl Fn(&[Event], usize) -> JsonRow,
) -> Vec<JsonRow> {
    let one = |event: &Event| {
        let mut partition: Vec<Event> = events.iter().copied().filter(|other| alike(event, other)).collect();
        partition.sort_by_key(|event| event.time);
        row(&partition, partition.iter().position(|other| other.id == event.id).unwrap())
    };
    sorted(events.iter().map(one).collect())
}

fn aggregates(holds: fn(i64, i64) -> bool) -> impl Fn(&[Event], usize) -> JsonRow {
    move |partition, at| {
        let inside = |(row, event): &(i64, &Event)| holds(row - at as i64, event.time - partition[at].time);
        let values: Vec<i64> =
            (0..).zip(partition).filter(inside).filter_map(|(_, event)| event.value).collect();
        let listed = values.iter().map(i64::to_string).reduce(|all, next| format!("{all},{next}"));
        vec![
            json!(partition[at].id),
            json!(values.iter().copied().reduce(|a, b| a + b)),
            json!(values.iter().min()),
            json!(values.iter().collect::<std::collections::HashSet<_>>().len()),
            json!(values.last()),
            json!(listed),
        ]
    }
}

fn same_key(a: &Event, b: &Event) -> bool {
    a.key == b.key
}

#[test]
fn frames_on_event_time_match_the_model() {
    for (seed, (frame, holds)) in (0..).zip(BACKWARD.iter().flat_map(|frame| [*frame; 2])) {
        let (events, trial) = events(seed);
        let (answer, kept) = (trial.run(&query("PARTITION BY k ORDER BY ts", frame), seed), on_time(&events));
        assert_eq!(answer.rows(), each(&kept, same_key, aggregates(holds)), "seed {seed}: {frame}");
        assert_eq!(answer.late_rows as usize, events.len() - kept.len());
        assert!(answer.only_appends());
    }
}

#[test]
fn frames_in_batch_mode_match_the_model() {
    for (seed, (frame, holds)) in (0..).zip(BACKWARD.into_iter().chain(FORWARD)) {
        let (events, trial) = events(seed * 2);
        let answer = trial
            .set("execution.runtime-mode", "batch")
            .run(&query("PARTITION BY k ORDER BY ts", frame), seed);
        assert_eq!(answer.rows(), each(&events, same_key, aggregates(holds)), "seed {seed}: {frame}");
    }
}

#[test]
fn frames_on_processing_time_go_by_arrival() {
    for (seed, (frame, holds)) in (0..).zip(&BACKWARD[..5]) {
        let (events, trial) = events(seed);
        let sql = query("ORDER BY arrived", frame)
            .replace("FROM t", "FROM (SELECT *, PROCTIME() AS arrived FROM t)");
        let events: Vec<Event> = events.into_iter().map(|event| Event { time: event.id, ..event }).collect();
        assert_eq!(trial.run(&sql, seed).rows(), each(&events, |_, _| true, aggregates(*holds)), "{frame}");
    }
}

#[test]
fn lag_and_row_number_stand_beside_another_over() {
    let sql =
        "SELECT id, LAG(v) OVER w, LAG(id, 3, -1) OVER w, ROW_NUMBER() OVER w, COUNT(*) OVER (ORDER BY ts)
               FROM t WINDOW w AS (PARTITION BY k ORDER BY ts, id)";
    for seed in 0..6 {
        let (events, trial) = events(seed);
        let kept = on_time(&events);
        let row = |partition: &[Event], at: usize| {
            let back = |rows: usize| at.checked_sub(rows).map(|row| partition[row]);
            let so_far = kept.iter().filter(|event| event.time <= partition[at].time).count();
            let lags = [back(1).and_then(|event| event.value), Some(back(3).map_or(-1, |event| event.id))];
            vec![json!(partition[at].id), json!(lags[0]), json!(lags[1]), json!(at + 1), json!(so_far)]
        };
        assert_eq!(trial.run(sql, seed).rows(), each(&kept, same_key, row), "seed {seed}");
    }
}

#[test]
fn within_windows_any_function_looks_either_way() {
    let sql = "SELECT id, LEAD(id) OVER w, RANK() OVER w,
               COUNT(*) OVER (PARTITION BY window_start, window_end ORDER BY ts GROUPS BETWEEN CURRENT ROW AND 1 FOLLOWING)
               FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '0.02' SECOND)
               WINDOW w AS (PARTITION BY window_start, window_end ORDER BY ts)";
    for seed in [0, 2, 4] {
        let (mut events, trial) = events(seed);
        let mut mark = i64::MIN;
        events.retain(|event| event.time / 20 * 20 + 19 > pass(&mut mark, event));
        let row = |partition: &[Event], at: usize| {
            let now = partition[at].time;
            let next = partition.iter().map(|event| event.time).find(|time| *time > now).unwrap_or(now);
            let count =
                |test: &dyn Fn(i64) -> bool| partition.iter().filter(|event| test(event.time)).count();
            let lead = Value::from(partition.get(at + 1).map(|event| event.id));
            vec![
                json!(partition[at].id),
                lead,
                json!(count(&|time| time < now) + 1),
                json!(count(&|time| (now..=next).contains(&time))),
            ]
        };
        assert_eq!(
            trial.run(sql, seed).rows(),
            each(&events, |a, b| a.time / 20 == b.time / 20, row),
            "seed {seed}"
        );
    }
}
