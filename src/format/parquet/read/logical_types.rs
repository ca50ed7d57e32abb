//! Converts the Parquet types that Arrow's types do not distinguish, or that the `parquet` crate decodes with a loss.
//!
//! The crate lets an `INT96` wrap around when it does not fit nanoseconds, and drops the months of an `INTERVAL`.
//! Such columns are decoded as their twelve raw bytes and converted here.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, Int64Array, IntervalDayTimeArray, ListArray, MapArray,
    StringViewBuilder, StructArray,
};
use arrow::datatypes::{DataType, FieldRef, Fields, IntervalDayTime, TimeUnit};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, Type, TypePtr};
use uuid::Uuid;

use crate::format::schema::find_field;
use crate::time::{nanos_per_tick, raw_ticks, timestamp_column};
use crate::{Error, Result};

/// The size of an `INT96` and of an `INTERVAL`.
const RAW_VALUE_BYTES: i32 = 12;
/// The Julian day number of 1970-01-01. An `INT96` holds its date as a Julian day.
const JULIAN_DAY_OF_EPOCH: i128 = 2_440_588;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// A type of leaf column that needs [`convert_special_leaves`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SpecialType {
    /// 16 bytes, which read as a string in the hyphenated form.
    Uuid,
    /// The deprecated timestamp type: 8 bytes for the nanoseconds of the day, then 4 for the Julian day.
    Int96,
    /// Months, days and milliseconds, in 4 bytes each.
    Interval,
    /// Bytes in the named encoding, which are not a string even if they are valid UTF-8.
    EncodedBinary(&'static str),
}

impl SpecialType {
    /// `None` for a column of an ordinary type.
    pub fn from_leaf(leaf: &ColumnDescriptor) -> Option<Self> {
        if leaf.physical_type() == PhysicalType::INT96 {
            return Some(Self::Int96);
        }
        match (leaf.logical_type_ref(), leaf.converted_type()) {
            (Some(LogicalType::Uuid), _) => Some(Self::Uuid),
            (Some(LogicalType::Bson), _) | (None, ConvertedType::BSON) => Some(Self::EncodedBinary("BSON")),
            (Some(LogicalType::Geometry { .. }), _) => Some(Self::EncodedBinary("GEOMETRY")),
            (Some(LogicalType::Geography { .. }), _) => Some(Self::EncodedBinary("GEOGRAPHY")),
            (None, ConvertedType::INTERVAL) => Some(Self::Interval),
            _ => None,
        }
    }
}

/// The schema under `node`, with its `INT96` and `INTERVAL` leaves as `FIXED_LEN_BYTE_ARRAY`, which is encoded alike.
pub fn with_raw_leaves(node: &TypePtr) -> parquet::errors::Result<TypePtr> {
    let info = node.get_basic_info();
    if node.is_group() {
        let fields = node.get_fields().iter().map(with_raw_leaves).collect::<Result<_, _>>()?;
        return Ok(Arc::new(Type::GroupType { basic_info: info.clone(), fields }));
    }
    if node.get_physical_type() != PhysicalType::INT96 && info.converted_type() != ConvertedType::INTERVAL {
        return Ok(node.clone());
    }
    let raw = Type::primitive_type_builder(info.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
        .with_repetition(info.repetition())
        .with_id(info.has_id().then(|| info.id()))
        .with_length(RAW_VALUE_BYTES);
    raw.build().map(Arc::new)
}

/// Converts each leaf of a decoded column that has a [`SpecialType`], to suit its place in `target_type`.
///
/// `target_type` is `None` for a part of the column that the table does not declare, which stays unchanged. `leaves`
/// starts at the column's first leaf, and is advanced past its last.
pub fn convert_special_leaves(
    column: &ArrayRef,
    target_type: Option<&DataType>,
    leaves: &mut std::slice::Iter<ColumnDescPtr>,
) -> Result<ArrayRef> {
    let target_item_type = match target_type {
        Some(DataType::List(item) | DataType::Map(item, _)) => Some(item.data_type()),
        _ => None,
    };
    match column.data_type() {
        DataType::List(item) => {
            let list = column.as_list::<i32>();
            let items = convert_special_leaves(list.values(), target_item_type, leaves)?;
            let offsets = list.offsets().clone();
            Ok(Arc::new(ListArray::try_new(
                with_type_of(item, &items),
                offsets,
                items,
                list.nulls().cloned(),
            )?))
        }
        DataType::Map(entries, sorted) => {
            let map = column.as_map();
            let key_or_value_type =
                |index: usize| Some(struct_members(target_item_type)?.get(index)?.data_type());
            let pairs = convert_struct(map.entries(), key_or_value_type, leaves)?;
            let entries = with_type_of(entries, &pairs);
            let offsets = map.offsets().clone();
            Ok(Arc::new(MapArray::try_new(entries, offsets, pairs, map.nulls().cloned(), *sorted)?))
        }
        DataType::Struct(file_members) => {
            let target_member_type = |index: usize| {
                let member = struct_members(target_type)?
                    .iter()
                    .find(|member| find_field(file_members, member.name()) == Some(index))?;
                Some(member.data_type())
            };
            Ok(Arc::new(convert_struct(column.as_struct(), target_member_type, leaves)?))
        }
        _ => match (leaves.next().and_then(|leaf| SpecialType::from_leaf(leaf)), target_type) {
            (Some(special), Some(target_type)) => convert_leaf(column, special, target_type),
            _ => Ok(column.clone()),
        },
    }
}

/// The fields of a struct type. `None` for any other type.
fn struct_members(data_type: Option<&DataType>) -> Option<&Fields> {
    match data_type? {
        DataType::Struct(members) => Some(members),
        _ => None,
    }
}

/// `field` with the data type of `values`.
fn with_type_of(field: &FieldRef, values: &dyn Array) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(values.data_type().clone()))
}

