//! Writes the values of Arrow columns in PostgreSQL's binary form, for `COPY` and for parameters.
//!
//! A column's Arrow type alone decides the form. The server converts it to the type of its own column.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{ArrowNativeType, DataType, TimeUnit};
use tokio_postgres::types::{Kind, Type};

use super::kind::{EPOCH_DAYS, EPOCH_MICROS};
use super::parse_binary::{GROUP_DIGITS, NEGATIVE_SIGN, POSITIVE_SIGN};
use super::raw_rows::{NULL_LENGTH, write_field};
use crate::chunk::fixed_width_values;
use crate::function::types::sql_name;
use crate::time::{TimeZone, ZoneSyntax, nanos_per_tick};
use crate::{Error, Result};

/// Appends the value in a row, which is not null, after its length.
type WriteValue<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

/// Writes the values of one column.
pub struct ValueWriter<'a> {
    column: &'a ArrayRef,
    write_value: WriteValue<'a>,
}

/// The PostgreSQL type as which values of `data_type` are sent.
pub fn parameter_type(data_type: &DataType) -> Result<Type> {
    let types = match data_type {
        DataType::List(item) => scalar_and_array_type(item.data_type()).map(|(_, array)| array),
        _ => scalar_and_array_type(data_type).map(|(scalar, _)| scalar),
    };
    types.ok_or_else(|| {
        Error::unsupported(format!("sending {} to PostgreSQL", sql_name(data_type)))
            .help("turn the value into a STRING, which a json or jsonb column takes")
    })
}

fn scalar_and_array_type(data_type: &DataType) -> Option<(Type, Type)> {
    Some(match data_type {
        DataType::Boolean => (Type::BOOL, Type::BOOL_ARRAY),
        DataType::Int8 | DataType::Int16 => (Type::INT2, Type::INT2_ARRAY),
        DataType::Int32 => (Type::INT4, Type::INT4_ARRAY),
        DataType::Int64 => (Type::INT8, Type::INT8_ARRAY),
        DataType::Float32 => (Type::FLOAT4, Type::FLOAT4_ARRAY),
        DataType::Float64 => (Type::FLOAT8, Type::FLOAT8_ARRAY),
        DataType::Decimal128(_, 0..) => (Type::NUMERIC, Type::NUMERIC_ARRAY),
        DataType::Utf8View => (Type::TEXT, Type::TEXT_ARRAY),
        DataType::BinaryView => (Type::BYTEA, Type::BYTEA_ARRAY),
        DataType::Date32 => (Type::DATE, Type::DATE_ARRAY),
        DataType::Time32(_) | DataType::Time64(_) => (Type::TIME, Type::TIME_ARRAY),
        DataType::Timestamp(_, None) => (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
        DataType::Timestamp(_, Some(_)) => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
        _ => return None,
    })
}

/// The session's `zone` as PostgreSQL reads it. There an offset has the opposite sign, as in POSIX.
pub fn postgres_zone_name(zone: &str) -> Result<String> {
    if !zone.starts_with(['+', '-']) {
        return Ok(zone.to_owned());
    }
    let minutes = TimeZone::parse(zone, ZoneSyntax::Arrow)?.offset_at(0).unwrap_or(0) / 60;
    let sign = if minutes < 0 { '+' } else { '-' };
    Ok(format!("UTC{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60))
}

/// Fails for a type that has no [`parameter_type`].
pub fn value_writer(column: &ArrayRef) -> Result<ValueWriter<'_>> {
    let postgres_type = parameter_type(column.data_type())?;
    let write_value: WriteValue = match column.data_type() {
        DataType::Boolean => {
            let values = column.as_boolean();
            infallible(move |row, out| write_field(&[values.value(row).into()], out))
        }
        DataType::Int8 => fixed_width(column, |value: i8| Some(i16::from(value).to_be_bytes())),
        DataType::Int16 => fixed_width(column, |value: i16| Some(value.to_be_bytes())),
        DataType::Int32 | DataType::Float32 => fixed_width(column, |bits: i32| Some(bits.to_be_bytes())),
        DataType::Int64 | DataType::Float64 => fixed_width(column, |bits: i64| Some(bits.to_be_bytes())),
        DataType::Date32 => {
            fixed_width(column, |days: i32| Some(days.checked_sub(EPOCH_DAYS)?.to_be_bytes()))
        }
        &DataType::Time32(unit) => {
            fixed_width(column, move |ticks: i32| Some(micros(ticks.into(), unit)?.to_be_bytes()))
        }
        &DataType::Time64(unit) => {
            fixed_width(column, move |ticks: i64| Some(micros(ticks, unit)?.to_be_bytes()))
        }
        &DataType::Timestamp(unit, _) => fixed_width(column, move |ticks: i64| {
            Some(micros(ticks, unit)?.checked_sub(EPOCH_MICROS)?.to_be_bytes())
        }),
        &DataType::Decimal128(_, scale) => {
            let values = fixed_width_values::<i128>(column);
            infallible(move |row, out| write_numeric(values[row], scale, out))
        }
        DataType::BinaryView => {
            let values = column.as_binary_view();
            infallible(move |row, out| write_field(values.value(row), out))
        }
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            let items = value_writer(lists.values())?;
            let Kind::Array(item_type) = postgres_type.kind().clone() else {
                return Err(Error::internal("a list is not sent as an array"));
            };
            Box::new(move |row, out| {
                let offsets = lists.value_offsets();
                let start = out.len();
                out.extend_from_slice(&NULL_LENGTH);
                items.write_array(offsets[row] as usize..offsets[row + 1] as usize, &item_type, out)?;
                let length = (out.len() - start - NULL_LENGTH.len()) as i32;
                out[start..start + NULL_LENGTH.len()].copy_from_slice(&length.to_be_bytes());
                Ok(())
            })
        }
        _ => {
            let values = column.as_string_view();
            Box::new(move |row, out| write_text(values.value(row), out))
        }
    };
    Ok(ValueWriter { column, write_value })
}

impl ValueWriter<'_> {
    /// Appends the length and the bytes of the value in `row`.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        if self.column.is_valid(row) {
            return (self.write_value)(row, out);
        }
        out.extend_from_slice(&NULL_LENGTH);
        Ok(())
    }

    /// Appends the values in `rows` as an array of `item_type`, without a length before it.
    fn write_array(&self, mut rows: Range<usize>, item_type: &Type, out: &mut Vec<u8>) -> Result<()> {
        write_array_header(rows.len(), item_type, out);
        rows.try_for_each(|row| self.write(row, out))
    }

    /// Appends all values as an array to look up. One that PostgreSQL cannot hold becomes a null, which matches nothing.
    pub fn write_keys(&self, item_type: &Type, out: &mut Vec<u8>) {
        write_array_header(self.column.len(), item_type, out);
        for row in 0..self.column.len() {
            if self.write(row, out).is_err() {
                out.extend_from_slice(&NULL_LENGTH);
            }
        }
    }
}

