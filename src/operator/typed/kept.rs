//! A Rust value for each key. Those in use stay as they are, in front of a [`KeyedState`] that takes the
//! changed ones at a checkpoint, and all of them when memory runs short.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use foldhash::HashMap;

use super::codec::{Codec, Element, Key};
use super::legacy_layout::{fingerprint_type, upgrade_columns};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, new_batch};
use crate::state::keyed::KeyedState;
use crate::state::{SpillDisk, StateSnapshot};

/// When a key is next due, on each of two clocks.
pub type Alarms = [Option<i64>; 2];

/// The values that are measured to estimate the size of all.
const SAMPLE: usize = 16;

struct Slot<S> {
    value: Option<S>,
    changed: bool,
}

pub struct Kept<K, S> {
    slots: HashMap<K, Slot<S>>,
    store: KeyedState,
    schema: SchemaRef,
    codecs: (Codec<K>, Codec<S>),
    /// Whether the store may hold any key, and whether it may hold one that has no slot.
    has_stored: bool,
    has_cold: bool,
    alarms: fn(&S) -> Alarms,
    /// For each clock, the keys that were due at each time. A key may since have moved.
    due: [BTreeMap<i64, Vec<K>>; 2],
    /// The updates so far, the number at which it next measures, and the bytes of a slot.
    updates: usize,
    next_measure: usize,
    slot_bytes: usize,
}

impl<K: Key, S: Element> Kept<K, S> {
    /// The snapshot's tables from this one on are free for its owner to use.
    pub const TABLES: usize = KeyedState::TABLE_COUNT;

    pub fn new(alarms: fn(&S) -> Alarms) -> Self {
        let codecs = (Codec::for_key(), Codec::new());
        let fields = [("key", codecs.0.data_type()), ("state", codecs.1.data_type())];
        let schema = Arc::new(Schema::new(fields.map(|(name, of)| Field::new(name, of, true)).to_vec()));
        let store = KeyedState::new(0, schema.clone(), vec![0], None);
        let (slots, has_stored, has_cold, due, updates, next_measure, slot_bytes) = Default::default();
        Self {
            slots,
            store,
            schema,
            codecs,
            has_stored,
            has_cold,
            alarms,
            due,
            updates,
            next_measure,
            slot_bytes,
        }
    }

    /// What its checkpoints hold, in words.
    pub fn shape() -> String {
        let state = Codec::<S>::new().data_type();
        format!("{} for each {}", fingerprint_type(&state), Codec::<K>::for_key().data_type())
    }

