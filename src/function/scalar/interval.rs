//! Arithmetic on times: adding intervals, and counting the units between two times.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array};
use arrow::compute::binary;
use arrow::datatypes::{
    DataType, Int32Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use chrono::{Datelike, NaiveDateTime};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::period::Period;
use crate::function::calendar::{
    TickColumn, add_months, datetime_to_ticks, day_time_nanos, ticks_to_datetime,
};
use crate::function::call::{ArgReader, KernelCall};
use crate::function::decimal::truncated_quotient;
use crate::function::definition::{CallSite, INT, Returns, ScalarDefinition, define, replaced_at_planning};
use crate::function::param::Param::{Any, Double, Integer, Interval, Str, Time};
use crate::function::types::{common_type, is_datetime, is_instant, sql_name};
use crate::time::{NANOS_PER_DAY, SECONDS_PER_DAY, nanos_per_tick};
use crate::{Error, Result};

const NANOS_PER_MILLI: i64 = 1_000_000;
const MILLIS_PER_DAY: i64 = SECONDS_PER_DAY * 1_000;

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("timestampadd", &[Str, Integer, Time], Returns::Computed(timestamp_add_type), timestamp_add),
    define("timestampdiff", &[Str, Time, Time], Returns::Computed(timestamp_diff_type), timestamp_diff),
    define("datediff", &[Time, Time], INT, date_diff),
    define("periods_overlap", &[Any, Any, Any, Any], Returns::Computed(overlaps_type), replaced_at_planning)
        .internal("OVERLAPS"),
];

/// `(end - start) unit`.
pub static INTERVAL_BETWEEN: ScalarDefinition =
    define("interval_between", &[Any, Any, Str], Returns::Computed(interval_between_type), interval_between)
        .internal("the difference of two times");

/// `time + interval`.
pub static SHIFT: ScalarDefinition = define("shift", &[Time, Interval], Returns::SameAs(0), shift);

/// `interval * number`.
pub static SCALE_INTERVAL: ScalarDefinition =
    define("scale_interval", &[Interval, Double], Returns::SameAs(0), scale_interval);

/// If `expr` is a time plus or minus constant day-time intervals: that time, and the nanoseconds added in all.
pub fn split_constant_shift(expr: &Expr) -> Option<(&Expr, i64)> {
    let (definition, args) = ScalarDefinition::called_by(expr)?;
    let [time, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _)] = args else {
        return None;
    };
    if *definition != SHIFT || interval.months != 0 {
        return None;
    }
    let (time, inner_nanos) = split_constant_shift(time).unwrap_or((time, 0));
    let nanos = i64::try_from(day_time_nanos(*interval) + i128::from(inner_nanos)).ok()?;
    Some((time, nanos))
}

/// How far to move one time.
struct TimeShift {
    months: i64,
    nanos: i128,
}

fn shift(call: &KernelCall) -> Result<ArrayRef> {
    let intervals = ArgReader::new(call.args[1].as_primitive::<IntervalMonthDayNanoType>());
    // The fast path, for a timestamp plus a constant day-time interval.
    if let Some(interval @ IntervalMonthDayNano { months: 0, .. }) = intervals.constant()
        && let DataType::Timestamp(unit, _) = *call.return_type
    {
        let added_ticks = (day_time_nanos(interval) / i128::from(nanos_per_tick(unit))) as i64;
        let values =
            TickColumn::from_stored(&call.args[0])?.values.unary(|ticks| ticks.wrapping_add(added_ticks));
        return TickColumn { values, unit }.into_stored(call.return_type);
    }
    shift_times(call, &call.args[0], |row| {
        let interval = intervals.get(row)?;
        Some(TimeShift { months: interval.months.into(), nanos: day_time_nanos(interval) })
    })
}

