//! The canonical text of a constant. It leaves out the width of a number, the layout of a text and the unit of a time.

use arrow::array::Array;
use datafusion::common::ScalarValue;

use super::text::CanonicalText;

const MICRO: i128 = 1_000;
const MILLI: i128 = 1_000_000;
const SECOND: i128 = 1_000_000_000;

pub fn literal(value: &ScalarValue) -> CanonicalText {
    use ScalarValue as V;
    match value {
        _ if value.is_null() => CanonicalText::atom("null".into()),
        V::Boolean(Some(flag)) => plain(flag),
        V::Int8(Some(number)) => plain(number),
        V::Int16(Some(number)) => plain(number),
        V::Int32(Some(number)) => plain(number),
        V::Int64(Some(number)) => plain(number),
        V::UInt8(Some(number)) => plain(number),
        V::UInt16(Some(number)) => plain(number),
        V::UInt32(Some(number)) => plain(number),
        V::UInt64(Some(number)) => plain(number),
        V::Float32(Some(number)) => CanonicalText::atom(format!("{:e}", f64::from(*number))),
        V::Float64(Some(number)) => CanonicalText::atom(format!("{number:e}")),
        V::Decimal128(Some(unscaled), _, scale) => {
            CanonicalText::call("decimal", [plain(unscaled), plain(scale)])
        }
        V::Utf8(Some(text)) | V::LargeUtf8(Some(text)) | V::Utf8View(Some(text)) => {
            CanonicalText::atom(format!("'{}'", text.replace('\'', "''")))
        }
        V::Binary(Some(bytes))
        | V::LargeBinary(Some(bytes))
        | V::BinaryView(Some(bytes))
        | V::FixedSizeBinary(_, Some(bytes)) => CanonicalText::call("bytes", bytes.iter().map(plain)),
        V::Date32(Some(days)) => CanonicalText::call("date", [plain(days)]),
        V::Time32Second(Some(ticks)) => nanos("time", *ticks, SECOND),
        V::Time32Millisecond(Some(ticks)) => nanos("time", *ticks, MILLI),
        V::Time64Microsecond(Some(ticks)) => nanos("time", *ticks, MICRO),
        V::Time64Nanosecond(Some(ticks)) => nanos("time", *ticks, 1),
        V::TimestampSecond(Some(ticks), _) => nanos("timestamp", *ticks, SECOND),
        V::TimestampMillisecond(Some(ticks), _) => nanos("timestamp", *ticks, MILLI),
        V::TimestampMicrosecond(Some(ticks), _) => nanos("timestamp", *ticks, MICRO),
        V::TimestampNanosecond(Some(ticks), _) => nanos("timestamp", *ticks, 1),
        V::IntervalYearMonth(Some(months)) => interval(*months, 0, 0),
        V::IntervalDayTime(Some(length)) => interval(0, length.days, i128::from(length.milliseconds) * MILLI),
        V::IntervalMonthDayNano(Some(length)) => {
            interval(length.months, length.days, length.nanoseconds.into())
        }
        V::DurationSecond(Some(ticks)) => interval(0, 0, i128::from(*ticks) * SECOND),
        V::DurationMillisecond(Some(ticks)) => interval(0, 0, i128::from(*ticks) * MILLI),
        V::DurationMicrosecond(Some(ticks)) => interval(0, 0, i128::from(*ticks) * MICRO),
        V::DurationNanosecond(Some(ticks)) => interval(0, 0, i128::from(*ticks)),
        V::List(list) => CanonicalText::call("array", elements(&list.value(0))),
        V::Map(map) => CanonicalText::call("map", elements(&map.value(0))),
        V::Struct(row) => CanonicalText::call("row", row.columns().iter().flat_map(|field| elements(field))),
        V::Dictionary(_, value) => literal(value),
        // Only a Rust program can make a constant of a type that no table has.
        other => plain(other),
    }
}

fn plain(value: &impl ToString) -> CanonicalText {
    CanonicalText::atom(value.to_string())
}

fn nanos(name: &str, ticks: impl Into<i128>, nanos_in_a_tick: i128) -> CanonicalText {
    CanonicalText::call(name, [plain(&(ticks.into() * nanos_in_a_tick))])
}

fn interval(months: i32, days: i32, nanos: i128) -> CanonicalText {
    let nanos = i128::from(days) * 86_400 * SECOND + nanos;
    CanonicalText::call("interval", [plain(&months), plain(&nanos)])
}

fn elements(array: &dyn Array) -> Vec<CanonicalText> {
    let values = (0..array.len()).flat_map(|index| ScalarValue::try_from_array(array, index));
    values.map(|value| literal(&value)).collect()
}
