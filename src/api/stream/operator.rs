//! The public interface of a user's own operator: the [`Operator`] trait, and the [`Context`] that its methods get.

use std::collections::BTreeMap;

use super::scope::StateScope;
use crate::api::fallible::Fallible;
use crate::api::metrics::{Counter, Counters};
use crate::operator::typed::OperatorContext;
use crate::operator::typed::element::{Element, Key};
use crate::operator::typed::event_time::checked_time;
use crate::operator::typed::output::ElementBuffer;
use crate::operator::typed::rows::{Addressed, ElementTime};
use crate::operator::typed::timers::TimerClock;
use crate::{Error, Result, options};

/// A step that you implement. Each partition has its own instance. Each input has a handler for its elements,
/// which is usually a method.
///
/// The fields of the operator are not checkpointed. Keep whatever must survive a crash in [`Context::state`].
///
/// ```
/// use sakia::{Context, Fallible, Job, Operator};
///
/// struct Changes;
///
/// impl Operator for Changes {
///     type Key = char;
///     type State = i32;
///     type Output = i32;
/// }
///
/// impl Changes {
///     fn on_reading(&mut self, reading: i32, context: &mut Context<Self>) -> Fallible {
///         let before = std::mem::replace(context.state(), reading);
///         context.emit(reading - before);
///         Ok(())
///     }
/// }
///
/// let job = Job::new().parallelism(1);
/// let readings = job.iter([('a', 5), ('b', 1), ('a', 7)]).key_by_with(|pair| pair.0, |pair| pair.1);
/// let changes = readings.transform(|| Changes, Changes::on_reading).collect();
/// job.run()?;
/// assert_eq!(changes.take(), [5, 1, 2]);
/// # Ok::<(), sakia::Error>(())
/// ```
pub trait Operator: Sized + Send + 'static {
    /// The key of the keyed inputs, or `()` if there are none.
    type Key: Key;
    /// The state that is kept for each key, and for each partition.
    type State: Element + Default;
    /// The type of the elements that the operator emits.
    type Output: Element;

    /// Called once in each run, after the state is restored and before any element or timer.
    fn setup(&mut self, _context: &mut Context<Self>) -> Fallible {
        Ok(())
    }

    /// Called when a timer that was set with [`Context::set_timer`] fires.
    fn on_timer(&mut self, _timer: Timer, _context: &mut Context<Self>) -> Fallible {
        Ok(())
    }

    /// Called after all the inputs have ended. The operator may still emit elements.
    fn finish(&mut self, _context: &mut Context<Self>) -> Fallible {
        Ok(())
    }

    /// Called at the end of a run that called [`setup`](Self::setup), whether the run finished, was stopped or
    /// failed.
    fn cleanup(&mut self) {}

    /// Merges the state of another partition into this partition's, when a job resumes with fewer partitions.
    /// The state of a key never needs merging.
    fn merge(&mut self, _own: &mut Self::State, _other: Self::State) -> Fallible {
        Err("the states of two partitions must become one, and the operator does not implement merge".into())
    }
}

/// A time at which [`Operator::on_timer`] is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timer {
    /// Fires when the watermark reaches this many milliseconds from the epoch, or when the source window with this
    /// number ends. It fires before any element whose own watermark has reached it. At the end of the input, all
    /// event timers fire.
    Event(i64),
    /// Fires at the end of the micro-batch in which the clock reaches this many milliseconds from the epoch.
    Processing(i64),
}

impl Timer {
    pub(super) fn new(clock: TimerClock, time: i64) -> Self {
        match clock {
            TimerClock::Event => Self::Event(time),
            TimerClock::Processing => Self::Processing(time),
        }
    }

    pub(super) fn clock(self) -> TimerClock {
        match self {
            Self::Event(_) => TimerClock::Event,
            Self::Processing(_) => TimerClock::Processing,
        }
    }

    pub(super) fn time(self) -> i64 {
        match self {
            Self::Event(time) | Self::Processing(time) => time,
        }
    }
}

/// The facts about one partition of an operator that stay the same throughout a run.
pub(super) struct OperatorEnvironment {
    pub context: OperatorContext,
    pub step_name: String,
    pub output_names: Vec<String>,
    /// The settings that were passed to `Job::set`, by key.
    pub settings: BTreeMap<String, String>,
    pub counters: Counters,
    /// Whether every input has event time, or every input has source windows.
    pub is_timed: bool,
    /// Whether event timers can fire before the input ends. Event time has no watermark in batch mode.
    pub has_watermarks: bool,
}

/// The circumstances of one call into the user's operator.
#[derive(Clone, Copy)]
pub(super) struct Invocation<'a> {
    /// The name of the input, if the call handles an element or a marker.
    pub input_name: Option<&'a str>,
    /// The timer, if the call handles one.
    pub timer: Option<Timer>,
    /// The time and the watermark of the elements that the call emits.
    pub output_time: ElementTime,
    /// The processing time, in milliseconds from the epoch.
    pub now: i64,
    /// Whether the input has ended, so that a timer set by this call could never fire.
    pub input_has_ended: bool,
}

