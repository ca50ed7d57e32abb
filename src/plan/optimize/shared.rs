//! Computes once what a filter on a table tests and the projection above it gives too. Pushing a filter through
//! a projection leaves it in both.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator, Projection, ident};

use crate::Result;
use crate::function::{any_subexpression, can_fail};

const NAME: &str = "__tested";

pub fn share_tested(query: LogicalPlan) -> Result<LogicalPlan> {
    let share = |node: LogicalPlan| {
        let LogicalPlan::Projection(shown) = &node else { return Ok(Transformed::no(node)) };
        let LogicalPlan::Filter(filter) = shown.input.as_ref() else { return Ok(Transformed::no(node)) };
        // Any term of `AND` or `OR` may be guarded by another.
        let has_terms = any_subexpression(
            &filter.predicate,
            |part| matches!(part, Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or)),
        );
        let is_shown = |tested: &&Expr| {
            matches!(tested, Expr::Case(_) | Expr::ScalarFunction(_))
                && !tested.is_volatile()
                && !(has_terms && can_fail(tested, filter.input.schema()))
                && shown.expr.iter().any(|expr| expr.clone().unalias() == **tested)
        };
        let tested = always_computed(&filter.predicate).find(is_shown);
        let (Some(tested), LogicalPlan::TableScan(_)) = (tested, filter.input.as_ref()) else {
            return Ok(Transformed::no(node));
        };
        let replace = |expr: Expr| {
            Ok(if expr == *tested { Transformed::yes(ident(NAME)) } else { Transformed::no(expr) })
        };
        let columns = filter.input.schema().iter().map(Expr::from).chain([tested.clone().alias(NAME)]);
        let kept = LogicalPlanBuilder::from(filter.input.clone())
            .project(columns)?
            .filter(filter.predicate.clone().transform_down(replace)?.data)?;
        let names = NamePreserver::new_for_projection();
        let exprs = shown.expr.iter().map(|expr| {
            expr.clone().transform_down(replace).map(|replaced| names.save(expr).restore(replaced.data))
        });
        let exprs = exprs.collect::<Result<_, _>>()?;
        let shown = Projection::try_new_with_schema(exprs, Arc::new(kept.build()?), shown.schema.clone())?;
        Ok(Transformed::yes(LogicalPlan::Projection(shown)))
    };
    Ok(query.transform_up(share)?.data)
}

/// The parts of a condition that no other part guards, from the outside in.
fn always_computed(condition: &Expr) -> impl Iterator<Item = &Expr> {
    std::iter::successors(Some(condition), |expr| match expr {
        Expr::BinaryExpr(both) => Some(&both.left),
        Expr::Not(inner) | Expr::IsNull(inner) | Expr::IsNotNull(inner) => Some(inner),
        Expr::InList(list) => Some(&list.expr),
        _ => None,
    })
}
