//! Casts values to strings, spelling them as Flink does.

use std::fmt::{self, Display, UpperExp, Write};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use chrono::{Datelike, NaiveDateTime, Timelike};

use crate::Result;
use crate::function::calendar::{TickColumn, day_time_nanos, ticks_to_datetime};
use crate::function::call::{ArgReader, build_strings};
use crate::function::offsets::trim_to_offsets;
use crate::function::pattern::push_padded;
use crate::function::types::{is_bytes, precision_of_unit};

/// Formats a column whose type is not an array, map or row. `precision` overrides the decimals of a second that the
/// unit of a time implies.
pub(super) fn format_scalars(
    column: &ArrayRef,
    session_zone: &str,
    precision: Option<u8>,
) -> Result<ArrayRef> {
    let rows = column.len();
    match column.data_type() {
        DataType::Boolean => {
            let booleans = ArgReader::new(column.as_boolean());
            build_strings(rows, |row, out| {
                out.write_str(if booleans.get(row)? { "TRUE" } else { "FALSE" }).ok()
            })
        }
        DataType::Float32 => {
            let floats = ArgReader::new(column.as_primitive::<Float32Type>());
            build_strings(rows, |row, out| write_float(floats.get(row)?, out).ok())
        }
        DataType::Float64 => {
            let doubles = ArgReader::new(column.as_primitive::<Float64Type>());
            build_strings(rows, |row, out| write_float(doubles.get(row)?, out).ok())
        }
        DataType::Timestamp(..) => {
            let TickColumn { values, unit } = TickColumn::local_times(column, session_zone)?;
            let ticks = ArgReader::new(&values);
            let precision = precision.unwrap_or(precision_of_unit(unit));
            build_strings(rows, |row, out| {
                push_timestamp(ticks_to_datetime(ticks.get(row)?, unit)?, precision, out);
                Some(())
            })
        }
        DataType::Time32(_) | DataType::Time64(_) => {
            let TickColumn { values, unit } = TickColumn::from_stored(column)?;
            let ticks = ArgReader::new(&values);
            build_strings(rows, |row, out| {
                let time = ticks_to_datetime(ticks.get(row)?, unit)?;
                let own_precision = if time.nanosecond() > 0 { precision_of_unit(unit) } else { 0 };
                push_time_of_day(time, precision.unwrap_or(own_precision), out);
                // The fraction of a `TIME` has no trailing zeros, but at least one digit.
                while out.contains('.') && out.ends_with('0') && !out.ends_with(".0") {
                    out.pop();
                }
                Some(())
            })
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let intervals = ArgReader::new(column.as_primitive::<IntervalMonthDayNanoType>());
            build_strings(rows, |row, out| write_interval(intervals.get(row)?, out).ok())
        }
        other if is_bytes(other) => {
            let bytes = cast(column, &DataType::BinaryView)?;
            let bytes = ArgReader::new(bytes.as_binary_view());
            build_strings(rows, |row, out| out.write_str(&String::from_utf8_lossy(bytes.get(row)?)).ok())
        }
        _ => Ok(cast(column, &DataType::Utf8View)?),
    }
}

/// The punctuation of a nested value. The value is a list of items, and each item has a part from each child column.
struct NestedSyntax {
    open: char,
    close: char,
    between_parts: &'static str,
}

/// `[1, 2]`
const ARRAY_SYNTAX: NestedSyntax = NestedSyntax { open: '[', close: ']', between_parts: "" };
/// `{a=1, b=2}`
const MAP_SYNTAX: NestedSyntax = NestedSyntax { open: '{', close: '}', between_parts: "=" };
/// `(a, 1)`, which is a single item.
const ROW_SYNTAX: NestedSyntax = NestedSyntax { open: '(', close: ')', between_parts: ", " };