/// Moves each of `times` by its row's shift. Months are added to the local time, and nanoseconds to the instant.
fn shift_times(
    call: &KernelCall,
    times: &ArrayRef,
    shift_at: impl Fn(usize) -> Option<TimeShift>,
) -> Result<ArrayRef> {
    let mut times = times.clone();
    let has_months = (0..call.rows).filter_map(&shift_at).any(|shift| shift.months != 0);
    if has_months {
        let TickColumn { values, unit } = TickColumn::local_times(&times, call.zone)?;
        let local_times = ArgReader::new(&values);
        let values = call.map_rows(|row| {
            let time = ticks_to_datetime(local_times.get(row)?, unit)?;
            datetime_to_ticks(add_months(time, shift_at(row)?.months)?, unit)
        });
        times = TickColumn { values, unit }.local_into_stored(call.return_type, call.zone)?;
    }

    let stored = TickColumn::from_stored(&times)?;
    let unit = stored.unit.max(TimeUnit::Millisecond);
    let starts = stored.in_unit(unit);
    let starts = ArgReader::new(&starts);
    // A shift is truncated to whole steps: days for a date, and otherwise ticks.
    let step_nanos = if *call.return_type == DataType::Date32 { NANOS_PER_DAY } else { nanos_per_tick(unit) };
    let ticks_per_step = step_nanos / nanos_per_tick(unit);
    let values = call.map_rows(|row| {
        let steps = shift_at(row)?.nanos / i128::from(step_nanos);
        let added_ticks = i64::try_from(steps * i128::from(ticks_per_step)).ok()?;
        starts.get(row)?.checked_add(added_ticks)
    });
    TickColumn { values, unit }.into_stored(call.return_type)
}

/// The months of the product are truncated, and its time is rounded to milliseconds.
fn scale_interval(call: &KernelCall) -> Result<ArrayRef> {
    let intervals = ArgReader::new(call.args[0].as_primitive::<IntervalMonthDayNanoType>());
    let factors = call.double_arg(1);
    call.build_primitives::<IntervalMonthDayNanoType>(|row| {
        let interval = intervals.get(row)?;
        let factor = factors.get(row)?;
        let own_millis = day_time_nanos(interval) / i128::from(NANOS_PER_MILLI);
        let millis = f64::round(own_millis as f64 * factor) as i64;
        let months = i32::try_from((f64::from(interval.months) * factor) as i64).ok()?;
        let days = i32::try_from(millis / MILLIS_PER_DAY).ok()?;
        Some(IntervalMonthDayNano::new(months, days, millis % MILLIS_PER_DAY * NANOS_PER_MILLI))
    })
}

/// `(start, end) OVERLAPS (start, end)`. Each end is a time or an interval from its start.
fn overlaps_type(site: &CallSite) -> Result<DataType> {
    let is_interval = |end: &DataType| matches!(end, DataType::Interval(_) | DataType::Duration(_));
    let start = &site.types[0];
    if let Some(other) = [start, &site.types[2]].into_iter().find(|start| !is_datetime(start)) {
        return Err(
            site.invalid(format!("takes periods that start with a time, not with {}", sql_name(other)))
        );
    }
    match site.types.iter().find(|bound| !is_interval(bound) && common_type(start, bound).is_none()) {
        Some(bound) => {
            Err(site.invalid(format!("cannot compare {} with {}", sql_name(start), sql_name(bound))))
        }
        None => Ok(DataType::Boolean),
    }
}

fn interval_between_type(site: &CallSite) -> Result<DataType> {
    let (end, start) = (&site.types[0], &site.types[1]);
    match common_type(end, start) {
        Some(common) if is_datetime(&common) => Ok(DataType::Interval(IntervalUnit::MonthDayNano)),
        _ => {
            let unit = site.string_literal(2).unwrap_or_default();
            let message =
                format!("(a - b) {unit} takes two times, not {} and {}", sql_name(end), sql_name(start));
            Err(Error::invalid(message).near(unit).help(format!("for an alias, write AS `{unit}`")))
        }
    }
}

/// The whole months between the times for the units `YEAR` and `MONTH`, and else their exact difference.
fn interval_between(call: &KernelCall) -> Result<ArrayRef> {
    let counts_months = matches!(Period::from_arg(call, 2)?, Period::Months(_));
    let times = TimePairs::new(call, &call.args[1], &call.args[0], counts_months)?;
    call.build_primitives::<IntervalMonthDayNanoType>(|row| {
        if counts_months {
            return Some(IntervalMonthDayNano::new(times.months_between(row)?.try_into().ok()?, 0, 0));
        }
        let nanos = times.nanos_between(row)?;
        let days = i32::try_from(nanos / i128::from(NANOS_PER_DAY)).ok()?;
        Some(IntervalMonthDayNano::new(0, days, (nanos % i128::from(NANOS_PER_DAY)) as i64))
    })
}

