//! Brings the types that files hold to the engine's: their union and the conversion.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, Int64Type, TimeUnit};

use super::datetime::Zone;
use crate::function::types::{map_data_type, sql_name};
use crate::time::{nanos_per_tick, raw_ticks, timestamp_column};
use crate::{Error, Result};

pub fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

fn pair(entries: &Field) -> Option<(&DataType, &DataType)> {
    match entries.data_type() {
        DataType::Struct(fields) => Some((fields.first()?.data_type(), fields.get(1)?.data_type())),
        _ => None,
    }
}

/// The engine's type for one of a file's. `Null`, which holds no value, becomes `unknown`.
pub fn engine_type(data_type: &DataType, zone: &Arc<str>, unknown: &DataType) -> DataType {
    use DataType::*;
    let inner = |data_type| engine_type(data_type, zone, unknown);
    match data_type {
        Null => unknown.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal256(precision, scale) => Decimal128(*precision.min(&38), *scale.min(&38)),
        FixedSizeBinary(_) => BinaryView,
        Timestamp(unit, Some(_)) => Timestamp(*unit, Some(zone.clone())),
        List(item) => list_of(inner(item.data_type())),
        Map(entries, _) => pair(entries).map_or(Null, |(key, value)| map_data_type(inner(key), inner(value))),
        Struct(fields) => Struct(
            fields.iter().map(|field| Field::new(field.name(), inner(field.data_type()), true)).collect(),
        ),
        other => other.clone(),
    }
}

/// The digits before and after the point of an exact number.
fn digits(data_type: &DataType) -> Option<(i16, i8)> {
    use DataType::*;
    Some(match data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal128(precision, scale) | Decimal256(precision, scale) => {
            (i16::from(*precision) - i16::from(*scale), *scale)
        }
        _ => return None,
    })
}

/// A type that holds the values of two normal ones.
fn unite(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if a.is_integer() && b.is_integer() => if digits(a) > digits(b) { a } else { b }.clone(),
        _ if a.is_numeric() && b.is_numeric() => match digits(a).zip(digits(b)) {
            Some((a, b)) => Decimal128((a.0.max(b.0) + i16::from(a.1.max(b.1))).min(38) as u8, a.1.max(b.1)),
            None => Float64,
        },
        (Utf8View, BinaryView) | (BinaryView, Utf8View) => BinaryView,
        (Timestamp(a, zone), Timestamp(b, other)) => Timestamp(*a.max(b), zone.clone().or(other.clone())),
        (Time32(a) | Time64(a), Time32(b) | Time64(b)) => Time64(*a.max(b)),
        (List(a), List(b)) => list_of(unite(a.data_type(), b.data_type())?),
        (Map(a, _), Map(b, _)) => {
            let (a, b) = (pair(a)?, pair(b)?);
            map_data_type(unite(a.0, b.0)?, unite(a.1, b.1)?)
        }
        (Struct(a), Struct(b)) => Struct(merge_fields(a, b).ok()?),
        _ => return None,
    })
}

