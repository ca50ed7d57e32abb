//! Builds the schemas of the batches that pass between steps. Every column is nullable and has no metadata.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;

use crate::Result;

/// A column of a batch.
pub fn batch_field(name: impl Into<String>, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

/// A column of a batch with the name and the type of `field`.
pub fn batch_field_like(field: &Field) -> Field {
    batch_field(field.name(), field.data_type().clone())
}

/// The columns `__stem_0`, `__stem_1` and so on, with these types.
pub fn numbered_fields(stem: &str, types: &[DataType]) -> Vec<Field> {
    let field =
        |(index, data_type): (usize, &DataType)| batch_field(format!("__{stem}_{index}"), data_type.clone());
    types.iter().enumerate().map(field).collect()
}

pub fn schema_from_fields(fields: impl IntoIterator<Item = Field>) -> SchemaRef {
    Arc::new(Schema::new(fields.into_iter().collect::<Vec<_>>()))
}

/// The schema of the batches that hold the rows of a logical node with `logical_schema`.
pub fn batch_schema(logical_schema: &DFSchema) -> SchemaRef {
    append_fields(logical_schema.as_arrow(), [])
}

/// The columns of `schema`, followed by `extra_fields`.
pub fn append_fields(schema: &Schema, extra_fields: impl IntoIterator<Item = Field>) -> SchemaRef {
    schema_from_fields(schema.fields().iter().map(|field| batch_field_like(field)).chain(extra_fields))
}

/// A logical schema of unqualified columns.
pub fn unqualified_schema(fields: impl IntoIterator<Item = Field>) -> Result<DFSchema> {
    let fields = fields.into_iter().map(|field| (None, Arc::new(field))).collect();
    Ok(DFSchema::new_with_metadata(fields, HashMap::new())?)
}

/// A logical schema with the unqualified `leading_fields`, followed by some `columns` of `schema`.
pub fn select_from_schema(
    leading_fields: Vec<Field>,
    schema: &DFSchema,
    columns: &[usize],
) -> Result<DFSchema> {
    let mut fields: Vec<_> = leading_fields.into_iter().map(|field| (None, Arc::new(field))).collect();
    for column in columns {
        let (qualifier, field) = schema.qualified_field(*column);
        fields.push((qualifier.cloned(), field.clone()));
    }
    Ok(DFSchema::new_with_metadata(fields, HashMap::new())?)
}
