//! Checks the schemas and batches that users supply, and converts them to the Arrow types that the engine uses.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};

use crate::chunk::new_batch;
use crate::function::storable_fields;
use crate::function::types::sql_name;
use crate::operator::project::cast_exact;
use crate::{Error, Result};

/// The schema of a table with the columns of `schema`. `zone` is the job's time zone.
pub fn table_schema(schema: &Schema, zone: &Arc<str>) -> Result<SchemaRef> {
    check_distinct_names(column_names(schema))?;
    Ok(Arc::new(Schema::new(storable_fields(schema.fields(), zone))))
}

pub fn column_names(schema: &Schema) -> impl Iterator<Item = &str> {
    schema.fields().iter().map(|field| field.name().as_str())
}

/// Fails if a column name occurs twice.
pub fn check_distinct_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        if !seen.insert(name) {
            let error = Error::invalid(format!("there are two columns called '{name}'"));
            return Err(error.help("alias one of them"));
        }
    }
    Ok(())
}

/// Converts a user's `batch` to exactly the table schema `schema`.
///
/// Columns are matched by name. Their types may differ only in physical layout, as `Utf8` and `Utf8View` do.
pub fn conform_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let source_indices = match_columns(batch.schema_ref(), schema)?;
    // Both sides are normalized with one time zone, so that zones make no difference.
    let any_zone = Arc::from("UTC");
    let actual_fields = storable_fields(batch.schema_ref().fields(), &any_zone);
    let expected_fields = storable_fields(schema.fields(), &any_zone);
    let mut columns = Vec::with_capacity(source_indices.len());
    for (index, source_index) in source_indices.into_iter().enumerate() {
        let field = schema.field(index);
        let values = batch.column(source_index);
        let actual_field = &actual_fields[source_index];
        if *actual_field != expected_fields[index] && *values.data_type() != DataType::Null {
            let actual = sql_name(actual_field.data_type());
            let expected = sql_name(field.data_type());
            return Err(Error::failed(format!(
                "a batch's column {} is {actual}, not {expected}",
                field.name()
            )));
        }
        let column = cast_exact(values.clone(), field.data_type());
        columns.push(column.map_err(|error| error.with_prefix(format!("the column {}", field.name())))?);
    }
    new_batch(schema, columns, batch.num_rows())
}

/// For each column of `expected`, the index of the column of `actual` with its name. Fails unless the names are the same.
fn match_columns(actual: &Schema, expected: &Schema) -> Result<Vec<usize>> {
    let indices: Option<Vec<usize>> = column_names(expected).map(|name| actual.index_of(name).ok()).collect();
    match indices {
        Some(indices) if indices.len() == actual.fields().len() => Ok(indices),
        _ => {
            let list = |schema| column_names(schema).collect::<Vec<_>>().join(", ");
            Err(Error::failed(format!(
                "a batch has the columns ({}), not ({})",
                list(actual),
                list(expected)
            )))
        }
    }
}
