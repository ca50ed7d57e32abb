//! The counters that a user's own code keeps during a job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

/// A number that your own code keeps. It is in no checkpoint. What workers add to it reaches the
/// driver with each micro-batch.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicI64>);

impl Counter {
    /// Adds `amount`, which may be negative.
    pub fn add(&self, amount: i64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    /// The sum of all that was added.
    pub fn get(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The counters of a job in one process, by name. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Counters(Arc<Mutex<BTreeMap<String, Counter>>>);

impl Counters {
    pub fn get_or_create(&self, name: &str) -> Counter {
        self.0.lock().entry(name.to_owned()).or_default().clone()
    }

    /// The present value of each counter.
    pub fn values(&self) -> BTreeMap<String, i64> {
        self.0.lock().iter().map(|(name, counter)| (name.clone(), counter.get())).collect()
    }

    /// Returns how much each counter has changed from its `reported` value, and brings `reported` up to date.
    pub fn take_deltas(&self, reported: &mut BTreeMap<String, i64>) -> BTreeMap<String, i64> {
        let mut deltas = BTreeMap::new();
        for (name, value) in self.values() {
            let previous = reported.insert(name.clone(), value).unwrap_or(0);
            deltas.insert(name, value.wrapping_sub(previous));
        }
        deltas
    }
}