/// Formats a column of arrays, maps or rows, whose child columns `format_child` formats. Returns `None` for a column
/// of any other type.
pub(super) fn format_nested(
    column: &ArrayRef,
    format_child: impl Fn(&ArrayRef) -> Result<ArrayRef>,
) -> Result<Option<ArrayRef>> {
    let join = |offsets: OffsetBuffer<i32>, children: &[ArrayRef], syntax| {
        let children = children.iter().map(&format_child).collect::<Result<Vec<_>>>()?;
        join_items(column, &offsets, &children, syntax).map(Some)
    };
    match column.data_type() {
        DataType::List(_) => {
            let list = column.as_list::<i32>();
            let (offsets, elements) = trim_to_offsets(list.offsets(), list.values());
            join(offsets, &[elements], ARRAY_SYNTAX)
        }
        DataType::Map(..) => {
            let map = column.as_map();
            let (offsets, entries) = trim_to_offsets(map.offsets(), map.entries());
            join(offsets, entries.as_struct().columns(), MAP_SYNTAX)
        }
        DataType::Struct(_) => join(
            OffsetBuffer::from_repeated_length(1, column.len()),
            column.as_struct().columns(),
            ROW_SYNTAX,
        ),
        _ => Ok(None),
    }
}

/// For each row of `column`, joins the items that `offsets` assign to it. `children` are string columns.
fn join_items(
    column: &ArrayRef,
    offsets: &OffsetBuffer<i32>,
    children: &[ArrayRef],
    syntax: NestedSyntax,
) -> Result<ArrayRef> {
    let children: Vec<_> = children.iter().map(|child| ArgReader::new(child.as_string_view())).collect();
    build_strings(column.len(), |row, out| {
        if column.is_null(row) {
            return None;
        }
        out.push(syntax.open);
        for item in offsets[row]..offsets[row + 1] {
            if item > offsets[row] {
                out.push_str(", ");
            }
            for (position, child) in children.iter().enumerate() {
                if position > 0 {
                    out.push_str(syntax.between_parts);
                }
                out.push_str(child.get(item as usize).unwrap_or("NULL"));
            }
        }
        out.push(syntax.close);
        Some(())
    })
}

/// Appends `2024-12-25 20:30:00` and `precision` decimals.
fn push_timestamp(time: NaiveDateTime, precision: u8, out: &mut String) {
    if time.year() < 0 {
        out.push('-');
    }
    push_padded(out, time.year().unsigned_abs(), 4);
    out.push('-');
    push_padded(out, time.month(), 2);
    out.push('-');
    push_padded(out, time.day(), 2);
    out.push(' ');
    push_time_of_day(time, precision, out);
}

/// Appends `20:30:00` and `precision` decimals.
fn push_time_of_day(time: NaiveDateTime, precision: u8, out: &mut String) {
    push_padded(out, time.hour(), 2);
    out.push(':');
    push_padded(out, time.minute(), 2);
    out.push(':');
    push_padded(out, time.second(), 2);
    if precision > 0 {
        out.push('.');
        push_padded(out, time.nanosecond() / 10_u32.pow(9 - u32::from(precision)), precision.into());
    }
}

/// Appends `+1-06` for years and months, and `+1 02:30:00.000` for days and time. An interval with both shows both.
fn write_interval(interval: IntervalMonthDayNano, out: &mut String) -> fmt::Result {
    let sign = |is_negative| if is_negative { '-' } else { '+' };
    let nanos = day_time_nanos(interval);
    if interval.months != 0 {
        let months = interval.months.unsigned_abs();
        write!(out, "{}{}-{:02}", sign(interval.months < 0), months / 12, months % 12)?;
        if nanos == 0 {
            return Ok(());
        }
        out.push(' ');
    }
    let millis = nanos.unsigned_abs() / 1_000_000;
    let seconds = millis / 1_000;
    let minutes = seconds / 60;
    let hours = minutes / 60;
    write!(out, "{}{} ", sign(nanos < 0), hours / 24)?;
    write!(out, "{:02}:{:02}:{:02}.{:03}", hours % 24, minutes % 60, seconds % 60, millis % 1_000)
}

/// Appends a float as Java spells it: always with a point, and with an exponent outside 0.001 to 10,000,000.
fn write_float(number: impl Copy + Into<f64> + Display + UpperExp, out: &mut String) -> fmt::Result {
    let double: f64 = number.into();
    if double.is_nan() {
        return out.write_str("NaN");
    }
    if double.is_infinite() {
        return out.write_str(if double < 0.0 { "-Infinity" } else { "Infinity" });
    }
    let start = out.len();
    if double == 0.0 || (1e-3..1e7).contains(&double.abs()) {
        write!(out, "{number}")?;
    } else {
        write!(out, "{number:E}")?;
    }
    let written = &out[start..];
    if !written.contains('.') {
        let mantissa_length = written.find('E').unwrap_or(written.len());
        out.insert_str(start + mantissa_length, ".0");
    }
    Ok(())
}
