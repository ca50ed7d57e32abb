//! `FLOOR`, `CEIL`, `ROUND` and `TRUNCATE` of numbers, and `FLOOR` and `CEIL` of times.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array};
use arrow::compute::{binary, cast};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use chrono::{Datelike, NaiveDate};

use super::period::{MONTHS_PER_CENTURY, Period};
use crate::Result;
use crate::function::calendar::{TickColumn, add_months, datetime_to_ticks, ticks_to_datetime};
use crate::function::call::{ArgReader, KernelCall};
use crate::function::cast::Caster;
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::param::Param::{Any, Integer, Number, Str};
use crate::function::types::{exact_scale, is_datetime, sql_name, to_signed};
use crate::time::{SECONDS_PER_DAY, nanos_per_tick, ticks_per_second};

/// More decimal places than any number has, before or after the point.
const MAX_PLACES: i64 = 400;

/// Weeks start on Sunday, and the epoch was a Thursday.
const DAYS_FROM_EPOCH_TO_SUNDAY: i64 = 3;

const FLOOR_TYPE: Returns = Returns::Computed(floor_or_ceil_type);
const ROUND_TYPE: Returns = Returns::Computed(round_type);
const COMPUTED_PLACES_TYPE: Returns = Returns::Computed(|site| Ok(with_carry_digit(&site.types[0])));

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("floor", &[Any, Str], FLOOR_TYPE, |call| floor_or_ceil(call, RoundingMode::Floor)).optional(1),
    define("ceil", &[Any, Str], FLOOR_TYPE, |call| floor_or_ceil(call, RoundingMode::Ceiling)).optional(1),
    define("ceiling", &[Any, Str], FLOOR_TYPE, |call| floor_or_ceil(call, RoundingMode::Ceiling)).optional(1),
    define("round", &[Number, Integer], ROUND_TYPE, |call| round_numbers(call, RoundingMode::HalfUp))
        .optional(1),
    define("truncate", &[Number, Integer], ROUND_TYPE, |call| round_numbers(call, RoundingMode::Down))
        .optional(1),
];

// A decimal whose places are computed for each row keeps its scale. These functions have that type even if the
// optimizer later finds the places to be constant.
pub static ROUND_TO_COMPUTED_PLACES: ScalarDefinition =
    define("round_to", &[Number, Integer], COMPUTED_PLACES_TYPE, |call| {
        round_numbers(call, RoundingMode::HalfUp)
    })
    .internal("ROUND");
pub static TRUNCATE_TO_COMPUTED_PLACES: ScalarDefinition =
    define("truncate_to", &[Number, Integer], COMPUTED_PLACES_TYPE, |call| {
        round_numbers(call, RoundingMode::Down)
    })
    .internal("TRUNCATE");

/// The rounding modes, by their names in Java.
#[derive(Clone, Copy, PartialEq)]
enum RoundingMode {
    Floor,
    Ceiling,
    /// Towards zero.
    Down,
    /// To the nearest, with halves away from zero.
    HalfUp,
}

fn floor_or_ceil_type(site: &CallSite) -> Result<DataType> {
    match site.types {
        [DataType::Decimal128(precision, _)] => Ok(DataType::Decimal128(*precision, 0)),
        [DataType::Null] => Ok(DataType::Int32),
        [number] if number.is_numeric() => Ok(to_signed(number)),
        [time, _] if is_datetime(time) => {
            Period::from_literal(site, 1)?;
            Ok(time.clone())
        }
        _ => {
            Err(site
                .invalid(format!("takes a number, or a time TO a unit, not {}", sql_name(&site.types[0]))))
        }
    }
}

/// `FLOOR(number)`, or `FLOOR(time TO unit)` with the unit as a second argument. The same goes for `CEIL`.
fn floor_or_ceil(call: &KernelCall, mode: RoundingMode) -> Result<ArrayRef> {
    if call.args.len() == 2 { round_times(call, mode) } else { round_numbers(call, mode) }
}

