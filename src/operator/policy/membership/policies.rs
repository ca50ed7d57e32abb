//! The state machine of policy windows. It takes rows and the clock, applies the eviction, trigger and limit
//! policies to the window of each key, and reports the windows that fire.

use std::collections::VecDeque;
use std::sync::Arc;

use super::lru_list::LruList;
use super::row_lists::{Firing, RowLists, select_entries};
use crate::Result;
use crate::operator::policy::delta::DeltaThreshold;
use crate::operator::policy::spec::{EvictionPolicy, PartitionLimit, PolicyWindowSpec, TriggerPolicy};

/// Is told of each window that fires or is evicted.
pub trait WindowListener {
    fn fire(&mut self, window: Firing<'_>) -> Result<()>;

    /// A [`PartitionLimit`] has evicted the window, which does not fire.
    fn discard(&mut self, window: Firing<'_>);
}

/// What the policies need to know about a row. A measure is a value as an integer of the same order.
#[derive(Clone, Copy)]
pub struct IncomingRow {
    /// The id of the row's key.
    pub key: usize,
    /// What a sliding window evicts the row by: the measure of its `DELTA` value, or its arrival time.
    pub eviction_measure: i128,
    /// The measure of its value for the `DELTA` that fires windows.
    pub firing_measure: i128,
}

/// The state of one key's window, besides its rows.
#[derive(Clone, Copy, Default)]
pub(super) struct WindowStatus {
    /// The number of rows since the count trigger last fired.
    pub rows_since_trigger: u64,
    /// A key whose window is not open is like one that has never appeared.
    pub is_open: bool,
    /// Whether the evicting delta has dropped a row, which makes the window full.
    pub has_evicted: bool,
    /// Whether the window has changed since the last checkpoint.
    pub has_changed: bool,
}

/// When a row of some key arrived. The order of the fields is the sort order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowArrival {
    pub time: i64,
    pub key: u32,
}

/// Tracks which rows of the log are in the window of each key. It must be given every row of the log in order,
/// through [`Self::insert`] or [`Self::punctuate`]. Times are processing time in milliseconds.
pub struct WindowMembership {
    pub(super) spec: Arc<PolicyWindowSpec>,
    pub(super) rows: RowLists,
    /// By key id.
    pub(super) windows: Vec<WindowStatus>,
    pub(super) open_key_count: usize,
    /// By key id, the measure that the firing delta compares new rows with. Empty if there is no such delta.
    pub(super) delta_bases: Vec<i128>,
    /// The keys of the open windows, if a policy needs the least recently used one or has to visit them all.
    /// Without a limit, they stay in the order in which they opened.
    pub(super) lru: Option<LruList>,
    /// A counter that stamps the keys in `lru`, unless a limit on their age makes the stamps times.
    pub(super) lru_counter: i64,
    /// If a sliding window evicts by time, the arrival of each row, oldest first.
    pub(super) arrivals: VecDeque<RowArrival>,
    /// When the timer fires next. `None` until the clock is first read, and if there is no timer.
    pub timer_due: Option<i64>,
}

impl WindowMembership {
    pub fn new(spec: Arc<PolicyWindowSpec>) -> Self {
        let needs_lru =
            spec.limit.is_some() || spec.timer_period().is_some() || spec.punctuation_column().is_some();
        let evicts_by_measure = spec.evicting_delta().is_some() || spec.max_row_age().is_some();
        Self {
            spec,
            rows: RowLists::new(evicts_by_measure),
            windows: Vec::new(),
            open_key_count: 0,
            delta_bases: Vec::new(),
            lru: if needs_lru { Some(LruList::new()) } else { None },
            lru_counter: 0,
            arrivals: VecDeque::new(),
            timer_due: None,
        }
    }

    /// The number of rows in all windows.
    pub fn live_rows(&self) -> usize {
        self.rows.live_rows()
    }

    /// For each row of the log, whether a window holds it.
    pub fn live_row_flags(&self) -> Vec<bool> {
        self.rows.live_row_flags()
    }

    pub fn open_key_count(&self) -> usize {
        self.open_key_count
    }

    /// The ids of the keys whose windows are open, in ascending order.
    pub fn open_keys(&self) -> Vec<u32> {
        (0..self.windows.len() as u32).filter(|key| self.windows[*key as usize].is_open).collect()
    }

    pub fn memory_bytes(&self) -> usize {
        self.rows.memory_bytes()
            + self.windows.capacity() * size_of::<WindowStatus>()
            + self.delta_bases.capacity() * size_of::<i128>()
            + self.arrivals.capacity() * size_of::<RowArrival>()
            + self.lru.as_ref().map_or(0, LruList::memory_bytes)
    }

    /// Makes room for key ids below `key_count`. Call it before inserting a row with a new key.
    pub fn resize(&mut self, key_count: usize) {
        self.rows.resize(key_count);
        self.windows.resize(key_count, WindowStatus::default());
        if self.spec.firing_delta().is_some() {
            self.delta_bases.resize(key_count, 0);
        }
    }

