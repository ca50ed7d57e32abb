//! Holds every kind of window, and all that closes windows, to models that take one row at a time.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde_json::json;

use crate::test_harness::{JsonRow, QueryHarness, integer_batch, sorted};

/// A key, a value and a time.
type Event = [Option<i64>; 3];
/// The rows of each window, by its start and end, in arrival order.
type Contents = BTreeMap<(i64, i64), Vec<Event>>;

const SEEDS: u64 = 12;

/// Rows around 1970 that are mostly in order, with stragglers and silences.
fn events(rng: &mut StdRng) -> Vec<Event> {
    let mut now = -25;
    let event = |_| {
        now += if rng.random_bool(0.05) { 30 } else { rng.random_range(0..3) };
        let behind = if rng.random_bool(0.25) { rng.random_range(0..20) } else { 0 };
        [
            rng.random_bool(0.9).then(|| rng.random_range(0..3)),
            Some(rng.random_range(0..9)),
            Some(now - behind),
        ]
    };
    (0..70).map(event).collect()
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    /// A size, a slide and an offset.
    Hop(i64, i64, i64),
    Cumulate(i64, i64),
    Session(i64),
}

const FIXED: [Shape; 6] = [
    Shape::Hop(8, 8, 0),
    Shape::Hop(8, 8, -3),
    Shape::Hop(12, 4, 1),
    Shape::Hop(10, 4, 0),
    Shape::Hop(3, 5, 0),
    Shape::Cumulate(12, 3),
];

impl Shape {
    fn over(self, table: &str) -> String {
        let ms = |length: i64| format!("INTERVAL '{:.3}' SECOND", length as f64 / 1000.0);
        match self {
            Self::Hop(size, slide, offset) if size == slide => {
                format!("TUMBLE(TABLE {table}, DESCRIPTOR(ts), {}, {})", ms(size), ms(offset))
            }
            Self::Hop(size, slide, offset) => {
                format!("HOP(TABLE {table}, DESCRIPTOR(ts), {}, {}, {})", ms(slide), ms(size), ms(offset))
            }
            Self::Cumulate(size, step) => {
                format!("CUMULATE(TABLE {table}, DESCRIPTOR(ts), {}, {})", ms(step), ms(size))
            }
            Self::Session(gap) => {
                format!("SESSION(TABLE {table} PARTITION BY k, DESCRIPTOR(ts), {})", ms(gap))
            }
        }
    }

    /// What each window holds, and the number of late rows. Without a delay, no row is late.
    fn model(self, events: &[Event], delay: Option<i64>) -> (Contents, u64) {
        let (mut contents, mut sessions, mut late) =
            (Contents::new(), Vec::<(i64, i64, Vec<usize>)>::new(), 0);
        let mut watermark = i64::MIN;
        for (number, event) in events.iter().enumerate() {
            let time = event[2].unwrap();
            let is_open = |end: i64| end - 1 > watermark;
            let windows: Vec<(i64, i64)> = match self {
                Self::Hop(size, slide, offset) => (time - size + 1..=time)
                    .filter(|start| (start - offset) % slide == 0)
                    .map(|start| (start, start + size))
                    .collect(),
                Self::Cumulate(size, step) => {
                    let start = time.div_euclid(size) * size;
                    (time + 1..=start + size).filter(|end| end % step == 0).map(|end| (start, end)).collect()
                }
                Self::Session(gap) => {
                    let touches = |(start, end, rows): &mut (i64, i64, Vec<usize>)| {
                        events[rows[0]][0] == event[0]
                            && *start <= time + gap
                            && time <= *end
                            && is_open(*end)
                    };
                    let merge = |a: (i64, i64, Vec<usize>), b: (i64, i64, Vec<usize>)| {
                        (a.0.min(b.0), a.1.max(b.1), [a.2, b.2].concat())
                    };
                    let merged =
                        sessions.extract_if(.., touches).fold((time, time + gap, vec![number]), merge);
                    if is_open(merged.1) {
                        sessions.push(merged)
                    } else {
                        late += 1
                    }
                    Vec::new()
                }
            };
            late += u64::from(!windows.is_empty() && !windows.iter().any(|window| is_open(window.1)));
            windows
                .into_iter()
                .filter(|window| is_open(window.1))
                .for_each(|window| contents.entry(window).or_default().push(*event));
            watermark = delay.map_or(watermark, |delay| watermark.max(time - delay));
        }
        for (start, end, mut rows) in sessions {
            rows.sort_unstable();
            contents.entry((start, end)).or_default().extend(rows.iter().map(|row| events[*row]));
        }
        (contents, late)
    }
}

