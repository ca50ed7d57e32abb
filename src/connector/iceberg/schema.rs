//! Maps between Iceberg's types and Arrow's.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type,
};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::table::library_error;
use crate::format::engine_type;
use crate::function::types::sql_name;
use crate::{Error, Result};

const UUID_BYTES: i32 = 16;

/// The Arrow type that holds the values of a primitive type in memory.
pub fn primitive_data_type(primitive: &PrimitiveType) -> DataType {
    let utc = || Some("UTC".into());
    match primitive {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => DataType::Decimal128(*precision as u8, *scale as i8),
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(TimeUnit::Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, utc()),
        PrimitiveType::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        PrimitiveType::TimestamptzNs => DataType::Timestamp(TimeUnit::Nanosecond, utc()),
        PrimitiveType::String => DataType::Utf8View,
        PrimitiveType::Uuid | PrimitiveType::Fixed(_) | PrimitiveType::Binary => DataType::BinaryView,
    }
}

/// What an Arrow field describes.
#[derive(Clone, Copy, PartialEq)]
pub enum FieldForm {
    /// The values in memory.
    InMemory,
    /// The column of a data file, which has field ids and binary values of a fixed size.
    Stored,
}

/// The Arrow field for a column, in which what Iceberg requires is not nullable.
pub fn arrow_field(field: &NestedField, form: FieldForm) -> Result<FieldRef> {
    let child = |field: &NestedFieldRef| arrow_field(field, form);
    let data_type = match &*field.field_type {
        Type::Primitive(PrimitiveType::Uuid) if form == FieldForm::Stored => {
            DataType::FixedSizeBinary(UUID_BYTES)
        }
        Type::Primitive(PrimitiveType::Fixed(size)) if form == FieldForm::Stored => {
            DataType::FixedSizeBinary(*size as i32)
        }
        Type::Primitive(primitive) => primitive_data_type(primitive),
        Type::Struct(members) => DataType::Struct(members.fields().iter().map(child).collect::<Result<_>>()?),
        Type::List(list) => DataType::List(child(&list.element_field)?),
        Type::Map(map) => {
            let pair = vec![child(&map.key_field)?, child(&map.value_field)?];
            DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
        }
        Type::Variant(_) => {
            return Err(Error::unsupported(format!("the type VARIANT of the Iceberg column {}", field.name))
                .help("to read the table, declare its other columns"));
        }
    };
    let mut metadata = HashMap::new();
    if form == FieldForm::Stored {
        metadata.insert(PARQUET_FIELD_ID_META_KEY.to_owned(), field.id.to_string());
    }
    Ok(Arc::new(Field::new(&field.name, data_type, !field.required).with_metadata(metadata)))
}

/// Columns as a source has them: nullable at every level, and with instants labelled by the session's `zone`.
pub fn engine_fields<'a>(
    columns: impl IntoIterator<Item = &'a NestedFieldRef>,
    zone: &Arc<str>,
) -> Result<Fields> {
    let engine_field = |column: &NestedFieldRef| {
        let field = arrow_field(column, FieldForm::InMemory)?;
        Ok(Field::new(&column.name, engine_type(field.data_type(), zone, &DataType::Null), true))
    };
    columns.into_iter().map(engine_field).collect()
}

/// The fields directly inside a struct, a list or a map.
pub fn child_fields(field: &NestedField) -> Vec<&NestedFieldRef> {
    match &*field.field_type {
        Type::Struct(members) => members.fields().iter().collect(),
        Type::List(list) => vec![&list.element_field],
        Type::Map(map) => vec![&map.key_field, &map.value_field],
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
    }
}

/// Whether Avro allows `name` for a field. In a manifest, a partition field with any other name has an escaped one,
/// which the `iceberg` crate neither writes nor finds.
pub fn is_avro_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The schema of a new table with the declared `columns`.
pub fn new_table_schema(columns: &Fields) -> Result<Schema> {
    let fields = SchemaConverter { last_id: 0 }.convert_fields(columns)?;
    Schema::builder().with_fields(fields).build().map_err(library_error)
}

/// Converts Arrow fields to Iceberg's, and gives each an id.
struct SchemaConverter {
    last_id: i32,
}

impl SchemaConverter {
    /// The fields of one struct get consecutive ids, ahead of those of their children, as catalogs assign them.
    fn convert_fields(&mut self, fields: &[FieldRef]) -> Result<Vec<NestedFieldRef>> {
        let first_id = self.last_id + 1;
        self.last_id += fields.len() as i32;
        let mut converted = Vec::new();
        for (id, field) in (first_id..).zip(fields) {
            let field_type =
                self.convert_type(field.data_type()).map_err(|error| error.near(field.name()))?;
            converted.push(Arc::new(NestedField::new(id, field.name(), field_type, !field.is_nullable())));
        }
        Ok(converted)
    }

    fn next_id(&mut self) -> i32 {
        self.last_id += 1;
        self.last_id
    }

    fn convert_type(&mut self, data_type: &DataType) -> Result<Type> {
        Ok(match data_type {
            DataType::Struct(fields) => StructType::new(self.convert_fields(fields)?).into(),
            DataType::List(item) => {
                let id = self.next_id();
                let element = NestedField::list_element(id, self.convert_type(item.data_type())?, false);
                ListType::new(element.into()).into()
            }
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                let key_id = self.next_id();
                let value_id = self.next_id();
                let key_type = self.convert_type(pair[0].data_type())?;
                MapType::optional(key_id, key_type, value_id, self.convert_type(pair[1].data_type())?).into()
            }
            _ => new_primitive_type(data_type)?.into(),
        })
    }
}

fn new_primitive_type(data_type: &DataType) -> Result<PrimitiveType> {
    use DataType::*;
    let refusal = || Error::invalid(format!("a new Iceberg table cannot hold {}", sql_name(data_type)));
    Ok(match data_type {
        Boolean => PrimitiveType::Boolean,
        Int8 | Int16 | Int32 => PrimitiveType::Int,
        Int64 => PrimitiveType::Long,
        Float32 => PrimitiveType::Float,
        Float64 => PrimitiveType::Double,
        Decimal128(precision, scale) if *scale >= 0 => {
            PrimitiveType::Decimal { precision: (*precision).into(), scale: *scale as u32 }
        }
        Date32 => PrimitiveType::Date,
        Time64(TimeUnit::Nanosecond) | Timestamp(TimeUnit::Nanosecond, _) => {
            return Err(refusal().help("it stores microseconds, so CAST the column to a precision of 6"));
        }
        Time32(_) | Time64(_) => PrimitiveType::Time,
        Timestamp(_, None) => PrimitiveType::Timestamp,
        Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
        Utf8View => PrimitiveType::String,
        BinaryView => PrimitiveType::Binary,
        _ => return Err(refusal().help("CAST the column to another type")),
    })
}
