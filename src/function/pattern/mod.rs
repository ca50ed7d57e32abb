//! Java's date patterns, such as `yyyy-MM-dd HH:mm:ss`, with English names.

mod read;

use chrono::{Datelike, NaiveDateTime, Timelike};

pub(super) use read::{take_number, take_offset};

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
pub struct DatePattern {
    items: Vec<Item>,
    dialect: Dialect,
}

/// Whose rules a pattern follows. Flink's functions use two classes of Java, which differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// `u` is the year, and brackets hold an optional part. The whole text must match to the letter.
    DateTimeFormatter,
    /// `u` is the day of the week, and brackets are plain text. The pattern need only match the start of a
    /// text, numbers may have any width, and a time of day that is too large carries over.
    SimpleDateFormat,
    /// `DateTimeFormatter`, but names may have any case and length, and fractions fewer digits.
    TextFile,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Item {
    Text(String),
    /// A letter, and how often it stands.
    Field(char, usize),
    /// A part in square brackets, which the text may leave out.
    Optional(Vec<Item>),
}

impl DatePattern {
    /// A pattern for the timestamps of a text file.
    pub fn new(pattern: &str) -> Result<Self> {
        Self::in_dialect(pattern, Dialect::TextFile)
    }

    pub(super) fn in_dialect(pattern: &str, dialect: Dialect) -> Result<Self> {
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
                '[' | ']' if dialect == Dialect::SimpleDateFormat => items.push(Item::Text(next.into())),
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
        if outer.is_some() { Err(invalid("has a [ without a ]")) } else { Ok(Self { items, dialect }) }
    }

    /// The date and time as they are written. Missing fields are those of 1970-01-01 00:00.
    pub fn parse(&self, text: &str) -> Option<NaiveDateTime> {
        self.parse_with_offset(text).map(|(time, _)| time)
    }

    /// The same, with the offset in seconds east of UTC if the text has one.
    pub fn parse_with_offset(&self, text: &str) -> Option<(NaiveDateTime, Option<i32>)> {
        read::read(&self.items, self.dialect, text)
    }

    #[allow(dead_code)]
    pub fn parse_offset_datetime(&self, text: &str) -> Option<crate::time::parse::OffsetDateTime> {
        self.parse_with_offset(text)
            .map(|(local, offset)| crate::time::parse::OffsetDateTime { local, offset })
    }

    /// Appends a local time whose offset is `offset` seconds east of UTC.
    pub fn format(&self, time: NaiveDateTime, offset: i32, out: &mut String) {
        write(&self.items, self.dialect, time, offset, out);
    }

    /// The nanoseconds in the finest field. The text is the same all through one such period.
    pub(super) fn resolution(&self) -> i64 {
        resolution(&self.items)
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

fn write(items: &[Item], dialect: Dialect, time: NaiveDateTime, offset: i32, out: &mut String) {
    // Weeks start on Sunday, and the first of a year holds 1 January.
    let saturday = || {
        let ahead = chrono::Days::new((6 - time.weekday().num_days_from_sunday()).into());
        time.checked_add_days(ahead).unwrap_or(time)
    };
    let is_simple = dialect == Dialect::SimpleDateFormat;
    let name = |name: &'static str, count| match count {
        ..=3 => &name[..3],
        5 if !is_simple => &name[..1],
        _ => name,
    };
    for item in items {
        match *item {
            Item::Text(ref text) => out.push_str(text),
            Item::Optional(ref items) => write(items, dialect, time, offset, out),
            Item::Field('u', count) if is_simple => {
                push_padded(out, time.weekday().number_from_monday(), count)
            }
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
                let has_colon = if letter == 'Z' { count > 3 && !is_simple } else { count > 2 };
                if has_colon {
                    out.push(':');
                }
                if letter == 'Z' || count > 1 || !minutes.is_multiple_of(60) {
                    push_padded(out, minutes % 60, 2);
                }
            }
            Item::Field('Q', 3) => {
                out.push('Q');
                push_padded(out, time.quarter(), 1);
            }
            Item::Field('Q', 4) => {
                out.push_str(["1st", "2nd", "3rd", "4th"][time.quarter() as usize - 1]);
                out.push_str(" quarter");
            }
            Item::Field('Q', 5..) => push_padded(out, time.quarter(), 1),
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

#[cfg(test)]
mod tests {
    use chrono::NaiveDate;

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
