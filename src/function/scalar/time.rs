//! The functions that extract a field of a time, cut it to a precision, or make one from an epoch number.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use chrono::{Datelike, NaiveDate};

use super::time_format::{parse_instants, parsed_timestamp_unit, result_unit};
use crate::Result;
use crate::function::calendar::{TickColumn, day_time_nanos, parse_zone, ticks_to_datetime};
use crate::function::call::{ArgReader, KernelCall};
use crate::function::cast::Caster;
use crate::function::definition::{BIGINT, CallSite, Returns, ScalarDefinition, define};
use crate::function::param::Param::{Any, Integer, Str, Time, TimeOrInterval};
use crate::function::types::{is_string, unit_for_precision};
use crate::time::{SECONDS_PER_DAY, SECONDS_PER_HOUR, nanos_per_tick, ticks_per_second, timestamp_column};

/// The name of the function that follows a cast to a precision for which Arrow has no unit, such as `TIMESTAMP(1)`.
pub const WITH_PRECISION: &str = "with_precision";

/// An epoch number counts milliseconds, unless the call gives another precision.
const DEFAULT_EPOCH_PRECISION: i64 = 3;

/// The years from 0 to 9999, in seconds from the epoch. An epoch number outside them yields null.
const VALID_EPOCH_SECONDS: Range<i64> = -62_167_219_200..253_402_300_800;

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("extract", &[Str, TimeOrInterval], Returns::Computed(extract_type), |call| {
        extract(call, call.constant_string(0)?, &call.args[1])
    }),
    define("year", &[TimeOrInterval], BIGINT, extract_by_function_name),
    define("quarter", &[TimeOrInterval], BIGINT, extract_by_function_name),
    define("month", &[TimeOrInterval], BIGINT, extract_by_function_name),
    define("week", &[Time], BIGINT, extract_by_function_name),
    define("dayofyear", &[Time], BIGINT, extract_by_function_name),
    define("dayofmonth", &[Time], BIGINT, extract_by_function_name),
    define("dayofweek", &[Time], BIGINT, extract_by_function_name),
    define("hour", &[TimeOrInterval], BIGINT, extract_by_function_name),
    define("minute", &[TimeOrInterval], BIGINT, extract_by_function_name),
    define("second", &[TimeOrInterval], BIGINT, extract_by_function_name),
    define(WITH_PRECISION, &[Time, Integer], Returns::SameAs(0), with_precision).internal("CAST"),
    define("to_timestamp_ltz", &[Any, Any, Str], Returns::Computed(to_timestamp_ltz_type), to_timestamp_ltz)
        .optional(2),
];

/// Checks the name of the field, by extracting it from no rows.
fn extract_type(site: &CallSite) -> Result<DataType> {
    let field = site.string_literal(0).unwrap_or_default();
    if matches!(site.types[1], DataType::Interval(_)) && interval_field(field).is_none() {
        return Err(site.invalid(format!("does not know the part {field} of an interval")));
    }
    let no_times = TickColumn { values: Int64Array::new_null(0), unit: TimeUnit::Second };
    match extract_field(field, &no_times) {
        Some(_) => Ok(DataType::Int64),
        None => Err(site.invalid(format!("does not know the part {field}"))),
    }
}

fn extract_by_function_name(call: &KernelCall) -> Result<ArrayRef> {
    extract(call, call.name, &call.args[0])
}

/// Extracts `field` from each of `times`. Every field but `EPOCH` is one of the local time.
fn extract(call: &KernelCall, field: &str, times: &ArrayRef) -> Result<ArrayRef> {
    if let Some(intervals) = times.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let get = interval_field(field).ok_or_else(|| call.error(format!("unknown part {field}")))?;
        return Ok(Arc::new(intervals.unary::<_, Int64Type>(get)));
    }
    let times = if field.eq_ignore_ascii_case("EPOCH") {
        TickColumn::from_stored(times)?
    } else {
        TickColumn::local_times(times, call.zone)?
    };
    let values = extract_field(field, &times).ok_or_else(|| call.error(format!("unknown part {field}")))?;
    Ok(Arc::new(values))
}