/// Converts the special leaves of each member of a struct. `target_type` maps a member's index to its target type.
fn convert_struct<'a>(
    structs: &StructArray,
    target_type: impl Fn(usize) -> Option<&'a DataType>,
    leaves: &mut std::slice::Iter<ColumnDescPtr>,
) -> Result<StructArray> {
    let mut fields = Vec::new();
    let mut members = Vec::new();
    for (index, field) in structs.fields().iter().enumerate() {
        let member = convert_special_leaves(structs.column(index), target_type(index), leaves)?;
        fields.push(with_type_of(field, &member));
        members.push(member);
    }
    Ok(StructArray::try_new_with_length(fields.into(), members, structs.nulls().cloned(), structs.len())?)
}

/// Converts one leaf column. The result may still need an ordinary cast to `target_type`.
fn convert_leaf(column: &ArrayRef, special: SpecialType, target_type: &DataType) -> Result<ArrayRef> {
    match (special, column.as_fixed_size_binary_opt(), target_type) {
        (SpecialType::Uuid, Some(bytes), DataType::Utf8View) => uuids_to_strings(bytes),
        (SpecialType::EncodedBinary(name), _, DataType::Utf8View) => {
            Err(Error::failed(format!("cannot read {name} as STRING")).help("declare the column BYTES"))
        }
        (SpecialType::Interval, Some(bytes), _) => decode_intervals(bytes),
        // An `INT96` is an instant, so it takes the target's time zone without being shifted.
        (SpecialType::Int96, Some(bytes), DataType::Timestamp(unit, _)) => {
            timestamp_column(int96_to_ticks(bytes, *unit)?, target_type)
        }
        (SpecialType::Int96, Some(bytes), _) => {
            let unit = TimeUnit::Microsecond;
            timestamp_column(int96_to_ticks(bytes, unit)?, &DataType::Timestamp(unit, None))
        }
        // The crate has decoded this `INT96` as a timestamp, which only lacks the time zone.
        (SpecialType::Int96, None, DataType::Timestamp(_, zone))
            if let DataType::Timestamp(unit, None) = column.data_type() =>
        {
            let ticks = Int64Array::new(raw_ticks(column)?, column.nulls().cloned());
            timestamp_column(ticks, &DataType::Timestamp(*unit, zone.clone()))
        }
        _ => Ok(column.clone()),
    }
}

fn uuids_to_strings(column: &FixedSizeBinaryArray) -> Result<ArrayRef> {
    let mut strings = StringViewBuilder::with_capacity(column.len());
    let mut buffer = Uuid::encode_buffer();
    for bytes in column {
        let uuid =
            bytes.map(Uuid::from_slice).transpose().map_err(|error| Error::failed(error.to_string()))?;
        strings.append_option(uuid.map(|uuid| uuid.hyphenated().encode_lower(&mut buffer)));
    }
    Ok(Arc::new(strings.finish()))
}

/// The three little-endian 32-bit words of an `INT96` or an `INTERVAL`.
fn split_into_words(bytes: &[u8]) -> [u32; 3] {
    let (words, _) = bytes.as_chunks();
    std::array::from_fn(|index| u32::from_le_bytes(words[index]))
}

/// Converts raw `INT96` values to ticks of `unit` since 1970. Fails for a value that does not fit in 64 bits.
fn int96_to_ticks(column: &FixedSizeBinaryArray, unit: TimeUnit) -> Result<Int64Array> {
    let to_ticks = |bytes: &[u8]| {
        let [nanos_low, nanos_high, julian_day] = split_into_words(bytes);
        let nanos_of_day = (u64::from(nanos_high) << 32 | u64::from(nanos_low)) as i64;
        let days_since_epoch = i128::from(julian_day.cast_signed()) - JULIAN_DAY_OF_EPOCH;
        let nanos = days_since_epoch * NANOS_PER_DAY + i128::from(nanos_of_day);
        i64::try_from(nanos.div_euclid(nanos_per_tick(unit).into())).map_err(|_| {
            Error::failed("a timestamp is out of the range of its column's precision")
                .help("nanoseconds reach from 1677 to 2262; declare the column TIMESTAMP(6)")
        })
    };
    column.iter().map(|bytes| bytes.map(to_ticks).transpose()).collect()
}

/// Converts raw `INTERVAL` values to days and milliseconds. Fails for a value that has months.
fn decode_intervals(column: &FixedSizeBinaryArray) -> Result<ArrayRef> {
    let to_interval = |bytes: &[u8]| match split_into_words(bytes) {
        [0, days, millis] => Ok(IntervalDayTime::new(days.cast_signed(), millis.cast_signed())),
        _ => Err(Error::failed("cannot read an INTERVAL that has months")
            .help("leave the column out of the query, or write it as a number or a text")),
    };
    let intervals: Result<IntervalDayTimeArray> =
        column.iter().map(|bytes| bytes.map(to_interval).transpose()).collect();
    Ok(Arc::new(intervals?))
}
