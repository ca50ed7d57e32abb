//! One call of an aggregate function in a query, such as `SUM(price) FILTER (WHERE price > 0)`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::logical_expr::GroupsAccumulator;
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::Result;
use crate::function::float_min_max_accumulator;
use crate::operator::project::{PhysicalExprRef, evaluate_all, evaluate_predicate};

/// An aggregate function with its planned arguments and its `FILTER` clause.
#[derive(Clone)]
pub struct AggregateCall {
    pub function: Arc<AggregateFunctionExpr>,
    /// The function's arguments, then the keys of its `ORDER BY`, as DataFusion's accumulators take them.
    arguments: Vec<PhysicalExprRef>,
    filter: Option<PhysicalExprRef>,
    /// The types of the columns that make up the function's partial state.
    pub state_types: Vec<DataType>,
}

impl AggregateCall {
    pub fn new(function: Arc<AggregateFunctionExpr>, filter: Option<PhysicalExprRef>) -> Result<Self> {
        let mut arguments = function.expressions();
        arguments.extend(function.order_bys().iter().map(|sort| sort.expr.clone()));
        let state_types = function.state_fields()?.iter().map(|field| field.data_type().clone()).collect();
        // Creating an accumulator here makes arguments that the function cannot take an error at planning.
        function.create_accumulator()?;
        Ok(Self { function, arguments, filter, state_types })
    }

    /// Creates an accumulator of this call for many groups.
    pub fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        if let Some(accumulator) = float_min_max_accumulator(&self.function) {
            return Ok(accumulator);
        }
        if self.function.groups_accumulator_supported() {
            return Ok(self.function.create_groups_accumulator()?);
        }
        let function = self.function.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
    }

    /// Evaluates the call's arguments and its filter, if it has one, on `rows`.
    pub fn evaluate_inputs(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let arguments = evaluate_all(&self.arguments, rows)?;
        let filter = match &self.filter {
            Some(filter) => Some(evaluate_predicate(filter, rows)?),
            None => None,
        };
        Ok((arguments, filter))
    }
}
