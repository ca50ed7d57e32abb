//! Describes an Iceberg table to the shared sink: its columns, its partition transforms and its data folder.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, is_null, nullif};
use arrow::datatypes::DataType;
use chrono::NaiveDate;
use datafusion::common::ScalarValue;
use iceberg::spec::{
    Literal, NestedFieldRef, PartitionField, PartitionSpec, PrimitiveType, Schema, Transform, Type,
};

use crate::connector::iceberg::schema::{
    FieldForm, arrow_field, child_fields, is_avro_name, primitive_data_type,
};
use crate::connector::iceberg::table::{IcebergTable, library_error};
use crate::connector::iceberg::transform::{apply_transform, map_dates};
use crate::connector::iceberg::values::literal_of;
use crate::connector::lakehouse::write::{
    LayoutColumn, LayoutPartitionField, PartitionTransform, TableLayout,
};
use crate::format::parse_column;
use crate::{Error, Result};

/// The location of the folder for new data files, with no slash at its end.
pub fn data_location(table: &IcebergTable) -> String {
    match table.metadata.properties().get("write.data.path") {
        Some(location) => location.trim_end_matches('/').to_owned(),
        None => format!("{}/data", table.metadata.location().trim_end_matches('/')),
    }
}

pub fn table_layout(table: &IcebergTable) -> Result<TableLayout> {
    let metadata = &table.metadata;
    let fields = metadata.current_schema().as_struct().fields();
    let mut columns = Vec::new();
    for field in fields {
        columns.push(LayoutColumn {
            field: arrow_field(field, FieldForm::InMemory)?,
            stored_field: Some(arrow_field(field, FieldForm::Stored)?),
            has_default: field.write_default.is_some(),
        });
        child_fields(field).into_iter().try_for_each(reject_write_default)?;
    }
    reject_repeated_decimal_type(metadata.default_partition_spec(), metadata.current_schema())?;
    let partition_fields = metadata.default_partition_spec().fields().iter();
    Ok(TableLayout {
        table_id: metadata.uuid().to_string(),
        data_folder: table.locate(&data_location(table))?,
        columns,
        partition_fields: partition_fields
            .map(|field| partition_field(field, fields))
            .collect::<Result<_>>()?,
        partition_spec_id: metadata.default_partition_spec_id(),
    })
}

/// Fails if a nested field has a value for the writers that do not know it.
fn reject_write_default(field: &NestedFieldRef) -> Result<()> {
    if field.write_default.is_some() {
        return Err(Error::unsupported(format!("the default value of the nested field {}", field.name)));
    }
    child_fields(field).into_iter().try_for_each(reject_write_default)
}

/// Fails if two partition fields have the same decimal type. The `iceberg` crate would define that type twice in each
/// manifest, which Avro forbids.
pub fn reject_repeated_decimal_type(spec: &PartitionSpec, schema: &Schema) -> Result<()> {
    let mut names_by_type = HashMap::new();
    for field in spec.partition_type(schema).map_err(library_error)?.fields() {
        if let Type::Primitive(PrimitiveType::Decimal { precision, scale }) = *field.field_type
            && let Some(first) = names_by_type.insert((precision, scale), field.name.clone())
        {
            let construct =
                format!("partitioning by both {first} and {}, which have the same DECIMAL type,", field.name);
            return Err(Error::unsupported(construct).help("partition by only one of them"));
        }
    }
    Ok(())
}

fn partition_field(field: &PartitionField, columns: &[NestedFieldRef]) -> Result<LayoutPartitionField> {
    if !is_avro_name(&field.name) {
        return Err(Error::unsupported(format!("the name of the partition field '{}'", field.name))
            .help("rename the partition field, with only letters, digits and underscores"));
    }
    let transform = field.transform;
    let path = match path_of_field(columns, field.source_id) {
        Some(path) => path,
        // The source column of such a field may have been dropped, and any column gives its nulls.
        None if transform == Transform::Void => vec![0],
        None => {
            return Err(Error::failed(format!("the partition field {} has no source column", field.name)));
        }
    };
    let column = path[0];
    let compute: PartitionTransform = Arc::new(move |values| {
        let mut values = values.clone();
        for index in &path[1..] {
            values = nullif(values.as_struct().column(*index), &is_null(&values)?)?;
        }
        in_folder_form(&apply_transform(transform, &values)?)
    });
    Ok(LayoutPartitionField { name: field.name.clone(), column, transform: Some(compute) })
}

/// The indices that lead through structs to the field with this id.
fn path_of_field(fields: &[NestedFieldRef], id: i32) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(index, field)| match &*field.field_type {
        _ if field.id == id => Some(vec![index]),
        Type::Struct(members) => Some([vec![index], path_of_field(members.fields(), id)?].concat()),
        _ => None,
    })
}

/// Partition values in a type whose text [`partition_literal`] reads back exactly, whatever the value.
fn in_folder_form(values: &ArrayRef) -> Result<ArrayRef> {
    match values.data_type() {
        DataType::Time64(_) | DataType::Timestamp(..) => Ok(cast(values, &DataType::Int64)?),
        DataType::Date32 => {
            let checked_days = map_dates(values, |date| date.to_epoch_days())?;
            Ok(cast(&checked_days, &DataType::Date32)?)
        }
        _ => Ok(values.clone()),
    }
}

/// Parses a partition value of the type `primitive` from the name of its folder.
pub fn partition_literal(text: &str, primitive: &PrimitiveType) -> Result<Option<Literal>> {
    let data_type = match primitive_data_type(primitive) {
        DataType::Utf8View => return Ok(Some(Literal::string(text))),
        DataType::Date32 if let Ok(date) = text.parse::<NaiveDate>() => {
            return Ok(Some(Literal::date(date.to_epoch_days())));
        }
        DataType::Time64(_) | DataType::Timestamp(..) => DataType::Int64,
        // Truncating a negative decimal can give it one more digit.
        DataType::Decimal128(_, scale) => DataType::Decimal128(38, scale),
        other => other,
    };
    let values = parse_column([Some(text)], &data_type, "UTC")?;
    Ok(literal_of(&ScalarValue::try_from_array(&values, 0)?))
}
