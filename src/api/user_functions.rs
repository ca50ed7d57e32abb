//! Detects whether a job's queries call a function that the user wrote.
//!
//! The runtime reports a panic in such a job as the user's failure, and a panic in any other as a bug of the engine.

use std::collections::HashSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::time_column::scanned_table;
use crate::plan::JobOutput;
use crate::settings::Settings;
use crate::{Result, function};

/// Whether any of the queries calls a scalar or aggregate function whose name is not that of a built-in SQL function.
///
/// Such a function need not be registered, since `ScalarUDF::call` makes an expression directly. Some of the engine's
/// internal functions count too, which errs on the side of blaming the user's code.
pub(super) fn calls_unknown_function(outputs: &[JobOutput], settings: &Settings) -> Result<bool> {
    let mut built_in_names = HashSet::new();
    for scalar in function::scalar_functions(&settings.zone) {
        built_in_names.insert(scalar.name().to_owned());
    }
    for aggregate in function::aggregate_functions() {
        built_in_names.insert(aggregate.name().to_owned());
    }
    let is_unknown_call = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) => Ok(!built_in_names.contains(call.func.name())),
        Expr::AggregateFunction(call) => Ok(!built_in_names.contains(call.func.name())),
        _ => Ok(false),
    };
    for output in outputs {
        let outcome = output.query.apply_with_subqueries(|node| {
            for expr in expressions_of(node) {
                if expr.exists(is_unknown_call)? {
                    return Ok(TreeNodeRecursion::Stop);
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if outcome == TreeNodeRecursion::Stop {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The expressions that one node evaluates. Those of a scan include its table's computed columns.
fn expressions_of(node: &LogicalPlan) -> Vec<Expr> {
    let mut expressions = node.expressions();
    if let LogicalPlan::TableScan(scan) = node
        && let Some(table) = scanned_table(scan)
    {
        expressions.extend(table.columns.iter().cloned());
    }
    expressions
}
