//! What an operator of the user's can see and do while it handles something.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Operator;
use crate::api::metrics::{Counter, Counters};
use crate::operator::typed::OperatorContext;
use crate::operator::typed::clock::checked_time;
use crate::operator::typed::kept::Alarms;
use crate::operator::typed::rows::{Outbox, Stamp};
use crate::{Error, Result, options};

/// A moment at which [`Operator::on_timer`] is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timer {
    /// When the watermark reaches so many milliseconds from the epoch, or the source window of this number
    /// ends. It fires before any element whose own watermark has reached it. The end of the input reaches them all.
    Event(i64),
    /// At the end of the micro-batch in which the clock reaches so many milliseconds from the epoch.
    Processing(i64),
}

impl Timer {
    pub(super) const CLOCKS: [fn(i64) -> Self; 2] = [Self::Event, Self::Processing];

    fn parts(self) -> (usize, i64) {
        match self {
            Self::Event(time) => (0, time),
            Self::Processing(time) => (1, time),
        }
    }
}

/// The state and the timers of a key or a partition.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Scope<S> {
    /// At most one.
    pub state: Vec<S>,
    pub timers: (BTreeSet<i64>, BTreeSet<i64>),
}

impl<S> Default for Scope<S> {
    fn default() -> Self {
        Self { state: Vec::new(), timers: Default::default() }
    }
}

impl<S> Scope<S> {
    pub fn alarms(&self) -> Alarms {
        [self.timers.0.first().copied(), self.timers.1.first().copied()]
    }

    pub fn is_empty(&self) -> bool {
        self.state.is_empty() && self.alarms() == [None; 2]
    }

    pub fn timers(&mut self, clock: usize) -> &mut BTreeSet<i64> {
        if clock == 0 { &mut self.timers.0 } else { &mut self.timers.1 }
    }

    fn state(&mut self) -> &mut S
    where
        S: Default,
    {
        self.state.resize_with(1, S::default);
        &mut self.state[0]
    }
}

/// What stays the same through a partition's run.
pub(super) struct Surroundings {
    pub site: OperatorContext,
    pub name: String,
    pub outputs: Vec<String>,
    pub settings: BTreeMap<String, String>,
    pub counters: Counters,
    pub is_timed: bool,
    /// Whether event timers can fire before the input ends. Event time has no watermark in batch mode.
    pub has_watermarks: bool,
}

/// An operator's view of its job: its outputs, its state and timers, and where it runs.
pub struct Context<'a, O: Operator> {
    pub(super) around: &'a Surroundings,
    pub(super) outbox: &'a mut Outbox<(u32, O::Output)>,
    pub(super) partition: &'a mut Scope<O::State>,
    pub(super) keyed: Option<(&'a O::Key, &'a mut Scope<O::State>)>,
    pub(super) call: Call<'a>,
}

/// Why the operator is called.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub stream: Option<&'a str>,
    pub timer: Option<Timer>,
    pub stamp: Stamp,
    pub now: i64,
    /// The input has ended, so no timer that is set now could ever fire.
    pub is_last: bool,
}

impl<O: Operator> Context<'_, O> {
    /// Emits to the operator's first output.
    pub fn emit(&mut self, element: O::Output) {
        self.outbox.push(self.call.stamp, (0, element));
    }

    /// Emits to the output of this name.
    pub fn emit_to(&mut self, output: &str, element: O::Output) -> Result<()> {
        let outputs = || self.around.outputs.iter().map(String::as_str);
        let index = outputs()
            .position(|name| name == output)
            .ok_or_else(|| options::unknown_name("output", output, outputs()))?;
        self.outbox.push(self.call.stamp, (index as u32, element));
        Ok(())
    }

    /// Emits a marker to every output. It flushes windows of [`Policy::marker`](crate::Policy::marker).
    pub fn punctuate(&mut self) {
        self.outbox.punctuate(self.call.stamp);
    }

    /// The key of the element or timer, if it has one.
    pub fn key(&self) -> Option<&O::Key> {
        self.keyed.as_ref().map(|(key, _)| *key)
    }

    /// The checkpointed state of the [key](Self::key), or with no key that of the partition.
    pub fn state(&mut self) -> &mut O::State {
        self.scope().state()
    }

    /// The partition's checkpointed state, even where there is a key.
    pub fn partition_state(&mut self) -> &mut O::State {
        self.partition.state()
    }

    /// Forgets what [`state`](Self::state) gives.
    pub fn clear_state(&mut self) {
        self.scope().state.clear();
    }

    /// Sets a timer for the key, or with no key for the partition. Setting it again changes nothing. One
    /// that a timer sets fires after it, and one that is set after the end of the input never fires.
    pub fn set_timer(&mut self, timer: Timer) -> Result<()> {
        let (clock, time) = timer.parts();
        if matches!(timer, Timer::Event(_)) && !self.around.is_timed {
            return Err(Error::failed("an event timer needs event time or source windows on every input"));
        }
        let firing = self.call.timer.map(Timer::parts).filter(|firing| firing.0 == clock);
        let time = checked_time(time)?.max(firing.map_or(i64::MIN, |firing| firing.1 + 1));
        if !self.call.is_last {
            self.scope().timers(clock).insert(time);
        }
        Ok(())
    }

    /// Deletes a timer of the key, or with no key of the partition.
    pub fn cancel_timer(&mut self, timer: Timer) {
        let (clock, time) = timer.parts();
        self.scope().timers(clock).remove(&time);
    }

    /// The event time, or the number of the source window, of what is emitted now.
    pub fn time(&self) -> Option<i64> {
        self.around.is_timed.then_some(self.call.stamp.time)
    }

    /// The processing time, in milliseconds from the epoch.
    pub fn now(&self) -> i64 {
        self.call.now
    }

    /// The name of the input that the element came from.
    pub fn stream_name(&self) -> Option<&str> {
        self.call.stream
    }

    /// The number of this partition, from 0.
    pub fn partition(&self) -> usize {
        self.around.site.partition
    }

    /// The number of the step's partitions.
    pub fn parallelism(&self) -> usize {
        self.around.site.parallelism
    }

    /// The step and the partition, such as `enrich/3`. No two in a job have the same.
    pub fn task_id(&self) -> String {
        format!("{}/{}", self.around.name, self.partition())
    }

    /// What was given to [`Job::set`](crate::Job::set) for this key.
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.around.settings.get(key).map(String::as_str)
    }

    /// The job's counter of this name. It is cheaper to keep it than to ask again.
    pub fn counter(&self, name: &str) -> Counter {
        self.around.counters.get_or_create(name)
    }

    fn scope(&mut self) -> &mut Scope<O::State> {
        match &mut self.keyed {
            Some((_, scope)) => scope,
            None => self.partition,
        }
    }
}
