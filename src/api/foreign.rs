//! Brings the schemas and batches that users hand in to the engine's own types.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};

use crate::chunk::new_batch;
use crate::function::storable_fields;
use crate::function::types::sql_name;
use crate::operator::project::cast_exact;
use crate::{Error, Result};

/// The columns of a table that holds these.
pub fn table_schema(given: &Schema, zone: &Arc<str>) -> Result<SchemaRef> {
    check_distinct(given.fields().iter().map(|field| field.name().as_str()))?;
    Ok(Arc::new(Schema::new(storable_fields(given.fields(), zone))))
}

pub fn check_distinct<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => {
            Err(Error::invalid(format!("there are two columns called '{name}'")).help("alias one of them"))
        }
        None => Ok(()),
    }
}

/// `batch` with exactly `schema`, which is a table's. Columns go by name, and may differ only in layout.
pub fn adopted(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let listed =
        |schema: &Schema| schema.fields().iter().map(|f| f.name().as_str()).collect::<Vec<_>>().join(", ");
    let given = batch.schema_ref();
    let places: Option<Vec<usize>> = schema.fields().iter().map(|f| given.index_of(f.name()).ok()).collect();
    let Some(places) = places.filter(|places| places.len() == batch.num_columns()) else {
        return Err(Error::failed(format!(
            "a batch has the columns ({}), not ({})",
            listed(given),
            listed(schema)
        )));
    };
    let any_zone = Arc::from("UTC");
    let (own, wanted) =
        (storable_fields(given.fields(), &any_zone), storable_fields(schema.fields(), &any_zone));
    let columns = places.into_iter().enumerate().map(|(column, place)| {
        let (field, values) = (schema.field(column), batch.column(place));
        if own[place] != wanted[column] && *values.data_type() != DataType::Null {
            let (given, wanted) = (sql_name(own[place].data_type()), sql_name(field.data_type()));
            return Err(Error::failed(format!("a batch's column {} is {given}, not {wanted}", field.name())));
        }
        cast_exact(values.clone(), field.data_type())
            .map_err(|error| error.context(format!("the column {}", field.name())))
    });
    new_batch(schema, columns.collect::<Result<_>>()?, batch.num_rows())
}
