//! Reads a date and time from text, by a compiled pattern.

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

use super::{DAYS, Dialect, Item, MONTHS};

/// `SimpleDateFormat` takes the century of a two-digit year from the clock. A fixed rule gives one answer.
const FIRST_TWO_DIGIT_YEAR: u32 = 1950;

/// The time as it is written, and its offset in seconds east of UTC if the text has one.
pub(super) fn read(items: &[Item], dialect: Dialect, text: &str) -> Option<(NaiveDateTime, Option<i32>)> {
    let mut fields = Fields::default();
    let rest = fields.read(items, dialect, text)?;
    let ends_well =
        if dialect == Dialect::SimpleDateFormat { rest.len() < text.len() } else { rest.is_empty() };
    if !ends_well {
        return None;
    }
    let midnight = fields.date(dialect)?.and_time(NaiveTime::MIN);
    Some((midnight.checked_add_signed(fields.time_of_day(dialect)?)?, fields.offset))
}

/// What the text has said so far.
#[derive(Clone, Copy, Default)]
struct Fields {
    year: Option<u32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    /// Monday is 0.
    weekday: Option<u32>,
    hour_of_day: Option<u32>,
    hour_of_half_day: u32,
    afternoon: Option<bool>,
    minute: u32,
    second: u32,
    nano: u32,
    offset: Option<i32>,
}

impl Fields {
    /// Gives the text that is left after the items.
    fn read<'a>(&mut self, items: &[Item], dialect: Dialect, mut text: &'a str) -> Option<&'a str> {
        for (position, item) in items.iter().enumerate() {
            match *item {
                Item::Text(ref expected) => text = text.strip_prefix(expected.as_str())?,
                Item::Optional(ref items) => {
                    let mut attempt = *self;
                    if let Some(rest) = attempt.read(items, dialect, text) {
                        *self = attempt;
                        text = rest;
                    }
                }
                Item::Field(letter, count) => {
                    if dialect == Dialect::SimpleDateFormat {
                        text = text.trim_start_matches([' ', '\t']);
                    }
                    if is_number(letter, count) {
                        let digits = take_digits(&mut text, letter, count, &items[position + 1..], dialect)?;
                        self.set_number(letter, count, digits, dialect)?;
                    } else {
                        self.read_word(&mut text, letter, count, dialect)?;
                    }
                }
            }
        }
        Some(text)
    }

    /// Reads a name or an offset.
    fn read_word(&mut self, text: &mut &str, letter: char, count: usize, dialect: Dialect) -> Option<()> {
        let mut name = |names: &[&str]| match dialect {
            Dialect::DateTimeFormatter => take_exact_name(text, names, count),
            Dialect::SimpleDateFormat | Dialect::TextFile => take_name(text, names),
        };
        match letter {
            'M' | 'L' => self.month = Some(name(&MONTHS)? + 1),
            'E' => self.weekday = Some(name(&DAYS)?),
            'a' => self.afternoon = Some(name(&["AM", "PM"])? == 1),
            'Z' if dialect == Dialect::SimpleDateFormat && take_name(text, &["GMT", "UTC"]).is_some() => {
                self.offset = Some(if text.starts_with(['+', '-']) { take_offset(text)? } else { 0 });
            }
            _ => self.offset = Some(take_offset(text)?),
        }
        Some(())
    }

    fn set_number(&mut self, letter: char, count: usize, digits: &str, dialect: Dialect) -> Option<()> {
        let is_simple = dialect == Dialect::SimpleDateFormat;
        let number: u32 = digits.parse().ok()?;
        match letter {
            // The date says which day of the week it is.
            'u' if is_simple => {}
            'y' | 'Y' if is_simple && count <= 2 && digits.len() == 2 => {
                self.year = Some(FIRST_TWO_DIGIT_YEAR + (number + 100 - FIRST_TWO_DIGIT_YEAR % 100) % 100);
            }
            'y' | 'u' | 'Y' if !is_simple && count == 2 => self.year = Some(2000 + number),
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
            'S' => self.nano = number * 10_u32.pow(9 - digits.len() as u32),
            _ => return None,
        }
        Some(())
    }

    fn date(&self, dialect: Dialect) -> Option<NaiveDate> {
        let year = self.year.unwrap_or(1970) as i32;
        let date = match self.day_of_year {
            Some(day) => NaiveDate::from_yo_opt(year, day)?,
            None => NaiveDate::from_ymd_opt(year, self.month.unwrap_or(1), self.day.unwrap_or(1))?,
        };
        let is_complete = self.year.is_some() && self.month.is_some() && self.day.is_some();
        let disagrees = self.weekday.is_some_and(|weekday| weekday != date.weekday().num_days_from_monday());
        if dialect == Dialect::DateTimeFormatter && is_complete && disagrees {
            return None;
        }
        Some(date)
    }

    fn time_of_day(&self, dialect: Dialect) -> Option<TimeDelta> {
        let hour = match (self.hour_of_day, self.afternoon, dialect) {
            (None, Some(true), _) => self.hour_of_half_day + 12,
            (None, ..) => self.hour_of_half_day,
            (Some(hour @ ..12), Some(true), Dialect::TextFile) => hour + 12,
            (Some(hour), Some(afternoon), Dialect::DateTimeFormatter) if afternoon != (hour >= 12) => {
                return None;
            }
            (Some(hour), ..) => hour,
        };
        let is_on_the_clock = hour < 24 && self.minute < 60 && self.second < 60;
        let is_end_of_day = hour == 24 && self.minute == 0 && self.second == 0 && self.nano == 0;
        if !is_on_the_clock && !is_end_of_day && dialect != Dialect::SimpleDateFormat {
            return None;
        }
        let seconds = i64::from(hour) * 3_600 + i64::from(self.minute) * 60 + i64::from(self.second);
        TimeDelta::new(seconds, self.nano)
    }
}

