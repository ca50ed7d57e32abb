//! Gives meaning to the Parquet types that Arrow's types do not tell apart, or that the crate decodes with a loss.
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

const RAW_BYTES: i32 = 12;
/// An `INT96` counts days from the start of the Julian period.
const JULIAN_DAY_OF_EPOCH: i128 = 2_440_588;
const NANOS_IN_DAY: i128 = 86_400_000_000_000;

/// A type of leaf column that needs [`interpret`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SpecialType {
    Uuid,
    Int96,
    Interval,
    /// Bytes in the named encoding, which are no text even where they are valid UTF-8.
    Encoded(&'static str),
}

impl SpecialType {
    pub fn of(leaf: &ColumnDescriptor) -> Option<Self> {
        match (leaf.logical_type_ref(), leaf.converted_type()) {
            _ if leaf.physical_type() == PhysicalType::INT96 => Some(Self::Int96),
            (Some(LogicalType::Uuid), _) => Some(Self::Uuid),
            (Some(LogicalType::Bson), _) | (None, ConvertedType::BSON) => Some(Self::Encoded("BSON")),
            (Some(LogicalType::Geometry { .. }), _) => Some(Self::Encoded("GEOMETRY")),
            (Some(LogicalType::Geography { .. }), _) => Some(Self::Encoded("GEOGRAPHY")),
            (None, ConvertedType::INTERVAL) => Some(Self::Interval),
            _ => None,
        }
    }
}

/// The schema with its `INT96` and `INTERVAL` columns as plain bytes, which have the same encoding.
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
        .with_length(RAW_BYTES);
    raw.build().map(Arc::new)
}

/// Converts the special leaves of a decoded column for the type `wanted`. `leaves` starts at its first leaf.
pub fn interpret(
    column: &ArrayRef,
    wanted: Option<&DataType>,
    leaves: &mut std::slice::Iter<ColumnDescPtr>,
) -> Result<ArrayRef> {
    let wanted_item = match wanted {
        Some(DataType::List(item) | DataType::Map(item, _)) => Some(item.data_type()),
        _ => None,
    };
    match column.data_type() {
        DataType::List(item) => {
            let list = column.as_list::<i32>();
            let items = interpret(list.values(), wanted_item, leaves)?;
            let offsets = list.offsets().clone();
            Ok(Arc::new(ListArray::try_new(retyped(item, &items), offsets, items, list.nulls().cloned())?))
        }
        DataType::Map(entries, sorted) => {
            let map = column.as_map();
            let wanted_half = |index: usize| Some(members_of(wanted_item)?.get(index)?.data_type());
            let pairs = interpret_members(map.entries(), wanted_half, leaves)?;
            let entries = retyped(entries, &pairs);
            Ok(Arc::new(MapArray::try_new(
                entries,
                map.offsets().clone(),
                pairs,
                map.nulls().cloned(),
                *sorted,
            )?))
        }
        DataType::Struct(held) => {
            let wanted_member = |index: usize| {
                let member = members_of(wanted)?
                    .iter()
                    .find(|member| find_field(held, member.name()) == Some(index))?;
                Some(member.data_type())
            };
            Ok(Arc::new(interpret_members(column.as_struct(), wanted_member, leaves)?))
        }
        _ => match (leaves.next().and_then(|leaf| SpecialType::of(leaf)), wanted) {
            (Some(special), Some(wanted)) => interpret_leaf(column, special, wanted),
            _ => Ok(column.clone()),
        },
    }
}

fn members_of(data_type: Option<&DataType>) -> Option<&Fields> {
    match data_type? {
        DataType::Struct(members) => Some(members),
        _ => None,
    }
}

fn retyped(field: &FieldRef, values: &dyn Array) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(values.data_type().clone()))
}

