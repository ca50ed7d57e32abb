//! Turns lateral joins into ordinary ones, and into lateral joins those whose condition has a subquery on both sides.

use arrow::datatypes::FieldRef;
use datafusion::common::{JoinType, Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use super::builders::{named_like, project};
use super::decorrelator::Decorrelator;
use super::dependent_join::DependentJoin;
use super::outer_rows::OuterRows;
use crate::function::subquery::{always_has_a_row, outer_columns};
use crate::plan::exprs::all_columns;
use crate::plan::logical::lateral::LateralJoinNode;

/// The columns that a lateral join emits, in a plan that may have more, and subqueries of its own.
pub fn decorrelate_lateral_join(
    node: &LateralJoinNode,
    decorrelator: &mut Decorrelator,
) -> Result<LogicalPlan> {
    let subquery = node.subquery.as_ref().clone();
    let pads_no_row = match node.join_type {
        JoinType::Inner => true,
        JoinType::Left => always_has_a_row(&subquery),
        _ => false,
    };
    if pads_no_row && takes_rows_one_by_one(&subquery)? {
        return join_row_by_row(&node.left, subquery, decorrelator);
    }
    let mut rows = OuterRows::new(node.left.clone(), decorrelator)?;
    rows.join_lateral(subquery, node.join_type, decorrelator)?;
    Ok(rows.into_plan())
}

/// Whether every correlated node of `plan` computes each row by itself. Such a node need not tell outer values apart.
fn takes_rows_one_by_one(plan: &LogicalPlan) -> Result<bool> {
    match plan {
        _ if outer_columns(plan)?.is_empty() => Ok(true),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Unnest(_) => takes_rows_one_by_one(plan.inputs()[0]),
        _ => Ok(false),
    }
}

/// Takes the rows of `left` themselves for the domain. That needs no distinct values and no second join, so the result
/// is that of a plain join: an interval join if the subquery bounds a time, and no join at all if it has no `FROM`.
fn join_row_by_row(
    left: &LogicalPlan,
    subquery: LogicalPlan,
    decorrelator: &mut Decorrelator,
) -> Result<LogicalPlan> {
    let left_columns = left.schema().columns();
    let right_columns = all_columns(subquery.schema());
    let keyed = DependentJoin::with_rows(left.clone(), &left_columns, decorrelator).push_into(subquery)?;
    let mut columns = named_like(keyed.key_exprs(), left.schema());
    columns.extend(right_columns);
    project(keyed.plan, columns)
}

/// Writes an outer, semi or anti join of `inputs` as lateral joins, in which a subquery of `condition` can read both
/// sides. The result has the join's columns, though not always in their order.
pub fn as_lateral_joins(
    inputs: [LogicalPlan; 2],
    join_type: JoinType,
    condition: Expr,
    decorrelator: &mut Decorrelator,
) -> Result<LogicalPlan> {
    let [left, right] = inputs;
    match join_type {
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => {
            LateralJoinNode::plan(right, left, join_type.swap(), Some(condition))
        }
        JoinType::Full => {
            let left = decorrelator.make_repeatable(left)?;
            let right = decorrelator.make_repeatable(right)?;
            let null_of = |field: &FieldRef| ScalarValue::try_new_null(field.data_type()).map(lit);
            let nulls = left.schema().fields().iter().map(null_of).collect::<Result<_>>()?;
            let mut padded_columns = named_like(nulls, left.schema());
            padded_columns.extend(all_columns(right.schema()));
            let left_join =
                LateralJoinNode::plan(left.clone(), right.clone(), JoinType::Left, Some(condition.clone()))?;
            let unmatched = LateralJoinNode::plan(right, left, JoinType::LeftAnti, Some(condition))?;
            let schema = left_join.schema().clone();
            let union =
                decorrelator.union_by_position(vec![left_join, project(unmatched, padded_columns)?])?;
            let columns = named_like(all_columns(union.schema()), &schema);
            project(union, columns)
        }
        _ => LateralJoinNode::plan(left, right, join_type, Some(condition)),
    }
}
