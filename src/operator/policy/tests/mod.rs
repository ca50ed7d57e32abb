//! Policy windows against their worked examples and a row-at-a-time model.

mod aggregates;
mod model;
mod sizes;
mod state;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use object_store::memory::InMemory;
use rand::prelude::*;
use serde_json::{Value, json};

use self::model::Policy::{Count, Delta, Marker, Time};
use self::model::{Event, Limit, Model, Policy, Spec};
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::test_harness::{CommittedRows, JsonRow, QueryHarness, integer_batch};
use crate::time::Millis;

/// Each second is filled up to this many rows with ones that are filtered out.
const ROWS_A_SECOND: usize = 6;

type ByKey<T> = BTreeMap<Option<i64>, Vec<T>>;

/// Runs `SELECT k, window_id, {columns}` on a clock that goes from 0 to `last`. Halfway it crashes, and
/// resumes with another parallelism and size of micro-batch. Returns each key's firings in the order of
/// their ids, and the number of evicted rows.
fn run(
    spec: Spec,
    (columns, group_by): (&str, &str),
    events: &[Event],
    last: i64,
    seed: u64,
) -> (ByKey<Vec<JsonRow>>, u64) {
    let second = |second| {
        let own = events.iter().filter(move |event| event.second == second);
        own.map(|event| [event.k, Some(event.v)]).chain([[None; 2]; ROWS_A_SECOND]).take(ROWS_A_SECOND)
    };
    let trial = QueryHarness::new()
        .table("t", integer_batch(["k", "v"], &(0..=last).flat_map(second).collect::<Vec<_>>()));
    let windows = spec.sql("(SELECT * FROM t WHERE v IS NOT NULL)");
    let sql = format!("SELECT k, window_id, {columns} FROM {windows} {group_by}");

    let (mut rng, mut settings, collected) =
        (StdRng::seed_from_u64(seed), trial.settings(), CommittedRows::default());
    settings.stores.register("memory://policy", Arc::new(InMemory::new()));
    settings.checkpoint_dir = Some("memory://policy/checkpoints".into());
    let (resumed, mut evicted_rows) = (rng.random_range(last / 3..last * 2 / 3), 0);
    for seconds in [0..resumed, resumed..last + 1] {
        let rows = *[1, 2, 3, ROWS_A_SECOND].choose(&mut rng).unwrap();
        (settings.parallelism, settings.max_rows) = (rng.random_range(1..=3), Some(rows));
        let (plan, control) = (trial.plan(&sql, &settings, &collected).unwrap(), JobHandle::default());
        let mut driver = Driver::start(plan, &settings, 1, &control).unwrap();
        for second in seconds.clone() {
            for _ in 0..ROWS_A_SECOND / rows {
                // The job does not start at a multiple of any period.
                if driver.run_micro_batch(Millis(1_234_567 + second * 1000)).unwrap()
                    == MicroBatchOutcome::Done
                {
                    driver.finish().unwrap();
                }
            }
            if second < last && (second + 1 == resumed || rng.random_bool(0.2)) {
                driver.checkpoint().unwrap();
            }
        }
        evicted_rows += control.report().evicted_rows;
        if seconds.end == resumed {
            driver.run_micro_batch(Millis(1_234_567 + resumed * 1000)).unwrap();
        }
    }

    let mut firings: BTreeMap<(Option<i64>, i64), Vec<JsonRow>> = BTreeMap::new();
    for (adds, row) in collected.changes() {
        assert!(adds);
        firings.entry((row[0].as_i64(), row[1].as_i64().unwrap())).or_default().push(row[2..].to_vec());
    }
    assert_eq!(firings.keys().map(|(_, id)| id).collect::<HashSet<_>>().len(), firings.len(), "{sql}");
    let mut by_key = ByKey::new();
    firings.into_iter().for_each(|((k, _), rows)| by_key.entry(k).or_default().push(rows));
    (by_key, evicted_rows)
}

/// The windows of `events`, written as `[1,2] [4]`.
fn windows(spec: Spec, events: &[Event]) -> String {
    let firings = run(spec, ("v", ""), events, 15, 1).0.into_values().flatten();
    firings.map(|rows| json!(rows.concat()).to_string()).collect::<Vec<_>>().join(" ")
}

fn example() -> [Event; 7] {
    [1, 2, 4, 7, 8, 11, 13].map(|v| Event { k: None, v, second: v })
}

#[test]
fn tumbling_examples() {
    let tumbling = |size, partial| windows(Spec::new(size, None, partial), &example());
    for size in [Count(3), Delta(4)] {
        assert_eq!(tumbling(size, false), "[1,2,4] [7,8,11]");
        assert_eq!(tumbling(size, true), "[1,2,4] [7,8,11] [13]");
    }
    assert_eq!(tumbling(Time(5.0), false), "[1,2,4] [7,8] [11,13]");
    assert_eq!(tumbling(Marker, true), "[1,2,4] [8,11,13]");
}