/// Writes that there is one dimension, that nulls may occur, the items' type, their number and the lower bound.
fn write_array_header(len: usize, item_type: &Type, out: &mut Vec<u8>) {
    for word in [1, 1, item_type.oid(), len as u32, 1] {
        out.extend_from_slice(&word.to_be_bytes());
    }
}

fn infallible<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> WriteValue<'a> {
    Box::new(move |row, out| {
        write(row, out);
        Ok(())
    })
}

/// `to_bytes` returns `None` for a value that PostgreSQL cannot hold.
fn fixed_width<'a, T: ArrowNativeType, const N: usize>(
    column: &ArrayRef,
    to_bytes: impl Fn(T) -> Option<[u8; N]> + 'a,
) -> WriteValue<'a> {
    let values = fixed_width_values::<T>(column);
    Box::new(move |row, out| {
        let bytes =
            to_bytes(values[row]).ok_or_else(|| Error::failed("a time is out of PostgreSQL's range"))?;
        write_field(&bytes, out);
        Ok(())
    })
}

fn micros(ticks: i64, unit: TimeUnit) -> Option<i64> {
    match unit {
        TimeUnit::Nanosecond => Some(ticks.div_euclid(1000)),
        coarser => ticks.checked_mul(nanos_per_tick(coarser) / 1000),
    }
}

fn write_text(text: &str, out: &mut Vec<u8>) -> Result<()> {
    if text.contains('\0') {
        let error = Error::failed("PostgreSQL's text cannot hold the character U+0000");
        return Err(error.help("remove it in the query, or use a bytea column"));
    }
    write_field(text.as_bytes(), out);
    Ok(())
}

/// Writes `value` divided by ten to the power of `scale`, in groups of four digits that are aligned to the point.
fn write_numeric(value: i128, scale: i8, out: &mut Vec<u8>) {
    const GROUP_BASE: u128 = 10_u128.pow(GROUP_DIGITS as u32);
    const MAX_GROUPS: usize = 12;
    let mut groups = [0_i16; MAX_GROUPS];
    let mut group_count = 0;
    let mut rest = value.unsigned_abs();
    let odd_digits = i32::from(scale) % GROUP_DIGITS;
    if odd_digits > 0 {
        let divisor = 10_u128.pow(odd_digits as u32);
        groups[0] = (rest % divisor * (GROUP_BASE / divisor)) as i16;
        group_count = 1;
        rest /= divisor;
    }
    while rest > 0 {
        groups[group_count] = (rest % GROUP_BASE) as i16;
        group_count += 1;
        rest /= GROUP_BASE;
    }
    let fraction_groups = (scale as u32).div_ceil(GROUP_DIGITS as u32) as i16;
    let weight = group_count as i16 - fraction_groups - 1;
    let sign = if value < 0 { NEGATIVE_SIGN } else { POSITIVE_SIGN };
    let header = [group_count as i16, weight, sign, scale.into()];

    out.extend_from_slice(&(2 * (header.len() + group_count) as i32).to_be_bytes());
    for word in header.iter().chain(groups[..group_count].iter().rev()) {
        out.extend_from_slice(&word.to_be_bytes());
    }
}
