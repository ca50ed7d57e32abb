//! Formats a date and time by the items of a Java date pattern.

use chrono::{Datelike, Days, NaiveDateTime, Timelike};

use super::syntax::{PatternDialect, PatternField, PatternItem, WEEKDAY_NAMES};
use crate::time::parse::MONTH_NAMES;

/// Appends the local `time`, whose offset is `offset` seconds east of UTC.
pub(super) fn format_items(
    items: &[PatternItem],
    dialect: PatternDialect,
    time: NaiveDateTime,
    offset: i32,
    out: &mut String,
) {
    for item in items {
        match item {
            PatternItem::Literal(literal) => out.push_str(literal),
            PatternItem::Optional(items) => format_items(items, dialect, time, offset, out),
            PatternItem::Field(field) => format_field(*field, dialect, time, offset, out),
        }
    }
}

#[inline]
fn format_field(
    field: PatternField,
    dialect: PatternDialect,
    time: NaiveDateTime,
    offset: i32,
    out: &mut String,
) {
    let width = field.width;
    match field.letter {
        'u' if dialect == PatternDialect::SimpleDateFormat => {
            push_padded(out, time.weekday().number_from_monday(), width);
        }
        'y' | 'u' => push_year(out, time.year(), width),
        'Y' => push_year(out, end_of_week(time).year(), width),
        'G' => out.push_str(era_name(time.year(), width, dialect)),
        'Q' | 'q' => push_quarter(out, time.quarter(), width),
        'M' | 'L' if width >= 3 => {
            out.push_str(abbreviate(MONTH_NAMES[time.month0() as usize], width, dialect))
        }
        'M' | 'L' => push_padded(out, time.month(), width),
        'w' => push_padded(out, end_of_week(time).ordinal0() / 7 + 1, width),
        'D' => push_padded(out, time.ordinal(), width),
        'd' => push_padded(out, time.day(), width),
        'W' => push_padded(out, week_of_month(time), width),
        'F' => push_padded(out, time.day0() / 7 + 1, width),
        'e' | 'c' if width < 3 => push_padded(out, time.weekday().number_from_sunday(), width),
        'E' | 'e' | 'c' => out.push_str(abbreviate(WEEKDAY_NAMES[time.weekday() as usize], width, dialect)),
        'a' => out.push_str(if time.hour() < 12 { "AM" } else { "PM" }),
        'H' => push_padded(out, time.hour(), width),
        'k' => push_padded(out, if time.hour() == 0 { 24 } else { time.hour() }, width),
        'h' => push_padded(out, time.hour12().1, width),
        'K' => push_padded(out, time.hour() % 12, width),
        'm' => push_padded(out, time.minute(), width),
        's' => push_padded(out, time.second(), width),
        'A' => {
            push_padded(out, time.num_seconds_from_midnight() * 1_000 + time.nanosecond() / 1_000_000, width)
        }
        'n' => push_padded(out, time.nanosecond(), width),
        'z' if offset == 0 => out.push_str("UTC"),
        'z' => {
            out.push_str("GMT");
            push_offset(out, offset, PatternField { letter: 'x', width: 3 }, dialect);
        }
        'X' | 'x' | 'Z' => push_offset(out, offset, field, dialect),
        // `S`, the fraction of a second.
        _ => push_padded(out, time.nanosecond() / 10_u32.pow(9 - width as u32), width),
    }
}

/// The Saturday of the week of `time`. Weeks start on Sunday, and the first week of a year holds 1 January, so a
/// week belongs to the year of its Saturday.
fn end_of_week(time: NaiveDateTime) -> NaiveDateTime {
    let days_left = 6 - time.weekday().num_days_from_sunday();
    time.checked_add_days(Days::new(days_left.into())).unwrap_or(time)
}

/// Weeks start on Sunday, and the first week of a month holds its first day.
fn week_of_month(time: NaiveDateTime) -> u32 {
    let days_to_saturday = 6 - time.weekday().num_days_from_sunday();
    (time.day0() + days_to_saturday) / 7 + 1
}

fn era_name(year: i32, width: usize, dialect: PatternDialect) -> &'static str {
    let [short, full, narrow] =
        if year > 0 { ["AD", "Anno Domini", "A"] } else { ["BC", "Before Christ", "B"] };
    match width {
        _ if dialect == PatternDialect::SimpleDateFormat => short,
        ..=3 => short,
        4 => full,
        _ => narrow,
    }
}

/// The form of a month's or weekday's `name` that `width` pattern letters ask for.
fn abbreviate(name: &str, width: usize, dialect: PatternDialect) -> &str {
    match width {
        ..=3 => &name[..3],
        5 if dialect != PatternDialect::SimpleDateFormat => &name[..1],
        _ => name,
    }
}

fn push_year(out: &mut String, year: i32, width: usize) {
    if width == 2 {
        push_padded(out, year.unsigned_abs() % 100, width);
        return;
    }
    if year < 0 {
        out.push('-');
    }
    push_padded(out, year.unsigned_abs(), width);
}

fn push_quarter(out: &mut String, quarter: u32, width: usize) {
    const FULL_NAMES: [&str; 4] = ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"];
    match width {
        ..=2 => push_padded(out, quarter, width),
        3 => {
            out.push('Q');
            push_padded(out, quarter, 1);
        }
        4 => out.push_str(FULL_NAMES[quarter as usize - 1]),
        _ => push_padded(out, quarter, 1),
    }
}

/// Appends an offset of `offset` seconds as `Z`, `+01`, `+0100` or `+01:00`, as `field` asks.
fn push_offset(out: &mut String, offset: i32, field: PatternField, dialect: PatternDialect) {
    if field.letter == 'X' && offset == 0 {
        out.push('Z');
        return;
    }
    let minutes = offset.unsigned_abs() / 60;
    out.push(if offset < 0 { '-' } else { '+' });
    push_padded(out, minutes / 60, 2);
    let has_colon = match field.letter {
        'Z' => field.width > 3 && dialect != PatternDialect::SimpleDateFormat,
        _ => field.width > 2,
    };
    if has_colon {
        out.push(':');
    }
    if field.letter == 'Z' || field.width > 1 || !minutes.is_multiple_of(60) {
        push_padded(out, minutes % 60, 2);
    }
}

/// Appends `number`, with leading zeros up to `width` digits.
pub fn push_padded(out: &mut String, number: u32, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}
