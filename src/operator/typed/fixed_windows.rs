//! Tumbling, hopping and cumulating windows over Rust values, with allowed lateness.
//!
//! Each key has one accumulator for each of its windows. A window *closes* when the watermark reaches its last
//! millisecond, and then fires. It *expires* after the allowed lateness. In between, each late value fires it again.

use std::collections::VecDeque;

use arrow::datatypes::TimeUnit;
use serde::{Deserialize, Serialize};

use super::element::{Element, Key};
use super::fold::{Fold, WindowResultFn, Windowed};
use super::keyed::{KeyContext, KeyedFunction, TimeAdvance, ValueOutcome};
use super::output::ElementBuffer;
use super::rows::ElementTime;
use crate::Result;
use crate::operator::Progress;
use crate::operator::window::{TimeDomain, WindowSpec};
use crate::time::Watermark;

/// Folds each key's values `V` into an accumulator `A` for each window, and emits an `O` each time that one fires.
/// `C` is the type of a running total across windows: see [`WindowResultFn`].
pub struct FixedWindowFunction<K, V, A, C, O> {
    pub windows: WindowSpec,
    /// In milliseconds.
    pub allowed_lateness: i64,
    pub fold: Fold<V, A>,
    /// The number of elements that a value stands for, which is more than one if it is a partial aggregate.
    pub element_count: fn(&V) -> u64,
    pub result: WindowResultFn<K, A, C, O>,
    /// Every window whose end is at most this has closed.
    pub closed_through: i64,
}

/// The state of one key. The serde names of its fields are those of checkpoint format 1.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyWindows<A, C> {
    /// The windows that have not expired, sorted by their ends.
    #[serde(rename = "panes")]
    windows: VecDeque<WindowAccumulator<A>>,
    /// The running total across windows. The list has at most one value.
    total: Vec<C>,
    /// The next time at which one of the windows closes or expires.
    #[serde(rename = "due")]
    next_timer: Option<i64>,
}

/// One window of one key. The serde names of its fields are those of checkpoint format 1.
#[derive(Clone, Serialize, Deserialize)]
struct WindowAccumulator<A> {
    end: i64,
    /// The number of elements in the accumulator.
    count: u64,
    /// How many times the window has fired.
    firings: u64,
    #[serde(rename = "gathered")]
    accumulator: A,
}

/// Why a window fires.
#[derive(Clone, Copy)]
enum FiringCause {
    /// The window has closed.
    OnTime,
    /// An element arrived after the window had closed. The result gets that element's watermark.
    LateElement { watermark: i64 },
}

impl<A, C> KeyWindows<A, C> {
    fn new() -> Self {
        Self { windows: VecDeque::new(), total: Vec::new(), next_timer: None }
    }
}

impl<K: Key, V: Element, A: Element, C: Element, O: Element> FixedWindowFunction<K, V, A, C, O> {
    /// Emits the result of `window`, followed by a marker.
    fn emit(
        &self,
        key: &K,
        window: WindowAccumulator<A>,
        cause: FiringCause,
        total: &mut Vec<C>,
        output: &mut ElementBuffer<O>,
    ) -> Result<()> {
        let bounds = self.windows.kind.window_start(window.end)..window.end;
        let mut windowed = Windowed::new(key.clone(), window.accumulator, Some(bounds), window.count);
        windowed.pane = window.firings;
        let mut time = ElementTime::on_time(window.end - 1);
        if let FiringCause::LateElement { watermark } = cause {
            windowed.late = true;
            time.watermark = watermark;
        }
        output.push(time, (self.result)(windowed, total)?);
        output.push_marker(time);
        Ok(())
    }

    /// Fires the window at `index`, and keeps it for late elements.
    fn fire(
        &self,
        key: &K,
        state: &mut KeyWindows<A, C>,
        index: usize,
        cause: FiringCause,
        output: &mut ElementBuffer<O>,
    ) -> Result<()> {
        self.emit(key, state.windows[index].clone(), cause, &mut state.total, output)?;
        state.windows[index].firings += 1;
        Ok(())
    }

    /// Fires the windows whose end is at most `closed_through` and that have not fired yet.
    fn fire_closed(
        &self,
        key: &K,
        state: &mut KeyWindows<A, C>,
        closed_through: i64,
        output: &mut ElementBuffer<O>,
    ) -> Result<()> {
        let closed_count = state.windows.partition_point(|window| window.end <= closed_through);
        for index in 0..closed_count {
            if state.windows[index].firings == 0 {
                self.fire(key, state, index, FiringCause::OnTime, output)?;
            }
        }
        Ok(())
    }

