//! Writes dates, times and timestamps, for any value that their columns can hold.

use arrow::array::timezone::Tz;
use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeZone};

use crate::time::nanos_per_tick;

const DAY: i64 = 86_400;
/// The Gregorian calendar repeats itself every 400 years.
const DAYS_IN_400_YEARS: i64 = 146_097;

/// How values are spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// For people: `2024-01-01 00:00:10.5`, and instants in their column's zone.
    Shown,
    /// The same, but instants are in UTC with a `Z`, as a local time can stand for two instants.
    Sql,
    /// As `Sql`, with a `T`.
    Iso,
    /// As Java's `toString`, which Flink's `print` connector uses.
    Java,
}

fn two_digits(number: u32) -> [u8; 2] {
    [b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

pub fn date(days: i64, out: &mut Vec<u8>) {
    let day = NaiveDate::from_epoch_days(days.rem_euclid(DAYS_IN_400_YEARS) as i32).unwrap_or_default();
    let year = i64::from(day.year()) + days.div_euclid(DAYS_IN_400_YEARS) * 400;
    if let 0..=9999 = year {
        out.extend_from_slice([two_digits(year as u32 / 100), two_digits(year as u32)].as_flattened());
    } else {
        out.extend_from_slice(format!("{year:+05}").as_bytes());
    }
    let ([m0, m1], [d0, d1]) = (two_digits(day.month()), two_digits(day.day()));
    out.extend_from_slice(&[b'-', m0, m1, b'-', d0, d1]);
}

/// Whole seconds, and the nanoseconds after them.
fn split(ticks: i64, unit: TimeUnit) -> (i64, u32) {
    let per_second = 1_000_000_000 / nanos_per_tick(unit);
    (ticks.div_euclid(per_second), (ticks.rem_euclid(per_second) * nanos_per_tick(unit)) as u32)
}

fn clock(seconds: i64, nanos: u32, notation: Notation, out: &mut Vec<u8>) {
    let seconds = seconds.rem_euclid(DAY) as u32;
    let [[h0, h1], [m0, m1], [s0, s1]] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(two_digits);
    out.extend_from_slice(&[h0, h1, b':', m0, m1, b':', s0, s1]);
    if nanos > 0 {
        let mut buffer = itoa::Buffer::new();
        let digits = &buffer.format(1_000_000_000 + nanos).as_bytes()[1..];
        let needed = digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
        out.push(b'.');
        out.extend_from_slice(
            &digits[..if notation == Notation::Java { needed.next_multiple_of(3) } else { needed }],
        );
    }
}

/// A time of day that is in no zone. Java leaves out its seconds when they are zero.
fn local_clock(seconds: i64, nanos: u32, notation: Notation, out: &mut Vec<u8>) {
    clock(seconds, nanos, notation, out);
    if notation == Notation::Java && nanos == 0 && seconds % 60 == 0 {
        out.truncate(out.len() - 3);
    }
}

pub fn time(ticks: i64, unit: TimeUnit, notation: Notation, out: &mut Vec<u8>) {
    let (seconds, nanos) = split(ticks, unit);
    local_clock(seconds, nanos, notation, out);
}

pub fn timestamp(ticks: i64, unit: TimeUnit, zone: Option<Tz>, notation: Notation, out: &mut Vec<u8>) {
    let (mut seconds, nanos) = split(ticks, unit);
    if notation == Notation::Shown
        && let Some(zone) = zone
        && let Some(instant) = DateTime::from_timestamp(seconds, 0)
    {
        seconds += i64::from(zone.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc());
    }
    date(seconds.div_euclid(DAY), out);
    out.push(if matches!(notation, Notation::Shown | Notation::Sql) { b' ' } else { b'T' });
    if zone.is_some() && notation != Notation::Shown {
        clock(seconds, nanos, notation, out);
        out.push(b'Z');
    } else {
        local_clock(seconds, nanos, notation, out);
    }
}
