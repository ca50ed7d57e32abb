//! Fixed windows over Rust values: each key gathers into one value for each of its open windows.

use std::collections::VecDeque;

use arrow::datatypes::TimeUnit;
use serde::{Deserialize, Serialize};

use super::codec::{Element, Key};
use super::fold::{Finish, Fold, Windowed};
use super::keyed::{Entry, Logic};
use super::rows::{Outbox, Stamp};
use crate::Result;
use crate::operator::Progress;
use crate::operator::window::{TimeDomain, WindowSpec};
use crate::time::Watermark;

pub struct Panes<K, V, A, C, O> {
    pub windows: WindowSpec,
    /// In milliseconds.
    pub lateness: i64,
    pub fold: Fold<V, A>,
    /// The number of elements that a value stands for.
    pub weight: fn(&V) -> u64,
    pub finish: Finish<K, A, C, O>,
    /// Every window that ends by this has closed.
    pub closed: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Held<A, C> {
    /// By their ends.
    panes: VecDeque<Pane<A>>,
    total: Vec<C>,
    due: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Pane<A> {
    end: i64,
    count: u64,
    firings: u64,
    gathered: A,
}

impl<K: Key, V: Element, A: Element, C: Element, O: Element> Panes<K, V, A, C, O> {
    /// A late firing has the watermark of the element that caused it.
    fn fire(
        &self,
        key: &K,
        pane: Pane<A>,
        late: Option<i64>,
        total: &mut Vec<C>,
        outbox: &mut Outbox<O>,
    ) -> Result<()> {
        let bounds = Some((self.windows.kind.start_of(pane.end), pane.end));
        let result = Windowed::new(key.clone(), pane.gathered, bounds, pane.count);
        let result = Windowed { pane: pane.firings, late: late.is_some(), ..result };
        let stamp = Stamp { time: pane.end - 1, mark: late.unwrap_or(i64::MIN) };
        outbox.push(stamp, (self.finish)(result, total)?);
        outbox.punctuate(stamp);
        Ok(())
    }

    fn fire_and_keep(
        &self,
        key: &K,
        held: &mut Held<A, C>,
        at: usize,
        late: Option<i64>,
        outbox: &mut Outbox<O>,
    ) -> Result<()> {
        self.fire(key, held.panes[at].clone(), late, &mut held.total, outbox)?;
        held.panes[at].firings += 1;
        Ok(())
    }

    /// Fires the windows that end by `closed` and have not fired yet.
    fn fire_closed(&self, key: &K, held: &mut Held<A, C>, closed: i64, outbox: &mut Outbox<O>) -> Result<()> {
        for at in 0..held.panes.partition_point(|pane| pane.end <= closed) {
            if held.panes[at].firings == 0 {
                self.fire_and_keep(key, held, at, None, outbox)?;
            }
        }
        Ok(())
    }

    /// Works out when the key is next due, and lets it go if it holds nothing.
    fn settle(&self, state: &mut Option<Held<A, C>>) {
        let Some(held) = state else { return };
        let closes = held.panes.iter().find(|pane| pane.firings == 0).map(|pane| pane.end);
        let expires = held.panes.front().map(|pane| pane.end.saturating_add(self.lateness));
        held.due = closes.into_iter().chain(expires).min();
        if held.panes.is_empty() && held.total.is_empty() {
            *state = None;
        }
    }
}

impl<K: Key, V: Element, A: Element, C: Element, O: Element> Logic for Panes<K, V, A, C, O> {
    type Key = K;
    type Value = V;
    type State = Held<A, C>;
    type Output = O;

    fn take(&self, Entry { key, state, outbox }: Entry<Self>, stamp: Stamp, value: V) -> Result<bool> {
        let (kind, count) = (self.windows.kind, (self.weight)(&value));
        let (first, last) = (kind.end_after(stamp.time), kind.last_end(stamp.time));
        let closed = self.closed.max(stamp.mark.saturating_add(1));
        let expired = closed.saturating_sub(self.lateness);
        if first > last || last <= expired {
            return Ok(first > last);
        }
        let first = if expired < first { first } else { kind.end_after(expired) };
        let held = state.get_or_insert_with(|| Held { panes: VecDeque::new(), total: Vec::new(), due: None });
        // The element's own watermark may have closed windows earlier in this micro-batch. They fire before it does.
        if first <= closed {
            self.fire_closed(key, held, closed, outbox)?;
        }
        let ends = (first..=last).step_by(kind.stride() as usize);
        for (end, value) in
            ends.zip(std::iter::repeat_n(value, ((last - first) / kind.stride()) as usize + 1))
        {
            let at = held.panes.partition_point(|pane| pane.end < end);
            match held.panes.get_mut(at).filter(|pane| pane.end == end) {
                None => {
                    held.panes.insert(at, Pane { end, count, firings: 0, gathered: (self.fold.start)(value) })
                }
                Some(pane) => {
                    (self.fold.add)(&mut pane.gathered, value);
                    pane.count += count;
                }
            }
            if end <= closed || held.panes[at].firings > 0 {
                self.fire_and_keep(key, held, at, Some(closed.saturating_sub(1)), outbox)?;
            }
        }
        self.settle(state);
        Ok(true)
    }

    fn due(held: &Held<A, C>) -> Option<i64> {
        held.due
    }

    fn wake(&self, Entry { key, state, outbox }: Entry<Self>, time: i64) -> Result<()> {
        let Some(held) = state else { return Ok(()) };
        while let Some(pane) = held.panes.pop_front_if(|pane| pane.end.saturating_add(self.lateness) <= time)
        {
            if pane.firings == 0 {
                self.fire(key, pane, None, &mut held.total, outbox)?;
            }
        }
        self.fire_closed(key, held, time, outbox)?;
        self.settle(state);
        Ok(())
    }

    fn advance(&mut self, progress: Progress) -> (i64, Watermark) {
        let watermark = self.windows.watermark(progress);
        self.closed = watermark.ticks(TimeUnit::Millisecond).saturating_add(1);
        let follows = self.windows.domain == TimeDomain::EventTime || progress.has_ended();
        (self.closed, if follows { watermark } else { Watermark::START })
    }
}
