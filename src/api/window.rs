//! Every kind of window as one builder, and the checked description that steps are planned from.

use std::time::Duration;

use datafusion::logical_expr::{Expr, Literal};

use crate::plan::WindowKind;
use crate::{Error, Result};

/// How rows are gathered into windows.
///
/// Windows over time ([`tumbling`](Self::tumbling), [`hopping`](Self::hopping),
/// [`cumulating`](Self::cumulating), [`session`](Self::session)) go by event time unless told otherwise.
/// Policy windows ([`tumbling_by`](Self::tumbling_by), [`sliding_by`](Self::sliding_by)) go by the order
/// in which each key's rows arrive. An option that does not apply to the kind fails the job when it is built.
///
/// ```
/// use sakia::{Policy, Window, hours, minutes, seconds};
///
/// let hourly = Window::tumbling(hours(1)).offset(minutes(15));
/// let last_ten = Window::sliding_by(Policy::count(10), Policy::time(seconds(5))).partition_count(1000);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Window(Result<Shape>);

/// What ends a tumbling policy window, or what bounds or fires a sliding one.
#[derive(Clone, Debug)]
pub struct Policy(Rule);

#[derive(Clone, Debug)]
pub(crate) enum Shape {
    Time(TimeWindow),
    Policy(Box<PolicyWindow>),
}

#[derive(Clone, Debug)]
pub(crate) struct TimeWindow {
    pub kind: WindowKind,
    pub clock: Clock,
    /// Zero but for event time.
    pub allowed_lateness: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    /// By this column, or else by the input's own event time.
    Event(Option<String>),
    Processing,
}

