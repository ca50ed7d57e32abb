//! `HASH_CODE`, which is Java's `hashCode` of the object in which Flink holds a value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit};

use crate::Result;
use crate::function::calendar::TickColumn;
use crate::function::call::KernelCall;
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::param::Param::Any;
use crate::function::types::{is_datetime, is_exact_number, is_string, sql_name};
use crate::time::nanos_per_tick;

const NANOS_PER_MILLI: i128 = 1_000_000;

pub static FUNCTIONS: &[ScalarDefinition] =
    &[define("hash_code", &[Any], Returns::Computed(hash_code_type), hash_code)];

fn hash_code_type(site: &CallSite) -> Result<DataType> {
    let value = &site.types[0];
    let is_plain =
        matches!(value, DataType::Null | DataType::Boolean | DataType::Float32 | DataType::Float64);
    if is_plain || is_string(value) || is_exact_number(value) || is_datetime(value) {
        return Ok(DataType::Int32);
    }
    Err(site.invalid(format!("takes text, a number, a boolean or a time, not {}", sql_name(value))))
}

fn hash_code(call: &KernelCall) -> Result<ArrayRef> {
    let values = &call.args[0];
    let hashes: Int32Array = match *values.data_type() {
        DataType::Utf8View => Int32Array::from_unary(values.as_string_view(), hash_string),
        DataType::Boolean => {
            Int32Array::from_unary(values.as_boolean(), |value| if value { 1231 } else { 1237 })
        }
        // Java has one NaN.
        DataType::Float32 => values.as_primitive::<Float32Type>().unary(|value| {
            let value = if value.is_nan() { f32::NAN } else { value };
            value.to_bits() as i32
        }),
        DataType::Float64 => values.as_primitive::<Float64Type>().unary(|value| {
            let value = if value.is_nan() { f64::NAN } else { value };
            hash_long(value.to_bits() as i64)
        }),
        DataType::Int64 | DataType::UInt64 => {
            cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary(hash_long)
        }
        DataType::Decimal128(_, scale) => values
            .as_primitive::<Decimal128Type>()
            .unary(|unscaled| combine(hash_big_integer(unscaled), scale.into())),
        DataType::Timestamp(unit, _) => TickColumn::from_stored(values)?.values.unary(|ticks| {
            let nanos = i128::from(ticks) * i128::from(nanos_per_tick(unit));
            let millis = nanos.div_euclid(NANOS_PER_MILLI) as i64;
            combine(hash_long(millis), nanos.rem_euclid(NANOS_PER_MILLI) as i32)
        }),
        DataType::Time32(_) | DataType::Time64(_) => {
            TickColumn::from_stored(values)?.in_unit(TimeUnit::Millisecond).unary(|millis| millis as i32)
        }
        // A smaller integer is its own hash code, and a date has the number of its day.
        _ => cast(values, &DataType::Int32)?.as_primitive::<Int32Type>().clone(),
    };
    Ok(Arc::new(hashes))
}

/// Java's way to add one more part to a hash code.
fn combine(hash: i32, part: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(part)
}

/// Flink takes the absolute value, for strings only.
fn hash_string(text: &str) -> i32 {
    text.encode_utf16().map(i32::from).fold(0, combine).wrapping_abs()
}

fn hash_long(value: i64) -> i32 {
    (value ^ (value >> 32)) as i32
}

fn hash_big_integer(value: i128) -> i32 {
    let words = [96, 64, 32, 0].map(|shift| (value.unsigned_abs() >> shift) as i32);
    words.into_iter().fold(0, combine).wrapping_mul(value.signum() as i32)
}