fn interpret_members<'a>(
    rows: &StructArray,
    wanted: impl Fn(usize) -> Option<&'a DataType>,
    leaves: &mut std::slice::Iter<ColumnDescPtr>,
) -> Result<StructArray> {
    let mut fields = Vec::new();
    let mut members = Vec::new();
    for (index, field) in rows.fields().iter().enumerate() {
        let member = interpret(rows.column(index), wanted(index), leaves)?;
        fields.push(retyped(field, &member));
        members.push(member);
    }
    Ok(StructArray::try_new_with_length(fields.into(), members, rows.nulls().cloned(), rows.len())?)
}

fn interpret_leaf(column: &ArrayRef, special: SpecialType, wanted: &DataType) -> Result<ArrayRef> {
    match (special, column.as_fixed_size_binary_opt(), wanted) {
        (SpecialType::Uuid, Some(bytes), DataType::Utf8View) => uuids_as_text(bytes),
        (SpecialType::Encoded(name), _, DataType::Utf8View) => {
            Err(Error::failed(format!("cannot read {name} as STRING")).help("declare the column BYTES"))
        }
        (SpecialType::Interval, Some(bytes), _) => intervals(bytes),
        // An `INT96` is an instant, so it is labelled as one where the table wants an instant.
        (SpecialType::Int96, Some(bytes), DataType::Timestamp(unit, _)) => {
            timestamp_column(int96_ticks(bytes, *unit)?, wanted)
        }
        (SpecialType::Int96, Some(bytes), _) => {
            let unit = TimeUnit::Microsecond;
            timestamp_column(int96_ticks(bytes, unit)?, &DataType::Timestamp(unit, None))
        }
        (SpecialType::Int96, None, DataType::Timestamp(_, zone))
            if let DataType::Timestamp(unit, _) = column.data_type() =>
        {
            let ticks = Int64Array::new(raw_ticks(column)?, column.nulls().cloned());
            timestamp_column(ticks, &DataType::Timestamp(*unit, zone.clone()))
        }
        _ => Ok(column.clone()),
    }
}

fn uuids_as_text(column: &FixedSizeBinaryArray) -> Result<ArrayRef> {
    let mut texts = StringViewBuilder::with_capacity(column.len());
    let mut buffer = Uuid::encode_buffer();
    for bytes in column {
        let uuid =
            bytes.map(Uuid::from_slice).transpose().map_err(|error| Error::failed(error.to_string()))?;
        texts.append_option(uuid.map(|uuid| uuid.hyphenated().encode_lower(&mut buffer)));
    }
    Ok(Arc::new(texts.finish()))
}

/// The three little-endian 32-bit words of a raw value.
fn words(bytes: &[u8]) -> [u32; 3] {
    let (words, _) = bytes.as_chunks();
    std::array::from_fn(|index| u32::from_le_bytes(words[index]))
}

fn int96_ticks(column: &FixedSizeBinaryArray, unit: TimeUnit) -> Result<Int64Array> {
    let ticks = |bytes: &[u8]| {
        let [low, high, day] = words(bytes);
        let nanos_of_day = (u64::from(high) << 32 | u64::from(low)).cast_signed();
        let nanos =
            (i128::from(day.cast_signed()) - JULIAN_DAY_OF_EPOCH) * NANOS_IN_DAY + i128::from(nanos_of_day);
        i64::try_from(nanos.div_euclid(nanos_per_tick(unit).into())).map_err(|_| {
            Error::failed("a timestamp is out of the range of its column's precision")
                .help("nanoseconds reach from 1677 to 2262; declare the column TIMESTAMP(6)")
        })
    };
    column.iter().map(|bytes| bytes.map(ticks).transpose()).collect()
}

fn intervals(column: &FixedSizeBinaryArray) -> Result<ArrayRef> {
    let interval = |bytes: &[u8]| match words(bytes) {
        [0, days, millis] => Ok(IntervalDayTime::new(days.cast_signed(), millis.cast_signed())),
        _ => Err(Error::failed("cannot read an INTERVAL that has months")
            .help("leave the column out of the query, or write it as a number or a text")),
    };
    let intervals: Result<IntervalDayTimeArray> =
        column.iter().map(|bytes| bytes.map(interval).transpose()).collect();
    Ok(Arc::new(intervals?))
}
