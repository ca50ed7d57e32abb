//! The internal description of a window that the user has built, from which tables and streams plan their steps.

use std::time::Duration;

use datafusion::logical_expr::Expr;

use crate::plan::WindowKind;
use crate::plan::logical::policy::{PartitionLimit, WindowPolicies, WindowPolicy};
use crate::{Error, Result};

/// A window of either family.
#[derive(Clone, Debug)]
pub(super) enum WindowDefinition {
    Time(TimeWindow),
    Policy(Box<PolicyWindow>),
}

/// A tumbling, hopping, cumulating or session window.
#[derive(Clone, Debug)]
pub(super) struct TimeWindow {
    pub kind: WindowKind,
    pub time: WindowTime,
    /// Always zero for processing time.
    pub allowed_lateness: Duration,
}

/// The time by which a [`TimeWindow`] assigns rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum WindowTime {
    /// The event time of the input.
    Event,
    /// The timestamp column with this name.
    Column(String),
    Processing,
}

/// A window that is filled in arrival order, and is evicted and fired by policies.
#[derive(Clone, Debug)]
pub(super) struct PolicyWindow {
    /// What ends a tumbling window, or bounds a sliding one.
    pub size: PolicyRule,
    /// What fires a sliding window, and is never punctuation. `None` for a tumbling window.
    pub trigger: Option<PolicyRule>,
    /// Whether a window that is not full is emitted.
    pub emits_partial: bool,
    /// When the windows of whole keys are evicted.
    pub partition_limit: Option<PartitionLimit>,
    /// Whether the rows of an evicted key are emitted as a window.
    pub emits_evicted: bool,
    /// Whether the whole stream has one window, whose rows are grouped by key when it fires.
    pub across_keys: bool,
}

/// A policy whose expressions are not bound to an input yet.
#[derive(Clone, Debug)]
pub(super) enum PolicyRule {
    /// A number of rows, at least 1.
    Count(u64),
    /// Growth of `value` by more than `amount`, which is a literal number or interval.
    Delta { value: Expr, amount: Expr },
    /// A length of processing time, at least 1 ms.
    Time(Duration),
    /// A row that satisfies this condition.
    Punctuation(Expr),
    /// A marker that a source or an operator of a typed stream emits.
    Marker,
}

impl PolicyRule {
    pub fn is_punctuation(&self) -> bool {
        matches!(self, Self::Punctuation(_) | Self::Marker)
    }
}

impl WindowDefinition {
    /// Fails if the options conflict with each other.
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Time(window) => window.validate(),
            Self::Policy(window) => window.validate(),
        }
    }
}

impl TimeWindow {
    pub fn allowed_lateness_millis(&self) -> i64 {
        i64::try_from(self.allowed_lateness.as_millis()).unwrap_or(i64::MAX)
    }

    fn validate(&self) -> Result<()> {
        self.kind.validate()?;
        if self.time == WindowTime::Processing && !self.allowed_lateness.is_zero() {
            return Err(Error::invalid(
                "allowed_lateness is for event time: no row is late by processing time",
            ));
        }
        Ok(())
    }
}

impl PolicyWindow {
    /// A window with the default options: a tumbling one emits partial windows, and a sliding one does not.
    pub fn new(size: PolicyRule, trigger: Option<PolicyRule>) -> Self {
        let emits_partial = trigger.is_none();
        Self { size, trigger, emits_partial, partition_limit: None, emits_evicted: false, across_keys: false }
    }

    fn validate(&self) -> Result<()> {
        if self.emits_evicted && self.trigger.is_some() {
            return Err(Error::invalid("emit_evicted is for tumbling windows"));
        }
        if self.emits_evicted && self.partition_limit.is_none() {
            return Err(Error::invalid("emit_evicted needs partition_age, partition_count or tuple_count"));
        }
        if self.across_keys && self.partition_limit.is_some() {
            return Err(Error::invalid("a window across keys has no partitions to evict"));
        }
        Ok(())
    }

    /// The number of rows in each window, if this is a tumbling count window for each key that never evicts a key.
    pub fn plain_tumbling_count(&self) -> Option<u64> {
        let is_plain = self.trigger.is_none() && self.partition_limit.is_none() && !self.across_keys;
        match self.size {
            PolicyRule::Count(rows) if is_plain => Some(rows),
            _ => None,
        }
    }

    /// Binds the policies to an input, for the planner.
    ///
    /// `is_marker` is the expression that is true in a marker's row, or `None` for a table, which has no markers.
    /// `bind_value` binds the value of a delta, and `bind_condition` the condition of a punctuation.
    pub fn to_policies(
        &self,
        is_marker: Option<Expr>,
        bind_value: impl Fn(Expr) -> Result<Expr>,
        bind_condition: impl Fn(Expr) -> Result<Expr>,
    ) -> Result<WindowPolicies> {
        let to_policy = |rule: &PolicyRule| match rule {
            PolicyRule::Count(rows) => Ok(WindowPolicy::Count(*rows)),
            PolicyRule::Time(length) => Ok(WindowPolicy::Time(*length)),
            PolicyRule::Delta { value, amount } => {
                let amount =
                    amount.as_literal().ok_or_else(|| Error::invalid("a delta's amount is a constant"))?;
                Ok(WindowPolicy::Delta(bind_value(value.clone())?, amount.clone()))
            }
            PolicyRule::Punctuation(condition) => {
                Ok(WindowPolicy::Punctuation(bind_condition(condition.clone())?))
            }
            PolicyRule::Marker => match &is_marker {
                Some(is_marker) => Ok(WindowPolicy::Punctuation(is_marker.clone())),
                None => Err(Error::unsupported("Policy::marker on a table").help("use Policy::punctuation")),
            },
        };
        Ok(WindowPolicies {
            size: to_policy(&self.size)?,
            trigger: self.trigger.as_ref().map(to_policy).transpose()?,
            emits_partial: self.emits_partial,
            limit: self.partition_limit,
            emits_evicted: self.emits_evicted,
        })
    }
}
