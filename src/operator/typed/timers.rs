//! The timers of keyed state: the two clocks, and the queue of the keys that are due on each.

use std::collections::BTreeMap;

/// The clock that a timer follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimerClock {
    /// The watermark.
    Event,
    /// The wall clock.
    Processing,
}

/// The time of the earliest timer that a key or a partition has on each clock.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct NextTimers {
    pub event: Option<i64>,
    pub processing: Option<i64>,
}

impl NextTimers {
    pub fn on(self, clock: TimerClock) -> Option<i64> {
        match clock {
            TimerClock::Event => self.event,
            TimerClock::Processing => self.processing,
        }
    }
}

/// The keys that have a timer at one time.
pub struct DueKeys<K> {
    pub time: i64,
    pub keys: Vec<K>,
}

/// For each clock, the keys in the order of their next timers.
///
/// Deletion is lazy: an entry stays when its timer is moved or cancelled, so the caller checks each key that it pops.
pub struct TimerQueue<K> {
    event: BTreeMap<i64, Vec<K>>,
    processing: BTreeMap<i64, Vec<K>>,
}

impl<K: Clone> TimerQueue<K> {
    pub fn new() -> Self {
        Self { event: BTreeMap::new(), processing: BTreeMap::new() }
    }

    /// Enqueues `key` on each clock whose next timer has changed from `old` to `new`.
    pub fn reschedule(&mut self, key: &K, old: NextTimers, new: NextTimers) {
        for clock in [TimerClock::Event, TimerClock::Processing] {
            if new.on(clock) != old.on(clock)
                && let Some(time) = new.on(clock)
            {
                self.queue(clock).entry(time).or_default().push(key.clone());
            }
        }
    }

    /// Removes the keys with the earliest time on `clock`, unless that time is after `reached`.
    pub fn pop_due(&mut self, clock: TimerClock, reached: i64) -> Option<DueKeys<K>> {
        let earliest = self.queue(clock).first_entry()?;
        if *earliest.key() > reached {
            return None;
        }
        let (time, keys) = earliest.remove_entry();
        Some(DueKeys { time, keys })
    }

    fn queue(&mut self, clock: TimerClock) -> &mut BTreeMap<i64, Vec<K>> {
        match clock {
            TimerClock::Event => &mut self.event,
            TimerClock::Processing => &mut self.processing,
        }
    }
}
