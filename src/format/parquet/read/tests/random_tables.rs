//! Makes random tables of all the engine's types, with nulls, repeats and extreme values.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int8Array,
    Int16Array, Int32Array, Int64Array, ListArray, MapArray, RecordBatch, StringViewArray, StructArray,
    UInt32Array, make_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, TimeUnit};
use rand::prelude::*;

use crate::function::types::map_data_type;
use crate::time::nanos_per_tick;

/// Every type without nesting. The decimal precisions lie on both sides of each change of Parquet's physical type.
pub fn scalar_types() -> Vec<DataType> {
    use DataType as T;
    let mut types =
        vec![T::Boolean, T::Int8, T::Int16, T::Int32, T::Int64, T::Float32, T::Float64, T::Date32];
    types.extend([T::Utf8View, T::BinaryView, T::Time32(TimeUnit::Millisecond)]);
    types.extend([TimeUnit::Microsecond, TimeUnit::Nanosecond].map(T::Time64));
    for unit in [TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond] {
        types.extend([T::Timestamp(unit, None), T::Timestamp(unit, Some("UTC".into()))]);
    }
    let precisions_and_scales = [(1, 0), (9, 2), (10, 10), (18, 3), (19, 0), (27, 9), (38, 0), (38, 38)];
    types.extend(precisions_and_scales.map(|(precision, scale)| T::Decimal128(precision, scale)));
    types
}

/// A random type that nests at most `depth` levels.
pub fn random_type(depth: usize, rng: &mut StdRng) -> DataType {
    match rng.random_range(0..8) {
        0 if depth > 0 => DataType::new_list(random_type(depth - 1, rng), true),
        1 if depth > 0 => map_data_type(random_type(0, rng), random_type(depth - 1, rng)),
        2 if depth > 0 => {
            let count = rng.random_range(1..4);
            let member = |index| Field::new(format!("m{index}"), random_type(depth - 1, rng), true);
            DataType::Struct((0..count).map(member).collect())
        }
        3 => DataType::Utf8View,
        _ => scalar_types().choose(rng).unwrap().clone(),
    }
}

