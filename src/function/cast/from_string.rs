//! Casts strings to numbers, booleans and times. A string that cannot be parsed becomes null.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array, StringViewArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::NaiveDateTime;

use crate::function::calendar::{TickColumn, datetime_to_ticks, parse_zone};
use crate::function::types::is_instant;
use crate::time::parse::{OffsetDateTime, parse_cast_time, parse_cast_timestamp, parse_sql_date};
use crate::time::{CachedZone, ticks_per_second};
use crate::{Error, Result};

/// Parses each string of `column`, without the white space around it, as a value of the type `to`.
pub(super) fn parse_strings(column: &StringViewArray, to: &DataType, session_zone: &str) -> Result<ArrayRef> {
    let strings = column.iter().map(|string| string.map(str::trim_ascii));
    match *to {
        DataType::Boolean => Ok(Arc::new(strings.map(|text| parse_boolean(text?)).collect::<BooleanArray>())),
        DataType::Float32 => {
            let floats = strings.map(|text| strip_java_type_suffix(text?).parse::<f32>().ok());
            Ok(Arc::new(floats.collect::<Float32Array>()))
        }
        DataType::Float64 => {
            let doubles = strings.map(|text| strip_java_type_suffix(text?).parse::<f64>().ok());
            Ok(Arc::new(doubles.collect::<Float64Array>()))
        }
        DataType::Decimal128(precision, scale) => {
            let decimals: Decimal128Array =
                strings.map(|text| parse_decimal(text?, precision, scale)).collect();
            Ok(Arc::new(decimals.with_data_type(to.clone())))
        }
        DataType::Date32 => {
            let parse_date =
                |text| parse_sql_date(text).or_else(|| Some(parse_cast_timestamp(text)?.local.date()));
            let seconds = strings.map(|text| datetime_to_ticks(parse_date(text?)?.into(), TimeUnit::Second));
            TickColumn { values: seconds.collect(), unit: TimeUnit::Second }.into_stored(to)
        }
        DataType::Time32(unit) | DataType::Time64(unit) => {
            let epoch = NaiveDateTime::default();
            let ticks = strings.map(|text| datetime_to_ticks(epoch + parse_cast_time(text?)?, unit));
            TickColumn { values: ticks.collect(), unit }.into_stored(to)
        }
        DataType::Timestamp(unit, _) => {
            let mut zone = parse_zone(session_zone)?;
            let to_instant = is_instant(to);
            let ticks = strings.map(|text| {
                let parsed = parse_cast_timestamp(text?)?;
                let shift = seconds_to_stored(parsed, to_instant, &mut zone);
                datetime_to_ticks(parsed.local, unit)?.checked_add(shift * ticks_per_second(unit))
            });
            TickColumn { values: ticks.collect(), unit }.into_stored(to)
        }
        _ if to.is_integer() => {
            Ok(cast(&strings.map(|text| parse_integer(text?)).collect::<Int64Array>(), to)?)
        }
        _ => Err(Error::internal(format!("no cast from {} to {to}", column.data_type()))),
    }
}

/// The seconds to add to a time as it was written, to make it an instant if `to_instant`, and otherwise a local
/// time of `session_zone`. A time with no offset was written in the session's zone.
fn seconds_to_stored(parsed: OffsetDateTime, to_instant: bool, session_zone: &mut CachedZone) -> i64 {
    let written = parsed.local.and_utc().timestamp();
    match parsed.offset.map(i64::from) {
        Some(offset) if to_instant => -offset,
        Some(offset) => session_zone.offset_at(written - offset) - offset,
        None if to_instant => -session_zone.offset_of_local(written),
        None => 0,
    }
}

fn parse_boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_one_of(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else if is_one_of(["false", "f", "no", "n", "0"]) {
        Some(false)
    } else {
        None
    }
}

/// Removes the letter from `1.5f` or `1d`, which Java parses as numbers.
pub fn strip_java_type_suffix(text: &str) -> &str {
    match text.strip_suffix(['d', 'D', 'f', 'F']) {
        Some(number) if number.ends_with(|last: char| last.is_ascii_digit() || last == '.') => number,
        _ => text,
    }
}

/// Parses an integer. A fraction is accepted and cut off.
fn parse_integer(text: &str) -> Option<i64> {
    if let Ok(integer) = text.parse() {
        return Some(integer);
    }
    let (whole, fraction) = text.split_once('.')?;
    if !fraction.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let is_only_fraction = matches!(whole, "" | "-" | "+") && !fraction.is_empty();
    if is_only_fraction { Some(0) } else { whole.parse().ok() }
}

/// Parses a number with an optional exponent as an unscaled decimal, rounded half up. `None` is a string that is no
/// number, or a number that does not fit.
pub(super) fn parse_decimal(text: &str, precision: u8, scale: i8) -> Option<i128> {
    /// With this many zeros appended, any number but zero has overflowed.
    const MAX_APPENDED_ZEROS: i64 = 40;

    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).map(|digit| digit.wrapping_sub(b'0'));
    if whole.len() + fraction.len() == 0 || digits.clone().any(|digit| digit > 9) {
        return None;
    }
    let kept_digits = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut magnitude = 0_i128;
    for _ in 0..kept_digits.min(unsigned.len() as i64 + MAX_APPENDED_ZEROS) {
        magnitude = magnitude.checked_mul(10)?.checked_add(digits.next().unwrap_or(0).into())?;
    }
    let rounds_up = kept_digits >= 0 && digits.next().is_some_and(|first_dropped| first_dropped >= 5);
    magnitude = magnitude.checked_add(rounds_up.into())?;
    if magnitude >= 10_i128.pow(precision.into()) {
        return None;
    }
    Some(if mantissa.starts_with('-') { -magnitude } else { magnitude })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_round_half_up_and_never_wrap() {
        for (text, expected) in [
            ("1.005", Some(101)),
            ("-.005", Some(-1)),
            ("5e-4", Some(0)),
            ("12E1", Some(12_000)),
            ("999.995", None),
            ("1e2000000000", None),
            ("0e2000000000", Some(0)),
            ("1.2.3", None),
            (".", None),
        ] {
            assert_eq!(parse_decimal(text, 5, 2), expected, "{text}");
        }
    }
}
