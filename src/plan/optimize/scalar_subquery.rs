//! Makes it an error for a scalar subquery to return several rows. As a plain join, it would repeat the outer row.
//!
//! Such a subquery is aggregated into its first value and its number of rows, and a function checks that number.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Subquery, Volatility, cast, create_udf, ident, lit,
};

use crate::plan::exprs::column_at;
use crate::plan::logical::join::{join_inputs, output_sides};
use crate::{Error, function};

/// The name of the `FIRST_VALUE` call that takes the value of a scalar subquery.
pub const SUBQUERY_VALUE: &str = "$value";

/// The name of the `COUNT` call that counts the rows of an uncorrelated scalar subquery.
const SUBQUERY_ROWS: &str = "$rows";

/// Adds the check to each uncorrelated scalar subquery that may return several rows. A correlated one that
/// decorrelation has left in the plan returns at most one.
pub fn check_scalar_subquery_rows(plan: LogicalPlan) -> Result<LogicalPlan> {
    let add_check = |expr: Expr| match expr {
        Expr::ScalarSubquery(query)
            if query.outer_ref_columns.is_empty() && !has_at_most_one_row(&query.subquery) =>
        {
            let subquery = Arc::new(checked_single_row(&query.subquery)?);
            Ok(Transformed::yes(Expr::ScalarSubquery(Subquery { subquery, ..query })))
        }
        other => Ok(Transformed::no(other)),
    };
    let checked = plan.transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(add_check)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(checked?.data)
}

/// Whether `plan` is sure to emit no more than one row.
///
/// `LogicalPlan::max_rows` counts too few for a `SELECT` with no `FROM`, a full join and grouping sets, and
/// trusts keys that are not unique.
pub fn has_at_most_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(aggregate) => match &aggregate.group_expr[..] {
            [Expr::GroupingSet(_)] => false,
            keys => {
                keys.iter().all(|key| matches!(key, Expr::Literal(..)))
                    || has_at_most_one_row(&aggregate.input)
            }
        },
        LogicalPlan::Limit(_) | LogicalPlan::Values(_) => plan.max_rows().is_some_and(|rows| rows <= 1),
        LogicalPlan::EmptyRelation(_) => true,
        // A full join of two rows that do not match emits both.
        LogicalPlan::Join(join) if join.join_type == JoinType::Full => false,
        LogicalPlan::Join(join) => {
            output_sides(join.join_type).iter().all(|side| has_at_most_one_row(join_inputs(join)[*side]))
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Window(_) => plan.inputs().into_iter().all(has_at_most_one_row),
        _ => false,
    }
}

/// The type in which `FIRST_VALUE` holds a subquery's value. It takes neither the unsigned result of `ROW_NUMBER` and
/// its like nor an untyped `NULL`, and type coercion has already run.
fn aggregated_type(value_type: &DataType) -> DataType {
    if value_type.is_unsigned_integer() || value_type.is_null() {
        DataType::Int64
    } else {
        value_type.clone()
    }
}

/// The aggregate call that takes the value of a scalar subquery, for [`only_value`] to read.
pub fn first_value_call(value: Expr, value_type: &DataType) -> Result<Expr> {
    let argument_type = aggregated_type(value_type);
    let argument = if argument_type == *value_type { value } else { cast(value, argument_type) };
    Ok(function::built_in_aggregate("first_value")?.call(vec![argument]).alias(SUBQUERY_VALUE))
}

/// The aggregate call that counts rows.
pub fn row_count_call() -> Result<Expr> {
    Ok(function::built_in_aggregate("count")?.call(vec![lit(true)]))
}

/// An expression that returns the result of [`first_value_call`] as a `value_type`, and fails where `row_count` is
/// above one.
pub fn only_value(first_value: Expr, value_type: DataType, row_count: Expr) -> Expr {
    let result_type = value_type.clone();
    let kernel = move |arguments: &[ColumnarValue]| {
        let values = &arguments[0];
        let row_counts = arguments[1].to_array(1)?;
        if row_counts.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
            let error = Error::failed("a subquery that stands for one value gives more than one row");
            return Err(error.help("aggregate its rows, or use IN or a join").into());
        }
        match &result_type {
            DataType::Null => Ok(ColumnarValue::Scalar(ScalarValue::Null)),
            unsigned if unsigned.is_unsigned_integer() => values.cast_to(unsigned, None),
            _ => Ok(values.clone()),
        }
    };
    let argument_types = vec![aggregated_type(&value_type), DataType::Int64];
    let function =
        create_udf("only_value", argument_types, value_type, Volatility::Immutable, Arc::new(kernel));
    function.call(vec![first_value, row_count])
}

/// A plan that emits the value of `subquery` as one row, or fails if `subquery` has several.
fn checked_single_row(subquery: &Arc<LogicalPlan>) -> Result<LogicalPlan> {
    let field = subquery.schema().field(0);
    let calls = [
        first_value_call(column_at(subquery.schema(), 0), field.data_type())?,
        row_count_call()?.alias(SUBQUERY_ROWS),
    ];
    let value = only_value(ident(SUBQUERY_VALUE), field.data_type().clone(), ident(SUBQUERY_ROWS));
    LogicalPlanBuilder::from(subquery.clone())
        .aggregate(Vec::<Expr>::new(), calls)?
        .project([value.alias(field.name())])?
        .build()
}
