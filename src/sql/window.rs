//! The table functions `TUMBLE`, `HOP`, `CUMULATE` and `SESSION`.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::fault::{SqlError, SqlResult};
use super::query::SqlPlanner;
use super::table_function::{TableFunction, TableFunctionCall, arguments_of, column, milliseconds};
use crate::Error;
use crate::plan::{TimeWindowNode, WindowKind};

pub const TUMBLE: TableFunction = TableFunction {
    name: "TUMBLE",
    parameters: &["TIMECOL", "SIZE", "OFFSET"],
    plan: |planner, mut call| {
        let size = length(planner, &mut call, "SIZE")?;
        let offset = offset(planner, &mut call)?;
        plan(planner, call, WindowKind::Tumble { size, offset })
    },
};

pub const HOP: TableFunction = TableFunction {
    name: "HOP",
    parameters: &["TIMECOL", "SLIDE", "SIZE", "OFFSET"],
    plan: |planner, mut call| {
        let (slide, size) = (length(planner, &mut call, "SLIDE")?, length(planner, &mut call, "SIZE")?);
        let offset = offset(planner, &mut call)?;
        plan(planner, call, WindowKind::Hop { size, slide, offset })
    },
};

pub const CUMULATE: TableFunction = TableFunction {
    name: "CUMULATE",
    parameters: &["TIMECOL", "STEP", "SIZE", "OFFSET"],
    plan: |planner, mut call| {
        let (step, size) = (length(planner, &mut call, "STEP")?, length(planner, &mut call, "SIZE")?);
        let offset = offset(planner, &mut call)?;
        plan(planner, call, WindowKind::Cumulate { size, step, offset })
    },
};

pub const SESSION: TableFunction = TableFunction {
    name: "SESSION",
    parameters: &["TIMECOL", "GAP"],
    plan: |planner, mut call| {
        let gap = length(planner, &mut call, "GAP")?;
        plan(planner, call, WindowKind::Session { gap })
    },
};

/// The columns that a window function adds.
pub const ADDED: [&str; 3] = ["window_start", "window_end", "window_time"];

fn length(planner: &mut SqlPlanner, call: &mut TableFunctionCall, parameter: &str) -> SqlResult<i64> {
    let what = format!("the {} of {}", parameter.to_lowercase(), call.function);
    milliseconds(planner, call.required(parameter)?, &what)
}

fn offset(planner: &mut SqlPlanner, call: &mut TableFunctionCall) -> SqlResult<i64> {
    call.take("OFFSET").map_or(Ok(0), |offset| milliseconds(planner, offset, "the offset of a window"))
}

fn plan(planner: &mut SqlPlanner, mut call: TableFunctionCall, kind: WindowKind) -> SqlResult<LogicalPlan> {
    if !call.partition_by.is_empty() && !matches!(kind, WindowKind::Session { .. }) {
        let error = Error::invalid(format!("{} takes no PARTITION BY", call.function));
        return Err(
            call.wrong(error.help("its windows are the same for every key: put the keys in GROUP BY"))
        );
    }
    let descriptor =
        arguments_of(&call.required("TIMECOL")?, "DESCRIPTOR").and_then(|all| <[_; 1]>::try_from(all).ok());
    let Some([time]) = descriptor else {
        let message = format!("the second argument of {} is DESCRIPTOR(column)", call.function);
        return Err(call.wrong(Error::invalid(message)));
    };
    let time = column(planner, time, &call.input.scope, "the time of a window")?;
    let (plan, columns) = windowed(call.input.plan, kind, time, call.partition_by)
        .map_err(|error| SqlError::at(call.span, error))?;
    if columns.iter().all(|(before, now)| before == now) {
        return Ok(plan);
    }
    // The columns of an earlier window give way.
    let kept = columns.into_iter().filter(|(before, now)| before == now).map(|(_, now)| now);
    let shown = kept.chain(ADDED.map(Column::new_unqualified)).map(Expr::Column);
    Ok(LogicalPlanBuilder::from(plan).project(shown)?.build()?)
}

/// Puts a window function on `input`. Also returns what each column of `input` was called and is called
/// now, as those with the names of the added ones are renamed.
pub fn windowed(
    mut input: LogicalPlan,
    kind: WindowKind,
    time: Column,
    partition_by: Vec<Expr>,
) -> crate::Result<(LogicalPlan, Vec<(Column, Column)>)> {
    let qualifiers = input.schema().columns();
    let renamed = |column: &Column| match qualifiers.iter().position(|own| own == column) {
        Some(at) if ADDED.contains(&column.name.as_str()) => {
            Column::new_unqualified(format!("{}#{at}", column.name))
        }
        _ => column.clone(),
    };
    let columns: Vec<_> = qualifiers.iter().map(|column| (column.clone(), renamed(column))).collect();
    if columns.iter().any(|(before, now)| before != now) {
        let projected = columns.iter().map(|(before, now)| match Expr::Column(before.clone()) {
            same if before == now => same,
            other => other.alias(&now.name),
        });
        input = LogicalPlanBuilder::from(input).project(projected)?.build()?;
    }
    let follow = |key: Expr| {
        let moved = key.transform_up(|expr| match &expr {
            Expr::Column(column) => Ok(Transformed::yes(Expr::Column(renamed(column)))),
            _ => Ok(Transformed::no(expr)),
        });
        Ok(moved?.data)
    };
    let partition_by = partition_by.into_iter().map(follow).collect::<crate::Result<_>>()?;
    Ok((TimeWindowNode::plan(input, kind, renamed(&time), partition_by)?, columns))
}
