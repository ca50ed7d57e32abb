//! Processing time: the machine's clock, and the one reading of it that a whole micro-batch takes for "now".

use std::cell::Cell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// A reading of the processing-time clock, in milliseconds from the epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millis(pub i64);

thread_local! {
    /// The processing time of the micro-batch that this thread is running.
    static MICRO_BATCH_CLOCK: Cell<Option<Millis>> = const { Cell::new(None) };
}

impl Millis {
    /// Reads the machine's clock.
    pub fn wall_clock() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(since_epoch.as_millis() as i64)
    }

    /// The processing time of the micro-batch that this thread is running, or the machine's clock if it has run
    /// none. Expressions are planned once and take no context, so `PROCTIME()` and `NOW()` get the time here.
    pub fn micro_batch_clock() -> Self {
        MICRO_BATCH_CLOCK.get().unwrap_or_else(Self::wall_clock)
    }

    /// Makes [`Self::micro_batch_clock`] return this time on the current thread.
    pub fn set_micro_batch_clock(self) {
        MICRO_BATCH_CLOCK.set(Some(self));
    }

    /// This time plus `duration`, saturating at the end of the range.
    pub fn after(self, duration: Duration) -> Self {
        let millis = i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
        Self(self.0.saturating_add(millis))
    }
}
