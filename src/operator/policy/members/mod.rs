//! Applies the policies: which rows each key's window holds, and when it fires or is evicted.
//!
//! It sees only numbers. A row is its number in the log, and a key is its slot.

mod chains;
mod saved;

use std::collections::VecDeque;
use std::sync::Arc;

pub use chains::Firing;
pub use saved::Saved;

use self::chains::Chains;
use super::recency::Recency;
use super::{DeltaThreshold, EvictionPolicy, PartitionLimit, PolicyWindowSpec, TriggerPolicy};
use crate::Result;

/// Hears what becomes of windows. A window is never empty here.
pub trait Fate {
    fn fire(&mut self, window: Firing<'_>) -> Result<()>;
    fn discard(&mut self, window: Firing<'_>) -> Result<()>;
}

/// What the policies need to know of a row.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub slot: usize,
    /// What a sliding window evicts it by: a delta's measure, or the time.
    pub measure: i128,
    /// Its measure for the delta that flushes or fires.
    pub progress: i128,
}

#[derive(Clone, Copy, Default)]
struct Partition {
    /// Rows since the count trigger last fired.
    counted: u64,
    /// A slot that is not open is as if its key had never been seen.
    open: bool,
    /// Its delta has evicted a row, so it is full.
    has_slid: bool,
    /// It has changed since the last checkpoint.
    dirty: bool,
}

pub struct Members {
    rules: Arc<PolicyWindowSpec>,
    chains: Chains,
    partitions: Vec<Partition>,
    open: usize,
    /// For each slot, what the firing delta is measured from. Empty without such a delta.
    bases: Vec<i128>,
    /// The open slots, if any policy looks for the oldest or visits them all.
    recency: Option<Recency>,
    /// The last stamp, where stamps are not times.
    touches: i64,
    /// Under time eviction, the time and slot of each row, oldest first.
    arrivals: VecDeque<(i64, u32)>,
    /// When the timer fires next.
    pub due: Option<i64>,
}

impl Members {
    pub fn new(rules: Arc<PolicyWindowSpec>) -> Self {
        let is_listed =
            rules.limit.is_some() || rules.timer_period().is_some() || rules.punctuation_column().is_some();
        Self {
            chains: Chains::new(rules.evicting_delta().is_some() || rules.row_age().is_some()),
            partitions: Vec::new(),
            open: 0,
            bases: Vec::new(),
            recency: is_listed.then(Recency::new),
            touches: 0,
            arrivals: VecDeque::new(),
            due: None,
            rules,
        }
    }

    /// The rows in all windows, and the partitions.
    pub fn held(&self) -> (usize, usize) {
        (self.chains.held(), self.open)
    }

    pub fn bytes(&self) -> usize {
        self.chains.bytes()
            + self.partitions.capacity() * size_of::<Partition>()
            + (self.bases.capacity() + self.arrivals.capacity()) * 16
            + self.recency.as_ref().map_or(0, Recency::bytes)
    }

    pub fn make_room(&mut self, slots: usize) {
        self.chains.make_room(slots);
        self.partitions.resize(slots, Partition::default());
        if self.rules.firing_delta().is_some() {
            self.bases.resize(slots, 0);
        }
    }

    /// Takes the next row of the log.
    #[inline]
    pub fn insert(&mut self, row: Arrival, now: i64, fate: &mut impl Fate) -> Result<()> {
        match self.rules.trigger {
            None => self.tumble(row, now, fate),
            Some(every) => self.slide(row, every, now, fate),
        }
    }

    /// Takes the next row of the log, which is a marker.
    pub fn mark(&mut self, fate: &mut impl Fate) -> Result<()> {
        self.chains.skip();
        self.fire_all(fate)
    }

    #[inline]
    fn tumble(&mut self, row: Arrival, now: i64, fate: &mut impl Fate) -> Result<()> {
        let slot = row.slot;
        if let EvictionPolicy::Delta(delta) = self.rules.eviction {
            if self.partitions[slot].open && delta.threshold.is_exceeded(row.progress, self.bases[slot]) {
                self.flush(slot, fate)?;
            }
            if !self.partitions[slot].open {
                self.bases[slot] = row.progress;
            }
        }
        self.admit(row, now, fate)?;
        match self.rules.eviction {
            EvictionPolicy::Count(size) if self.chains.len(slot) == size => self.flush(slot, fate),
            _ => Ok(()),
        }
    }