    /// Must come before any of these keys is updated.
    pub fn load(&mut self, keys: &[K]) -> Result<()> {
        if !self.has_cold {
            return Ok(());
        }
        let mut missing = Vec::new();
        for key in keys {
            if !self.slots.contains_key(key) {
                self.slots.insert(key.clone(), Slot { value: None, changed: false });
                missing.push(key);
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let found = self.store.find(&[self.codecs.0.encode(missing.iter().copied())?], missing.len())?;
        self.codecs.1.each(found.rows.column(1), 0..found.key_indices.len(), |row, value| {
            if let Some(slot) = self.slots.get_mut(missing[found.key_indices[row] as usize]) {
                slot.value = Some(value);
            }
            Ok(())
        })
    }

    #[inline]
    pub fn update<R>(&mut self, key: &K, change: impl FnOnce(&mut Option<S>) -> R) -> R {
        let slot = match self.slots.get_mut(key) {
            Some(slot) => slot,
            None => self.slots.entry(key.clone()).or_insert(Slot { value: None, changed: false }),
        };
        let alarms = |value: &Option<S>| value.as_ref().map_or([None; 2], self.alarms);
        let (before, result, after) = (alarms(&slot.value), change(&mut slot.value), alarms(&slot.value));
        slot.changed = true;
        if slot.value.is_none() && !self.has_stored {
            self.slots.remove(key);
        }
        if before != after {
            schedule(
                &mut self.due,
                key,
                [0, 1].map(|clock| after[clock].filter(|_| after[clock] != before[clock])),
            );
        }
        self.updates += 1;
        result
    }

    pub fn decode_keys(&self, column: &ArrayRef) -> Result<Vec<K>> {
        self.codecs.0.decode(column)
    }

    /// When a key that has been loaded is next due.
    pub fn alarms_of(&self, key: &K) -> Alarms {
        self.slots.get(key).and_then(|slot| slot.value.as_ref()).map_or([None; 2], self.alarms)
    }

    /// The earliest time on a clock, if it is at most `reached`, and some keys that may be due then.
    /// They are loaded.
    pub fn next_due(&mut self, clock: usize, reached: i64) -> Result<Option<(i64, Vec<K>)>> {
        let Some(first) = self.due[clock].first_entry().filter(|first| *first.key() <= reached) else {
            return Ok(None);
        };
        let (time, keys) = first.remove_entry();
        keys.chunks(CHUNK_ROWS).try_for_each(|keys| self.load(keys))?;
        Ok(Some((time, keys)))
    }

    /// Ends a micro-batch. What a value holds on the heap is taken to be as long as its JSON.
    pub fn settle(&mut self) {
        if self.updates >= self.next_measure && !self.slots.is_empty() {
            let length = |(key, slot): (&K, &Slot<S>)| {
                serde_json::to_vec(&(key, &slot.value)).map_or(0, |json| json.len())
            };
            let sample: usize = self.slots.iter().take(SAMPLE).map(length).sum();
            self.slot_bytes = size_of::<(K, Slot<S>)>() + sample / SAMPLE.min(self.slots.len());
            // Measuring costs no more than the updates between two measures.
            self.next_measure = self.updates + sample / 8;
        }
    }

    fn write_back(&mut self) -> Result<()> {
        let changed: Vec<_> = self.slots.iter().filter(|(_, slot)| slot.changed).collect();
        for slots in changed.chunks(CHUNK_ROWS) {
            if self.has_stored {
                let old = self
                    .store
                    .find(&[self.codecs.0.encode(slots.iter().map(|slot| slot.0))?], slots.len())?;
                self.store.remove(old.positions);
            }
            let live = || slots.iter().filter_map(|(key, slot)| Some((*key, slot.value.as_ref()?)));
            let columns = vec![
                self.codecs.0.encode(live().map(|slot| slot.0))?,
                self.codecs.1.encode(live().map(|slot| slot.1))?,
            ];
            self.store.append(&new_batch(&self.schema, columns, live().count())?)?;
        }
        self.has_stored |= !changed.is_empty();
        self.slots.retain(|_, slot| {
            slot.changed = false;
            slot.value.is_some()
        });
        self.store.compact()
    }

    pub fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<()> {
        self.write_back()?;
        self.store.checkpoint(snapshot)
    }

    pub fn restore(&mut self, table: usize, rows: &RecordBatch) -> Result<()> {
        (self.has_stored, self.has_cold) = (true, true);
        self.store.restore(table, &upgrade_columns(rows.clone(), &self.schema)?)
    }

    /// Follows the last `restore`.
    pub fn resume(&mut self) -> Result<()> {
        for rows in self.store.scan() {
            let rows = rows?;
            let keys = self.codecs.0.decode(rows.column(0))?;
            self.codecs.1.each(rows.column(1), 0..keys.len(), |row, value| {
                schedule(&mut self.due, &keys[row], (self.alarms)(&value));
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.slots.len() * self.slot_bytes + self.store.memory_bytes()
    }

    /// The keys that are due at some time stay in memory.
    pub fn spill(&mut self, target: usize, disk: &SpillDisk) -> Result<()> {
        let slots = self.slots.len() * self.slot_bytes;
        if slots <= target / 2 {
            return self.store.spill(target - slots, disk);
        }
        self.write_back()?;
        (self.slots, self.has_cold) = (HashMap::default(), self.has_stored);
        self.store.spill(target, disk)
    }
}

fn schedule<K: Clone>(due: &mut [BTreeMap<i64, Vec<K>>; 2], key: &K, alarms: Alarms) {
    for (due, alarm) in due.iter_mut().zip(alarms) {
        if let Some(time) = alarm {
            due.entry(time).or_default().push(key.clone());
        }
    }
}
