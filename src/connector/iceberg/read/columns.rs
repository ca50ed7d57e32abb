//! Binds the declared columns of a source to the field ids of its table, by which they are found in data files.

use std::collections::HashMap;

use arrow::datatypes::Fields;
use iceberg::spec::{
    MappedField, NameMapping, NestedField, NestedFieldRef, PartitionSpec, PrimitiveType, Schema, Struct,
    Transform,
};

use crate::connector::TableSpec;
use crate::connector::iceberg::schema::{child_fields, engine_fields, is_avro_name};
use crate::connector::iceberg::table::IcebergTable;
use crate::connector::iceberg::values::array_of;
use crate::connector::lakehouse::read::{ColumnValue, StoredField, check_declared_columns};
use crate::{Error, Result};

const NAME_MAPPING_PROPERTY: &str = "schema.name-mapping.default";

/// The columns of a table that a source declares.
pub struct BoundColumns {
    pub columns: Vec<NestedFieldRef>,
    /// `columns` in the engine's types.
    pub fields: Fields,
}

impl BoundColumns {
    /// Fails unless `schema` has each declared column, in a type that converts to the declared one.
    pub fn new(spec: &TableSpec, schema: &Schema) -> Result<Self> {
        let declared = spec.schema.fields();
        let is_declared = |column: &&NestedFieldRef| {
            declared.iter().any(|field| field.name().eq_ignore_ascii_case(&column.name))
        };
        let columns: Vec<NestedFieldRef> =
            schema.as_struct().fields().iter().filter(is_declared).cloned().collect();
        let fields = engine_fields(&columns, &spec.zone)?;
        // All the columns make a better error, but one that is not declared may have a type that is not supported.
        let all_fields = engine_fields(schema.as_struct().fields(), &spec.zone);
        check_declared_columns(spec, all_fields.as_ref().unwrap_or(&fields))?;
        for column in &columns {
            child_fields(column).into_iter().try_for_each(|child| reject_default(child))?;
        }
        Ok(Self { columns, fields })
    }

    /// Fails if a column has been dropped from the table, so that new files would read as nulls.
    pub fn check_still_present(&self, table: &IcebergTable) -> Result<()> {
        let schema = table.metadata.current_schema();
        let mut unchecked: Vec<&NestedFieldRef> = self.columns.iter().collect();
        while let Some(field) = unchecked.pop() {
            if schema.field_by_id(field.id).is_none() {
                let message = format!("the column {} was dropped from {}", field.name, table.describe());
                return Err(
                    Error::failed(message).help("remove it from the declared columns, and resume the job")
                );
            }
            unchecked.extend(child_fields(field));
        }
        Ok(())
    }

    /// The values of the columns that a data file of this partition may lack: its identity partition values, and the
    /// defaults of the columns that were added after it.
    pub fn defaults(&self, spec: &PartitionSpec, partition: &Struct) -> Result<Vec<ColumnValue>> {
        let mut defaults = Vec::new();
        for column in &self.columns {
            let Some(primitive) = column.field_type.as_primitive_type() else { continue };
            let literal = match identity_partition_index(spec, column.id) {
                Some(index) => partition.fields().get(index).and_then(Option::as_ref),
                None => column.initial_default.as_ref(),
            };
            if literal.is_some() {
                defaults.push((column.name.clone(), array_of(literal, primitive)?));
            }
        }
        Ok(defaults)
    }
}

/// The index of the partition field that holds the values of a column as they are.
pub fn identity_partition_index(spec: &PartitionSpec, column_id: i32) -> Option<usize> {
    spec.fields().iter().position(|field| {
        field.source_id == column_id && field.transform == Transform::Identity && is_avro_name(&field.name)
    })
}

/// Fails if a nested field has a value for the files that lack it.
fn reject_default(field: &NestedField) -> Result<()> {
    if field.initial_default.is_some() {
        return Err(Error::unsupported(format!("the default value of the nested field {}", field.name))
            .help("declare only the table's other columns"));
    }
    child_fields(field).into_iter().try_for_each(|child| reject_default(child))
}

/// Says how to find fields in a table's files. Files that were imported have no field ids, and the table's name mapping
/// has the names that their columns have.
pub struct FieldLocator {
    /// `None` if the table has no name mapping.
    names_by_id: Option<HashMap<i32, Vec<String>>>,
}

impl FieldLocator {
    pub fn new(table: &IcebergTable) -> Result<Self> {
        let Some(text) = table.metadata.properties().get(NAME_MAPPING_PROPERTY) else {
            return Ok(Self { names_by_id: None });
        };
        let mapping: NameMapping = serde_json::from_str(text).map_err(|error| {
            Error::failed(format!(
                "the property '{NAME_MAPPING_PROPERTY}' of {} is damaged: {error}",
                table.describe()
            ))
        })?;
        let mut names_by_id = HashMap::new();
        let mut unvisited: Vec<&MappedField> = mapping.fields().iter().collect();
        while let Some(field) = unvisited.pop() {
            names_by_id.extend(field.field_id().map(|id| (id, field.names().to_vec())));
            unvisited.extend(field.fields().iter().map(|child| &**child));
        }
        Ok(Self { names_by_id: Some(names_by_id) })
    }

    pub fn stored_field(&self, field: &NestedField) -> StoredField {
        let physical_names = match &self.names_by_id {
            Some(names_by_id) => names_by_id.get(&field.id).cloned().unwrap_or_default(),
            None => vec![field.name.clone()],
        };
        let children = child_fields(field).into_iter().map(|child| self.stored_field(child)).collect();
        let primitive = field.field_type.as_primitive_type();
        let is_instant = matches!(primitive, Some(PrimitiveType::Timestamptz | PrimitiveType::TimestamptzNs));
        StoredField { name: field.name.clone(), id: Some(field.id), physical_names, children, is_instant }
    }
}
