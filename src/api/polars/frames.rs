//! Converts between record batches and Polars data frames.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use polars::prelude::{self as pl, CompatLevel, DataFrame, Series};

use super::columns::{polars_error, to_arrow, to_polars};
use crate::Result;
use crate::chunk::concat_rows;

pub fn batch_to_frame(batch: &RecordBatch) -> Result<DataFrame> {
    let mut columns = Vec::new();
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let name = field.name();
        let series =
            to_series(name, values).map_err(|error| error.with_prefix(format!("the column {name}")))?;
        columns.push(pl::Column::from(series));
    }
    DataFrame::new(batch.num_rows(), columns).map_err(polars_error)
}

fn to_series(name: &str, values: &ArrayRef) -> Result<Series> {
    Series::from_arrow(name.into(), to_polars(values)?).map_err(polars_error)
}

/// Converts a frame to a single batch.
pub fn frame_to_batch(frame: DataFrame) -> Result<RecordBatch> {
    concat_rows(&frame_to_batches(frame)?)
}

/// Converts each chunk of a frame to a batch. There is always at least one.
pub fn frame_to_batches(mut frame: DataFrame) -> Result<Vec<RecordBatch>> {
    frame.align_chunks();
    let mut columns: Vec<Series> =
        frame.columns().iter().map(|column| column.as_materialized_series().clone()).collect();
    // A constant column is one chunk, however the other columns are cut.
    let is_aligned = columns.windows(2).all(|pair| pair[0].chunk_lengths().eq(pair[1].chunk_lengths()));
    if !is_aligned {
        columns = columns.iter().map(|series| series.rechunk()).collect();
    }
    let chunk_count = columns.first().map_or(1, |series| series.n_chunks());
    (0..chunk_count).map(|chunk| chunk_to_batch(&columns, chunk, frame.height())).collect()
}

/// Converts one chunk of each column. `frame_height` is the number of rows if there are no columns.
fn chunk_to_batch(columns: &[Series], chunk: usize, frame_height: usize) -> Result<RecordBatch> {
    let mut fields = Vec::new();
    let mut arrays = Vec::new();
    for series in columns {
        let values = to_arrow(series.to_arrow(chunk, CompatLevel::newest()).as_ref());
        let values = values.map_err(|error| error.with_prefix(format!("the column {}", series.name())))?;
        fields.push(Field::new(series.name().as_str(), values.data_type().clone(), true));
        arrays.push(values);
    }
    let row_count = arrays.first().map_or(frame_height, |array| array.len());
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
}
