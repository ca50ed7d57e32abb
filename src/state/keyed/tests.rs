//! Holds the store to a map of lists, through spills, expiry and restores at other parallelisms.

use std::collections::{BTreeMap, HashSet};

use arrow::array::{AsArray, StringViewArray};
use arrow::datatypes::Int64Type;
use rand::prelude::*;

use super::*;
use crate::state::key_group::hashes_of;
use crate::state::{RestoredRun, partition_by_key};

const KEYS: i64 = 150;

fn key_column(keys: impl Iterator<Item = i64>) -> ArrayRef {
    let text = |key| (key > 0).then(|| format!("a key that is long, {key}"));
    Arc::new(StringViewArray::from_iter(keys.map(text)))
}

fn batch(rows: &[(i64, i64)]) -> RecordBatch {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)));
    let keys = key_column(rows.iter().map(|row| row.0));
    RecordBatch::try_from_iter_with_nullable([("v", values, true), ("k", keys, true)]).unwrap()
}

fn stores(partitions: usize, ttl: Option<Duration>) -> Vec<KeyedState> {
    let store = |_| {
        let mut store = KeyedState::new(1, batch(&[]).schema(), vec![1], ttl);
        store.rows.hash_keys = colliding_hashes;
        if let Some(expiry) = &mut store.expiry {
            expiry.touches.hash_keys = colliding_hashes;
        }
        store
    };
    (0..partitions).map(store).collect()
}

/// Hashes of ten bits, so that different keys often collide.
fn colliding_hashes(key: &[ArrayRef], rows: usize, seed: u64) -> Result<Vec<u64>> {
    Ok(hashes_of(key, rows, seed)?.into_iter().map(|hash| hash & (u64::MAX << 54)).collect())
}

fn runs(stores: &mut [KeyedState]) -> Vec<(crate::state::RunLabel, crate::state::Run)> {
    let mut snapshot = StateSnapshot::default();
    stores.iter_mut().for_each(|store| store.checkpoint(&mut snapshot).unwrap());
    snapshot.entries
}

fn restored(old: &mut [KeyedState], partitions: usize, ttl: Option<Duration>) -> Vec<KeyedState> {
    let mut new = stores(partitions, ttl);
    for (label, run) in runs(old) {
        let run = RestoredRun { label, batch: run.read_all().unwrap() };
        for (store, rows) in new.iter_mut().zip(run.split_by_partition(partitions).unwrap()) {
            if rows.num_rows() > 0 {
                store.restore(run.label.table, &rows).unwrap();
            }
        }
    }
    new
}

#[test]
fn it_keeps_what_a_map_of_lists_keeps() {
    for seed in 0..6 {
        let mut rng = StdRng::seed_from_u64(seed);
        let ttl = (seed % 2 == 1).then(|| Duration::from_millis(6));
        let (mut stores, disk, mut next) = (stores(2, ttl), SpillDisk::default(), 0);
        let mut model: BTreeMap<i64, (i64, Vec<i64>)> = BTreeMap::new();
        for now in 1..40 {
            model.retain(|_, (touched, _)| ttl.is_none() || *touched > now - 6);
            let owners = partition_by_key(&[key_column(0..KEYS)], KEYS as usize, stores.len()).unwrap();
            for (partition, store) in (0..).zip(&mut stores) {
                store.expire(Millis(now)).unwrap();
                let own: Vec<i64> = (0..KEYS).filter(|key| owners[*key as usize] == partition).collect();
                let mut pick = |most| -> Vec<i64> {
                    (0..rng.random_range(0..most)).map(|_| *own.choose(&mut rng).unwrap()).collect()
                };
                let (added, asked) = (pick(if now % 9 == 0 { 200 } else { 12 }), pick(40));
                let added: Vec<(i64, i64)> = added.into_iter().zip(next..).collect();
                next += added.len() as i64;
                store.append(&batch(&added)).unwrap();
                for (key, value) in added {
                    let (touched, list) = model.entry(key).or_default();
                    *touched = now;
                    list.push(value);
                }
                let found = store.find(&[key_column(asked.iter().copied())], asked.len()).unwrap();
                let values = found.rows.column(0).as_primitive::<Int64Type>().values();
                for (at, key) in asked.iter().enumerate() {
                    assert_eq!(
                        values[found.rows_of_key(at)],
                        *model.get(key).map_or(&[][..], |held| &held.1)
                    );
                }
                for row in (0..values.len()).filter(|_| rng.random_bool(0.4)) {
                    store.remove([found.positions[row]]);
                    model
                        .get_mut(&asked[found.key_indices[row] as usize])
                        .unwrap()
                        .1
                        .retain(|v| *v != values[row]);
                }
                store.compact().unwrap();
                if seed >= 2 && rng.random_bool(0.5) {
                    store.spill(rng.random_range(0..8000), &disk).unwrap();
                }
            }
            if now % 13 == 0 {
                stores = restored(&mut stores, rng.random_range(1..4), ttl);
            }
        }
        let held: usize = stores.iter().flat_map(KeyedState::scan).map(|rows| rows.unwrap().num_rows()).sum();
        assert_eq!(held, model.values().map(|(_, list)| list.len()).sum::<usize>());
    }
}

#[test]
fn replaced_rows_give_their_room_back_and_a_checkpoint_holds_only_changes() {
    let mut store = stores(1, None);
    store[0].append(&batch(&(1..=640).map(|key| (key, 0)).collect::<Vec<_>>())).unwrap();
    let before: HashSet<_> = runs(&mut store).iter().map(|(_, run)| run.id()).collect();
    let bytes = store[0].memory_bytes();
    for value in 0..500 {
        let found = store[0].find(&[key_column(1..4)], 3).unwrap();
        store[0].remove(found.positions);
        store[0].append(&batch(&[(1, value), (2, value), (3, value)])).unwrap();
        store[0].compact().unwrap();
    }
    assert!(store[0].memory_bytes() < 2 * bytes);
    let new = runs(&mut store)
        .into_iter()
        .filter(|(label, run)| label.table % 2 == 1 && !before.contains(&run.id()));
    assert_eq!(new.map(|(_, run)| run.num_rows()).sum::<usize>(), 3);
}

#[test]
fn a_time_to_live_that_is_new_at_a_restore_starts_then() {
    let mut store = stores(1, None);
    store[0].append(&batch(&[(1, 1), (2, 2)])).unwrap();
    let mut store = restored(&mut store, 1, Some(Duration::from_millis(10))).remove(0);
    let mut held_at = |now| {
        store.expire(Millis(now)).unwrap();
        store.find(&[key_column(1..3)], 2).unwrap().rows.num_rows()
    };
    assert_eq!([held_at(100), held_at(109), held_at(110)], [2, 2, 0]);
}