    /// Takes the next row of the log.
    #[inline]
    pub fn insert(&mut self, row: IncomingRow, now: i64, listener: &mut impl WindowListener) -> Result<()> {
        match self.spec.trigger {
            None => self.insert_tumbling(row, now, listener),
            Some(trigger) => self.insert_sliding(row, trigger, now, listener),
        }
    }

    /// Takes the next row of the log, which is a punctuation: it joins no window, and fires them all.
    pub fn punctuate(&mut self, listener: &mut impl WindowListener) -> Result<()> {
        self.rows.skip_row();
        self.fire_all(listener)
    }

    /// A delta fires the window before the row that exceeds it, and a count after the row that fills it.
    #[inline]
    fn insert_tumbling(
        &mut self,
        row: IncomingRow,
        now: i64,
        listener: &mut impl WindowListener,
    ) -> Result<()> {
        let key = row.key;
        if let EvictionPolicy::Delta(delta) = self.spec.eviction {
            if self.windows[key].is_open
                && delta.threshold.is_exceeded(row.firing_measure, self.delta_bases[key])
            {
                self.fire_and_close(key, listener)?;
            }
            if !self.windows[key].is_open {
                self.delta_bases[key] = row.firing_measure;
            }
        }
        self.add_row(row, now, listener)?;
        match self.spec.eviction {
            EvictionPolicy::Count(size) if self.rows.len(key) == size => self.fire_and_close(key, listener),
            _ => Ok(()),
        }
    }

    /// The order is: a delta trigger, eviction, the insert, and a count trigger.
    #[inline]
    fn insert_sliding(
        &mut self,
        row: IncomingRow,
        trigger: TriggerPolicy,
        now: i64,
        listener: &mut impl WindowListener,
    ) -> Result<()> {
        let key = row.key;
        if let TriggerPolicy::Delta(delta) = trigger {
            if !self.windows[key].is_open {
                self.delta_bases[key] = row.firing_measure;
            } else if delta.threshold.is_exceeded(row.firing_measure, self.delta_bases[key]) {
                self.delta_bases[key] = row.firing_measure;
                self.trigger_sliding(key, listener)?;
            }
        }
        match self.spec.eviction {
            EvictionPolicy::Count(size) => self.rows.keep_newest(key, size - 1),
            EvictionPolicy::Delta(delta) => {
                self.windows[key].has_evicted |= self.rows.evict(key, delta.threshold, row.eviction_measure);
            }
            EvictionPolicy::Time(_) | EvictionPolicy::Punctuation(_) => {
                self.arrivals.push_back(RowArrival { time: now, key: key as u32 });
            }
        }
        self.add_row(row, now, listener)?;
        // A limit may have evicted this very window.
        let window = &mut self.windows[key];
        if let TriggerPolicy::Count(interval) = trigger
            && window.is_open
        {
            window.rows_since_trigger += 1;
            if window.rows_since_trigger == interval {
                window.rows_since_trigger = 0;
                return self.trigger_sliding(key, listener);
            }
        }
        Ok(())
    }

    /// Adds a row to its key's window, and then evicts windows until a limit on keys or rows holds.
    #[inline(always)]
    fn add_row(&mut self, row: IncomingRow, now: i64, listener: &mut impl WindowListener) -> Result<()> {
        self.rows.push(row.key, row.eviction_measure);
        let window = &mut self.windows[row.key];
        let was_open = window.is_open;
        window.is_open = true;
        window.has_changed = true;
        self.open_key_count += usize::from(!was_open);

        let limit = self.spec.limit;
        let Some(lru) = &mut self.lru else { return Ok(()) };
        if was_open {
            if limit.is_none() {
                return Ok(());
            }
            lru.remove(row.key);
        }
        self.lru_counter += 1;
        let stamp =
            if matches!(limit, Some(PartitionLimit::PartitionAge(_))) { now } else { self.lru_counter };
        lru.push(row.key, stamp);
        match limit {
            Some(PartitionLimit::PartitionCount(max_keys)) => {
                self.evict_oldest_while(listener, |membership, _| membership.open_key_count as u64 > max_keys)
            }
            Some(PartitionLimit::TupleCount(max_rows)) => {
                self.evict_oldest_while(listener, |membership, _| membership.live_rows() as u64 > max_rows)
            }
            Some(PartitionLimit::PartitionAge(_)) | None => Ok(()),
        }
    }

    /// Evicts the window of the least recently used key while `should_evict`, which gets that key's stamp, holds.
    fn evict_oldest_while(
        &mut self,
        listener: &mut impl WindowListener,
        should_evict: impl Fn(&Self, i64) -> bool,
    ) -> Result<()> {
        while let Some(lru) = &self.lru
            && let Some(key) = lru.oldest()
            && should_evict(self, lru.stamp(key))
        {
            if let Some(window) = self.rows.firing(key) {
                if self.spec.emits_evicted {
                    listener.fire(window)?;
                } else {
                    listener.discard(window);
                }
            }
            self.close(key);
        }
        Ok(())
    }

