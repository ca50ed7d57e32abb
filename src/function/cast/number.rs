//! Casts among numbers and booleans, by Java's rules.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type};

use super::from_string::parse_decimal;
use crate::Result;

/// Casts a column of numbers or booleans to another such type. An integer that does not fit wraps around, and a
/// decimal that does not fit becomes null.
pub(super) fn cast_number(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match (column.data_type(), to) {
        (DataType::Boolean, DataType::Decimal128(..)) => Ok(cast(&cast(column, &DataType::Int8)?, to)?),
        (DataType::Decimal128(..), DataType::Boolean) => Ok(cast(&cast(column, &DataType::Float64)?, to)?),
        (DataType::Float32 | DataType::Float64, &DataType::Decimal128(precision, scale)) => {
            // What is rounded is the shortest decimal spelling, so 1.005 goes up although its binary value is lower.
            let doubles = cast(column, &DataType::Float64)?;
            let mut buffer = ryu::Buffer::new();
            let to_decimal = |value: Option<f64>| parse_decimal(buffer.format(value?), precision, scale);
            let decimals: Decimal128Array =
                doubles.as_primitive::<Float64Type>().iter().map(to_decimal).collect();
            Ok(Arc::new(decimals.with_data_type(to.clone())))
        }
        _ if !to.is_signed_integer() => Ok(cast(column, to)?),
        (DataType::Float32 | DataType::Float64, _) => {
            // A float saturates at the bounds of a `BIGINT` or an `INT`, and wraps from `INT` to the narrower types.
            let doubles = cast(column, &DataType::Float64)?;
            let doubles = doubles.as_primitive::<Float64Type>();
            Ok(match to {
                DataType::Int64 => Arc::new(doubles.unary::<_, Int64Type>(|value| value as i64)),
                _ => keep_low_bits(&doubles.unary(|value| i64::from(value as i32)), to),
            })
        }
        (DataType::Decimal128(_, scale), _) => {
            let unscaled_one = 10_i128.pow(scale.unsigned_abs().into());
            let wholes = column.as_primitive::<Decimal128Type>().unary(|value| (value / unscaled_one) as i64);
            Ok(keep_low_bits(&wholes, to))
        }
        _ => Ok(keep_low_bits(cast(column, &DataType::Int64)?.as_primitive(), to)),
    }
}

/// Narrows integers to the signed type `to`, wrapping around.
fn keep_low_bits(values: &Int64Array, to: &DataType) -> ArrayRef {
    match to {
        DataType::Int8 => Arc::new(values.unary::<_, Int8Type>(|value| value as i8)),
        DataType::Int16 => Arc::new(values.unary::<_, Int16Type>(|value| value as i16)),
        DataType::Int32 => Arc::new(values.unary::<_, Int32Type>(|value| value as i32)),
        _ => Arc::new(values.clone()),
    }
}
