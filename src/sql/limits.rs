//! Limits on the size and depth of a script, which bound the time and the stack that planning takes.

use std::ops::ControlFlow;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Visit, Visitor};

use super::ast::{is_associative, walk_result};
use crate::{Error, Result};

/// The size of a script, with its variables substituted.
pub const MAX_SCRIPT_BYTES: usize = 4 << 20;
/// Parentheses, calls, subqueries and views inside one another.
pub const MAX_NESTING: usize = 200;
/// Subqueries inside one another that each open with `((`. Every one doubles the parser's work.
pub const MAX_DOUBLE_PARENTHESES: usize = 10;
/// The depth of an expression, in which each operator of a chain is a level.
pub const MAX_EXPRESSION_DEPTH: usize = 1_000;
/// The depth of operators that cannot be regrouped, such as `+`. Planning time grows with this depth.
const MAX_ARITHMETIC_DEPTH: usize = 100;
/// The operators of one statement.
pub const MAX_OPERATORS: usize = 20_000;
/// The joins and set operations of one statement.
pub const MAX_JOINS_AND_SET_OPERATIONS: usize = 500;
/// The nodes of a query's plan, with each view and `WITH` query counted wherever it is used.
const MAX_PLAN_NODES: usize = 5_000;

/// The error for a `quantity`, such as "the depth of nesting", that is above its limit.
pub fn exceeded(quantity: &str, limit: usize) -> Error {
    Error::invalid(format!("{quantity} is above the limit of {limit}"))
}

/// Fails if an expression in `syntax` is too deep.
pub fn check_expression_depth(syntax: &impl Visit) -> Result<()> {
    walk_result(syntax.visit(&mut DepthChecker::default()))
}

/// Tracks how deep a walk over expressions is, and stops it at a limit.
#[derive(Default)]
struct DepthChecker {
    depth: usize,
    arithmetic_depth: usize,
}

impl Visitor for DepthChecker {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.depth += levels(expr);
        if is_arithmetic(expr) {
            self.arithmetic_depth += 1;
        }
        if self.depth > MAX_EXPRESSION_DEPTH {
            return ControlFlow::Break(exceeded("the length of a chain of operators", MAX_EXPRESSION_DEPTH));
        }
        if self.arithmetic_depth > MAX_ARITHMETIC_DEPTH {
            let error = exceeded("the length of a chain of arithmetic operators", MAX_ARITHMETIC_DEPTH)
                .help("group its terms in parentheses: (a + b + …) + (c + d + …)");
            return ControlFlow::Break(error);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.depth -= levels(expr);
        if is_arithmetic(expr) {
            self.arithmetic_depth -= 1;
        }
        ControlFlow::Continue(())
    }
}

/// How many levels one syntax node counts for. A path such as `a.b[1]` is planned as nested calls.
fn levels(expr: &Expr) -> usize {
    match expr {
        Expr::CompoundFieldAccess { access_chain, .. } => access_chain.len(),
        Expr::CompoundIdentifier(parts) => parts.len(),
        _ => 1,
    }
}

fn is_arithmetic(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryOp { op, .. } if !is_associative(op))
}

/// Fails if `plan` has too many nodes.
pub fn check_plan_size(plan: &LogicalPlan) -> Result<()> {
    let mut nodes = 0;
    plan.apply_with_subqueries(|_| {
        nodes += 1;
        Ok(if nodes > MAX_PLAN_NODES { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if nodes > MAX_PLAN_NODES {
        return Err(exceeded(
            "the number of steps in the query, with its views written out,",
            MAX_PLAN_NODES,
        ));
    }
    Ok(())
}