    #[inline]
    fn slide(&mut self, row: Arrival, every: TriggerPolicy, now: i64, fate: &mut impl Fate) -> Result<()> {
        let slot = row.slot;
        if let TriggerPolicy::Delta(delta) = every {
            if !self.partitions[slot].open {
                self.bases[slot] = row.progress;
            } else if delta.threshold.is_exceeded(row.progress, self.bases[slot]) {
                self.bases[slot] = row.progress;
                self.trigger(slot, fate)?;
            }
        }
        match self.rules.eviction {
            EvictionPolicy::Count(size) => self.chains.truncate(slot, size - 1),
            EvictionPolicy::Delta(delta) => {
                self.partitions[slot].has_slid |= self.chains.evict(slot, delta.threshold, row.measure);
            }
            EvictionPolicy::Time(_) | EvictionPolicy::Punctuation(_) => {
                self.arrivals.push_back((now, slot as u32))
            }
        }
        self.admit(row, now, fate)?;
        let partition = &mut self.partitions[slot];
        if let (TriggerPolicy::Count(every), true) = (every, partition.open) {
            partition.counted += 1;
            if partition.counted == every {
                partition.counted = 0;
                return self.trigger(slot, fate);
            }
        }
        Ok(())
    }

    /// Inserts a row, and then holds the partitions to their limit.
    #[inline(always)]
    fn admit(&mut self, row: Arrival, now: i64, fate: &mut impl Fate) -> Result<()> {
        self.chains.push(row.slot, row.measure);
        let partition = &mut self.partitions[row.slot];
        let was_open = std::mem::replace(&mut partition.open, true);
        partition.dirty = true;
        self.open += usize::from(!was_open);
        let limit = self.rules.limit;
        let Some(recency) = self.recency.as_mut().filter(|_| limit.is_some() || !was_open) else {
            return Ok(());
        };
        if was_open {
            recency.remove(row.slot);
        }
        self.touches += 1;
        recency.push(
            row.slot,
            if matches!(limit, Some(PartitionLimit::PartitionAge(_))) { now } else { self.touches },
        );
        match limit {
            Some(PartitionLimit::PartitionCount(most)) => {
                self.evict_while(fate, |own, _| own.open as u64 > most)
            }
            Some(PartitionLimit::TupleCount(most)) => {
                self.evict_while(fate, |own, _| own.chains.held() as u64 > most)
            }
            Some(PartitionLimit::PartitionAge(_)) | None => Ok(()),
        }
    }

    /// `is_over` gets the stamp of the partition that would be the victim.
    fn evict_while(&mut self, fate: &mut impl Fate, is_over: impl Fn(&Self, i64) -> bool) -> Result<()> {
        let victim = |own: &Self| {
            let recency = own.recency.as_ref()?;
            recency.oldest().filter(|slot| is_over(own, recency.stamp(*slot)))
        };
        while let Some(slot) = victim(self) {
            match self.chains.show(slot) {
                Some(window) if self.rules.emits_evicted => fate.fire(window)?,
                Some(window) => fate.discard(window)?,
                None => {}
            }
            self.close(slot);
        }
        Ok(())
    }

    #[inline(always)]
    fn trigger(&mut self, slot: usize, fate: &mut impl Fate) -> Result<()> {
        let is_full = || match self.rules.eviction {
            EvictionPolicy::Count(size) => self.chains.len(slot) == size,
            EvictionPolicy::Delta(_) => self.partitions[slot].has_slid,
            EvictionPolicy::Time(_) | EvictionPolicy::Punctuation(_) => true,
        };
        if self.rules.emits_partial || is_full() {
            return self.chains.show(slot).map_or(Ok(()), |window| fate.fire(window));
        }
        Ok(())
    }

    fn flush(&mut self, slot: usize, fate: &mut impl Fate) -> Result<()> {
        self.chains.show(slot).map_or(Ok(()), |window| fate.fire(window))?;
        self.close(slot);
        Ok(())
    }