fn by_key(rows: &[Event]) -> BTreeMap<Option<i64>, Vec<i64>> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| values.entry(row[0]).or_default().push(row[1].unwrap()));
    values
}

/// Holds `sql`, with `{l}` and `{r}` for two windowed tables, to what `expect` gives for each window.
fn hold(shapes: &[Shape], sql: &str, expect: impl Fn((i64, i64), &[Event], &[Event]) -> Vec<JsonRow>) {
    for (seed, shape) in (0..SEEDS).zip(shapes.iter().cycle()) {
        let mut rng = StdRng::seed_from_u64(seed);
        let (left, right, delay) = (events(&mut rng), events(&mut rng), rng.random_range(0..6));
        let streaming = seed % 5 != 4;
        let trial = QueryHarness::new()
            .table_with_watermark("l", integer_batch(["k", "v", "ts"], &left), delay)
            .table_with_watermark("r", integer_batch(["k", "v", "ts"], &right), delay)
            .set("execution.runtime-mode", if streaming { "streaming" } else { "batch" })
            .set("sakia.memory-limit", if seed % 4 == 1 { "1" } else { "1GB" });
        let model = |events| shape.model(events, streaming.then_some(delay.into()));
        let ((left, late), (right, late_too)) =
            (model(&left), model(if sql.contains("{r}") { &right } else { &[] }));
        let windows: std::collections::BTreeSet<_> = left.keys().chain(right.keys()).collect();
        let rows = |side: &Contents, window| side.get(window).cloned().unwrap_or_default();
        let expected = windows
            .into_iter()
            .flat_map(|window| expect(*window, &rows(&left, window), &rows(&right, window)));
        let answer = trial.run(&sql.replace("{l}", &shape.over("l")).replace("{r}", &shape.over("r")), seed);
        assert_eq!(answer.rows(), sorted(expected.collect()), "seed {seed}, {shape:?}");
        assert_eq!(answer.late_rows, late + late_too, "seed {seed}, {shape:?}");
        assert!(answer.only_appends());
    }
}

fn row(values: serde_json::Value) -> JsonRow {
    values.as_array().unwrap().clone()
}

const SESSIONS: [Shape; 3] = [Shape::Session(1), Shape::Session(4), Shape::Session(9)];

fn totals((start, end): (i64, i64), rows: &[Event], _: &[Event]) -> Vec<JsonRow> {
    let total = |(key, values): (Option<i64>, Vec<i64>)| {
        let distinct = std::collections::BTreeSet::from_iter(&values).len();
        row(json!([key, start, end, end - 1, values.iter().sum::<i64>(), values.iter().max(), distinct]))
    };
    by_key(rows).into_iter().map(total).collect()
}

const TOTALS: &str = "SELECT k, window_start, window_end, window_time, SUM(v), MAX(v), COUNT(DISTINCT v)
                      FROM {l} GROUP BY k, window_start, window_end, window_time";

#[test]
fn aggregates_over_fixed_windows() {
    hold(&FIXED, TOTALS, totals);
}

#[test]
fn aggregates_over_sessions() {
    hold(&SESSIONS, TOTALS, totals);
}

#[test]
fn aggregates_that_read_bounds_or_arrival_order() {
    let sql = "SELECT window_start, MAX(window_end), FIRST_VALUE(v), LAST_VALUE(v) FROM {l} GROUP BY k, window_start, window_end";
    let shapes = [&FIXED[..], &SESSIONS].concat();
    hold(&shapes, sql, |(start, end), rows, _| {
        by_key(rows).values().map(|v| row(json!([start, end, v.first(), v.last()]))).collect()
    });
}

#[test]
fn aggregates_with_no_key_but_the_window() {
    let shapes = [&FIXED[..], &SESSIONS].concat();
    let sql = "SELECT window_end, COUNT(*) FROM {l} GROUP BY window_start, window_end";
    hold(&shapes, sql, |(_, end), rows, _| vec![row(json!([end, rows.len()]))]);
}

#[test]
fn full_joins_with_a_further_condition() {
    let sql = "SELECT COALESCE(l.window_start, r.window_start), l.k, l.v, r.v FROM (SELECT * FROM {l}) l FULL JOIN (SELECT * FROM {r}) r
               ON l.k = r.k AND l.v < r.v AND l.window_start = r.window_start AND l.window_end = r.window_end";
    hold(&[&FIXED[..], &SESSIONS].concat(), sql, |(start, _), left, right| {
        let matches = |l: &Event, r: &Event| l[0].is_some() && l[0] == r[0] && l[1] < r[1];
        let pairs = left
            .iter()
            .flat_map(|l| right.iter().filter(|r| matches(l, r)).map(|r| json!([start, l[0], l[1], r[1]])));
        let lone_left = left
            .iter()
            .filter(|l| !right.iter().any(|r| matches(l, r)))
            .map(|l| json!([start, l[0], l[1], null]));
        let lone_right = right
            .iter()
            .filter(|r| !left.iter().any(|l| matches(l, r)))
            .map(|r| json!([start, null, null, r[1]]));
        pairs.chain(lone_left).chain(lone_right).map(row).collect()
    });
}

