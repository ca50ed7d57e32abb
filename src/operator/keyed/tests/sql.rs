//! Tests of updating aggregates, Top-N and deduplication through SQL.

use std::collections::{BTreeMap, HashSet};

use arrow::array::RecordBatch;
use rand::prelude::*;
use serde_json::json;

use super::random_changelog::RandomChangelog;
use crate::chunk::RowKind::{Delete, Insert};
use crate::operator::aggregate::distinct::MAX_DISTINCT_CALLS;
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::test_harness::{CommittedRows, JsonRow, QueryHarness, integer_batch, sorted_rows};
use crate::time::Millis;

/// A memory limit that makes all state spill, and one that makes none.
const MEMORY_LIMITS: [&str; 2] = ["1", "1GB"];

/// The changes that a query emits, as `+[…]` and `-[…]`, when each micro-batch has `rows_per_micro_batch` rows and
/// comes 10 ms after the previous one.
fn emitted_changes(harness: QueryHarness, sql: &str, rows_per_micro_batch: usize) -> Vec<String> {
    let harness = harness.set("parallelism.default", "1");
    let mut settings = harness.settings();
    settings.micro_batch_max_rows = Some(rows_per_micro_batch);
    let committed = CommittedRows::default();
    let plan = harness.plan(sql, &settings, &committed).unwrap();
    let mut driver = Driver::start(plan, &settings, 1, &JobHandle::default()).unwrap();
    let mut now = 10;
    while driver.run_micro_batch(Millis(now)).unwrap() != MicroBatchOutcome::Done {
        now += 10;
    }
    driver.finish().unwrap();
    let mut descriptions = Vec::new();
    for change in committed.changes() {
        let sign = if change.is_addition { '+' } else { '-' };
        descriptions.push(format!("{sign}{}", json!(change.row)));
    }
    descriptions
}

/// A batch with the columns `k` and `v`.
pub fn key_value_batch(rows: &[[i64; 2]]) -> RecordBatch {
    integer_batch(["k", "v"], &rows.iter().map(|row| row.map(Some)).collect::<Vec<_>>())
}

#[test]
fn a_micro_batch_updates_a_group_once_and_only_if_its_result_changes() {
    let harness =
        QueryHarness::new().table("t", key_value_batch(&[[1, 1], [1, 5], [2, 3], [1, 6], [1, 7], [2, 2]]));
    let changes = emitted_changes(harness, "SELECT k, MAX(v) FROM t GROUP BY k", 3);
    assert_eq!(changes, ["+[1,5]", "+[2,3]", "-[1,5]", "+[1,7]"]);
}

#[test]
fn a_top_row_that_moves_is_emitted_again_only_if_the_query_reads_its_rank() {
    let harness = QueryHarness::new().table("t", key_value_batch(&[[1, 1], [1, 2], [1, 3]]));
    let top = "FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC) AS n FROM t) WHERE n <= 2";
    let without_rank = emitted_changes(harness.clone(), &format!("SELECT v {top}"), 1);
    assert_eq!(without_rank, ["+[1]", "+[2]", "-[1]", "+[3]"]);
    let with_rank = emitted_changes(harness, &format!("SELECT n, v {top}"), 2);
    assert_eq!(with_rank, ["+[1,2]", "+[2,1]", "-[1,2]", "+[1,3]", "-[2,1]", "+[2,2]"]);
}

#[test]
fn a_key_starts_again_after_its_ttl_has_passed() {
    let rows = key_value_batch(&[[1, 1], [2, 1], [1, 1], [3, 1], [1, 2], [2, 1]]);
    let harness = QueryHarness::new().set("table.exec.state.ttl", "25 ms").table("t", rows);
    let counts = emitted_changes(harness.clone(), "SELECT k, COUNT(*) FROM t WHERE k < 3 GROUP BY k", 1);
    assert_eq!(counts, ["+[1,1]", "+[2,1]", "-[1,1]", "+[1,2]", "-[1,2]", "+[1,3]", "+[2,1]"]);
    assert_eq!(emitted_changes(harness, "SELECT DISTINCT k FROM t", 1), ["+[1]", "+[2]", "+[3]", "+[2]"]);
}

