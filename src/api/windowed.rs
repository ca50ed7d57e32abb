//! Tables in windows: assigning rows to windows, and the aggregates and Top-N of each window.

use datafusion::logical_expr::{Expr, LogicalPlanBuilder, SortExpr};

use super::expr::col;
use super::keyed::{KeyedTable, TableWithKeys};
use super::table::Table;
use super::window::Window;
use super::window_definition::{PolicyWindow, TimeWindow, WindowDefinition, WindowTime};
use crate::function::PROCTIME;
use crate::plan::TimeWindowNode;
use crate::plan::logical::policy::{PolicyWindowNode, WINDOW_ID};
use crate::{Error, Result};

/// A table whose rows are grouped into windows, separately for each key if it has keys.
///
/// Each result identifies its window by the columns `window_start` and `window_end`, or by `window_id` for a policy
/// window. These columns replace those of any earlier window.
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
    /// Whether the results have the column `window_time`.
    pub(super) has_window_time: bool,
}

const WINDOW_START: &str = "window_start";
pub(super) const WINDOW_END: &str = "window_end";
pub(super) const WINDOW_TIME: &str = "window_time";
/// A temporary column for the time that a window uses, if that is computed or is in a column of an earlier window.
const TEMPORARY_TIME: &str = "__time";

/// Whether `name` is one of the columns that windows add.
pub(super) fn is_window_column(name: &str) -> bool {
    [WINDOW_START, WINDOW_END, WINDOW_TIME, WINDOW_ID].contains(&name)
}

impl Table {
    /// Groups all the rows into windows, without a key.
    pub fn window(self, window: Window) -> WindowedTable {
        self.key_by([]).window(window)
    }
}

impl KeyedTable {
    /// Groups the rows of each key into windows.
    pub fn window(self, window: Window) -> WindowedTable {
        WindowedTable { input: self, window, has_window_time: false }
    }
}

impl WindowedTable {
    /// Adds the column `window_time`, the last instant of each window, so that the result can be windowed again.
    pub fn with_window_time(self) -> Self {
        Self { has_window_time: true, ..self }
    }

    /// Computes one row for each key and window. It has the key columns, then the window's columns, then
    /// `aggregates`, which are expressions over aggregate functions.
    pub fn aggregate(self, aggregates: impl IntoIterator<Item = Expr>) -> Result<Table> {
        self.per_window(|rows| rows.aggregate(aggregates))
    }

    /// Keeps the first `n` rows of each key and window in this order. It appends the window's columns, and a column
    /// `rank` that counts from 1.
    pub fn top_n(self, n: usize, order: impl IntoIterator<Item = SortExpr>) -> Result<Table> {
        self.per_window(|rows| rows.top_n(n, order))
    }

    /// Assigns the rows to windows, and applies `step` to them with the window's columns among the keys.
    pub(super) fn per_window(self, step: impl FnOnce(TableWithKeys) -> Result<Table>) -> Result<Table> {
        let input = self.input.0?;
        let step_inputs = vec![input.table.plan().clone()];
        let assigned = assign_windows(input, &self.window.definition()?, self.has_window_time)?;
        Ok(timed_by_window_time(step(assigned)?).with_step_inputs(step_inputs))
    }
}

/// Makes `window_time` the time of a window's results, if they have that column. The watermark does not follow the rows'
/// original time after they have waited for their window.
pub(super) fn timed_by_window_time(results: Table) -> Table {
    let time_column = if results.has_column(WINDOW_TIME) { Some(WINDOW_TIME.to_owned()) } else { None };
    results.with_time_column(time_column)
}

/// Repeats each row once for each of its windows, and appends the window's columns to the row and to the keys.
pub(super) fn assign_windows(
    input: TableWithKeys,
    window: &WindowDefinition,
    has_window_time: bool,
) -> Result<TableWithKeys> {
    if let Some(key) = input.keys.iter().find(|key| is_window_column(key)) {
        let error = Error::invalid(format!("the key '{key}' has the name of a window's column"));
        return Err(error.help("give it an alias"));
    }
    let mut keys = input.keys.clone();
    let table = match window {
        WindowDefinition::Time(window) => {
            keys.extend([WINDOW_START.to_owned(), WINDOW_END.to_owned()]);
            if has_window_time {
                keys.push(WINDOW_TIME.to_owned());
            }
            let is_hidden = |name: &str| name == TEMPORARY_TIME || (name == WINDOW_TIME && !has_window_time);
            assign_time_windows(input, window)?.drop_columns_where(is_hidden)?
        }
        WindowDefinition::Policy(window) => {
            if has_window_time {
                return Err(Error::invalid("a policy window has no window_time"));
            }
            keys.push(WINDOW_ID.to_owned());
            assign_policy_windows(input, window)?
        }
    };
    Ok(TableWithKeys { table, keys })
}

fn assign_time_windows(mut input: TableWithKeys, window: &TimeWindow) -> Result<Table> {
    if !window.allowed_lateness.is_zero() {
        return Err(Error::unsupported("allowed_lateness on a table").help("convert it to a typed stream"));
    }
    let mut time = time_expr(&input.table, &window.time)?;
    let is_ordinary_column = time.try_as_col().is_some_and(|column| !is_window_column(column.name()));
    if !is_ordinary_column {
        input.table = input.table.with_column(TEMPORARY_TIME, time)?;
        time = col(TEMPORARY_TIME);
    }
    input.table = input.table.drop_columns_where(is_window_column)?;
    let Expr::Column(time_column) = input.table.bind(time)? else {
        return Err(Error::internal("a window's time is no column"));
    };
    // Only the bounds of a session depend on the key.
    let keys = if window.kind.is_session() { input.key_exprs()? } else { Vec::new() };
    input.table.add_step(|plan| {
        TimeWindowNode::plan(plan.build()?, window.kind, time_column, keys).map(LogicalPlanBuilder::from)
    })
}

/// The expression over `table` for the time that a window uses.
fn time_expr(table: &Table, time: &WindowTime) -> Result<Expr> {
    match time {
        WindowTime::Processing => table.job().call(PROCTIME, []),
        WindowTime::Column(name) => Ok(col(name)),
        WindowTime::Event => match table.time_column() {
            Some(name) => Ok(col(name)),
            None if table.has_column(WINDOW_TIME) => Ok(col(WINDOW_TIME)),
            None => {
                let error = Error::invalid("the table has no event time for its windows to go by");
                Err(error.help(
                    "declare one with event_time, keep it with with_window_time, or use Window::on or Window::processing_time",
                ))
            }
        },
    }
}

fn assign_policy_windows(mut input: TableWithKeys, window: &PolicyWindow) -> Result<Table> {
    input.table = input.table.drop_columns_where(is_window_column)?;
    let policies = window.to_policies(
        None,
        |value| input.table.bind_scalar(value),
        |condition| input.table.bind_condition(condition),
    )?;
    let keys = if window.across_keys { Vec::new() } else { input.key_exprs()? };
    input
        .table
        .add_step(|plan| PolicyWindowNode::plan(plan.build()?, keys, policies).map(LogicalPlanBuilder::from))
}
