//! Decides which subqueries DataFusion's own rules decorrelate correctly.
//!
//! Those rules take the correlated terms out of a subquery's filters, add the inner columns of those terms to every
//! projection and `GROUP BY` above, and make the terms the condition of a join. [`CorrelatedTerms`] follows the terms on
//! that way, and a subquery is accepted only if no node that they pass changes its meaning. Whatever is unknown or
//! cannot be evaluated is not accepted. Each `check_` function returns `Some(())` to accept, and `None` to reject.
//!
//! Checkpoints hold the steps of accepted subqueries, so a subquery that is accepted and correct must stay accepted.

use std::collections::HashSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::expr::{InSubquery, SetQuantifier};
use datafusion::logical_expr::expr_rewriter::strip_outer_reference;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, FetchType, Filter, LogicalPlan, Operator, SkipType, check_subquery_expr,
    lit,
};

use super::correlated_terms::{CorrelatedTerms, PullUpContext, SubqueryForm, all_subqueries, require};
use crate::function::subquery::{as_subquery, contains_subquery, outer_columns};
use crate::plan::logical::row_comparison::RowComparison;
use crate::plan::optimize::scalar_subquery::has_at_most_one_row;
use crate::plan::optimize::simplify::SimplifyLevel;

/// Where a subquery is in the outer query's expression.
#[derive(Clone, Copy, PartialEq)]
enum SubqueryPosition {
    /// The subquery is a whole term of a filter, where null has the same effect as false.
    WholeTerm,
    InsideExpression,
}

/// Whether all the subqueries of a node can be left to DataFusion. `simplify` runs before DataFusion's
/// subquery rules, so it decides which correlated terms they see.
pub fn accepts_node(node: &LogicalPlan, simplify: SimplifyLevel) -> bool {
    match node {
        LogicalPlan::Filter(filter) => split_conjunction(&filter.predicate)
            .into_iter()
            .all(|term| accepts_term(term, &filter.input, simplify)),
        LogicalPlan::Projection(projection) => projection.expr.iter().all(|expr| {
            all_subqueries(expr, |subquery| {
                matches!(subquery, Expr::ScalarSubquery(_))
                    && check_subquery(
                        subquery,
                        SubqueryPosition::InsideExpression,
                        &projection.input,
                        simplify,
                    )
                    .is_some()
            })
        }),
        _ => false,
    }
}

/// Whether the subqueries in one term of a filter on `input` can be left to DataFusion.
pub fn accepts_term(term: &Expr, input: &LogicalPlan, simplify: SimplifyLevel) -> bool {
    if let Expr::Not(inner) = term
        && let Expr::InSubquery(test) = inner.as_ref()
    {
        let negated = Expr::InSubquery(InSubquery { negated: !test.negated, ..test.clone() });
        return accepts_term(&negated, input, simplify);
    }
    if as_subquery(term).is_some() {
        return check_subquery(term, SubqueryPosition::WholeTerm, input, simplify).is_some();
    }
    all_subqueries(term, |subquery| {
        check_subquery(subquery, SubqueryPosition::InsideExpression, input, simplify).is_some()
    })
}

/// Whether `expr` has, at any depth, a subquery that DataFusion would copy inside another such subquery. It makes two or
/// three copies of the subquery of `NOT IN`, `ANY` or `ALL`, so the plan would grow exponentially with their nesting.
pub fn has_nested_copies(expr: &Expr) -> bool {
    nesting_of_copies(expr) > 1
}

/// The most subqueries that DataFusion would copy which lie within one another in `expr`.
fn nesting_of_copies(expr: &Expr) -> usize {
    let (test, is_copied) = match expr {
        Expr::Not(operand) if matches!(**operand, Expr::InSubquery(_)) => (operand.as_ref(), true),
        Expr::InSubquery(test) => (expr, test.negated),
        _ => (expr, matches!(expr, Expr::SetComparison(_))),
    };
    let in_subquery = as_subquery(test).map_or(0, |nested| nesting_of_copies_in_plan(&nested.subquery));
    let mut deepest = usize::from(is_copied) + in_subquery;
    let _ = test.apply_children(|child| {
        deepest = deepest.max(nesting_of_copies(child));
        Ok(TreeNodeRecursion::Continue)
    });
    deepest
}

fn nesting_of_copies_in_plan(plan: &LogicalPlan) -> usize {
    let in_node = plan.expressions().iter().map(nesting_of_copies).max();
    let in_inputs = plan.inputs().into_iter().map(nesting_of_copies_in_plan).max();
    in_node.max(in_inputs).unwrap_or(0)
}

