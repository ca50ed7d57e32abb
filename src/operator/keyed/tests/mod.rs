//! Holds the updating operators to simple models, and checks which changes they emit.

mod queries;

use std::collections::{BTreeMap, HashSet};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use rand::prelude::*;
use serde_json::json;

use super::*;
use crate::chunk::RowKind::{self, Delete, Insert, UpdateAfter, UpdateBefore};
use crate::operator::RejectReason;
use crate::operator::changelog::{ChangelogNormalize, UpsertConsolidate};
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::test_harness::{CommittedRows, JsonRow, QueryHarness, integer_batch, sorted};
use crate::time::Millis;

type Values = [Option<i64>; 3];

/// Rows, what each does, and the rows that they leave in the order in which those came.
fn changelog(rng: &mut StdRng, length: usize, deletes: f64) -> (Vec<Values>, Vec<RowKind>, Vec<Values>) {
    let (mut rows, mut changes, mut left) = (Vec::new(), Vec::new(), Vec::<Values>::new());
    for _ in 0..length {
        if let Some(row) = left.choose(rng).copied().filter(|_| rng.random_bool(deletes)) {
            left.remove(left.iter().position(|held| *held == row).unwrap());
            rows.push(row);
            changes.push(Delete);
        } else {
            let row = [3, 6, 30].map(|kinds| rng.random_bool(0.9).then(|| rng.random_range(0..kinds)));
            left.push(row);
            rows.push(row);
            changes.push(Insert);
        }
    }
    (rows, changes, left)
}

/// The changes of a query when each micro-batch has `size` rows and comes 10 ms after the last.
fn stepwise(trial: QueryHarness, sql: &str, size: usize) -> Vec<String> {
    let trial = trial.set("parallelism.default", "1");
    let (mut settings, collected) = (trial.settings(), CommittedRows::default());
    settings.max_rows = Some(size);
    let plan = trial.plan(sql, &settings, &collected).unwrap();
    let mut driver = Driver::start(plan, &settings, 1, &JobHandle::default()).unwrap();
    (1..).find(|step| driver.run_micro_batch(Millis(step * 10)).unwrap() == MicroBatchOutcome::Done);
    driver.finish().unwrap();
    let shown = |(adds, row): &(bool, JsonRow)| format!("{}{}", if *adds { '+' } else { '-' }, json!(row));
    collected.changes().iter().map(shown).collect()
}

fn pairs(rows: &[[i64; 2]]) -> RecordBatch {
    integer_batch(["k", "v"], &rows.iter().map(|row| row.map(Some)).collect::<Vec<_>>())
}

#[test]
fn a_micro_batch_changes_each_group_once_and_only_if_its_result_does() {
    let trial = QueryHarness::new().table("t", pairs(&[[1, 1], [1, 5], [2, 3], [1, 6], [1, 7], [2, 2]]));
    let changes = stepwise(trial, "SELECT k, MAX(v) FROM t GROUP BY k", 3);
    assert_eq!(changes, ["+[1,5]", "+[2,3]", "-[1,5]", "+[1,7]"]);
}

#[test]
fn a_row_that_only_moves_is_emitted_again_only_with_its_rank() {
    let trial = QueryHarness::new().table("t", pairs(&[[1, 1], [1, 2], [1, 3]]));
    let top = "FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC) AS n FROM t) WHERE n <= 2";
    assert_eq!(stepwise(trial.clone(), &format!("SELECT v {top}"), 1), ["+[1]", "+[2]", "-[1]", "+[3]"]);
    let numbered = stepwise(trial, &format!("SELECT n, v {top}"), 2);
    assert_eq!(numbered, ["+[1,2]", "+[2,1]", "-[1,2]", "+[1,3]", "-[2,1]", "+[2,2]"]);
}

#[test]
fn a_key_starts_afresh_once_it_has_been_untouched_for_the_time_to_live() {
    let rows = pairs(&[[1, 1], [2, 1], [1, 1], [3, 1], [1, 2], [2, 1]]);
    let trial = QueryHarness::new().set("table.exec.state.ttl", "25 ms").table("t", rows);
    let counts = stepwise(trial.clone(), "SELECT k, COUNT(*) FROM t WHERE k < 3 GROUP BY k", 1);
    assert_eq!(counts, ["+[1,1]", "+[2,1]", "-[1,1]", "+[1,2]", "-[1,2]", "+[1,3]", "+[2,1]"]);
    assert_eq!(stepwise(trial, "SELECT DISTINCT k FROM t", 1), ["+[1]", "+[2]", "+[3]", "+[2]"]);
}

