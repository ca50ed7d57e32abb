//! Holds the joins to nested loops, at any batch size and parallelism and through crashes.

use rand::prelude::*;
use serde_json::{Value, json};

use crate::chunk::RowKind;
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::test_harness::{CommittedRows, JsonRow, QueryHarness, integer_batch, sorted};
use crate::time::Millis;

/// A key, a value and a time.
type Event = [Option<i64>; 3];
const NAMES: [&str; 3] = ["k", "v", "ts"];
const DELAY: i64 = 6;

/// Each is up to `disorder` behind the latest before it.
fn events(rng: &mut StdRng, count: i64, disorder: i64) -> Vec<Event> {
    let event = |row: i64| {
        let mut small = |most| rng.random_bool(0.9).then(|| rng.random_range(0..most));
        [small(3), small(5), Some(1000 + 2 * row - rng.random_range(0..=disorder))]
    };
    (0..count).map(event).collect()
}

/// Each row's own watermark.
fn marks(events: &[Event]) -> Vec<i64> {
    let before =
        |mark: &mut i64, event: &Event| Some(std::mem::replace(mark, (event[2].unwrap() - DELAY).max(*mark)));
    events.iter().scan(i64::MIN, before).collect()
}

fn on_time(events: &[Event]) -> Vec<Event> {
    events
        .iter()
        .zip(marks(events))
        .filter(|(event, mark)| event[2].unwrap() >= *mark)
        .map(|(event, _)| *event)
        .collect()
}

/// Adds a table of random changes, and returns the rows that they leave.
fn with_changelog(trial: QueryHarness, name: &str, rng: &mut StdRng) -> (QueryHarness, Vec<Event>) {
    let (mut left, mut rows, mut changes) = (Vec::new(), Vec::new(), Vec::new());
    for [key, value, _] in events(rng, 30, 0) {
        if !left.is_empty() && rng.random_bool(0.4) {
            rows.push(left.swap_remove(rng.random_range(0..left.len())));
            changes.push(RowKind::Delete);
        } else {
            rows.push([key, value, Some(0)]);
            left.push([key, value, Some(0)]);
            changes.push(RowKind::Insert);
        }
    }
    (trial.changelog(name, integer_batch(NAMES, &rows), changes), left)
}

fn equal(a: Option<i64>, b: Option<i64>) -> bool {
    a.is_some() && a == b
}

fn below(a: Option<i64>, b: Option<i64>) -> bool {
    a.is_some() && a < b
}

const KINDS: [&str; 7] = ["INNER", "LEFT", "RIGHT", "FULL", "EXISTS", "NOT EXISTS", "MARK"];

fn query(kind: &str, on: &str) -> String {
    match kind {
        "EXISTS" | "NOT EXISTS" => format!("SELECT * FROM l WHERE {kind} (SELECT * FROM r WHERE {on})"),
        "MARK" => format!("SELECT * FROM l WHERE v = 0 OR EXISTS (SELECT * FROM r WHERE {on})"),
        _ => format!("SELECT * FROM l {kind} JOIN r ON {on}"),
    }
}

fn row(parts: &[&Event]) -> JsonRow {
    parts.iter().copied().flatten().map(|value| json!(value)).collect()
}

fn model(kind: &str, left: &[Event], right: &[Event], on: impl Fn(&Event, &Event) -> bool) -> Vec<JsonRow> {
    let mut rows = Vec::new();
    for l in left {
        let partners: Vec<_> = right.iter().filter(|r| on(l, r)).collect();
        match (kind, partners.is_empty()) {
            ("EXISTS" | "MARK", false) | ("NOT EXISTS", true) => rows.push(row(&[l])),
            ("MARK", true) if l[1] == Some(0) => rows.push(row(&[l])),
            ("EXISTS" | "NOT EXISTS" | "MARK", _) => {}
            ("LEFT" | "FULL", true) => rows.push(row(&[l, &[None; 3]])),
            _ => rows.extend(partners.iter().map(|r| row(&[l, r]))),
        }
    }
    let alone = right.iter().filter(|r| matches!(kind, "RIGHT" | "FULL") && !left.iter().any(|l| on(l, r)));
    rows.extend(alone.map(|r| row(&[&[None; 3], r])));
    sorted(rows)
}

