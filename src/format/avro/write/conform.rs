//! Gives a column the Arrow type that `arrow-avro` writes as a given Avro type.
//!
//! `arrow-avro` encodes by the Arrow type alone, and writes an arbitrary value for a null that the schema does not
//! allow. So every check of the rows against the schema is made here.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, FixedSizeBinaryArray, Int32Array, Int64Array, ListArray,
    MapArray, NullArray, StringArray, StructArray, UInt32Array, new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, nullif, take};
use arrow::datatypes::{DataType, Field};

use crate::format::avro::schema::mapping::{ColumnMapping, TimestampMapping};
use crate::format::avro::schema::types::{AvroField, AvroType};
use crate::format::convert::convert_column;
use crate::format::schema::MAX_DECIMAL_DIGITS;
use crate::function::types::sql_name;
use crate::time::{raw_ticks, timestamp_column};
use crate::{Error, Result};

/// The time zone for conversions. None of them depends on it.
const ZONE: &str = "UTC";

/// Converts `column` for `avro_type`. The rows that are null in `written` lie within a null record, and are never
/// written. Whether the types fit does not depend on the values, so converting no rows checks it.
pub fn conform(column: &ArrayRef, avro_type: &AvroType, written: Option<&NullBuffer>) -> Result<ArrayRef> {
    let value_type = avro_type.without_null();
    if *value_type == AvroType::Null && *column.data_type() == DataType::Null {
        return Ok(Arc::new(NullArray::new(column.len())));
    }
    // The rows that have a value to write.
    let present = NullBuffer::union(written, column.logical_nulls().as_ref());
    let null_count = |nulls: Option<&NullBuffer>| nulls.map_or(0, NullBuffer::null_count);
    if !matches!(avro_type, AvroType::Union(_)) && null_count(present.as_ref()) > null_count(written) {
        return Err(Error::failed("a value is null, which its Avro schema does not allow"));
    }
    match (column.data_type(), value_type) {
        (_, AvroType::Union(_)) => Err(Error::unsupported("writing a union other than of null and one type")),
        (DataType::Null, _) => {
            let mapping = ColumnMapping { timestamps: TimestampMapping::Legacy, zone: &ZONE.into() };
            conform(&new_null_array(&mapping.data_type(value_type)?, column.len()), avro_type, written)
        }
        (DataType::Struct(_), AvroType::Record(fields)) => {
            conform_records(column.as_struct(), fields, present)
        }
        (DataType::List(_), AvroType::Array(item_type)) => {
            let compacted = compact(column, present)?;
            let list = compacted.as_list::<i32>();
            let items = conform(list.values(), item_type, None)?;
            let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
            Ok(Arc::new(ListArray::try_new(item, list.offsets().clone(), items, list.nulls().cloned())?))
        }
        (DataType::Map(..), AvroType::Map(item_type)) => {
            conform_maps(compact(column, present)?.as_map(), item_type)
        }
        _ => conform_scalars(&hide_absent(column, present.as_ref())?, value_type),
    }
}

/// Fields match by name. A field of the schema that the rows lack is written as null.
fn conform_records(
    records: &StructArray,
    fields: &[AvroField],
    present: Option<NullBuffer>,
) -> Result<ArrayRef> {
    if let Some(extra) =
        records.column_names().into_iter().find(|name| fields.iter().all(|field| field.name != *name))
    {
        return Err(Error::failed(format!("the Avro schema has no field {extra}")));
    }
    let mut arrow_fields = Vec::new();
    let mut columns = Vec::new();
    for field in fields {
        let column = match records.column_by_name(&field.name) {
            Some(column) => column.clone(),
            None if field.avro_type.branches().contains(&AvroType::Null) => {
                Arc::new(NullArray::new(records.len()))
            }
            None => return Err(Error::failed(format!("the table lacks the Avro field {}", field.name))),
        };
        let column = conform(&column, &field.avro_type, present.as_ref())
            .map_err(|error| error.with_prefix(format!("field {}", field.name)))?;
        arrow_fields.push(Field::new(&field.name, column.data_type().clone(), true));
        columns.push(column);
    }
    Ok(Arc::new(StructArray::try_new_with_length(arrow_fields.into(), columns, present, records.len())?))
}

