//! [`Window`] and [`Policy`]: one builder for every kind of window, for tables and streams alike.

use std::time::Duration;

use datafusion::logical_expr::{Expr, Literal};

use super::duration::{interval, whole_millis};
use super::window_definition::{PolicyRule, PolicyWindow, TimeWindow, WindowDefinition, WindowTime};
use crate::plan::WindowKind;
use crate::plan::logical::policy::PartitionLimit;
use crate::{Error, Result};

/// Describes how rows are grouped into windows.
///
/// Time windows ([`tumbling`](Self::tumbling), [`hopping`](Self::hopping), [`cumulating`](Self::cumulating) and
/// [`session`](Self::session)) use event time by default. Policy windows ([`tumbling_by`](Self::tumbling_by) and
/// [`sliding_by`](Self::sliding_by)) use the order in which each key's rows arrive. An option that does not apply to
/// the kind of window is an error when the window is used.
///
/// ```
/// use sakia::{Policy, Window, hours, minutes, seconds};
///
/// let hourly = Window::tumbling(hours(1)).offset(minutes(15));
/// let last_ten = Window::sliding_by(Policy::count(10), Policy::time(seconds(5))).partition_count(1000);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Window(Result<WindowDefinition>);

/// A condition that ends a tumbling policy window, or that bounds or fires a sliding one.
#[derive(Clone, Debug)]
pub struct Policy(PolicyRule);

impl Policy {
    /// Met after this many rows.
    pub fn count(rows: u64) -> Self {
        Self(PolicyRule::Count(rows))
    }

    /// Met when a numeric `value` has grown by more than `amount`.
    pub fn delta(value: Expr, amount: impl Literal) -> Self {
        Self(PolicyRule::Delta { value, amount: amount.lit() })
    }

    /// Met when a timestamp `value` has advanced by more than `amount`.
    pub fn delta_time(value: Expr, amount: Duration) -> Self {
        Self(PolicyRule::Delta { value, amount: interval(amount) })
    }

    /// Met after this much processing time.
    pub fn time(length: Duration) -> Self {
        Self(PolicyRule::Time(length))
    }

    /// Met by a row that satisfies `condition`. That row is not in any window. Only for tumbling windows.
    pub fn punctuation(condition: Expr) -> Self {
        Self(PolicyRule::Punctuation(condition))
    }

    /// Met by a marker that a source or an operator of a stream emits. Only for tumbling windows.
    pub fn marker() -> Self {
        Self(PolicyRule::Marker)
    }

    fn validated(self) -> Result<PolicyRule> {
        match &self.0 {
            PolicyRule::Count(rows) => require_at_least_one("count", *rows)?,
            PolicyRule::Time(length) => require_at_least_a_milli("time", *length)?,
            _ => {}
        }
        Ok(self.0)
    }
}

impl Window {
    /// Consecutive windows of one size that do not overlap, aligned to the epoch.
    pub fn tumbling(size: Duration) -> Self {
        Self::time_window(|| Ok(WindowKind::Tumble { size: to_millis("size", size)?, offset: 0 }))
    }

    /// Windows of `size`, of which one starts every `slide`.
    pub fn hopping(size: Duration, slide: Duration) -> Self {
        Self::time_window(|| {
            Ok(WindowKind::Hop {
                size: to_millis("size", size)?,
                slide: to_millis("slide", slide)?,
                offset: 0,
            })
        })
    }

    /// Windows that share a start and grow by `step`. When they reach `size`, they start again.
    pub fn cumulating(size: Duration, step: Duration) -> Self {
        Self::time_window(|| {
            Ok(WindowKind::Cumulate {
                size: to_millis("size", size)?,
                step: to_millis("step", step)?,
                offset: 0,
            })
        })
    }

    /// One window for each burst of a key's rows. The window ends when the key has had no row for `gap`.
    pub fn session(gap: Duration) -> Self {
        Self::time_window(|| Ok(WindowKind::Session { gap: to_millis("gap", gap)? }))
    }

    /// A window that fires and is emptied whenever `policy` is met.
    pub fn tumbling_by(policy: Policy) -> Self {
        Self::policy_window(|| Ok(PolicyWindow::new(policy.validated()?, None)))
    }

    /// A window that holds the most recent rows that `size` allows, and fires whenever `every` is met.
    pub fn sliding_by(size: Policy, every: Policy) -> Self {
        Self::policy_window(|| {
            let size = size.validated()?;
            let trigger = every.validated()?;
            if size.is_punctuation() || trigger.is_punctuation() {
                return Err(Error::invalid("a sliding window takes no punctuation"));
            }
            Ok(PolicyWindow::new(size, Some(trigger)))
        })
    }

    /// Consecutive windows of `rows` rows for each key.
    pub fn tumbling_count(rows: u64) -> Self {
        Self::tumbling_by(Policy::count(rows))
    }

    /// A window of each key's last `rows` rows, which fires after every `every` rows.
    pub fn sliding_count(rows: u64, every: u64) -> Self {
        Self::sliding_by(Policy::count(rows), Policy::count(every))
    }

    /// Starts the windows this much later. To start them earlier, pass the window's size minus the shift.
    pub fn offset(self, by: Duration) -> Self {
        self.set_time_option("offset", |window| match &mut window.kind {
            WindowKind::Tumble { offset, .. }
            | WindowKind::Hop { offset, .. }
            | WindowKind::Cumulate { offset, .. } => {
                *offset = to_millis("offset", by)?;
                Ok(())
            }
            WindowKind::Session { .. } => Err(Error::invalid("a session window takes no offset")),
        })
    }

    /// Uses processing time, which is the clock when each row arrives.
    pub fn processing_time(self) -> Self {
        self.set_time("processing_time", WindowTime::Processing)
    }

