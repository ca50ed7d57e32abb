//! Writes dates, times and timestamps as text, for any value that their columns can hold.

use arrow::datatypes::TimeUnit;
use chrono::{Datelike, NaiveDate};

use crate::time::{NANOS_PER_SECOND, SECONDS_PER_DAY, TimeZone, nanos_per_tick, ticks_per_second};

/// The Gregorian calendar repeats itself every 400 years.
const DAYS_PER_400_YEARS: i64 = 146_097;

/// The style in which timestamps and floating-point numbers are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// For people: `2024-01-01 00:00:10.5`, with instants in their column's time zone.
    Display,
    /// Like `Display`, but instants are in UTC and end with `Z`, because a local time can stand for two instants.
    Sql,
    /// Like `Sql`, with a `T` between date and time.
    Iso,
    /// As Java's `toString` writes values, and so Flink's `print` connector.
    Java,
}

/// A time as whole seconds and the nanoseconds after them.
#[derive(Clone, Copy)]
struct SecondsAndNanos {
    seconds: i64,
    nanos: u32,
}

impl SecondsAndNanos {
    fn from_ticks(ticks: i64, unit: TimeUnit) -> Self {
        let per_second = ticks_per_second(unit);
        let nanos = ticks.rem_euclid(per_second) * nanos_per_tick(unit);
        Self { seconds: ticks.div_euclid(per_second), nanos: nanos as u32 }
    }
}

/// The last two decimal digits of a number.
fn two_digits(number: u32) -> [u8; 2] {
    [b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

/// Appends the date that is `days` from the epoch. A year outside 0 to 9999 gets a sign, as in ISO 8601.
pub fn write_date(days: i64, out: &mut Vec<u8>) {
    // `chrono` does not reach every year, so it converts the same day in the first 400 years from the epoch.
    let date = NaiveDate::from_epoch_days(days.rem_euclid(DAYS_PER_400_YEARS) as i32).unwrap_or_default();
    let year = i64::from(date.year()) + days.div_euclid(DAYS_PER_400_YEARS) * 400;
    if (0..=9999).contains(&year) {
        out.extend_from_slice([two_digits(year as u32 / 100), two_digits(year as u32)].as_flattened());
    } else {
        out.extend_from_slice(format!("{year:+05}").as_bytes());
    }
    let month = two_digits(date.month());
    let day = two_digits(date.day());
    out.extend_from_slice(&[b'-', month[0], month[1], b'-', day[0], day[1]]);
}

/// Appends `HH:MM:SS` and any fraction. The fraction has no trailing zeros, except that Java writes its digits in threes.
fn write_time_of_day(time: SecondsAndNanos, notation: Notation, out: &mut Vec<u8>) {
    let seconds_of_day = time.seconds.rem_euclid(SECONDS_PER_DAY) as u32;
    let hour = two_digits(seconds_of_day / 3600);
    let minute = two_digits(seconds_of_day / 60 % 60);
    let second = two_digits(seconds_of_day % 60);
    out.extend_from_slice(&[hour[0], hour[1], b':', minute[0], minute[1], b':', second[0], second[1]]);
    if time.nanos == 0 {
        return;
    }
    // Adding a second and dropping its digit pads the fraction to nine digits.
    let mut buffer = itoa::Buffer::new();
    let digits = &buffer.format(NANOS_PER_SECOND as u32 + time.nanos).as_bytes()[1..];
    let significant = digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
    let length = if notation == Notation::Java { significant.next_multiple_of(3) } else { significant };
    out.push(b'.');
    out.extend_from_slice(&digits[..length]);
}

/// Appends a time of day that no `Z` follows. Java leaves out the seconds of such a time when they are zero.
fn write_local_time_of_day(time: SecondsAndNanos, notation: Notation, out: &mut Vec<u8>) {
    write_time_of_day(time, notation, out);
    if notation == Notation::Java && time.nanos == 0 && time.seconds % 60 == 0 {
        out.truncate(out.len() - ":00".len());
    }
}

/// Appends a `TIME`.
pub fn write_time(ticks: i64, unit: TimeUnit, notation: Notation, out: &mut Vec<u8>) {
    write_local_time_of_day(SecondsAndNanos::from_ticks(ticks, unit), notation, out);
}

/// Appends a `TIMESTAMP`, or a `TIMESTAMP_LTZ` if its column has a `zone`.
pub fn write_timestamp(
    ticks: i64,
    unit: TimeUnit,
    zone: Option<TimeZone>,
    notation: Notation,
    out: &mut Vec<u8>,
) {
    let mut time = SecondsAndNanos::from_ticks(ticks, unit);
    if notation == Notation::Display
        && let Some(zone) = zone
        && let Some(local) = zone.to_local(time.seconds)
    {
        time.seconds = local;
    }
    write_date(time.seconds.div_euclid(SECONDS_PER_DAY), out);
    out.push(if matches!(notation, Notation::Display | Notation::Sql) { b' ' } else { b'T' });
    if zone.is_some() && notation != Notation::Display {
        write_time_of_day(time, notation, out);
        out.push(b'Z');
    } else {
        write_local_time_of_day(time, notation, out);
    }
}
