//! Flink's types as Arrow types, and the type in which two of them meet.

use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};

use crate::{Error, Result};

/// The unit of a time or timestamp with this many digits of a second.
pub fn unit_for_precision(precision: u8) -> TimeUnit {
    match precision {
        0..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    }
}

pub(super) fn digits_of(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

pub fn map_data_type(key: DataType, value: DataType) -> DataType {
    let members = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", members, false)), false)
}

/// The offsets of lists or maps with these lengths.
pub(super) fn offsets(lengths: impl IntoIterator<Item = usize>) -> Result<OffsetBuffer<i32>> {
    let mut end = 0;
    let ends = lengths.into_iter().map(|length| {
        end += length;
        i32::try_from(end).map_err(|_| Error::failed("a batch of collections holds more than 2^31 values"))
    });
    Ok(OffsetBuffer::new([Ok(0)].into_iter().chain(ends).collect::<Result<Vec<_>>>()?.into()))
}

/// The types of a map's keys and values.
pub(super) fn map_parts(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(members) = entries.data_type() else { return None };
    Some((members.first()?.data_type(), members.get(1)?.data_type()))
}

pub(super) fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

pub(super) fn is_bytes(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}

/// The precision and scale of the decimal that holds an integer or decimal type.
pub(super) fn exact_digits(data_type: &DataType) -> Option<(i32, i32)> {
    match data_type {
        DataType::Int8 | DataType::UInt8 => Some((3, 0)),
        DataType::Int16 | DataType::UInt16 => Some((5, 0)),
        DataType::Int32 | DataType::UInt32 => Some((10, 0)),
        DataType::Int64 | DataType::UInt64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some(((*precision).into(), (*scale).into())),
        _ => None,
    }
}

/// Unsigned numbers come only from DataFusion's counts and positions, which are `BIGINT` in Flink.
pub(super) fn signed(data_type: &DataType) -> DataType {
    if data_type.is_unsigned_integer() { DataType::Int64 } else { data_type.clone() }
}

/// The type to which both convert, for a comparison or for the branches of a `CASE` or `UNION`.
pub(super) fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (left, right) {
        _ if is_text(left) && is_text(right) => Utf8View,
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if is_bytes(left) && is_bytes(right) => BinaryView,
        _ if left.is_integer() && right.is_integer() => {
            std::cmp::max_by_key(signed(left), signed(right), DataType::primitive_width)
        }
        (Float32, other) | (other, Float32) if other.is_integer() => Float32,
        (Float32 | Float64, other) | (other, Float32 | Float64) if other.is_numeric() => Float64,
        (Decimal128(..), _) | (_, Decimal128(..)) => {
            let ((p1, s1), (p2, s2)) = (exact_digits(left)?, exact_digits(right)?);
            let whole = (p1 - s1).max(p2 - s2);
            let scale = s1.max(s2).min(38 - whole);
            Decimal128((whole + scale) as u8, scale as i8)
        }
        (Timestamp(a, zone_a), Timestamp(b, zone_b)) => {
            Timestamp(*a.max(b).max(&TimeUnit::Millisecond), zone_a.clone().or(zone_b.clone()))
        }
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => time.clone(),
        (Time32(a) | Time64(a), Time32(b) | Time64(b)) => if a < b { right } else { left }.clone(),
        (List(a), List(b)) => DataType::new_list(common_type(a.data_type(), b.data_type())?, true),
        (Map(..), Map(..)) => {
            let (a, b) = (map_parts(left)?, map_parts(right)?);
            map_data_type(common_type(a.0, b.0)?, common_type(a.1, b.1)?)
        }
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let members = a.iter().zip(b);
            let members = members
                .map(|(a, b)| Some(Field::new(a.name(), common_type(a.data_type(), b.data_type())?, true)));
            Struct(members.collect::<Option<Fields>>()?)
        }
        _ => return None,
    })
}

/// The common type of the values that `what` chooses among. Text and a scalar type meet in text.
pub(super) fn unify<'a>(what: &str, types: impl IntoIterator<Item = &'a DataType>) -> Result<DataType> {
    types.into_iter().try_fold(DataType::Null, |so_far, next| {
        let as_text = (is_text(&so_far) || is_text(next)) && !so_far.is_nested() && !next.is_nested();
        common_type(&so_far, next).or(as_text.then_some(DataType::Utf8View)).ok_or_else(|| {
            Error::invalid(format!("{what} cannot mix {} and {}", sql_name(&so_far), sql_name(next)))
                .near(what)
                .help("cast one to the type of the other")
        })
    })
}

/// How SQL spells a type.
pub fn sql_name(data_type: &DataType) -> String {
    use DataType::*;
    match (data_type, map_parts(data_type)) {
        (_, Some((key, value))) => format!("MAP<{}, {}>", sql_name(key), sql_name(value)),
        (Int8, _) => "TINYINT".into(),
        (Int16, _) => "SMALLINT".into(),
        (Int32, _) => "INT".into(),
        (Int64 | UInt64, _) => "BIGINT".into(),
        (Float32, _) => "FLOAT".into(),
        (Float64, _) => "DOUBLE".into(),
        (Decimal128(precision, scale), _) => format!("DECIMAL({precision}, {scale})"),
        (Date32, _) => "DATE".into(),
        (Time32(unit) | Time64(unit), _) => format!("TIME({})", digits_of(*unit)),
        (Timestamp(unit, None), _) => format!("TIMESTAMP({})", digits_of(*unit)),
        (Timestamp(unit, Some(_)), _) => format!("TIMESTAMP_LTZ({})", digits_of(*unit)),
        (Interval(_) | Duration(_), _) => "INTERVAL".into(),
        (List(element), _) => format!("ARRAY<{}>", sql_name(element.data_type())),
        (Struct(fields), _) => {
            let fields =
                fields.iter().map(|field| format!("{} {}", field.name(), sql_name(field.data_type())));
            format!("ROW<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        _ if is_text(data_type) => "STRING".into(),
        _ if is_bytes(data_type) => "BYTES".into(),
        _ => data_type.to_string().to_uppercase(),
    }
}
