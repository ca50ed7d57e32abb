//! Common subexpression elimination with DataFusion's rule, which here computes nothing ahead of its guard.
//!
//! A guard is a condition that keeps an expression from failing, as `b <> 0` does in `b <> 0 AND a / b > 1`.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::function::{ExprMarker, any_subexpression, can_fail, is_foreign_call};

/// The rule that computes common subexpressions once, except those that can fail and may have a guard.
///
/// DataFusion knows that a branch of a `CASE` and the right side of `AND` and `OR` are guarded. It does not know
/// that of the left side, where its other rules may have moved a guarded term, or of an argument with a `FILTER`.
#[derive(Debug)]
pub struct ShareSubexpressions {
    /// Runs DataFusion's rule on everything, as plan version 1 requires.
    pub ignores_guards: bool,
}

impl OptimizerRule for ShareSubexpressions {
    fn name(&self) -> &str {
        "share_subexpressions"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if self.ignores_guards {
            return eliminate_common_subexpressions(plan, config);
        }
        let hidden = plan.transform_up(hide_guarded_subexpressions)?;
        let shared = eliminate_common_subexpressions(hidden.data, config)?;
        if !hidden.transformed {
            return Ok(shared);
        }
        shared.data.transform_up(|node| node.map_expressions(|expr| ExprMarker::Opaque.remove_all(expr)))
    }
}

/// Runs DataFusion's rule. That would move two equal calls with `OVER` into a projection, which cannot compute them, so
/// nothing is shared in such a plan.
fn eliminate_common_subexpressions(
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let shared = CommonSubexprEliminate::new().rewrite(plan.clone(), config)?;
    let is_over = |expr: &Expr| matches!(expr, Expr::WindowFunction(_));
    let projects_over = |node: &LogicalPlan| match node {
        LogicalPlan::Projection(projection) => {
            Ok(projection.expr.iter().any(|expr| any_subexpression(expr, is_over)))
        }
        _ => Ok(false),
    };
    if shared.transformed && shared.data.exists(projects_over)? {
        return Ok(Transformed::no(plan));
    }
    Ok(shared)
}

/// Wraps in an opaque marker each subexpression of `node` that may be guarded without DataFusion's knowing.
fn hide_guarded_subexpressions(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    use LogicalPlan::{Aggregate, Filter, Projection, Window};
    if !matches!(node, Filter(_) | Projection(_) | Aggregate(_) | Window(_)) {
        return Ok(Transformed::no(node));
    }
    let schema = merge_schema(&node.inputs());
    // A marker inside a `FILTER` would show in the name of its call.
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        let hidden = expr.transform_up(|subexpression| {
            hide_left_operand(subexpression, &schema)
                .transform_data(|subexpression| Ok(hide_filtered_arguments(subexpression, &schema)))
        })?;
        Ok(if hidden.transformed { hidden.update_data(|expr| name.restore(expr)) } else { hidden })
    })
}

/// Hides the left operand of an `AND` or an `OR`, if it can fail.
fn hide_left_operand(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_junction = |op: Operator| matches!(op, Operator::And | Operator::Or);
    // In a chain, DataFusion takes only the first term for unguarded.
    let is_first_term = |left: &Expr| !matches!(left, Expr::BinaryExpr(inner) if is_junction(inner.op));
    match expr {
        Expr::BinaryExpr(mut binary)
            if is_junction(binary.op) && is_first_term(&binary.left) && can_fail(&binary.left, schema) =>
        {
            *binary.left = ExprMarker::Opaque.wrap(*binary.left);
            Transformed::yes(Expr::BinaryExpr(binary))
        }
        other => Transformed::no(other),
    }
}

/// Hides the arguments of a call with a `FILTER`, if they can fail or call a function that is not sakia's own.
fn hide_filtered_arguments(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let arguments = match &mut expr {
        Expr::AggregateFunction(call) if call.params.filter.is_some() => &mut call.params.args,
        Expr::WindowFunction(call) if call.params.filter.is_some() => &mut call.params.args,
        _ => return Transformed::no(expr),
    };
    for argument in arguments {
        if can_fail(argument, schema) || any_subexpression(argument, is_foreign_call) {
            *argument = ExprMarker::Opaque.wrap(std::mem::take(argument));
        }
    }
    Transformed::yes(expr)
}