#[test]
fn an_aggregate_over_a_full_join_on_the_window_alone() {
    let sql = "SELECT e, COUNT(*) FROM (
                 SELECT COALESCE(l.window_start, r.window_start) AS s, COALESCE(l.window_end, r.window_end) AS e
                 FROM (SELECT * FROM {l}) l FULL JOIN (SELECT * FROM {r}) r ON l.window_start = r.window_start AND l.window_end = r.window_end)
               GROUP BY s, e";
    hold(&FIXED, sql, |(_, end), left, right| {
        vec![row(json!([end, left.len().max(1) * right.len().max(1)]))]
    });
}

#[test]
fn top_n_gives_ties_to_the_first_to_arrive() {
    let sql = "SELECT window_end, k, ts, n FROM (
                 SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, k ORDER BY v DESC) AS n FROM {l}) WHERE n <= 2";
    hold(&FIXED, sql, |(_, end), rows, _| {
        let leaders = |key: Option<i64>| {
            let mut own: Vec<_> = rows.iter().filter(|row| row[0] == key).collect();
            own.sort_by_key(|row| std::cmp::Reverse(row[1]));
            own.into_iter().zip(1..=2).map(move |(leader, place)| row(json!([end, key, leader[2], place])))
        };
        by_key(rows).into_keys().flat_map(leaders).collect()
    });
}

#[test]
fn windows_over_windows_lose_nothing() {
    let sql = format!(
        "WITH small AS (SELECT window_time AS ts, k, COUNT(*) AS n FROM {} GROUP BY k, window_start, window_end, window_time)
         SELECT window_end, SUM(n) FROM {} GROUP BY window_start, window_end",
        Shape::Hop(4, 4, 0).over("l"),
        Shape::Hop(12, 12, 0).over("small")
    );
    for seed in 0..SEEDS {
        let events = events(&mut StdRng::seed_from_u64(seed));
        let (small, late) = Shape::Hop(4, 4, 0).model(&events, Some(2));
        let mut large = BTreeMap::<i64, usize>::new();
        small.iter().for_each(|((start, _), rows)| {
            *large.entry(start.div_euclid(12) * 12 + 12).or_default() += rows.len()
        });
        let answer = QueryHarness::new()
            .table_with_watermark("l", integer_batch(["k", "v", "ts"], &events), 2)
            .run(&sql, seed);
        assert_eq!(
            answer.rows(),
            sorted(large.into_iter().map(|total| row(json!(total))).collect()),
            "seed {seed}"
        );
        assert_eq!(answer.late_rows, late);
    }
}

#[test]
fn whole_inputs_larger_than_memory_give_the_same_answers() {
    let queries = [
        "SELECT k, v, COUNT(*), FIRST_VALUE(ts) FROM l GROUP BY k, v",
        "SELECT l.ts, r.ts FROM l FULL JOIN r ON l.k = r.k AND l.v = r.v",
        "SELECT * FROM (SELECT *, RANK() OVER (PARTITION BY k ORDER BY v) AS n FROM l) WHERE n <= 9",
        "SELECT COUNT(*) FROM l WHERE v NOT IN (SELECT k FROM r WHERE k IS NOT NULL)",
        "SELECT * FROM l ORDER BY v DESC, k",
    ];
    for (seed, sql) in (0..15).zip(queries.iter().cycle()) {
        let mut rng = StdRng::seed_from_u64(seed);
        let [left, right] = [(); 2].map(|()| integer_batch(["k", "v", "ts"], &events(&mut rng)));
        let trial =
            QueryHarness::new().table("l", left).table("r", right).set("execution.runtime-mode", "batch");
        let (roomy, cramped) =
            (trial.run(sql, seed), trial.set("sakia.memory-limit", "1").run(sql, seed + 100));
        assert!(roomy.spilled_bytes == 0 && cramped.spilled_bytes > 0, "{sql}");
        assert_eq!(cramped.rows(), roomy.rows(), "{sql}");
        assert!(!sql.contains("v DESC") || cramped.changes == roomy.changes);
    }
}