#[test]
fn sliding_examples() {
    // A star marks a firing before the window is full.
    let table = [
        (Count(3), ["*[1,2] [2,4,7] [7,8,11]", "*[1,2] [1,2,4] [4,7,8]", "[1,2,4] [4,7,8] [8,11,13]"]),
        (Delta(4), ["*[1,2] [4,7] [7,8,11]", "*[1,2] *[1,2,4] [4,7,8]", "*[1,2,4] [4,7,8] [11,13]"]),
        (Time(4.5), ["[1,2] [4,7] [7,8,11]", "[1,2] [4] [7,8]", "[1,2,4] [7,8] [11,13]"]),
    ];
    for (size, row) in table {
        for (every, all) in [Count(2), Delta(2), Time(5.0)].into_iter().zip(row) {
            let sliding = |partial| windows(Spec::new(size, Some(every), partial), &example());
            let full: Vec<_> = all.split(' ').filter(|window| !window.starts_with('*')).collect();
            assert_eq!(sliding(true), all.replace('*', ""), "{size:?} every {every:?}");
            assert_eq!(sliding(false), full.join(" "), "{size:?} every {every:?}");
        }
    }
}

#[test]
fn partition_eviction_examples() {
    // The tens are the key.
    let limited = |size, limit, values: &[i64]| {
        let events: Vec<_> = values.iter().map(|v| Event { k: Some(v / 10), v: *v, second: 0 }).collect();
        windows(Spec { limit: Some(limit), ..Spec::new(Count(size), None, false) }, &events)
    };
    assert_eq!(limited(3, Limit::Partitions(2), &[11, 21, 12, 31, 13]), "[11,12,13]");
    assert_eq!(limited(2, Limit::Tuples(2), &[11, 21, 12]), "[11,12]");
    assert_eq!(limited(3, Limit::Tuples(2), &[11, 12, 13]), "");
}

/// Holds a policy to the model with and without each limit, for rows and for both kinds of aggregation.
fn holds_to_the_model(size: Policy, every: Option<Policy>) {
    type Expected = fn(&[i64]) -> Vec<JsonRow>;
    let queries: [((&str, &str), Expected); 3] = [
        (("v", ""), |values| values.iter().map(|v| vec![json!(v)]).collect()),
        (("COUNT(*), SUM(v), MIN(v), MAX(v)", "GROUP BY k, window_id"), |values| {
            let (sum, least, most) = (values.iter().sum::<i64>(), values.iter().min(), values.iter().max());
            vec![vec![json!(values.len()), json!(sum), json!(least), json!(most)]]
        }),
        (("LISTAGG(CAST(v AS STRING))", "GROUP BY window_id, k"), |values| {
            vec![vec![Value::from(values.iter().map(i64::to_string).collect::<Vec<_>>().join(","))]]
        }),
    ];
    let limits = [None, Some(Limit::Age(3)), Some(Limit::Partitions(4)), Some(Limit::Tuples(7))];
    let mut rng = StdRng::seed_from_u64(format!("{size:?} {every:?}").bytes().map(u64::from).sum());
    let mut firings = 0;
    for (limit, (query, expected)) in limits.into_iter().flat_map(|limit| queries.map(|query| (limit, query)))
    {
        let emit_evicted = limit.is_some() && every.is_none() && rng.random();
        let spec = Spec { limit, emit_evicted, ..Spec::new(size, every, rng.random()) };
        let mut events = Vec::new();
        for second in 0..=30 {
            for _ in 0..rng.random_range(0..=ROWS_A_SECOND) {
                // Two hot keys, one of them null, and others that come and go. Values are out of order.
                let k = [None, Some(-1), Some(second / 4 + rng.random_range(0..4))]
                    [rng.random_range(0..4).min(2)];
                events.push(Event { k, v: second * 2 + rng.random_range(-6..6), second });
            }
        }
        let model = Model::run(spec, &events, 30);
        let rows = |(k, firings): (&Option<i64>, &Vec<Vec<i64>>)| {
            (*k, firings.iter().map(|values| expected(values)).collect())
        };
        let wanted = (model.firings.iter().map(rows).collect(), model.evicted_rows);
        assert_eq!(run(spec, query, &events, 30, rng.random()), wanted, "{spec:?} {query:?}");
        firings += model.firings.values().map(Vec::len).sum::<usize>();
    }
    assert!(firings > 50);
}

macro_rules! policies {
    ($($name:ident: $size:expr, $every:expr;)*) => {$(
        #[test]
        fn $name() {
            holds_to_the_model($size, $every);
        }
    )*};
}

policies! {
    tumbling_by_count: Count(3), None;
    tumbling_by_delta: Delta(5), None;
    tumbling_by_time: Time(4.0), None;
    tumbling_by_punctuation: Marker, None;
    sliding_count_at_each_row: Count(5), Some(Count(1));
    sliding_count_every_count: Count(3), Some(Count(2));
    sliding_count_every_delta: Count(4), Some(Delta(2));
    sliding_count_every_time: Count(4), Some(Time(2.0));
    sliding_delta_at_each_row: Delta(9), Some(Count(1));
    sliding_delta_every_count: Delta(6), Some(Count(2));
    sliding_delta_every_delta: Delta(8), Some(Delta(2));
    sliding_delta_every_time: Delta(6), Some(Time(2.0));
    sliding_time_every_count: Time(2.0), Some(Count(2));
    sliding_time_every_delta: Time(4.5), Some(Delta(2));
    sliding_time_every_time: Time(3.0), Some(Time(2.0));
}