#[test]
fn an_aggregate_with_no_key_always_has_its_row() {
    let sql = "SELECT COUNT(*), COUNT(DISTINCT v), SUM(v), MIN(v) FROM t";
    for seed in 0..3 {
        let emptied = QueryHarness::new().changelog("t", pairs(&[[1, 1], [1, 1]]), vec![Insert, Delete]);
        for trial in [emptied, QueryHarness::new().table("t", pairs(&[]))] {
            assert_eq!(json!(trial.run(sql, seed).rows()), json!([[0, 0, null, null]]));
        }
    }
}

#[test]
fn distinct_calls_of_one_argument_each_count_the_values_that_pass_their_filter() {
    let bounds = 0..crate::operator::aggregate::distinct::MAX_DISTINCT_CALLS as i64 + 2;
    let calls = bounds.clone().map(|bound| format!(", COUNT(DISTINCT b) FILTER (WHERE c > {})", bound - 4));
    let sql = format!("SELECT a, SUM(DISTINCT b), COUNT(*){} FROM t GROUP BY a", calls.collect::<String>());
    for seed in 0..8 {
        let (rows, ..) = changelog(&mut StdRng::seed_from_u64(seed), 60, 0.0);
        let group = |a: Option<i64>| {
            let own = || rows.iter().filter(move |row| row[0] == a);
            let values = |passes: &dyn Fn(Option<i64>) -> bool| -> HashSet<i64> {
                own().filter(|row| passes(row[2])).filter_map(|row| row[1]).collect()
            };
            let sum = values(&|_| true).into_iter().reduce(|sum, value| sum + value);
            let counts = bounds.clone().map(|bound| json!(values(&|c| c > Some(bound - 4)).len()));
            [json!(a), json!(sum), json!(own().count())].into_iter().chain(counts).collect()
        };
        let expected = rows.iter().map(|row| row[0]).collect::<HashSet<_>>().into_iter().map(group);
        let trial = QueryHarness::new()
            .set("execution.runtime-mode", ["streaming", "batch"][seed as usize % 2])
            .set("sakia.memory-limit", ["1", "1GB"][seed as usize / 2 % 2])
            .table("t", integer_batch(["a", "b", "c"], &rows));
        assert_eq!(trial.run(&sql, seed).rows(), sorted(expected.collect()), "seed {seed}");
    }
}

#[test]
fn aggregates_in_arrival_order_forget_the_earliest_copy_of_a_deleted_row() {
    let sql = "SELECT a, FIRST_VALUE(b), LAST_VALUE(b), LISTAGG(CAST(b AS STRING), ' '), \
               LISTAGG(DISTINCT CAST(b AS STRING)) FROM t GROUP BY a";
    for seed in 0..8 {
        let (mut rows, changes, _) = changelog(&mut StdRng::seed_from_u64(seed), 60, 0.35);
        rows.iter_mut().for_each(|row| row[2] = None);
        let mut groups: BTreeMap<_, Vec<Option<i64>>> = BTreeMap::new();
        for ([a, b, _], change) in rows.iter().zip(&changes) {
            let group = groups.entry(a).or_default();
            match change.is_addition() {
                true => group.push(*b),
                false => drop(group.remove(group.iter().position(|held| held == b).unwrap())),
            }
        }
        let expected = groups.into_iter().filter(|(_, group)| !group.is_empty()).map(|(a, group)| {
            let (values, mut seen) = (group.into_iter().flatten().collect::<Vec<_>>(), HashSet::new());
            let texts = || values.iter().map(i64::to_string);
            let all = texts().reduce(|left, right| left + " " + &right);
            let distinct =
                texts().filter(|text| seen.insert(text.clone())).reduce(|left, right| left + "," + &right);
            vec![json!(a), json!(values.first()), json!(values.last()), json!(all), json!(distinct)]
        });
        let mode = if seed % 4 == 0 { "batch" } else { "streaming" };
        let trial = QueryHarness::new().set("execution.runtime-mode", mode).changelog(
            "t",
            integer_batch(["a", "b", "c"], &rows),
            changes,
        );
        assert_eq!(trial.run(sql, seed).rows(), sorted(expected.collect()), "seed {seed}");
    }
}

