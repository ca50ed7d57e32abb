//! Iceberg's partition transforms, on whole columns. Those of the `iceberg` crate take another version of Arrow.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit};
use chrono::{Datelike, NaiveDate};
use iceberg::spec::Transform;

use crate::function::types::sql_name;
use crate::time::{SECONDS_PER_DAY, SECONDS_PER_HOUR, ticks_per_second};
use crate::{Error, Result};

const EPOCH_YEAR: i32 = 1970;

/// The partition value of each of `values`, which have a type that `primitive_data_type` returns.
pub fn apply_transform(transform: Transform, values: &ArrayRef) -> Result<ArrayRef> {
    use DataType::{Date32, Timestamp};
    let transformed: Option<ArrayRef> = match (transform, values.data_type()) {
        (Transform::Identity, _) => Some(values.clone()),
        (Transform::Void, _) => Some(Arc::new(Int32Array::new_null(values.len()))),
        (Transform::Bucket(count @ 1..), _) => buckets(values, count)?,
        (Transform::Truncate(width @ 1..), _) => truncated(values, width),
        (Transform::Hour, Timestamp(unit, _)) => Some(Arc::new(periods(values, *unit, SECONDS_PER_HOUR)?)),
        (Transform::Day, Date32 | Timestamp(..)) => {
            Some(Arc::new(days(values)?.reinterpret_cast::<Date32Type>()))
        }
        (Transform::Month, Date32 | Timestamp(..)) => {
            Some(map_dates(values, |date| (date.year() - EPOCH_YEAR) * 12 + date.month0() as i32)?)
        }
        (Transform::Year, Date32 | Timestamp(..)) => {
            Some(map_dates(values, |date| date.year() - EPOCH_YEAR)?)
        }
        _ => None,
    };
    transformed.ok_or_else(|| {
        Error::unsupported(format!("the partition transform {transform} of {}", sql_name(values.data_type())))
    })
}

/// Integers, dates and times as 64-bit numbers.
fn as_longs(values: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

fn out_of_range() -> Error {
    Error::failed("a date or time is too far from today to be a partition value")
}

/// The number of whole periods from the epoch to each timestamp.
fn periods(timestamps: &ArrayRef, unit: TimeUnit, period_seconds: i64) -> Result<Int32Array> {
    let period = ticks_per_second(unit) * period_seconds;
    as_longs(timestamps)?
        .try_unary(|ticks| i32::try_from(ticks.div_euclid(period)).map_err(|_| out_of_range()))
}

/// The number of days from the epoch to each date or timestamp.
fn days(values: &ArrayRef) -> Result<Int32Array> {
    match values.data_type() {
        DataType::Timestamp(unit, _) => periods(values, *unit, SECONDS_PER_DAY),
        _ => Ok(values.as_primitive::<Date32Type>().reinterpret_cast()),
    }
}

/// Applies `number` to the date of each date or timestamp.
pub fn map_dates(values: &ArrayRef, number: impl Fn(NaiveDate) -> i32) -> Result<ArrayRef> {
    let number_of_day = |day| NaiveDate::from_epoch_days(day).map(&number).ok_or_else(out_of_range);
    Ok(Arc::new(days(values)?.try_unary::<_, Int32Type, _>(number_of_day)?))
}

/// `None` if the type has no hash.
fn buckets(values: &ArrayRef, count: u32) -> Result<Option<ArrayRef>> {
    use DataType::*;
    let bucket = |bytes: &[u8]| ((murmur3(bytes) & i32::MAX as u32) % count) as i32;
    let buckets: Int32Array = match values.data_type() {
        Timestamp(TimeUnit::Nanosecond, _) => {
            as_longs(values)?.unary(|nanos| bucket(&nanos.div_euclid(1000).to_le_bytes()))
        }
        Int32 | Int64 | Date32 | Time64(_) | Timestamp(..) => {
            as_longs(values)?.unary(|number| bucket(&number.to_le_bytes()))
        }
        Decimal128(..) => values.as_primitive::<Decimal128Type>().unary(|unscaled| {
            // The hash is of the fewest bytes that hold the number with its sign.
            let sign_bits = if unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
            bucket(&unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..])
        }),
        Utf8View => values.as_string_view().iter().map(|text| Some(bucket(text?.as_bytes()))).collect(),
        BinaryView => values.as_binary_view().iter().map(|bytes| bytes.map(bucket)).collect(),
        _ => return Ok(None),
    };
    Ok(Some(Arc::new(buckets)))
}

