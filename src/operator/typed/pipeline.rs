//! Pipelines: a decoder of rows with any number of the user's closures fused behind it.
//!
//! Elements pass from one closure to the next as Rust values, so they are serialized only between steps.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::codec::ElementCodec;
use super::element::Element;
use super::rows::{VALUE_COLUMN, element_rows, marker_flags};
use crate::Result;

/// Receives an element, with the index of the input row that it came from.
pub type Collector<'a, T> = &'a mut dyn FnMut(usize, T) -> Result<()>;

/// Decodes the elements of a batch, runs them one at a time through fused closures, and passes the results to a
/// collector. It skips markers.
pub type ElementPipeline<T> = Arc<dyn Fn(&RecordBatch, Collector<T>) -> Result<()> + Send + Sync>;

/// The pipeline that only decodes the value column.
pub fn decode_values<T: Element>(codec: ElementCodec<T>) -> ElementPipeline<T> {
    Arc::new(move |batch, collect| {
        codec.decode_each(batch.column(VALUE_COLUMN), element_rows(batch), collect)
    })
}

/// One item of a stream.
pub enum StreamItem<T> {
    Element(T),
    Marker,
}

/// Runs `pipeline` on `batch`, and passes its results and the batch's markers to `collect`, in the order of the rows.
pub fn run_with_markers<T>(
    pipeline: &ElementPipeline<T>,
    batch: &RecordBatch,
    mut collect: impl FnMut(usize, StreamItem<T>) -> Result<()>,
) -> Result<()> {
    let mut marker_rows = marker_flags(batch).set_indices().peekable();
    pipeline(batch, &mut |row, element| {
        while let Some(marker_row) = marker_rows.next_if(|marker_row| *marker_row < row) {
            collect(marker_row, StreamItem::Marker)?;
        }
        collect(row, StreamItem::Element(element))
    })?;
    for marker_row in marker_rows {
        collect(marker_row, StreamItem::Marker)?;
    }
    Ok(())
}