    /// Uses the time in this column. It must be the event time, except in batch mode, where any timestamp works.
    pub fn on(self, column: impl Into<String>) -> Self {
        self.set_time("on", WindowTime::Column(column.into()))
    }

    /// Keeps each window of a typed stream for this long after it has closed. An element that arrives in that time
    /// fires the whole window again, and the result is marked as late.
    pub fn allowed_lateness(self, lateness: Duration) -> Self {
        self.set_time_option("allowed_lateness", |window| {
            to_millis("allowed lateness", lateness)?;
            window.allowed_lateness = lateness;
            Ok(())
        })
    }

    /// Sets whether a policy window that is not full is emitted. By default a tumbling one is, at the end of the
    /// input, and a sliding one is not.
    pub fn partial(self, emitted: bool) -> Self {
        self.set_policy_option("partial", |window| {
            window.emits_partial = emitted;
            Ok(())
        })
    }

    /// Evicts the window of a key that has had no row for this long.
    pub fn partition_age(self, age: Duration) -> Self {
        self.set_partition_limit("partition_age", PartitionLimit::PartitionAge(age))
    }

    /// Evicts the windows of the least recently used keys while there are more than this many keys.
    pub fn partition_count(self, keys: u64) -> Self {
        self.set_partition_limit("partition_count", PartitionLimit::PartitionCount(keys))
    }

    /// Evicts the windows of the least recently used keys while all the windows together hold more than this many
    /// rows.
    pub fn tuple_count(self, rows: u64) -> Self {
        self.set_partition_limit("tuple_count", PartitionLimit::TupleCount(rows))
    }

    /// Emits the rows of an evicted key as a window, instead of dropping them. Only for tumbling windows.
    pub fn emit_evicted(self) -> Self {
        self.set_policy_option("emit_evicted", |window| {
            window.emits_evicted = true;
            Ok(())
        })
    }

    /// Applies the policies to the whole stream, instead of to each key. Each firing still emits one result for
    /// each key in the window.
    pub fn across_keys(self) -> Self {
        self.set_policy_option("across_keys", |window| {
            window.across_keys = true;
            Ok(())
        })
    }
}

impl Window {
    /// The window that was built. Fails if a builder method failed, or if the options conflict.
    pub(super) fn definition(&self) -> Result<WindowDefinition> {
        let definition = self.0.clone()?;
        definition.validate()?;
        Ok(definition)
    }

    fn time_window(make_kind: impl FnOnce() -> Result<WindowKind>) -> Self {
        Self(make_kind().map(|kind| {
            WindowDefinition::Time(TimeWindow {
                kind,
                time: WindowTime::Event,
                allowed_lateness: Duration::ZERO,
            })
        }))
    }

    fn policy_window(make_window: impl FnOnce() -> Result<PolicyWindow>) -> Self {
        Self(make_window().map(|window| WindowDefinition::Policy(Box::new(window))))
    }

    fn set_time(self, option: &str, time: WindowTime) -> Self {
        self.set_time_option(option, |window| {
            if window.time != WindowTime::Event {
                return Err(Error::invalid("a window goes by one time, and this one was given two"));
            }
            window.time = time;
            Ok(())
        })
    }

    fn set_partition_limit(self, option: &str, limit: PartitionLimit) -> Self {
        self.set_policy_option(option, |window| {
            match limit {
                PartitionLimit::PartitionAge(age) => require_at_least_a_milli(option, age)?,
                PartitionLimit::PartitionCount(count) | PartitionLimit::TupleCount(count) => {
                    require_at_least_one(option, count)?
                }
            }
            if window.partition_limit.is_some() {
                return Err(Error::invalid(
                    "a window takes one of partition_age, partition_count and tuple_count",
                ));
            }
            window.partition_limit = Some(limit);
            Ok(())
        })
    }

    /// Applies `change` to a time window. For a policy window, records that `option` does not apply.
    fn set_time_option(self, option: &str, change: impl FnOnce(&mut TimeWindow) -> Result<()>) -> Self {
        self.try_change(|definition| match definition {
            WindowDefinition::Time(window) => change(window),
            WindowDefinition::Policy(_) => Err(Error::invalid(format!("a policy window takes no {option}"))),
        })
    }

    /// Applies `change` to a policy window. For a time window, records that `option` does not apply.
    fn set_policy_option(self, option: &str, change: impl FnOnce(&mut PolicyWindow) -> Result<()>) -> Self {
        self.try_change(|definition| match definition {
            WindowDefinition::Policy(window) => change(window),
            WindowDefinition::Time(window) => {
                let error = Error::invalid(format!("a {} window takes no {option}", window.kind.name()));
                Err(error.help("it is for policy windows: Window::tumbling_by and Window::sliding_by"))
            }
        })
    }

    /// Applies `change`, unless an earlier call has failed.
    fn try_change(self, change: impl FnOnce(&mut WindowDefinition) -> Result<()>) -> Self {
        Self(self.0.and_then(|mut definition| {
            change(&mut definition)?;
            Ok(definition)
        }))
    }
}

/// The value of a window's `parameter` in milliseconds. Fails if it has a fraction of one.
fn to_millis(parameter: &str, length: Duration) -> Result<i64> {
    whole_millis(&format!("a window's {parameter}"), length)
}

fn require_at_least_a_milli(parameter: &str, length: Duration) -> Result<()> {
    if to_millis(parameter, length)? == 0 {
        return Err(Error::invalid(format!("a window's {parameter} must be at least 1 ms")));
    }
    Ok(())
}

fn require_at_least_one(parameter: &str, count: u64) -> Result<()> {
    if count == 0 {
        return Err(Error::invalid(format!("a window's {parameter} must be at least 1")));
    }
    Ok(())
}
