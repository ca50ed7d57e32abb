//! The dates and times that `CAST` and the SQL functions accept in a string, by Flink's rules.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

use super::scanner::{DateTimeScanner, MAX_FRACTION_DIGITS, fraction_nanos, offset_seconds, seconds_of_day};

/// A date and time as it was written, and the offset that was written with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetDateTime {
    pub local: NaiveDateTime,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

/// A time of day as it was written, and the offset that was written with it.
struct OffsetTime {
    /// At most a whole day.
    since_midnight: TimeDelta,
    /// Seconds east of UTC.
    offset: Option<i32>,
}

/// Parses a date with an optional time of day and offset. The month and day may be left out.
pub fn parse_cast_timestamp(text: &str) -> Option<OffsetDateTime> {
    let mut scanner = DateTimeScanner::new(text.as_bytes());
    let midnight = take_date(&mut scanner, 4)?.and_time(NaiveTime::MIN);
    if scanner.is_at_end() {
        return Some(OffsetDateTime { local: midnight, offset: None });
    }
    scanner.take_one_of(b" T")?;
    let time = take_time_to_end(&mut scanner)?;
    Some(OffsetDateTime { local: midnight + time.since_midnight, offset: time.offset })
}

/// Parses a time of day, up to `24:00:00`, as the time since midnight. An offset is accepted and ignored.
pub fn parse_cast_time(text: &str) -> Option<TimeDelta> {
    Some(take_time_to_end(&mut DateTimeScanner::new(text.as_bytes()))?.since_midnight)
}

/// Parses the date before the first space, whatever follows it. The year may be short, and the month and day may be
/// left out.
pub fn parse_sql_date(text: &str) -> Option<NaiveDate> {
    let mut scanner = DateTimeScanner::new(text.as_bytes());
    let date = take_date(&mut scanner, 1)?;
    if matches!(scanner.rest(), [] | [b' ', ..]) { Some(date) } else { None }
}

/// Parses SQL's own spelling: a whole date, and optionally a space and a time with its seconds. It has no `T` and
/// no offset.
pub fn parse_sql_timestamp(text: &str) -> Option<NaiveDateTime> {
    let separators = || text.bytes().filter(|byte| !byte.is_ascii_digit());
    let has_sql_separators =
        ["--", "-- ::", "-- ::."].iter().any(|expected| separators().eq(expected.bytes()));
    if !has_sql_separators {
        return None;
    }
    Some(parse_cast_timestamp(text)?.local)
}

/// Removes `Z`, `+01`, `+0100` or `+01:00` from the front of `text`, and returns it in seconds east of UTC.
pub fn take_utc_offset(text: &mut &str) -> Option<i32> {
    let mut scanner = DateTimeScanner::new(text.as_bytes());
    let offset = take_offset(&mut scanner)?;
    *text = &text[text.len() - scanner.rest().len()..];
    Some(offset)
}

fn take_date(scanner: &mut DateTimeScanner, min_year_digits: usize) -> Option<NaiveDate> {
    let year = scanner.take_number(min_year_digits..=4)?;
    let month = take_optional_field(scanner, b'-', 1)?;
    let day = take_optional_field(scanner, b'-', 1)?;
    NaiveDate::from_ymd_opt(year as i32, month, day)
}

/// Consumes a time of day and an optional offset, which must be all the rest of the input.
fn take_time_to_end(scanner: &mut DateTimeScanner) -> Option<OffsetTime> {
    let hour = scanner.take_number(1..=2)?;
    let minute = take_optional_field(scanner, b':', 0)?;
    let second = take_optional_field(scanner, b':', 0)?;
    let mut nanos = 0;
    if scanner.take_one_of(b".").is_some() {
        nanos = fraction_nanos(scanner.take_digits(MAX_FRACTION_DIGITS));
    }
    scanner.take_while(u8::is_ascii_whitespace);
    let offset = if scanner.is_at_end() { None } else { Some(take_offset(scanner)?) };
    let since_midnight = TimeDelta::new(seconds_of_day(hour, minute, second)?, nanos)?;
    if !scanner.is_at_end() || since_midnight > TimeDelta::days(1) {
        return None;
    }
    Some(OffsetTime { since_midnight, offset })
}

/// Consumes `separator` and a number of one or two digits. If the separator is not next, the field is `default`.
fn take_optional_field(scanner: &mut DateTimeScanner, separator: u8, default: u32) -> Option<u32> {
    match scanner.take_one_of(&[separator]) {
        Some(_) => scanner.take_number(1..=2),
        None => Some(default),
    }
}

fn take_offset(scanner: &mut DateTimeScanner) -> Option<i32> {
    if scanner.take_one_of(b"Z").is_some() {
        return Some(0);
    }
    let sign = scanner.take_sign()?;
    let hours = scanner.take_number(2..=2)?;
    scanner.take_one_of(b":");
    let minutes = scanner.take_number(0..=2)?;
    offset_seconds(sign, hours, minutes)
}