    fn close(&mut self, slot: usize) {
        self.chains.clear(slot);
        self.partitions[slot] = Partition { dirty: true, ..Partition::default() };
        self.open -= 1;
        self.recency.iter_mut().for_each(|recency| recency.remove(slot));
    }

    fn fire_all(&mut self, fate: &mut impl Fate) -> Result<()> {
        let mut next = self.recency.as_ref().and_then(Recency::oldest);
        while let Some(slot) = next {
            next = self.recency.as_ref().and_then(|recency| recency.after(slot));
            if self.rules.trigger.is_some() { self.trigger(slot, fate)? } else { self.flush(slot, fate)? }
        }
        Ok(())
    }

    /// Moves the clock on. A timer that is overdue fires once, on the windows as they were when it fell due.
    pub fn tick(&mut self, now: i64, fate: &mut impl Fate) -> Result<()> {
        if let Some(period) = self.rules.timer_period() {
            let due = *self.due.get_or_insert(now.saturating_add(period));
            if now >= due {
                self.expire(due, fate)?;
                self.fire_all(fate)?;
                self.due = Some((now - (now - due) % period).saturating_add(period));
            }
        }
        self.expire(now, fate)
    }

    fn expire(&mut self, now: i64, fate: &mut impl Fate) -> Result<()> {
        if let Some(age) = self.rules.row_age() {
            // An empty partition that no policy could tell from a new one takes no room.
            let empty_ones_matter = self.rules.firing_delta().is_some()
                || matches!(self.rules.limit, Some(PartitionLimit::PartitionCount(_)));
            while let Some(&(_, slot)) = self.arrivals.front().filter(|(time, _)| now - time > age) {
                self.arrivals.pop_front();
                let slot = slot as usize;
                if self.chains.evict(slot, DeltaThreshold::Exact(age.into()), now.into()) {
                    self.partitions[slot].dirty = true;
                    if self.chains.len(slot) == 0 && self.partitions[slot].counted == 0 && !empty_ones_matter
                    {
                        self.close(slot);
                    }
                }
            }
        }
        let Some(PartitionLimit::PartitionAge(age)) = self.rules.limit else { return Ok(()) };
        self.evict_while(fate, |_, stamp| i128::from(now - stamp) >= age.as_millis() as i128)
    }

    /// The input has ended.
    pub fn end(&mut self, fate: &mut impl Fate) -> Result<()> {
        let emits = self.rules.trigger.is_none() && self.rules.emits_partial;
        for slot in self.open_slots() {
            if emits { self.flush(slot as usize, fate)? } else { self.close(slot as usize) }
        }
        Ok(())
    }

    pub fn open_slots(&self) -> Vec<u32> {
        (0..self.partitions.len() as u32).filter(|slot| self.partitions[*slot as usize].open).collect()
    }

    /// For each row of the log, whether a window holds it.
    pub fn needed_rows(&self) -> Vec<bool> {
        self.chains.needed_rows()
    }

    /// Follows a log that now has only the `kept` rows, and keys that now have only the open `slots`.
    pub fn renumber(&mut self, kept: &[bool], slots: &[u32]) {
        self.chains.renumber(kept, slots);
        let mut renamed = vec![None; self.partitions.len()];
        slots.iter().enumerate().for_each(|(new, old)| renamed[*old as usize] = Some(new));
        self.partitions = picked(&self.partitions, slots);
        self.bases = picked(&self.bases, slots);
        self.arrivals.retain_mut(|(_, slot)| renamed[*slot as usize].map(|new| *slot = new as u32).is_some());
        if let Some(recency) = &mut self.recency {
            let old = std::mem::replace(recency, Recency::new());
            for slot in std::iter::successors(old.oldest(), |slot| old.after(*slot)) {
                renamed[slot].into_iter().for_each(|new| recency.push(new, old.stamp(slot)));
            }
        }
    }
}

/// A table that the policies do not use is empty, and stays so.
fn picked<T: Copy>(table: &[T], slots: &[u32]) -> Vec<T> {
    slots.iter().filter_map(|slot| table.get(*slot as usize).copied()).collect()
}
