//! The table functions, such as `FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR)`.
//!
//! A new one is a [`TableFunction`] and an entry in [`TABLE_FUNCTIONS`].

mod call;
mod changelog;
mod policy_window;
mod time_window;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{FunctionArg, ObjectName, Spanned};

use self::call::{TableFunction, TableFunctionCall};
pub use self::call::{column_argument, interval_millis};
pub use self::time_window::{
    WINDOW_COLUMNS, WINDOW_END, WINDOW_START, WINDOW_TIME, WindowedPlan, add_time_window,
};
use super::planner::SqlPlanner;
use super::rename::qualify_columns;
use crate::options::unknown_name;
use crate::sql::ast::uppercase_name;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::expr::check_missing_function;

const TABLE_FUNCTIONS: &[TableFunction] = &[
    time_window::TUMBLE,
    time_window::HOP,
    time_window::CUMULATE,
    time_window::SESSION,
    policy_window::TUMBLE_BY,
    policy_window::SLIDE_BY,
    changelog::TO_CHANGELOG,
    changelog::FROM_CHANGELOG,
];

/// Whether a table function is called `name`, which is in capitals.
pub fn is_table_function(name: &str) -> bool {
    TABLE_FUNCTIONS.iter().any(|function| function.name == name)
}

/// Plans a call of a table function. The result's columns have the same qualifier as those of its input.
pub fn plan_table_function(
    planner: &mut SqlPlanner,
    name: &ObjectName,
    arguments: Vec<FunctionArg>,
) -> SqlResult<LogicalPlan> {
    let span = name.span();
    let name = uppercase_name(name);
    let Some(function) = TABLE_FUNCTIONS.iter().find(|function| function.name == name) else {
        check_missing_function(&name)?;
        let known = TABLE_FUNCTIONS.iter().map(|function| function.name);
        return Err(SqlError::at(span, unknown_name("table function", &name, known)));
    };
    let call = TableFunctionCall::new(planner, function, span, arguments)?;
    let qualifier = call.input.plan.schema().iter().find_map(|(qualifier, _)| qualifier.cloned());
    let plan = (function.plan)(planner, call)?;
    qualify_columns(plan, qualifier.as_ref().map_or(function.name, |qualifier| qualifier.table()))
}
