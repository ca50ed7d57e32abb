//! Parses a date and time by the items of a Java date pattern.

use std::ops::RangeInclusive;

use chrono::{Datelike, NaiveDate, NaiveTime, TimeDelta};

use super::syntax::PatternDialect::{self, DateTimeFormatter, SimpleDateFormat, TextFile};
use super::syntax::{PatternField, PatternItem, WEEKDAY_NAMES};
use crate::time::SECONDS_PER_HOUR;
use crate::time::parse::{MONTH_NAMES, OffsetDateTime, take_utc_offset};

/// A two-digit year in `SimpleDateFormat` lies in the hundred years from this one. Java takes the century from the
/// clock, but a fixed rule keeps results reproducible.
const FIRST_TWO_DIGIT_YEAR: u32 = 1950;

/// The abbreviations that the letter `z` reads, with their hours east of UTC.
const ZONE_ABBREVIATIONS: [(&str, i32); 16] = [
    ("PST", -8),
    ("PDT", -7),
    ("MST", -7),
    ("MDT", -6),
    ("CST", -6),
    ("CDT", -5),
    ("EST", -5),
    ("EDT", -4),
    ("WET", 0),
    ("WEST", 1),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("JST", 9),
    ("KST", 9),
];

/// Parses the date and time as they are written in `text`, and its offset if it has one.
pub(super) fn parse_items(
    items: &[PatternItem],
    dialect: PatternDialect,
    text: &str,
) -> Option<OffsetDateTime> {
    let mut fields = ParsedFields::default();
    let rest = fields.parse(items, dialect, text)?;
    let has_matched = match dialect {
        SimpleDateFormat => rest.len() < text.len(),
        DateTimeFormatter | TextFile => rest.is_empty(),
    };
    if !has_matched {
        return None;
    }
    let midnight = fields.date(dialect)?.and_time(NaiveTime::MIN);
    let local = midnight.checked_add_signed(fields.time_of_day(dialect)?)?;
    Some(OffsetDateTime { local, offset: fields.offset })
}

/// The values of the fields that have been parsed so far.
#[derive(Clone, Copy, Default)]
struct ParsedFields {
    year: Option<u32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    /// Monday is 0.
    weekday: Option<u32>,
    hour_of_day: Option<u32>,
    hour_of_half_day: u32,
    is_afternoon: Option<bool>,
    minute: u32,
    second: u32,
    nanos: u32,
    /// Seconds east of UTC.
    offset: Option<i32>,
}

