//! What a checkpoint holds of each partition besides its rows.
//!
//! It does not name the rows of a window. They are the last so many of that key in the log, once any
//! delta has evicted among them again.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Decimal128Array, Int64Array, UInt64Array};
use arrow::datatypes::{Decimal128Type, Int64Type, UInt64Type};

use super::{Members, Partition};

#[derive(Clone, Copy, Default)]
pub struct Saved {
    partition: Partition,
    len: u64,
    base: i128,
    stamp: i64,
}

impl Saved {
    const COLUMNS: usize = 6;

    /// The rows of a batch that ends in the columns of [`Members::save`].
    pub fn read(columns: &[ArrayRef]) -> Option<Vec<Self>> {
        let [open, has_slid, counted, len, base, stamp] = columns.last_chunk::<{ Self::COLUMNS }>()?;
        let (open, has_slid) = (open.as_boolean_opt()?, has_slid.as_boolean_opt()?);
        let (counted, len) =
            (counted.as_primitive_opt::<UInt64Type>()?, len.as_primitive_opt::<UInt64Type>()?);
        let (base, stamp) =
            (base.as_primitive_opt::<Decimal128Type>()?, stamp.as_primitive_opt::<Int64Type>()?);
        let one = |row| Self {
            partition: Partition {
                counted: counted.value(row),
                open: open.value(row),
                has_slid: has_slid.value(row),
                dirty: true,
            },
            len: len.value(row),
            base: base.value(row),
            stamp: stamp.value(row),
        };
        Some((0..open.len()).map(one).collect())
    }
}

impl Members {
    /// The slots that have changed since the last call.
    pub fn take_dirty(&mut self) -> Vec<u32> {
        let partitions = self.partitions.iter_mut().enumerate();
        partitions.filter_map(|(slot, own)| std::mem::take(&mut own.dirty).then_some(slot as u32)).collect()
    }

    pub fn save(&self, slots: &[u32]) -> [ArrayRef; Saved::COLUMNS] {
        let slots = || slots.iter().map(|slot| *slot as usize);
        let partitions = || slots().map(|slot| self.partitions[slot]);
        let stamp = |slot| self.recency.as_ref().map_or(0, |recency| recency.stamp(slot));
        [
            Arc::new(BooleanArray::from_iter(partitions().map(|partition| partition.open))),
            Arc::new(BooleanArray::from_iter(partitions().map(|partition| partition.has_slid))),
            Arc::new(UInt64Array::from_iter_values(partitions().map(|partition| partition.counted))),
            Arc::new(UInt64Array::from_iter_values(slots().map(|slot| self.chains.len(slot)))),
            Arc::new(Decimal128Array::from_iter_values(
                slots().map(|slot| *self.bases.get(slot).unwrap_or(&0)),
            )),
            Arc::new(Int64Array::from_iter_values(slots().map(stamp))),
        ]
    }

    /// Takes the next row of a restored log.
    pub fn replay(&mut self, slot: usize, measure: i128) {
        if let Some(delta) = self.rules.evicting_delta() {
            self.chains.evict(slot, delta.threshold, measure);
        }
        self.chains.push(slot, measure);
    }

    /// Follows the last [`Self::replay`], with the latest that was saved of each slot.
    pub fn resume(&mut self, saved: &[Saved]) {
        self.make_room(saved.len());
        for (slot, saved) in saved.iter().enumerate() {
            self.chains.truncate(slot, saved.len);
            self.partitions[slot] = saved.partition;
            self.bases.get_mut(slot).into_iter().for_each(|base| *base = saved.base);
            self.touches = self.touches.max(saved.stamp);
            if self.rules.row_age().is_some() {
                self.arrivals.extend(self.chains.measures(slot).map(|time| (time as i64, slot as u32)));
            }
        }
        self.arrivals.make_contiguous().sort_unstable();
        let mut open = self.open_slots();
        self.open = open.len();
        if let Some(recency) = &mut self.recency {
            open.sort_by_key(|slot| saved[*slot as usize].stamp);
            open.into_iter().for_each(|slot| recency.push(slot as usize, saved[slot as usize].stamp));
        }
    }
}
