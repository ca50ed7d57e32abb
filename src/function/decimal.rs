//! Arithmetic on wide integers, such as the unscaled values of decimals.

use arrow::datatypes::i256;

/// Ten to the power of `exponent`, which is clamped to between 0 and 76. So a negative exponent yields 1.
pub(super) fn power_of_ten(exponent: i32) -> i256 {
    i256::from_i128(10).wrapping_pow(exponent.clamp(0, 76) as u32)
}

/// `dividend / divisor`, with halves rounded away from zero. `None` is a division by zero or an overflow.
pub(super) fn divide_half_up(dividend: i256, divisor: i256) -> Option<i256> {
    let quotient = dividend.checked_div(divisor)?;
    let remainder = dividend.wrapping_sub(quotient.wrapping_mul(divisor)).wrapping_abs();
    let is_below_half = remainder < divisor.wrapping_abs().wrapping_sub(remainder);
    if is_below_half {
        return Some(quotient);
    }
    quotient.checked_add(dividend.signum().wrapping_mul(divisor.signum()))
}

/// `dividend / divisor` rounded towards zero, by the faster 64-bit division where the dividend fits.
#[inline]
pub(super) fn truncated_quotient(dividend: i128, divisor: i64) -> i128 {
    match i64::try_from(dividend) {
        Ok(dividend) => (dividend / divisor).into(),
        Err(_) => dividend / i128::from(divisor),
    }
}
