//! The fast path for `count()` over tumbling count windows.
//!
//! The result depends only on how many elements each key has, so the elements are counted before the exchange and are
//! never stored.

use std::marker::PhantomData;

use super::element::Key;
use super::fold::{CountedPartial, Windowed};
use super::keyed::{KeyContext, KeyedFunction, ValueOutcome};
use super::output::ElementBuffer;
use super::rows::ElementTime;
use crate::Result;

/// Adds up partial counts, and emits a window each time that a key has `window_size` more elements.
pub struct CountWindowCounter<K> {
    pub window_size: u64,
    /// Whether the incomplete window that is left at the end of the input is emitted.
    pub emits_partial: bool,
    pub key_type: PhantomData<K>,
}

/// Emits one window of `count` elements, followed by a marker.
fn emit_window<K: Key>(key: &K, count: u64, output: &mut ElementBuffer<Windowed<K, u64>>) {
    output.push(ElementTime::UNTIMED, Windowed::new(key.clone(), count, None, count));
    output.push_marker(ElementTime::UNTIMED);
}

impl<K: Key> KeyedFunction for CountWindowCounter<K> {
    type Key = K;
    type Value = CountedPartial<u64>;
    /// The number of elements in the key's incomplete window.
    type State = u64;
    type Output = Windowed<K, u64>;

    fn on_value(
        &self,
        context: KeyContext<Self>,
        _: ElementTime,
        partial: Self::Value,
    ) -> Result<ValueOutcome> {
        let (new_elements, _) = partial;
        let count = context.state.unwrap_or(0) + new_elements;
        for _ in 0..count / self.window_size {
            emit_window(context.key, self.window_size, context.output);
        }
        *context.state = Some(count % self.window_size);
        Ok(ValueOutcome::Accepted)
    }

    /// Every key is due at the end of the input.
    fn next_timer(_: &u64) -> Option<i64> {
        Some(i64::MAX)
    }

    fn on_timer(&self, context: KeyContext<Self>, _: i64) -> Result<()> {
        let count = context.state.take().unwrap_or(0);
        if self.emits_partial && count > 0 {
            emit_window(context.key, count, context.output);
        }
        Ok(())
    }
}
