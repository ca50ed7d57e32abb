//! Holds the store to a map of lists at the sizes of [`crate::test_harness::sizes`], through spills, expiry and restores.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use rand::prelude::*;

use super::*;
use crate::test_harness::integer_batch;
use crate::test_harness::sizes::{KeyCount, SizeCase, cases};

const TTL_MILLIS: i64 = 4;

/// What the model holds for a key.
#[derive(Default)]
struct List {
    touched: i64,
    ids: Vec<i64>,
}

/// A store of the columns `k` and `id`, and its model.
struct Checked {
    case: SizeCase,
    ttl: Option<Duration>,
    store: KeyedState,
    model: foldhash::HashMap<Option<i64>, List>,
}

fn new_store(case: &SizeCase, ttl: Option<Duration>) -> KeyedState {
    let key = if case.keys == KeyCount::None { Vec::new() } else { vec![0] };
    KeyedState::new(0, integer_batch(["k", "id"], &[]).schema(), key, ttl)
}

impl Checked {
    fn expire(&mut self, now: i64) {
        self.store.expire(Millis(now)).unwrap();
        if self.ttl.is_some() {
            self.model.retain(|_, list| list.touched > now - TTL_MILLIS);
        }
    }

    fn append(&mut self, rows: &[[Option<i64>; 2]], now: i64) {
        self.store.append(&integer_batch(["k", "id"], rows)).unwrap();
        for [key, id] in rows {
            let list = self.model.entry(*key).or_default();
            list.touched = now;
            list.ids.extend(*id);
        }
    }

    /// Checks the rows of some different keys, and removes those that `goes` picks by their ids.
    fn find_and_remove(&mut self, keys: &[Option<i64>], goes: impl Fn(i64) -> bool) {
        let rows: Vec<_> = keys.iter().map(|key| [*key]).collect();
        let columns = integer_batch(["k"], &rows).columns()[..self.store.rows.key.len()].to_vec();
        let may_hold = self.store.may_contain(&columns, keys.len()).unwrap();
        let found = self.store.find(&columns, keys.len()).unwrap();
        let ids = found.rows.column(1).as_primitive::<Int64Type>().values();
        for (index, key) in keys.iter().enumerate() {
            let expected = self.model.get(key).map_or(&[][..], |list| &list.ids);
            assert!(ids[found.rows_of_key(index)] == *expected, "the rows of {key:?} in {:?}", self.case);
            let is_ruled_out = may_hold.as_ref().is_some_and(|may_hold| !may_hold.value(index));
            assert!(expected.is_empty() || !is_ruled_out, "{key:?} was ruled out in {:?}", self.case);
            if let Some(list) = self.model.get_mut(key) {
                list.ids.retain(|id| !goes(*id));
            }
        }
        self.store
            .remove(ids.iter().zip(&found.positions).filter(|(id, _)| goes(**id)).map(|(_, place)| *place));
    }

    fn restore(&mut self, now: i64) {
        let mut snapshot = StateSnapshot::default();
        self.store.checkpoint(&mut snapshot).unwrap();
        self.store = new_store(&self.case, self.ttl);
        for (label, run) in snapshot.entries {
            self.store.restore(label.table, &run.read_all().unwrap()).unwrap();
        }
        self.store.expire(Millis(now)).unwrap();
    }

    /// The store must give all the model's rows, in the order in which they were appended.
    fn check_scan(&self) {
        let mut scanned: Vec<i64> = Vec::new();
        for rows in self.store.scan() {
            scanned.extend(rows.unwrap().column(1).as_primitive::<Int64Type>().values().iter());
        }
        let mut expected: Vec<i64> = self.model.values().flat_map(|list| list.ids.iter().copied()).collect();
        expected.sort_unstable();
        assert!(scanned == expected, "the scan in {:?}", self.case);
    }
}

#[test]
fn it_keeps_what_a_map_of_lists_keeps_at_every_size() {
    for case in cases() {
        let mut rng = case.rng("store");
        let ttl = rng.random_ratio(1, 3).then(|| Duration::from_millis(TTL_MILLIS as u64));
        let spills = rng.random::<bool>();
        let disk = SpillDisk::default();
        let mut checked = Checked { case, ttl, store: new_store(&case, ttl), model: Default::default() };
        let rows: Vec<_> = (0..case.rows() as i64).map(|id| [case.key(&mut rng), Some(id)]).collect();
        let mut end = 0;
        for (now, length) in (1..).zip(case.chunk_lengths(rows.len(), &mut rng)) {
            checked.expire(now);
            checked.append(&rows[end..end + length], now);
            end += length;
            // A few keys are sought in the segments themselves, and many in the index.
            let sought = *[1, 5, end / 2].choose(&mut rng).unwrap();
            let mut keys: Vec<Option<i64>> = (0..sought).map(|_| rows[rng.random_range(0..end)][0]).collect();
            keys.sort_unstable();
            keys.dedup();
            let removed_in_four = *[0, 0, 1, 3].choose(&mut rng).unwrap();
            checked.find_and_remove(&keys, |id| (id + now) % 4 < removed_in_four);
            checked.store.compact().unwrap();
            if spills && rng.random() {
                checked.store.spill(rng.random_range(0..=8 * end), &disk).unwrap();
            }
            if rng.random_ratio(1, 6) {
                checked.restore(now);
            }
        }
        checked.check_scan();
    }
}
