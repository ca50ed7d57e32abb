//! Java's date patterns, such as `yyyy-MM-dd HH:mm:ss`, with English names.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};

use crate::{Error, Result};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const LETTERS: &str = "yuYMLdDHkhKmsSaEQwXxZ";

/// A pattern, compiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatePattern(Vec<Item>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Item {
    Text(String),
    /// A letter, and how often it stands.
    Field(char, usize),
    /// A part in square brackets, which the text may leave out.
    Optional(Vec<Item>),
}

impl DatePattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let invalid = |why: &str| Error::invalid(format!("the date pattern '{pattern}' {why}"));
        let (mut items, mut outer) = (Vec::new(), None);
        let mut rest = pattern.chars().peekable();
        while let Some(next) = rest.next() {
            match next {
                '\'' if rest.next_if_eq(&'\'').is_some() => items.push(Item::Text("'".into())),
                '\'' => {
                    let mut text = String::new();
                    loop {
                        match rest.next().ok_or_else(|| invalid("has an unclosed quote"))? {
                            '\'' if rest.next_if_eq(&'\'').is_none() => break,
                            quoted => text.push(quoted),
                        }
                    }
                    items.push(Item::Text(text));
                }
                '[' if outer.is_none() => outer = Some(std::mem::take(&mut items)),
                '[' => return Err(invalid("has brackets within brackets")),
                ']' => {
                    let before = outer.take().ok_or_else(|| invalid("has a ] without a ["))?;
                    let optional = std::mem::replace(&mut items, before);
                    items.push(Item::Optional(optional));
                }
                letter if LETTERS.contains(letter) => {
                    let count = 1 + std::iter::from_fn(|| rest.next_if_eq(&letter)).count();
                    if count > 9 {
                        return Err(invalid(&format!("has too many of the letter {letter}")));
                    }
                    items.push(Item::Field(letter, count));
                }
                letter if letter.is_ascii_alphabetic() => {
                    return Err(invalid(&format!("has the letter {letter}, which is not supported"))
                        .help("put plain text in single quotes"));
                }
                other => items.push(Item::Text(other.into())),
            }
        }
        if outer.is_some() { Err(invalid("has a [ without a ]")) } else { Ok(Self(items)) }
    }

    /// The date and time as they are written. Missing fields are those of 1970-01-01 00:00.
    pub fn parse(&self, text: &str) -> Option<NaiveDateTime> {
        self.parse_with_offset(text).map(|(time, _)| time)
    }

    /// The same, with the offset in seconds east of UTC if the text has one.
    pub fn parse_with_offset(&self, text: &str) -> Option<(NaiveDateTime, Option<i32>)> {
        self.parse_start(text).and_then(|(time, offset, rest)| rest.is_empty().then_some((time, offset)))
    }

    /// The same for the start of a text, with what is left of it.
    pub(super) fn parse_start<'a>(&self, text: &'a str) -> Option<(NaiveDateTime, Option<i32>, &'a str)> {
        let mut fields = Fields { year: 1970, month: 1, day: 1, ..Fields::default() };
        let rest = fields.read(&self.0, text)?;
        let date = match fields.day_of_year {
            Some(day) => NaiveDate::from_yo_opt(fields.year, day)?,
            None => NaiveDate::from_ymd_opt(fields.year, fields.month, fields.day)?,
        };
        let hour = if fields.afternoon && fields.hour < 12 { fields.hour + 12 } else { fields.hour };
        Some((date.and_hms_nano_opt(hour, fields.minute, fields.second, fields.nano)?, fields.offset, rest))
    }

    /// Appends a local time whose offset is `offset` seconds east of UTC.
    pub fn format(&self, time: NaiveDateTime, offset: i32, out: &mut String) {
        write(&self.0, time, offset, out);
    }

    /// The nanoseconds in the finest field. The text is the same all through one such period.
    pub(super) fn resolution(&self) -> i64 {
        resolution(&self.0)
    }
}

fn resolution(items: &[Item]) -> i64 {
    const SECOND: i64 = 1_000_000_000;
    let each = items.iter().map(|item| match item {
        Item::Field('S', digits) => 10_i64.pow(9 - *digits as u32),
        Item::Field('s', _) => SECOND,
        Item::Field('m', _) => 60 * SECOND,
        Item::Field('H' | 'k' | 'h' | 'K' | 'a', _) => 3_600 * SECOND,
        Item::Optional(items) => resolution(items),
        _ => 86_400 * SECOND,
    });
    each.min().unwrap_or(86_400 * SECOND)
}