/// The field of that name, or else the only one that has it in another letter case.
pub fn find_field(fields: &Fields, name: &str) -> Option<usize> {
    fields.iter().position(|field| field.name() == name).or_else(|| {
        let mut alike = (0..fields.len()).filter(|index| fields[*index].name().eq_ignore_ascii_case(name));
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// The columns of the files so far, widened and added to by those of one more.
pub fn merge_fields(known: &Fields, more: &Fields) -> Result<Fields> {
    if known == more {
        return Ok(known.clone());
    }
    let mut united = known.to_vec();
    for (at, field) in more.iter().enumerate() {
        match find_field(known, field.name())
            .filter(|index| find_field(more, known[*index].name()) == Some(at))
        {
            Some(index) => {
                let (name, old, new) = (known[index].name(), known[index].data_type(), field.data_type());
                let wider = unite(old, new).ok_or_else(|| {
                    let (old, new) = (sql_name(old), sql_name(new));
                    Error::failed(format!("the column {name} is {new} here and {old} in an earlier file"))
                })?;
                united[index] = Arc::new(Field::new(name, wider, true));
            }
            None => united.push(field.clone()),
        }
    }
    Ok(united.into())
}

/// A column in the type `to`. Whether the types go together does not depend on the values, so an empty
/// column tells. A value that does not fit is an error.
pub fn convert_column(column: &ArrayRef, to: &DataType, zone: &str) -> Result<ArrayRef> {
    use DataType::*;
    let from = column.data_type();
    let cast = || Ok(cast_with_options(column, to, &CastOptions { safe: false, ..Default::default() })?);
    let keeps_fraction = || digits(from).zip(digits(to)).is_some_and(|(from, to)| from.1 <= to.1);
    Ok(match (from, to) {
        _ if from == to => column.clone(),
        (Null, _) => new_null_array(to, column.len()),
        (Float16 | Float32, Float32 | Float64) => return cast(),
        _ if keeps_fraction() || (digits(from).is_some() && to.is_floating()) => return cast(),
        (Utf8View | BinaryView, Utf8View | BinaryView) => return cast(),
        (FixedSizeBinary(_), BinaryView | Utf8View) => {
            let bytes: arrow::array::BinaryViewArray = column.as_fixed_size_binary().iter().collect();
            convert_column(&(Arc::new(bytes) as ArrayRef), to, zone)?
        }
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => return cast(),
        (Timestamp(old, from_zone), Timestamp(new, to_zone)) => {
            let mut ticks =
                rescale(Int64Array::new(raw_ticks(column)?, column.nulls().cloned()), *old, *new)?;
            if from_zone.is_some() != to_zone.is_some() {
                ticks = move_clock(ticks, *new, Zone::named(zone)?, to_zone.is_some())?;
            }
            timestamp_column(ticks, to)?
        }
        (List(_), List(item)) => {
            let list = column.as_list::<i32>();
            let items = convert_column(list.values(), item.data_type(), zone)?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), items, list.nulls().cloned())?)
        }
        (Map(..), Map(entries, sorted)) if let Struct(pair) = entries.data_type() => {
            let map = column.as_map();
            let halves = map.entries().columns().iter().zip(pair);
            let halves =
                halves.map(|(half, to)| convert_column(half, to.data_type(), zone)).collect::<Result<_>>()?;
            let pairs = StructArray::try_new(pair.clone(), halves, None)?;
            let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, *sorted)?)
        }
        (Struct(held), Struct(wanted)) => {
            let row = column.as_struct();
            let member = |field: &Arc<Field>| match find_field(held, field.name()) {
                Some(index) => convert_column(row.column(index), field.data_type(), zone)
                    .map_err(|error| error.context(format!("field {}", field.name()))),
                None => Ok(new_null_array(field.data_type(), row.len())),
            };
            let members = wanted.iter().map(member).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(
                wanted.clone(),
                members,
                row.nulls().cloned(),
                row.len(),
            )?)
        }
        _ => return Err(Error::failed(format!("cannot read {} as {}", sql_name(from), sql_name(to)))),
    })
}

fn out_of_range() -> Error {
    Error::failed("a timestamp is out of the range of its column's precision")
}

/// Rounds down, also before 1970.
fn rescale(ticks: Int64Array, from: TimeUnit, to: TimeUnit) -> Result<Int64Array> {
    // Constant divisors compile to multiplications.
    Ok(match nanos_per_tick(to) / nanos_per_tick(from) {
        0 => {
            let factor = nanos_per_tick(from) / nanos_per_tick(to);
            ticks.try_unary::<_, Int64Type, _>(|tick| tick.checked_mul(factor).ok_or_else(out_of_range))?
        }
        1 => ticks,
        1000 => ticks.unary(|tick| tick.div_euclid(1000)),
        divisor => ticks.unary(|tick| tick.div_euclid(divisor)),
    })
}

fn move_clock(ticks: Int64Array, unit: TimeUnit, zone: Zone, to_utc: bool) -> Result<Int64Array> {
    if zone.is_utc() {
        return Ok(ticks);
    }
    let second = 1_000_000_000 / nanos_per_tick(unit);
    ticks.try_unary(|tick| {
        let whole = tick.div_euclid(second);
        let moved = if to_utc { zone.to_utc(whole) } else { zone.to_local(whole) };
        moved.and_then(|moved| tick.checked_add((moved - whole) * second)).ok_or_else(out_of_range)
    })
}
