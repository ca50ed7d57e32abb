//! Keeps the terms of a join's condition that is always false.
//!
//! The simplifier reduces `a.ts <= b.ts AND 1 = 0` to `FALSE`. The keys and time bounds of a join decide what kind of join
//! it is, and whether its result has a time attribute, so they are put back behind the `FALSE`.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use crate::function::can_fail;
use crate::function::subquery::contains_subquery;
use crate::plan::logical::temporal::as_join;

/// Whether `node` is a join, or a filter that may become part of a join's condition.
pub fn has_join_condition(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Filter(filter) => matches!(*filter.input, LogicalPlan::Join(_)),
        _ => as_join(node).is_some(),
    }
}

/// Builds `FALSE AND term AND …` from the terms of `condition` that read a column, each simplified by itself. A term is
/// left out if it can fail, is volatile, or has a subquery or an outer reference.
pub fn false_with_terms(
    condition: &Expr,
    schema: &DFSchema,
    simplify: impl Fn(Expr) -> Result<Expr>,
) -> Result<Expr> {
    let mut result = lit(false);
    for term in split_conjunction(condition) {
        if term.contains_outer() || contains_subquery(term) || term.is_volatile() || can_fail(term, schema) {
            continue;
        }
        let term = simplify(term.clone())?;
        if term.any_column_refs() {
            result = result.and(term);
        }
    }
    Ok(result)
}
