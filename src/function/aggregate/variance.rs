//! The variance and standard deviation of integers and decimals, from exact sums of the values and their squares.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Decimal128Array, Decimal256Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Int64Type, i256};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::output::AggregateOutput;
use super::selection::for_each_selected_row;
use crate::function::decimal::{divide_half_up, power_of_ten};
use crate::function::types::exact_scale;

/// The type of the state columns that hold the sum and the sum of squares.
pub(super) const MOMENT_TYPE: DataType = DataType::Decimal256(76, 0);

/// The variance or the standard deviation, of a population or of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Dispersion {
    VarPop,
    VarSamp,
    StddevPop,
    StddevSamp,
}

impl Dispersion {
    /// The divisor of the variance of `count` values. For a sample it has Bessel's correction.
    fn degrees_of_freedom(self, count: i64) -> i64 {
        match self {
            Self::VarPop | Self::StddevPop => count,
            Self::VarSamp | Self::StddevSamp => count - 1,
        }
    }

    fn is_standard_deviation(self) -> bool {
        matches!(self, Self::StddevPop | Self::StddevSamp)
    }
}

/// The state of one group, over its unscaled values.
#[derive(Clone, Copy, Default)]
struct Moments {
    sum: i256,
    sum_of_squares: i256,
    count: i64,
}

/// Computes a [`Dispersion`] of each group's exact numbers.
pub(super) struct VarianceAccumulator {
    input_scale: i32,
    dispersion: Dispersion,
    output: AggregateOutput,
    groups: Vec<Moments>,
}

impl VarianceAccumulator {
    pub fn new(input_type: &DataType, dispersion: Dispersion, output: AggregateOutput) -> Self {
        Self { input_scale: exact_scale(input_type).unwrap_or(0), dispersion, output, groups: Vec::new() }
    }

    /// A group's unscaled result, or `None` on an overflow. An integer result is the exact one, truncated.
    fn unscaled_result(&self, moments: Moments) -> Option<i128> {
        // The variance is (n Σx² − (Σx)²) / (n × degrees of freedom).
        let count = i256::from(moments.count);
        let squared_sum = moments.sum.checked_mul(moments.sum)?;
        let numerator = moments.sum_of_squares.checked_mul(count)?.checked_sub(squared_sum)?;
        let denominator = count.checked_mul(i256::from(self.dispersion.degrees_of_freedom(moments.count)))?;
        let takes_root = self.dispersion.is_standard_deviation();

        let DataType::Decimal128(_, result_scale) = self.output.data_type else {
            let variance = numerator.checked_div(denominator)?;
            let result = if takes_root { floor_square_root(variance) } else { variance };
            return result.to_i128();
        };
        // A root is taken with one decimal place more than the result keeps, and then rounded.
        let result_scale = i32::from(result_scale);
        let variance_scale = if takes_root { 2 * (result_scale + 1) } else { result_scale };
        let rescale = variance_scale - 2 * self.input_scale;
        let numerator = numerator.checked_mul(power_of_ten(rescale))?;
        let denominator = denominator.checked_mul(power_of_ten(-rescale))?;
        let variance = divide_half_up(numerator, denominator)?;
        if takes_root {
            return divide_half_up(floor_square_root(variance), power_of_ten(1))?.to_i128();
        }
        variance.to_i128()
    }
}

fn floor_square_root(square: i256) -> i256 {
    if let Some(root) = square.to_i128().and_then(i128::checked_isqrt) {
        return i256::from_i128(root);
    }
    // A binary search that decides one bit of the root at a time.
    let mut root = 0_i128;
    for bit in (0..127).rev() {
        let candidate = root | (1 << bit);
        if i256::from_i128(candidate).wrapping_pow(2) <= square {
            root = candidate;
        }
    }
    i256::from_i128(root)
}

fn state_columns(groups: &[Moments]) -> Vec<ArrayRef> {
    let sums = Decimal256Array::from_iter_values(groups.iter().map(|group| group.sum));
    let squares = Decimal256Array::from_iter_values(groups.iter().map(|group| group.sum_of_squares));
    let counts = Int64Array::from_iter_values(groups.iter().map(|group| group.count));
    vec![
        Arc::new(sums.with_data_type(MOMENT_TYPE)),
        Arc::new(squares.with_data_type(MOMENT_TYPE)),
        Arc::new(counts),
    ]
}

impl GroupsAccumulator for VarianceAccumulator {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.merge_batch(&self.convert_to_state(values, filter)?, groups, group_count)
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.groups.resize(group_count, Moments::default());
        let sums = state[0].as_primitive::<Decimal256Type>().values();
        let squares = state[1].as_primitive::<Decimal256Type>().values();
        let counts = state[2].as_primitive::<Int64Type>().values();
        for (row, &group) in groups.iter().enumerate() {
            let moments = &mut self.groups[group];
            moments.sum = moments.sum.wrapping_add(sums[row]);
            moments.sum_of_squares = moments
                .sum_of_squares
                .checked_add(squares[row])
                .ok_or_else(|| self.output.overflow_error())?;
            moments.count += counts[row];
        }
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let decimals = cast(&values[0], &DataType::Decimal128(38, self.input_scale as i8))?;
        let unscaled = decimals.as_primitive::<Decimal128Type>().values();
        let mut rows = vec![Moments::default(); decimals.len()];
        for_each_selected_row(&decimals, filter, |row| {
            let value = i256::from_i128(unscaled[row]);
            rows[row] = Moments { sum: value, sum_of_squares: value.wrapping_mul(value), count: 1 };
        });
        Ok(state_columns(&rows))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(state_columns(&emit.take_needed(&mut self.groups)))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let results = emit.take_needed(&mut self.groups).into_iter().map(|moments| {
            if self.dispersion.degrees_of_freedom(moments.count) <= 0 {
                return Ok(None);
            }
            self.unscaled_result(moments).map(Some).ok_or_else(|| self.output.overflow_error())
        });
        let results = results.collect::<crate::Result<Decimal128Array>>()?;
        Ok(self.output.exact_column(results)?)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Moments>()
    }
}
