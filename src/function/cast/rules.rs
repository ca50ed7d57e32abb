//! Which casts exist in Flink, and which of them Arrow's own cast computes correctly.

use arrow::datatypes::DataType;

use crate::function::types::{exact_digits, is_bytes, is_datetime, is_exact_number, is_string, map_types};

/// Whether Flink has a cast between two types.
pub fn is_cast_defined(from: &DataType, to: &DataType) -> bool {
    use DataType::{List, Struct, Time32, Time64, Timestamp};
    match (from, to) {
        _ if from == to || from.is_null() || is_string(to) => true,
        _ if is_string(from) => is_number_or_boolean(to) || is_datetime(to) || is_bytes(to),
        (Timestamp(..), other) | (other, Timestamp(..)) => is_datetime(other),
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => true,
        (List(from), List(to)) => is_cast_defined(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| is_cast_defined(from.data_type(), to.data_type()))
        }
        _ => match (map_types(from), map_types(to)) {
            (Some(from), Some(to)) => {
                is_cast_defined(from.key, to.key) && is_cast_defined(from.value, to.value)
            }
            _ => (is_number_or_boolean(from) && is_number_or_boolean(to)) || (is_bytes(from) && is_bytes(to)),
        },
    }
}

fn is_number_or_boolean(data_type: &DataType) -> bool {
    is_exact_number(data_type)
        || matches!(data_type, DataType::Float32 | DataType::Float64 | DataType::Boolean)
}

/// Whether a cast can be left to Arrow, because that yields Flink's result or because Flink has no such cast. The
/// optimizer sees through Arrow's casts, so plans use them wherever they can.
pub fn arrow_cast_suffices(from: &DataType, to: &DataType) -> bool {
    use DataType::{Decimal128, Float32, Float64, Timestamp};
    match (from, to) {
        _ if from == to || from.is_null() || !is_cast_defined(from, to) => true,
        _ if (is_string(from) && is_string(to)) || (is_bytes(from) && is_bytes(to)) => true,
        // Not even to a finer unit, because the optimizer would truncate a constant to the coarser one instead.
        (Timestamp(from_unit, Some(_)), Timestamp(to_unit, Some(_))) => from_unit == to_unit,
        (Float32, Float64) => true,
        (_, Float32 | Float64) => from.is_integer(),
        (_, Decimal128(..)) => match (exact_digits(from), exact_digits(to)) {
            (Some(from), Some(to)) => from.scale <= to.scale && from.whole() <= to.whole(),
            _ => false,
        },
        _ if from.is_integer() && to.is_integer() => {
            to.is_unsigned_integer() || from.primitive_width() <= to.primitive_width()
        }
        _ => false,
    }
}