    /// Fires a sliding window if it is full, or if partial windows fire too.
    #[inline(always)]
    fn trigger_sliding(&mut self, key: usize, listener: &mut impl WindowListener) -> Result<()> {
        let is_full = || match self.spec.eviction {
            EvictionPolicy::Count(size) => self.rows.len(key) == size,
            EvictionPolicy::Delta(_) => self.windows[key].has_evicted,
            EvictionPolicy::Time(_) | EvictionPolicy::Punctuation(_) => true,
        };
        let should_fire = self.spec.emits_partial || is_full();
        if should_fire && let Some(window) = self.rows.firing(key) {
            return listener.fire(window);
        }
        Ok(())
    }

    /// Ends a tumbling window.
    fn fire_and_close(&mut self, key: usize, listener: &mut impl WindowListener) -> Result<()> {
        if let Some(window) = self.rows.firing(key) {
            listener.fire(window)?;
        }
        self.close(key);
        Ok(())
    }

    /// Drops an open window without firing it.
    fn close(&mut self, key: usize) {
        self.rows.clear(key);
        self.windows[key] = WindowStatus { has_changed: true, ..WindowStatus::default() };
        self.open_key_count -= 1;
        if let Some(lru) = &mut self.lru {
            lru.remove(key);
        }
    }

    /// Fires the windows of all keys, for the timer or a punctuation.
    fn fire_all(&mut self, listener: &mut impl WindowListener) -> Result<()> {
        let mut next_key = self.lru.as_ref().and_then(LruList::oldest);
        while let Some(key) = next_key {
            next_key = self.lru.as_ref().and_then(|lru| lru.newer_than(key));
            if self.spec.is_sliding() {
                self.trigger_sliding(key, listener)?;
            } else {
                self.fire_and_close(key, listener)?;
            }
        }
        Ok(())
    }

    /// Applies the policies that depend on time. An overdue timer fires once, on the windows as they were when it
    /// was due.
    pub fn advance_clock(&mut self, now: i64, listener: &mut impl WindowListener) -> Result<()> {
        if let Some(period) = self.spec.timer_period() {
            let due = *self.timer_due.get_or_insert(now.saturating_add(period));
            if now >= due {
                self.expire(due, listener)?;
                self.fire_all(listener)?;
                let last_due = now - (now - due) % period;
                self.timer_due = Some(last_due.saturating_add(period));
            }
        }
        self.expire(now, listener)
    }

    /// Evicts the rows and the keys that are too old at `now`.
    fn expire(&mut self, now: i64, listener: &mut impl WindowListener) -> Result<()> {
        if let Some(max_age) = self.spec.max_row_age() {
            self.expire_rows(now, max_age);
        }
        let Some(PartitionLimit::PartitionAge(max_age)) = self.spec.limit else { return Ok(()) };
        self.evict_oldest_while(listener, |_, last_used| {
            i128::from(now - last_used) >= max_age.as_millis() as i128
        })
    }

    fn expire_rows(&mut self, now: i64, max_age: i64) {
        // An empty window is closed, to free its memory, unless a policy could tell it from a new one.
        let keeps_empty_windows = self.spec.firing_delta().is_some()
            || matches!(self.spec.limit, Some(PartitionLimit::PartitionCount(_)));
        while let Some(&arrival) = self.arrivals.front()
            && now - arrival.time > max_age
        {
            self.arrivals.pop_front();
            let key = arrival.key as usize;
            if !self.rows.evict(key, DeltaThreshold::Exact(max_age.into()), now.into()) {
                continue;
            }
            self.windows[key].has_changed = true;
            if self.rows.len(key) == 0 && self.windows[key].rows_since_trigger == 0 && !keeps_empty_windows {
                self.close(key);
            }
        }
    }

    /// Closes all windows at the end of the input. Tumbling ones fire first if partial windows are emitted.
    pub fn end_input(&mut self, listener: &mut impl WindowListener) -> Result<()> {
        let fires = !self.spec.is_sliding() && self.spec.emits_partial;
        for key in self.open_keys() {
            if fires {
                self.fire_and_close(key as usize, listener)?;
            } else {
                self.close(key as usize);
            }
        }
        Ok(())
    }

    /// Follows a compaction that kept the rows flagged in `keep_rows` and the `open_keys`, and renumbered both.
    pub fn renumber(&mut self, keep_rows: &[bool], open_keys: &[u32]) {
        let mut new_ids = vec![None; self.windows.len()];
        for (new_id, old_id) in (0..).zip(open_keys) {
            new_ids[*old_id as usize] = Some(new_id);
        }
        self.rows.renumber(keep_rows, open_keys);
        self.windows = select_entries(&self.windows, open_keys);
        self.delta_bases = select_entries(&self.delta_bases, open_keys);
        self.arrivals.retain_mut(|arrival| {
            let Some(new_id) = new_ids[arrival.key as usize] else { return false };
            arrival.key = new_id;
            true
        });
        if let Some(lru) = &mut self.lru {
            *lru = lru.renumbered(&new_ids);
        }
    }
}
