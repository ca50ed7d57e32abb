//! The result of an aggregate call over no rows, which decorrelation needs to avoid the "count bug".

use arrow::datatypes::Schema;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;

use crate::function::subquery::contains_subquery;
use crate::plan::exprs::expect_aggregate_call;

/// Evaluates `call` over no rows with a new accumulator. A function's own `default_value` cannot be trusted: it is null
/// unless the function's author has set it.
pub fn value_for_no_rows(call: &Expr, input_schema: &DFSchema) -> Result<ScalarValue> {
    let result_type = call.get_type(input_schema)?;
    let mut call = expect_aggregate_call(call)?;
    call.params.filter = None;
    call.params.order_by.clear();
    for argument in &mut call.params.args {
        if argument.any_column_refs() || argument.contains_outer() || contains_subquery(argument) {
            *argument = lit(ScalarValue::try_new_null(&argument.get_type(input_schema)?)?);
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
