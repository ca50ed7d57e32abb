//! A table in windows, and what is computed for each of them.

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, SortExpr};

use super::expr::col;
use super::keyed::Keyed;
use super::window::{Clock, Eviction, PolicyWindow, Rule, Shape, TimeWindow};
use super::{KeyedTable, Table, Window};
use crate::function::PROCTIME;
use crate::plan::TimeWindowNode;
use crate::plan::logical::policy;
use crate::plan::logical::policy::{PartitionLimit, WINDOW_ID, WindowPolicies, WindowPolicy};
use crate::{Error, Result};

/// A table whose rows are gathered into windows, for each key if it has any.
///
/// Results tell their window by `window_start` and `window_end`, or for a policy window by `window_id`.
/// These replace any columns of an earlier window.
///
/// ```
/// use sakia::prelude::*;
///
/// let job = Job::new();
/// let daily = job
///     .read(Parquet::at("testdata/flights"))?
///     .event_time("departure", minutes(10))?
///     .key_by([col("origin")])
///     .window(Window::tumbling(days(1)))
///     .aggregate([count_rows().alias("flights"), max(col("dep_delay")).alias("worst")])?
///     .collect()?;
/// job.run()?;
/// assert_eq!(daily.len(), 3 * 31);
/// # Ok::<(), sakia::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct WindowedTable {
    pub(super) input: KeyedTable,
    pub(super) window: Window,
    pub(super) shows_time: bool,
}

const WINDOW_START: &str = "window_start";
pub(super) const WINDOW_END: &str = "window_end";
pub(super) const WINDOW_TIME: &str = "window_time";
pub(super) const WINDOW_COLUMNS: [&str; 4] = [WINDOW_START, WINDOW_END, WINDOW_TIME, WINDOW_ID];
/// Holds the time for a window that has no column for it, or whose column gives way.
const OWN_TIME: &str = "__time";

impl WindowedTable {
    pub(super) fn new(input: KeyedTable, window: Window) -> Self {
        Self { input, window, shows_time: false }
    }

    /// Also gives `window_time`, the last instant of each window, so that the result can be windowed again.
    pub fn with_window_time(self) -> Self {
        Self { shows_time: true, ..self }
    }

    /// One row for each key and window: the keys, the window, then these expressions over aggregates.
    pub fn aggregate(self, aggregates: impl IntoIterator<Item = Expr>) -> Result<Table> {
        self.closed_by(|rows| rows.aggregate(aggregates))
    }

    /// The first `n` rows of each key and window in this order, followed by the window and a column `rank`
    /// that counts from 1.
    pub fn top_n(self, n: usize, order: impl IntoIterator<Item = SortExpr>) -> Result<Table> {
        self.closed_by(|rows| rows.top_n(n, order))
    }

    pub(super) fn closed_by(self, step: impl FnOnce(Keyed) -> Result<Table>) -> Result<Table> {
        let input = self.input.0?;
        let inputs = vec![input.table.plan().clone()];
        Ok(closed(step(labelled(input, &self.window.shape()?, self.shows_time)?)?).made_from(inputs))
    }
}

/// No watermark follows the rows' own time once they have waited for their window.
pub(super) fn closed(table: Table) -> Table {
    let time = table.has(WINDOW_TIME).then(|| WINDOW_TIME.to_owned());
    table.with_time(time)
}

/// Each row once for each of its windows, with the columns of the window added to it and to its keys.
pub(super) fn labelled(mut input: Keyed, shape: &Shape, shows_time: bool) -> Result<Keyed> {
    if let Some(key) = input.keys.iter().find(|key| WINDOW_COLUMNS.contains(&key.as_str())) {
        let error = Error::invalid(format!("the key '{key}' has the name of a window's column"));
        return Err(error.help("give it an alias"));
    }
    let (table, added) = match shape {
        Shape::Time(window) => {
            let table = over_time(&input, window)?
                .without(|name| name == OWN_TIME || name == WINDOW_TIME && !shows_time)?;
            (table, &WINDOW_COLUMNS[..2 + usize::from(shows_time)])
        }
        Shape::Policy(_) if shows_time => return Err(Error::invalid("a policy window has no window_time")),
        Shape::Policy(window) => (by_policy(&input, window)?, &WINDOW_COLUMNS[3..]),
    };
    input.keys.extend(added.iter().map(|name| name.to_string()));
    Ok(Keyed { table, keys: input.keys })
}