/// The values of `field`, which may be in any case and in the plural, or `None` if there is no such field.
fn extract_field(field: &str, times: &TickColumn) -> Option<Int64Array> {
    let seconds = times.in_unit(TimeUnit::Second);
    let date_field = |get: fn(NaiveDate) -> i32| {
        seconds.unary_opt(|second| Some(get(ticks_to_datetime(second, TimeUnit::Second)?.date()).into()))
    };
    let fraction_in = |unit: TimeUnit| {
        let per_second = ticks_per_second(times.unit);
        times
            .values
            .unary(|ticks| ticks.rem_euclid(per_second) * nanos_per_tick(times.unit) / nanos_per_tick(unit))
    };
    Some(match field.to_uppercase().trim_end_matches('S') {
        "MILLENNIUM" => date_field(|date| (date.year() + 999) / 1_000),
        "CENTURY" => date_field(|date| (date.year() + 99) / 100),
        "DECADE" => date_field(|date| date.year() / 10),
        "YEAR" => date_field(|date| date.year()),
        "ISOYEAR" => date_field(|date| date.iso_week().year()),
        "QUARTER" => date_field(|date| date.quarter() as i32),
        "MONTH" => date_field(|date| date.month() as i32),
        "WEEK" => date_field(|date| date.iso_week().week() as i32),
        "DOY" | "DAYOFYEAR" => date_field(|date| date.ordinal() as i32),
        "DAY" | "DAYOFMONTH" => date_field(|date| date.day() as i32),
        "DOW" | "DAYOFWEEK" => date_field(|date| date.weekday().number_from_sunday() as i32),
        "ISODOW" => date_field(|date| date.weekday().number_from_monday() as i32),
        // A 32-bit division is faster.
        "HOUR" => seconds.unary(|second| i64::from(second.rem_euclid(SECONDS_PER_DAY) as u32 / 3_600)),
        "MINUTE" => seconds.unary(|second| i64::from(second.rem_euclid(SECONDS_PER_HOUR) as u32 / 60)),
        "SECOND" => seconds.unary(|second| second.rem_euclid(60)),
        "MILLISECOND" => fraction_in(TimeUnit::Millisecond),
        "MICROSECOND" => fraction_in(TimeUnit::Microsecond),
        "NANOSECOND" => fraction_in(TimeUnit::Nanosecond),
        "EPOCH" => seconds,
        _ => return None,
    })
}

/// The function that extracts `field` from an interval, with the interval's sign.
fn interval_field(field: &str) -> Option<fn(IntervalMonthDayNano) -> i64> {
    fn millis(interval: IntervalMonthDayNano) -> i64 {
        (day_time_nanos(interval) / 1_000_000) as i64
    }
    Some(match field.to_uppercase().trim_end_matches('S') {
        "YEAR" => |interval| i64::from(interval.months / 12),
        "QUARTER" => |interval| i64::from((interval.months % 12 - 1) / 3 + 1),
        "MONTH" => |interval| i64::from(interval.months % 12),
        "DAY" => |interval| millis(interval) / 1_000 / SECONDS_PER_DAY,
        "HOUR" => |interval| millis(interval) / 1_000 / SECONDS_PER_HOUR % 24,
        "MINUTE" => |interval| millis(interval) / 60_000 % 60,
        "SECOND" => |interval| millis(interval) / 1_000 % 60,
        "MILLISECOND" => |interval| millis(interval) % 1_000,
        _ => return None,
    })
}

/// Rounds each time down to as many decimals of a second as the second argument says.
fn with_precision(call: &KernelCall) -> Result<ArrayRef> {
    let TickColumn { values, unit } = TickColumn::from_stored(&call.args[0])?;
    let precision = call.integer_arg(1).constant().unwrap_or(9).clamp(0, 9) as u32;
    let step = i64::max(ticks_per_second(unit) / 10_i64.pow(precision), 1);
    let values = values.unary(|ticks| ticks.wrapping_sub(ticks.rem_euclid(step)));
    TickColumn { values, unit }.into_stored(call.return_type)
}

