//! Describes a Parquet file that the sink has written as an entry of a manifest: its partition, counts and bounds.

use std::collections::HashMap;

use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, NestedFieldRef, PartitionSpec,
    PrimitiveType, Struct, TableMetadata, Type,
};

use super::layout::partition_literal;
use crate::connector::iceberg::table::library_error;
use crate::connector::lakehouse::write::NewDataFile;
use crate::format::{ColumnBound, FileColumnStatistics};
use crate::{Error, Result};

/// The entry for `file`, which is below the location `data_folder` and is partitioned by `spec`.
pub fn data_file(
    file: &NewDataFile,
    data_folder: &str,
    spec: &PartitionSpec,
    metadata: &TableMetadata,
) -> Result<DataFile> {
    let schema = metadata.current_schema();
    check_required_columns(file, schema.as_struct().fields())?;
    let mut metrics = ColumnMetrics::default();
    metrics.add_fields(schema.as_struct().fields(), file, metadata);
    DataFileBuilder::default()
        .content(DataContentType::Data)
        .file_path(format!("{data_folder}/{}", file.path))
        .file_format(DataFileFormat::Parquet)
        .partition_spec_id(spec.spec_id())
        .partition(partition(file, spec, metadata)?)
        .record_count(file.statistics.row_count)
        .file_size_in_bytes(file.size)
        .value_counts(metrics.value_counts)
        .null_value_counts(metrics.null_counts)
        .nan_value_counts(metrics.nan_counts)
        .lower_bounds(metrics.lower_bounds)
        .upper_bounds(metrics.upper_bounds)
        .build()
        .map_err(|error| Error::internal(error.to_string()))
}

fn statistics_of(file: &NewDataFile, field_id: i32) -> Option<&FileColumnStatistics> {
    file.statistics.columns.iter().find(|column| column.field_id == Some(field_id))
}

/// Fails if the table has come to require a value that `file` does not have in every row.
fn check_required_columns(file: &NewDataFile, columns: &[NestedFieldRef]) -> Result<()> {
    for column in columns.iter().filter(|column| column.required && column.field_type.is_primitive()) {
        let has_all_values = match statistics_of(file, column.id) {
            Some(statistics) => statistics.null_count == Some(0),
            None => column.initial_default.is_some(),
        };
        if !has_all_values {
            let message =
                format!("its column {} is now required, and rows were written without it", column.name);
            return Err(Error::failed(message).help("make the column optional, and resume the job"));
        }
    }
    Ok(())
}

fn partition(file: &NewDataFile, spec: &PartitionSpec, metadata: &TableMetadata) -> Result<Struct> {
    let partition_type = spec.partition_type(metadata.current_schema()).map_err(library_error)?;
    if partition_type.fields().len() != file.partition_values.len() {
        return Err(Error::internal("a data file does not fit its partition spec"));
    }
    let mut literals = Vec::new();
    for (field, text) in partition_type.fields().iter().zip(&file.partition_values) {
        literals.push(match (text, field.field_type.as_primitive_type()) {
            (Some(text), Some(primitive)) => partition_literal(text, primitive)?,
            _ => None,
        });
    }
    Ok(literals.into_iter().collect())
}

/// What a manifest records of the columns of one file, by field id.
#[derive(Default)]
struct ColumnMetrics {
    value_counts: HashMap<i32, u64>,
    null_counts: HashMap<i32, u64>,
    nan_counts: HashMap<i32, u64>,
    lower_bounds: HashMap<i32, Datum>,
    upper_bounds: HashMap<i32, Datum>,
}

impl ColumnMetrics {
    /// Adds the primitive `fields`, and those inside structs. Iceberg keeps no metrics of what is in lists and maps.
    fn add_fields(&mut self, fields: &[NestedFieldRef], file: &NewDataFile, metadata: &TableMetadata) {
        for field in fields {
            match (&*field.field_type, statistics_of(file, field.id)) {
                (Type::Struct(members), _) => self.add_fields(members.fields(), file, metadata),
                (Type::Primitive(primitive), Some(statistics)) => {
                    self.value_counts.insert(field.id, file.statistics.row_count);
                    self.null_counts.extend(statistics.null_count.map(|count| (field.id, count)));
                    if records_bounds(metadata, field.id) {
                        self.add_bounds(field.id, primitive, statistics);
                    }
                }
                _ => {}
            }
        }
    }

    fn add_bounds(&mut self, id: i32, primitive: &PrimitiveType, statistics: &FileColumnStatistics) {
        let entry = |bound: &Option<ColumnBound>| Some((id, datum(bound.as_ref()?, primitive)?));
        self.lower_bounds.extend(entry(&statistics.min));
        self.upper_bounds.extend(entry(&statistics.max));
        // A column with a NaN has no bounds.
        if matches!(statistics.min, Some(ColumnBound::Float(_))) {
            self.nan_counts.insert(id, 0);
        }
    }
}

/// Whether the table's properties let values of a column appear in its manifests.
fn records_bounds(metadata: &TableMetadata, field_id: i32) -> bool {
    let name = metadata.current_schema().name_by_field_id(field_id).unwrap_or_default();
    let properties = metadata.properties();
    let mode = properties.get(&format!("write.metadata.metrics.column.{name}"));
    let mode = mode.or(properties.get("write.metadata.metrics.default"));
    !mode.is_some_and(|mode| ["none", "counts"].contains(&mode.to_lowercase().as_str()))
}

/// A bound as a value of the column's type, which may have been promoted since the file was written.
fn datum(bound: &ColumnBound, primitive: &PrimitiveType) -> Option<Datum> {
    use PrimitiveType::*;
    let bytes = match (bound, primitive) {
        (ColumnBound::Boolean(value), Boolean) => vec![u8::from(*value)],
        (ColumnBound::Integer(value), Int | Date) => i32::try_from(*value).ok()?.to_le_bytes().into(),
        (
            ColumnBound::Integer(value),
            Long | Time | Timestamp | Timestamptz | TimestampNs | TimestamptzNs,
        ) => value.to_le_bytes().into(),
        (ColumnBound::Integer(unscaled), Decimal { .. }) => unscaled.to_be_bytes().into(),
        (ColumnBound::Float(value), Float) => (*value as f32).to_le_bytes().into(),
        (ColumnBound::Float(value), Double) => value.to_le_bytes().into(),
        (ColumnBound::Decimal(bytes), Decimal { .. }) | (ColumnBound::Bytes(bytes), String | Binary) => {
            bytes.clone()
        }
        _ => return None,
    };
    Datum::try_from_bytes(&bytes, primitive.clone()).ok()
}