fn is_number(letter: char, count: usize) -> bool {
    !matches!((letter, count), ('M' | 'L', 3..) | ('E' | 'a' | 'X' | 'x' | 'Z', _))
}

/// Takes the digits of a field, at most 9. `following` is the rest of the pattern, which may start with
/// more numbers, as in `Hmm`.
fn take_digits<'a>(
    text: &mut &'a str,
    letter: char,
    count: usize,
    following: &[Item],
    dialect: Dialect,
) -> Option<&'a str> {
    let adjacent_widths = following.iter().map_while(|item| match *item {
        Item::Field(letter, count) if is_number(letter, count) => Some(count),
        _ => None,
    });
    let reserved: usize = adjacent_widths.sum();
    let widths = match (dialect, letter) {
        (Dialect::SimpleDateFormat, _) if reserved > 0 => 1..=count,
        (Dialect::SimpleDateFormat, _) => 1..=9,
        (Dialect::TextFile, 'S') => 1..=count,
        (_, 'S') => count..=count,
        (_, 'y' | 'u' | 'Y') if count != 2 => count..=count.max(4),
        (_, 'D') => count..=count.max(3),
        _ => count..=count.max(2),
    };
    let present = text.bytes().take_while(u8::is_ascii_digit).count();
    if present < *widths.start() {
        return None;
    }
    let available =
        if dialect == Dialect::SimpleDateFormat { present } else { present.saturating_sub(reserved) };
    let (digits, rest) = text.split_at(available.clamp(*widths.start(), *widths.end()));
    *text = rest;
    Some(digits)
}

/// Takes a name as `count` letters of a pattern write it, and gives its position.
fn take_exact_name(text: &mut &str, names: &[&str], count: usize) -> Option<u32> {
    for (position, name) in (0..).zip(names) {
        let spelling = if count >= 4 { name } else { &name[..name.len().min(3)] };
        if let Some(rest) = text.strip_prefix(spelling) {
            *text = rest;
            return Some(position);
        }
    }
    None
}

/// Takes from `least` to `most` digits, where `most` is at most 9.
pub(in crate::function) fn take_number(text: &mut &str, least: usize, most: usize) -> Option<u32> {
    let (digits, rest) = text.split_at(text.bytes().take(most).take_while(u8::is_ascii_digit).count());
    *text = rest;
    (digits.len() >= least)
        .then(|| digits.bytes().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
}

/// Takes a whole name or its first three letters, and gives its position.
fn take_name(text: &mut &str, names: &[&str]) -> Option<u32> {
    (0..).zip(names).find_map(|(position, name)| {
        [name.len(), name.len().min(3)].into_iter().find_map(|length| {
            let (start, rest) = text.split_at_checked(length)?;
            start.eq_ignore_ascii_case(&name[..length]).then(|| {
                *text = rest;
                position
            })
        })
    })
}

/// Takes `Z`, `+01`, `+0100` or `+01:00`, and gives seconds east of UTC.
pub(in crate::function) fn take_offset(text: &mut &str) -> Option<i32> {
    if let Some(rest) = text.strip_prefix('Z') {
        *text = rest;
        return Some(0);
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    *text = text.strip_prefix(['+', '-'])?;
    let hours = take_number(text, 2, 2)?;
    *text = text.strip_prefix(':').unwrap_or(text);
    let minutes = take_number(text, 0, 2)?;
    (hours <= 18 && minutes < 60).then_some(sign * (hours * 3_600 + minutes * 60) as i32)
}
