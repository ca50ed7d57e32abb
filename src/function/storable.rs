//! Maps any Arrow type to one that a table can have. DataFusion's functions and users' code can produce
//! types that SQL lacks, such as unsigned integers and dictionaries.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};

use super::types::map_data_type;

/// The columns of a table that can hold `fields`. All are nullable, and a timestamp with a zone gets the session's
/// `zone`.
pub fn storable_fields(fields: &Fields, zone: &Arc<str>) -> Vec<FieldRef> {
    let storable = |field: &FieldRef| Field::new(field.name(), storable_type(field.data_type(), zone), true);
    fields.iter().map(storable).map(Arc::new).collect()
}

fn storable_type(data_type: &DataType, zone: &Arc<str>) -> DataType {
    use DataType::*;
    match data_type {
        Null | Utf8 | LargeUtf8 => Utf8View,
        Binary | LargeBinary | FixedSizeBinary(_) => BinaryView,
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Date64 => Date32,
        Time32(_) => Time32(TimeUnit::Millisecond),
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Timestamp(unit, own_zone) => {
            Timestamp(*unit.max(&TimeUnit::Millisecond), own_zone.as_ref().map(|_| zone.clone()))
        }
        Dictionary(_, values) => storable_type(values, zone),
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            DataType::new_list(storable_type(element.data_type(), zone), true)
        }
        Struct(fields) => Struct(storable_fields(fields, zone).into()),
        Map(entries, _) => match entries.data_type() {
            Struct(fields) if let [key, value] = &fields[..] => {
                map_data_type(storable_type(key.data_type(), zone), storable_type(value.data_type(), zone))
            }
            _ => data_type.clone(),
        },
        other => other.clone(),
    }
}
