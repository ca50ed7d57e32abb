//! Makes a scalar subquery that gives several rows an error. As a join, it would repeat the outer row.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Subquery, Volatility, cast, create_udf, ident, lit,
};

use crate::{Error, function};

/// The name of the `FIRST_VALUE` that takes the value of a scalar subquery.
pub const SUBQUERY_VALUE: &str = "$value";

/// Checks the uncorrelated subqueries. A correlated one that is still there gives at most one row.
pub fn check_rows(plan: LogicalPlan) -> Result<LogicalPlan> {
    let check = |expr: Expr| match expr {
        Expr::ScalarSubquery(query)
            if query.outer_ref_columns.is_empty() && !has_at_most_one_row(&query.subquery) =>
        {
            let subquery = Arc::new(only_row(&query.subquery)?);
            Ok(Transformed::yes(Expr::ScalarSubquery(Subquery { subquery, ..query })))
        }
        other => Ok(Transformed::no(other)),
    };
    let checked = plan.transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(check)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(checked?.data)
}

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
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => has_at_most_one_row(&join.left),
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                has_at_most_one_row(&join.right)
            }
            JoinType::Full => false,
            _ => has_at_most_one_row(&join.left) && has_at_most_one_row(&join.right),
        },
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
pub fn first_value(value: Expr, value_type: &DataType) -> Result<Expr> {
    let argument_type = aggregated_type(value_type);
    let argument = if argument_type == *value_type { value } else { cast(value, argument_type) };
    Ok(function::built_in_aggregate("first_value")?.call(vec![argument]).alias(SUBQUERY_VALUE))
}

/// An expression that gives the result of [`first_value`] as a `value_type`, and fails where `row_count` is above one.
pub fn only_value(value: Expr, value_type: DataType, row_count: Expr) -> Expr {
    let result_type = value_type.clone();
    let checked = move |arguments: &[ColumnarValue]| {
        let counts = arguments[1].to_array(1)?;
        if counts.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
            let error = Error::failed("a subquery that stands for one value gives more than one row");
            return Err(error.help("aggregate its rows, or use IN or a join").into());
        }
        match &result_type {
            DataType::Null => Ok(ColumnarValue::Scalar(ScalarValue::Null)),
            unsigned if unsigned.is_unsigned_integer() => arguments[0].cast_to(unsigned, None),
            _ => Ok(arguments[0].clone()),
        }
    };
    let types = vec![aggregated_type(&value_type), DataType::Int64];
    let function = create_udf("only_value", types, value_type, Volatility::Immutable, Arc::new(checked));
    function.call(vec![value, row_count])
}

fn only_row(rows: &Arc<LogicalPlan>) -> Result<LogicalPlan> {
    let (table, field) = rows.schema().qualified_field(0);
    let calls = [
        first_value(Expr::from((table, field)), field.data_type())?,
        function::built_in_aggregate("count")?.call(vec![lit(true)]).alias("$rows"),
    ];
    let value = only_value(ident(SUBQUERY_VALUE), field.data_type().clone(), ident("$rows"));
    LogicalPlanBuilder::from(rows.clone())
        .aggregate(Vec::<Expr>::new(), calls)?
        .project([value.alias(field.name())])?
        .build()
}
