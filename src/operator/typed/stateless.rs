//! The operators of typed streams that keep no state: running closures, passing rows on, and rescaling.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::SchemaRef;

use super::context::OperatorContext;
use super::output::ElementBuffer;
use super::pipeline::{ElementPipeline, StreamItem, run_with_markers};
use super::rows::{ChunkTimes, ElementTime};
use crate::Result;
use crate::chunk::Chunk;
use crate::operator::{Downstream, Operator};

/// Computes a new time for an element, in milliseconds.
pub type TimestampAssigner<T> = Arc<dyn Fn(&T) -> Result<i64> + Send + Sync>;

/// Runs a pipeline of closures, and encodes its results as rows.
pub struct PipelineOperator<T> {
    pub pipeline: ElementPipeline<T>,
    /// Without one, each result keeps the time and the watermark of the row that it came from.
    pub timestamp_assigner: Option<TimestampAssigner<T>>,
    pub output: ElementBuffer<T>,
}

impl<T: Send> Operator for PipelineOperator<T> {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let times = ChunkTimes::new(&chunk);
        run_with_markers(&self.pipeline, &chunk.batch, |row, item| {
            match item {
                StreamItem::Element(element) => {
                    let time = match &self.timestamp_assigner {
                        Some(assign) => ElementTime::on_time(assign(&element)?),
                        None => times.get(row),
                    };
                    self.output.push(time, element);
                }
                StreamItem::Marker => self.output.push_marker(times.get(row)),
            }
            self.output.flush_if_full(out)
        })
    }

    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        self.output.flush(out)
    }
}

/// Emits the rows of all its inputs, without any trailing columns that the output schema lacks.
pub struct PassThrough {
    pub output_schema: SchemaRef,
}

impl Operator for PassThrough {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let width = self.output_schema.fields().len();
        let columns = chunk.batch.columns()[..width].to_vec();
        out.emit(chunk.with_columns(&self.output_schema, columns)?)
    }
}

/// Divides a micro-batch's rows among the partitions of a wider step, by appending a column with each row's target.
///
/// Each target gets one contiguous range of the rows, so the next exchange restores their arrival order.
pub struct OrderedRescale {
    output_schema: SchemaRef,
    /// The partitions of the next step that this partition sends to. Never empty.
    targets: Range<usize>,
    /// The micro-batch's rows, which wait until their number is known.
    buffered: Vec<Chunk>,
}

impl OrderedRescale {
    /// `receivers` is the parallelism of the next step.
    pub fn new(output_schema: SchemaRef, context: &OperatorContext, receivers: usize) -> Self {
        let first_target_of = |sender: usize| sender * receivers / context.parallelism;
        let start = first_target_of(context.partition);
        let end = first_target_of(context.partition + 1).max(start + 1);
        Self { output_schema, targets: start..end, buffered: Vec::new() }
    }
}

impl Operator for OrderedRescale {
    fn process(&mut self, _: usize, chunk: Chunk, _: &mut dyn Downstream) -> Result<()> {
        self.buffered.push(chunk);
        Ok(())
    }

    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        let total_rows: usize = self.buffered.iter().map(Chunk::len).sum();
        let rows_per_target = total_rows.div_ceil(self.targets.len());
        let mut sent = 0;
        for chunk in self.buffered.drain(..) {
            let mut start = 0;
            while start < chunk.len() {
                let target = self.targets.start + sent / rows_per_target;
                let room_in_target = rows_per_target - sent % rows_per_target;
                let length = room_in_target.min(chunk.len() - start);
                let slice = chunk.slice(start, length);
                let targets: ArrayRef = Arc::new(UInt32Array::from_value(target as u32, length));
                let mut columns = slice.batch.columns().to_vec();
                columns.push(targets);
                out.emit(slice.with_columns(&self.output_schema, columns)?)?;
                start += length;
                sent += length;
            }
        }
        Ok(())
    }
}
