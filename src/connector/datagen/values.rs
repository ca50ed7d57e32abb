//! Computes the values of a `datagen` column from their row numbers, so that any thread can generate any rows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, Decimal128Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, StructArray,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{cast, filter, nullif};
use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use arrow::row::{RowConverter, SortField};
use serde::{Deserialize, Serialize};

use super::column::{GeneratedColumn, ValueGenerator};
use crate::time::{Millis, TimeZone, nanos_per_tick, timestamp_column};
use crate::{Error, Result};

const MILLIS_PER_DAY: i64 = 86_400_000;

/// The time of the poll that generated some rows, which their date and time columns show.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PollTime {
    epoch_millis: i64,
    /// The same time as a clock in the session's time zone shows it.
    local_millis: i64,
}

impl PollTime {
    pub fn new(now: Millis, zone: TimeZone) -> Self {
        let offset_seconds = zone.offset_at(now.0.div_euclid(1000)).unwrap_or(0);
        Self { epoch_millis: now.0, local_millis: now.0.saturating_add(offset_seconds * 1000) }
    }
}

/// Generates the values of `column` for `rows` consecutive rows, of which the first has the number `first_row`.
pub fn generate(column: &GeneratedColumn, first_row: u64, rows: usize, time: PollTime) -> Result<ArrayRef> {
    let values = generate_without_nulls(column, first_row, rows, time)?;
    if column.null_rate == 0.0 {
        return Ok(values);
    }
    // The inverted seed makes the nulls independent of the values.
    let is_null = BooleanBuffer::collect_bool(rows, |row| {
        unit_fraction(split_mix_64(!column.seed, first_row.wrapping_add(row as u64))) < column.null_rate
    });
    Ok(nullif(&values, &BooleanArray::new(is_null, None))?)
}

fn generate_without_nulls(
    column: &GeneratedColumn,
    first_row: u64,
    rows: usize,
    time: PollTime,
) -> Result<ArrayRef> {
    let row_numbers = (0..rows).map(|row| first_row.wrapping_add(row as u64));
    let random_bits = row_numbers.clone().map(|number| split_mix_64(column.seed, number));
    let data_type = &column.data_type;
    Ok(match (&column.generator, data_type) {
        (&ValueGenerator::Sequence { start, .. }, _) => {
            let numbers =
                Int64Array::from_iter_values(row_numbers.map(|number| start.wrapping_add_unsigned(number)));
            match data_type {
                // A binary column gets the number's decimal digits, as a string column does.
                DataType::BinaryView => cast(&cast(&numbers, &DataType::Utf8View)?, data_type)?,
                _ => cast(&numbers, data_type)?,
            }
        }
        (ValueGenerator::Boolean, _) => {
            Arc::new(BooleanArray::new(random_bits.map(|bits| bits & 1 == 1).collect(), None))
        }
        (&ValueGenerator::Integer { min, max }, _) => {
            let numbers =
                random_bits.map(|bits| min.wrapping_add_unsigned(uniform_up_to(bits, max.abs_diff(min))));
            cast(&Int64Array::from_iter_values(numbers), data_type)?
        }
        (&ValueGenerator::Decimal { min, max }, _) => {
            let wide_bits =
                random_bits.map(|bits| u128::from(bits) << 64 | u128::from(split_mix_64(bits, 0)));
            let numbers = wide_bits.map(|bits| min.wrapping_add_unsigned(bits % (max.abs_diff(min) + 1)));
            Arc::new(Decimal128Array::from_iter_values(numbers).with_data_type(data_type.clone()))
        }
        (&ValueGenerator::Float { min, max }, _) => {
            let interpolate = |fraction: f64| (min * (1.0 - fraction) + max * fraction).clamp(min, max);
            cast(&Float64Array::from_iter_values(random_bits.map(unit_fraction).map(interpolate)), data_type)?
        }
        (&ValueGenerator::Bytes { length, is_variable_length }, _) => {
            random_bytes(random_bits, length, is_variable_length, data_type)?
        }
        (&ValueGenerator::CurrentTime { max_past_millis }, DataType::Timestamp(unit, zone)) => {
            let now = if zone.is_some() { time.epoch_millis } else { time.local_millis };
            let millis =
                random_bits.map(|bits| now.saturating_sub_unsigned(uniform_up_to(bits, max_past_millis)));
            let ticks = Int64Array::from_iter_values(millis.map(|millis| millis_to_ticks(millis, *unit)));
            timestamp_column(ticks, data_type)?
        }
        (ValueGenerator::CurrentTime { .. }, _) => current_date_or_time(time, rows, data_type)?,
        (ValueGenerator::Collection { length, item }, DataType::List(field) | DataType::Map(field, _)) => {
            let items = generate(item, first_row.wrapping_mul(*length as u64), rows * length, time)?;
            let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(*length, rows));
            match data_type {
                DataType::Map(..) => maps_with_distinct_keys(field, &offsets, items.as_struct())?,
                _ => Arc::new(ListArray::try_new(field.clone(), offsets, items, None)?),
            }
        }
        (ValueGenerator::Row(members), DataType::Struct(fields)) => {
            let arrays = members
                .iter()
                .map(|member| generate(member, first_row, rows, time))
                .collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), arrays, None, rows)?)
        }
        _ => return Err(Error::internal(format!("datagen has no values for {data_type}"))),
    })
}

