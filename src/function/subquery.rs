//! Finds subqueries and their outer references, and gives both their final types.
//!
//! An *outer reference* is a subquery's use of a column of an enclosing query. It names the column but not the
//! query, and means the nearest enclosing node whose input has that column. Every function here follows that rule.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, Result};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, Subquery, try_cast};

use super::effects::any_subexpression;
use super::types::{is_string, sql_name};
use crate::Error;

/// The subquery of `EXISTS`, `IN`, `ANY` or `ALL`, or a scalar subquery itself.
pub fn as_subquery(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

/// Whether there is a subquery anywhere in the expression.
pub fn contains_subquery(expr: &Expr) -> bool {
    any_subexpression(expr, |node| as_subquery(node).is_some())
}

/// Whether there is a subquery in the node's own expressions.
pub fn has_subquery(node: &LogicalPlan) -> Result<bool> {
    Ok(node.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? == TreeNodeRecursion::Stop)
}

/// The columns of enclosing queries that a plan reads, in the order of their first mention.
pub fn outer_columns(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    plan.apply(|node| {
        for column in outer_columns_of_node(node)? {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(columns)
}

/// The columns of enclosing queries that one node reads, in its expressions and their subqueries.
pub fn outer_columns_of_node(node: &LogicalPlan) -> Result<Vec<Column>> {
    let inputs = input_schemas(node);
    let mut columns = Vec::new();
    node.apply_expressions(|expr| {
        expr.apply(|subexpression| {
            if let Expr::OuterReferenceColumn(_, column) = subexpression {
                columns.push(column.clone());
            }
            if let Some(nested) = as_subquery(subexpression) {
                let nested_columns = outer_columns(&nested.subquery)?;
                columns.extend(
                    nested_columns.into_iter().filter(|column| outer_reference_to(column, &inputs).is_none()),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(columns)
}

/// Rewrites every subexpression of a node's expressions, from the leaves up. The node's columns keep their names.
pub fn rewrite_expressions(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let names = NamePreserver::new(&node);
    let rewritten = node.map_expressions(|expr| {
        let name = names.save(&expr);
        let expr = expr.transform_up(|subexpression| rewrite(subexpression).map(Transformed::yes))?;
        Ok(expr.update_data(|expr| name.restore(expr)))
    })?;
    Ok(rewritten.data)
}

/// Rewrites the plan of `expr`, if `expr` is a subquery.
pub fn rewrite_subquery(
    mut expr: Expr,
    rewrite: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<Expr> {
    if let Expr::ScalarSubquery(subquery)
    | Expr::Exists(Exists { subquery, .. })
    | Expr::InSubquery(InSubquery { subquery, .. })
    | Expr::SetComparison(SetComparison { subquery, .. }) = &mut expr
    {
        let plan = rewrite(subquery.subquery.as_ref().clone())?;
        subquery.outer_ref_columns = plan.all_out_ref_exprs();
        subquery.subquery = Arc::new(plan);
    }
    Ok(expr)
}

/// Replaces the references of one node, and of its subqueries, to the columns of enclosing queries.
/// A reference stays if `replacement` has nothing for it.
pub fn replace_outer_references(
    node: LogicalPlan,
    replacement: &dyn Fn(&Column) -> Option<Expr>,
) -> Result<LogicalPlan> {
    let inputs = input_schemas(&node);
    let unless_shadowed = |column: &Column| match outer_reference_to(column, &inputs) {
        Some(_) => None,
        None => replacement(column),
    };
    rewrite_expressions(node, |expr| match &expr {
        Expr::OuterReferenceColumn(_, column) => Ok(replacement(column).unwrap_or(expr)),
        _ => rewrite_subquery(expr, |plan| replace_outer_references_in_plan(plan, &unless_shadowed)),
    })
}

/// Applies [`replace_outer_references`] to every node of `plan`.
pub fn replace_outer_references_in_plan(
    plan: LogicalPlan,
    replacement: &dyn Fn(&Column) -> Option<Expr>,
) -> Result<LogicalPlan> {
    Ok(plan.transform_up(|node| replace_outer_references(node, replacement).map(Transformed::yes))?.data)
}

fn input_schemas(node: &LogicalPlan) -> Vec<DFSchemaRef> {
    node.inputs().into_iter().map(|input| input.schema().clone()).collect()
}

/// An outer reference to `column`, with the type that it has in one of `schemas`.
pub fn outer_reference_to(column: &Column, schemas: &[DFSchemaRef]) -> Option<Expr> {
    schemas.iter().find_map(|schema| {
        let field = &schema.fields()[schema.maybe_index_of_column(column)?];
        Some(Expr::OuterReferenceColumn(field.clone(), column.clone()))
    })
}

/// Runs `analyze` on the subqueries of a node whose inputs already have their final types.
///
/// The outer references get those types first. Each was planned with its column's provisional type, which for a
/// union is that of the first input.
pub(super) fn type_subqueries(
    node: LogicalPlan,
    analyze: impl Fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    if !has_subquery(&node)? {
        return Ok(node);
    }
    let inputs = input_schemas(&node);
    rewrite_expressions(node, |expr| {
        let is_scalar = matches!(expr, Expr::ScalarSubquery(_));
        rewrite_subquery(expr, |plan| {
            let plan = replace_outer_references_in_plan(plan, &|column| outer_reference_to(column, &inputs))?;
            let typed = analyze(plan)?;
            if is_scalar { nullable_if_empty(typed) } else { Ok(typed) }
        })
    })
}

/// Fails if a typed node has an `IN`, `ANY` or `ALL` whose operand cannot be compared with the values of its subquery.
pub(super) fn check_compared_types(node: &LogicalPlan) -> Result<()> {
    if !has_subquery(node)? {
        return Ok(());
    }
    let schema = merge_schema(&node.inputs());
    let check = |expr: &Expr| {
        let (Expr::InSubquery(InSubquery { expr: operand, subquery, .. })
        | Expr::SetComparison(SetComparison { expr: operand, subquery, .. })) = expr
        else {
            return Ok(TreeNodeRecursion::Continue);
        };
        let operand_type = operand.get_type(&schema)?;
        let member_type = subquery.subquery.schema().field(0).data_type();
        // DataFusion compares a number with a string in `IN`, but not in `ANY` or `ALL`.
        let types = [&operand_type, member_type];
        let mixes_numbers_and_strings = matches!(expr, Expr::SetComparison(_))
            && types.iter().any(|data_type| data_type.is_numeric())
            && types.iter().any(|data_type| is_string(data_type));
        if mixes_numbers_and_strings || comparison_coercion(&operand_type, member_type).is_none() {
            let [operand_type, member_type] = types.map(sql_name);
            let message = format!("cannot compare {operand_type} with a subquery of {member_type}");
            return Err(Error::invalid(message).help("cast one of the two").into());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    node.apply_expressions(|expr| expr.apply(check))?;
    Ok(())
}

/// Makes the column of a scalar subquery nullable if the subquery may return no row.
///
/// Such a subquery is null, but DataFusion takes it to be nullable only if its column is.
/// A `TRY_CAST` to the column's own type makes that nullable, and computes nothing.
fn nullable_if_empty(plan: LogicalPlan) -> Result<LogicalPlan> {
    let schema = plan.schema().clone();
    let [field] = &schema.fields()[..] else { return Ok(plan) };
    if field.is_nullable() || always_has_a_row(&plan) {
        return Ok(plan);
    }
    let mut projection = match plan {
        LogicalPlan::Projection(projection) => projection,
        other => Projection::new_from_schema(Arc::new(other), schema.clone()),
    };
    let value = try_cast(projection.expr.remove(0).unalias(), field.data_type().clone());
    let (table, _) = schema.qualified_field(0);
    let value = value.alias_qualified(table.cloned(), field.name());
    Ok(LogicalPlan::Projection(Projection::try_new(vec![value], projection.input)?))
}

/// Whether `plan` is known to return at least one row.
pub fn always_has_a_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => always_has_a_row(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => always_has_a_row(&alias.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        _ => false,
    }
}
