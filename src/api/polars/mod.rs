//! Polars data frames as the sources, results and steps of a job.

mod columns;
mod frames;
#[cfg(test)]
mod tests;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use polars::prelude::{self as pl, DataFrame, PolarsResult};

use self::columns::polars_error;
use self::frames::{batch_to_frame, frame_to_batch, frame_to_batches};
use super::fallible::AnyError;
use super::{Job, Rows, Table, WindowedTable};
use crate::{ErrorKind, Result};

impl Job {
    /// A table of the rows of a data frame. Numbers, times and strings are not copied.
    pub fn read_frame(&self, frame: &DataFrame) -> Result<Table> {
        let batches = frame_to_batches(frame.clone()).map_err(|error| error.with_kind(ErrorKind::Invalid))?;
        self.read_batches(batches)
    }
}

impl Rows {
    /// The rows as a data frame, which has one chunk for each batch.
    pub fn to_frame(&self) -> Result<DataFrame> {
        let mut frame = batch_to_frame(&RecordBatch::new_empty(self.schema()))?;
        for batch in self.batches() {
            frame.vstack_mut_owned(batch_to_frame(&batch)?).map_err(polars_error)?;
        }
        Ok(frame)
    }
}

impl Table {
    /// Like [`map_batches`](Self::map_batches), with each batch as a data frame. `schema` describes the results.
    pub fn map_frames<F>(self, schema: &pl::Schema, function: F) -> Result<Self>
    where
        F: Fn(DataFrame) -> PolarsResult<DataFrame> + Send + Sync + 'static,
    {
        let schema = result_schema(&self, schema)?;
        self.map_batches(schema, move |batch| call_on_batch(&function, &batch))
    }
}

impl WindowedTable {
    /// Like [`map_windows`](Self::map_windows), with the rows of each key and window as a data frame. `schema`
    /// describes the results.
    pub fn map_frames<F>(self, schema: &pl::Schema, function: F) -> Result<Table>
    where
        F: Fn(DataFrame) -> PolarsResult<DataFrame> + Send + Sync + 'static,
    {
        let schema = result_schema(&self.input.0.clone()?.table, schema)?;
        self.map_windows(schema, move |batch| call_on_batch(&function, &batch))
    }
}

/// Calls a function over data frames on a record batch.
fn call_on_batch(
    function: impl Fn(DataFrame) -> PolarsResult<DataFrame>,
    batch: &RecordBatch,
) -> Result<RecordBatch, AnyError> {
    let result = function(batch_to_frame(batch)?)?;
    Ok(frame_to_batch(result)?)
}

/// Converts the schema of a function's results to Arrow. Fails if a column of the input or of the results has a type
/// that cannot be converted.
fn result_schema(input: &Table, results: &pl::Schema) -> Result<SchemaRef> {
    let as_invalid = |error: crate::Error| error.with_kind(ErrorKind::Invalid);
    batch_to_frame(&RecordBatch::new_empty(input.schema()?)).map_err(as_invalid)?;
    let empty_results = frame_to_batch(DataFrame::empty_with_schema(results)).map_err(as_invalid)?;
    Ok(empty_results.schema())
}