fn over_time(input: &Keyed, window: &TimeWindow) -> Result<Table> {
    if !window.allowed_lateness.is_zero() {
        return Err(Error::unsupported("allowed_lateness on a table").help("convert it to a typed stream"));
    }
    let table = input.table.clone();
    let earlier_window = table.has(WINDOW_TIME).then_some(WINDOW_TIME);
    let time = match &window.clock {
        Clock::Processing => table.job().call(PROCTIME, [])?,
        Clock::Event(named) => col(named.as_deref().or(table.time()).or(earlier_window).ok_or_else(|| {
            Error::invalid("the table has no event time for its windows to go by").help(
                "declare one with event_time, keep it with with_window_time, or use Window::on or Window::processing_time",
            )
        })?),
    };
    let (table, time) = match time.try_as_col().filter(|column| !WINDOW_COLUMNS.contains(&column.name())) {
        Some(_) => (table, time),
        None => (table.with_column(OWN_TIME, time)?, col(OWN_TIME)),
    };
    let table = table.without(|name| WINDOW_COLUMNS.contains(&name))?;
    let input = Keyed { table, keys: input.keys.clone() };
    let time: Option<Column> = input.table.bind(time)?.try_as_col().cloned();
    let time = time.ok_or_else(|| Error::internal("a window's time is no column"))?;
    let keys = if window.kind.is_session() { input.key_exprs()? } else { Vec::new() };
    input.table.then(|plan| {
        TimeWindowNode::plan(plan.build()?, window.kind, time, keys).map(LogicalPlanBuilder::from)
    })
}

fn by_policy(input: &Keyed, window: &PolicyWindow) -> Result<Table> {
    let table = input.table.clone().without(|name| WINDOW_COLUMNS.contains(&name))?;
    let policy = |rule: &Rule| {
        Ok(match rule.clone() {
            Rule::Count(rows) => WindowPolicy::Count(rows),
            Rule::Time(length) => WindowPolicy::Time(length),
            Rule::Delta { value, amount } => {
                let amount =
                    amount.as_literal().ok_or_else(|| Error::invalid("a delta's amount is a constant"))?;
                WindowPolicy::Delta(table.of_a_row(value)?, amount.clone())
            }
            Rule::Punctuation(Some(condition)) => WindowPolicy::Punctuation(table.condition(condition)?),
            Rule::Punctuation(None) => {
                return Err(Error::unsupported("WindowPolicy::marker on a table")
                    .help("use WindowPolicy::punctuation"));
            }
        })
    };
    let policies = WindowPolicies {
        size: policy(&window.size)?,
        trigger: window.every.as_ref().map(policy).transpose()?,
        partial: window.partial,
        limit: window.eviction.map(|eviction| match eviction {
            Eviction::PartitionAge(age) => PartitionLimit::PartitionAge(age),
            Eviction::PartitionCount(keys) => PartitionLimit::PartitionCount(keys),
            Eviction::TupleCount(rows) => PartitionLimit::TupleCount(rows),
        }),
        emit_evicted: window.emit_evicted,
    };
    let keyed = Keyed { table, keys: if window.across_keys { Vec::new() } else { input.keys.clone() } };
    let keys = keyed.key_exprs()?;
    keyed.table.then(|plan| {
        policy::PolicyWindowNode::plan(plan.build()?, keys, policies).map(LogicalPlanBuilder::from)
    })
}
