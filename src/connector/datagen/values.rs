//! Computes a column's values from their row numbers, so that any thread can make any rows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, Decimal128Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, StructArray,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{cast, filter, nullif};
use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use arrow::row::{RowConverter, SortField};
use chrono::{DateTime, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use super::column::{Column, Kind};
use crate::time::{Millis, nanos_per_tick, timestamp_column};
use crate::{Error, Result};

const DAY_MILLIS: i64 = 86_400_000;

/// The time of a poll, in milliseconds from the epoch and as the session's zone shows it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Clock {
    instant: i64,
    local: i64,
}

impl Clock {
    pub fn new(now: Millis, zone: Tz) -> Self {
        let utc = DateTime::from_timestamp_millis(now.0).unwrap_or_default().naive_utc();
        let offset = zone.offset_from_utc_datetime(&utc).fix().local_minus_utc();
        Self { instant: now.0, local: now.0.saturating_add(i64::from(offset) * 1000) }
    }
}

/// The output of SplitMix64 at this index, which unlike a generator's needs no earlier outputs.
fn random(seed: u64, index: u64) -> u64 {
    let mut bits = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// From 0 to `most`, inclusive.
fn up_to(bits: u64, most: u64) -> u64 {
    ((u128::from(bits) * (u128::from(most) + 1)) >> 64) as u64
}

/// From 0 to just below 1.
fn fraction(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1_u64 << 53) as f64
}

impl Column {
    pub fn values(&self, first: u64, rows: usize, clock: Clock) -> Result<ArrayRef> {
        let number = |row: usize| first.wrapping_add(row as u64);
        let bits = (0..rows).map(|row| random(self.seed, number(row)));
        let to = &self.data_type;
        let values: ArrayRef = match (&self.kind, to) {
            (Kind::Sequence { start, .. }, _) => {
                let numbers = Int64Array::from_iter_values(
                    (0..rows).map(|row| start.wrapping_add_unsigned(number(row))),
                );
                match to {
                    DataType::BinaryView => cast(&cast(&numbers, &DataType::Utf8View)?, to)?,
                    _ => cast(&numbers, to)?,
                }
            }
            (Kind::Boolean, _) => Arc::new(BooleanArray::new(bits.map(|bits| bits & 1 == 1).collect(), None)),
            (&Kind::Integer { min, max }, _) => {
                let numbers = bits.map(|bits| min.wrapping_add_unsigned(up_to(bits, max.abs_diff(min))));
                cast(&Int64Array::from_iter_values(numbers), to)?
            }
            (&Kind::Decimal { min, max }, _) => {
                let wide = bits.map(|bits| u128::from(bits) << 64 | u128::from(random(bits, 0)));
                let numbers = wide.map(|bits| min.wrapping_add_unsigned(bits % (max.abs_diff(min) + 1)));
                Arc::new(Decimal128Array::from_iter_values(numbers).with_data_type(to.clone()))
            }
            (&Kind::Float { min, max }, _) => {
                let numbers =
                    bits.map(fraction).map(|share| (min * (1.0 - share) + max * share).clamp(min, max));
                cast(&Float64Array::from_iter_values(numbers), to)?
            }
            (&Kind::Text { length, varies }, _) => text(bits, length, varies, *to == DataType::Utf8View)?,
            (&Kind::Clock { max_past_millis }, DataType::Timestamp(unit, zone)) => {
                let now = if zone.is_some() { clock.instant } else { clock.local };
                let millis = bits.map(|bits| now.saturating_sub_unsigned(up_to(bits, max_past_millis)));
                timestamp_column(Int64Array::from_iter_values(millis.map(|millis| ticks(millis, *unit))), to)?
            }
            (Kind::Clock { .. }, DataType::Time64(unit)) => {
                cast(&Int64Array::from_value(ticks(clock.local.rem_euclid(DAY_MILLIS), *unit), rows), to)?
            }
            (Kind::Clock { .. }, DataType::Time32(unit)) => cast(
                &Int32Array::from_value(ticks(clock.local.rem_euclid(DAY_MILLIS), *unit) as i32, rows),
                to,
            )?,
            (Kind::Clock { .. }, _) => {
                cast(&Int32Array::from_value(clock.local.div_euclid(DAY_MILLIS) as i32, rows), to)?
            }
            (Kind::Collection { length, item }, DataType::List(field) | DataType::Map(field, _)) => {
                let items = item.values(first.wrapping_mul(*length as u64), rows * length, clock)?;
                let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(*length, rows));
                match to {
                    DataType::Map(..) => map(field, &offsets, items.as_struct())?,
                    _ => Arc::new(ListArray::try_new(field.clone(), offsets, items, None)?),
                }
            }
            (Kind::Row(columns), DataType::Struct(fields)) => {
                let columns =
                    columns.iter().map(|it| it.values(first, rows, clock)).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, None, rows)?)
            }
            _ => return Err(Error::internal(format!("datagen has no values for {to}"))),
        };
        if self.null_rate == 0.0 {
            return Ok(values);
        }
        let nulls = BooleanBuffer::collect_bool(rows, |row| {
            fraction(random(!self.seed, number(row))) < self.null_rate
        });
        Ok(nullif(&values, &BooleanArray::new(nulls, None))?)
    }
}

fn ticks(millis: i64, unit: TimeUnit) -> i64 {
    (i128::from(millis) * 1_000_000 / i128::from(nanos_per_tick(unit)))
        .clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// Hexadecimal digits for a string, and any bytes otherwise.
fn text(
    seeds: impl ExactSizeIterator<Item = u64>,
    length: usize,
    varies: bool,
    hex: bool,
) -> Result<ArrayRef> {
    let mut builder = BinaryViewBuilder::with_capacity(seeds.len());
    let mut bytes = vec![0; length.next_multiple_of(8)];
    for seed in seeds {
        for (index, word) in bytes.chunks_exact_mut(8).enumerate() {
            word.copy_from_slice(&random(seed, index as u64).to_le_bytes());
        }
        if hex {
            bytes
                .iter_mut()
                .for_each(|byte| *byte = (*byte & 15) + if *byte & 15 < 10 { b'0' } else { b'a' - 10 });
        }
        let short = if varies { up_to(seed, length.saturating_sub(1) as u64) as usize } else { 0 };
        builder.append_value(&bytes[..length - short]);
    }
    Ok(if hex { Arc::new(builder.finish().to_string_view()?) } else { Arc::new(builder.finish()) })
}

/// Maps of these entries, less each entry whose key its map already has.
fn map(field: &FieldRef, offsets: &OffsetBuffer<i32>, entries: &StructArray) -> Result<ArrayRef> {
    let keys = entries.column(0);
    let converter = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?;
    let keys = converter.convert_columns(std::slice::from_ref(keys))?;
    let (mut seen, mut fresh, mut lengths) = (HashSet::new(), Vec::new(), Vec::new());
    for ends in offsets.windows(2) {
        seen.clear();
        fresh.extend((ends[0]..ends[1]).map(|entry| seen.insert(keys.row(entry as usize))));
        lengths.push(seen.len());
    }
    let entries = filter(entries, &BooleanArray::from(fresh))?.as_struct().clone();
    Ok(Arc::new(MapArray::try_new(field.clone(), OffsetBuffer::from_lengths(lengths), entries, None, false)?))
}
