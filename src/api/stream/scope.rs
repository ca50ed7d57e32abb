//! The checkpointed state and timers of a user's operator, for one key or for one partition.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::operator::typed::timers::{NextTimers, TimerClock};

/// The state and the timers of one key or one partition. Its serde layout is that of checkpoint format 1.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StateScope<S> {
    /// The user's state. The list has at most one value.
    state: Vec<S>,
    /// The event timers and the processing timers. The stored layout is a tuple.
    timers: (BTreeSet<i64>, BTreeSet<i64>),
}

impl<S> Default for StateScope<S> {
    fn default() -> Self {
        Self { state: Vec::new(), timers: Default::default() }
    }
}

impl<S> StateScope<S> {
    /// Whether there is neither state nor a timer.
    pub fn is_empty(&self) -> bool {
        self.state.is_empty() && self.next_timers() == NextTimers::default()
    }

    pub fn next_timers(&self) -> NextTimers {
        let (event, processing) = &self.timers;
        NextTimers { event: event.first().copied(), processing: processing.first().copied() }
    }

    /// The times of the timers on `clock`.
    pub fn timers_mut(&mut self, clock: TimerClock) -> &mut BTreeSet<i64> {
        let (event, processing) = &mut self.timers;
        match clock {
            TimerClock::Event => event,
            TimerClock::Processing => processing,
        }
    }

    /// The user's state, which starts as its default.
    pub fn state_mut(&mut self) -> &mut S
    where
        S: Default,
    {
        self.state.resize_with(1, S::default);
        &mut self.state[0]
    }

    pub fn clear_state(&mut self) {
        self.state.clear();
    }

    /// Takes over the timers and the state of `other`. If both scopes have state, `merge_states` combines them.
    pub fn merge<E>(
        &mut self,
        other: Self,
        mut merge_states: impl FnMut(&mut S, S) -> Result<(), E>,
    ) -> Result<(), E> {
        let (event, processing) = other.timers;
        self.timers_mut(TimerClock::Event).extend(event);
        self.timers_mut(TimerClock::Processing).extend(processing);
        for other_state in other.state {
            match self.state.first_mut() {
                Some(state) => merge_states(state, other_state)?,
                None => self.state.push(other_state),
            }
        }
        Ok(())
    }
}
