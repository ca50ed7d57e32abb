//! `PERCENTILE(value, shares[, frequency])`, which keeps a group's values as a multiset and interpolates among them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Float64Builder, ListBuilder, MapArray, StructArray,
    new_empty_array,
};
use arrow::datatypes::{DataType, Field, Fields, Float64Type, Int32Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::expressions::Literal;

use super::distinct::{DistinctAccumulator, DistinctResult};
use crate::Error;
use crate::function::types::{element_type, sql_name};

/// The position of the frequency among the arguments.
const FREQUENCY: usize = 2;

fn invalid(reason: String) -> Error {
    Error::invalid(format!("PERCENTILE {reason}")).near("PERCENTILE")
}

/// The types in which the accumulator gets its arguments. A wrong type stays, for [`percentile_type`] to refuse.
pub(super) fn coerce_percentile_types(arg_types: &[DataType]) -> Vec<DataType> {
    let coerce = |(position, arg_type): (usize, &DataType)| match arg_type {
        _ if position == FREQUENCY && arg_type.is_integer() => DataType::Int64,
        _ if position == FREQUENCY => arg_type.clone(),
        DataType::List(share) if share.data_type().is_numeric() => {
            DataType::new_list(DataType::Float64, true)
        }
        _ if arg_type.is_numeric() || arg_type.is_null() => DataType::Float64,
        _ => arg_type.clone(),
    };
    arg_types.iter().enumerate().map(coerce).collect()
}

/// The type of the result: a `DOUBLE`, or an array of them for an array of shares.
pub(super) fn percentile_type(arg_types: &[DataType]) -> crate::Result<DataType> {
    let wrong_type = |position: usize, expected: &str| {
        invalid(format!(
            "takes {expected} as argument {}, not {}",
            position + 1,
            sql_name(&arg_types[position])
        ))
    };
    match arg_types {
        [] | [_] | [_, _, _, _, ..] => {
            Err(invalid(format!("takes 2 to 3 arguments, not {}", arg_types.len())))
        }
        [value, ..] if !value.is_numeric() => Err(wrong_type(0, "a number")),
        [_, shares, ..] if !element_type(shares).is_numeric() => {
            Err(wrong_type(1, "a number or an array of numbers"))
        }
        [_, _, frequency] if !frequency.is_integer() => Err(wrong_type(FREQUENCY, "an integer")),
        [_, DataType::List(_), ..] => Ok(DataType::new_list(DataType::Float64, true)),
        _ => Ok(DataType::Float64),
    }
}

/// The type of the values that the state lists, for a call with this many arguments.
pub(super) fn percentile_element_type(argument_count: usize) -> DataType {
    if argument_count > FREQUENCY { DataType::Struct(pair_fields()) } else { DataType::Float64 }
}

fn pair_fields() -> Fields {
    vec![Field::new("value", DataType::Float64, true), Field::new("frequency", DataType::Int64, true)].into()
}

/// Collects the numbers of each group, or its pairs of a number and a frequency.
pub(super) struct PercentileAccumulator {
    multisets: DistinctAccumulator,
    has_frequencies: bool,
    /// Each is from 0 to 1.
    shares: Vec<f64>,
    returns_array: bool,
}

impl PercentileAccumulator {
    pub fn new(args: &AccumulatorArgs) -> Result<Self> {
        let literal = args.exprs.get(1).and_then(|shares| shares.downcast_ref::<Literal>());
        let shares: Float64Array = match literal.map(Literal::value) {
            Some(ScalarValue::Float64(share)) => vec![*share].into(),
            Some(ScalarValue::List(list)) if list.is_valid(0) => list.value(0).as_primitive().clone(),
            _ => return Err(invalid("takes its shares as a constant".into()).into()),
        };
        let check = |share: Option<f64>| match share {
            Some(share) if (0.0..=1.0).contains(&share) => Ok(share),
            Some(share) => Err(invalid(format!("takes a share from 0 to 1, not {share}"))),
            None => Err(invalid("takes a share from 0 to 1, not null".into())),
        };
        let element_type = percentile_element_type(args.exprs.len());
        Ok(Self {
            multisets: DistinctAccumulator::new(&element_type, args.is_distinct, DistinctResult::Multiset)?,
            has_frequencies: args.exprs.len() > FREQUENCY,
            shares: shares.iter().map(check).collect::<crate::Result<_>>()?,
            returns_array: args.return_type().is_nested(),
        })
    }

    /// The column that goes into the multisets. A batch with no rows may have only the first argument.
    fn elements(&self, arguments: &[ArrayRef]) -> Result<ArrayRef> {
        let numbers = arguments[0].clone();
        if !self.has_frequencies {
            return Ok(numbers);
        }
        let frequencies =
            arguments.get(FREQUENCY).cloned().unwrap_or_else(|| new_empty_array(&DataType::Int64));
        Ok(Arc::new(StructArray::try_new(pair_fields(), vec![numbers, frequencies], None)?))
    }
}

impl GroupsAccumulator for PercentileAccumulator {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.multisets.update_batch(&[self.elements(values)?], groups, filter, group_count)
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.multisets.merge_batch(state, groups, group_count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.multisets.convert_to_state(&[self.elements(values)?], filter)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.multisets.state(emit)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let multisets = self.multisets.evaluate(emit)?;
        let mut sorted = SortedValues::default();
        let mut results = ListBuilder::new(Float64Builder::new());
        for group in 0..multisets.len() {
            sorted.read(multisets.as_map(), group);
            let has_values = !sorted.values.is_empty();
            if has_values || !self.returns_array {
                results.values().extend(self.shares.iter().map(|share| sorted.percentile(*share)));
            }
            results.append(has_values);
        }
        let lists = results.finish();
        Ok(if self.returns_array { Arc::new(lists) } else { lists.values().clone() })
    }

    fn size(&self) -> usize {
        self.multisets.size()
    }
}

/// The distinct values of one group, in ascending order.
#[derive(Default)]
struct SortedValues {
    values: Vec<WeightedValue>,
}

/// A value, and how many times it counts.
struct WeightedValue {
    value: f64,
    weight: i128,
}

impl SortedValues {
    /// Reads the multiset of `group`. A null, and a value whose frequency is null or not positive, do not count.
    fn read(&mut self, multisets: &MapArray, group: usize) {
        let pairs = multisets.keys().as_struct_opt();
        let numbers = pairs.map_or(multisets.keys(), |pairs| pairs.column(0)).as_primitive::<Float64Type>();
        let frequencies = pairs.map(|pairs| pairs.column(1).as_primitive::<Int64Type>());
        let copies = multisets.values().as_primitive::<Int32Type>();
        self.values.clear();
        for entry in multisets.offsets()[group] as usize..multisets.offsets()[group + 1] as usize {
            let frequency = match frequencies {
                Some(frequencies) if frequencies.is_null(entry) => 0,
                Some(frequencies) => frequencies.value(entry),
                None => 1,
            };
            if numbers.is_valid(entry) && frequency > 0 {
                // `total_cmp` would put a NaN whose sign bit is set below every number.
                let value = if numbers.value(entry).is_nan() { f64::NAN } else { numbers.value(entry) };
                let weight = i128::from(frequency) * i128::from(copies.value(entry));
                self.values.push(WeightedValue { value, weight });
            }
        }
        self.values.sort_unstable_by(|left, right| left.value.total_cmp(&right.value));
    }

    /// The value that has `share` of the values below it, by linear interpolation. `None` if there are no values.
    fn percentile(&self, share: f64) -> Option<f64> {
        let count: i128 = self.values.iter().map(|entry| entry.weight).sum();
        let position = share * (count - 1) as f64 + 1.0;
        let below = self.value_at(position.floor() as i128)?;
        let above = self.value_at(position.ceil() as i128)?;
        if below == above {
            return Some(below);
        }
        Some((position.ceil() - position) * below + (position - position.floor()) * above)
    }

    /// The value with this rank, counted from 1. A rank that rounding has moved past the end is the last.
    fn value_at(&self, rank: i128) -> Option<f64> {
        let mut passed = 0;
        for entry in &self.values {
            passed += entry.weight;
            if passed >= rank {
                return Some(entry.value);
            }
        }
        Some(self.values.last()?.value)
    }
}
