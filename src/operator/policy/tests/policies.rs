//! Holds every combination of policies to the worked examples and to a row-at-a-time model, through a crash.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use object_store::memory::InMemory;
use rand::prelude::*;
use serde_json::{Value, json};

use super::model::ModelPolicy::{Count, Delta, Punctuation, Time};
use super::model::{ModelLimit, ModelPolicy, ModelSpec, PolicyEvent, PolicyModel};
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::test_harness::{CommittedRows, JsonRow, QueryHarness, integer_batch};
use crate::time::Millis;

/// The input has exactly this many rows for each second. Those that are not events are filtered out.
const ROWS_PER_SECOND: usize = 6;

/// `SELECT k, window_id, {columns} FROM the windows {group_by}`, and its model.
#[derive(Clone, Copy)]
struct FiringQuery {
    columns: &'static str,
    group_by: &'static str,
    /// The rows of `columns` for a firing with these values of `v`.
    model: fn(&[i64]) -> Vec<JsonRow>,
}

const ROWS_QUERY: FiringQuery = FiringQuery {
    columns: "v",
    group_by: "",
    model: |values| values.iter().map(|v| vec![json!(v)]).collect(),
};

const TWO_STACKS_QUERY: FiringQuery = FiringQuery {
    columns: "COUNT(*), SUM(v), MIN(v), MAX(v)",
    group_by: "GROUP BY k, window_id",
    model: |values| {
        let sum: i64 = values.iter().sum();
        vec![vec![json!(values.len()), json!(sum), json!(values.iter().min()), json!(values.iter().max())]]
    },
};

const SEGMENT_TREE_QUERY: FiringQuery = FiringQuery {
    columns: "LISTAGG(CAST(v AS STRING))",
    group_by: "GROUP BY window_id, k",
    model: |values| vec![vec![Value::from(values.iter().map(i64::to_string).collect::<Vec<_>>().join(","))]],
};

/// What a job over policy windows has emitted and rejected.
#[derive(Debug, PartialEq)]
struct PolicyOutput {
    /// For each key, the rows of each firing in the order of their `window_id`s.
    firings_by_key: BTreeMap<Option<i64>, Vec<Vec<JsonRow>>>,
    evicted_rows: u64,
}

/// The job's clock at a second of the test. The job does not start at a multiple of any period.
fn clock_at(second: i64) -> Millis {
    Millis(1_234_567 + second * 1000)
}

/// The events as rows of `k` and `v`, padded with null rows to [`ROWS_PER_SECOND`] for each second.
fn padded_input(events: &[PolicyEvent], last_second: i64) -> RecordBatch {
    let mut rows = Vec::new();
    for second in 0..=last_second {
        let end = rows.len() + ROWS_PER_SECOND;
        rows.extend(
            events.iter().filter(|event| event.second == second).map(|event| [event.key, Some(event.value)]),
        );
        rows.resize(end, [None; 2]);
    }
    integer_batch(["k", "v"], &rows)
}

/// Runs `query` on a clock that goes from 0 to `last_second`. Around halfway the job crashes, and resumes with
/// another parallelism and size of micro-batch.
fn run_with_crash(
    spec: ModelSpec,
    query: FiringQuery,
    events: &[PolicyEvent],
    last_second: i64,
    seed: u64,
) -> PolicyOutput {
    let harness = QueryHarness::new().table("t", padded_input(events, last_second));
    let windows = spec.sql("(SELECT * FROM t WHERE v IS NOT NULL)");
    let sql = format!("SELECT k, window_id, {} FROM {windows} {}", query.columns, query.group_by);
    let mut settings = harness.settings();
    settings.stores.register("memory://policy", Arc::new(InMemory::new()));
    settings.checkpoint_dir = Some("memory://policy/checkpoints".into());

    let mut rng = StdRng::seed_from_u64(seed);
    let committed = CommittedRows::default();
    let crash_second = rng.random_range(last_second / 3..last_second * 2 / 3);
    let mut evicted_rows = 0;
    for seconds in [0..crash_second, crash_second..last_second + 1] {
        let rows_per_micro_batch = *[1, 2, 3, ROWS_PER_SECOND].choose(&mut rng).unwrap();
        settings.parallelism = rng.random_range(1..=3);
        settings.micro_batch_max_rows = Some(rows_per_micro_batch);
        let plan = harness.plan(&sql, &settings, &committed).unwrap();
        let job = JobHandle::default();
        let mut driver = Driver::start(plan, &settings, 1, &job).unwrap();
        for second in seconds.clone() {
            for _ in 0..ROWS_PER_SECOND / rows_per_micro_batch {
                if driver.run_micro_batch(clock_at(second)).unwrap() == MicroBatchOutcome::Done {
                    driver.finish().unwrap();
                }
            }
            if second < last_second && (second + 1 == crash_second || rng.random_bool(0.2)) {
                driver.checkpoint().unwrap();
            }
        }
        evicted_rows += job.report().evicted_rows;
        if seconds.end == crash_second {
            // The crash loses this micro-batch.
            driver.run_micro_batch(clock_at(crash_second)).unwrap();
        }
    }
    PolicyOutput { firings_by_key: group_by_key_and_firing(&committed, &sql), evicted_rows }
}