#[test]
fn deduplication_and_order_by_event_time_follow_each_rows_watermark() {
    for seed in 0..6 {
        let mut rng = StdRng::seed_from_u64(seed);
        let rows: Vec<[i64; 3]> =
            (0..60).map(|id| [rng.random_range(0..15), id, id / 2 + rng.random_range(0..6)]).collect();
        let mut watermark = i64::MIN;
        let mut on_time = rows.clone();
        on_time.retain(|[.., ts]| {
            watermark = watermark.max(ts - 2);
            *ts >= watermark
        });
        let columns =
            integer_batch(["k", "id", "ts"], &rows.iter().map(|row| row.map(Some)).collect::<Vec<_>>());
        let trial = QueryHarness::new()
            .table_with_watermark("t", columns, 2)
            .set("sakia.memory-limit", ["1", "1GB"][seed as usize % 2]);
        let kept = |order: &str| {
            let ranked = format!("SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY {order}) AS n FROM t");
            trial.run(&format!("SELECT id FROM ({ranked}) WHERE n = 1"), seed)
        };
        let ids = |rows: &[[i64; 3]]| rows.iter().map(|row| vec![json!(row[1])]).collect::<Vec<_>>();
        let first_of_each_key = |mut rows: Vec<[i64; 3]>, order: fn(&[i64; 3]) -> [i64; 2]| {
            rows.sort_by_key(|row| (row[0], order(row)));
            rows.dedup_by_key(|row| row[0]);
            sorted(ids(&rows))
        };
        let (first, late) = (kept("ts"), (rows.len() - on_time.len()) as u64);
        assert!(late > 0 && first.only_appends() && first.late_rows == late);
        assert_eq!(first.rows(), first_of_each_key(on_time.clone(), |[_, id, ts]| [*ts, *id]));
        assert_eq!(kept("ts DESC").rows(), first_of_each_key(rows.clone(), |[_, id, ts]| [-ts, -id]));
        let first = kept("PROCTIME()");
        assert!(first.only_appends());
        assert_eq!(first.rows(), first_of_each_key(rows.clone(), |[_, id, _]| [0, *id]));
        assert_eq!(kept("PROCTIME() DESC").rows(), first_of_each_key(rows.clone(), |[_, id, _]| [0, -id]));

        on_time.sort_by_key(|[k, _, ts]| (*ts, -k));
        let in_order = trial.run("SELECT id FROM t ORDER BY ts, k DESC", seed);
        assert_eq!(in_order.late_rows, late);
        assert_eq!(in_order.changes, ids(&on_time).into_iter().map(|row| (true, row)).collect::<Vec<_>>());
    }
}

impl Downstream for Vec<(RowKind, [i64; 2])> {
    fn emit(&mut self, chunk: Chunk) -> Result<()> {
        let value = |row, column| chunk.batch.column(column).as_primitive::<Int64Type>().value(row);
        let change = |row: usize| chunk.row_kinds.as_ref().map_or(Insert, |changes| changes[row]);
        self.extend((0..chunk.len()).map(|row| (change(row), [value(row, 0), value(row, 1)])));
        Ok(())
    }

    fn reject(&mut self, reason: RejectReason, _: &Chunk) -> Result<()> {
        panic!("rows were rejected as {reason:?}")
    }

    fn now(&self) -> Millis {
        Millis(0)
    }
}

fn micro_batch(operator: &mut dyn Operator, changes: &[(RowKind, [i64; 2])]) -> Vec<(RowKind, [i64; 2])> {
    let ((changes, rows), mut out): ((Vec<_>, Vec<_>), Vec<(RowKind, _)>) =
        (changes.iter().copied().unzip(), Vec::new());
    operator.process(0, Chunk { row_kinds: Some(changes.into()), ..pairs(&rows).into() }, &mut out).unwrap();
    operator
        .advance(Progress { watermark: Watermark::START, inputs: &[], now: Millis(0) }, &mut out)
        .unwrap();
    out
}

#[test]
fn upserts_take_back_the_rows_that_they_replace() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut upserts = KeyedPartition::new(&Arc::new(ChangelogNormalize {
        schema: pairs(&[]).schema(),
        key: vec![0],
        ttl: None,
    }));
    let (mut model, mut folded) = (BTreeMap::new(), BTreeMap::new());
    for _ in 0..60 {
        let (before, mut came) = (model.clone(), Vec::new());
        for _ in 0..rng.random_range(1..8) {
            let (key, value) = (rng.random_range(0..6), rng.random_range(0..3));
            came.push((if value == 0 { Delete } else { UpdateAfter }, [key, value]));
            model.insert(key, value);
            model.retain(|_, value| *value != 0);
        }
        for (change, [key, value]) in micro_batch(&mut upserts, &came) {
            assert_ne!(before.get(&key), model.get(&key));
            match change.is_addition() {
                true => assert_eq!(folded.insert(key, value), None),
                false => assert_eq!(folded.remove(&key), Some(value)),
            }
        }
        assert_eq!(folded, model);
    }
}

#[test]
fn a_sink_that_writes_by_key_gets_the_retraction_of_a_key_before_its_new_row() {
    let came = [
        (Insert, [1, 2]),
        (Delete, [1, 1]),
        (Insert, [2, 5]),
        (Delete, [2, 5]),
        (Delete, [3, 0]),
        (UpdateAfter, [3, 0]),
        (UpdateBefore, [4, 4]),
    ];
    let emitted = micro_batch(&mut KeyedPartition::new(&Arc::new(UpsertConsolidate { key: vec![0] })), &came);
    assert_eq!(emitted, [(UpdateBefore, [1, 1]), (UpdateAfter, [1, 2]), (Delete, [4, 4])]);
}
