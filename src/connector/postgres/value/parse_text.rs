//! Reads values as PostgreSQL prints them under the connection's settings. Each function returns `None` for a value
//! that is malformed, infinite, not a number or out of range.

use std::borrow::Cow;
use std::str::FromStr;

use arrow::datatypes::Date32Type;
use chrono::NaiveDate;

use super::kind::MICROS_PER_DAY;
use super::parse_binary::ScaledNumber;

const BEFORE_CHRIST: &str = " BC";
const MICROSECOND_DIGITS: i8 = 6;

pub(super) fn number<T: FromStr>(bytes: &[u8]) -> Option<T> {
    str::from_utf8(bytes).ok()?.parse().ok()
}

/// A number such as `-12.50`, with `scale` digits after the point.
pub(super) fn decimal(bytes: &[u8], scale: i8) -> Option<ScaledNumber> {
    let digits = bytes.strip_prefix(b"-").unwrap_or(bytes);
    let mut parts = digits.splitn(2, |byte| *byte == b'.');
    let whole = parts.next()?;
    let fraction = parts.next().unwrap_or_default();
    let scale = usize::try_from(scale).ok()?;

    let mut value = 0_i128;
    for digit in whole.iter().chain(fraction.iter().chain(std::iter::repeat(&b'0')).take(scale)) {
        value = value.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())?;
    }
    let dropped = fraction.get(scale..).unwrap_or_default();
    if dropped.first().is_some_and(|digit| *digit >= b'5') {
        value = value.checked_add(1)?;
    }
    let is_negative = digits.len() < bytes.len();
    let was_rounded = dropped.iter().any(|digit| *digit != b'0');
    Some(ScaledNumber { value: if is_negative { -value } else { value }, was_rounded })
}

/// Appends the bytes of a value such as `\x00ff` to `out`.
pub(super) fn hexadecimal(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (pairs, _) = bytes.strip_prefix(b"\\x")?.as_chunks::<2>();
    for [high, low] in pairs {
        out.push((char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?) as u8);
    }
    Some(())
}

/// The days from 1970 of a value such as `0044-03-15 BC`.
pub(super) fn date(bytes: &[u8]) -> Option<i32> {
    let text = str::from_utf8(bytes).ok()?;
    days(text.trim_end_matches(BEFORE_CHRIST), text.ends_with(BEFORE_CHRIST))
}

fn days(date: &str, is_before_christ: bool) -> Option<i32> {
    let mut parts = date.splitn(3, '-');
    let year: i32 = parts.next()?.parse().ok()?;
    let month = parts.next()?.parse().ok()?;
    let day = parts.next()?.parse().ok()?;
    let year = if is_before_christ { 1 - year } else { year };
    NaiveDate::from_ymd_opt(year, month, day).map(Date32Type::from_naive_date)
}

/// The microseconds from midnight of a value such as `12:30:05.25`.
pub(super) fn time(bytes: &[u8]) -> Option<i64> {
    let mut parts = bytes.splitn(3, |byte| *byte == b':');
    let hours: u8 = number(parts.next()?)?;
    let minutes: u8 = number(parts.next()?)?;
    let micros = i32::try_from(decimal(parts.next()?, MICROSECOND_DIGITS)?.value).ok()?;
    Some((i64::from(hours) * 60 + i64::from(minutes)) * 60_000_000 + i64::from(micros))
}

/// The microseconds from 1970 of a value such as `2024-03-01 12:30:05.25+00`. The connection's zone is UTC.
pub(super) fn timestamp(bytes: &[u8]) -> Option<i64> {
    let text = str::from_utf8(bytes).ok()?;
    let (date, time_of_day) = text.trim_end_matches(BEFORE_CHRIST).trim_end_matches("+00").split_once(' ')?;
    let midnight = i64::from(days(date, text.ends_with(BEFORE_CHRIST))?) * MICROS_PER_DAY;
    Some(midnight + time(time_of_day.as_bytes())?)
}

/// Appends the elements of an array of one dimension, such as `{1,NULL,"a \"b\""}`, to `elements`.
pub(super) fn array<'a>(bytes: &'a [u8], elements: &mut Vec<Option<Cow<'a, [u8]>>>) -> Option<()> {
    // An array that does not count from 1 begins with its bounds, as in `[0:1]={5,6}`.
    let start = bytes.iter().position(|byte| *byte == b'{')?;
    let mut rest = bytes[start + 1..].strip_suffix(b"}")?;
    while let Some(first) = rest.first() {
        match first {
            b'{' => return None,
            b'"' => {
                let (element, tail) = quoted_element(&rest[1..])?;
                elements.push(Some(Cow::Owned(element)));
                rest = tail;
            }
            _ => {
                let (element, tail) = rest.split_at(memchr::memchr(b',', rest).unwrap_or(rest.len()));
                elements.push((element != b"NULL").then_some(Cow::Borrowed(element)));
                rest = tail;
            }
        }
        rest = rest.strip_prefix(b",").unwrap_or(rest);
    }
    Some(())
}

/// Unescapes the text up to the closing quote, and returns it with what follows the quote.
fn quoted_element(bytes: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut element = Vec::new();
    let mut rest = bytes.iter();
    loop {
        match rest.next()? {
            b'"' => return Some((element, rest.as_slice())),
            b'\\' => element.push(*rest.next()?),
            byte => element.push(*byte),
        }
    }
}