    /// Adds `value`, which stands for `count` elements, to the window with this end. Returns the window's index.
    fn add_to_window(&self, state: &mut KeyWindows<A, C>, end: i64, value: V, count: u64) -> usize {
        let index = state.windows.partition_point(|window| window.end < end);
        match state.windows.get_mut(index) {
            Some(window) if window.end == end => {
                (self.fold.add)(&mut window.accumulator, value);
                window.count += count;
            }
            _ => {
                let accumulator = (self.fold.init)(value);
                state.windows.insert(index, WindowAccumulator { end, count, firings: 0, accumulator });
            }
        }
        index
    }

    fn expiry_time(&self, window: &WindowAccumulator<A>) -> i64 {
        window.end.saturating_add(self.allowed_lateness)
    }

    /// Sets the key's next timer, and deletes its state if that is empty.
    fn reschedule(&self, key_state: &mut Option<KeyWindows<A, C>>) {
        let Some(state) = key_state else { return };
        let next_close = state.windows.iter().find(|window| window.firings == 0).map(|window| window.end);
        let next_expiry = state.windows.front().map(|window| self.expiry_time(window));
        state.next_timer = match (next_close, next_expiry) {
            (Some(close), Some(expiry)) => Some(close.min(expiry)),
            _ => next_expiry,
        };
        if state.windows.is_empty() && state.total.is_empty() {
            *key_state = None;
        }
    }
}

impl<K: Key, V: Element, A: Element, C: Element, O: Element> KeyedFunction
    for FixedWindowFunction<K, V, A, C, O>
{
    type Key = K;
    type Value = V;
    type State = KeyWindows<A, C>;
    type Output = O;

    fn on_value(&self, context: KeyContext<Self>, time: ElementTime, value: V) -> Result<ValueOutcome> {
        let KeyContext { key, state: key_state, output } = context;
        let kind = self.windows.kind;
        let count = (self.element_count)(&value);
        let mut first_end = kind.first_end_after(time.time);
        let last_end = kind.last_end_containing(time.time);
        if first_end > last_end {
            // The value lies in a gap between hopping windows.
            return Ok(ValueOutcome::Accepted);
        }
        let closed_through = self.closed_through.max(time.watermark.saturating_add(1));
        let expired_through = closed_through.saturating_sub(self.allowed_lateness);
        if last_end <= expired_through {
            return Ok(ValueOutcome::Late);
        }
        if first_end <= expired_through {
            first_end = kind.first_end_after(expired_through);
        }

        let state = key_state.get_or_insert_with(KeyWindows::new);
        // The value's own watermark may have closed windows earlier in this micro-batch. They fire without the value.
        if first_end <= closed_through {
            self.fire_closed(key, state, closed_through, output)?;
        }
        let ends = (first_end..=last_end).step_by(kind.stride() as usize);
        let window_count = ((last_end - first_end) / kind.stride()) as usize + 1;
        for (end, value) in ends.zip(std::iter::repeat_n(value, window_count)) {
            let index = self.add_to_window(state, end, value, count);
            if end <= closed_through || state.windows[index].firings > 0 {
                let cause = FiringCause::LateElement { watermark: closed_through.saturating_sub(1) };
                self.fire(key, state, index, cause, output)?;
            }
        }
        self.reschedule(key_state);
        Ok(ValueOutcome::Accepted)
    }

    fn next_timer(state: &KeyWindows<A, C>) -> Option<i64> {
        state.next_timer
    }

    fn on_timer(&self, context: KeyContext<Self>, time: i64) -> Result<()> {
        let KeyContext { key, state: key_state, output } = context;
        let Some(state) = key_state else { return Ok(()) };
        while let Some(expired) = state.windows.pop_front_if(|window| self.expiry_time(window) <= time) {
            if expired.firings == 0 {
                self.emit(key, expired, FiringCause::OnTime, &mut state.total, output)?;
            }
        }
        self.fire_closed(key, state, time, output)?;
        self.reschedule(key_state);
        Ok(())
    }

    fn advance(&mut self, progress: Progress) -> TimeAdvance {
        let watermark = self.windows.watermark(progress);
        self.closed_through = watermark.to_ticks(TimeUnit::Millisecond).saturating_add(1);
        // Only results of event time have a watermark before the end of the input.
        let has_watermark = self.windows.domain == TimeDomain::EventTime || progress.has_ended();
        let output_watermark = if has_watermark { watermark } else { Watermark::START };
        TimeAdvance { timers_due_through: self.closed_through, output_watermark }
    }
}
