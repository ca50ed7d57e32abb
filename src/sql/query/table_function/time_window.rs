//! The table functions for time windows: `TUMBLE`, `HOP`, `CUMULATE` and `SESSION`.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::call::{TableFunction, TableFunctionCall, column_argument, interval_millis};
use crate::plan::{TimeWindowNode, WindowKind};
use crate::sql::ast::arguments_if_call_of;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::query::planner::SqlPlanner;
use crate::{Error, Result};

pub const WINDOW_START: &str = "window_start";
pub const WINDOW_END: &str = "window_end";
pub const WINDOW_TIME: &str = "window_time";
/// The columns that a time window adds to its input.
pub const WINDOW_COLUMNS: [&str; 3] = [WINDOW_START, WINDOW_END, WINDOW_TIME];

pub const TUMBLE: TableFunction = TableFunction {
    name: "TUMBLE",
    parameters: &["TIMECOL", "SIZE", "OFFSET"],
    plan: |planner, mut call| {
        let size = take_length(planner, &mut call, "SIZE")?;
        let offset = take_offset(planner, &mut call)?;
        plan_time_window(planner, call, WindowKind::Tumble { size, offset })
    },
};

pub const HOP: TableFunction = TableFunction {
    name: "HOP",
    parameters: &["TIMECOL", "SLIDE", "SIZE", "OFFSET"],
    plan: |planner, mut call| {
        let slide = take_length(planner, &mut call, "SLIDE")?;
        let size = take_length(planner, &mut call, "SIZE")?;
        let offset = take_offset(planner, &mut call)?;
        plan_time_window(planner, call, WindowKind::Hop { size, slide, offset })
    },
};

pub const CUMULATE: TableFunction = TableFunction {
    name: "CUMULATE",
    parameters: &["TIMECOL", "STEP", "SIZE", "OFFSET"],
    plan: |planner, mut call| {
        let step = take_length(planner, &mut call, "STEP")?;
        let size = take_length(planner, &mut call, "SIZE")?;
        let offset = take_offset(planner, &mut call)?;
        plan_time_window(planner, call, WindowKind::Cumulate { size, step, offset })
    },
};

pub const SESSION: TableFunction = TableFunction {
    name: "SESSION",
    parameters: &["TIMECOL", "GAP"],
    plan: |planner, mut call| {
        let gap = take_length(planner, &mut call, "GAP")?;
        plan_time_window(planner, call, WindowKind::Session { gap })
    },
};

/// Takes the required interval argument `parameter`, in milliseconds.
fn take_length(planner: &mut SqlPlanner, call: &mut TableFunctionCall, parameter: &str) -> SqlResult<i64> {
    let description = format!("the {} of {}", parameter.to_lowercase(), call.function_name);
    interval_millis(planner, call.take_required(parameter)?, &description)
}

/// Takes the optional `OFFSET` argument, in milliseconds.
fn take_offset(planner: &mut SqlPlanner, call: &mut TableFunctionCall) -> SqlResult<i64> {
    match call.take_optional("OFFSET") {
        Some(offset) => interval_millis(planner, offset, "the offset of a window"),
        None => Ok(0),
    }
}

/// Takes the `DESCRIPTOR(column)` argument.
fn take_time_column(planner: &mut SqlPlanner, call: &mut TableFunctionCall) -> SqlResult<Column> {
    let described = arguments_if_call_of(&call.take_required("TIMECOL")?, "DESCRIPTOR").unwrap_or_default();
    let [column] = &described[..] else {
        let message = format!("the second argument of {} is DESCRIPTOR(column)", call.function_name);
        return Err(call.locate(Error::invalid(message)));
    };
    column_argument(planner, column.clone(), &call.input.scope, "the time of a window")
}

fn plan_time_window(
    planner: &mut SqlPlanner,
    mut call: TableFunctionCall,
    kind: WindowKind,
) -> SqlResult<LogicalPlan> {
    if !call.partition_by.is_empty() && !matches!(kind, WindowKind::Session { .. }) {
        let error = Error::invalid(format!("{} takes no PARTITION BY", call.function_name))
            .help("its windows are the same for every key: put the keys in GROUP BY");
        return Err(call.locate(error));
    }
    let time_column = take_time_column(planner, &mut call)?;
    let WindowedPlan { plan, input_columns } =
        add_time_window(call.input.plan, kind, time_column, call.partition_by)
            .map_err(|error| SqlError::at(call.span, error))?;
    if !input_columns.iter().any(WindowInputColumn::is_renamed) {
        return Ok(plan);
    }
    // The columns of an earlier window are dropped in favour of this window's.
    let kept = input_columns.into_iter().filter(|column| !column.is_renamed()).map(|column| column.current);
    let projection = kept.chain(WINDOW_COLUMNS.map(Column::new_unqualified)).map(Expr::Column);
    Ok(LogicalPlanBuilder::from(plan).project(projection)?.build()?)
}

/// A plan whose rows are assigned to time windows.
pub struct WindowedPlan {
    /// Has the input's columns, then [`WINDOW_COLUMNS`].
    pub plan: LogicalPlan,
    pub input_columns: Vec<WindowInputColumn>,
}

/// A column of a window's input. It is renamed if it has the name of one of [`WINDOW_COLUMNS`].
pub struct WindowInputColumn {
    pub original: Column,
    /// The column in the windowed plan.
    pub current: Column,
}

impl WindowInputColumn {
    pub fn is_renamed(&self) -> bool {
        self.original != self.current
    }
}

/// Assigns the rows of `input` to windows of `kind` by their `time_column`.
pub fn add_time_window(
    mut input: LogicalPlan,
    kind: WindowKind,
    time_column: Column,
    partition_by: Vec<Expr>,
) -> Result<WindowedPlan> {
    let mut input_columns = Vec::new();
    for (index, original) in input.schema().columns().into_iter().enumerate() {
        let current = if WINDOW_COLUMNS.contains(&original.name.as_str()) {
            Column::new_unqualified(format!("{}#{index}", original.name))
        } else {
            original.clone()
        };
        input_columns.push(WindowInputColumn { original, current });
    }
    if input_columns.iter().any(WindowInputColumn::is_renamed) {
        let projection = input_columns.iter().map(|column| {
            let value = Expr::Column(column.original.clone());
            if column.is_renamed() { value.alias(&column.current.name) } else { value }
        });
        input = LogicalPlanBuilder::from(input).project(projection)?.build()?;
    }
    let mut keys = Vec::new();
    for key in partition_by {
        let renamed = key.transform_up(|expr| match &expr {
            Expr::Column(column) => {
                Ok(Transformed::yes(Expr::Column(current_column(&input_columns, column))))
            }
            _ => Ok(Transformed::no(expr)),
        })?;
        keys.push(renamed.data);
    }
    let plan = TimeWindowNode::plan(input, kind, current_column(&input_columns, &time_column), keys)?;
    Ok(WindowedPlan { plan, input_columns })
}

/// What the column `original` is called after the renaming.
fn current_column(input_columns: &[WindowInputColumn], original: &Column) -> Column {
    match input_columns.iter().find(|column| column.original == *original) {
        Some(column) => column.current.clone(),
        None => original.clone(),
    }
}
