//! The parts of a time, its rounding, and its conversion from epoch numbers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use chrono::{Datelike, NaiveDate};

use super::interval::{Unit, add_months};
use super::time_text;
use crate::Result;
use crate::function::builtin::Param::{Any, Integer, Text, Time};
use crate::function::builtin::{BIGINT, Definition, Returns, Site, define};
use crate::function::calendar::{DAY, NANOS, Ticks, Zone, date_time, per_second, ticks_at};
use crate::function::call::{Arg, Call};
use crate::function::cast::Conversion;
use crate::function::types::{is_text, unit_for_precision};
use crate::time::{nanos_per_tick, timestamp_column};

/// Follows a cast to a precision that Arrow has no unit for.
pub const WITH_PRECISION: &str = "with_precision";

pub static ALL: &[Definition] = &[
    define("extract", &[Text, Time], Returns::By(extract_type), |call| {
        part(call, call.keyword(0)?, &call.args[1])
    }),
    define("year", &[Time], BIGINT, named_part),
    define("quarter", &[Time], BIGINT, named_part),
    define("month", &[Time], BIGINT, named_part),
    define("week", &[Time], BIGINT, named_part),
    define("dayofyear", &[Time], BIGINT, named_part),
    define("dayofmonth", &[Time], BIGINT, named_part),
    define("dayofweek", &[Time], BIGINT, named_part),
    define("hour", &[Time], BIGINT, named_part),
    define("minute", &[Time], BIGINT, named_part),
    define("second", &[Time], BIGINT, named_part),
    define(WITH_PRECISION, &[Time, Integer], Returns::Like(0), with_precision),
    define("to_timestamp_ltz", &[Any, Any, Text], Returns::By(instant_type), to_timestamp_ltz).optional(2),
];

fn extract_type(site: &Site) -> Result<DataType> {
    let name = site.text(0).unwrap_or_default();
    match extract(name, &Ticks { values: Int64Array::new_null(0), unit: TimeUnit::Second }) {
        Some(_) => Ok(DataType::Int64),
        None => Err(site.refuse(format!("does not know the part {name}"))),
    }
}

fn named_part(call: &Call) -> Result<ArrayRef> {
    part(call, call.name, &call.args[0])
}

fn part(call: &Call, name: &str, times: &ArrayRef) -> Result<ArrayRef> {
    let ticks =
        if name.eq_ignore_ascii_case("EPOCH") { Ticks::of(times)? } else { Ticks::local(times, call.zone)? };
    Ok(Arc::new(extract(name, &ticks).ok_or_else(|| call.fail(format!("unknown part {name}")))?))
}

fn extract(name: &str, ticks: &Ticks) -> Option<Int64Array> {
    let seconds = ticks.in_unit(TimeUnit::Second);
    let of_date = |part: fn(NaiveDate) -> i32| {
        seconds.unary_opt(|second| Some(part(date_time(second, TimeUnit::Second)?.date()).into()))
    };
    let fraction_in = |nanos: i64| {
        let second = per_second(ticks.unit);
        ticks.values.unary(|n| n.rem_euclid(second) * nanos_per_tick(ticks.unit) / nanos)
    };
    Some(match name.to_uppercase().trim_end_matches('S') {
        "MILLENNIUM" => of_date(|date| (date.year() + 999) / 1_000),
        "CENTURY" => of_date(|date| (date.year() + 99) / 100),
        "DECADE" => of_date(|date| date.year() / 10),
        "YEAR" => of_date(|date| date.year()),
        "ISOYEAR" => of_date(|date| date.iso_week().year()),
        "QUARTER" => of_date(|date| date.quarter() as i32),
        "MONTH" => of_date(|date| date.month() as i32),
        "WEEK" => of_date(|date| date.iso_week().week() as i32),
        "DOY" | "DAYOFYEAR" => of_date(|date| date.ordinal() as i32),
        "DAY" | "DAYOFMONTH" => of_date(|date| date.day() as i32),
        "DOW" | "DAYOFWEEK" => of_date(|date| date.weekday().number_from_sunday() as i32),
        "ISODOW" => of_date(|date| date.weekday().number_from_monday() as i32),
        "HOUR" => seconds.unary(|second| i64::from(second.rem_euclid(DAY) as u32 / 3_600)),
        "MINUTE" => seconds.unary(|second| i64::from(second.rem_euclid(3_600) as u32 / 60)),
        "SECOND" => seconds.unary(|second| second.rem_euclid(60)),
        "MILLISECOND" => fraction_in(1_000_000),
        "MICROSECOND" => fraction_in(1_000),
        "NANOSECOND" => fraction_in(1),
        "EPOCH" => seconds,
        _ => return None,
    })
}

fn with_precision(call: &Call) -> Result<ArrayRef> {
    let Ticks { values, unit } = Ticks::of(&call.args[0])?;
    let digits = call.integer(1).constant().unwrap_or(9).clamp(0, 9) as u32;
    let step = (per_second(unit) / 10_i64.pow(digits)).max(1);
    Ticks { values: values.unary(|ticks| ticks.wrapping_sub(ticks.rem_euclid(step))), unit }
        .into_stored(call.returns)
}

