//! Buffers the elements and markers that a step emits, and encodes them as chunks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, BooleanArray, NullArray, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::TimeUnit;

use super::rows::{ElementLayout, ElementTime, TIME_TYPE, VALUE_COLUMN};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, RowWatermarks, new_batch};
use crate::operator::Downstream;
use crate::time::timestamp_column;

/// Decides whether a step emits its markers. Clones share the decision.
///
/// It starts off. While the job is built, a downstream window that is flushed by markers turns it on.
#[derive(Clone, Debug, Default)]
pub struct MarkerSwitch(Arc<AtomicBool>);

impl MarkerSwitch {
    pub fn turn_on(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_on(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// The elements and markers that a step has produced and not yet emitted as a chunk.
pub struct ElementBuffer<T> {
    layout: ElementLayout<T>,
    /// If false, [`Self::push_marker`] does nothing.
    keeps_markers: bool,
    elements: Vec<T>,
    /// The time of each row, whether it is an element or a marker.
    times: Vec<ElementTime>,
    /// The rows that are markers, in ascending order.
    marker_rows: Vec<usize>,
}

impl<T> ElementBuffer<T> {
    pub fn new(layout: ElementLayout<T>, keeps_markers: bool) -> Self {
        Self { layout, keeps_markers, elements: Vec::new(), times: Vec::new(), marker_rows: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, time: ElementTime, element: T) {
        self.elements.push(element);
        self.times.push(time);
    }

    pub fn push_marker(&mut self, time: ElementTime) {
        if self.keeps_markers {
            self.marker_rows.push(self.times.len());
            self.times.push(time);
        }
    }

    /// The number of buffered rows, markers included.
    pub fn len(&self) -> usize {
        self.times.len()
    }

    /// Whether the buffer holds enough rows for a chunk.
    pub fn is_full(&self) -> bool {
        self.len() >= CHUNK_ROWS
    }

    #[inline]
    pub fn flush_if_full(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if self.is_full() { self.flush(out) } else { Ok(()) }
    }

    /// Emits the buffered rows, if there are any.
    pub fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        if self.times.is_empty() { Ok(()) } else { out.emit(self.take_chunk()?) }
    }

    /// Encodes the buffered rows as a chunk, and empties the buffer.
    pub fn take_chunk(&mut self) -> Result<Chunk> {
        let is_marker = self.marker_flags();
        let payload = self.payload_columns(&is_marker)?;
        let mut columns = vec![self.time_column()?, Arc::new(BooleanArray::new(is_marker, None))];
        columns.extend(payload);
        let batch = new_batch(&self.layout.schema, columns, self.len())?;
        let chunk = Chunk { watermarks: self.watermarks(), ..batch.into() };
        self.elements.clear();
        self.times.clear();
        self.marker_rows.clear();
        Ok(chunk)
    }

    fn marker_flags(&self) -> BooleanBuffer {
        if self.marker_rows.is_empty() {
            return BooleanBuffer::new_unset(self.len());
        }
        BooleanBuffer::collect_bool(self.len(), |row| self.marker_rows.binary_search(&row).is_ok())
    }

    fn time_column(&self) -> Result<ArrayRef> {
        if !self.layout.is_timed() {
            return Ok(Arc::new(NullArray::new(self.len())));
        }
        let times: Vec<i64> = self.times.iter().map(|row| row.time).collect();
        timestamp_column(times, &TIME_TYPE)
    }

    /// The watermark of each row, or `None` if no row has one.
    fn watermarks(&self) -> Option<RowWatermarks> {
        if !self.layout.is_timed() || !self.times.iter().any(|row| row.has_watermark()) {
            return None;
        }
        let ticks = self.times.iter().map(|row| row.watermark).collect();
        Some(RowWatermarks { ticks, unit: TimeUnit::Millisecond })
    }

    /// Encodes the payload. Not every type has a null, so a marker's row holds a copy of the first element.
    fn payload_columns(&self, is_marker: &BooleanBuffer) -> Result<Vec<ArrayRef>> {
        if self.marker_rows.is_empty() {
            return self.layout.encode(&self.elements);
        }
        if self.elements.is_empty() {
            let payload = self.layout.schema.fields()[VALUE_COLUMN..].iter();
            return Ok(payload.map(|field| new_null_array(field.data_type(), self.len())).collect());
        }
        let mut element_indices = Vec::with_capacity(self.len());
        let mut next_element = 0;
        for is_marker in is_marker {
            if is_marker {
                element_indices.push(0);
            } else {
                element_indices.push(next_element);
                next_element += 1;
            }
        }
        let element_indices = UInt32Array::from(element_indices);
        let columns = self.layout.encode(&self.elements)?;
        columns.iter().map(|column| Ok(take(column, &element_indices, None)?)).collect()
    }
}
