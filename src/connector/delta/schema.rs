//! Maps between the types of a Delta table and those of the engine.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use delta_kernel::Snapshot;
use delta_kernel::schema::{
    ArrayType, DataType as DeltaType, MapType, PrimitiveType, StructField, StructType,
};
use delta_kernel::table_features::ColumnMappingMode;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::folder::kernel_reason;
use crate::connector::lakehouse::read::StoredField;
use crate::function::types::sql_name;
use crate::{Error, Result};

/// The purpose for which a table's columns are turned into Arrow fields.
#[derive(Clone, Copy)]
pub enum FieldUse<'a> {
    /// The columns of a source: all are nullable, and instants have the session's time zone.
    Read { zone: &'a Arc<str> },
    /// The columns that a sink must fill.
    Write,
    /// The columns of a new data file, under their physical names.
    Store(ColumnMappingMode),
}

impl FieldUse<'_> {
    /// Fails if the engine has no type for the column, or for a part of it.
    pub fn field(self, field: &StructField) -> Result<Field> {
        let arrow_field = self.nested_field(field.name(), &field.data_type, field.nullable);
        let arrow_field =
            arrow_field.map_err(|error| error.with_prefix(format!("the column {}", field.name())))?;
        let Self::Store(mapping) = self else { return Ok(arrow_field) };
        let mut metadata = HashMap::new();
        // Without column mapping a file gets no ids. Those that the table assigns later could differ from them.
        if let Some(id) = field.column_mapping_id().filter(|_| mapping != ColumnMappingMode::None) {
            metadata.insert(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string());
        }
        Ok(arrow_field.with_name(field.physical_name(mapping)).with_metadata(metadata))
    }

    fn nested_field(self, name: &str, delta_type: &DeltaType, is_nullable: bool) -> Result<Field> {
        Ok(Field::new(name, self.data_type(delta_type)?, is_nullable || matches!(self, Self::Read { .. })))
    }

    pub fn data_type(self, delta_type: &DeltaType) -> Result<DataType> {
        // Parquet's specification names the parts of lists and maps.
        let (element_name, entries_name) =
            if matches!(self, Self::Store(_)) { ("element", "key_value") } else { ("item", "entries") };
        Ok(match delta_type {
            DeltaType::Primitive(primitive) => self.primitive_type(primitive)?,
            DeltaType::Struct(members) => {
                DataType::Struct(members.fields().map(|member| self.field(member)).collect::<Result<_>>()?)
            }
            DeltaType::Array(array) => DataType::List(
                self.nested_field(element_name, &array.element_type, array.contains_null)?.into(),
            ),
            DeltaType::Map(map) => {
                let key = Field::new("key", self.data_type(&map.key_type)?, false);
                let value = self.nested_field("value", &map.value_type, map.value_contains_null)?;
                DataType::Map(Field::new_struct(entries_name, vec![key, value], false).into(), false)
            }
            DeltaType::Variant(_) => return Err(Error::unsupported("the Delta type variant")),
        })
    }

    fn primitive_type(self, primitive: &PrimitiveType) -> Result<DataType> {
        let zone = match self {
            Self::Read { zone } => zone.clone(),
            _ => "UTC".into(),
        };
        Ok(match primitive {
            PrimitiveType::Boolean => DataType::Boolean,
            PrimitiveType::Byte => DataType::Int8,
            PrimitiveType::Short => DataType::Int16,
            PrimitiveType::Integer => DataType::Int32,
            PrimitiveType::Long => DataType::Int64,
            PrimitiveType::Float => DataType::Float32,
            PrimitiveType::Double => DataType::Float64,
            PrimitiveType::Decimal(digits) => {
                DataType::Decimal128(digits.precision(), digits.scale().cast_signed())
            }
            PrimitiveType::String => DataType::Utf8View,
            PrimitiveType::Binary => DataType::BinaryView,
            PrimitiveType::Date => DataType::Date32,
            PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(zone)),
            PrimitiveType::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
            // No file holds such a column, so it reads as null.
            PrimitiveType::Void if matches!(self, Self::Read { .. }) => DataType::Utf8View,
            other => return Err(Error::unsupported(format!("the Delta type {other}"))),
        })
    }
}

/// How to find each column of the table in its data files.
pub fn stored_fields(snapshot: &Snapshot) -> Vec<StoredField> {
    let mapping = snapshot.table_configuration().column_mapping_mode();
    snapshot.schema().fields().map(|field| stored_field(field, mapping)).collect()
}

