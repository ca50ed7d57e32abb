//! `ARRAY_AGG(DISTINCT …)` in arrival order. DataFusion's own lists the values in the order of a hash table.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::array_agg::ArrayAgg;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, WindowFunctionDefinition,
};
use indexmap::IndexSet;

/// If `call` is an `ARRAY_AGG` with `DISTINCT` and no `ORDER BY`, makes it call [`DistinctArrayAgg`] in place of
/// DataFusion's function.
pub fn with_ordered_distinct_array_agg(mut call: Expr) -> Expr {
    let function = match &mut call {
        Expr::AggregateFunction(call) if call.params.distinct && call.params.order_by.is_empty() => {
            &mut call.func
        }
        Expr::WindowFunction(window) if window.params.distinct => match &mut window.fun {
            WindowFunctionDefinition::AggregateUDF(function) => function,
            WindowFunctionDefinition::WindowUDF(_) => return call,
        },
        _ => return call,
    };
    if function.inner().downcast_ref::<ArrayAgg>().is_some() {
        *function = distinct_array_agg();
    }
    call
}

pub(super) fn distinct_array_agg() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::from(DistinctArrayAgg::default()))
}

/// `ARRAY_AGG(DISTINCT …)` in arrival order, with the name, types and state of the DataFusion function it wraps.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct DistinctArrayAgg(ArrayAgg);

impl AggregateUDFImpl for DistinctArrayAgg {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        self.0.return_type(arg_types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn supports_null_handling_clause(&self) -> bool {
        true
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(DistinctArrayAccumulator {
            element_type: args.expr_fields[0].data_type().clone(),
            ignore_nulls: args.ignore_nulls,
            values: IndexSet::new(),
            value_bytes: 0,
        }))
    }
}

/// The distinct values of one group, in arrival order.
#[derive(Debug)]
struct DistinctArrayAccumulator {
    element_type: DataType,
    ignore_nulls: bool,
    values: IndexSet<ScalarValue>,
    /// The memory that `values` hold.
    value_bytes: usize,
}

impl Accumulator for DistinctArrayAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for row in 0..columns[0].len() {
            let value = ScalarValue::try_from_array(&columns[0], row)?;
            let is_ignored = self.ignore_nulls && value.is_null();
            if !is_ignored && !self.values.contains(&value) {
                let value = value.compacted();
                self.value_bytes += value.size();
                self.values.insert(value);
            }
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for values in states[0].as_list::<i32>().iter().flatten() {
            self.update_batch(&[values])?;
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.values.is_empty() {
            return Ok(ScalarValue::new_null_list(self.element_type.clone(), true, 1));
        }
        let values: Vec<_> = self.values.iter().cloned().collect();
        Ok(ScalarValue::List(ScalarValue::new_list(&values, &self.element_type, true)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.value_bytes
    }
}
