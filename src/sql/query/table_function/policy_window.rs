//! The table functions for policy windows, `TUMBLE_BY` and `SLIDE_BY`. Their windows are bounded by a count of
//! rows, a difference in a column, a condition or the clock.

use std::time::Duration;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, Spanned};

use super::call::{TableFunction, TableFunctionCall, column_argument, interval_millis};
use crate::Error;
use crate::plan::logical::policy::{PartitionLimit, PolicyWindowNode, WindowPolicies, WindowPolicy};
use crate::sql::ast::{plain_arguments, uppercase_name};
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::query::planner::SqlPlanner;
use crate::sql::query::scope::NameScope;

pub const TUMBLE_BY: TableFunction = TableFunction {
    name: "TUMBLE_BY",
    parameters: &["size", "partial", "partition_age", "partition_count", "tuple_count", "emit_evicted"],
    plan: |planner, mut call| {
        let size = parse_policy(planner, call.take_required("size")?, &call.input.scope, "size")?;
        plan_policy_window(planner, call, WindowPolicies::tumbling(size))
    },
};

pub const SLIDE_BY: TableFunction = TableFunction {
    name: "SLIDE_BY",
    parameters: &["size", "every", "partial", "partition_age", "partition_count", "tuple_count"],
    plan: |planner, mut call| {
        let size = parse_policy(planner, call.take_required("size")?, &call.input.scope, "size")?;
        let trigger = match call.take_optional("every") {
            Some(every) => parse_policy(planner, every, &call.input.scope, "every")?,
            None => WindowPolicy::Count(1),
        };
        plan_policy_window(planner, call, WindowPolicies::sliding(size, trigger))
    },
};

/// Reads the optional arguments that both functions share into `policies`, and plans the window.
fn plan_policy_window(
    planner: &mut SqlPlanner,
    mut call: TableFunctionCall,
    mut policies: WindowPolicies,
) -> SqlResult<LogicalPlan> {
    if let Some(partial) = take_flag(planner, &mut call, "partial")? {
        policies.emits_partial = partial;
    }
    if let Some(emit_evicted) = take_flag(planner, &mut call, "emit_evicted")? {
        policies.emits_evicted = emit_evicted;
    }
    policies.limit = take_partition_limit(planner, &mut call)?;
    PolicyWindowNode::plan(call.input.plan, call.partition_by, policies)
        .map_err(|error| SqlError::at(call.span, error))
}

/// Takes the optional boolean argument `parameter`.
fn take_flag(
    planner: &mut SqlPlanner,
    call: &mut TableFunctionCall,
    parameter: &str,
) -> SqlResult<Option<bool>> {
    let Some(argument) = call.take_optional(parameter) else { return Ok(None) };
    match planner.evaluate_constant(argument, parameter)? {
        ScalarValue::Boolean(Some(value)) => Ok(Some(value)),
        _ => Err(call.locate(Error::invalid(format!("{parameter} is TRUE or FALSE")))),
    }
}

/// Takes the partition eviction policy, of which a call may have at most one.
fn take_partition_limit(
    planner: &mut SqlPlanner,
    call: &mut TableFunctionCall,
) -> SqlResult<Option<PartitionLimit>> {
    let mut limits = Vec::new();
    if let Some(age) = call.take_optional("partition_age") {
        limits.push(PartitionLimit::PartitionAge(parse_duration(planner, age, "partition_age")?));
    }
    if let Some(count) = call.take_optional("partition_count") {
        limits.push(PartitionLimit::PartitionCount(parse_count(planner, count, "partition_count")?));
    }
    if let Some(count) = call.take_optional("tuple_count") {
        limits.push(PartitionLimit::TupleCount(parse_count(planner, count, "tuple_count")?));
    }
    if let [first, second, ..] = limits[..] {
        let message = format!("{} and {} cannot both be given", first.name(), second.name());
        return Err(call.locate(Error::invalid(message).help("a window has one partition eviction policy")));
    }
    Ok(limits.pop())
}

/// Reads the argument for `parameter` as `ROW_COUNT(…)`, `DELTA(…)`, `PUNCTUATION(…)` or an interval.
fn parse_policy(
    planner: &mut SqlPlanner,
    argument: ast::Expr,
    scope: &NameScope,
    parameter: &str,
) -> SqlResult<WindowPolicy> {
    if let ast::Expr::Function(call) = &argument
        && let Some(policy) = parse_policy_call(planner, call, scope)?
    {
        return Ok(policy);
    }
    match parse_duration(planner, argument, parameter) {
        Ok(duration) => Ok(WindowPolicy::Time(duration)),
        Err(failure) => {
            let forms =
                "ROW_COUNT(n), DELTA(column, amount), an INTERVAL, or for TUMBLE_BY PUNCTUATION(condition)";
            Err(SqlError { error: failure.error.help(format!("{parameter} is {forms}")), ..failure })
        }
    }
}

/// Reads a policy that is written as a call. `None` if `call` calls some other function.
fn parse_policy_call(
    planner: &mut SqlPlanner,
    call: &ast::Function,
    scope: &NameScope,
) -> SqlResult<Option<WindowPolicy>> {
    let name = uppercase_name(&call.name);
    let arguments = plain_arguments(call).unwrap_or_default();
    let wrong_arguments =
        |form: &str| SqlError::at(call.span(), Error::invalid(format!("{name} is written {form}")));
    let policy = match (name.as_str(), &arguments[..]) {
        ("ROW_COUNT", [rows]) => WindowPolicy::Count(parse_count(planner, rows.clone(), "ROW_COUNT")?),
        ("ROW_COUNT", _) => return Err(wrong_arguments("ROW_COUNT(n)")),
        ("DELTA", [column, amount]) => {
            let column = column_argument(planner, column.clone(), scope, "the first argument of DELTA")?;
            let amount = planner.evaluate_constant(amount.clone(), "the amount of DELTA")?;
            WindowPolicy::Delta(Expr::Column(column), amount)
        }
        ("DELTA", _) => return Err(wrong_arguments("DELTA(column, amount)")),
        ("PUNCTUATION", [condition]) => {
            WindowPolicy::Punctuation(planner.plan_expr(condition.clone(), scope)?)
        }
        ("PUNCTUATION", _) => return Err(wrong_arguments("PUNCTUATION(condition)")),
        _ => return Ok(None),
    };
    Ok(Some(policy))
}

/// Reads a constant interval. A negative one becomes zero, which [`PolicyWindowNode`] rejects.
fn parse_duration(planner: &mut SqlPlanner, argument: ast::Expr, description: &str) -> SqlResult<Duration> {
    let millis = interval_millis(planner, argument, description)?;
    Ok(Duration::from_millis(millis.max(0) as u64))
}

/// Reads a constant integer of at least 1.
fn parse_count(planner: &mut SqlPlanner, argument: ast::Expr, description: &str) -> SqlResult<u64> {
    let span = argument.span();
    let value = planner.evaluate_constant(argument, description)?;
    match value.cast_to(&DataType::UInt64) {
        Ok(ScalarValue::UInt64(Some(count @ 1..))) if value.data_type().is_integer() => Ok(count),
        _ => Err(SqlError::at(
            span,
            Error::invalid(format!("{description} takes a whole number of at least 1")),
        )),
    }
}