/// A `DATE` plus a unit shorter than a day is a `TIMESTAMP(3)`. Otherwise the time keeps its type.
fn timestamp_add_type(site: &CallSite) -> Result<DataType> {
    let time_type = &site.types[2];
    if Period::from_literal(site, 0)?.is_shorter_than_a_day() && *time_type == DataType::Date32 {
        return Ok(DataType::Timestamp(TimeUnit::Millisecond, None));
    }
    Ok(time_type.clone())
}

/// `TIMESTAMPADD(unit, count, time)`.
fn timestamp_add(call: &KernelCall) -> Result<ArrayRef> {
    let period = Period::from_arg(call, 0)?;
    let counts = call.integer_arg(1);
    shift_times(call, &call.args[2], |row| {
        let count = counts.get(row)?;
        Some(match period {
            Period::Months(months) => TimeShift { months: count.checked_mul(months)?, nanos: 0 },
            Period::Nanos(nanos) => TimeShift { months: 0, nanos: i128::from(count) * i128::from(nanos) },
        })
    })
}

fn timestamp_diff_type(site: &CallSite) -> Result<DataType> {
    Period::from_literal(site, 0)?;
    Ok(DataType::Int32)
}

/// `TIMESTAMPDIFF(unit, start, end)`: the whole units from `start` to `end`.
fn timestamp_diff(call: &KernelCall) -> Result<ArrayRef> {
    let period = Period::from_arg(call, 0)?;
    let times = TimePairs::new(call, &call.args[1], &call.args[2], matches!(period, Period::Months(_)))?;
    call.build_primitives::<Int32Type>(|row| match period {
        Period::Months(period_months) => Some((times.months_between(row)? / period_months) as i32),
        Period::Nanos(period_nanos) => {
            Some(truncated_quotient(times.nanos_between(row)?, period_nanos) as i32)
        }
    })
}

/// The start and the end of a span of time in each row.
struct TimePairs {
    starts: TickColumn,
    ends: TickColumn,
}

impl TimePairs {
    /// Between two instants, a unit of fixed length measures elapsed time. In every other case it measures the wall clock.
    fn new(call: &KernelCall, starts: &ArrayRef, ends: &ArrayRef, counts_months: bool) -> Result<Self> {
        if !counts_months && is_instant(starts.data_type()) && is_instant(ends.data_type()) {
            return Ok(Self {
                starts: TickColumn::from_stored(starts)?,
                ends: TickColumn::from_stored(ends)?,
            });
        }
        Ok(Self {
            starts: TickColumn::local_times(starts, call.zone)?,
            ends: TickColumn::local_times(ends, call.zone)?,
        })
    }

    #[inline]
    fn nanos_between(&self, row: usize) -> Option<i128> {
        let nanos = |times: &TickColumn| {
            Some(i128::from(ArgReader::new(&times.values).get(row)?) * i128::from(nanos_per_tick(times.unit)))
        };
        Some(nanos(&self.ends)? - nanos(&self.starts)?)
    }

    fn months_between(&self, row: usize) -> Option<i64> {
        let datetime =
            |times: &TickColumn| ticks_to_datetime(ArgReader::new(&times.values).get(row)?, times.unit);
        months_between(datetime(&self.starts)?, datetime(&self.ends)?)
    }
}

/// The most whole months that can be added to the earlier time without passing the later. It is negative if `end`
/// is the earlier.
fn months_between(start: NaiveDateTime, end: NaiveDateTime) -> Option<i64> {
    if end < start {
        return Some(-months_between(end, start)?);
    }
    let months =
        i64::from(end.year() - start.year()) * 12 + i64::from(end.month()) - i64::from(start.month());
    Some(if add_months(start, months)? > end { months - 1 } else { months })
}

/// `DATEDIFF(end, start)`: the days between the local dates of two times.
fn date_diff(call: &KernelCall) -> Result<ArrayRef> {
    let epoch_days = |position| -> Result<Int64Array> {
        let seconds = TickColumn::local_times(&call.column(position)?, call.zone)?.in_unit(TimeUnit::Second);
        Ok(seconds.unary(|second| second.div_euclid(SECONDS_PER_DAY)))
    };
    let differences: Int32Array =
        binary(&epoch_days(0)?, &epoch_days(1)?, |end, start| (end - start) as i32)?;
    Ok(Arc::new(differences))
}
