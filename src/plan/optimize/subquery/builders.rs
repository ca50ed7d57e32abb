//! Builds the plan nodes and errors that decorrelation needs.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, Operator, Projection, binary_expr, lit};

use crate::Error;

/// Fails because `construct` is not supported, and suggests `remedy`.
pub fn unsupported<T>(construct: &str, remedy: &str) -> Result<T> {
    Err(Error::unsupported(construct).help(remedy).into())
}

/// A projection of exactly `exprs`. `LogicalPlanBuilder::project` would normalize them.
pub fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?))
}

/// Gives `exprs` the qualified names of the columns of `schema`. Any further ones are dropped.
pub fn named_like(exprs: Vec<Expr>, schema: &DFSchema) -> Vec<Expr> {
    let pairs = exprs.into_iter().zip(schema.iter());
    pairs.map(|(expr, (table, field))| expr.alias_qualified(table.cloned(), field.name())).collect()
}

/// A filter that requires all of `terms`, or `input` itself if there are none.
pub fn filter_by(input: LogicalPlan, terms: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(terms) {
        Some(predicate) => Ok(LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input))?)),
        None => Ok(input),
    }
}

/// A join with no keys, whose filter requires all of `terms`. The optimizer extracts the keys later.
pub fn join_on(
    left: LogicalPlan,
    right: LogicalPlan,
    join_type: JoinType,
    terms: Vec<Expr>,
) -> Result<LogicalPlan> {
    let is_null_aware = false;
    let join = Join::try_new(
        Arc::new(left),
        Arc::new(right),
        Vec::new(),
        Some(conjunction(terms).unwrap_or(lit(true))),
        join_type,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        is_null_aware,
    )?;
    Ok(LogicalPlan::Join(join))
}

/// The terms that make two lists of keys equal, where a null equals a null.
pub fn equal_key_terms(left: &[Column], right: &[Column]) -> Vec<Expr> {
    let is_not_distinct = |(left, right): (&Column, &Column)| {
        binary_expr(Expr::Column(left.clone()), Operator::IsNotDistinctFrom, Expr::Column(right.clone()))
    };
    left.iter().zip(right).map(is_not_distinct).collect()
}
