//! Test support: random tables whose names and values are hard to write as text and read back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryViewArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, RecordBatch, StringViewArray, StructArray, make_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use rand::prelude::*;

use crate::format::test_support::{pick, random_string};
use crate::format::{FormatRef, JSON};
use crate::function::types::map_data_type;
use crate::time::{NANOS_PER_DAY, nanos_per_tick};

/// The time zone of the random instants, and of the session that reads them.
pub const ZONE: &str = "Europe/Oslo";
pub const COLUMN_NAMES: [&str; 8] = ["word", "Unit Price", "column2", "größe", "true", "a-b", "1", "n"];
/// A character that no random string holds, and that can therefore separate the elements of arrays and rows.
pub const UNUSED_CHARACTER: &str = "^";

/// What random strings are made of: column names, special characters, and text that looks like other types.
#[rustfmt::skip]
const STRING_FRAGMENTS: [&str; 44] = [
    "a", "word", "WORD", "unit_price", "GRÖßE", "column2", "n", " ", " ", "\u{a0}", ",", ";", "\t", "|", "\"", "'",
    "\\", "\n", "\r", "\r\n", "\0", "\u{1}", "#", "sep=;", "\u{feff}", "\u{fffd}", "BZh91AY", "PK\u{3}\u{4}", "NULL",
    "NA", "-", "1", "02134", "1,5", "true", "é", "😀", "[", "[1]", "{}", "}{", "\\n", "\\u0041", "2024-01-01",
];

/// How the values of one table are drawn.
#[derive(Clone, Copy)]
struct ValueDistribution {
    null_probability: f64,
    /// The number of letters that are appended to every string.
    string_padding: usize,
}

pub fn random_scalar_type(rng: &mut StdRng) -> DataType {
    let unit = pick(rng, &[TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond]);
    match rng.random_range(0..18) {
        0 => DataType::Boolean,
        1 => pick(rng, &[DataType::Int8, DataType::Int16]),
        2 => DataType::Int32,
        3 => DataType::Int64,
        4 => DataType::Float32,
        5 => DataType::Float64,
        6 => {
            let precision: u8 = pick(rng, &[1, 9, 19, 38]);
            DataType::Decimal128(precision, rng.random_range(0..=precision as i8))
        }
        7 => DataType::Date32,
        8 if unit == TimeUnit::Millisecond => DataType::Time32(unit),
        8 => DataType::Time64(unit),
        9 => DataType::Timestamp(unit, None),
        10 => DataType::Timestamp(unit, Some(ZONE.into())),
        11 => DataType::BinaryView,
        _ => DataType::Utf8View,
    }
}

/// A type that nests at most `depth` levels deep. It has maps only if the format is JSON.
pub fn random_type(rng: &mut StdRng, format: FormatRef, depth: usize) -> DataType {
    match rng.random_range(0..9) {
        0 if depth > 0 => DataType::new_list(random_type(rng, format, depth - 1), true),
        1 if depth > 0 => {
            let field_count: usize = rng.random_range(1..4);
            let names = COLUMN_NAMES[..field_count].iter();
            DataType::Struct(
                names.map(|name| Field::new(*name, random_type(rng, format, depth - 1), true)).collect(),
            )
        }
        2 if depth > 0 && format == JSON => {
            map_data_type(random_scalar_type(rng), random_type(rng, format, depth - 1))
        }
        _ => random_scalar_type(rng),
    }
}

/// Integers from `min` to `max`. They are often those extremes, and often small.
fn random_integers(rng: &mut StdRng, rows: usize, min: i64, max: i64) -> Vec<i64> {
    let draw = |_| match rng.random_range(0..4) {
        0 => pick(rng, &[min, max, 0]),
        1 => rng.random_range(min..=max),
        _ => rng.random_range(min..=max) >> rng.random_range(0..64_u32),
    };
    (0..rows).map(draw).collect()
}

fn random_f64(rng: &mut StdRng) -> f64 {
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, f64::MAX, 5e-324, 1e16, 1.25, 0.1];
    let value = if rng.random() { pick(rng, &special) } else { f64::from_bits(rng.random()) };
    // Text has one spelling for all NaNs.
    if value.is_nan() { f64::NAN } else { value }
}

fn random_f32(rng: &mut StdRng) -> f32 {
    let value = if rng.random() { random_f64(rng) as f32 } else { f32::from_bits(rng.random()) };
    if value.is_nan() { f32::NAN } else { value }
}

