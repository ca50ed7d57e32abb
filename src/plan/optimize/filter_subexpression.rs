//! Computes only once an expression that a filter on a table tests and the projection above the filter selects.
//!
//! Pushing a filter through a projection leaves the expression in both nodes, and DataFusion shares subexpressions only
//! within one node.

use std::iter;
use std::sync::Arc;

use datafusion::common::Result as DfResult;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Projection, ident};

use crate::Result;
use crate::function::{any_subexpression, can_fail};
use crate::plan::exprs::all_columns;

/// The name of the column that holds the shared expression.
const SHARED_COLUMN: &str = "__tested";

/// For each projection of a filter of a scan, computes one expression that both have in a projection below the filter.
pub fn share_filter_subexpressions(query: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = query.transform_up(|node| {
        if let LogicalPlan::Projection(projection) = &node
            && let LogicalPlan::Filter(filter) = projection.input.as_ref()
            && matches!(*filter.input, LogicalPlan::TableScan(_))
            && let Some(shared) = find_shared_expr(projection, filter)
        {
            return compute_below_filter(projection, filter, shared).map(Transformed::yes);
        }
        Ok(Transformed::no(node))
    });
    Ok(rewritten?.data)
}

/// The outermost call or `CASE` that `filter` computes for every row and that `projection` selects.
fn find_shared_expr<'a>(projection: &Projection, filter: &'a Filter) -> Option<&'a Expr> {
    // Any operand of `AND` or `OR` may be guarded by another.
    let may_have_guards = any_subexpression(
        &filter.predicate,
        |expr| matches!(expr, Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or)),
    );
    let is_selected =
        |candidate: &Expr| projection.expr.iter().any(|expr| expr.clone().unalias() == *candidate);
    always_computed(&filter.predicate).find(|candidate| {
        matches!(candidate, Expr::Case(_) | Expr::ScalarFunction(_))
            && !candidate.is_volatile()
            && !(may_have_guards && can_fail(candidate, filter.input.schema()))
            && is_selected(candidate)
    })
}

fn compute_below_filter(projection: &Projection, filter: &Filter, shared: &Expr) -> DfResult<LogicalPlan> {
    let read_shared_column = |expr: Expr| {
        Ok(if expr == *shared { Transformed::yes(ident(SHARED_COLUMN)) } else { Transformed::no(expr) })
    };
    let mut columns = all_columns(filter.input.schema());
    columns.push(shared.clone().alias(SHARED_COLUMN));
    let predicate = filter.predicate.clone().transform_down(read_shared_column)?.data;
    let filtered =
        LogicalPlanBuilder::from(filter.input.clone()).project(columns)?.filter(predicate)?.build()?;

    let names = NamePreserver::new_for_projection();
    let mut exprs = Vec::new();
    for expr in &projection.expr {
        let rewritten = expr.clone().transform_down(read_shared_column)?.data;
        exprs.push(names.save(expr).restore(rewritten));
    }
    let projection = Projection::try_new_with_schema(exprs, Arc::new(filtered), projection.schema.clone())?;
    Ok(LogicalPlan::Projection(projection))
}

/// The subexpressions of a condition that no other one guards, from the outside in.
fn always_computed(condition: &Expr) -> impl Iterator<Item = &Expr> {
    iter::successors(Some(condition), |expr| match expr {
        Expr::BinaryExpr(binary) => Some(&binary.left),
        Expr::Not(operand) | Expr::IsNull(operand) | Expr::IsNotNull(operand) => Some(operand),
        Expr::InList(in_list) => Some(&in_list.expr),
        _ => None,
    })
}