fn write(items: &[Item], time: NaiveDateTime, offset: i32, out: &mut String) {
    // Weeks start on Sunday, and the first of a year holds 1 January.
    let saturday = || {
        let ahead = chrono::Days::new((6 - time.weekday().num_days_from_sunday()).into());
        time.checked_add_days(ahead).unwrap_or(time)
    };
    let name = |name: &'static str, count| if count == 4 { name } else { &name[..3] };
    for item in items {
        match *item {
            Item::Text(ref text) => out.push_str(text),
            Item::Optional(ref items) => write(items, time, offset, out),
            Item::Field(letter @ ('y' | 'u' | 'Y'), count) => {
                let year = if letter == 'Y' { saturday().year() } else { time.year() };
                if year < 0 && count != 2 {
                    out.push('-');
                }
                push_padded(
                    out,
                    if count == 2 { year.unsigned_abs() % 100 } else { year.unsigned_abs() },
                    count,
                );
            }
            Item::Field('M' | 'L', count @ 3..) => out.push_str(name(MONTHS[time.month0() as usize], count)),
            Item::Field('E', count) => out.push_str(name(DAYS[time.weekday() as usize], count)),
            Item::Field('a', _) => out.push_str(if time.hour() < 12 { "AM" } else { "PM" }),
            Item::Field('X', _) if offset == 0 => out.push('Z'),
            Item::Field(letter @ ('X' | 'x' | 'Z'), count) => {
                let minutes = offset.unsigned_abs() / 60;
                out.push(if offset < 0 { '-' } else { '+' });
                push_padded(out, minutes / 60, 2);
                if count > if letter == 'Z' { 3 } else { 2 } {
                    out.push(':');
                }
                if letter == 'Z' || count > 1 || !minutes.is_multiple_of(60) {
                    push_padded(out, minutes % 60, 2);
                }
            }
            Item::Field('Q', 3..) => {
                out.push('Q');
                push_padded(out, time.quarter(), 1);
            }
            Item::Field(letter, count) => {
                let number = match letter {
                    'M' | 'L' => time.month(),
                    'd' => time.day(),
                    'D' => time.ordinal(),
                    'Q' => time.quarter(),
                    'w' => saturday().ordinal0() / 7 + 1,
                    'H' => time.hour(),
                    'k' => (time.hour() + 23) % 24 + 1,
                    'h' => time.hour12().1,
                    'K' => time.hour() % 12,
                    'm' => time.minute(),
                    's' => time.second(),
                    _ => time.nanosecond() / 10_u32.pow(9 - count as u32),
                };
                push_padded(out, number, count);
            }
        }
    }
}

pub(super) fn push_padded(out: &mut String, number: u32, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

#[derive(Clone, Copy, Default)]
struct Fields {
    year: i32,
    month: u32,
    day: u32,
    day_of_year: Option<u32>,
    hour: u32,
    afternoon: bool,
    minute: u32,
    second: u32,
    nano: u32,
    offset: Option<i32>,
}

impl Fields {
    fn read<'a>(&mut self, items: &[Item], mut text: &'a str) -> Option<&'a str> {
        for item in items {
            match *item {
                Item::Text(ref expected) => text = text.strip_prefix(expected.as_str())?,
                Item::Optional(ref items) => {
                    let mut attempt = *self;
                    if let Some(rest) = attempt.read(items, text) {
                        (*self, text) = (attempt, rest);
                    }
                }
                Item::Field('M' | 'L', 3..) => self.month = take_name(&mut text, &MONTHS)? + 1,
                Item::Field('E', _) => _ = take_name(&mut text, &DAYS)?,
                Item::Field('a', _) => self.afternoon = take_name(&mut text, &["AM", "PM"])? == 1,
                Item::Field('X' | 'x' | 'Z', _) => self.offset = Some(take_offset(&mut text)?),
                Item::Field('S', count) => {
                    let before = text.len();
                    let fraction = take_number(&mut text, 1, count)?;
                    self.nano = fraction * 10_u32.pow(9 - (before - text.len()) as u32);
                }
                Item::Field('y' | 'u' | 'Y', 2) => self.year = 2000 + take_number(&mut text, 2, 2)? as i32,
                Item::Field('y' | 'u' | 'Y', count) => {
                    self.year = take_number(&mut text, count, count.max(4))? as i32;
                }
                Item::Field('D', count) => {
                    self.day_of_year = Some(take_number(&mut text, count, count.max(3))?)
                }
                Item::Field(letter, count) => {
                    let number = take_number(&mut text, count, count.max(2))?;
                    match letter {
                        'M' | 'L' => self.month = number,
                        'd' => self.day = number,
                        'H' => self.hour = number,
                        'k' if (1..=24).contains(&number) => self.hour = number % 24,
                        'h' | 'K' if number <= 12 => self.hour = number % 12,
                        'm' => self.minute = number,
                        's' => self.second = number,
                        _ => return None,
                    }
                }
            }
        }
        Some(text)
    }
}

/// Takes from `least` to `most` digits, where `most` is at most 9.
pub(super) fn take_number(text: &mut &str, least: usize, most: usize) -> Option<u32> {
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
pub(super) fn take_offset(text: &mut &str) -> Option<i32> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_pattern_writes_it_reads() {
        let time = NaiveDate::from_ymd_opt(2024, 3, 5).unwrap().and_hms_milli_opt(17, 8, 9, 45).unwrap();
        for (pattern, expected) in [
            ("yyyyMMddHHmmssSSS", "20240305170809045"),
            ("EEE, d MMMM yy 'o''clock' h:m:s.SSSSSS a", "Tue, 5 March 24 o'clock 5:8:9.045000 PM"),
            ("yyyy-DDD'T'HH:mm:ss[.SSS]XXX", "2024-065T17:08:09.045-01:30"),
        ] {
            let (pattern, mut text) = (DatePattern::new(pattern).unwrap(), String::new());
            pattern.format(time, -5_400, &mut text);
            assert_eq!(text, expected);
            assert_eq!(pattern.parse(&text), Some(time));
        }
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        let pattern = DatePattern::new("dd/MM/yyyy").unwrap();
        for text in ["30/02/2024", "5/3/2024", "05/03/2024 ", "é", ""] {
            assert_eq!(pattern.parse(text), None, "{text}");
        }
        for pattern in ["yyyy-MM-ddTHH", "'open", "[a", "SSSSSSSSSS"] {
            assert!(DatePattern::new(pattern).is_err(), "{pattern}");
        }
    }
}