fn to_timestamp_ltz_type(site: &CallSite) -> Result<DataType> {
    let unit = match site.types {
        strings if strings.iter().all(is_string) => {
            if let Some(zone) = site.string_literal(2) {
                parse_zone(zone)?;
            }
            parsed_timestamp_unit(site)?
        }
        [number, rest @ ..]
            if (number.is_numeric() || number.is_null()) && rest.iter().all(DataType::is_integer) =>
        {
            match site.integer_literal(1).unwrap_or(DEFAULT_EPOCH_PRECISION) {
                precision @ 0..=9 => unit_for_precision(precision as u8),
                other => return Err(site.invalid(format!("takes a precision from 0 to 9, not {other}"))),
            }
        }
        _ => return Err(site.invalid("takes a number and a precision, or a text, a pattern and a zone")),
    };
    Ok(DataType::Timestamp(unit, Some(site.zone.clone())))
}

/// `TO_TIMESTAMP_LTZ(number, precision)` or `TO_TIMESTAMP_LTZ(string, pattern, zone)`.
fn to_timestamp_ltz(call: &KernelCall) -> Result<ArrayRef> {
    if is_string(call.args[0].data_type()) { parse_instants(call) } else { instants_from_epoch_numbers(call) }
}

/// Each number counts steps from the epoch, and its precision says how many decimals of a second a step is.
fn instants_from_epoch_numbers(call: &KernelCall) -> Result<ArrayRef> {
    let precisions = match call.args.get(1) {
        Some(precisions) => cast(precisions, &DataType::Int64)?,
        None => Arc::new(Int64Array::from(vec![DEFAULT_EPOCH_PRECISION])),
    };
    let precisions = ArgReader::new(precisions.as_primitive::<Int64Type>());
    let per_second = ticks_per_second(result_unit(call));
    let valid_ticks = VALID_EPOCH_SECONDS.start.saturating_mul(per_second)
        ..VALID_EPOCH_SECONDS.end.saturating_mul(per_second);

    let ticks = if call.args[0].data_type().is_integer() {
        let integers = cast(&call.args[0], &DataType::Int64)?;
        let integers = integers.as_primitive::<Int64Type>();
        let are_ticks = precisions.constant().and_then(steps_per_second) == Some(per_second);
        if are_ticks && are_all_within(integers.values(), &valid_ticks) {
            return timestamp_column(integers.clone(), call.return_type);
        }
        let integers = ArgReader::new(integers);
        call.map_rows::<Int64Type>(|row| match steps_per_second(precisions.get(row)?)? {
            steps if steps <= per_second => integers.get(row)?.checked_mul(per_second / steps),
            steps => Some(integers.get(row)?.div_euclid(steps / per_second)),
        })
    } else {
        let doubles = Caster::strict(call.zone).cast(&call.args[0], &DataType::Float64)?;
        let doubles = ArgReader::new(doubles.as_primitive::<Float64Type>());
        call.map_rows(|row| {
            let ticks_per_step = per_second as f64 / steps_per_second(precisions.get(row)?)? as f64;
            let ticks = doubles.get(row)? * ticks_per_step;
            // A decimal fraction may be slightly too low in binary.
            if ticks.is_finite() { Some(ticks.next_up().floor() as i64) } else { None }
        })
    };
    let if_valid = |ticks| if valid_ticks.contains(&ticks) { Some(ticks) } else { None };
    timestamp_column(ticks.unary_opt::<_, Int64Type>(if_valid), call.return_type)
}

/// Ten to the power of `precision`, if that is from 0 to 9.
fn steps_per_second(precision: i64) -> Option<i64> {
    if (0..=9).contains(&precision) { Some(10_i64.pow(precision as u32)) } else { None }
}

/// Whether `range` contains all `values`. The loop has no early exit, so that it is vectorized.
fn are_all_within(values: &[i64], range: &Range<i64>) -> bool {
    values.iter().fold(true, |so_far, value| so_far & range.contains(value))
}
