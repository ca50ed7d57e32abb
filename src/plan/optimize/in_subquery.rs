//! Keeps three-valued logic for `IN` with a subquery: if there is no match but there is a null, the result is unknown.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, Result};
use datafusion::logical_expr::expr::{InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, Operator, ident,
};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::Error;

/// Inside a larger condition DataFusion takes an unknown `IN` for false. Where that could change which rows pass a
/// filter of `plan`, the `IN` becomes `= ANY`, which has all three values.
pub fn rewrite_nested_in(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_in_subquery = |expr: &Expr| Ok(matches!(expr, Expr::InSubquery(_)));
    let rewritten = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Filter(filter) if filter.predicate.exists(is_in_subquery)? => {
            let predicate = rewrite_nested_in_of_predicate(filter.predicate)?;
            Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(predicate, filter.input)?)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(rewritten?.data)
}

/// Does what [`rewrite_nested_in`] does for the predicate of one filter.
pub fn rewrite_nested_in_of_predicate(predicate: Expr) -> Result<Expr> {
    rewrite_condition(predicate, true)
}

/// Rewrites a part of a predicate in which unknown and false have the same effect. `is_conjunct` says that only `AND`s
/// enclose it, so that a row must meet it.
fn rewrite_condition(expr: Expr, is_conjunct: bool) -> Result<Expr> {
    match &expr {
        Expr::InSubquery(test) if is_conjunct || !test.negated => Ok(expr),
        Expr::Not(operand) if is_conjunct && matches!(**operand, Expr::InSubquery(_)) => Ok(expr),
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
            let operands_are_conjuncts = is_conjunct && *op == Operator::And;
            let rewrite = |operand| rewrite_condition(operand, operands_are_conjuncts).map(Transformed::yes);
            Ok(expr.map_children(rewrite)?.data)
        }
        _ => Ok(expr.transform_up(|subexpression| Ok(in_to_any(subexpression)))?.data),
    }
}

/// Turns `x IN (…)` into `x = ANY (…)`.
fn in_to_any(expr: Expr) -> Transformed<Expr> {
    let Expr::InSubquery(InSubquery { expr, subquery, negated }) = expr else { return Transformed::no(expr) };
    let any = Expr::SetComparison(SetComparison::new(expr, subquery, Operator::Eq, SetQuantifier::Any));
    Transformed::yes(if negated { Expr::Not(Box::new(any)) } else { any })
}

/// The rule that turns the null-aware anti join of `x NOT IN (SELECT y …)` into two ordinary anti joins.
///
/// One removes the rows with an equal `y`. The other removes those whose list has a null, or has anything while `x` is
/// null, and so needs to know of each list only whether it has nulls and whether it has values.
///
/// It must directly follow the rule that makes the join, while `x = y` is the first term of the join's condition.
#[derive(Debug)]
pub struct SplitNotIn;

impl OptimizerRule for SplitNotIn {
    fn name(&self) -> &str {
        "split_not_in"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Join(join) if join.null_aware => {
                let is_null_column = config.alias_generator().next("__unknown");
                split_null_aware_join(join, is_null_column).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        })
    }
}

/// `is_null_column` is a free name, for the column that says whether a member of the list is null.
fn split_null_aware_join(join: Join, is_null_column: String) -> Result<LogicalPlan> {
    let mut terms = join.filter.clone().map(split_conjunction_owned).unwrap_or_default().into_iter();
    let Some(Expr::BinaryExpr(BinaryExpr { left: operand, op: Operator::Eq, right: member })) = terms.next()
    else {
        return Err(Error::internal("NOT IN has lost its comparison").into());
    };
    let correlated_terms: Vec<Expr> = terms.collect();
    let is_correlated =
        |column: &Column| correlated_terms.iter().any(|term| term.column_refs().contains(column));
    let correlated_columns =
        join.right.schema().columns().into_iter().filter(is_correlated).map(Expr::Column);
    let null_flags = LogicalPlanBuilder::from(Arc::clone(&join.right))
        .project(correlated_columns.chain([member.is_null().alias(&is_null_column)]))?
        .distinct()?
        .build()?;
    let compares_with_null = ident(is_null_column).or(operand.is_null());
    let is_unknown = conjunction(correlated_terms.into_iter().chain([compares_with_null]));
    LogicalPlanBuilder::from(LogicalPlan::Join(Join { null_aware: false, ..join }))
        .join_on(null_flags, JoinType::LeftAnti, is_unknown)?
        .build()
}