#[derive(Clone, Debug)]
pub(crate) struct PolicyWindow {
    pub size: Rule,
    /// `None` for a tumbling window. Never punctuation.
    pub every: Option<Rule>,
    pub partial: bool,
    pub eviction: Option<Eviction>,
    pub emit_evicted: bool,
    /// One window for the whole stream, whose rows are grouped by key when it fires.
    pub across_keys: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Rule {
    /// At least 1.
    Count(u64),
    /// `amount` is a literal: a number, or an interval.
    Delta { value: Expr, amount: Expr },
    /// At least 1 ms.
    Time(Duration),
    /// Rows that meet the condition, or with none the markers that sources and operators emit.
    Punctuation(Option<Expr>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Eviction {
    PartitionAge(Duration),
    PartitionCount(u64),
    TupleCount(u64),
}

impl Policy {
    /// So many rows.
    pub fn count(rows: u64) -> Self {
        Self(Rule::Count(rows))
    }

    /// A numeric `value` that has grown by more than `amount`.
    pub fn delta(value: Expr, amount: impl Literal) -> Self {
        Self(Rule::Delta { value, amount: amount.lit() })
    }

    /// A timestamp `value` that has grown by more than `amount`.
    pub fn delta_time(value: Expr, amount: Duration) -> Self {
        Self(Rule::Delta { value, amount: super::duration::interval(amount) })
    }

    /// So much processing time.
    pub fn time(length: Duration) -> Self {
        Self(Rule::Time(length))
    }

    /// A row that meets `condition`, and is itself in no window. Only for tumbling windows.
    pub fn punctuation(condition: Expr) -> Self {
        Self(Rule::Punctuation(Some(condition)))
    }

    /// A marker that a stream's source or operator emits. Only for tumbling windows.
    pub fn marker() -> Self {
        Self(Rule::Punctuation(None))
    }

    fn checked(self) -> Result<Rule> {
        match self.0 {
            Rule::Count(rows) => at_least_one("count", rows).map(Rule::Count),
            Rule::Time(length) => at_least_a_millisecond("time", length).map(Rule::Time),
            other => Ok(other),
        }
    }
}

impl Window {
    /// Back-to-back windows of one size, aligned to the epoch.
    pub fn tumbling(size: Duration) -> Self {
        Self::over_time(|| Ok(WindowKind::Tumble { size: length("size", size)?, offset: 0 }))
    }

    /// A window of `size` that starts every `slide`.
    pub fn hopping(size: Duration, slide: Duration) -> Self {
        Self::over_time(|| {
            Ok(WindowKind::Hop { size: length("size", size)?, slide: length("slide", slide)?, offset: 0 })
        })
    }

    /// Windows that share a start and grow by `step`, until they reach `size` and start again.
    pub fn cumulating(size: Duration, step: Duration) -> Self {
        Self::over_time(|| {
            Ok(WindowKind::Cumulate { size: length("size", size)?, step: length("step", step)?, offset: 0 })
        })
    }

    /// A window for each burst of a key's rows, which ends after `gap` without one.
    pub fn session(gap: Duration) -> Self {
        Self::over_time(|| Ok(WindowKind::Session { gap: length("gap", gap)? }))
    }

    /// Fires and empties whenever `policy` is met.
    pub fn tumbling_by(policy: Policy) -> Self {
        Self(policy.checked().map(|size| PolicyWindow::shape(size, None)))
    }

    /// Holds what `size` allows, and fires whenever `every` is met.
    pub fn sliding_by(size: Policy, every: Policy) -> Self {
        Self(size.checked().and_then(|size| match (size, every.checked()?) {
            (Rule::Punctuation(_), _) | (_, Rule::Punctuation(_)) => {
                Err(Error::invalid("a sliding window takes no punctuation"))
            }
            (size, every) => Ok(PolicyWindow::shape(size, Some(every))),
        }))
    }

    /// Each key's rows, so many at a time.
    pub fn tumbling_count(rows: u64) -> Self {
        Self::tumbling_by(Policy::count(rows))
    }

    /// Each key's last `rows` rows, after `every` so many.
    pub fn sliding_count(rows: u64, every: u64) -> Self {
        Self::sliding_by(Policy::count(rows), Policy::count(every))
    }

    /// Starts the windows this much later. To start them earlier, give what is left of the size.
    pub fn offset(self, by: Duration) -> Self {
        self.of_time("offset", |window| match &mut window.kind {
            WindowKind::Tumble { offset, .. }
            | WindowKind::Hop { offset, .. }
            | WindowKind::Cumulate { offset, .. } => length("offset", by).map(|by| *offset = by),
            WindowKind::Session { .. } => Err(Error::invalid("a session window takes no offset")),
        })
    }

    /// Goes by the clock at which rows arrive.
    pub fn processing_time(self) -> Self {
        self.by(Clock::Processing, "processing_time")
    }

    /// Goes by this column: the event time, or in batch mode any timestamp.
    pub fn on(self, column: impl Into<String>) -> Self {
        self.by(Clock::Event(Some(column.into())), "on")
    }

    /// Keeps a closed window of a typed stream this much longer. A row that arrives meanwhile fires it
    /// again in full, marked late.
    pub fn allowed_lateness(self, lateness: Duration) -> Self {
        self.of_time("allowed_lateness", |window| {
            window.allowed_lateness = lateness;
            length("allowed lateness", lateness).map(drop)
        })
    }

    /// Whether a window that is not full is emitted. Tumbling windows are by default, at the end of the
    /// input, and sliding ones are not.
    pub fn partial(self, emitted: bool) -> Self {
        self.of_policy("partial", |window| {
            window.partial = emitted;
            Ok(())
        })
    }

    /// Deletes the window of a key that has had no row for this long.
    pub fn partition_age(self, age: Duration) -> Self {
        self.evicting("partition_age", |name| at_least_a_millisecond(name, age).map(Eviction::PartitionAge))
    }

    /// Deletes the least recently used keys' windows while there are more keys than this.
    pub fn partition_count(self, keys: u64) -> Self {
        self.evicting("partition_count", |name| at_least_one(name, keys).map(Eviction::PartitionCount))
    }

    /// Deletes the least recently used keys' windows while all together hold more rows than this.
    pub fn tuple_count(self, rows: u64) -> Self {
        self.evicting("tuple_count", |name| at_least_one(name, rows).map(Eviction::TupleCount))
    }

    /// Emits a deleted key's rows as a window, instead of losing them. Only for tumbling windows.
    pub fn emit_evicted(self) -> Self {
        self.of_policy("emit_evicted", |window| {
            window.emit_evicted = true;
            Ok(())
        })
    }

    /// Counts over the whole stream and not for each key. A firing still gives a result for each of its keys.
    pub fn across_keys(self) -> Self {
        self.of_policy("across_keys", |window| {
            window.across_keys = true;
            Ok(())
        })
    }
}

impl Window {
    /// What it is, unless its options do not go together.
    pub(crate) fn shape(&self) -> Result<Shape> {
        let shape = self.0.clone()?;
        let conflict = match &shape {
            Shape::Time(window) => {
                window.kind.validate()?;
                (window.clock == Clock::Processing && !window.allowed_lateness.is_zero())
                    .then_some("allowed_lateness is for event time: no row is late by processing time")
            }
            Shape::Policy(window) => match (window.emit_evicted, window.eviction) {
                (true, _) if window.every.is_some() => Some("emit_evicted is for tumbling windows"),
                (true, None) => Some("emit_evicted needs partition_age, partition_count or tuple_count"),
                (_, Some(_)) if window.across_keys => Some("a window across keys has no partitions to evict"),
                _ => None,
            },
        };
        conflict.map_or(Ok(shape), |conflict| Err(Error::invalid(conflict)))
    }

    fn over_time(kind: impl FnOnce() -> Result<WindowKind>) -> Self {
        let window = |kind| TimeWindow { kind, clock: Clock::Event(None), allowed_lateness: Duration::ZERO };
        Self(kind().map(window).map(Shape::Time))
    }

    fn by(self, clock: Clock, option: &str) -> Self {
        self.of_time(option, |window| match std::mem::replace(&mut window.clock, clock) {
            Clock::Event(None) => Ok(()),
            _ => Err(Error::invalid("a window goes by one time, and this one was given two")),
        })
    }

    fn evicting(self, option: &str, eviction: impl FnOnce(&str) -> Result<Eviction>) -> Self {
        self.of_policy(option, |window| match window.eviction.replace(eviction(option)?) {
            None => Ok(()),
            Some(_) => {
                Err(Error::invalid("a window takes one of partition_age, partition_count and tuple_count"))
            }
        })
    }

    fn of_time(self, option: &str, change: impl FnOnce(&mut TimeWindow) -> Result<()>) -> Self {
        Self(self.0.and_then(|shape| match shape {
            Shape::Time(mut window) => change(&mut window).map(|()| Shape::Time(window)),
            Shape::Policy(_) => Err(Error::invalid(format!("a policy window takes no {option}"))),
        }))
    }

    fn of_policy(self, option: &str, change: impl FnOnce(&mut PolicyWindow) -> Result<()>) -> Self {
        Self(self.0.and_then(|shape| {
            match shape {
                Shape::Policy(mut window) => change(&mut window).map(|()| Shape::Policy(window)),
                Shape::Time(window) => {
                    Err(Error::invalid(format!("a {} window takes no {option}", window.kind.name()))
                        .help("it is for policy windows: Window::tumbling_by and Window::sliding_by"))
                }
            }
        }))
    }
}

impl PolicyWindow {
    fn shape(size: Rule, every: Option<Rule>) -> Shape {
        let partial = every.is_none();
        Shape::Policy(Box::new(Self {
            size,
            every,
            partial,
            eviction: None,
            emit_evicted: false,
            across_keys: false,
        }))
    }
}

/// In milliseconds.
fn length(what: &str, length: Duration) -> Result<i64> {
    match length.subsec_nanos() % 1_000_000 {
        0 => Ok(i64::try_from(length.as_millis()).unwrap_or(i64::MAX)),
        _ => {
            Err(Error::invalid(format!("a window's {what} is in whole milliseconds, and {length:?} is not")))
        }
    }
}

fn at_least_a_millisecond(what: &str, duration: Duration) -> Result<Duration> {
    match length(what, duration)? {
        0 => Err(Error::invalid(format!("a window's {what} must be at least 1 ms"))),
        _ => Ok(duration),
    }
}

fn at_least_one(what: &str, count: u64) -> Result<u64> {
    if count == 0 { Err(Error::invalid(format!("a window's {what} must be at least 1"))) } else { Ok(count) }
}
