//! The numbers that a job's own code keeps.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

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

#[derive(Clone, Debug, Default)]
pub struct Counters(Arc<Mutex<BTreeMap<String, Counter>>>);

impl Counters {
    pub fn get_or_create(&self, name: &str) -> Counter {
        self.all().entry(name.to_owned()).or_default().clone()
    }

    pub fn values(&self) -> BTreeMap<String, i64> {
        self.all().iter().map(|(name, counter)| (name.clone(), counter.get())).collect()
    }

    /// How they differ from `earlier`, which then takes their values.
    pub fn since(&self, earlier: &mut BTreeMap<String, i64>) -> BTreeMap<String, i64> {
        let before = std::mem::replace(earlier, self.values());
        let added =
            |(name, now): (&String, &i64)| (name.clone(), now.wrapping_sub(*before.get(name).unwrap_or(&0)));
        earlier.iter().map(added).collect()
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<String, Counter>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
