//! Writes single values as bare text, which each format then quotes in its own way.

use std::io::Write;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;

use super::Cell;
use super::calendar::{self, Notation};
use crate::Result;
use crate::time::raw_ticks;

/// The column in the layout that the encoders know for its kind of value. What has no such layout,
/// such as an interval, becomes text.
pub fn canonical(column: &ArrayRef) -> Result<ArrayRef> {
    use DataType as T;
    let wanted = match column.data_type() {
        T::Dictionary(_, values) => return canonical(&cast(column, values)?),
        T::Null | T::Utf8 | T::LargeUtf8 => T::Utf8View,
        T::Binary | T::LargeBinary | T::FixedSizeBinary(_) => T::BinaryView,
        T::Float16 => T::Float32,
        T::Date64 => T::Date32,
        T::Decimal32(digits, scale) | T::Decimal64(digits, scale) => T::Decimal128(*digits, *scale),
        T::LargeList(item) | T::FixedSizeList(item, _) => T::List(item.clone()),
        T::Boolean | T::Float32 | T::Float64 | T::Decimal128(..) | T::Utf8View | T::BinaryView => {
            return Ok(column.clone());
        }
        T::Date32 | T::Time32(_) | T::Time64(_) | T::Timestamp(..) => return Ok(column.clone()),
        T::List(_) | T::Map(..) | T::Struct(_) => return Ok(column.clone()),
        integer if integer.is_integer() => return Ok(column.clone()),
        _ => return Ok(std::sync::Arc::new(as_arrow_shows_it(column)?)),
    };
    Ok(cast(column, &wanted)?)
}

fn as_arrow_shows_it(column: &ArrayRef) -> Result<StringViewArray> {
    let options = FormatOptions::new();
    let formatter = ArrayFormatter::try_new(column, &options)?;
    let text = |row| column.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose();
    Ok((0..column.len()).map(text).collect::<Result<_, _>>()?)
}

/// `cell`, with `null` written for the column's nulls.
pub fn or_null(column: &dyn Array, null: &[u8], cell: Cell) -> Cell {
    let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0).cloned() else { return cell };
    let null = null.to_vec();
    Box::new(move |row, out| if nulls.is_null(row) { out.extend_from_slice(&null) } else { cell(row, out) })
}

/// Writes the values of a canonical column that is not nested. It is not called for nulls.
pub fn bare(column: &ArrayRef, notation: Notation) -> Result<Cell> {
    Ok(match *column.data_type() {
        DataType::Boolean => {
            let values = column.as_boolean().values().clone();
            Box::new(move |row, out| {
                out.extend_from_slice(if values.value(row) { b"true" } else { b"false" });
            })
        }
        DataType::Int8 => each::<Int8Type>(column, integer),
        DataType::Int16 => each::<Int16Type>(column, integer),
        DataType::Int32 => each::<Int32Type>(column, integer),
        DataType::Int64 => each::<Int64Type>(column, integer),
        DataType::UInt8 => each::<UInt8Type>(column, integer),
        DataType::UInt16 => each::<UInt16Type>(column, integer),
        DataType::UInt32 => each::<UInt32Type>(column, integer),
        DataType::UInt64 => each::<UInt64Type>(column, integer),
        DataType::Float32 => each::<Float32Type>(column, move |value, out| float(value, notation, out)),
        DataType::Float64 => each::<Float64Type>(column, move |value, out| float(value, notation, out)),
        DataType::Decimal128(_, scale) => {
            each::<Decimal128Type>(column, move |value, out| decimal(value, scale, out))
        }
        DataType::Date32 => each::<Date32Type>(column, |days, out| calendar::date(days.into(), out)),
        DataType::Time32(unit) => each::<Int32Type>(&cast(column, &DataType::Int32)?, move |ticks, out| {
            calendar::time(ticks.into(), unit, notation, out);
        }),
        DataType::Time64(unit) => each::<Int64Type>(&cast(column, &DataType::Int64)?, move |ticks, out| {
            calendar::time(ticks, unit, notation, out);
        }),
        DataType::Timestamp(unit, ref zone) => {
            let (ticks, zone) = (raw_ticks(column)?, zone.as_deref().map(str::parse::<Tz>).transpose()?);
            Box::new(move |row, out| calendar::timestamp(ticks[row], unit, zone, notation, out))
        }
        DataType::BinaryView => {
            let values = column.as_binary_view().clone();
            Box::new(move |row, out| base64(values.value(row), out))
        }
        _ => {
            let values =
                column.as_string_view_opt().cloned().map_or_else(|| as_arrow_shows_it(column), Ok)?;
            Box::new(move |row, out| out.extend_from_slice(values.value(row).as_bytes()))
        }
    })
}

fn each<T: ArrowPrimitiveType>(column: &ArrayRef, write: impl Fn(T::Native, &mut Vec<u8>) + 'static) -> Cell {
    let values = column.as_primitive::<T>().values().clone();
    Box::new(move |row, out| write(values[row], out))
}

fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The shortest text that reads back as the same number.
fn float<F: ryu::Float + Into<f64> + std::fmt::UpperExp>(value: F, notation: Notation, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if wide.is_nan() {
        out.extend_from_slice(b"NaN");
    } else if wide.is_infinite() {
        out.extend_from_slice(if wide > 0.0 { b"Infinity" } else { b"-Infinity" });
    } else if notation == Notation::Java && wide != 0.0 && !(1e-3..1e7).contains(&wide.abs()) {
        let text = format!("{value:E}");
        out.extend_from_slice(if text.contains('.') { text } else { text.replace('E', ".0E") }.as_bytes());
    } else {
        out.extend_from_slice(ryu::Buffer::new().format_finite(value).as_bytes());
    }
}

fn decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small).as_bytes(),
        Err(_) => buffer.format(unscaled.unsigned_abs()).as_bytes(),
    };
    let places = usize::from(scale.unsigned_abs());
    if unscaled < 0 {
        out.push(b'-');
    }
    if scale <= 0 {
        out.extend_from_slice(digits);
        out.resize(out.len() + if unscaled == 0 { 0 } else { places }, b'0');
    } else {
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        out.push(b'.');
        out.resize(out.len() + places - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    // Writing to a vector cannot fail, and dropping the encoder writes the padding.
    let _ = EncoderWriter::new(out, &BASE64_STANDARD).write_all(bytes);
}
