//! A user's function from one record batch to another, with checks on the columns that go in and come out.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};

use super::fallible::AnyError;
use super::table::Table;
use super::user_data::{conform_batch, table_schema};
use crate::chunk::new_batch;
use crate::function::types::sql_name;
use crate::operator::project::cast_exact;
use crate::{Error, Result};

/// A user's function over record batches, with the schemas of its input and its output.
#[derive(Clone)]
pub(super) struct BatchFunction {
    function: Arc<dyn Fn(RecordBatch) -> Result<RecordBatch, AnyError> + Send + Sync>,
    pub input_schema: SchemaRef,
    pub output_schema: SchemaRef,
}

impl BatchFunction {
    /// A function over the rows of `input`, whose results the user has declared to have `output_schema`.
    pub fn new(
        input: &Table,
        output_schema: &Schema,
        function: impl Fn(RecordBatch) -> Result<RecordBatch, AnyError> + Send + Sync + 'static,
    ) -> Result<Self> {
        let output_schema = table_schema(output_schema, &input.job().settings().zone)?;
        Ok(Self { function: Arc::new(function), input_schema: input.schema()?, output_schema })
    }

    /// Calls the function on the first `visible_columns` columns of `rows`, and checks its result. The columns after
    /// those are ones that the engine added, and the user's function must not see them.
    pub fn call(&self, rows: &RecordBatch, visible_columns: usize) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(rows.num_columns());
        for (column, field) in rows.columns().iter().zip(self.input_schema.fields()) {
            columns.push(cast_exact(column.clone(), field.data_type())?);
        }
        let projection: Vec<usize> = (0..visible_columns).collect();
        let input = new_batch(&self.input_schema, columns, rows.num_rows())?.project(&projection)?;
        let output =
            (self.function)(input).map_err(|error| Error::failed(error.to_string()).with_source(error))?;
        conform_batch(&output, &self.output_schema)
    }
}

/// The columns of `schema` as `(name TYPE, ...)`. The text appears in plans and in fingerprints.
pub(super) fn describe_columns(schema: &Schema) -> String {
    let columns: Vec<String> = schema
        .fields()
        .iter()
        .map(|field| format!("{} {}", field.name(), sql_name(field.data_type())))
        .collect();
    format!("({})", columns.join(", "))
}