impl ParsedFields {
    /// Matches `items` against the start of `text`, and returns the rest of it.
    fn parse<'a>(
        &mut self,
        items: &[PatternItem],
        dialect: PatternDialect,
        mut text: &'a str,
    ) -> Option<&'a str> {
        for (position, item) in items.iter().enumerate() {
            match item {
                PatternItem::Literal(literal) => text = text.strip_prefix(literal.as_str())?,
                PatternItem::Optional(items) => {
                    let mut attempt = *self;
                    if let Some(rest) = attempt.parse(items, dialect, text) {
                        *self = attempt;
                        text = rest;
                    }
                }
                PatternItem::Field(field) => {
                    if dialect == SimpleDateFormat {
                        text = text.trim_start_matches([' ', '\t']);
                    }
                    if field.is_numeric() {
                        let digits = take_digits(&mut text, *field, &items[position + 1..], dialect)?;
                        self.set_number(*field, digits, dialect)?;
                    } else {
                        self.parse_name_or_offset(&mut text, *field, dialect)?;
                    }
                }
            }
        }
        Some(text)
    }

    fn parse_name_or_offset(
        &mut self,
        text: &mut &str,
        field: PatternField,
        dialect: PatternDialect,
    ) -> Option<()> {
        let mut take_name = |names: &[&str]| match dialect {
            DateTimeFormatter => take_exact_name(text, names, field.width),
            SimpleDateFormat | TextFile => take_lenient_name(text, names),
        };
        match field.letter {
            'M' | 'L' => self.month = Some(take_name(&MONTH_NAMES)? + 1),
            'G' => *text = text.strip_prefix("Anno Domini").or(text.strip_prefix("AD"))?,
            'z' => self.offset = Some(take_zone(text)?),
            'E' | 'e' | 'c' => self.weekday = Some(take_name(&WEEKDAY_NAMES)?),
            'a' => self.is_afternoon = Some(take_name(&["AM", "PM"])? == 1),
            'Z' if dialect == SimpleDateFormat && take_lenient_name(text, &["GMT", "UTC"]).is_some() => {
                self.offset = Some(if text.starts_with(['+', '-']) { take_utc_offset(text)? } else { 0 });
            }
            _ => self.offset = Some(take_utc_offset(text)?),
        }
        Some(())
    }

    /// Stores the value of a numeric field. Fails if it is out of range, or if the field cannot be parsed at all.
    fn set_number(&mut self, field: PatternField, digits: &str, dialect: PatternDialect) -> Option<()> {
        let is_simple = dialect == SimpleDateFormat;
        let number: u32 = digits.parse().ok()?;
        match field.letter {
            // The day of the week is ignored, since the date implies it.
            'u' if is_simple => {}
            'e' | 'c' | 'W' | 'F' => {}
            'y' | 'Y' if is_simple && field.width <= 2 && digits.len() == 2 => {
                let years_after_first = (number + 100 - FIRST_TWO_DIGIT_YEAR % 100) % 100;
                self.year = Some(FIRST_TWO_DIGIT_YEAR + years_after_first);
            }
            'y' | 'u' | 'Y' if !is_simple && field.width == 2 => self.year = Some(2000 + number),
            'y' | 'u' | 'Y' => self.year = Some(number),
            'M' | 'L' => self.month = Some(number),
            'd' => self.day = Some(number),
            'D' => self.day_of_year = Some(number),
            'H' => self.hour_of_day = Some(number),
            'k' if number <= 24 => self.hour_of_day = Some(number % 24),
            'h' if number == 12 => self.hour_of_half_day = 0,
            'h' | 'K' if is_simple => self.hour_of_half_day = number,
            'h' | 'K' if number <= 12 => self.hour_of_half_day = number % 12,
            'm' => self.minute = number,
            's' => self.second = number,
            'n' => self.nanos = number,
            'A' => {
                self.hour_of_day = Some(number / 3_600_000);
                self.minute = number / 60_000 % 60;
                self.second = number / 1_000 % 60;
                self.nanos = number % 1_000 * 1_000_000;
            }
            'S' => self.nanos = number * 10_u32.pow(9 - digits.len() as u32),
            _ => return None,
        }
        Some(())
    }

    fn date(&self, dialect: PatternDialect) -> Option<NaiveDate> {
        let year = self.year.unwrap_or(1970) as i32;
        let date = match self.day_of_year {
            Some(day) => NaiveDate::from_yo_opt(year, day)?,
            None => NaiveDate::from_ymd_opt(year, self.month.unwrap_or(1), self.day.unwrap_or(1))?,
        };
        let is_complete = self.year.is_some() && self.month.is_some() && self.day.is_some();
        let has_wrong_weekday =
            self.weekday.is_some_and(|weekday| weekday != date.weekday().num_days_from_monday());
        if dialect == DateTimeFormatter && is_complete && has_wrong_weekday {
            return None;
        }
        Some(date)
    }

    /// The time since midnight. Only in `SimpleDateFormat` can it be more than a day.
    fn time_of_day(&self, dialect: PatternDialect) -> Option<TimeDelta> {
        let hour = match (self.hour_of_day, self.is_afternoon, dialect) {
            (None, Some(true), _) => self.hour_of_half_day + 12,
            (None, ..) => self.hour_of_half_day,
            (Some(hour @ ..12), Some(true), TextFile) => hour + 12,
            (Some(hour), Some(is_afternoon), DateTimeFormatter) if is_afternoon != (hour >= 12) => {
                return None;
            }
            (Some(hour), ..) => hour,
        };
        let is_within_day = hour < 24 && self.minute < 60 && self.second < 60;
        let is_end_of_day = hour == 24 && self.minute == 0 && self.second == 0 && self.nanos == 0;
        if !is_within_day && !is_end_of_day && dialect != SimpleDateFormat {
            return None;
        }
        let seconds =
            i64::from(hour) * SECONDS_PER_HOUR + i64::from(self.minute) * 60 + i64::from(self.second);
        TimeDelta::new(seconds, self.nanos)
    }
}