/// The 32-bit MurmurHash3 for x86, with the seed 0.
fn murmur3(bytes: &[u8]) -> u32 {
    let scramble = |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = 0_u32;
    for word in words {
        hash ^= scramble(u32::from_le_bytes(*word));
        hash = hash.rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64);
    }
    hash ^= scramble(tail.iter().rev().fold(0, |word, byte| (word << 8) | u32::from(*byte)));
    hash ^= bytes.len() as u32;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}

/// Rounds numbers down to a multiple of `width`, and cuts strings to that many characters. `None` for other types.
fn truncated(values: &ArrayRef, width: u32) -> Option<ArrayRef> {
    let round_down = |number: i64| number.wrapping_sub(number.rem_euclid(width.into()));
    Some(match values.data_type() {
        DataType::Int32 => Arc::new(
            values
                .as_primitive::<Int32Type>()
                .unary::<_, Int32Type>(|number| round_down(number.into()) as i32),
        ),
        DataType::Int64 => Arc::new(values.as_primitive::<Int64Type>().unary::<_, Int64Type>(round_down)),
        DataType::Decimal128(..) => {
            let decimals = values.as_primitive::<Decimal128Type>();
            let rounded = decimals
                .unary::<_, Decimal128Type>(|number| number.wrapping_sub(number.rem_euclid(width.into())));
            Arc::new(rounded.with_data_type(values.data_type().clone()))
        }
        DataType::Utf8View => {
            let prefixes = values.as_string_view().iter().map(|text| Some(prefix(text?, width as usize)));
            Arc::new(prefixes.collect::<StringViewArray>())
        }
        _ => return None,
    })
}

fn prefix(text: &str, character_count: usize) -> &str {
    text.char_indices().nth(character_count).map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use datafusion::common::ScalarValue;

    use super::*;

    fn transformed(transform: Transform, value: ScalarValue) -> ScalarValue {
        ScalarValue::try_from_array(&apply_transform(transform, &value.to_array().unwrap()).unwrap(), 0)
            .unwrap()
    }

    /// The hashes are the examples of Iceberg's specification.
    #[test]
    fn buckets_follow_the_specified_hashes() {
        let cases = [
            (ScalarValue::from(34), 2017239379),
            (ScalarValue::from(34_i64), 2017239379),
            (ScalarValue::Decimal128(Some(1420), 9, 2), -500754589),
            (ScalarValue::Date32(Some(17486)), -653330422),
            (ScalarValue::TimestampMicrosecond(Some(1510871468000000), None), -2047944441),
            (ScalarValue::TimestampNanosecond(Some(1510871468000001001), None), -1207196810),
            (ScalarValue::Utf8View(Some("iceberg".into())), 1210000089),
            (ScalarValue::BinaryView(Some(vec![0, 1, 2, 3])), -188683207),
        ];
        for (value, hash) in cases {
            assert_eq!(
                transformed(Transform::Bucket(i32::MAX as u32), value),
                ScalarValue::from(hash & i32::MAX)
            );
        }
    }

    #[test]
    fn times_and_numbers_are_rounded_down_before_zero_too() {
        let last_moment_of_1969 = ScalarValue::TimestampMicrosecond(Some(-1), None);
        for transform in [Transform::Hour, Transform::Month, Transform::Year] {
            assert_eq!(transformed(transform, last_moment_of_1969.clone()), ScalarValue::from(-1));
        }
        assert_eq!(transformed(Transform::Day, last_moment_of_1969), ScalarValue::Date32(Some(-1)));
        assert_eq!(transformed(Transform::Truncate(10), ScalarValue::from(-1)), ScalarValue::from(-10));
    }
}
