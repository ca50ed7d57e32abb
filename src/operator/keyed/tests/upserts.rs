//! Tests of the operators that read and write upserts, and of consolidation, called directly.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use rand::prelude::*;

use super::sql::key_value_batch;
use crate::Result;
use crate::chunk::Chunk;
use crate::chunk::RowKind::{self, Delete, Insert, UpdateAfter, UpdateBefore};
use crate::operator::changelog::{ChangelogNormalize, UpsertConsolidate, consolidate_chunks};
use crate::operator::keyed::KeyedPartition;
use crate::operator::{Downstream, Operator, Progress, RejectReason};
use crate::time::{Millis, Watermark};

/// A row kind, with a key and a value.
type KeyValueChange = (RowKind, [i64; 2]);

/// Collects the changes that an operator emits.
#[derive(Default)]
struct EmittedChanges(Vec<KeyValueChange>);

impl Downstream for EmittedChanges {
    fn emit(&mut self, chunk: Chunk) -> Result<()> {
        let keys = chunk.batch.column(0).as_primitive::<Int64Type>();
        let values = chunk.batch.column(1).as_primitive::<Int64Type>();
        self.0
            .extend((0..chunk.len()).map(|row| (chunk.row_kind(row), [keys.value(row), values.value(row)])));
        Ok(())
    }

    fn reject(&mut self, reason: RejectReason, _: &Chunk) -> Result<()> {
        panic!("rows were rejected as {reason:?}")
    }

    fn now(&self) -> Millis {
        Millis(0)
    }
}

fn changelog_chunk(changes: &[KeyValueChange]) -> Chunk {
    let (kinds, rows): (Vec<_>, Vec<_>) = changes.iter().copied().unzip();
    Chunk { row_kinds: Some(kinds.into()), ..key_value_batch(&rows).into() }
}

/// Passes `changes` to `operator` as one micro-batch, and returns its output.
fn run_micro_batch(operator: &mut dyn Operator, changes: &[KeyValueChange]) -> Vec<KeyValueChange> {
    let mut out = EmittedChanges::default();
    operator.process(0, changelog_chunk(changes), &mut out).unwrap();
    let progress = Progress { watermark: Watermark::START, inputs: &[], now: Millis(0) };
    operator.advance(progress, &mut out).unwrap();
    out.0
}

#[test]
fn upserts_retract_the_rows_that_they_replace() {
    let mut rng = StdRng::seed_from_u64(1);
    let normalize = ChangelogNormalize { schema: key_value_batch(&[]).schema(), key: vec![0], ttl: None };
    let mut operator = KeyedPartition::new(&Arc::new(normalize));
    let mut model = BTreeMap::new();
    let mut materialized = BTreeMap::new();
    for _ in 0..60 {
        let model_before = model.clone();
        let mut upserts = Vec::new();
        for _ in 0..rng.random_range(1..8) {
            let key = rng.random_range(0..6);
            let value = rng.random_range(0..3);
            if value == 0 {
                upserts.push((Delete, [key, value]));
                model.remove(&key);
            } else {
                upserts.push((UpdateAfter, [key, value]));
                model.insert(key, value);
            }
        }
        for (kind, [key, value]) in run_micro_batch(&mut operator, &upserts) {
            assert_ne!(model_before.get(&key), model.get(&key));
            if kind.is_addition() {
                assert_eq!(materialized.insert(key, value), None);
            } else {
                assert_eq!(materialized.remove(&key), Some(value));
            }
        }
        assert_eq!(materialized, model);
    }
}

#[test]
fn an_upsert_sink_gets_the_retraction_of_a_key_before_its_new_row() {
    let changes = [
        (Insert, [1, 2]),
        (Delete, [1, 1]),
        (Insert, [2, 5]),
        (Delete, [2, 5]),
        (Delete, [3, 0]),
        (UpdateAfter, [3, 0]),
        (UpdateBefore, [4, 4]),
    ];
    let mut operator = KeyedPartition::new(&Arc::new(UpsertConsolidate { key: vec![0] }));
    let emitted = run_micro_batch(&mut operator, &changes);
    assert_eq!(emitted, [(UpdateBefore, [1, 1]), (UpdateAfter, [1, 2]), (Delete, [4, 4])]);
}

#[test]
fn consolidation_leaves_the_net_count_of_each_row_with_the_deletes_first() {
    let mut rng = StdRng::seed_from_u64(2);
    for _ in 0..200 {
        let mut changes = vec![(Delete, [0, 0])];
        for _ in 0..rng.random_range(0..30) {
            changes.push((
                *[Insert, Delete].choose(&mut rng).unwrap(),
                [rng.random_range(0..3), rng.random_range(0..2)],
            ));
        }
        let mut net_counts = BTreeMap::<[i64; 2], i64>::new();
        for (kind, row) in &changes {
            *net_counts.entry(*row).or_default() += if kind.is_addition() { 1 } else { -1 };
        }

        let mut out = EmittedChanges::default();
        let chunks = changes.chunks(7).map(changelog_chunk).collect();
        for chunk in consolidate_chunks(chunks, &[0, 1]).unwrap() {
            out.emit(chunk).unwrap();
        }
        assert!(out.0.is_sorted_by_key(|(kind, _)| kind.is_addition()));
        for (row, net_count) in net_counts {
            let kinds: Vec<RowKind> =
                out.0.iter().filter(|(_, other)| *other == row).map(|(kind, _)| *kind).collect();
            let kind = if net_count > 0 { Insert } else { Delete };
            assert_eq!(kinds, vec![kind; net_count.unsigned_abs() as usize], "{changes:?}");
        }
    }
}