/// Consumes the digits of a numeric field, at most 9. `following` is the rest of the pattern. If that starts with
/// more numeric fields, as in `Hmm`, digits are left for them.
fn take_digits<'a>(
    text: &mut &'a str,
    field: PatternField,
    following: &[PatternItem],
    dialect: PatternDialect,
) -> Option<&'a str> {
    let adjacent_widths = following.iter().map_while(|item| match item {
        PatternItem::Field(next) if next.is_numeric() => Some(next.width),
        _ => None,
    });
    let reserved: usize = adjacent_widths.sum();
    let accepted = accepted_digits(field, reserved > 0, dialect);
    let present = text.bytes().take_while(u8::is_ascii_digit).count();
    if present < *accepted.start() {
        return None;
    }
    let available = if dialect == SimpleDateFormat { present } else { present.saturating_sub(reserved) };
    let (digits, rest) = text.split_at(available.clamp(*accepted.start(), *accepted.end()));
    *text = rest;
    Some(digits)
}

/// How many digits a numeric field may have.
fn accepted_digits(
    field: PatternField,
    is_before_number: bool,
    dialect: PatternDialect,
) -> RangeInclusive<usize> {
    let width = field.width;
    match (dialect, field.letter) {
        (SimpleDateFormat, _) if is_before_number => 1..=width,
        (SimpleDateFormat, _) => 1..=9,
        (TextFile, 'S') => 1..=width,
        (_, 'S') => width..=width,
        (_, 'y' | 'u' | 'Y') if width != 2 => width..=width.max(4),
        (_, 'A' | 'n') => width..=9,
        (_, 'D') => width..=width.max(3),
        _ => width..=width.max(2),
    }
}

/// Consumes the abbreviation of a zone, `GMT` or `UTC` with an optional offset, or an offset alone. It returns the
/// seconds east of UTC.
fn take_zone(text: &mut &str) -> Option<i32> {
    for (abbreviation, hours) in ZONE_ABBREVIATIONS {
        if let Some(rest) = text.strip_prefix(abbreviation) {
            *text = rest;
            return Some(hours * SECONDS_PER_HOUR as i32);
        }
    }
    if take_lenient_name(text, &["GMT", "UTC"]).is_some() && !text.starts_with(['+', '-']) {
        return Some(0);
    }
    take_utc_offset(text)
}

fn short_name(name: &str) -> &str {
    &name[..name.len().min(3)]
}

/// Consumes one of `names` exactly as `width` pattern letters format it, and returns its index.
fn take_exact_name(text: &mut &str, names: &[&str], width: usize) -> Option<u32> {
    for (index, name) in (0..).zip(names) {
        let spelling = if width >= 4 { name } else { short_name(name) };
        if let Some(rest) = text.strip_prefix(spelling) {
            *text = rest;
            return Some(index);
        }
    }
    None
}

/// Consumes one of `names`, in full or short and in any case, and returns its index.
fn take_lenient_name(text: &mut &str, names: &[&str]) -> Option<u32> {
    for (index, name) in (0..).zip(names) {
        for spelling in [name, short_name(name)] {
            if let Some((start, rest)) = text.split_at_checked(spelling.len())
                && start.eq_ignore_ascii_case(spelling)
            {
                *text = rest;
                return Some(index);
            }
        }
    }
    None
}