/// A decimal keeps only the places that it is rounded to, and gains a digit for the carry. Other types stay.
fn round_type(site: &CallSite) -> Result<DataType> {
    let DataType::Decimal128(precision, scale) = site.types[0] else { return Ok(site.types[0].clone()) };
    let places = if site.types.len() == 1 { Some(0) } else { site.integer_literal(1) };
    let Some(places) = places else { return Ok(with_carry_digit(&site.types[0])) };
    if places >= scale.into() {
        return Ok(site.types[0].clone());
    }
    let places = places.max(0) as u8;
    let precision = 1 + precision - scale as u8 + places;
    Ok(DataType::Decimal128(precision.min(38), places as i8))
}

/// A decimal type with one more digit before the point. Other types stay.
fn with_carry_digit(number_type: &DataType) -> DataType {
    match *number_type {
        DataType::Decimal128(precision, scale) => DataType::Decimal128(u8::min(precision + 1, 38), scale),
        ref other => other.clone(),
    }
}

/// Rounds the first argument to as many decimal places as the second says, or to none. Negative places round to
/// tens, hundreds and so on.
fn round_numbers(call: &KernelCall, mode: RoundingMode) -> Result<ArrayRef> {
    let numbers = &call.args[0];
    let places = call.integer_arg_or(1, 0);
    let places = |row| Some(places(row)?.clamp(-MAX_PLACES, MAX_PLACES) as i32);
    let Some(scale) = exact_scale(numbers.data_type()) else {
        let doubles = cast(numbers, &DataType::Float64)?;
        let doubles = ArgReader::new(doubles.as_primitive::<Float64Type>());
        let rounded = call.map_rows::<Float64Type>(|row| round_double(doubles.get(row)?, places(row)?, mode));
        return Ok(cast(&rounded, call.return_type)?);
    };
    let unscaled = cast(numbers, &DataType::Decimal128(38, scale as i8))?;
    let unscaled = ArgReader::new(unscaled.as_primitive::<Decimal128Type>());
    let result_scale = exact_scale(call.return_type).unwrap_or(0);
    let rounded: Decimal128Array = call.map_rows(|row| {
        let places = places(row)?.min(scale);
        let kept_digits = drop_last_digits(unscaled.get(row)?, (scale - places) as u32, mode);
        if kept_digits == 0 {
            return Some(0);
        }
        let appended_zeros = u32::try_from(result_scale - places).ok()?;
        kept_digits.checked_mul(10_i128.checked_pow(appended_zeros)?)
    });
    let rounded =
        rounded.null_if_overflow_precision(38).with_data_type(DataType::Decimal128(38, result_scale as i8));
    let rounded: ArrayRef = Arc::new(rounded);
    Caster::strict(call.zone).cast(&rounded, call.return_type)
}

/// `number` divided by ten to the power of `count`, rounded by `mode`.
fn drop_last_digits(number: i128, count: u32, mode: RoundingMode) -> i128 {
    let Some(divisor) = 10_i128.checked_pow(count) else { return 0 };
    let remainder = number % divisor;
    let adjustment = match mode {
        RoundingMode::Floor => remainder.signum().min(0),
        RoundingMode::Ceiling => remainder.signum().max(0),
        RoundingMode::HalfUp if remainder.abs() >= divisor - remainder.abs() => remainder.signum(),
        RoundingMode::HalfUp | RoundingMode::Down => 0,
    };
    number / divisor + adjustment
}

/// Rounds a double as Java does: what is rounded is the shortest decimal that parses to `value`.
fn round_double(value: f64, places: i32, mode: RoundingMode) -> Option<f64> {
    /// Below this magnitude, a scaled value errs by less than `ERROR_MARGIN`.
    const MAX_SCALED: f64 = 1e12;
    const ERROR_MARGIN: f64 = 1e-3;

    // Adding zero turns -0.0 into 0.0.
    let to_integer = |value: f64| match mode {
        RoundingMode::Floor => value.floor(),
        RoundingMode::Ceiling => value.ceil(),
        RoundingMode::Down => value.trunc() + 0.0,
        RoundingMode::HalfUp => value.round() + 0.0,
    };
    if places == 0 || !value.is_finite() {
        return Some(to_integer(value));
    }
    // The fast path: binary arithmetic agrees with decimal, except close to where the result changes.
    let factor = 10_f64.powi(places);
    let scaled = value * factor;
    if (1..=15).contains(&places)
        && scaled.abs() < MAX_SCALED
        && to_integer(scaled - ERROR_MARGIN) == to_integer(scaled + ERROR_MARGIN)
    {
        return Some(to_integer(scaled) / factor);
    }
    round_shortest_decimal(value, places, mode)
}