#[test]
fn an_aggregate_with_no_key_always_has_its_row() {
    let sql = "SELECT COUNT(*), COUNT(DISTINCT v), SUM(v), MIN(v) FROM t";
    for seed in 0..3 {
        let emptied =
            QueryHarness::new().changelog("t", key_value_batch(&[[1, 1], [1, 1]]), vec![Insert, Delete]);
        let empty = QueryHarness::new().table("t", key_value_batch(&[]));
        for harness in [emptied, empty] {
            assert_eq!(json!(harness.run(sql, seed).rows()), json!([[0, 0, null, null]]));
        }
    }
}

#[test]
fn distinct_calls_of_one_argument_each_count_the_values_that_pass_their_filter() {
    // There are more calls than one step can share.
    let bounds = -4..MAX_DISTINCT_CALLS as i64 - 2;
    let calls: String =
        bounds.clone().map(|bound| format!(", COUNT(DISTINCT b) FILTER (WHERE c > {bound})")).collect();
    let sql = format!("SELECT a, SUM(DISTINCT b), COUNT(*){calls} FROM t GROUP BY a");
    for seed in 0..8 {
        let input = RandomChangelog::new(&mut StdRng::seed_from_u64(seed), 60, 0.0);
        let keys: HashSet<Option<i64>> = input.rows.iter().map(|[a, _, _]| *a).collect();
        let mut expected = Vec::new();
        for key in keys {
            let group: Vec<_> = input.rows.iter().filter(|[a, _, _]| *a == key).collect();
            let distinct_values: HashSet<i64> = group.iter().filter_map(|[_, b, _]| *b).collect();
            let sum = distinct_values.into_iter().reduce(|sum, value| sum + value);
            let mut result = vec![json!(key), json!(sum), json!(group.len())];
            for bound in bounds.clone() {
                let passing = group.iter().filter(|[_, _, c]| *c > Some(bound));
                result.push(json!(passing.filter_map(|[_, b, _]| *b).collect::<HashSet<_>>().len()));
            }
            expected.push(result);
        }
        let harness = QueryHarness::new()
            .set("execution.runtime-mode", ["streaming", "batch"][seed as usize % 2])
            .set("sakia.memory-limit", MEMORY_LIMITS[seed as usize / 2 % 2])
            .table("t", input.batch());
        assert_eq!(harness.run(&sql, seed).rows(), sorted_rows(expected), "seed {seed}");
    }
}

#[test]
fn aggregates_in_arrival_order_forget_the_earliest_copy_of_a_deleted_row() {
    let sql = "SELECT a, FIRST_VALUE(b), LAST_VALUE(b), LISTAGG(CAST(b AS STRING), ' '), \
               LISTAGG(DISTINCT CAST(b AS STRING)) FROM t GROUP BY a";
    for seed in 0..8 {
        let mut input = RandomChangelog::new(&mut StdRng::seed_from_u64(seed), 60, 0.35);
        // Without `c`, more rows are copies of each other.
        for [_, _, c] in &mut input.rows {
            *c = None;
        }
        let mut groups: BTreeMap<_, Vec<Option<i64>>> = BTreeMap::new();
        for ([a, b, _], kind) in input.rows.iter().zip(&input.row_kinds) {
            let group = groups.entry(a).or_default();
            if kind.is_addition() {
                group.push(*b);
            } else {
                group.remove(group.iter().position(|value| value == b).unwrap());
            }
        }

        let mut expected = Vec::new();
        for (key, group) in groups.into_iter().filter(|(_, group)| !group.is_empty()) {
            let values: Vec<i64> = group.into_iter().flatten().collect();
            let strings = values.iter().map(i64::to_string);
            let all = strings.clone().reduce(|list, next| list + " " + &next);
            let mut seen = HashSet::new();
            let distinct =
                strings.filter(|string| seen.insert(string.clone())).reduce(|list, next| list + "," + &next);
            expected.push(vec![
                json!(key),
                json!(values.first()),
                json!(values.last()),
                json!(all),
                json!(distinct),
            ]);
        }
        let mode = if seed % 4 == 0 { "batch" } else { "streaming" };
        let harness = QueryHarness::new().set("execution.runtime-mode", mode).changelog(
            "t",
            input.batch(),
            input.row_kinds.clone(),
        );
        assert_eq!(harness.run(sql, seed).rows(), sorted_rows(expected), "seed {seed}");
    }
}

