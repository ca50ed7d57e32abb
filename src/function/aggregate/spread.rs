//! The variance and standard deviation of integers and decimals, from exact sums.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Decimal256Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Int64Type, i256};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::{Outcome, for_counted};
use crate::function::scalar::arithmetic::{rounded_quotient, ten_to};
use crate::function::types::exact_digits;

pub(super) const WIDE: DataType = DataType::Decimal256(76, 0);

#[derive(Clone, Copy, Default)]
struct Moments {
    sum: i256,
    squares: i256,
    count: i64,
}

pub(super) struct Spread {
    /// Of the input.
    scale: i32,
    sample: bool,
    root: bool,
    outcome: Outcome,
    groups: Vec<Moments>,
}

impl Spread {
    pub fn new(input: &DataType, sample: bool, root: bool, outcome: Outcome) -> Self {
        Self {
            scale: exact_digits(input).map_or(0, |(_, scale)| scale),
            sample,
            root,
            outcome,
            groups: Vec::new(),
        }
    }

    /// None is an overflow. An integer result is the exact one, cut towards zero.
    fn result(&self, Moments { sum, squares, count }: Moments) -> Option<i128> {
        let (n, freedom) = (i256::from(count), i256::from(count - i64::from(self.sample)));
        let deviations = squares.checked_mul(n)?.checked_sub(sum.checked_mul(sum)?)?;
        let DataType::Decimal128(_, scale) = self.outcome.data_type else {
            let variance = deviations.checked_div(n.checked_mul(freedom)?)?;
            return if self.root { square_root(variance) } else { variance }.to_i128();
        };
        let scale = i32::from(scale);
        // A root is taken with one more place than it keeps.
        let shift = if self.root { 2 * scale + 2 } else { scale } - 2 * self.scale;
        let divisor = n.checked_mul(freedom)?.checked_mul(ten_to(-shift))?;
        let variance = rounded_quotient(deviations.checked_mul(ten_to(shift))?, divisor)?;
        if self.root { rounded_quotient(square_root(variance), ten_to(1))? } else { variance }.to_i128()
    }
}

/// Rounded down.
fn square_root(square: i256) -> i256 {
    let set = |root: i128, bit: u32| {
        let tried = root | 1_i128 << bit;
        if i256::from_i128(tried).wrapping_pow(2) <= square { tried } else { root }
    };
    match square.to_i128().and_then(i128::checked_isqrt) {
        Some(root) => i256::from_i128(root),
        None => i256::from_i128((0..127).rev().fold(0, set)),
    }
}

fn columns(groups: &[Moments]) -> Vec<ArrayRef> {
    let wide = |part: fn(&Moments) -> i256| {
        Arc::new(Decimal256Array::from_iter_values(groups.iter().map(part)).with_data_type(WIDE))
    };
    let counts = Int64Array::from_iter_values(groups.iter().map(|group| group.count));
    vec![wide(|group| group.sum), wide(|group| group.squares), Arc::new(counts)]
}

impl GroupsAccumulator for Spread {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.merge_batch(&self.convert_to_state(values, filter)?, groups, total)
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.groups.resize(total, Moments::default());
        let [sums, squares] = [0, 1].map(|part| state[part].as_primitive::<Decimal256Type>().values());
        let counts = state[2].as_primitive::<Int64Type>().values();
        for (row, &group) in groups.iter().enumerate() {
            let group = &mut self.groups[group];
            group.sum = group.sum.wrapping_add(sums[row]);
            group.squares = group.squares.checked_add(squares[row]).ok_or_else(|| self.outcome.overflow())?;
            group.count += counts[row];
        }
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let numbers = cast(&values[0], &DataType::Decimal128(38, self.scale as i8))?;
        let mut rows = vec![Moments::default(); numbers.len()];
        let unscaled = numbers.as_primitive::<Decimal128Type>().values();
        for_counted(&numbers, filter, |row| {
            let sum = i256::from_i128(unscaled[row]);
            rows[row] = Moments { sum, squares: sum.wrapping_mul(sum), count: 1 };
        });
        Ok(columns(&rows))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(columns(&emit.take_needed(&mut self.groups)))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let results = emit.take_needed(&mut self.groups).into_iter().map(|group| {
            let defined = group.count > i64::from(self.sample);
            defined.then(|| self.result(group).ok_or_else(|| self.outcome.overflow())).transpose()
        });
        self.outcome.exact(results.collect::<crate::Result<_>>()?)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Moments>()
    }
}