type On = (&'static str, fn(&Event, &Event) -> bool);

const CONDITIONS: [On; 4] = [
    ("l.k = r.k", |l, r| equal(l[0], r[0])),
    ("l.k = r.k AND l.v < r.v", |l, r| equal(l[0], r[0]) && below(l[1], r[1])),
    ("l.k IS NOT DISTINCT FROM r.k AND l.v = r.v", |l, r| l[0] == r[0] && equal(l[1], r[1])),
    ("l.v < r.k", |l, r| below(l[1], r[0])),
];

/// Every other seed has so little memory that all state is spilled.
fn trial(seed: u64) -> QueryHarness {
    QueryHarness::new().set("sakia.memory-limit", if seed.is_multiple_of(2) { "1GB" } else { "1" })
}

#[test]
fn regular_joins_of_appending_inputs_match_nested_loops() {
    for seed in 0..28 {
        let (mut rng, kind, (on, test)) =
            (StdRng::seed_from_u64(seed), KINDS[seed as usize % 7], CONDITIONS[seed as usize / 7]);
        let [left, right] =
            [rng.random_range(0..20), rng.random_range(0..20)].map(|count| events(&mut rng, count, 3));
        let answer = trial(seed)
            .table("l", integer_batch(NAMES, &left))
            .table("r", integer_batch(NAMES, &right))
            .run(&query(kind, on), seed);
        assert_eq!(answer.rows(), model(kind, &left, &right, test), "seed {seed}");
        assert!(answer.only_appends() || !matches!(kind, "INNER" | "EXISTS"), "seed {seed}");
    }
}

#[test]
fn regular_joins_of_changelogs_match_nested_loops() {
    for seed in 0..28 {
        let (mut rng, kind, (on, test)) =
            (StdRng::seed_from_u64(seed), KINDS[seed as usize % 7], CONDITIONS[seed as usize / 7]);
        let (trial, left) = with_changelog(trial(seed), "l", &mut rng);
        let (trial, right) = with_changelog(trial, "r", &mut rng);
        assert_eq!(trial.run(&query(kind, on), seed).rows(), model(kind, &left, &right, test), "seed {seed}");
    }
}

const BOUNDS: [On; 3] = [
    (
        "l.k = r.k AND r.ts BETWEEN l.ts - INTERVAL '0.004' SECOND AND l.ts + INTERVAL '0.009' SECOND",
        |l, r| equal(l[0], r[0]) && (-4..=9).contains(&(r[2].unwrap() - l[2].unwrap())),
    ),
    (
        "l.v < r.v AND r.ts > l.ts + INTERVAL '0.003' SECOND AND r.ts - INTERVAL '0.008' SECOND < l.ts",
        |l, r| below(l[1], r[1]) && (4..8).contains(&(r[2].unwrap() - l[2].unwrap())),
    ),
    ("l.ts = r.ts", |l, r| l[2] == r[2]),
];

#[test]
fn interval_joins_only_append_and_lose_only_late_rows() {
    for seed in 0..21 {
        let (mut rng, kind, (on, test)) =
            (StdRng::seed_from_u64(seed), KINDS[seed as usize % 7], BOUNDS[seed as usize / 7]);
        let [left, right] = [30, 40].map(|count| events(&mut rng, count, DELAY + 5));
        let trial = trial(seed)
            .table_with_watermark("l", integer_batch(NAMES, &left), DELAY as i32)
            .table_with_watermark("r", integer_batch(NAMES, &right), DELAY as i32);
        let (answer, left, right) = (trial.run(&query(kind, on), seed), on_time(&left), on_time(&right));
        assert_eq!(answer.rows(), model(kind, &left, &right, test), "seed {seed}");
        assert_eq!(answer.late_rows as usize, 70 - left.len() - right.len(), "seed {seed}");
        assert!(answer.only_appends(), "seed {seed}");
    }
}

#[test]
fn a_deadline_may_be_any_time_of_the_row() {
    for seed in 0..6 {
        let mut rng = StdRng::seed_from_u64(seed);
        let [left, right] = [30, 40].map(|count| events(&mut rng, count, DELAY));
        let trial = trial(seed)
            .table_with_watermark("a", integer_batch(NAMES, &left), DELAY as i32)
            .table_with_watermark("r", integer_batch(NAMES, &right), DELAY as i32);
        let sql = "WITH l AS (SELECT *, CASE WHEN v > 2 THEN ts + INTERVAL '0.03' SECOND WHEN v > 0 THEN ts END AS expires FROM a)
                   SELECT l.k, l.v, l.ts, r.k AS a, r.v AS b, r.ts AS c FROM l LEFT JOIN r ON l.k = r.k AND r.ts BETWEEN l.ts AND l.expires";
        let on = |l: &Event, r: &Event| {
            let longest = [-1, 0, 0, 30, 30][l[1].unwrap_or(0) as usize];
            equal(l[0], r[0]) && (0..=longest).contains(&(r[2].unwrap() - l[2].unwrap()))
        };
        let answer = trial.run(sql, seed);
        assert_eq!(answer.rows(), model("LEFT", &left, &right, on), "seed {seed}");
        assert!(answer.only_appends());
    }
}

#[test]
fn no_pair_is_late_for_a_window_after_an_interval_join() {
    for seed in 0..6 {
        let (mut rng, (on, test)) = (StdRng::seed_from_u64(seed), BOUNDS[0]);
        let [left, right] = [40, 40].map(|count| events(&mut rng, count, DELAY));
        let trial = trial(seed)
            .table_with_watermark("l", integer_batch(NAMES, &left), DELAY as i32)
            .table_with_watermark("r", integer_batch(NAMES, &right), DELAY as i32);
        let sql = format!(
            "WITH pairs AS (SELECT {}.ts FROM l JOIN r ON {on})
             SELECT COUNT(*) FROM TUMBLE(TABLE pairs, DESCRIPTOR(ts), INTERVAL '0.001' SECOND) GROUP BY window_start, window_end",
            ["l", "r"][seed as usize % 2]
        );
        let answer = trial.run(&sql, seed);
        let pairs: u64 = answer.rows().iter().map(|row| row[0].as_u64().unwrap()).sum();
        assert_eq!(
            (pairs as usize, answer.late_rows),
            (model("INNER", &left, &right, test).len(), 0),
            "seed {seed}"
        );
    }
}

#[test]
fn a_bounded_table_is_whole_before_the_first_probe() {
    for seed in 0..20 {
        let kind = ["INNER", "LEFT", "EXISTS", "NOT EXISTS", "MARK"][seed as usize % 5];
        let (mut rng, (on, test)) = (StdRng::seed_from_u64(seed), CONDITIONS[seed as usize / 5]);
        let left = events(&mut rng, 20, 20);
        let (trial, right) = with_changelog(
            trial(seed).table_with_watermark("l", integer_batch(NAMES, &left), 0),
            "r",
            &mut rng,
        );
        let answer = trial.run(&query(kind, on), seed);
        assert_eq!(answer.rows(), model(kind, &left, &right, test), "seed {seed}");
        assert!(answer.only_appends());
    }
}

#[test]
fn a_table_may_be_looked_up_in_itself() {
    for seed in 0..6 {
        let rows = events(&mut StdRng::seed_from_u64(seed), 20, 0);
        let sql =
            "SELECT * FROM t l LEFT JOIN t FOR SYSTEM_TIME AS OF PROCTIME() AS r ON l.k = r.k AND l.v < r.v";
        let answer = trial(seed).table("t", integer_batch(NAMES, &rows)).run(sql, seed);
        assert_eq!(answer.rows(), model("LEFT", &rows, &rows, CONDITIONS[1].1), "seed {seed}");
    }
}

#[test]
fn a_temporal_join_takes_the_version_in_force() {
    let sql = "WITH r AS (SELECT k, v, ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS n FROM q)
                          WHERE n = 1 AND v > 0)
               SELECT * FROM l LEFT JOIN r FOR SYSTEM_TIME AS OF l.ts ON l.k = r.k AND l.v <> r.v";
    for seed in 0..16 {
        let (mut rng, streaming) = (StdRng::seed_from_u64(seed), seed < 12);
        let [left, right] = [40, 30].map(|count| events(&mut rng, count, DELAY + 5));
        let trial = trial(seed)
            .table_with_watermark("l", integer_batch(NAMES, &left), DELAY as i32)
            .table_with_watermark("q", integer_batch(NAMES, &right), DELAY as i32);
        let trial = trial.set("execution.runtime-mode", if streaming { "streaming" } else { "batch" });
        let since: Vec<_> = right
            .iter()
            .zip(marks(&right))
            .map(|(r, mark)| r[2].max(Some(mark).filter(|_| streaming)))
            .collect();
        let joined = |l: &Event| {
            let known = right.iter().zip(&since).filter(|(r, since)| equal(l[0], r[0]) && **since <= l[2]);
            let version = known.map(|(r, _)| r).max_by_key(|r| r[2]);
            row(&[
                l,
                version.filter(|r| r[1] > Some(0) && l[1].is_some() && l[1] != r[1]).unwrap_or(&[None; 3]),
            ])
        };
        let kept = if streaming { on_time(&left) } else { left };
        assert_eq!(trial.run(sql, seed).rows(), sorted(kept.iter().map(joined).collect()), "seed {seed}");
    }
}

