//! The arithmetic of `DELTA` policies.
//!
//! Whatever its column's type, a value that `DELTA` compares becomes a *measure*: a 128-bit integer that sorts as
//! the value does. Checkpoints hold measures, so their encoding must not change.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::is_not_null;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::common::ScalarValue;

use crate::float::canonicalize_floats;
use crate::function::types::sql_name;
use crate::operator::project::cast_exact;
use crate::time::nanos_per_tick;
use crate::{Error, Result};

const NANOS_PER_MILLI: i128 = 1_000_000;
const NANOS_PER_DAY: i128 = 86_400_000 * NANOS_PER_MILLI;

/// The amount of a `DELTA`: by how much a new value may exceed an old one.
#[derive(Clone, Copy, Debug)]
pub enum DeltaThreshold {
    /// For integers, decimals and times. It is in the column's smallest unit and rounded down, which changes no
    /// comparison.
    Exact(i128),
    Float(f64),
}

impl DeltaThreshold {
    /// Converts the literal `amount` for a column of `column_type`, or refuses it if it does not fit the type.
    pub fn new(column_type: &DataType, amount: &ScalarValue) -> Result<Self> {
        let refuse = |why: String| Error::invalid(format!("DELTA {why}")).near("DELTA");
        let wrong_amount =
            |expected: &str| refuse(format!("over {} takes {expected} of at least 0", sql_name(column_type)));
        let as_interval = |nanos_per_unit: i128| match interval_nanos(amount) {
            Some(nanos) if nanos >= 0 => Ok(Self::Exact(nanos / nanos_per_unit)),
            _ => Err(wrong_amount("a day-time interval")),
        };
        let as_number = || match nearest_float(amount) {
            Some(number) if amount.data_type().is_numeric() && number >= 0.0 => Ok(number),
            _ => Err(wrong_amount("a number")),
        };
        match column_type {
            DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
                as_interval(nanos_per_tick(*unit).into())
            }
            DataType::Date32 => as_interval(NANOS_PER_DAY),
            DataType::Decimal128(_, scale) => Ok(Self::Exact(rescale(amount, as_number()?, *scale))),
            integer if integer.is_integer() => Ok(Self::Exact(rescale(amount, as_number()?, 0))),
            float if float.is_floating() => Ok(Self::Float(as_number()?)),
            other => Err(refuse(format!("takes a column of numbers or times, not {}", sql_name(other)))),
        }
    }

    /// Formats the literal `amount`. Checkpoints hold this string in fingerprints, so it must not change.
    pub fn describe(amount: &ScalarValue) -> String {
        match interval_nanos(amount) {
            Some(nanos) => format!("{} ms", nanos as f64 / 1e6),
            None => nearest_float(amount).unwrap_or(f64::NAN).to_string(),
        }
    }

    /// Whether the value with the measure `new` minus the one with the measure `old` is more than the threshold.
    #[inline]
    pub(super) fn is_exceeded(self, new: i128, old: i128) -> bool {
        match self {
            Self::Exact(threshold) => new.saturating_sub(old) > threshold,
            Self::Float(threshold) => measure_to_float(new) - measure_to_float(old) > threshold,
        }
    }
}

fn nearest_float(amount: &ScalarValue) -> Option<f64> {
    amount.cast_to(&DataType::Float64).and_then(f64::try_from).ok()
}

/// The length of an interval, unless it is no interval or has months.
fn interval_nanos(interval: &ScalarValue) -> Option<i128> {
    match interval {
        ScalarValue::IntervalMonthDayNano(Some(parts)) if parts.months == 0 => {
            Some(i128::from(parts.days) * NANOS_PER_DAY + i128::from(parts.nanoseconds))
        }
        ScalarValue::IntervalDayTime(Some(parts)) => {
            Some(i128::from(parts.days) * NANOS_PER_DAY + i128::from(parts.milliseconds) * NANOS_PER_MILLI)
        }
        ScalarValue::DurationMillisecond(Some(millis)) => Some(i128::from(*millis) * NANOS_PER_MILLI),
        _ => None,
    }
}

/// A number of at least 0 in units of `10^-scale`, rounded down. `nearest` is the float nearest to `amount`.
fn rescale(amount: &ScalarValue, nearest: f64, scale: i8) -> i128 {
    let Some((unscaled, amount_scale)) = unscaled_value_and_scale(amount) else {
        return (nearest * 10_f64.powi(scale.into())) as i128;
    };
    let factor = 10_i128.saturating_pow(scale.abs_diff(amount_scale).into());
    if scale >= amount_scale { unscaled.saturating_mul(factor) } else { unscaled / factor }
}

/// A decimal or an integer as `unscaled * 10^-scale`. `None` for a float.
fn unscaled_value_and_scale(amount: &ScalarValue) -> Option<(i128, i8)> {
    match amount {
        float if float.data_type().is_floating() => None,
        ScalarValue::Decimal128(unscaled, _, scale) => unscaled.map(|unscaled| (unscaled, *scale)),
        integer => {
            let value = integer.cast_to(&DataType::Int64).and_then(i64::try_from).ok()?;
            Some((value.into(), 0))
        }
    }
}

/// Flips the lower 63 bits of a negative number. That turns the bits of a float into an integer of the same order,
/// as in `f64::total_cmp`, and it is its own inverse.
fn flip_if_negative(bits: i64) -> i64 {
    let mask = ((bits >> 63) as u64) >> 1;
    bits ^ mask as i64
}

fn float_to_measure(value: f64) -> i128 {
    flip_if_negative(value.to_bits() as i64).into()
}

fn measure_to_float(measure: i128) -> f64 {
    f64::from_bits(flip_if_negative(measure as i64) as u64)
}

/// For each row, whether it has a measure, as its value is neither null nor NaN. `None` if all rows have one.
pub(super) fn measurable_rows(column: &ArrayRef) -> Result<Option<BooleanArray>> {
    let is_measurable = if column.data_type().is_floating() {
        let floats = cast_exact(column.clone(), &DataType::Float64)?;
        let floats = floats.as_primitive::<Float64Type>();
        floats.iter().map(|value| value.is_some_and(|value| !value.is_nan())).collect()
    } else if column.null_count() > 0 {
        is_not_null(column)?
    } else {
        return Ok(None);
    };
    Ok(if is_measurable.false_count() > 0 { Some(is_measurable) } else { None })
}

/// The measure of each value of a column that has no nulls and no NaNs.
pub(super) fn measures(column: &ArrayRef) -> Result<Vec<i128>> {
    Ok(match column.data_type() {
        DataType::Decimal128(..) => column.as_primitive::<Decimal128Type>().values().to_vec(),
        DataType::Time32(_) => measures(&cast_exact(column.clone(), &DataType::Int32)?)?,
        float if float.is_floating() => {
            let floats = canonicalize_floats(&cast_exact(column.clone(), &DataType::Float64)?);
            floats.as_primitive::<Float64Type>().values().iter().copied().map(float_to_measure).collect()
        }
        _ => {
            let integers = cast_exact(column.clone(), &DataType::Int64)?;
            integers.as_primitive::<Int64Type>().values().iter().copied().map(i128::from).collect()
        }
    })
}
