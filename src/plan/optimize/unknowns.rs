//! Keeps the third truth value of `IN` with a subquery: a null that finds no match makes it unknown.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::expr::{InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, Operator, ident,
};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::Error;

/// Inside a larger condition DataFusion takes an unknown `IN` for false. Where that could show, it
/// becomes `= ANY`, which has all three values.
pub fn spell_out_nested(plan: LogicalPlan) -> Result<LogicalPlan> {
    let spelt = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Filter(filter)
            if filter.predicate.exists(|e| Ok(matches!(e, Expr::InSubquery(_))))? =>
        {
            let predicate = spell_out_condition(filter.predicate)?;
            Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(predicate, filter.input)?)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(spelt?.data)
}

/// Does what [`spell_out_nested`] does for the predicate of one filter.
pub fn spell_out_condition(predicate: Expr) -> Result<Expr> {
    condition(predicate, true)
}

/// `expr` stands where unknown and false have the same effect. If it is `required`, the row must meet it.
fn condition(expr: Expr, required: bool) -> Result<Expr> {
    match expr {
        Expr::InSubquery(ref test) if required || !test.negated => Ok(expr),
        Expr::Not(ref test) if required && matches!(**test, Expr::InSubquery(_)) => Ok(expr),
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
            let required = required && op == Operator::And;
            Ok(expr.map_children(|term| condition(term, required).map(Transformed::yes))?.data)
        }
        other => Ok(other.transform_up(|expr| Ok(as_any(expr)))?.data),
    }
}

fn as_any(expr: Expr) -> Transformed<Expr> {
    let Expr::InSubquery(InSubquery { expr, subquery, negated }) = expr else { return Transformed::no(expr) };
    let any = Expr::SetComparison(SetComparison::new(expr, subquery, Operator::Eq, SetQuantifier::Any));
    Transformed::yes(if negated { Expr::Not(Box::new(any)) } else { any })
}

/// Makes two ordinary anti joins of `x NOT IN (SELECT y …)`. One removes the rows with an equal `y`. The
/// other removes those whose list has a null, or has anything while `x` is null, and so needs to know of
/// each list only whether it has nulls and whether it has values.
///
/// It must directly follow the rule that makes the join, while `x = y` is the first term of its condition.
#[derive(Debug)]
pub struct SplitNotIn;

impl OptimizerRule for SplitNotIn {
    fn name(&self) -> &str {
        "split_not_in"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Join(join) if join.null_aware => {
                split(join, config.alias_generator().next("__unknown")).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        })
    }
}

fn split(join: Join, unknown: String) -> Result<LogicalPlan> {
    let mut terms = join.filter.clone().into_iter().flat_map(split_conjunction_owned);
    let Some(Expr::BinaryExpr(BinaryExpr { left: x, op: Operator::Eq, right: y })) = terms.next() else {
        return Err(Error::internal("NOT IN has lost its comparison").into());
    };
    let correlation: Vec<Expr> = terms.collect();
    let is_read = |column: &_| correlation.iter().any(|term| term.column_refs().contains(column));
    let list = join.right.schema().columns().into_iter().filter(is_read).map(Expr::Column);
    let kinds = LogicalPlanBuilder::from(Arc::clone(&join.right))
        .project(list.chain([y.is_null().alias(&unknown)]))?
        .distinct()?
        .build()?;
    let is_unknown = conjunction(correlation.into_iter().chain([ident(unknown).or(x.is_null())]));
    LogicalPlanBuilder::from(LogicalPlan::Join(Join { null_aware: false, ..join }))
        .join_on(kinds, JoinType::LeftAnti, is_unknown)?
        .build()
}