#[test]
fn not_in_is_unknown_where_a_null_might_match() {
    type Test = fn(&Event, &[Event]) -> bool;
    fn not_in<'a>(value: Option<i64>, mut list: impl Iterator<Item = &'a Event>) -> bool {
        list.all(|r| value.is_some() && r[1].is_some() && r[1] != value)
    }
    let tests: [(&str, Test); 5] = [
        ("v NOT IN (SELECT v FROM r)", |l, r| not_in(l[1], r.iter())),
        ("v NOT IN (SELECT v FROM r WHERE r.k = l.k)", |l, r| {
            not_in(l[1], r.iter().filter(|r| equal(r[0], l[0])))
        }),
        ("3 NOT IN (SELECT v FROM r WHERE r.k = l.k)", |l, r| {
            not_in(Some(3), r.iter().filter(|r| equal(r[0], l[0])))
        }),
        ("v NOT IN (SELECT v FROM r WHERE r.k < l.k)", |l, r| {
            not_in(l[1], r.iter().filter(|r| below(r[0], l[0])))
        }),
        ("k = 0 OR v NOT IN (SELECT v FROM r)", |l, r| l[0] == Some(0) || not_in(l[1], r.iter())),
    ];
    for seed in 0..30 {
        let (mut rng, (condition, test)) = (StdRng::seed_from_u64(seed), tests[seed as usize % 5]);
        let [left, mut right] = [20, seed as i64 / 5].map(|count| events(&mut rng, count, 0));
        right.iter_mut().skip(3).take(1).for_each(|r| r[1] = None);
        let trial =
            QueryHarness::new().set("execution.runtime-mode", ["batch", "streaming"][seed as usize % 2]);
        let trial = trial.table("l", integer_batch(NAMES, &left)).table("r", integer_batch(NAMES, &right));
        let expected = left.iter().filter(|l| test(l, &right)).map(|l| row(&[l])).collect();
        assert_eq!(
            trial.run(&format!("SELECT * FROM l WHERE {condition}"), seed).rows(),
            sorted(expected),
            "seed {seed}"
        );
    }
}