/// Groups output rows that start with `k` and `window_id`, and checks that no two keys share a `window_id`.
fn group_by_key_and_firing(committed: &CommittedRows, sql: &str) -> BTreeMap<Option<i64>, Vec<Vec<JsonRow>>> {
    let mut firings: BTreeMap<(Option<i64>, i64), Vec<JsonRow>> = BTreeMap::new();
    for change in committed.changes() {
        assert!(change.is_addition);
        let row = change.row;
        let key = row[0].as_i64();
        let window_id = row[1].as_i64().unwrap();
        firings.entry((key, window_id)).or_default().push(row[2..].to_vec());
    }
    let window_ids: HashSet<_> = firings.keys().map(|(_, window_id)| window_id).collect();
    assert_eq!(window_ids.len(), firings.len(), "{sql}");
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for ((key, _), rows) in firings {
        by_key.entry(key).or_default().push(rows);
    }
    by_key
}

/// The values of each firing of `events`, written as `[1,2] [4]`.
fn describe_firings(spec: ModelSpec, events: &[PolicyEvent]) -> String {
    let firings = run_with_crash(spec, ROWS_QUERY, events, 15, 1).firings_by_key.into_values().flatten();
    firings.map(|rows| json!(rows.concat()).to_string()).collect::<Vec<_>>().join(" ")
}

/// Each event arrives at the second of its value.
fn example_events() -> [PolicyEvent; 7] {
    [1, 2, 4, 7, 8, 11, 13].map(|value| PolicyEvent { key: None, value, second: value })
}

#[test]
fn tumbling_examples() {
    let firings = |size, partial| describe_firings(ModelSpec::new(size, None, partial), &example_events());
    for size in [Count(3), Delta(4)] {
        assert_eq!(firings(size, false), "[1,2,4] [7,8,11]");
        assert_eq!(firings(size, true), "[1,2,4] [7,8,11] [13]");
    }
    assert_eq!(firings(Time(5.0), false), "[1,2,4] [7,8] [11,13]");
    assert_eq!(firings(Punctuation, true), "[1,2,4] [8,11,13]");
}

#[test]
fn sliding_examples() {
    // Each size has its firings under each of the triggers. A star marks a firing before the window is full.
    let triggers = [Count(2), Delta(2), Time(5.0)];
    let table = [
        (Count(3), ["*[1,2] [2,4,7] [7,8,11]", "*[1,2] [1,2,4] [4,7,8]", "[1,2,4] [4,7,8] [8,11,13]"]),
        (Delta(4), ["*[1,2] [4,7] [7,8,11]", "*[1,2] *[1,2,4] [4,7,8]", "*[1,2,4] [4,7,8] [11,13]"]),
        (Time(4.5), ["[1,2] [4,7] [7,8,11]", "[1,2] [4] [7,8]", "[1,2,4] [7,8] [11,13]"]),
    ];
    for (size, firings_by_trigger) in table {
        for (every, all_firings) in triggers.into_iter().zip(firings_by_trigger) {
            let firings =
                |partial| describe_firings(ModelSpec::new(size, Some(every), partial), &example_events());
            let full_firings: Vec<_> =
                all_firings.split(' ').filter(|firing| !firing.starts_with('*')).collect();
            assert_eq!(firings(true), all_firings.replace('*', ""), "{size:?} every {every:?}");
            assert_eq!(firings(false), full_firings.join(" "), "{size:?} every {every:?}");
        }
    }
}

