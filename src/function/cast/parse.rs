//! Reads values from text. What cannot be read becomes null.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array, StringViewArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

use crate::function::calendar::{Ticks, Zone, per_second, ticks_at};
use crate::function::pattern::{take_number, take_offset};
use crate::{Error, Result};

pub(super) fn parse(column: &StringViewArray, to: &DataType, session: &str) -> Result<ArrayRef> {
    let texts = column.iter().map(|text| text.map(str::trim_ascii));
    Ok(match *to {
        DataType::Boolean => Arc::new(texts.map(|text| boolean(text?)).collect::<BooleanArray>()),
        DataType::Float32 => Arc::new(
            texts.map(|text| without_type_suffix(text?).parse::<f32>().ok()).collect::<Float32Array>(),
        ),
        DataType::Float64 => Arc::new(
            texts.map(|text| without_type_suffix(text?).parse::<f64>().ok()).collect::<Float64Array>(),
        ),
        DataType::Decimal128(precision, scale) => {
            let values: Decimal128Array = texts.map(|text| decimal(text?, precision, scale)?).collect();
            Arc::new(values.with_data_type(to.clone()))
        }
        DataType::Date32 => {
            let date = |text| sql_date(text).or_else(|| Some(timestamp(text)?.0.date()));
            let seconds = texts.map(|text| ticks_at(date(text?)?.into(), TimeUnit::Second));
            Ticks { values: seconds.collect(), unit: TimeUnit::Second }.into_stored(to)?
        }
        DataType::Time32(unit) | DataType::Time64(unit) => {
            let ticks = texts.map(|text| ticks_at(NaiveDateTime::default() + time(text?)?.0, unit));
            Ticks { values: ticks.collect(), unit }.into_stored(to)?
        }
        DataType::Timestamp(unit, ref instant) => {
            let mut zone = Zone::new(session)?;
            let ticks = texts.map(|text| {
                let (time, offset) = timestamp(text?)?;
                let second = time.and_utc().timestamp();
                let shift = match (offset.map(i64::from), instant) {
                    (None, None) => 0,
                    (None, Some(_)) => -zone.offset_of_local(second),
                    (Some(offset), None) => zone.offset_at(second - offset) - offset,
                    (Some(offset), Some(_)) => -offset,
                };
                ticks_at(time, unit)?.checked_add(shift * per_second(unit))
            });
            Ticks { values: ticks.collect(), unit }.into_stored(to)?
        }
        _ if to.is_integer() => cast(&texts.map(|text| integer(text?)).collect::<Int64Array>(), to)?,
        _ => return Err(Error::internal(format!("no cast from {} to {to}", column.data_type()))),
    })
}

fn boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else {
        among(["false", "f", "no", "n", "0"]).then_some(false)
    }
}

/// Java reads `1.5f` and `1d` as numbers.
pub(in crate::function) fn without_type_suffix(text: &str) -> &str {
    let number = text.strip_suffix(['d', 'D', 'f', 'F']);
    number
        .filter(|number| number.ends_with(|last: char| last.is_ascii_digit() || last == '.'))
        .unwrap_or(text)
}

/// A fraction is cut off.
fn integer(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| {
        let (whole, fraction) = text.split_once('.')?;
        let whole = if matches!(whole, "" | "-" | "+") && !fraction.is_empty() { "0" } else { whole };
        whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit.is_ascii_digit()))
    })
}

/// Rounded half up. The inner None is a number that does not fit.
pub(super) fn decimal(text: &str, precision: u8, scale: i8) -> Option<Option<i128>> {
    let (number, exponent) = match text.split_once(['e', 'E']) {
        Some((number, exponent)) => (number, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).map(|digit| digit.wrapping_sub(b'0'));
    if whole.len() + fraction.len() == 0 || digits.clone().any(|digit| digit > 9) {
        return None;
    }
    // Past 40 appended zeros, anything but zero has overflowed.
    let kept = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let kept = kept.min(unsigned.len() as i64 + 40);
    let value = (0..kept)
        .try_fold(0_i128, |value, _| value.checked_mul(10)?.checked_add(digits.next().unwrap_or(0).into()));
    let value = value.and_then(|value| value.checked_add((kept >= 0 && digits.next() >= Some(5)).into()));
    let value = value.filter(|value| *value < 10_i128.pow(precision.into()));
    Some(value.map(|value| if number.starts_with('-') { -value } else { value }))
}

/// The date before the first space, whatever follows it. The month and day may be left out.
pub(in crate::function) fn sql_date(text: &str) -> Option<NaiveDate> {
    let mut text = text.split_once(' ').map_or(text, |(date, _)| date);
    let year = take_number(&mut text, 1, 4)?;
    let month = field(&mut text, '-', 1)?;
    let day = field(&mut text, '-', 1)?;
    NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| text.is_empty())
}

/// A whole date, and optionally a space and a time with its seconds. It has no `T` and no offset.
pub(in crate::function) fn sql_timestamp(text: &str) -> Option<NaiveDateTime> {
    let separators = || text.bytes().filter(|byte| !byte.is_ascii_digit());
    let is_sql = ["--", "-- ::", "-- ::."].iter().any(|expected| separators().eq(expected.bytes()));
    Some(timestamp(text).filter(|_| is_sql)?.0)
}

/// A date with an optional time and offset. The month and day may be left out.
pub(in crate::function) fn timestamp(mut text: &str) -> Option<(NaiveDateTime, Option<i32>)> {
    let year = take_number(&mut text, 4, 4)?;
    let (month, day) = (field(&mut text, '-', 1)?, field(&mut text, '-', 1)?);
    let date = NaiveDate::from_ymd_opt(year as i32, month, day)?;
    let (since_midnight, offset) =
        if text.is_empty() { (TimeDelta::zero(), None) } else { time(text.strip_prefix([' ', 'T'])?)? };
    Some((date.and_time(NaiveTime::MIN) + since_midnight, offset))
}

/// The time since midnight, up to `24:00:00`, and any offset.
fn time(mut text: &str) -> Option<(TimeDelta, Option<i32>)> {
    let hour = take_number(&mut text, 1, 2)?;
    let (minute, second) = (field(&mut text, ':', 0)?, field(&mut text, ':', 0)?);
    let mut nano = 0;
    if let Some(fraction) = text.strip_prefix('.') {
        text = fraction;
        nano = take_number(&mut text, 0, 9)? * 10_u32.pow(9 - (fraction.len() - text.len()) as u32);
    }
    text = text.trim_ascii_start();
    let offset = if text.is_empty() { None } else { Some(take_offset(&mut text)?) };
    let since_midnight = TimeDelta::new((hour * 3_600 + minute * 60 + second).into(), nano)?;
    let is_valid = text.is_empty() && minute < 60 && second < 60 && since_midnight <= TimeDelta::days(1);
    is_valid.then_some((since_midnight, offset))
}

fn field(text: &mut &str, separator: char, default: u32) -> Option<u32> {
    let Some(rest) = text.strip_prefix(separator) else { return Some(default) };
    *text = rest;
    take_number(text, 1, 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_round_half_up_and_never_wrap() {
        for (text, expected) in [
            ("1.005", Some(Some(101))),
            ("-.005", Some(Some(-1))),
            ("5e-4", Some(Some(0))),
            ("12E1", Some(Some(12_000))),
            ("999.995", Some(None)),
            ("1e2000000000", Some(None)),
            ("0e2000000000", Some(Some(0))),
            ("1.2.3", None),
            (".", None),
        ] {
            assert_eq!(decimal(text, 5, 2), expected, "{text}");
        }
    }
}
