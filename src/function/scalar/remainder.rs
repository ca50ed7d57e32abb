//! `%` of an `INT` or `BIGINT` by a constant, without a hardware division for each row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::compute::kernels::numeric::rem;
use arrow::datatypes::{DataType, Int32Type, Int64Type};

use crate::Result;
use crate::function::call::KernelCall;
use crate::function::definition::{Returns, ScalarDefinition, define};
use crate::function::param::Param::{Integer, Number};

pub static REMAINDER_BY_CONSTANT: ScalarDefinition =
    define("remainder", &[Number, Integer], Returns::SameAs(0), remainder_by_constant);

fn remainder_by_constant(call: &KernelCall) -> Result<ArrayRef> {
    let dividends = &call.args[0];
    match (call.integer_arg(1).constant().and_then(ConstantDivisor::new), call.return_type) {
        (Some(divisor), DataType::Int64) => {
            let dividends = dividends.as_primitive::<Int64Type>();
            Ok(Arc::new(dividends.unary::<_, Int64Type>(|dividend| divisor.remainder(dividend))))
        }
        (Some(divisor), DataType::Int32) => {
            let dividends = dividends.as_primitive::<Int32Type>();
            Ok(Arc::new(
                dividends.unary::<_, Int32Type>(|dividend| divisor.remainder(dividend.into()) as i32),
            ))
        }
        // Arrow's kernel handles a divisor that is zero or null.
        _ => Ok(rem(&call.column(0)?, &cast(&call.column(1)?, call.return_type)?)?),
    }
}

/// Computes remainders by multiplying with a reciprocal, which is Barrett reduction.
#[derive(Clone, Copy)]
struct ConstantDivisor {
    magnitude: u64,
    /// About 2^64 / `magnitude`, rounded down.
    reciprocal: u64,
}

impl ConstantDivisor {
    /// `None` for zero.
    fn new(divisor: i64) -> Option<Self> {
        let magnitude = divisor.unsigned_abs();
        Some(Self { magnitude, reciprocal: u64::MAX.checked_div(magnitude)? })
    }

    /// The remainder, which has the sign of `dividend`.
    #[inline]
    fn remainder(self, dividend: i64) -> i64 {
        let magnitude = dividend.unsigned_abs();
        // The estimate of the quotient is at most one too low, since the dividend is at most 2^63.
        let product = u128::from(magnitude) * u128::from(self.reciprocal);
        let quotient = (product >> 64) as u64;
        let estimate = magnitude - quotient * self.magnitude;
        // If the estimate was right, the subtraction wraps around to a larger number.
        let remainder = estimate.min(estimate.wrapping_sub(self.magnitude)) as i64;
        if dividend < 0 { -remainder } else { remainder }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remainder_by_a_reciprocal_equals_the_hardware_remainder() {
        let magnitudes = (0..63).flat_map(|bits| [(1_i64 << bits) - 1, 1 << bits, (1 << bits) + 123]);
        let signed = magnitudes.flat_map(|magnitude| [magnitude, -magnitude]);
        let numbers: Vec<i64> = signed.chain([i64::MIN, i64::MAX]).collect();
        for &divisor in numbers.iter().filter(|&&divisor| divisor != 0) {
            for &dividend in &numbers {
                let remainder = ConstantDivisor::new(divisor).unwrap().remainder(dividend);
                assert_eq!(remainder, dividend.wrapping_rem(divisor), "{dividend} % {divisor}");
            }
        }
    }
}