/// The key that a call handles, with its state and timers.
pub(super) struct CurrentKey<'a, O: Operator> {
    pub key: &'a O::Key,
    pub scope: &'a mut StateScope<O::State>,
}

/// Gives an [`Operator`] access to its outputs, its state and timers, and its place in the job.
pub struct Context<'a, O: Operator> {
    pub(super) environment: &'a OperatorEnvironment,
    pub(super) output: &'a mut ElementBuffer<Addressed<O::Output>>,
    pub(super) partition_scope: &'a mut StateScope<O::State>,
    pub(super) current_key: Option<CurrentKey<'a, O>>,
    pub(super) invocation: Invocation<'a>,
}

impl<O: Operator> Context<'_, O> {
    /// Emits an element to the operator's first output.
    pub fn emit(&mut self, element: O::Output) {
        self.output.push(self.invocation.output_time, Addressed { target: 0, element });
    }

    /// Emits an element to the output with this name.
    pub fn emit_to(&mut self, output: &str, element: O::Output) -> Result<()> {
        let names = &self.environment.output_names;
        let Some(index) = names.iter().position(|name| name == output) else {
            return Err(options::unknown_name("output", output, names.iter().map(String::as_str)));
        };
        self.output.push(self.invocation.output_time, Addressed { target: index as u32, element });
        Ok(())
    }

    /// Emits a marker to every output. A marker flushes the windows of [`Policy::marker`](crate::Policy::marker).
    pub fn punctuate(&mut self) {
        self.output.push_marker(self.invocation.output_time);
    }

    /// The key of the current element or timer, if it has one.
    pub fn key(&self) -> Option<&O::Key> {
        self.current_key.as_ref().map(|current| current.key)
    }

    /// The checkpointed state of the current [key](Self::key), or of the partition if there is no key.
    pub fn state(&mut self) -> &mut O::State {
        self.scope().state_mut()
    }

    /// The checkpointed state of the partition, even if there is a current key.
    pub fn partition_state(&mut self) -> &mut O::State {
        self.partition_scope.state_mut()
    }

    /// Deletes the state that [`state`](Self::state) returns.
    pub fn clear_state(&mut self) {
        self.scope().clear_state();
    }

    /// Sets a timer for the current key, or for the partition if there is no key. Setting the same timer again has
    /// no effect.
    ///
    /// A timer that is set while another one on the same clock is firing is moved, if necessary, to just after
    /// that one. A timer that is set after the end of the input never fires.
    pub fn set_timer(&mut self, timer: Timer) -> Result<()> {
        let clock = timer.clock();
        if clock == TimerClock::Event && !self.environment.is_timed {
            return Err(Error::failed("an event timer needs event time or source windows on every input"));
        }
        let mut time = checked_time(timer.time())?;
        if let Some(firing) = self.invocation.timer
            && firing.clock() == clock
        {
            time = time.max(firing.time() + 1);
        }
        if !self.invocation.input_has_ended {
            self.scope().timers_mut(clock).insert(time);
        }
        Ok(())
    }

    /// Deletes a timer of the current key, or of the partition if there is no key.
    pub fn cancel_timer(&mut self, timer: Timer) {
        self.scope().timers_mut(timer.clock()).remove(&timer.time());
    }

    /// The event time, or the number of the source window, of the elements that this call emits. It is `None` if
    /// the inputs have neither.
    pub fn time(&self) -> Option<i64> {
        if self.environment.is_timed { Some(self.invocation.output_time.time) } else { None }
    }

    /// The processing time, in milliseconds from the epoch.
    pub fn now(&self) -> i64 {
        self.invocation.now
    }

    /// The name of the input that the current element came from.
    pub fn stream_name(&self) -> Option<&str> {
        self.invocation.input_name
    }

    /// The index of this partition, from 0.
    pub fn partition(&self) -> usize {
        self.environment.context.partition
    }

    /// The number of the step's partitions.
    pub fn parallelism(&self) -> usize {
        self.environment.context.parallelism
    }

    /// The name of the step and the index of the partition, such as `enrich/3`. It is unique within the job.
    pub fn task_id(&self) -> String {
        format!("{}/{}", self.environment.step_name, self.partition())
    }

    /// The value that was passed to [`Job::set`](crate::Job::set) for this key.
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.environment.settings.get(key).map(String::as_str)
    }

    /// The job's counter with this name. Keeping the counter is cheaper than looking it up again.
    pub fn counter(&self, name: &str) -> Counter {
        self.environment.counters.get_or_create(name)
    }

    /// The state and timers of the current key, or of the partition if there is no key.
    pub(super) fn scope(&mut self) -> &mut StateScope<O::State> {
        match &mut self.current_key {
            Some(current) => current.scope,
            None => self.partition_scope,
        }
    }
}
