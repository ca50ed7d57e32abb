//! Writes scalar values as unquoted text, which each format then quotes in its own way.

use std::fmt::UpperExp;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;

use super::datetime::{Notation, write_date, write_time, write_timestamp};
use crate::Result;
use crate::format::line_encoder::RowWriter;
use crate::time::{TimeZone, ZoneSyntax, raw_ticks};

/// Java writes a floating-point number without an exponent if its magnitude is in this range, or zero.
const JAVA_PLAIN_RANGE: Range<f64> = 1e-3..1e7;

/// Appends a column's value in the row with a given index to a buffer. One is built for each column of a batch.
pub type ValueWriter = Box<dyn Fn(usize, &mut Vec<u8>)>;

/// Casts a column to the one Arrow type that the writers know for its kind of value, such as `Utf8View` for any
/// strings. A column of a kind that they do not know, such as intervals, becomes strings.
pub fn canonical(column: &ArrayRef) -> Result<ArrayRef> {
    use DataType::*;
    let canonical_type = match column.data_type() {
        Dictionary(_, values) => return canonical(&cast(column, values)?),
        Null | Utf8 | LargeUtf8 => Utf8View,
        Binary | LargeBinary | FixedSizeBinary(_) => BinaryView,
        Float16 => Float32,
        Date64 => Date32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        LargeList(item) | FixedSizeList(item, _) => List(item.clone()),
        Boolean | Float32 | Float64 | Decimal128(..) | Utf8View | BinaryView => return Ok(column.clone()),
        Date32 | Time32(_) | Time64(_) | Timestamp(..) => return Ok(column.clone()),
        List(_) | Map(..) | Struct(_) => return Ok(column.clone()),
        other if other.is_integer() => return Ok(column.clone()),
        _ => return Ok(Arc::new(format_with_arrow(column)?)),
    };
    Ok(cast(column, &canonical_type)?)
}

/// The values of a column as Arrow displays them.
fn format_with_arrow(column: &ArrayRef) -> Result<StringViewArray> {
    let options = FormatOptions::new();
    let formatter = ArrayFormatter::try_new(column, &options)?;
    let mut strings = StringViewBuilder::with_capacity(column.len());
    for row in 0..column.len() {
        if column.is_valid(row) {
            strings.append_value(formatter.value(row).try_to_string()?);
        } else {
            strings.append_null();
        }
    }
    Ok(strings.finish())
}

/// Wraps `write_value` so that it writes `null_text` for the nulls of `column`.
pub fn with_null_text(column: &dyn Array, null_text: &'static [u8], write_value: ValueWriter) -> ValueWriter {
    let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0).cloned() else {
        return write_value;
    };
    Box::new(
        move |row, out| {
            if nulls.is_null(row) { out.extend_from_slice(null_text) } else { write_value(row, out) }
        },
    )
}

/// Makes a writer of values, which cannot fail, the writer of whole rows.
pub fn into_row_writer(write_value: ValueWriter) -> RowWriter<'static> {
    Box::new(move |row, out| {
        write_value(row, out);
        Ok(())
    })
}

/// Builds the writer for a [`canonical`] column that is not nested. The writer must not be called for a null.
pub fn scalar_writer(column: &ArrayRef, notation: Notation) -> Result<ValueWriter> {
    Ok(match *column.data_type() {
        DataType::Boolean => {
            let values = column.as_boolean().values().clone();
            Box::new(move |row, out| {
                out.extend_from_slice(if values.value(row) { b"true" } else { b"false" });
            })
        }
        DataType::Int8 => primitive_writer::<Int8Type>(column, write_integer),
        DataType::Int16 => primitive_writer::<Int16Type>(column, write_integer),
        DataType::Int32 => primitive_writer::<Int32Type>(column, write_integer),
        DataType::Int64 => primitive_writer::<Int64Type>(column, write_integer),
        DataType::UInt8 => primitive_writer::<UInt8Type>(column, write_integer),
        DataType::UInt16 => primitive_writer::<UInt16Type>(column, write_integer),
        DataType::UInt32 => primitive_writer::<UInt32Type>(column, write_integer),
        DataType::UInt64 => primitive_writer::<UInt64Type>(column, write_integer),
        DataType::Float32 => {
            primitive_writer::<Float32Type>(column, move |value, out| write_float(value, notation, out))
        }
        DataType::Float64 => {
            primitive_writer::<Float64Type>(column, move |value, out| write_float(value, notation, out))
        }
        DataType::Decimal128(_, scale) => {
            primitive_writer::<Decimal128Type>(column, move |value, out| write_decimal(value, scale, out))
        }
        DataType::Date32 => primitive_writer::<Date32Type>(column, |days, out| write_date(days.into(), out)),
        DataType::Time32(unit) => {
            let ticks = cast(column, &DataType::Int32)?;
            primitive_writer::<Int32Type>(&ticks, move |ticks, out| {
                write_time(ticks.into(), unit, notation, out)
            })
        }
        DataType::Time64(unit) => {
            let ticks = cast(column, &DataType::Int64)?;
            primitive_writer::<Int64Type>(&ticks, move |ticks, out| write_time(ticks, unit, notation, out))
        }
        DataType::Timestamp(unit, ref zone) => {
            let ticks = raw_ticks(column)?;
            let zone = zone.as_deref().map(|name| TimeZone::parse(name, ZoneSyntax::Arrow)).transpose()?;
            Box::new(move |row, out| write_timestamp(ticks[row], unit, zone, notation, out))
        }
        DataType::BinaryView => {
            let values = column.as_binary_view().clone();
            Box::new(move |row, out| write_base64(values.value(row), out))
        }
        _ => {
            let values = match column.as_string_view_opt() {
                Some(strings) => strings.clone(),
                None => format_with_arrow(column)?,
            };
            Box::new(move |row, out| out.extend_from_slice(values.value(row).as_bytes()))
        }
    })
}

fn primitive_writer<T: ArrowPrimitiveType>(
    column: &ArrayRef,
    write: impl Fn(T::Native, &mut Vec<u8>) + 'static,
) -> ValueWriter {
    let values = column.as_primitive::<T>().values().clone();
    Box::new(move |row, out| write(values[row], out))
}

pub fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Appends the shortest text that reads back as the same number.
fn write_float<F: ryu::Float + Into<f64> + UpperExp>(value: F, notation: Notation, out: &mut Vec<u8>) {
    let double: f64 = value.into();
    if double.is_nan() {
        out.extend_from_slice(b"NaN");
    } else if double.is_infinite() {
        out.extend_from_slice(if double > 0.0 { b"Infinity" } else { b"-Infinity" });
    } else if notation == Notation::Java && double != 0.0 && !JAVA_PLAIN_RANGE.contains(&double.abs()) {
        let mut text = format!("{value:E}");
        if !text.contains('.') {
            text = text.replace('E', ".0E");
        }
        out.extend_from_slice(text.as_bytes());
    } else {
        out.extend_from_slice(ryu::Buffer::new().format_finite(value).as_bytes());
    }
}

/// Appends a decimal with all the digits of its scale, and no exponent.
fn write_decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    // Formatting 64 bits is faster, and most values fit.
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
        if unscaled != 0 {
            out.resize(out.len() + places, b'0');
        }
        return;
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.resize(out.len() + places - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

fn write_base64(bytes: &[u8], out: &mut Vec<u8>) {
    // Writing to a vector cannot fail, and dropping the encoder writes the padding.
    let _ = EncoderWriter::new(out, &BASE64_STANDARD).write_all(bytes);
}