#[test]
fn set_operations_with_all_count_copies() {
    for seed in 0..8 {
        let (mut rng, intersects) = (StdRng::seed_from_u64(seed), seed < 4);
        let [left, right] = [30, 20].map(|count| events(&mut rng, count, 0));
        let trial =
            QueryHarness::new().set("execution.runtime-mode", ["batch", "streaming"][seed as usize % 2]);
        let trial = trial.table("l", integer_batch(NAMES, &left)).table("r", integer_batch(NAMES, &right));
        let mut others: Vec<_> = right.iter().map(|r| r[1]).collect();
        let mut has_twin =
            |l: &&Event| others.iter().position(|r| *r == l[1]).map(|at| others.remove(at)).is_some();
        let expected =
            left.iter().filter(|l| has_twin(l) == intersects).map(|l| vec![Value::from(l[1])]).collect();
        let sql = format!(
            "SELECT v FROM l {} ALL SELECT v FROM r",
            if intersects { "INTERSECT" } else { "EXCEPT" }
        );
        assert_eq!(trial.run(&sql, seed).rows(), sorted(expected), "seed {seed}");
    }
}

/// Runs a query ten rows at a time on a clock that moves a second for each, and returns the number of
/// its rows and the most state that it held.
fn paced(trial: QueryHarness, sql: &str) -> (usize, u64) {
    let trial = trial.set("parallelism.default", "1").set("sakia.micro-batch.max-rows", "10");
    let (settings, collected, control) = (trial.settings(), CommittedRows::default(), JobHandle::default());
    let mut driver =
        Driver::start(trial.plan(sql, &settings, &collected).unwrap(), &settings, 1, &control).unwrap();
    (1..).find(|second| driver.run_micro_batch(Millis(second * 1000)).unwrap() == MicroBatchOutcome::Done);
    driver.finish().unwrap();
    (collected.changes().len(), control.report().peak_state_bytes)
}

