//! The types that a table can have, for columns that come from functions or from users.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};

/// The columns of a table that holds `fields`. DataFusion's functions give types that no table has.
pub fn storable_fields(fields: &Fields, zone: &Arc<str>) -> Vec<FieldRef> {
    fields
        .iter()
        .map(|field| Arc::new(Field::new(field.name(), stored(field.data_type(), zone), true)))
        .collect()
}

fn stored(data_type: &DataType, zone: &Arc<str>) -> DataType {
    use DataType as T;
    match data_type {
        T::Null | T::Utf8 | T::LargeUtf8 => T::Utf8View,
        T::Binary | T::LargeBinary | T::FixedSizeBinary(_) => T::BinaryView,
        T::UInt8 => T::Int16,
        T::UInt16 => T::Int32,
        T::UInt32 | T::UInt64 => T::Int64,
        T::Float16 => T::Float32,
        T::Date64 => T::Date32,
        T::Time32(_) => T::Time32(TimeUnit::Millisecond),
        T::Decimal32(precision, scale) | T::Decimal64(precision, scale) => T::Decimal128(*precision, *scale),
        T::Timestamp(unit, own) => {
            T::Timestamp(*unit.max(&TimeUnit::Millisecond), own.as_ref().map(|_| zone.clone()))
        }
        T::Dictionary(_, values) => stored(values, zone),
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) => {
            T::new_list(stored(item.data_type(), zone), true)
        }
        T::Struct(fields) => T::Struct(storable_fields(fields, zone).into()),
        T::Map(entries, _) => match entries.data_type() {
            T::Struct(pair) if pair.len() == 2 => {
                let key = Field::new("key", stored(pair[0].data_type(), zone), false);
                let value = Field::new("value", stored(pair[1].data_type(), zone), true);
                T::Map(Arc::new(Field::new_struct("entries", vec![key, value], false)), false)
            }
            _ => data_type.clone(),
        },
        other => other.clone(),
    }
}
