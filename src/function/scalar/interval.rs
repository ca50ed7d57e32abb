//! Arithmetic on times: adding intervals, and counting the units between two times.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{
    DataType, Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use chrono::{Datelike, Months, NaiveDateTime};

use crate::Result;
use crate::function::builtin::Param::{Double, Integer, Interval, Text, Time};
use crate::function::builtin::{Definition, INT, Returns, Site, define};
use crate::function::calendar::{DAY, NANOS, Ticks, date_time, ticks_at};
use crate::function::call::{Arg, Call};
use crate::time::nanos_per_tick;

/// `time + interval`.
pub static SHIFT: Definition = define("shift", &[Time, Interval], Returns::Like(0), shift);
/// `interval * number`.
pub static SCALE: Definition = define("scale_interval", &[Interval, Double], Returns::Like(0), scale);

pub static ALL: &[Definition] = &[
    define("timestampadd", &[Text, Integer, Time], Returns::By(added_type), timestamp_add),
    define(
        "timestampdiff",
        &[Text, Time, Time],
        Returns::By(|site| unit_at(site, 0).and(Ok(DataType::Int32))),
        timestamp_diff,
    ),
    define("datediff", &[Time, Time], INT, date_diff),
];

/// A unit of time. Months and days do not convert to each other.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Months(i64),
    Nanos(i64),
}

impl Unit {
    pub const WEEK: Self = Self::Nanos(7 * DAY * NANOS);

    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_uppercase().trim_start_matches("SQL_TSI_").trim_end_matches('S') {
            "YEAR" => Self::Months(12),
            "QUARTER" => Self::Months(3),
            "MONTH" => Self::Months(1),
            "WEEK" => Self::WEEK,
            "DAY" => Self::Nanos(DAY * NANOS),
            "HOUR" => Self::Nanos(3_600 * NANOS),
            "MINUTE" => Self::Nanos(60 * NANOS),
            "SECOND" => Self::Nanos(NANOS),
            "MILLISECOND" => Self::Nanos(1_000_000),
            "MICROSECOND" => Self::Nanos(1_000),
            "NANOSECOND" => Self::Nanos(1),
            _ => return None,
        })
    }

    pub fn of(call: &Call, position: usize) -> Result<Self> {
        Self::named(call.keyword(position)?).ok_or_else(|| call.fail("unknown unit of time"))
    }
}

pub fn unit_at(site: &Site, position: usize) -> Result<Unit> {
    let name = site.text(position).unwrap_or("an expression");
    Unit::named(name).ok_or_else(|| site.refuse(format!("takes a unit from YEAR to NANOSECOND, not {name}")))
}

/// The length of an interval's days and time.
pub fn nanos_of(interval: IntervalMonthDayNano) -> i128 {
    i128::from(interval.days) * i128::from(DAY * NANOS) + i128::from(interval.nanoseconds)
}

/// The day of the month stops at the month's end.
pub fn add_months(time: NaiveDateTime, months: i64) -> Option<NaiveDateTime> {
    let count = Months::new(months.unsigned_abs().try_into().ok()?);
    if months < 0 { time.checked_sub_months(count) } else { time.checked_add_months(count) }
}

fn shift(call: &Call) -> Result<ArrayRef> {
    let intervals = Arg::new(call.args[1].as_primitive::<IntervalMonthDayNanoType>());
    if let Some(interval @ IntervalMonthDayNano { months: 0, .. }) = intervals.constant()
        && let DataType::Timestamp(unit, _) = *call.returns
    {
        let by = (nanos_of(interval) / i128::from(nanos_per_tick(unit))) as i64;
        let values = Ticks::of(&call.args[0])?.values.unary(|ticks| ticks.wrapping_add(by));
        return Ticks { values, unit }.into_stored(call.returns);
    }
    moved(call, &call.args[0], |row| intervals.get(row).map(|by| (by.months.into(), nanos_of(by))))
}

