//! What an aggregate function gives for no rows.

use arrow::datatypes::Schema;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;

use crate::Error;
use crate::function::subquery::contains_subquery;

/// Asks a new accumulator. A function's `default_value` is null unless its author thought of it.
pub fn value_for_no_rows(call: &Expr, input: &DFSchema) -> Result<ScalarValue> {
    let result_type = call.get_type(input)?;
    let Expr::AggregateFunction(mut call) = call.clone().unalias_nested().data else {
        return Err(Error::internal(format!("{call} stands among the calls of an aggregate")).into());
    };
    call.params.filter = None;
    call.params.order_by.clear();
    for argument in &mut call.params.args {
        if argument.any_column_refs() || argument.contains_outer() || contains_subquery(argument) {
            *argument = lit(ScalarValue::try_new_null(&argument.get_type(input)?)?);
        }
    }
    let lowered = LoweredAggregateBuilder::new(
        &Expr::AggregateFunction(call),
        &DFSchema::empty(),
        &Schema::empty(),
        &ExecutionProps::new(),
        &PhysicalPlanningContext::default(),
    )
    .build()?;
    lowered.aggregate.create_accumulator()?.evaluate()?.cast_to(&result_type)
}
