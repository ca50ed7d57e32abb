//! Moves between instants, the wall clock of a zone, and the calendar.

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use chrono::{DateTime, NaiveDateTime, Offset, TimeZone};

use crate::time::{nanos_per_tick, timestamp_column};
use crate::{Error, Result};

pub(super) const DAY: i64 = 86_400;
pub(super) const NANOS: i64 = 1_000_000_000;

pub(super) fn per_second(unit: TimeUnit) -> i64 {
    NANOS / nanos_per_tick(unit)
}

/// Java's three-letter zone IDs that the time zone database lacks.
const SHORT_ZONE_IDS: [(&str, &str); 25] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// Spells an offset such as `GMT+8`, `UTC-5:30` or `+0530` as Arrow reads it.
fn fixed_offset(name: &str) -> Option<String> {
    let signed = name.strip_prefix("GMT").or(name.strip_prefix("UTC")).unwrap_or(name);
    let digits = signed.strip_prefix(['+', '-'])?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
        None => (digits, "00"),
    };
    (!hours.is_empty()).then(|| format!("{}{hours:0>2}:{minutes}", &signed[..1]))
}

/// A time zone that remembers its last offset, since neighbouring rows are close in time.
pub(super) struct Zone {
    /// None for UTC.
    rules: Option<Tz>,
    /// An hour from the epoch, and the offset that holds all through it.
    steady: (i64, i64),
}

impl Zone {
    pub const UTC: Self = Self { rules: None, steady: (i64::MIN, 0) };

    pub fn new(name: &str) -> Result<Self> {
        if matches!(name, "UTC" | "GMT" | "Z" | "Etc/UTC" | "+00:00") {
            return Ok(Self::UTC);
        }
        let known_as = match SHORT_ZONE_IDS.iter().find(|(id, _)| *id == name) {
            Some((_, region)) => (*region).to_owned(),
            None => fixed_offset(name).unwrap_or_else(|| name.to_owned()),
        };
        let rules = known_as.parse().map_err(|_| {
            Error::invalid(format!("unknown time zone '{name}'"))
                .help("write a region such as 'Europe/Berlin', or an offset such as 'GMT+08:00'")
        })?;
        Ok(Self { rules: Some(rules), ..Self::UTC })
    }

    /// The zone whose wall clock a value of this type shows.
    pub fn of(data_type: &DataType, session: &str) -> Result<Self> {
        if matches!(data_type, DataType::Timestamp(_, Some(_))) { Self::new(session) } else { Ok(Self::UTC) }
    }

    /// The length in nanoseconds of the periods of the wall clock within which the offset never changes.
    pub fn steady_for(&self) -> i64 {
        if self.rules.is_none() { DAY * NANOS } else { 60 * NANOS }
    }

    /// Seconds east of UTC at an instant.
    pub fn offset_at(&mut self, second: i64) -> i64 {
        let Some(rules) = &self.rules else { return 0 };
        let hour = second.div_euclid(3_600);
        if hour == self.steady.0 {
            return self.steady.1;
        }
        let at = |second| {
            let time = DateTime::from_timestamp(second, 0).unwrap_or_default().naive_utc();
            i64::from(rules.offset_from_utc_datetime(&time).fix().local_minus_utc())
        };
        let start = hour.saturating_mul(3_600);
        let offset = at(start);
        if offset != at(start.saturating_add(3_599)) {
            return at(second);
        }
        self.steady = (hour, offset);
        offset
    }

    /// The offset of a wall-clock time. One that occurs twice, or never, takes the offset from before the change.
    pub fn offset_of_local(&mut self, second: i64) -> i64 {
        let before = self.offset_at(second.saturating_sub(DAY));
        let after = self.offset_at(second.saturating_sub(before));
        if after != before && self.offset_at(second.saturating_sub(after)) == after { after } else { before }
    }

    /// As [`Self::offset_of_local`], but a time that occurs twice is the second one, as in Java's `Calendar`.
    pub fn later_offset_of_local(&mut self, second: i64) -> i64 {
        let after = self.offset_at(second.saturating_add(DAY));
        if self.offset_at(second.saturating_sub(after)) == after {
            after
        } else {
            self.offset_of_local(second)
        }
    }
}

/// Times as counts of one unit from the epoch, or from midnight.
pub(super) struct Ticks {
    pub values: Int64Array,
    pub unit: TimeUnit,
}

