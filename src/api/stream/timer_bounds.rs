//! Computes which event timers fire before each element of a micro-batch.
//!
//! A timer fires before the first element whose own watermark has reached it, so that results do not depend on where
//! micro-batches end. When elements come from several sources or partitions, one element's watermark says nothing about
//! the others. So a timer also waits for the operator's watermark, and for each later element of the micro-batch whose
//! own watermark has not reached it.

use foldhash::HashMap;

use crate::operator::typed::element::Key;
use crate::operator::typed::rows::ElementTime;

/// The times up to which event timers fire before one element.
#[derive(Clone, Copy)]
pub struct TimerBound {
    /// The bound for all the timers in the partition.
    pub all_keys: i64,
    /// The bound for the timers of the element's key, or for the partition's own timers if the element has no key. It
    /// is later than `all_keys` only in the micro-batch that ends the input, or if a later element of another key has an
    /// earlier watermark.
    pub own_key: i64,
}

impl TimerBound {
    /// No timer fires.
    pub const NONE: Self = Self { all_keys: i64::MIN, own_key: i64::MIN };
}

/// The watermark at which an element arrives.
///
/// An element that a window or a timer emitted, or one in a source window, has no watermark of its own. It arrives when
/// the watermark is about to reach its time.
fn arrival_watermark(element: ElementTime) -> i64 {
    if element.has_watermark() { element.watermark } else { element.time.saturating_sub(1) }
}

/// The bound for each element of a micro-batch, in arrival order.
///
/// `watermark` is the operator's watermark at the end of the micro-batch. `last_watermark` is the last one before the
/// end of the input. Past `last_watermark` an element fires only the timers of its own key, since the other keys in its
/// partition depend on the parallelism.
///
/// Where `own_key` is later than `all_keys`, it is not final until [`narrow_by_key`] has run.
pub fn compute(elements: &[ElementTime], watermark: i64, last_watermark: i64) -> Vec<TimerBound> {
    let mut bounds = vec![TimerBound::NONE; elements.len()];
    let mut suffix_min = last_watermark;
    for (bound, element) in bounds.iter_mut().zip(elements).rev() {
        let arrival = arrival_watermark(*element);
        suffix_min = suffix_min.min(arrival);
        *bound = TimerBound { all_keys: suffix_min, own_key: arrival.min(watermark) };
    }
    bounds
}

/// Lowers `own_key` so that each key's timers wait for the later elements of that key. The partition's own timers, which
/// an element without a key fires, wait for all later elements.
pub fn narrow_by_key<K: Key>(bounds: &mut [TimerBound], elements: &[ElementTime], keys: &[Option<K>]) {
    let mut suffix_min_by_key: HashMap<&K, i64> = HashMap::default();
    let mut suffix_min_of_all = i64::MAX;
    for ((bound, element), key) in bounds.iter_mut().zip(elements).zip(keys).rev() {
        let arrival = arrival_watermark(*element);
        suffix_min_of_all = suffix_min_of_all.min(arrival);
        let suffix_min = match key {
            Some(key) => suffix_min_by_key.entry(key).or_insert(i64::MAX),
            None => &mut suffix_min_of_all,
        };
        *suffix_min = arrival.min(*suffix_min);
        bound.own_key = bound.own_key.min(*suffix_min);
    }
}
