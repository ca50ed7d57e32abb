//! `INTERSECT ALL` and `EXCEPT ALL`.
//!
//! DataFusion plans them as semi and anti joins, which keep all the copies of a row or none. Here the
//! copies on each side are counted, and the row is repeated as often as the counts say.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, NullEquality, NullHandling, Result, ScalarValue, UnnestOptions};
use datafusion::functions_nested::range::range;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, ident, lit, when,
};

use crate::function;

const SIDES: [&str; 2] = ["$left", "$right"];
const COPIES: &str = "$copies";

/// Takes a plan that is not yet optimized, where only set operations have joins that match nulls.
pub fn count_copies(plan: LogicalPlan) -> Result<LogicalPlan> {
    let counted = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join) if is_of_bags(&join) => counted(&join).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    });
    Ok(counted?.data)
}

fn is_of_bags(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && join.on.len() == join.schema.fields().len()
        && !matches!(*join.left, LogicalPlan::Distinct(_))
}

fn counted(join: &Join) -> Result<LogicalPlan> {
    let name = |column: usize| format!("${column}");
    let tagged = |side: usize| {
        let values = join.on.iter().map(|(left, right)| [left, right][side].clone());
        let values = values.enumerate().map(|(column, value)| value.alias(name(column)));
        let tags =
            [0, 1].map(|tag| lit(ScalarValue::Boolean((tag == side).then_some(true))).alias(SIDES[tag]));
        LogicalPlanBuilder::from([&join.left, &join.right][side].clone()).project(values.chain(tags))?.build()
    };
    let count = function::built_in_aggregate("count")?;
    let counted = |tag: &str| format!("{tag} rows");
    let [left, right] = SIDES.map(|tag| ident(counted(tag)));
    let copies = match join.join_type {
        JoinType::LeftSemi => when(left.clone().lt(right.clone()), left).otherwise(right)?,
        _ => left - right,
    };
    let values = || (0..join.on.len()).map(|column| ident(name(column)));
    let repeated = LogicalPlanBuilder::from(tagged(0)?)
        .union(tagged(1)?)?
        .aggregate(values(), SIDES.map(|tag| count.call(vec![ident(tag)]).alias(counted(tag))))?
        .project(values().chain([range(lit(0_i64), copies, lit(1_i64)).alias(COPIES)]))?
        .unnest_column_with_options(
            Column::new_unqualified(COPIES),
            UnnestOptions::new().with_null_handling(NullHandling::Drop),
        )?;
    let columns = values().zip(join.schema.iter()).map(|(value, (table, field))| {
        Ok(value.cast_to(field.data_type(), repeated.schema())?.alias_qualified(table.cloned(), field.name()))
    });
    let columns = columns.collect::<Result<Vec<Expr>>>()?;
    repeated.project(columns)?.build()
}