/// Checks one subquery expression, whose outer query has the input `outer_rows`.
fn check_subquery(
    expr: &Expr,
    position: SubqueryPosition,
    outer_rows: &LogicalPlan,
    simplify: SimplifyLevel,
) -> Option<()> {
    require(RowComparison::from_expr(expr).is_none())?;
    let mut plan = as_subquery(expr)?.subquery.as_ref();
    let outer_schema = outer_rows.schema();
    let mut outer_references = outer_columns(plan).ok()?;
    require(outer_references.iter().all(|column| outer_schema.has_column(column)))?;
    let form = match expr {
        Expr::ScalarSubquery(_) => SubqueryForm::Scalar,
        Expr::InSubquery(_) => SubqueryForm::In,
        _ => SubqueryForm::Exists,
    };
    if !matches!(expr, Expr::Exists(_)) {
        require(matches!(plan.head_output_expr(), Ok(Some(_))))?;
    } else if let LogicalPlan::Limit(limit) = plan {
        // DataFusion drops this limit, which does not matter to EXISTS unless it skips rows.
        let skips_nothing = matches!(limit.get_skip_type().ok()?, SkipType::Literal(0));
        if skips_nothing && matches!(limit.get_fetch_type().ok()?, FetchType::Literal(_)) {
            plan = &limit.input;
        }
    }
    let mut pulled = CorrelatedTerms::pull_through(plan, PullUpContext { form, simplify, accepts_node })?;
    match expr {
        Expr::ScalarSubquery(_) if outer_references.is_empty() => {}
        Expr::ScalarSubquery(_) => check_scalar(expr, plan, &pulled, simplify)?,
        Expr::InSubquery(test) => {
            check_in(test, plan, &pulled, outer_schema)?;
            if position == SubqueryPosition::InsideExpression {
                check_mark_join(test, plan, &pulled)?;
            }
        }
        Expr::SetComparison(test) => {
            // The comparison becomes one more correlated filter, on top of the subquery.
            require(!contains_subquery(&test.expr) && !test.expr.is_volatile())?;
            if let Some(empty_input_row) = &pulled.empty_input_row {
                require(position == SubqueryPosition::WholeTerm && test.quantifier == SetQuantifier::Any)?;
                require(empty_input_row[0].as_literal()?.is_null())?;
            }
            outer_references.extend(test.expr.column_refs().into_iter().cloned());
            pulled.inner_names.extend(plan.schema().columns());
        }
        _ => require(pulled.empty_input_row.is_none())?,
    }
    // In the join's condition, an outer column with the name of an inner one would be taken for it.
    let is_captured = |column: &Column| {
        let same_table = |inner: &Column| column.relation.is_none() || inner.relation == column.relation;
        pulled.inner_names.iter().any(|inner| inner.name == column.name && same_table(inner))
    };
    require(!outer_references.iter().any(is_captured))
}

/// A scalar subquery becomes a left join. That must find at most one row, and null must be the right value where it finds none.
fn check_scalar(
    expr: &Expr,
    plan: &LogicalPlan,
    pulled: &CorrelatedTerms,
    simplify: SimplifyLevel,
) -> Option<()> {
    // DataFusion checks a subquery together with the node that holds it, for which an empty filter stands in.
    let parent = LogicalPlan::Filter(Filter::new(lit(true), LogicalPlan::default().into()));
    check_subquery_expr(&parent, plan, expr).ok()?;
    require(pulled.has_one_group || has_at_most_one_row(plan))?;
    let Some(empty_input_row) = &pulled.empty_input_row else { return Some(()) };
    if empty_input_row[0].as_literal()?.is_null() {
        return Some(());
    }
    // DataFusion restores the value for no input, if it is computed straight from the aggregate's results.
    let LogicalPlan::Projection(projection) = plan else { return None };
    require(matches!(*projection.input, LogicalPlan::Aggregate(_)))?;
    let value = simplify.apply_to(projection.expr[0].clone(), projection.input.schema()).ok()?;
    require(value.any_column_refs())
}

/// `IN` becomes a semi join, and `NOT IN` an anti join that must look for nulls wherever there can be some.
fn check_in(
    test: &InSubquery,
    plan: &LogicalPlan,
    pulled: &CorrelatedTerms,
    outer_schema: &DFSchema,
) -> Option<()> {
    require(!contains_subquery(&test.expr))?;
    if let Some(empty_input_row) = &pulled.empty_input_row {
        // Where IN only has to be true, a null in the list is as good as no row.
        require(!test.negated && empty_input_row[0].as_literal()?.is_null())?;
    }
    if !test.negated {
        return Some(());
    }
    let has_nullable_column = |expr: &Expr| {
        expr.column_refs()
            .into_iter()
            .any(|column| Expr::Column(column.clone()).nullable(outer_schema).unwrap_or(true))
    };
    let list_is_nullable = plan.schema().field(0).is_nullable();
    // DataFusion looks for nulls only if some column is nullable, and misses a null that the operand computes.
    let operand_is_nullable = test.expr.nullable(outer_schema).ok()?;
    require(!operand_is_nullable || list_is_nullable || has_nullable_column(&test.expr))?;
    // It also drops a term that repeats the comparison, although that term keeps nulls out of the list.
    let value = plan.head_output_expr().ok()??;
    let compared: HashSet<&Column> = value.column_refs().into_iter().chain(test.expr.column_refs()).collect();
    let repeats_comparison = |term: &Expr| {
        matches!(term, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }))
            && strip_outer_reference(term.clone()).column_refs() == compared
    };
    let may_compare_nulls = operand_is_nullable || list_is_nullable;
    require(!may_compare_nulls || !pulled.terms.iter().any(repeats_comparison))
}

/// For an `IN` inside an expression, DataFusion looks up the comparison's own columns in the subquery's result.
/// One with no qualifier is then selected twice.
fn check_mark_join(test: &InSubquery, plan: &LogicalPlan, pulled: &CorrelatedTerms) -> Option<()> {
    let value = plan.head_output_expr().ok()??;
    let mut result_columns = plan.schema().columns();
    result_columns.extend(pulled.columns.iter().cloned());
    let is_selected_twice = |column: &Column| {
        column.relation.is_none() && result_columns.iter().any(|other| other.name == column.name)
    };
    require(!value.column_refs().into_iter().chain(test.expr.column_refs()).any(is_selected_twice))
}