impl Ticks {
    /// The stored values of a timestamp, date or time column.
    pub fn of(column: &dyn Array) -> Result<Self> {
        let (values, unit) = match *column.data_type() {
            DataType::Date32 => {
                (column.as_primitive::<Date32Type>().unary(|days| i64::from(days) * DAY), TimeUnit::Second)
            }
            DataType::Time32(unit) => {
                (cast(&cast(column, &DataType::Int32)?, &DataType::Int64)?.as_primitive().clone(), unit)
            }
            DataType::Timestamp(unit, _) | DataType::Time64(unit) => {
                (cast(column, &DataType::Int64)?.as_primitive().clone(), unit)
            }
            ref other => return Err(Error::internal(format!("a column of {other} was taken for a time"))),
        };
        Ok(Self { values, unit })
    }

    /// What the session's wall clock shows for each value.
    pub fn local(column: &dyn Array, session: &str) -> Result<Self> {
        Ok(Self::of(column)?.moved(Zone::of(column.data_type(), session)?, Zone::offset_at))
    }

    fn moved(self, mut zone: Zone, mut by: impl FnMut(&mut Zone, i64) -> i64) -> Self {
        if zone.rules.is_none() {
            return self;
        }
        let per_second = per_second(self.unit);
        let values = self.values.values().iter();
        let values = values
            .map(|ticks| ticks.saturating_add(by(&mut zone, ticks.div_euclid(per_second)) * per_second));
        Self { values: Int64Array::new(values.collect(), self.values.nulls().cloned()), unit: self.unit }
    }

    /// Rounded down. A value that a finer unit cannot hold becomes null.
    pub fn in_unit(&self, unit: TimeUnit) -> Int64Array {
        // Constant divisors compile to multiplications.
        match nanos_per_tick(unit) / nanos_per_tick(self.unit) {
            0 => {
                let factor = nanos_per_tick(self.unit) / nanos_per_tick(unit);
                self.values.unary_opt(|ticks| ticks.checked_mul(factor))
            }
            1 => self.values.clone(),
            1_000 => self.values.unary(|ticks| ticks.div_euclid(1_000)),
            1_000_000 => self.values.unary(|ticks| ticks.div_euclid(1_000_000)),
            _ => self.values.unary(|ticks| ticks.div_euclid(NANOS)),
        }
    }

    /// Wall-clock times as a column of a timestamp, date or time type.
    pub fn into_column(self, to: &DataType, session: &str) -> Result<ArrayRef> {
        self.moved(Zone::of(to, session)?, |zone, second| -zone.offset_of_local(second)).into_stored(to)
    }

    /// The reverse of [`Self::of`].
    pub fn into_stored(self, to: &DataType) -> Result<ArrayRef> {
        match *to {
            DataType::Timestamp(unit, _) => timestamp_column(self.in_unit(unit), to),
            DataType::Time32(unit) | DataType::Time64(unit) => {
                let day = DAY * per_second(self.unit);
                let values = self.values.unary::<_, Int64Type>(|ticks| ticks.rem_euclid(day));
                let stored =
                    if matches!(to, DataType::Time32(_)) { DataType::Int32 } else { DataType::Int64 };
                Ok(cast(&cast(&Self { values, ..self }.in_unit(unit), &stored)?, to)?)
            }
            _ => Ok(std::sync::Arc::new(
                self.in_unit(TimeUnit::Second)
                    .unary_opt::<_, Date32Type>(|second| second.div_euclid(DAY).try_into().ok()),
            )),
        }
    }
}

pub(super) fn date_time(ticks: i64, unit: TimeUnit) -> Option<NaiveDateTime> {
    let per_second = per_second(unit);
    let nanos = ticks.rem_euclid(per_second) * nanos_per_tick(unit);
    DateTime::from_timestamp(ticks.div_euclid(per_second), nanos as u32).map(|time| time.naive_utc())
}

pub(super) fn ticks_at(time: NaiveDateTime, unit: TimeUnit) -> Option<i64> {
    let time = time.and_utc();
    time.timestamp()
        .checked_mul(per_second(unit))?
        .checked_add(i64::from(time.timestamp_subsec_nanos()) / nanos_per_tick(unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_or_repeated_time_takes_the_earlier_offset() {
        let mut berlin = Zone::new("Europe/Berlin").unwrap();
        for (time, hours) in [
            ("2024-03-31T01:59:00", 1),
            ("2024-03-31T02:30:00", 1),
            ("2024-03-31T03:00:00", 2),
            ("2024-10-27T02:30:00", 2),
            ("2024-10-27T03:00:00", 1),
        ] {
            let second = ticks_at(time.parse().unwrap(), TimeUnit::Second).unwrap();
            assert_eq!(berlin.offset_of_local(second), hours * 3_600, "{time}");
        }
    }
}