/// The output at `index` of the SplitMix64 generator with this `seed`. It needs none of the earlier outputs.
fn split_mix_64(seed: u64, index: u64) -> u64 {
    let mut bits = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Maps random bits to a number from 0 to `max`, inclusive, by a multiplication and a shift.
fn uniform_up_to(bits: u64, max: u64) -> u64 {
    ((u128::from(bits) * (u128::from(max) + 1)) >> 64) as u64
}

/// Maps the top 53 random bits to a number from 0 to just below 1.
fn unit_fraction(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1_u64 << 53) as f64
}

/// Converts milliseconds to `unit`, saturating at the limits of an `i64`.
fn millis_to_ticks(millis: i64, unit: TimeUnit) -> i64 {
    let ticks = i128::from(millis) * 1_000_000 / i128::from(nanos_per_tick(unit));
    ticks.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// A `TIME` or `DATE` column that has the local time of day or the local date in every row.
fn current_date_or_time(time: PollTime, rows: usize, data_type: &DataType) -> Result<ArrayRef> {
    let time_of_day = |unit: &TimeUnit| millis_to_ticks(time.local_millis.rem_euclid(MILLIS_PER_DAY), *unit);
    Ok(match data_type {
        DataType::Time64(unit) => cast(&Int64Array::from_value(time_of_day(unit), rows), data_type)?,
        DataType::Time32(unit) => cast(&Int32Array::from_value(time_of_day(unit) as i32, rows), data_type)?,
        _ => {
            let days = time.local_millis.div_euclid(MILLIS_PER_DAY) as i32;
            cast(&Int32Array::from_value(days, rows), data_type)?
        }
    })
}

/// One value for each of `seeds`: hexadecimal digits for a string column, and arbitrary bytes for a binary column.
fn random_bytes(
    seeds: impl ExactSizeIterator<Item = u64>,
    length: usize,
    is_variable_length: bool,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let is_string = *data_type == DataType::Utf8View;
    let mut builder = BinaryViewBuilder::with_capacity(seeds.len());
    let mut bytes = vec![0; length.next_multiple_of(8)];
    for seed in seeds {
        for (index, word) in bytes.chunks_exact_mut(8).enumerate() {
            word.copy_from_slice(&split_mix_64(seed, index as u64).to_le_bytes());
        }
        if is_string {
            for byte in &mut bytes {
                let digit = *byte & 0xf;
                *byte = digit + if digit < 10 { b'0' } else { b'a' - 10 };
            }
        }
        let omitted = if is_variable_length {
            uniform_up_to(seed, length.saturating_sub(1) as u64) as usize
        } else {
            0
        };
        builder.append_value(&bytes[..length - omitted]);
    }
    let values = builder.finish();
    Ok(if is_string { Arc::new(values.to_string_view()?) } else { Arc::new(values) })
}

/// Builds maps from `entries`, leaving out each entry whose key its map already has.
fn maps_with_distinct_keys(
    entry_field: &FieldRef,
    offsets: &OffsetBuffer<i32>,
    entries: &StructArray,
) -> Result<ArrayRef> {
    let keys = entries.column(0);
    let converter = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?;
    let keys = converter.convert_columns(std::slice::from_ref(keys))?;
    let mut keys_in_map = HashSet::new();
    let mut is_kept = Vec::new();
    let mut lengths = Vec::new();
    for bounds in offsets.windows(2) {
        keys_in_map.clear();
        for entry in bounds[0]..bounds[1] {
            is_kept.push(keys_in_map.insert(keys.row(entry as usize)));
        }
        lengths.push(keys_in_map.len());
    }
    let entries = filter(entries, &BooleanArray::from(is_kept))?.as_struct().clone();
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(Arc::new(MapArray::try_new(entry_field.clone(), offsets, entries, None, false)?))
}