fn stored_field(field: &StructField, mapping: ColumnMappingMode) -> StoredField {
    let id = field.column_mapping_id().filter(|_| mapping == ColumnMappingMode::Id);
    StoredField {
        name: field.name().clone(),
        id: id.and_then(|id| id.try_into().ok()),
        physical_names: vec![field.physical_name(mapping).to_owned()],
        ..unnamed_stored_field(&field.data_type, mapping)
    }
}

fn unnamed_stored_field(delta_type: &DeltaType, mapping: ColumnMappingMode) -> StoredField {
    let unnamed = |part: &DeltaType| unnamed_stored_field(part, mapping);
    let children = match delta_type {
        DeltaType::Struct(members) => members.fields().map(|member| stored_field(member, mapping)).collect(),
        DeltaType::Array(array) => vec![unnamed(&array.element_type)],
        DeltaType::Map(map) => vec![unnamed(&map.key_type), unnamed(&map.value_type)],
        _ => Vec::new(),
    };
    StoredField { children, is_instant: *delta_type == DeltaType::TIMESTAMP, ..StoredField::default() }
}

/// The schema of a new table with these columns, which are all nullable. Fails on a type that Delta cannot hold.
pub fn delta_schema(fields: &Fields) -> Result<StructType> {
    let mut members = Vec::with_capacity(fields.len());
    for field in fields {
        let name = field.name();
        let delta_type = delta_type(field.data_type())
            .map_err(|error| error.with_prefix(format!("the column {name}")).near(name))?;
        members.push(StructField::nullable(name, delta_type));
    }
    StructType::try_new(members).map_err(|error| Error::invalid(kernel_reason(error)))
}

fn delta_type(data_type: &DataType) -> Result<DeltaType> {
    let refusal =
        |help: &str| Error::invalid(format!("Delta Lake has no type for {}", sql_name(data_type))).help(help);
    Ok(match data_type {
        DataType::Boolean => DeltaType::BOOLEAN,
        DataType::Int8 => DeltaType::BYTE,
        DataType::Int16 => DeltaType::SHORT,
        DataType::Int32 => DeltaType::INTEGER,
        DataType::Int64 => DeltaType::LONG,
        DataType::Float32 => DeltaType::FLOAT,
        DataType::Float64 => DeltaType::DOUBLE,
        DataType::Decimal128(precision, scale) => DeltaType::decimal(*precision, scale.cast_unsigned())
            .map_err(|_| refusal("CAST it to a DECIMAL whose scale is from 0 to its precision"))?,
        DataType::Utf8View => DeltaType::STRING,
        DataType::BinaryView => DeltaType::BINARY,
        DataType::Date32 => DeltaType::DATE,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            return Err(refusal("CAST it to a precision of 6 or less"));
        }
        DataType::Timestamp(_, Some(_)) => DeltaType::TIMESTAMP,
        DataType::Timestamp(_, None) => DeltaType::TIMESTAMP_NTZ,
        DataType::Struct(members) => delta_schema(members)?.into(),
        DataType::List(item) => ArrayType::new(delta_type(item.data_type())?, true).into(),
        DataType::Map(entries, _)
            if let DataType::Struct(pair) = entries.data_type()
                && let [key, value] = &pair[..] =>
        {
            MapType::new(delta_type(key.data_type())?, delta_type(value.data_type())?, true).into()
        }
        _ => return Err(refusal("CAST it to a STRING or a number")),
    })
}

/// The first column of `schema`, or field at any depth inside one, for which `is_wanted` holds.
pub fn find_nested_field<'a>(
    schema: &'a StructType,
    is_wanted: &impl Fn(&StructField) -> bool,
) -> Option<&'a StructField> {
    schema.fields().find_map(|field| {
        if is_wanted(field) { Some(field) } else { find_in_type(&field.data_type, is_wanted) }
    })
}

fn find_in_type<'a>(
    delta_type: &'a DeltaType,
    is_wanted: &impl Fn(&StructField) -> bool,
) -> Option<&'a StructField> {
    match delta_type {
        DeltaType::Struct(members) => find_nested_field(members, is_wanted),
        DeltaType::Array(array) => find_in_type(&array.element_type, is_wanted),
        DeltaType::Map(map) => {
            find_in_type(&map.key_type, is_wanted).or(find_in_type(&map.value_type, is_wanted))
        }
        _ => None,
    }
}