/// `FLOOR(time TO unit)` and `CEIL(time TO unit)`. Weeks start on Sunday.
pub fn round_time(call: &Call, up: bool) -> Result<ArrayRef> {
    let Ticks { values, unit } = Ticks::local(&call.args[0], call.zone)?;
    let values = match Unit::of(call, 1)? {
        to @ Unit::Nanos(nanos) => {
            let step = (nanos / nanos_per_tick(unit)).max(1);
            let origin = if to == Unit::WEEK { 3 * DAY * per_second(unit) } else { 0 };
            values.unary::<_, Int64Type>(|ticks| {
                let past = ticks.wrapping_sub(origin).rem_euclid(step);
                ticks.wrapping_sub(past).wrapping_add(if up && past > 0 { step } else { 0 })
            })
        }
        Unit::Months(months) => values.unary_opt(|ticks| {
            let time = date_time(ticks, unit)?;
            let start =
                NaiveDate::from_ymd_opt(time.year(), time.month() - time.month0() % months as u32, 1)?.into();
            ticks_at(if up && start < time { add_months(start, months)? } else { start }, unit)
        }),
    };
    if *call.returns != DataType::Date32
        && matches!(Unit::of(call, 1)?, Unit::Nanos(nanos) if nanos < DAY * NANOS)
    {
        // Moving the instant keeps the two passes of a repeated hour apart.
        let (stored, local) =
            (Ticks::of(&call.args[0])?.values, Ticks::local(&call.args[0], call.zone)?.values);
        let change: Int64Array = arrow::compute::binary(&values, &local, i64::wrapping_sub)?;
        let values = arrow::compute::binary(&stored, &change, i64::wrapping_add)?;
        return Ticks { values, unit }.into_stored(call.returns);
    }
    Ticks { values, unit }.into_column(call.returns, call.zone)
}

pub fn unit_of_result(call: &Call) -> TimeUnit {
    if let DataType::Timestamp(unit, _) = call.returns { *unit } else { TimeUnit::Second }
}

fn instant_type(site: &Site) -> Result<DataType> {
    let unit = match site.types {
        [first, rest @ ..] if is_text(first) && rest.iter().all(is_text) => {
            site.text(2).map(Zone::new).transpose()?;
            time_text::timestamp_unit(site)?
        }
        [first, rest @ ..]
            if (first.is_numeric() || first.is_null()) && rest.iter().all(DataType::is_integer) =>
        {
            match site.integer(1).unwrap_or(3) {
                precision @ 0..=9 => unit_for_precision(precision as u8),
                other => return Err(site.refuse(format!("takes a precision from 0 to 9, not {other}"))),
            }
        }
        _ => return Err(site.refuse("takes a number and a precision, or a text, a pattern and a zone")),
    };
    Ok(DataType::Timestamp(unit, Some(site.zone.clone())))
}

fn to_timestamp_ltz(call: &Call) -> Result<ArrayRef> {
    if is_text(call.args[0].data_type()) {
        return time_text::to_instant(call);
    }
    let unit = unit_of_result(call);
    let precisions = call
        .args
        .get(1)
        .map_or(Ok(Arc::new(Int64Array::from(vec![3])) as _), |given| cast(given, &DataType::Int64))?;
    let precisions = Arg::new(precisions.as_primitive::<Int64Type>());
    let given_per_second =
        |row| Some(10_i64.pow(u32::try_from(precisions.get(row)?).ok().filter(|digits| *digits <= 9)?));
    let per_second = per_second(unit);
    let years =
        (-62_167_219_200_i64).saturating_mul(per_second)..253_402_300_800_i64.saturating_mul(per_second);
    let ticks = if call.args[0].data_type().is_integer() {
        let numbers = cast(&call.args[0], &DataType::Int64)?;
        let numbers = numbers.as_primitive::<Int64Type>();
        let unchanged = precisions.constant().and_then(|_| given_per_second(0)) == Some(per_second);
        if unchanged && numbers.values().iter().fold(true, |all, ticks| all & years.contains(ticks)) {
            return timestamp_column(numbers.clone(), call.returns);
        }
        let numbers = Arg::new(numbers);
        call.primitives::<Int64Type>(|row| match given_per_second(row)? {
            given if given <= per_second => numbers.get(row)?.checked_mul(per_second / given),
            given => Some(numbers.get(row)?.div_euclid(given / per_second)),
        })
    } else {
        let numbers = Conversion::strict(call.zone).apply(&call.args[0], &DataType::Float64)?;
        let numbers = Arg::new(numbers.as_primitive::<Float64Type>());
        call.primitives(|row| {
            let ticks = numbers.get(row)? * (per_second as f64 / given_per_second(row)? as f64);
            // A decimal fraction may be a hair short in binary.
            ticks.is_finite().then(|| ticks.next_up().floor() as i64)
        })
    };
    timestamp_column(
        ticks.unary_opt::<_, Int64Type>(|ticks| years.contains(&ticks).then_some(ticks)),
        call.returns,
    )
}