/// Rounds a finite double by way of its shortest decimal spelling.
fn round_shortest_decimal(value: f64, places: i32, mode: RoundingMode) -> Option<f64> {
    let mut buffer = ryu::Buffer::new();
    let spelling = buffer.format_finite(value);
    let (mantissa, exponent) = spelling.split_once('e').unwrap_or((spelling, "0"));
    let (_, fraction) = mantissa.split_once('.').unwrap_or_default();
    let scale = fraction.len() as i32 - exponent.parse::<i32>().ok()?;
    if scale <= places {
        return Some(value);
    }
    let digits = mantissa.bytes().filter(u8::is_ascii_digit);
    let magnitude = digits.fold(0, |magnitude, digit| magnitude * 10 + i128::from(digit - b'0'));
    let unscaled = if value < 0.0 { -magnitude } else { magnitude };
    let kept_digits = drop_last_digits(unscaled, (scale - places) as u32, mode);
    format!("{kept_digits}e{}", -places).parse().ok()
}

/// `FLOOR(time TO unit)` and `CEIL(time TO unit)`, on the session's wall clock.
fn round_times(call: &KernelCall, mode: RoundingMode) -> Result<ArrayRef> {
    let local = TickColumn::local_times(&call.args[0], call.zone)?;
    let period = Period::from_arg(call, 1)?;
    let rounded = round_local_times(&local, period, mode);
    let unit = local.unit;
    if period.is_shorter_than_a_day() && *call.return_type != DataType::Date32 {
        // Moving the instant as far as its local time moved keeps the two passes of a repeated hour apart.
        let moves: Int64Array = binary(&rounded, &local.values, i64::wrapping_sub)?;
        let values = binary(&TickColumn::from_stored(&call.args[0])?.values, &moves, i64::wrapping_add)?;
        return TickColumn { values, unit }.into_stored(call.return_type);
    }
    TickColumn { values: rounded, unit }.local_into_stored(call.return_type, call.zone)
}

fn round_local_times(times: &TickColumn, period: Period, mode: RoundingMode) -> Int64Array {
    let unit = times.unit;
    let rounds_up = mode == RoundingMode::Ceiling;
    match period {
        Period::Nanos(nanos) => {
            let period_ticks = i64::max(nanos / nanos_per_tick(unit), 1);
            let origin_days = if period == Period::WEEK { DAYS_FROM_EPOCH_TO_SUNDAY } else { 0 };
            let origin = origin_days * SECONDS_PER_DAY * ticks_per_second(unit);
            times.values.unary(|ticks| {
                let into_period = ticks.wrapping_sub(origin).rem_euclid(period_ticks);
                let floor = ticks.wrapping_sub(into_period);
                if rounds_up && into_period > 0 { floor.wrapping_add(period_ticks) } else { floor }
            })
        }
        Period::Months(months) => times.values.unary_opt(|ticks| {
            let time = ticks_to_datetime(ticks, unit)?;
            // Centuries and millennia start with a year that ends in 1.
            let origin_year = i32::from(months >= MONTHS_PER_CENTURY);
            let months_from_origin = i64::from(time.year() - origin_year) * 12 + i64::from(time.month0());
            let start_of_month = NaiveDate::from_ymd_opt(time.year(), time.month(), 1)?.into();
            let floor = add_months(start_of_month, -months_from_origin.rem_euclid(months))?;
            let rounded = if rounds_up && floor < time { add_months(floor, months)? } else { floor };
            datetime_to_ticks(rounded, unit)
        }),
    }
}
