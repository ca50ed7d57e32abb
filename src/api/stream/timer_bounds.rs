//! Works out which event timers fire before each element of a micro-batch.
//!
//! A timer fires before the first element whose own watermark has reached it, so that the ends of micro-batches make
//! no difference. Where elements come from several sources or partitions, one element's watermark says nothing of
//! the others. So a timer also waits for the operator's watermark, and for each later element of the micro-batch whose
//! own watermark has not reached it.

use foldhash::HashMap;

use super::Key;
use crate::operator::typed::rows::Stamp;

/// The times up to which event timers fire before an element.
#[derive(Clone, Copy)]
pub struct TimerBound {
    /// For all the timers of the partition.
    pub all: i64,
    /// For those of the element's key, or with no key for the partition's own. It is later than `all` only in the
    /// micro-batch that ends the input, or if a later element of another key has an earlier watermark.
    pub key: i64,
}

impl TimerBound {
    pub const NONE: Self = Self { all: i64::MIN, key: i64::MIN };
}

/// An element that a window or a timer emitted, or one of a source window, has no watermark of its own. It comes when
/// the watermark is about to reach its time.
fn own_watermark(stamp: Stamp) -> i64 {
    if stamp.mark == i64::MIN { stamp.time.saturating_sub(1) } else { stamp.mark }
}

/// The bounds for the elements of a micro-batch, in arrival order. `watermark` is the operator's watermark at the end of
/// the micro-batch. `last_watermark` is the last one before the end of the input. Past `last_watermark` an element fires
/// only the timers of its own key, since the other keys in its partition depend on the parallelism.
///
/// Where `key` is further than `all`, it is not final until [`narrow_by_key`] has run.
pub fn bounds(stamps: &[Stamp], watermark: i64, last_watermark: i64) -> Vec<TimerBound> {
    let mut bounds = vec![TimerBound::NONE; stamps.len()];
    let mut latest = last_watermark;
    for (bound, stamp) in bounds.iter_mut().zip(stamps).rev() {
        let own = own_watermark(*stamp);
        latest = latest.min(own);
        *bound = TimerBound { all: latest, key: own.min(watermark) };
    }
    bounds
}

/// Holds each key's timers back for the later elements of that key. The partition's own timers, which are those of an
/// element without a key, wait for all later elements.
pub fn narrow_by_key<K: Key>(bounds: &mut [TimerBound], stamps: &[Stamp], keys: &[Option<K>]) {
    let mut latest_by_key: HashMap<&K, i64> = HashMap::default();
    let mut latest_of_all = i64::MAX;
    for ((bound, stamp), key) in bounds.iter_mut().zip(stamps).zip(keys).rev() {
        latest_of_all = latest_of_all.min(own_watermark(*stamp));
        let latest = match key {
            Some(key) => latest_by_key.entry(key).or_insert(i64::MAX),
            None => &mut latest_of_all,
        };
        *latest = own_watermark(*stamp).min(*latest);
        bound.key = bound.key.min(*latest);
    }
}
