//! The table functions `TUMBLE_BY` and `SLIDE_BY`.

use std::time::Duration;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, Spanned};

use super::fault::{SqlError, SqlResult};
use super::query::SqlPlanner;
use super::table_function::{
    TableFunction, TableFunctionCall, column, milliseconds, name_of, plain_arguments,
};
use crate::Error;
use crate::plan::logical::policy::{PartitionLimit, PolicyWindowNode, WindowPolicies, WindowPolicy};

pub const TUMBLE_BY: TableFunction = TableFunction {
    name: "TUMBLE_BY",
    parameters: &["size", "partial", "partition_age", "partition_count", "tuple_count", "emit_evicted"],
    plan: |planner, mut call| {
        let size = policy(planner, call.required("size")?, &call, "size")?;
        plan(planner, call, WindowPolicies::tumbling(size))
    },
};

pub const SLIDE_BY: TableFunction = TableFunction {
    name: "SLIDE_BY",
    parameters: &["size", "every", "partial", "partition_age", "partition_count", "tuple_count"],
    plan: |planner, mut call| {
        let size = policy(planner, call.required("size")?, &call, "size")?;
        let every = call.take("every").map(|every| policy(planner, every, &call, "every")).transpose()?;
        plan(planner, call, WindowPolicies::sliding(size, every.unwrap_or(WindowPolicy::Count(1))))
    },
};

fn plan(
    planner: &mut SqlPlanner,
    mut call: TableFunctionCall,
    mut policies: WindowPolicies,
) -> SqlResult<LogicalPlan> {
    for (name, flag) in [("partial", &mut policies.partial), ("emit_evicted", &mut policies.emit_evicted)] {
        let Some(argument) = call.take(name) else { continue };
        let ScalarValue::Boolean(Some(value)) = planner.constant(argument, name)? else {
            return Err(call.wrong(Error::invalid(format!("{name} is TRUE or FALSE"))));
        };
        *flag = value;
    }
    let mut limits = Vec::new();
    if let Some(age) = call.take("partition_age") {
        limits.push(PartitionLimit::PartitionAge(duration(planner, age, "partition_age")?));
    }
    if let Some(most) = call.take("partition_count") {
        limits.push(PartitionLimit::PartitionCount(count(planner, most, "partition_count")?));
    }
    if let Some(most) = call.take("tuple_count") {
        limits.push(PartitionLimit::TupleCount(count(planner, most, "tuple_count")?));
    }
    if let [one, another, ..] = limits[..] {
        let message = format!("{} and {} cannot both be given", one.name(), another.name());
        return Err(call.wrong(Error::invalid(message).help("a window has one partition eviction policy")));
    }
    policies.limit = limits.pop();
    PolicyWindowNode::plan(call.input.plan, call.partition_by, policies)
        .map_err(|error| SqlError::at(call.span, error))
}

fn policy(
    planner: &mut SqlPlanner,
    argument: ast::Expr,
    call: &TableFunctionCall,
    parameter: &str,
) -> SqlResult<WindowPolicy> {
    let (name, arguments) = match &argument {
        ast::Expr::Function(function) => {
            (name_of(&function.name), plain_arguments(function).unwrap_or_default())
        }
        _ => Default::default(),
    };
    let (span, scope) = (argument.span(), &call.input.scope);
    let write = |form: &str| Err(SqlError::at(span, Error::invalid(format!("{name} is written {form}"))));
    match (name.as_str(), &arguments[..]) {
        ("ROW_COUNT", [rows]) => Ok(WindowPolicy::Count(count(planner, rows.clone(), "ROW_COUNT")?)),
        ("ROW_COUNT", _) => write("ROW_COUNT(n)"),
        ("DELTA", [value, amount]) => Ok(WindowPolicy::Delta(
            Expr::Column(column(planner, value.clone(), scope, "the first argument of DELTA")?),
            planner.constant(amount.clone(), "the amount of DELTA")?,
        )),
        ("DELTA", _) => write("DELTA(column, amount)"),
        ("PUNCTUATION", [condition]) => {
            Ok(WindowPolicy::Punctuation(planner.expr(condition.clone(), scope)?))
        }
        ("PUNCTUATION", _) => write("PUNCTUATION(condition)"),
        _ => duration(planner, argument, parameter).map(WindowPolicy::Time).map_err(|fault| {
            let forms =
                "ROW_COUNT(n), DELTA(column, amount), an INTERVAL, or for TUMBLE_BY PUNCTUATION(condition)";
            SqlError { error: fault.error.help(format!("{parameter} is {forms}")), ..fault }
        }),
    }
}

/// A negative one becomes zero, which the node refuses.
fn duration(planner: &mut SqlPlanner, argument: ast::Expr, what: &str) -> SqlResult<Duration> {
    Ok(Duration::from_millis(milliseconds(planner, argument, what)?.max(0) as u64))
}

fn count(planner: &mut SqlPlanner, argument: ast::Expr, what: &str) -> SqlResult<u64> {
    let span = argument.span();
    let value = planner.constant(argument, what)?;
    match value.cast_to(&DataType::UInt64) {
        Ok(ScalarValue::UInt64(Some(count @ 1..))) if value.data_type().is_integer() => Ok(count),
        _ => Err(SqlError::at(span, Error::invalid(format!("{what} takes a whole number of at least 1")))),
    }
}