/// Row `n` has the key `n` and the time `n`.
fn counting(rows: i64) -> QueryHarness {
    let rows = integer_batch(NAMES, &(0..rows).map(|n| [Some(n), Some(n % 7), Some(n)]).collect::<Vec<_>>());
    QueryHarness::new().table_with_watermark("l", rows.clone(), 0).table_with_watermark("r", rows, 0)
}

#[test]
fn state_that_time_frees_does_not_grow_with_the_input() {
    for sql in [
        "SELECT * FROM l JOIN r ON l.k = r.k AND r.ts BETWEEN l.ts AND l.ts + INTERVAL '0.03' SECOND",
        "SELECT * FROM l JOIN (SELECT window_end, MAX(v) AS v FROM TUMBLE(TABLE r, DESCRIPTOR(ts), INTERVAL '0.03' SECOND)
           GROUP BY window_start, window_end) p ON l.v = p.v AND ts BETWEEN window_end - INTERVAL '0.03' SECOND AND window_end",
        "SELECT SUM(v) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '0.03' SECOND PRECEDING) FROM l",
        "SELECT SUM(v) OVER (PARTITION BY v ORDER BY ts), LAG(k, 3) OVER (PARTITION BY v ORDER BY ts) FROM l",
    ] {
        let [(few, small), (many, large)] = [300, 1500].map(|rows| paced(counting(rows), sql));
        assert!(many > 4 * few && small > 0 && large < small * 3 / 2, "{small} then {large} bytes: {sql}");
    }
}

#[test]
fn the_clock_frees_state_too() {
    // Each row's partner comes five seconds after it.
    let sql = "SELECT * FROM l JOIN r ON l.k + 50 = r.k";
    let within = |ttl| paced(counting(100).set("table.exec.state.ttl", ttl), sql).0;
    assert_eq!((within("6s"), within("4s")), (50, 0));
    let within = |seconds| {
        let sql = format!(
            "SELECT a.k FROM (SELECT k, PROCTIME() AS p FROM l) a JOIN (SELECT k, PROCTIME() AS p FROM r) b
             ON a.k + 50 = b.k AND b.p BETWEEN a.p AND a.p + INTERVAL '{seconds}' SECOND"
        );
        paced(counting(100), &sql).0
    };
    assert_eq!((within(5), within(4)), (50, 0));
}