fn conform_maps(maps: &MapArray, value_type: &AvroType) -> Result<ArrayRef> {
    let keys = cast(&conform(maps.keys(), &AvroType::String, None)?, &DataType::Utf8)?;
    let values = conform(maps.values(), value_type, None)?;
    let fields =
        vec![Field::new("key", DataType::Utf8, false), Field::new("value", values.data_type().clone(), true)];
    let entries = StructArray::try_new(fields.into(), vec![keys, values], None)?;
    let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
    Ok(Arc::new(MapArray::try_new(entry, maps.offsets().clone(), entries, maps.nulls().cloned(), false)?))
}

/// Copies arrays or maps, so that they hold only the items of the rows that are `present`.
fn compact(column: &ArrayRef, present: Option<NullBuffer>) -> Result<ArrayRef> {
    let indices = UInt32Array::new((0..column.len() as u32).collect(), present);
    Ok(take(column, &indices, None)?)
}

/// Makes the rows null that are not `present`, so that whatever they hold cannot fail a conversion.
fn hide_absent(column: &ArrayRef, present: Option<&NullBuffer>) -> Result<ArrayRef> {
    match present {
        Some(present) if present.null_count() > column.null_count() => {
            Ok(nullif(column, &(!present.inner()).into())?)
        }
        _ => Ok(column.clone()),
    }
}

fn conform_scalars(column: &ArrayRef, avro_type: &AvroType) -> Result<ArrayRef> {
    let mismatch = || {
        Error::failed(format!(
            "cannot write {} as an Avro {}",
            sql_name(column.data_type()),
            avro_type.name()
        ))
    };
    let target = match (column.data_type(), avro_type) {
        (DataType::Utf8View, AvroType::Enum(symbols)) => return enum_column(column, symbols),
        (DataType::BinaryView, AvroType::Fixed(size)) => {
            let values = column.as_binary_view().iter();
            let fixed = FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, *size as i32);
            return Ok(Arc::new(
                fixed.map_err(|_| Error::failed(format!("a value is not {size} bytes long")))?,
            ));
        }
        // As in Flink, no timestamp is moved to another time zone.
        (DataType::Timestamp(unit, Some(_)), AvroType::Timestamp { .. }) => {
            let ticks = Int64Array::new(raw_ticks(column)?, column.nulls().cloned());
            return conform_scalars(&timestamp_column(ticks, &DataType::Timestamp(*unit, None))?, avro_type);
        }
        (_, AvroType::Null | AvroType::Enum(_) | AvroType::Fixed(_))
        | (DataType::BinaryView, AvroType::String) => {
            return Err(mismatch());
        }
        (_, AvroType::Decimal { precision, scale, .. }) if *precision > MAX_DECIMAL_DIGITS => {
            DataType::Decimal256(*precision, *scale)
        }
        _ => {
            ColumnMapping { timestamps: TimestampMapping::Legacy, zone: &ZONE.into() }.data_type(avro_type)?
        }
    };
    convert_column(column, &target, ZONE).map_err(|_| {
        if column.is_empty() {
            return mismatch();
        }
        Error::failed(format!("a value does not fit its Avro {}", avro_type.name()))
    })
}

fn enum_column(column: &ArrayRef, symbols: &[String]) -> Result<ArrayRef> {
    let index_of = |value: &str| match symbols.iter().position(|symbol| symbol == value) {
        Some(index) => Ok(index as i32),
        None => Err(Error::failed(format!("{value:?} is not a symbol of its Avro enum"))),
    };
    let values = column.as_string_view().iter();
    let indices: Int32Array = values.map(|value| value.map(index_of).transpose()).collect::<Result<_>>()?;
    Ok(Arc::new(DictionaryArray::try_new(indices, Arc::new(StringArray::from_iter_values(symbols)))?))
}
