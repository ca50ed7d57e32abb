//! Writes values as text, the way Flink does.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use chrono::{Datelike, NaiveDateTime, Timelike};

use super::{Conversion, used};
use crate::Result;
use crate::function::calendar::{Ticks, date_time};
use crate::function::call::{Arg, written};
use crate::function::pattern::push_padded;
use crate::function::scalar::interval::nanos_of;
use crate::function::types::{digits_of, is_bytes};

pub(super) fn spell(column: &ArrayRef, conversion: &Conversion) -> Result<ArrayRef> {
    let rows = column.len();
    let as_text = |column: &ArrayRef| conversion.apply(column, &DataType::Utf8View);
    match column.data_type() {
        DataType::Boolean => {
            let flags = Arg::new(column.as_boolean());
            written(rows, |row, out| out.write_str(if flags.get(row)? { "TRUE" } else { "FALSE" }).ok())
        }
        DataType::Float32 => {
            let floats = Arg::new(column.as_primitive::<Float32Type>());
            written(rows, |row, out| float(floats.get(row)?, out))
        }
        DataType::Float64 => {
            let doubles = Arg::new(column.as_primitive::<Float64Type>());
            written(rows, |row, out| float(doubles.get(row)?, out))
        }
        DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_) => {
            let ticks = Ticks::local(column, &conversion.zone)?;
            let (values, dated) =
                (Arg::new(&ticks.values), matches!(column.data_type(), DataType::Timestamp(..)));
            written(rows, |row, out| {
                let time = date_time(values.get(row)?, ticks.unit)?;
                let usual = if dated || time.nanosecond() > 0 { digits_of(ticks.unit) } else { 0 };
                clock(time, dated, conversion.precision.unwrap_or(usual), out);
                // The fraction of a time of day has no trailing zeros, but at least one digit.
                while !dated && out.contains('.') && out.ends_with('0') && !out.ends_with(".0") {
                    out.pop();
                }
                Some(())
            })
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let intervals = Arg::new(column.as_primitive::<IntervalMonthDayNanoType>());
            written(rows, |row, out| interval(intervals.get(row)?, out).ok())
        }
        DataType::List(_) => {
            let (offsets, values) = used(column.as_list::<i32>().offsets(), column.as_list::<i32>().values());
            joined(column, &offsets, &[as_text(&values)?], ['[', ']'], "")
        }
        DataType::Map(..) => {
            let (offsets, pairs) = used(column.as_map().offsets(), column.as_map().entries());
            let pairs = pairs.as_struct().columns().iter().map(as_text).collect::<Result<Vec<_>>>()?;
            joined(column, &offsets, &pairs, ['{', '}'], "=")
        }
        DataType::Struct(_) => {
            let members = column.as_struct().columns().iter().map(as_text).collect::<Result<Vec<_>>>()?;
            joined(column, &OffsetBuffer::from_repeated_length(1, rows), &members, ['(', ')'], ", ")
        }
        other if is_bytes(other) => {
            let bytes = cast(column, &DataType::BinaryView)?;
            let bytes = Arg::new(bytes.as_binary_view());
            written(rows, |row, out| out.write_str(&String::from_utf8_lossy(bytes.get(row)?)).ok())
        }
        _ => Ok(cast(column, &DataType::Utf8View)?),
    }
}

fn joined(
    column: &ArrayRef,
    offsets: &OffsetBuffer<i32>,
    parts: &[ArrayRef],
    brackets: [char; 2],
    between_parts: &str,
) -> Result<ArrayRef> {
    let parts: Vec<_> = parts.iter().map(|part| Arg::new(part.as_string_view())).collect();
    written(column.len(), |row, out| {
        column.is_valid(row).then(|| {
            out.push(brackets[0]);
            for item in offsets[row]..offsets[row + 1] {
                out.push_str(if item > offsets[row] { ", " } else { "" });
                for (position, part) in parts.iter().enumerate() {
                    out.push_str(if position > 0 { between_parts } else { "" });
                    out.push_str(part.get(item as usize).unwrap_or("NULL"));
                }
            }
            out.push(brackets[1]);
        })
    })
}

fn clock(time: NaiveDateTime, dated: bool, precision: u8, out: &mut String) {
    let mut field = |before: &str, number, width| {
        out.push_str(before);
        push_padded(out, number, width);
    };
    if dated {
        field(if time.year() < 0 { "-" } else { "" }, time.year().unsigned_abs(), 4);
        field("-", time.month(), 2);
        field("-", time.day(), 2);
    }
    field(if dated { " " } else { "" }, time.hour(), 2);
    field(":", time.minute(), 2);
    field(":", time.second(), 2);
    if precision > 0 {
        field(".", time.nanosecond() / 10_u32.pow(9 - u32::from(precision)), precision.into());
    }
}

/// `+1-06` for months, and `+1 02:30:00.000` for days and time. An interval that has both shows both.
fn interval(interval: IntervalMonthDayNano, out: &mut String) -> std::fmt::Result {
    let sign = |is_negative| if is_negative { '-' } else { '+' };
    let nanos = nanos_of(interval);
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

/// As Java spells it: always with a point, and with an exponent outside 0.001 to 10,000,000.
pub(in crate::function) fn float<F>(number: F, out: &mut String) -> Option<()>
where
    F: Copy + Into<f64> + std::fmt::Display + std::fmt::UpperExp,
{
    let (wide, start) = (number.into(), out.len());
    if wide.is_nan() {
        out.push_str("NaN");
    } else if wide.is_infinite() {
        out.push_str(if wide < 0.0 { "-Infinity" } else { "Infinity" });
    } else {
        let plain = wide == 0.0 || (1e-3..1e7).contains(&wide.abs());
        if plain { write!(out, "{number}") } else { write!(out, "{number:E}") }.ok()?;
        if !out[start..].contains('.') {
            out.insert_str(out[start..].find('E').map_or(out.len(), |at| start + at), ".0");
        }
    }
    Some(())
}