/// A row of the table in the test of deduplication.
#[derive(Clone, Copy)]
struct TimedRow {
    key: i64,
    id: i64,
    time: i64,
}

fn ids(rows: &[TimedRow]) -> Vec<JsonRow> {
    rows.iter().map(|row| vec![json!(row.id)]).collect()
}

/// The ids of the rows that sort first within their keys.
fn first_of_each_key<K: Ord>(rows: &[TimedRow], sort_key: impl Fn(&TimedRow) -> K) -> Vec<JsonRow> {
    let mut rows = rows.to_vec();
    rows.sort_by_key(|row| (row.key, sort_key(row)));
    rows.dedup_by_key(|row| row.key);
    sorted_rows(ids(&rows))
}

#[test]
fn deduplication_and_order_by_event_time_follow_each_rows_watermark() {
    const DELAY: i32 = 2;
    for seed in 0..6 {
        let mut rng = StdRng::seed_from_u64(seed);
        let rows: Vec<TimedRow> = (0..60)
            .map(|id| TimedRow { key: rng.random_range(0..15), id, time: id / 2 + rng.random_range(0..6) })
            .collect();
        let mut watermark = i64::MIN;
        let mut on_time = rows.clone();
        on_time.retain(|row| {
            watermark = watermark.max(row.time - i64::from(DELAY));
            row.time >= watermark
        });
        let late_count = (rows.len() - on_time.len()) as u64;
        assert!(late_count > 0);

        let values: Vec<_> = rows.iter().map(|row| [row.key, row.id, row.time].map(Some)).collect();
        let harness = QueryHarness::new()
            .table_with_watermark("t", integer_batch(["k", "id", "ts"], &values), DELAY)
            .set("sakia.memory-limit", MEMORY_LIMITS[seed as usize % 2]);
        let deduplicate = |order: &str| {
            let ranked = format!("SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY {order}) AS n FROM t");
            harness.run(&format!("SELECT id FROM ({ranked}) WHERE n = 1"), seed)
        };

        let earliest = deduplicate("ts");
        assert!(earliest.only_appends());
        assert_eq!(earliest.late_rows, late_count);
        assert_eq!(earliest.rows(), first_of_each_key(&on_time, |row| (row.time, row.id)));
        assert_eq!(deduplicate("ts DESC").rows(), first_of_each_key(&rows, |row| (-row.time, -row.id)));
        let first_to_arrive = deduplicate("PROCTIME()");
        assert!(first_to_arrive.only_appends());
        assert_eq!(first_to_arrive.rows(), first_of_each_key(&rows, |row| row.id));
        assert_eq!(deduplicate("PROCTIME() DESC").rows(), first_of_each_key(&rows, |row| -row.id));

        on_time.sort_by_key(|row| (row.time, -row.key));
        let in_order = harness.run("SELECT id FROM t ORDER BY ts, k DESC", seed);
        assert_eq!(in_order.late_rows, late_count);
        assert!(in_order.only_appends());
        let emitted_rows: Vec<JsonRow> = in_order.changes.into_iter().map(|change| change.row).collect();
        assert_eq!(emitted_rows, ids(&on_time));
    }
}