/// A batch with a random column of each of `types`, named `c0`, `c1` and so on.
pub fn random_table(types: &[DataType], row_count: usize, rng: &mut StdRng) -> RecordBatch {
    let mut columns = Vec::new();
    for (index, data_type) in types.iter().enumerate() {
        let nullable = rng.random_bool(0.8);
        columns.push((format!("c{index}"), random_column(data_type, row_count, nullable, rng), nullable));
    }
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

/// An array with a random share of nulls and a random number of distinct values.
fn random_column(data_type: &DataType, row_count: usize, nullable: bool, rng: &mut StdRng) -> ArrayRef {
    let null_share = if nullable { *[0.0, 0.0, 0.01, 0.3, 0.3, 0.99, 1.0].choose(rng).unwrap() } else { 0.0 };
    let is_valid = random_runs(row_count, rng, |rng| !rng.random_bool(null_share));
    let nulls = Some(NullBuffer::from(is_valid.clone()));
    let random_offsets = |rng: &mut StdRng| {
        let lengths = is_valid.iter().map(|is_valid| if *is_valid { rng.random_range(0..4) } else { 0 });
        OffsetBuffer::<i32>::from_lengths(lengths)
    };
    match data_type {
        DataType::List(item) => {
            let offsets = random_offsets(rng);
            let items = random_column(item.data_type(), offsets[row_count] as usize, true, rng);
            Arc::new(ListArray::new(item.clone(), offsets, items, nulls))
        }
        DataType::Map(entries, _) => {
            let offsets = random_offsets(rng);
            let pairs = random_column(entries.data_type(), offsets[row_count] as usize, false, rng);
            Arc::new(MapArray::new(entries.clone(), offsets, pairs.to_data().into(), nulls, false))
        }
        DataType::Struct(members) => {
            let columns = members
                .iter()
                .map(|member| random_column(member.data_type(), row_count, member.is_nullable(), rng));
            Arc::new(StructArray::new(members.clone(), columns.collect(), nulls))
        }
        _ => {
            let distinct_count = *[1, 2, 17, 300, row_count / 2, row_count, row_count].choose(rng).unwrap();
            let distinct_count = distinct_count.clamp(1, row_count.max(1));
            let indices = if distinct_count == row_count {
                (0..row_count as u32).collect()
            } else {
                random_runs(row_count, rng, |rng| rng.random_range(0..distinct_count as u32))
            };
            take(
                &random_scalars(data_type, distinct_count, rng),
                &UInt32Array::new(indices.into(), nulls),
                None,
            )
            .unwrap()
        }
    }
}

/// `count` results of `value`, each of which is repeated in a run of random length.
fn random_runs<T: Clone>(count: usize, rng: &mut StdRng, mut value: impl FnMut(&mut StdRng) -> T) -> Vec<T> {
    let max_length = *[1, 1, 20, 3000].choose(rng).unwrap();
    let mut values = Vec::new();
    while values.len() < count {
        let end = count.min(values.len() + rng.random_range(1..=max_length));
        values.resize(end, value(rng));
    }
    values
}

/// Integers from `min` to `max`, both included. They are scaled at random, so their deltas can have any bit width.
fn random_integers(count: usize, min: i128, max: i128, rng: &mut StdRng) -> Vec<i128> {
    let shift = rng.random_range(0..=max.ilog2());
    let has_extremes = rng.random_bool(0.5);
    let mut number = || match rng.random_range(0..20) {
        0 if has_extremes => min,
        1 if has_extremes => max,
        _ => rng.random_range(min..=max) >> shift,
    };
    (0..count).map(|_| number()).collect()
}

/// `count` random values of one of [`scalar_types`], without nulls.
fn random_scalars(data_type: &DataType, count: usize, rng: &mut StdRng) -> ArrayRef {
    let mut signed = |max: i64| random_integers(count, -i128::from(max) - 1, max.into(), rng).into_iter();
    let values: ArrayRef = match data_type {
        DataType::Boolean => {
            Arc::new(BooleanArray::from_iter((0..count).map(|_| Some(rng.random::<bool>()))))
        }
        DataType::Int8 => Arc::new(Int8Array::from_iter_values(signed(i8::MAX.into()).map(|n| n as i8))),
        DataType::Int16 => Arc::new(Int16Array::from_iter_values(signed(i16::MAX.into()).map(|n| n as i16))),
        DataType::Int32 | DataType::Date32 => {
            Arc::new(Int32Array::from_iter_values(signed(i32::MAX.into()).map(|n| n as i32)))
        }
        DataType::Int64 | DataType::Timestamp(..) => {
            Arc::new(Int64Array::from_iter_values(signed(i64::MAX).map(|n| n as i64)))
        }
        DataType::Time32(_) => {
            Arc::new(Int32Array::from_iter_values((0..count).map(|_| rng.random_range(0..86_400_000))))
        }
        DataType::Time64(unit) => {
            let ticks_per_day = 86_400_000_000_000 / nanos_per_tick(*unit);
            Arc::new(Int64Array::from_iter_values((0..count).map(|_| rng.random_range(0..ticks_per_day))))
        }
        DataType::Float32 => {
            Arc::new(Float32Array::from_iter_values((0..count).map(|_| random_float(rng) as f32)))
        }
        DataType::Float64 => Arc::new(Float64Array::from_iter_values((0..count).map(|_| random_float(rng)))),
        DataType::Decimal128(precision, _) => {
            let max = 10_i128.pow((*precision).into()) - 1;
            Arc::new(Decimal128Array::from(random_integers(count, -max, max, rng)))
        }
        DataType::Utf8View => return Arc::new(StringViewArray::from_iter_values(random_strings(count, rng))),
        DataType::BinaryView => {
            let inverted = |string: String| string.bytes().map(|byte| !byte).collect::<Vec<u8>>();
            return Arc::new(BinaryViewArray::from_iter_values(
                random_strings(count, rng).into_iter().map(inverted),
            ));
        }
        other => panic!("{other} is not one of the scalar types"),
    };
    make_array(values.to_data().into_builder().data_type(data_type.clone()).build().unwrap())
}

/// A special value, a random bit pattern or an ordinary number.
fn random_float(rng: &mut StdRng) -> f64 {
    match rng.random_range(0..4) {
        0 => *[0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, 5e-324].choose(rng).unwrap(),
        1 => f64::from_bits(rng.random()),
        _ => rng.random_range(-1000.0..1000.0),
    }
}

/// Strings with lengths on both sides of 12 bytes, which a view holds inline, and of 64, where statistics truncate.
fn random_strings(count: usize, rng: &mut StdRng) -> Vec<String> {
    const LETTERS: [char; 9] = ['a', 'b', 'z', ' ', '\0', 'é', '\u{d7ff}', '😀', char::MAX];
    let max_length = *[1, 14, 70].choose(rng).unwrap();
    let letters: String = (0..400).map(|_| LETTERS.choose(rng).unwrap()).collect();
    let mut string = |number: usize| {
        let start = letters.floor_char_boundary(rng.random_range(0..300));
        let end = letters.floor_char_boundary(start + rng.random_range(0..=max_length));
        let part = &letters[start..end];
        if number.is_multiple_of(50) { part.to_owned() } else { format!("{part}{number}") }
    };
    (0..count).map(&mut string).collect()
}