#[test]
fn partition_eviction_examples() {
    // A value's tens digit is its key.
    let firings = |size, limit, values: &[i64]| {
        let events: Vec<_> =
            values.iter().map(|&value| PolicyEvent { key: Some(value / 10), value, second: 0 }).collect();
        describe_firings(
            ModelSpec { limit: Some(limit), ..ModelSpec::new(Count(size), None, false) },
            &events,
        )
    };
    assert_eq!(firings(3, ModelLimit::Partitions(2), &[11, 21, 12, 31, 13]), "[11,12,13]");
    assert_eq!(firings(2, ModelLimit::Tuples(2), &[11, 21, 12]), "[11,12]");
    assert_eq!(firings(3, ModelLimit::Tuples(2), &[11, 12, 13]), "");
}

/// Events with two hot keys, one of them null, and other keys that come and go. Values are out of order.
fn random_events(last_second: i64, rng: &mut StdRng) -> Vec<PolicyEvent> {
    let mut events = Vec::new();
    for second in 0..=last_second {
        for _ in 0..rng.random_range(0..=ROWS_PER_SECOND) {
            let passing_key = second / 4 + rng.random_range(0..4);
            let key = match rng.random_range(0..4_usize) {
                0 => None,
                1 => Some(-1),
                _ => Some(passing_key),
            };
            events.push(PolicyEvent { key, value: second * 2 + rng.random_range(-6..6), second });
        }
    }
    events
}

/// Holds a pair of policies to the model, with and without each limit, for each kind of output.
fn check_against_model(size: ModelPolicy, every: Option<ModelPolicy>, seed: u64) {
    const LAST_SECOND: i64 = 30;
    let mut rng = StdRng::seed_from_u64(seed);
    let mut firing_count = 0;
    for limit in
        [None, Some(ModelLimit::Age(3)), Some(ModelLimit::Partitions(4)), Some(ModelLimit::Tuples(7))]
    {
        for query in [ROWS_QUERY, TWO_STACKS_QUERY, SEGMENT_TREE_QUERY] {
            let emit_evicted = limit.is_some() && every.is_none() && rng.random();
            let spec = ModelSpec { limit, emit_evicted, ..ModelSpec::new(size, every, rng.random()) };
            let events = random_events(LAST_SECOND, &mut rng);
            let model = PolicyModel::run(spec, &events, LAST_SECOND);
            let mut expected =
                PolicyOutput { firings_by_key: BTreeMap::new(), evicted_rows: model.evicted_rows };
            for (key, firings) in model.firings {
                firing_count += firings.len();
                expected
                    .firings_by_key
                    .insert(key, firings.iter().map(|values| (query.model)(values)).collect());
            }
            let output = run_with_crash(spec, query, &events, LAST_SECOND, rng.random());
            assert_eq!(output, expected, "{spec:?} {}", query.columns);
        }
    }
    assert!(firing_count > 50);
}

/// Defines one test for each line of `name: size, every, seed;`.
macro_rules! model_tests {
    ($($name:ident: $size:expr, $every:expr, $seed:expr;)*) => {$(
        #[test]
        fn $name() {
            check_against_model($size, $every, $seed);
        }
    )*};
}

model_tests! {
    tumbling_by_count: Count(3), None, 1085;
    tumbling_by_delta: Delta(5), None, 1056;
    tumbling_by_time: Time(4.0), None, 1058;
    tumbling_by_punctuation: Punctuation, None, 1042;
    sliding_count_at_each_row: Count(5), Some(Count(1)), 1823;
    sliding_count_every_count: Count(3), Some(Count(2)), 1822;
    sliding_count_every_delta: Count(4), Some(Delta(2)), 1792;
    sliding_count_every_time: Count(4), Some(Time(2.0)), 1795;
    sliding_delta_at_each_row: Delta(9), Some(Count(1)), 1796;
    sliding_delta_every_count: Delta(6), Some(Count(2)), 1794;
    sliding_delta_every_delta: Delta(8), Some(Delta(2)), 1765;
    sliding_delta_every_time: Delta(6), Some(Time(2.0)), 1766;
    sliding_time_every_count: Time(2.0), Some(Count(2)), 1793;
    sliding_time_every_delta: Time(4.5), Some(Delta(2)), 1769;
    sliding_time_every_time: Time(3.0), Some(Time(2.0)), 1766;
}
