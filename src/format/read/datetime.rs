//! Reads dates, times and timestamps from text.

use arrow::array::timezone::Tz;
use arrow::datatypes::TimeUnit;
use chrono::{DateTime, NaiveDate, NaiveDateTime, Offset, TimeZone};

use super::column::Misfit;
use super::number::digits;
use crate::time::nanos_per_tick;

const DAY: i64 = 86_400;
/// The Gregorian calendar repeats itself every 400 years.
const DAYS_IN_400_YEARS: i64 = 146_097;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Which comes first in a date such as `03/04/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    DayFirst,
    MonthFirst,
}

/// A date and time as it was written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    /// From the epoch, on the clock that it was written by.
    pub seconds: i64,
    pub nanos: u32,
    /// Seconds east of UTC.
    pub offset: Option<i64>,
    pub has_time: bool,
    /// The only order in which its day and month can be read.
    pub shows: Option<Order>,
}

impl From<NaiveDateTime> for Stamp {
    fn from(time: NaiveDateTime) -> Self {
        let time = time.and_utc();
        let (seconds, nanos) = (time.timestamp(), time.timestamp_subsec_nanos());
        Self { seconds, nanos, has_time: seconds % DAY != 0 || nanos != 0, ..Self::default() }
    }
}

impl Stamp {
    /// Seconds on the zone's wall clock.
    fn local(&self, zone: Zone) -> Option<i64> {
        self.offset.map_or(Some(self.seconds), |offset| zone.to_local(self.seconds - offset))
    }

    pub fn is_midnight(&self) -> bool {
        self.seconds % DAY == 0 && self.nanos == 0
    }

    pub fn days(&self, zone: Zone) -> Option<i64> {
        Some(self.local(zone)?.div_euclid(DAY))
    }

    /// The value of a `TIMESTAMP_LTZ` if `instant`, else of a `TIMESTAMP`.
    #[inline]
    pub fn ticks(&self, unit: TimeUnit, instant: bool, zone: Zone) -> Option<i64> {
        let seconds = match self.offset {
            Some(offset) if instant => self.seconds - offset,
            None if instant => zone.to_utc(self.seconds)?,
            _ => self.local(zone)?,
        };
        // Each arm divides by a constant, which needs no division.
        let of = |tick: i64| {
            let whole = i128::from(seconds) * i128::from(1_000_000_000 / tick);
            i64::try_from(whole + i128::from(i64::from(self.nanos) / tick)).ok()
        };
        match unit {
            TimeUnit::Millisecond => of(nanos_per_tick(TimeUnit::Millisecond)),
            TimeUnit::Microsecond => of(nanos_per_tick(TimeUnit::Microsecond)),
            other => of(nanos_per_tick(other)),
        }
    }
}

/// The session's time zone. It holds none for UTC.
#[derive(Clone, Copy, Debug)]
pub struct Zone(Option<Tz>);

impl Zone {
    pub fn named(name: &str) -> crate::Result<Self> {
        Ok(Self(if matches!(name, "UTC" | "+00:00") { None } else { Some(name.parse()?) }))
    }

    pub fn is_utc(self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn offset_at(self, utc: i64) -> Option<i64> {
        let Some(zone) = self.0 else { return Some(0) };
        let utc = DateTime::from_timestamp(utc, 0)?.naive_utc();
        Some(zone.offset_from_utc_datetime(&utc).fix().local_minus_utc().into())
    }

    pub fn to_local(self, utc: i64) -> Option<i64> {
        utc.checked_add(self.offset_at(utc)?)
    }

    /// As in Java, a time that a change of clocks skips or repeats takes the offset from before it.
    pub fn to_utc(self, local: i64) -> Option<i64> {
        let before = self.offset_at(local.checked_sub(DAY)?)?;
        let after = self.offset_at(local - before)?;
        let changed = after != before && self.offset_at(local - after)? == after;
        Some(local - if changed { after } else { before })
    }
}

/// The text that is still to be read.
struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    #[inline]
    fn run(&mut self, belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (run, rest) = self.0.split_at(self.0.iter().take_while(|byte| belongs(byte)).count());
        self.0 = rest;
        run
    }

    #[inline]
    fn number(&mut self, least: usize, most: usize) -> Option<i64> {
        let run = self.run(u8::is_ascii_digit);
        digits(run).filter(|_| (least..=most).contains(&run.len()))
    }

    #[inline]
    fn eat(&mut self, any: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| any.contains(first))?;
        self.0 = rest;
        Some(*first)
    }

    fn word(&mut self, word: &[u8]) -> bool {
        let found = self.0.split_at_checked(word.len()).filter(|(head, _)| head.eq_ignore_ascii_case(word));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn month_name(&mut self) -> Option<i64> {
        let word = self.run(u8::is_ascii_alphabetic);
        let is =
            |name: &&str| [&name[..3], name].iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()));
        Some(MONTHS.iter().position(is)? as i64 + 1)
    }

    /// Days from the epoch of what follows the sign in `+10000-01-01`, as ISO 8601 writes years beyond 0 to 9999.
    fn expanded_date(&mut self, negative: bool) -> Option<i64> {
        let year = self.number(4, 9)?;
        let year = if negative { -year } else { year };
        self.eat(b"-")?;
        let month = self.number(2, 2)?;
        self.eat(b"-")?;
        let day = self.number(2, 2)?;
        let in_cycle = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month as u32, day as u32)?;
        Some(i64::from(in_cycle.to_epoch_days()) + year.div_euclid(400) * DAYS_IN_400_YEARS)
    }

    /// Days from the epoch. The inner `None` is a date that reads both ways.
    #[inline]
    fn date(&mut self, order: Option<Order>, shows: &mut Option<Order>) -> Option<Option<i64>> {
        if let Some(sign) = self.eat(b"+-") {
            return self.expanded_date(sign == b'-').map(Some);
        }
        let first = self.run(u8::is_ascii_digit);
        let (year, month, day) = match (first.len(), self.eat(b"-/. ")) {
            (4, Some(mark @ (b'-' | b'/' | b'.'))) => {
                let month = self.number(1, 2)?;
                self.eat(&[mark])?;
                (digits(first)?, month, self.number(1, 2)?)
            }
            (0, None) => {
                let month = self.month_name()?;
                self.eat(b" ")?;
                let day = self.number(1, 2)?;
                self.eat(b",");
                self.eat(b" ")?;
                (self.number(4, 4)?, month, day)
            }
            (1 | 2, Some(mark)) if self.0.first()?.is_ascii_alphabetic() => {
                let month = self.month_name()?;
                self.eat(&[mark])?;
                (self.number(4, 4)?, month, digits(first)?)
            }
            (1 | 2, Some(mark @ (b'-' | b'/' | b'.'))) => {
                let (first, second) = (digits(first)?, self.number(1, 2)?);
                self.eat(&[mark])?;
                let year = self.number(4, 4)?;
                if mark != b'.' && (first > 12) != (second > 12) {
                    *shows = Some(if first > 12 { Order::DayFirst } else { Order::MonthFirst });
                }
                match if mark == b'.' { Some(Order::DayFirst) } else { order.or(*shows) } {
                    Some(Order::MonthFirst) => (year, first, second),
                    None if first != second && first <= 12 && first.min(second) > 0 => return Some(None),
                    _ => (year, second, first),
                }
            }
            _ => return None,
        };
        Some(Some(NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?.to_epoch_days().into()))
    }

    /// Seconds from midnight, and nanoseconds.
    #[inline]
    fn clock(&mut self) -> Option<(i64, u32)> {
        let mut hour = self.number(1, 2)?;
        self.eat(b":")?;
        let minute = self.number(2, 2)?;
        let (mut second, mut nanos) = (0, 0);
        if self.eat(b":").is_some() {
            second = self.number(2, 2)?;
            if self.eat(b".,").is_some() {
                let fraction = self.run(u8::is_ascii_digit);
                let fraction = &fraction[..fraction.len().min(9)];
                nanos = digits(fraction)? as u32 * 10u32.pow(9 - fraction.len() as u32);
            }
        }
        if !self.0.is_empty() {
            self.eat(b" ");
            let afternoon = self.word(b"pm");
            if afternoon || self.word(b"am") {
                hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * i64::from(afternoon))?;
            }
        }
        (hour < 24 && minute < 60 && second < 60).then_some((hour * 3600 + minute * 60 + second, nanos))
    }

    fn offset(&mut self) -> Option<i64> {
        self.eat(b" ");
        if self.word(b"z") || self.word(b"utc") || self.word(b"gmt") {
            return Some(0);
        }
        let sign = if self.eat(b"+-")? == b'-' { -1 } else { 1 };
        let run = self.run(u8::is_ascii_digit);
        let (hours, minutes) = match run.len() {
            4 => (digits(&run[..2])?, digits(&run[2..])?),
            2 if self.eat(b":").is_some() => (digits(run)?, self.number(2, 2)?),
            2 => (digits(run)?, 0),
            _ => return None,
        };
        (hours <= 18 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60))
    }
}

/// A date with an optional time of day and offset.
#[inline]
pub fn stamp(text: &[u8], order: Option<Order>) -> Result<Stamp, Misfit> {
    usual_stamp(text).map_or_else(|| any_stamp(text, order), Ok)
}

/// One such as `2024-12-25 20:30:00.123`, in which each part has its fixed place.
#[inline]
fn usual_stamp(text: &[u8]) -> Option<Stamp> {
    let (whole, fraction) = text.split_first_chunk::<19>()?;
    if [whole[4], whole[7], whole[13], whole[16]] != *b"--::" || !matches!(whole[10], b' ' | b'T') {
        return None;
    }
    let two = |at: usize| {
        let [tens, ones] = [whole[at], whole[at + 1]].map(|byte| u32::from(byte.wrapping_sub(b'0')));
        (tens < 10 && ones < 10).then_some(tens * 10 + ones)
    };
    let nanos = match fraction {
        [] => 0,
        [b'.', places @ ..] if places.len() <= 9 => {
            digits(places)? as u32 * 10_u32.pow(9 - places.len() as u32)
        }
        _ => return None,
    };
    let days = NaiveDate::from_ymd_opt((two(0)? * 100 + two(2)?) as i32, two(5)?, two(8)?)?.to_epoch_days();
    let (hour, minute, second) = (two(11)?, two(14)?, two(17)?);
    let seconds = i64::from(days) * DAY + i64::from(hour * 3600 + minute * 60 + second);
    (hour < 24 && minute < 60 && second < 60).then_some(Stamp {
        seconds,
        nanos,
        has_time: true,
        ..Stamp::default()
    })
}

#[inline(never)]
fn any_stamp(text: &[u8], order: Option<Order>) -> Result<Stamp, Misfit> {
    let (mut rest, mut stamp) = (Rest(text), Stamp::default());
    let days = rest.date(order, &mut stamp.shows).ok_or(Misfit::Value)?;
    if rest.eat(b" Tt").is_some() {
        (stamp.seconds, stamp.nanos) = rest.clock().ok_or(Misfit::Value)?;
        stamp.has_time = true;
        if !rest.0.is_empty() {
            stamp.offset = Some(rest.offset().ok_or(Misfit::Value)?);
        }
    }
    if !rest.0.is_empty() {
        return Err(Misfit::Value);
    }
    stamp.seconds += days.ok_or(Misfit::DayOrMonth)? * DAY;
    Ok(stamp)
}

/// A time of day, in nanoseconds from midnight.
pub fn time(text: &[u8]) -> Option<i64> {
    let mut rest = Rest(text);
    let (seconds, nanos) = rest.clock()?;
    rest.0.is_empty().then_some(seconds * 1_000_000_000 + i64::from(nanos))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, zone: &str, instant: bool) -> Option<String> {
        let stamp = stamp(text.as_bytes(), None).ok()?;
        let ticks = stamp.ticks(TimeUnit::Millisecond, instant, Zone::named(zone).unwrap())?;
        Some(DateTime::from_timestamp_millis(ticks)?.naive_utc().to_string())
    }

    #[test]
    fn spellings_of_one_time_agree() {
        for text in [
            "2024-12-25T20:30",
            "2024/12/25 20:30:00.0",
            "25.12.2024 20:30",
            "12/25/2024 8:30 PM",
            "25 Dec 2024 20:30 UTC",
            "December 25, 2024 20:30",
            "2024-12-25 15:00:00-0530",
        ] {
            assert_eq!(read(text, "UTC", false).as_deref(), Some("2024-12-25 20:30:00"), "{text}");
        }
        for text in ["2023-02-29", "2024-12-25 24:00", "2024-12-25x", "1/2/24", "03/04/2024", "13/13/2024"] {
            assert_eq!(read(text, "UTC", false), None, "{text}");
        }
    }

    #[test]
    fn the_usual_spelling_reads_as_any_other() {
        let (text, mut read) = (b"2024-02-29 19:50:08.1234567891", 0);
        for (length, at) in (19..=text.len()).flat_map(|length| (0..length).map(move |at| (length, at))) {
            for byte in b"0369:/ T.-" {
                let mut text = text[..length].to_vec();
                text[at] = *byte;
                let Some(usual) = usual_stamp(&text) else { continue };
                assert_eq!(format!("{:?}", Some(usual)), format!("{:?}", any_stamp(&text, None).ok()));
                read += 1;
            }
        }
        assert!(read > 500);
    }

    #[test]
    fn clock_changes_follow_java() {
        let utc = |text| read(text, "Europe/Oslo", true).unwrap();
        assert_eq!(utc("2024-03-31 02:30"), "2024-03-31 01:30:00");
        assert_eq!(utc("2024-03-31 03:30"), "2024-03-31 01:30:00");
        assert_eq!(utc("2024-10-27 02:30"), "2024-10-27 00:30:00");
        assert_eq!(utc("2024-10-27 03:30"), "2024-10-27 02:30:00");
        assert_eq!(read("2024-07-01T10:00Z", "Europe/Oslo", false).unwrap(), "2024-07-01 12:00:00");
    }
}