/// A column of a scalar type, without nulls.
fn random_scalars(
    rng: &mut StdRng,
    data_type: &DataType,
    rows: usize,
    distribution: ValueDistribution,
) -> ArrayRef {
    let last_tick_of_day = |unit: &TimeUnit| NANOS_PER_DAY / nanos_per_tick(*unit) - 1;
    let up_to_32_bits = |integers: Vec<i64>| {
        cast(&Int32Array::from_iter_values(integers.into_iter().map(|value| value as i32)), data_type)
            .unwrap()
    };
    let with_64_bits = |integers: Vec<i64>| {
        let data = Int64Array::from(integers).into_data().into_builder().data_type(data_type.clone());
        make_array(data.build().unwrap())
    };
    match data_type {
        DataType::Boolean => {
            Arc::new(BooleanArray::from(Vec::from_iter((0..rows).map(|_| rng.random::<bool>()))))
        }
        DataType::Int8 => up_to_32_bits(random_integers(rng, rows, i8::MIN.into(), i8::MAX.into())),
        DataType::Int16 => up_to_32_bits(random_integers(rng, rows, i16::MIN.into(), i16::MAX.into())),
        DataType::Int32 | DataType::Date32 => {
            up_to_32_bits(random_integers(rng, rows, i32::MIN.into(), i32::MAX.into()))
        }
        DataType::Time32(unit) => up_to_32_bits(random_integers(rng, rows, 0, last_tick_of_day(unit))),
        DataType::Time64(unit) => with_64_bits(random_integers(rng, rows, 0, last_tick_of_day(unit))),
        DataType::Int64 | DataType::Timestamp(..) => {
            with_64_bits(random_integers(rng, rows, i64::MIN, i64::MAX))
        }
        DataType::Float32 => Arc::new(Float32Array::from_iter_values((0..rows).map(|_| random_f32(rng)))),
        DataType::Float64 => Arc::new(Float64Array::from_iter_values((0..rows).map(|_| random_f64(rng)))),
        DataType::Decimal128(precision, scale) => {
            let max = 10_i128.pow(u32::from(*precision)) - 1;
            let draw = |_| {
                let any = rng.random_range(-max..=max);
                pick(rng, &[max, -max, 0, any, any % 10_000])
            };
            let decimals = Decimal128Array::from_iter_values((0..rows).map(draw));
            Arc::new(decimals.with_precision_and_scale(*precision, *scale).unwrap())
        }
        DataType::BinaryView => {
            // The second is `NULL` in base64.
            let choices: [&[u8]; 4] = [b"", b"\x35\x42\xcb", b"\xff\0", b"a,b\n"];
            Arc::new(BinaryViewArray::from_iter_values((0..rows).map(|_| pick(rng, &choices))))
        }
        _ => {
            let padding = "x".repeat(distribution.string_padding);
            let strings = (0..rows).map(|_| random_string(rng, &STRING_FRAGMENTS, 3) + &padding);
            Arc::new(StringViewArray::from_iter_values(strings))
        }
    }
}

/// A column of any type, with nulls.
fn random_column(
    rng: &mut StdRng,
    data_type: &DataType,
    rows: usize,
    distribution: ValueDistribution,
) -> ArrayRef {
    let is_null: Vec<bool> = (0..rows).map(|_| rng.random_bool(distribution.null_probability)).collect();
    let nulls = Some(NullBuffer::from_iter(is_null.iter().map(|is_null| !is_null)));
    let lengths: Vec<usize> =
        is_null.iter().map(|is_null| if *is_null { 0 } else { rng.random_range(0..3) }).collect();
    let item_count: usize = lengths.iter().sum();
    let offsets = OffsetBuffer::from_lengths(lengths);
    match data_type {
        DataType::List(item) => {
            let items = random_column(rng, item.data_type(), item_count, distribution);
            Arc::new(ListArray::new(item.clone(), offsets, items, nulls))
        }
        DataType::Map(entries_field, _) => {
            let DataType::Struct(fields) = entries_field.data_type() else {
                panic!("a map's entries are structs")
            };
            let keys = random_scalars(rng, fields[0].data_type(), item_count, distribution);
            let values = random_column(rng, fields[1].data_type(), item_count, distribution);
            let entries = StructArray::new(fields.clone(), vec![keys, values], None);
            Arc::new(MapArray::new(entries_field.clone(), offsets, entries, nulls, false))
        }
        DataType::Struct(fields) => {
            let columns =
                fields.iter().map(|field| random_column(rng, field.data_type(), rows, distribution));
            Arc::new(StructArray::new(fields.clone(), columns.collect(), nulls))
        }
        _ => {
            nullif(&random_scalars(rng, data_type, rows, distribution), &BooleanArray::from(is_null)).unwrap()
        }
    }
}

/// A table with columns of these types. Every string is lengthened by `string_padding` letters.
pub fn random_table(rng: &mut StdRng, types: &[DataType], rows: usize, string_padding: usize) -> RecordBatch {
    let distribution =
        ValueDistribution { null_probability: pick(rng, &[0.0, 0.2, 0.2, 0.9]), string_padding };
    let mut names = COLUMN_NAMES;
    names.shuffle(rng);
    let fields: Vec<Field> =
        names.iter().zip(types).map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect();
    let columns = types.iter().map(|data_type| random_column(rng, data_type, rows, distribution)).collect();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap()
}