/// Adds months on the wall clock, and nanoseconds to the instant.
fn moved(call: &Call, times: &ArrayRef, by: impl Fn(usize) -> Option<(i64, i128)>) -> Result<ArrayRef> {
    let mut times = times.clone();
    if (0..call.rows).any(|row| by(row).is_some_and(|(months, _)| months != 0)) {
        let Ticks { values, unit } = Ticks::local(&times, call.zone)?;
        let local = Arg::new(&values);
        let values =
            call.primitives(|row| ticks_at(add_months(date_time(local.get(row)?, unit)?, by(row)?.0)?, unit));
        times = Ticks { values, unit }.into_column(call.returns, call.zone)?;
    }
    let ticks = Ticks::of(&times)?;
    let unit = ticks.unit.max(TimeUnit::Millisecond);
    let values = ticks.in_unit(unit);
    let start = Arg::new(&values);
    // A date moves by whole days.
    let step = i128::from(if *call.returns == DataType::Date32 { DAY * NANOS } else { nanos_per_tick(unit) });
    let ticks_in_step = step / i128::from(nanos_per_tick(unit));
    let values = call
        .primitives(|row| start.get(row)?.checked_add((by(row)?.1 / step * ticks_in_step).try_into().ok()?));
    Ticks { values, unit }.into_stored(call.returns)
}

fn scale(call: &Call) -> Result<ArrayRef> {
    let (intervals, factors) =
        (Arg::new(call.args[0].as_primitive::<IntervalMonthDayNanoType>()), call.double(1));
    call.numbers::<IntervalMonthDayNanoType>(|row| {
        let (interval, factor) = (intervals.get(row)?, factors.get(row)?);
        let millis = ((nanos_of(interval) / 1_000_000) as f64 * factor).round() as i64;
        let months = i32::try_from((f64::from(interval.months) * factor) as i64).ok()?;
        let days = i32::try_from(millis / (DAY * 1_000)).ok()?;
        Some(IntervalMonthDayNano::new(months, days, millis % (DAY * 1_000) * 1_000_000))
    })
}

fn added_type(site: &Site) -> Result<DataType> {
    Ok(match (unit_at(site, 0)?, &site.types[2]) {
        (Unit::Nanos(nanos), DataType::Date32) if nanos < DAY * NANOS => {
            DataType::Timestamp(TimeUnit::Millisecond, None)
        }
        (_, same) => same.clone(),
    })
}

fn timestamp_add(call: &Call) -> Result<ArrayRef> {
    let (unit, counts) = (Unit::of(call, 0)?, call.integer(1));
    moved(call, &call.args[2], |row| match unit {
        Unit::Months(months) => Some((counts.get(row)?.checked_mul(months)?, 0)),
        Unit::Nanos(nanos) => Some((0, i128::from(counts.get(row)?) * i128::from(nanos))),
    })
}

fn timestamp_diff(call: &Call) -> Result<ArrayRef> {
    let unit = Unit::of(call, 0)?;
    let instants =
        call.args[1..].iter().all(|arg| matches!(arg.data_type(), DataType::Timestamp(_, Some(_))));
    let read = |times| {
        if instants && matches!(unit, Unit::Nanos(_)) {
            Ticks::of(times)
        } else {
            Ticks::local(times, call.zone)
        }
    };
    let (from, to) = (read(&call.args[1])?, read(&call.args[2])?);
    let (from_values, to_values) = (Arg::new(&from.values), Arg::new(&to.values));
    call.numbers::<Int32Type>(|row| {
        let (a, b) = (from_values.get(row)?, to_values.get(row)?);
        Some(match unit {
            Unit::Months(months) => {
                (months_between(date_time(a, from.unit)?, date_time(b, to.unit)?)? / months) as i32
            }
            Unit::Nanos(nanos) => {
                let span = i128::from(b) * i128::from(nanos_per_tick(to.unit))
                    - i128::from(a) * i128::from(nanos_per_tick(from.unit));
                i64::try_from(span)
                    .map_or_else(|_| (span / i128::from(nanos)) as i32, |span| (span / nanos) as i32)
            }
        })
    })
}

/// The most whole months that can be added to the earlier time without passing the later.
fn months_between(from: NaiveDateTime, to: NaiveDateTime) -> Option<i64> {
    if to < from {
        return months_between(to, from).map(|months| -months);
    }
    let months = i64::from(to.year() - from.year()) * 12 + i64::from(to.month()) - i64::from(from.month());
    Some(months - i64::from(add_months(from, months)? > to))
}

fn date_diff(call: &Call) -> Result<ArrayRef> {
    let days = |position| -> Result<Int64Array> {
        let seconds = Ticks::local(&call.column(position)?, call.zone)?.in_unit(TimeUnit::Second);
        Ok(seconds.unary::<_, Int64Type>(|second| second.div_euclid(DAY)))
    };
    Ok(Arc::new(arrow::compute::binary::<_, _, _, Int32Type>(&days(0)?, &days(1)?, |a, b| (a - b) as i32)?))
}
