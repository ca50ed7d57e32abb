//! Moves the values of time columns between instants, local times and the calendar, for casts and functions.
//!
//! A *tick* is one step of a [`TimeUnit`]. A *local time* is what the session's wall clock shows, counted as if it
//! were UTC. Only a `TIMESTAMP_LTZ` stores instants; every other type stores local times already.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Int64Type, IntervalMonthDayNano, TimeUnit};
use chrono::{DateTime, Months, NaiveDateTime};

use super::types::is_instant;
use crate::time::{
    CachedZone, NANOS_PER_DAY, NANOS_PER_SECOND, SECONDS_PER_DAY, TimeZone, ZoneSyntax, nanos_per_tick,
    ticks_per_second, timestamp_column,
};
use crate::{Error, Result};

/// Parses the name of a zone as SQL functions accept it.
pub(super) fn parse_zone(name: &str) -> Result<CachedZone> {
    Ok(CachedZone::new(TimeZone::parse(name, ZoneSyntax::Java)?))
}

/// The zone whose offset turns a stored value of `data_type` into a local time: the session's for a
/// `TIMESTAMP_LTZ`, and UTC for any other type.
pub(super) fn display_zone(data_type: &DataType, session_zone: &str) -> Result<CachedZone> {
    if is_instant(data_type) { parse_zone(session_zone) } else { Ok(CachedZone::UTC) }
}

/// The values of a timestamp, date or time column, as counts of one unit from the epoch or from midnight.
pub(super) struct TickColumn {
    pub values: Int64Array,
    pub unit: TimeUnit,
}

impl TickColumn {
    /// The values as `column` stores them. Dates become seconds.
    pub fn from_stored(column: &dyn Array) -> Result<Self> {
        match *column.data_type() {
            DataType::Date32 => {
                let values =
                    column.as_primitive::<Date32Type>().unary(|days| i64::from(days) * SECONDS_PER_DAY);
                Ok(Self { values, unit: TimeUnit::Second })
            }
            DataType::Time32(unit) => {
                let raw = cast(column, &DataType::Int32)?;
                Ok(Self { values: cast(&raw, &DataType::Int64)?.as_primitive().clone(), unit })
            }
            DataType::Timestamp(unit, _) | DataType::Time64(unit) => {
                Ok(Self { values: cast(column, &DataType::Int64)?.as_primitive().clone(), unit })
            }
            ref other => Err(Error::internal(format!("a column of {other} was taken for a time"))),
        }
    }

    /// The local time of each value of `column`.
    pub fn local_times(column: &dyn Array, session_zone: &str) -> Result<Self> {
        let stored = Self::from_stored(column)?;
        Ok(stored.add_offsets(display_zone(column.data_type(), session_zone)?, CachedZone::offset_at))
    }

    /// Adds to each value the seconds that `offset_for` returns for the value's whole second.
    fn add_offsets(
        self,
        mut zone: CachedZone,
        mut offset_for: impl FnMut(&mut CachedZone, i64) -> i64,
    ) -> Self {
        if zone.is_utc() {
            return self;
        }
        let per_second = ticks_per_second(self.unit);
        let shifted = self.values.values().iter().map(|ticks| {
            let offset = offset_for(&mut zone, ticks.div_euclid(per_second));
            ticks.saturating_add(offset * per_second)
        });
        Self { values: Int64Array::new(shifted.collect(), self.values.nulls().cloned()), unit: self.unit }
    }

    /// The values in another unit, rounded down. A value that a finer unit cannot hold becomes null.
    pub fn in_unit(&self, unit: TimeUnit) -> Int64Array {
        // Each divisor has its own arm, because a division by a constant compiles to a multiplication.
        match nanos_per_tick(unit) / nanos_per_tick(self.unit) {
            0 => {
                let factor = nanos_per_tick(self.unit) / nanos_per_tick(unit);
                self.values.unary_opt(|ticks| ticks.checked_mul(factor))
            }
            1 => self.values.clone(),
            1_000 => self.values.unary(|ticks| ticks.div_euclid(1_000)),
            1_000_000 => self.values.unary(|ticks| ticks.div_euclid(1_000_000)),
            _ => self.values.unary(|ticks| ticks.div_euclid(NANOS_PER_SECOND)),
        }
    }

    /// Turns local times into a column of the type `to`. This is the inverse of [`Self::local_times`].
    pub fn local_into_stored(self, to: &DataType, session_zone: &str) -> Result<ArrayRef> {
        let zone = display_zone(to, session_zone)?;
        self.add_offsets(zone, |zone, second| -zone.offset_of_local(second)).into_stored(to)
    }

    /// Stores the values in a column of the type `to`, with no change of zone. A `TIME` keeps only the time of day,
    /// and a `DATE` only the day. This is the inverse of [`Self::from_stored`].
    pub fn into_stored(self, to: &DataType) -> Result<ArrayRef> {
        match *to {
            DataType::Timestamp(unit, _) => timestamp_column(self.in_unit(unit), to),
            DataType::Time32(unit) | DataType::Time64(unit) => {
                let ticks_per_day = SECONDS_PER_DAY * ticks_per_second(self.unit);
                let values = self.values.unary::<_, Int64Type>(|ticks| ticks.rem_euclid(ticks_per_day));
                let since_midnight = Self { values, unit: self.unit }.in_unit(unit);
                let raw_type =
                    if matches!(to, DataType::Time32(_)) { DataType::Int32 } else { DataType::Int64 };
                Ok(cast(&cast(&since_midnight, &raw_type)?, to)?)
            }
            _ => {
                let to_days = |second: i64| second.div_euclid(SECONDS_PER_DAY).try_into().ok();
                Ok(Arc::new(self.in_unit(TimeUnit::Second).unary_opt::<_, Date32Type>(to_days)))
            }
        }
    }
}

/// The date and time at `ticks` from the epoch, if the calendar reaches that far.
pub(super) fn ticks_to_datetime(ticks: i64, unit: TimeUnit) -> Option<NaiveDateTime> {
    let per_second = ticks_per_second(unit);
    let nanos = ticks.rem_euclid(per_second) * nanos_per_tick(unit);
    DateTime::from_timestamp(ticks.div_euclid(per_second), nanos as u32).map(|time| time.naive_utc())
}

/// The ticks from the epoch to `time`, rounded down, if an `i64` holds them.
pub(super) fn datetime_to_ticks(time: NaiveDateTime, unit: TimeUnit) -> Option<i64> {
    let time = time.and_utc();
    let fraction = i64::from(time.timestamp_subsec_nanos()) / nanos_per_tick(unit);
    time.timestamp().checked_mul(ticks_per_second(unit))?.checked_add(fraction)
}

/// Adds a signed number of months. The day of the month stops at the month's end.
pub(super) fn add_months(time: NaiveDateTime, months: i64) -> Option<NaiveDateTime> {
    let count = Months::new(months.unsigned_abs().try_into().ok()?);
    if months < 0 { time.checked_sub_months(count) } else { time.checked_add_months(count) }
}

/// The length of an interval's days and time, without its months.
pub(super) fn day_time_nanos(interval: IntervalMonthDayNano) -> i128 {
    i128::from(interval.days) * i128::from(NANOS_PER_DAY) + i128::from(interval.nanoseconds)
}
