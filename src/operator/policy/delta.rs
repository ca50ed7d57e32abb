//! The values that `DELTA` compares, as 128-bit integers that order as the values do.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::common::ScalarValue;

use crate::float::canonicalize_floats;
use crate::function::types::sql_name;
use crate::operator::project::cast_exact;
use crate::time::nanos_per_tick;
use crate::{Error, Result};

const DAY: i128 = 86_400_000_000_000;

/// The amount of a `DELTA`. An exact one is in the smallest unit of its column, rounded down, which
/// changes no comparison.
#[derive(Clone, Copy, Debug)]
pub enum DeltaThreshold {
    Exact(i128),
    Float(f64),
}

impl DeltaThreshold {
    pub fn new(column: &DataType, amount: &ScalarValue) -> Result<Self> {
        let wrong = |why: String| Error::invalid(format!("DELTA {why}")).near("DELTA");
        let takes = |what: &str| wrong(format!("over {} takes {what} of at least 0", sql_name(column)));
        let ticks = |nanos_each: i128| {
            let nanos = nanos_of(amount).filter(|nanos| *nanos >= 0);
            nanos.map(|nanos| Self::Exact(nanos / nanos_each)).ok_or_else(|| takes("a day-time interval"))
        };
        let number = || {
            let float = amount.cast_to(&DataType::Float64).ok().and_then(|float| f64::try_from(float).ok());
            float
                .filter(|float| amount.data_type().is_numeric() && *float >= 0.0)
                .ok_or_else(|| takes("a number"))
        };
        let units = |scale: i8| number().map(|float| Self::Exact(units_of(amount, float, scale)));
        match column {
            DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
                ticks(nanos_per_tick(*unit).into())
            }
            DataType::Date32 => ticks(DAY),
            DataType::Decimal128(_, scale) => units(*scale),
            whole if whole.is_integer() => units(0),
            float if float.is_floating() => number().map(Self::Float),
            other => Err(wrong(format!("takes a column of numbers or times, not {}", sql_name(other)))),
        }
    }

    /// An amount in words that stay the same between versions, as checkpoints compare them.
    pub fn describe(amount: &ScalarValue) -> String {
        match (nanos_of(amount), amount.cast_to(&DataType::Float64).and_then(f64::try_from)) {
            (Some(nanos), _) => format!("{} ms", nanos as f64 / 1e6),
            (None, number) => number.unwrap_or(f64::NAN).to_string(),
        }
    }

    /// Whether `new − old` is more than this.
    #[inline]
    pub fn is_exceeded(self, new: i128, old: i128) -> bool {
        match self {
            Self::Exact(gap) => new.saturating_sub(old) > gap,
            Self::Float(gap) => {
                let float = |measure: i128| f64::from_bits(reordered(measure as i64) as u64);
                float(new) - float(old) > gap
            }
        }
    }
}

/// The length of an interval that has no months.
fn nanos_of(interval: &ScalarValue) -> Option<i128> {
    match interval {
        ScalarValue::IntervalMonthDayNano(Some(parts)) if parts.months == 0 => {
            Some(i128::from(parts.days) * DAY + i128::from(parts.nanoseconds))
        }
        ScalarValue::IntervalDayTime(Some(parts)) => {
            Some(i128::from(parts.days) * DAY + i128::from(parts.milliseconds) * 1_000_000)
        }
        ScalarValue::DurationMillisecond(Some(millis)) => Some(i128::from(*millis) * 1_000_000),
        _ => None,
    }
}

/// A number of at least 0 in units of `10^-scale`, rounded down. `float` is its nearest float.
fn units_of(amount: &ScalarValue, float: f64, scale: i8) -> i128 {
    let digits = if amount.data_type().is_floating() { None } else { decimal_of(amount) };
    let Some((digits, own)) = digits else { return (float * 10_f64.powi(scale.into())) as i128 };
    let factor = 10_i128.saturating_pow(scale.abs_diff(own).into());
    if scale >= own { digits.saturating_mul(factor) } else { digits / factor }
}

fn decimal_of(amount: &ScalarValue) -> Option<(i128, i8)> {
    match amount {
        ScalarValue::Decimal128(digits, _, scale) => Some(((*digits)?, *scale)),
        whole => Some((i64::try_from(whole.cast_to(&DataType::Int64).ok()?).ok()?.into(), 0)),
    }
}

/// Turns the bits of a float into an integer of the same order, and back.
fn reordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// The rows whose value is neither null nor NaN, unless that is all of them.
pub fn measurable(column: &ArrayRef) -> Result<Option<BooleanArray>> {
    let present = if column.data_type().is_floating() {
        let floats = cast_exact(column.clone(), &DataType::Float64)?;
        let floats = floats.as_primitive::<Float64Type>();
        floats.iter().map(|value| value.is_some_and(|value| !value.is_nan())).collect()
    } else if column.null_count() > 0 {
        arrow::compute::is_not_null(column)?
    } else {
        return Ok(None);
    };
    Ok(Some(present).filter(|present| present.false_count() > 0))
}

pub fn measures(column: &ArrayRef) -> Result<Vec<i128>> {
    Ok(match column.data_type() {
        DataType::Decimal128(..) => column.as_primitive::<Decimal128Type>().values().to_vec(),
        DataType::Time32(_) => measures(&cast_exact(column.clone(), &DataType::Int32)?)?,
        float if float.is_floating() => {
            let floats = canonicalize_floats(&cast_exact(column.clone(), &DataType::Float64)?);
            let floats = floats.as_primitive::<Float64Type>().values();
            floats.iter().map(|value| reordered(value.to_bits() as i64).into()).collect()
        }
        _ => {
            let whole = cast_exact(column.clone(), &DataType::Int64)?;
            whole.as_primitive::<Int64Type>().values().iter().map(|value| (*value).into()).collect()
        }
    })
}
