//! Group windows, Flink's older form of windows: `GROUP BY TUMBLE(…)` with `TUMBLE_START(…)` and the like.
//!
//! They are planned as the window table function of the same name, whose columns are added to `GROUP BY`.

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, Function, GroupByExpr, Select, Spanned};

use super::planner::SqlPlanner;
use super::scope::{FromRelation, GroupWindow, NameScope};
use super::table_function::{
    WINDOW_COLUMNS, WINDOW_END, WINDOW_START, WINDOW_TIME, WindowedPlan, add_time_window, column_argument,
    interval_millis,
};
use crate::Error;
use crate::plan::WindowKind;
use crate::sql::ast::{plain_arguments, uppercase_name};
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::identifier::quoted;

const GROUP_WINDOW_FUNCTIONS: [&str; 3] = ["TUMBLE", "HOP", "SESSION"];

/// If `select` groups by a window, assigns the rows of `input` to those windows and makes `select` group by
/// their bounds. Otherwise returns `input` unchanged.
pub fn apply_group_window(
    planner: &mut SqlPlanner,
    select: &mut Select,
    input: FromRelation,
) -> SqlResult<FromRelation> {
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return Ok(input) };
    let calls: Vec<ast::Expr> = keys.extract_if(.., |key| is_group_window(key)).collect();
    let call = match &calls[..] {
        [ast::Expr::Function(call)] => call,
        [_, second, ..] => {
            return Err(SqlError::at(second.span(), Error::invalid("GROUP BY takes one window")));
        }
        _ => return Ok(input),
    };
    let FromRelation { mut plan, mut scope } = input;
    let window = parse_window_arguments(planner, &uppercase_name(&call.name), call, &scope)?;
    // `WHERE` comes before the window, because a row that it drops must not keep a session open.
    if let Some(predicate) = select.selection.take() {
        plan = LogicalPlanBuilder::from(plan).filter(planner.plan_expr(predicate, &scope)?)?.build()?;
    }
    let partition_by = match window.kind {
        WindowKind::Session { .. } => plan_session_keys(planner, keys, &scope)?,
        _ => Vec::new(),
    };
    let windowed = add_time_window(plan, window.kind, window.time_column.clone(), partition_by)
        .map_err(|error| SqlError::at(call.name.span(), error))?;
    keys.extend(WINDOW_COLUMNS.map(hidden_column));
    scope.group_window = Some(window);
    Ok(FromRelation { plan: hide_window_columns(windowed)?, scope })
}

fn is_group_window(key: &ast::Expr) -> bool {
    let ast::Expr::Function(call) = key else { return false };
    GROUP_WINDOW_FUNCTIONS.contains(&uppercase_name(&call.name).as_str())
}

/// Plans the other keys of `GROUP BY SESSION(…), keys`. Each value of them has sessions of its own.
fn plan_session_keys(
    planner: &mut SqlPlanner,
    keys: &[ast::Expr],
    scope: &NameScope,
) -> SqlResult<Vec<Expr>> {
    let mut planned_keys = Vec::new();
    for key in keys {
        let planned = planner.plan_expr(key.clone(), scope)?;
        if matches!(planned, Expr::GroupingSet(_) | Expr::Literal(..)) {
            let error = Error::unsupported("a grouping set or a position beside GROUP BY SESSION");
            return Err(SqlError::at(key.span(), error));
        }
        planned_keys.push(planned);
    }
    Ok(planned_keys)
}

/// Gives the window's columns their hidden names, and the input's columns their original names.
fn hide_window_columns(windowed: WindowedPlan) -> SqlResult<LogicalPlan> {
    let mut projection = Vec::new();
    for column in windowed.input_columns {
        if column.is_renamed() {
            let original = column.original;
            projection.push(Expr::Column(column.current).alias_qualified(original.relation, original.name));
        } else {
            projection.push(Expr::Column(column.current));
        }
    }
    for name in WINDOW_COLUMNS {
        projection.push(Expr::Column(Column::new_unqualified(name)).alias(hidden_name(name)));
    }
    Ok(LogicalPlanBuilder::from(windowed.plan).project(projection)?.build()?)
}

/// The name of a window's column in a group window. It leaves `window_start` free for the query's own use.
fn hidden_name(window_column: &str) -> String {
    format!("${window_column}")
}

fn hidden_column(window_column: &str) -> ast::Expr {
    ast::Expr::Identifier(quoted(&hidden_name(window_column)))
}

/// Reads the arguments of `call` as those of the group window `function`. The call is that function or one of
/// its bound functions, which take the same arguments.
fn parse_window_arguments(
    planner: &mut SqlPlanner,
    function: &str,
    call: &Function,
    scope: &NameScope,
) -> SqlResult<GroupWindow> {
    let mut millis = |argument: &ast::Expr, parameter: &str| {
        interval_millis(planner, argument.clone(), &format!("the {parameter} of {function}"))
    };
    let arguments = plain_arguments(call).unwrap_or_default();
    let kind = match (function, &arguments[..]) {
        ("TUMBLE", [_, size]) => WindowKind::Tumble { size: millis(size, "size")?, offset: 0 },
        ("HOP", [_, slide, size]) => {
            WindowKind::Hop { slide: millis(slide, "slide")?, size: millis(size, "size")?, offset: 0 }
        }
        ("SESSION", [_, gap]) => WindowKind::Session { gap: millis(gap, "gap")? },
        _ => {
            let intervals =
                if function == "HOP" { "two intervals, the slide and the size" } else { "an interval" };
            let message = format!("{} takes a time column and {intervals}", uppercase_name(&call.name));
            return Err(SqlError::at(call.name.span(), Error::invalid(message)));
        }
    };
    let time_column = column_argument(planner, arguments[0].clone(), scope, "the time of a window")?;
    Ok(GroupWindow { kind, time_column })
}

/// If `call` is a bound function such as `TUMBLE_START(…)`, the column that it stands for in the innermost
/// query. That query must group by the same window.
pub fn resolve_bound_function(planner: &mut SqlPlanner, call: &Function) -> SqlResult<Option<ast::Expr>> {
    let name = uppercase_name(&call.name);
    let Some((function, bound)) = name.split_once('_') else { return Ok(None) };
    if !GROUP_WINDOW_FUNCTIONS.contains(&function) {
        return Ok(None);
    }
    let window_column = match bound {
        "START" => WINDOW_START,
        "END" => WINDOW_END,
        "ROWTIME" | "PROCTIME" => WINDOW_TIME,
        _ => return Ok(None),
    };
    let scope = planner.visible.scopes.last().cloned().unwrap_or_default();
    let window = parse_window_arguments(planner, function, call, &scope)?;
    if scope.group_window != Some(window) {
        let message = format!("{name} needs GROUP BY {function} with the same arguments");
        return Err(SqlError::at(call.name.span(), Error::invalid(message)));
    }
    Ok(Some(hidden_column(window_column)))
}
