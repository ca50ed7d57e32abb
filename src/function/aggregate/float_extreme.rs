//! `MIN` and `MAX` of floats, in which NaN is above every number.
//!
//! With DataFusion's accumulator for many groups, a NaN replaces the result so far and the next number replaces the
//! NaN, so the result depends on the order of the rows. It also starts from the largest finite number, and gives that
//! as the `MIN` of an infinity. The state is the same as there: the result so far.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::for_counted;
use super::ordered::filtered;
use crate::function::built_in_name;

/// The accumulator to use in place of DataFusion's, if `call` is a `MIN` or `MAX` of floats.
pub fn float_min_max_accumulator(call: &AggregateFunctionExpr) -> Option<Box<dyn GroupsAccumulator>> {
    let data_type = call.field().data_type().clone();
    if !data_type.is_floating() {
        return None;
    }
    let is_max = match built_in_name(call.fun())? {
        "max" => true,
        "min" => false,
        _ => return None,
    };
    Some(Box::new(FloatExtreme { is_max, data_type, extremes: Vec::new() }))
}

struct FloatExtreme {
    is_max: bool,
    data_type: DataType,
    /// For each group. A `FLOAT` is held as the `DOUBLE` of the same value.
    extremes: Vec<Option<f64>>,
}

impl GroupsAccumulator for FloatExtreme {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.extremes.resize(total, None);
        let column = cast(&values[0], &DataType::Float64)?;
        let doubles = column.as_primitive::<Float64Type>().values();
        let better = if self.is_max { Ordering::Greater } else { Ordering::Less };
        for_counted(&column, filter, |row| {
            let value = if doubles[row].is_nan() { f64::NAN } else { doubles[row] };
            let extreme = &mut self.extremes[groups[row]];
            if extreme.is_none_or(|so_far| value.total_cmp(&so_far) == better) {
                *extreme = Some(value);
            }
        });
        Ok(())
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.update_batch(state, groups, None, total)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        filtered(&values[0], filter)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let extremes = Float64Array::from(emit.take_needed(&mut self.extremes));
        Ok(cast(&extremes, &self.data_type)?)
    }

    fn size(&self) -> usize {
        self.extremes.capacity() * size_of::<Option<f64>>()
    }
}
