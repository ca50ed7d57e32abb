//! The older form of windows, `GROUP BY TUMBLE(…)` with `TUMBLE_START(…)` and the like, planned as the
//! table function of that name.

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, Function, GroupByExpr, Select, Spanned};

use super::fault::{SqlError, SqlResult};
use super::query::{QueryColumnScope, SqlPlanner, exact};
use super::table_function::{column, milliseconds, name_of, plain_arguments};
use super::window::{ADDED, windowed};
use crate::Error;
use crate::plan::WindowKind;

const WINDOWS: [&str; 3] = ["TUMBLE", "HOP", "SESSION"];
/// The ends of the names of the functions that give a window's bounds, and the column for each.
const BOUNDS: [(&str, &str); 4] =
    [("START", ADDED[0]), ("END", ADDED[1]), ("ROWTIME", ADDED[2]), ("PROCTIME", ADDED[2])];

#[derive(Clone, PartialEq)]
pub struct GroupWindow {
    kind: WindowKind,
    time: Column,
}

/// A name that leaves `window_start` free for the query's own use.
fn hidden(added: &str) -> String {
    format!("${added}")
}

/// If `select` groups by a window, puts that window on `input` and has `select` group by its bounds.
pub fn apply(
    planner: &mut SqlPlanner,
    select: &mut Select,
    mut input: LogicalPlan,
    scope: &QueryColumnScope,
) -> SqlResult<(LogicalPlan, Option<GroupWindow>)> {
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return Ok((input, None)) };
    let is_window = |key: &mut ast::Expr| matches!(key, ast::Expr::Function(call) if WINDOWS.contains(&&*name_of(&call.name)));
    let calls: Vec<ast::Expr> = keys.extract_if(.., is_window).collect();
    let call = match &calls[..] {
        [ast::Expr::Function(call)] => call,
        [_, second, ..] => {
            return Err(SqlError::at(second.span(), Error::invalid("GROUP BY takes one window")));
        }
        _ => return Ok((input, None)),
    };
    let window = read(planner, &name_of(&call.name), call, scope)?;
    // A row that the condition refuses must not hold a session open.
    if let Some(condition) = select.selection.take() {
        input = LogicalPlanBuilder::from(input).filter(planner.expr(condition, scope)?)?.build()?;
    }
    let mut partition_by = Vec::new();
    if matches!(window.kind, WindowKind::Session { .. }) {
        for key in keys.iter() {
            partition_by.push(match planner.expr(key.clone(), scope)? {
                Expr::GroupingSet(_) | Expr::Literal(..) => {
                    let error = Error::unsupported("a grouping set or a position beside GROUP BY SESSION");
                    return Err(SqlError::at(key.span(), error));
                }
                key => key,
            });
        }
    }
    let (plan, columns) = windowed(input, window.kind, window.time.clone(), partition_by)
        .map_err(|error| SqlError::at(call.name.span(), error))?;
    let own = columns.into_iter().map(|(before, now)| match before == now {
        true => Expr::Column(now),
        false => Expr::Column(now).alias_qualified(before.relation, before.name),
    });
    let added = ADDED.map(|name| Expr::Column(Column::new_unqualified(name)).alias(hidden(name)));
    keys.extend(ADDED.map(|name| ast::Expr::Identifier(exact(&hidden(name)))));
    Ok((LogicalPlanBuilder::from(plan).project(own.chain(added))?.build()?, Some(window)))
}

fn read(
    planner: &mut SqlPlanner,
    window: &str,
    call: &Function,
    scope: &QueryColumnScope,
) -> SqlResult<GroupWindow> {
    let mut length =
        |value: &ast::Expr, what| milliseconds(planner, value.clone(), &format!("the {what} of {window}"));
    let arguments = plain_arguments(call).unwrap_or_default();
    let (time, kind) = match (window, &arguments[..]) {
        ("TUMBLE", [time, size]) => (time, WindowKind::Tumble { size: length(size, "size")?, offset: 0 }),
        ("HOP", [time, slide, size]) => {
            (time, WindowKind::Hop { slide: length(slide, "slide")?, size: length(size, "size")?, offset: 0 })
        }
        ("SESSION", [time, gap]) => (time, WindowKind::Session { gap: length(gap, "gap")? }),
        _ => {
            let lengths =
                if window == "HOP" { "two intervals, the slide and the size" } else { "an interval" };
            let message = format!("{} takes a time column and {lengths}", name_of(&call.name));
            return Err(SqlError::at(call.name.span(), Error::invalid(message)));
        }
    };
    Ok(GroupWindow { kind, time: column(planner, time.clone(), scope, "the time of a window")? })
}

/// The window and the column of a call such as `TUMBLE_START(…)`.
fn bound_of(call: &Function) -> Option<(&'static str, &'static str)> {
    let name = name_of(&call.name);
    let (window, end) = name.split_once('_')?;
    Some((
        WINDOWS.into_iter().find(|known| *known == window)?,
        BOUNDS.into_iter().find(|(known, _)| *known == end)?.1,
    ))
}

pub fn is_bound(call: &Function) -> bool {
    bound_of(call).is_some()
}

/// The column that a call such as `TUMBLE_START(…)` stands for in a query that groups by `grouped`.
pub fn bound(
    planner: &mut SqlPlanner,
    call: &Function,
    grouped: Option<&GroupWindow>,
    scope: &QueryColumnScope,
) -> SqlResult<ast::Expr> {
    let (window, added) = bound_of(call).ok_or_else(|| Error::internal("a call is no bound of a window"))?;
    if grouped != Some(&read(planner, window, call, scope)?) {
        let message = format!("{} needs GROUP BY {window} with the same arguments", name_of(&call.name));
        return Err(SqlError::at(call.name.span(), Error::invalid(message)));
    }
    Ok(ast::Expr::Identifier(exact(&hidden(added))))
}
