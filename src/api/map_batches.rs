//! [`Table::map_batches`], which passes each batch of rows to the user's function as it arrives.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};

use super::batch_function::{BatchFunction, describe_columns};
use super::fallible::AnyError;
use super::table::Table;
use super::time_column::event_time_column;
use crate::chunk::{Chunk, RowWatermarks};
use crate::operator::{Downstream, Operator};
use crate::plan::Routing;
use crate::plan::logical::custom::{CustomOperatorSpec, TimeAttributeKind};
use crate::time::{Watermark, raw_ticks};
use crate::{Error, Result};

impl Table {
    /// Calls `function` on each batch of rows. It may return any number of rows, with the columns of `schema`.
    ///
    /// The boundaries of the batches are unspecified, and several calls may run at once. If `schema` has a column
    /// with the name and the type of the event time, that column stays the event time, and `function` should not
    /// change its values. An error or a panic fails the job.
    ///
    /// ```
    /// use sakia::arrow::compute::{filter_record_batch, is_null};
    /// use sakia::prelude::*;
    ///
    /// let job = Job::new();
    /// let flights = job.read(Parquet::at("testdata/flights"))?.select([col("carrier"), col("dep_delay")])?;
    /// let schema = flights.schema()?;
    /// let cancelled = flights
    ///     .map_batches(schema, |batch| Ok(filter_record_batch(&batch, &is_null(batch.column(1))?)?))?
    ///     .collect()?;
    /// job.run()?;
    /// assert_eq!(cancelled.len(), 521);
    /// # Ok::<(), sakia::Error>(())
    /// ```
    pub fn map_batches<F>(self, schema: impl Into<SchemaRef>, function: F) -> Result<Self>
    where
        F: Fn(RecordBatch) -> Result<RecordBatch, AnyError> + Send + Sync + 'static,
    {
        let function = BatchFunction::new(&self, &schema.into(), function)?;
        let output_schema = function.output_schema.clone();
        let mut time_column = None;
        let mut time_attributes = Vec::new();
        if let Some(input_time) = event_time_column(self.plan())
            && let time_field = &function.input_schema.fields()[input_time]
            && let Some(output_time) = output_schema.fields().iter().position(|field| field == time_field)
        {
            time_column = Some(input_time);
            time_attributes.push((output_time, TimeAttributeKind::Event));
        }
        let mut spec = CustomOperatorSpec::new("map batches", output_schema.clone(), move |_| {
            Ok(MapBatches { function: function.clone(), time_column })
        });
        spec.detail = describe_columns(&output_schema);
        spec.time_attributes = time_attributes;
        self.add_custom_step(spec, Routing::Forward)
    }
}

/// Calls the user's function on each chunk.
///
/// Consecutive late rows with the same watermark get a call of their own, and its results get that watermark. So the
/// results are exactly as late as the rows that they came from.
struct MapBatches {
    function: BatchFunction,
    /// The event-time column of the input, if the output keeps it.
    time_column: Option<usize>,
}

impl Operator for MapBatches {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        if let Some(time_column) = self.time_column
            && let Some(watermarks) = &chunk.watermarks
        {
            return self.process_with_late_rows(&chunk, time_column, watermarks, out);
        }
        out.emit(self.function.call(&chunk.batch, chunk.batch.num_columns())?.into())
    }
}

impl MapBatches {
    /// Calls the function on each stretch of rows that are all on time, or are all late with the same watermark.
    fn process_with_late_rows(
        &self,
        chunk: &Chunk,
        time_column: usize,
        watermarks: &RowWatermarks,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        let width = chunk.batch.num_columns();
        let time_column = chunk.batch.column(time_column);
        let DataType::Timestamp(unit, _) = *time_column.data_type() else {
            return Err(Error::internal("a time is no timestamp"));
        };
        let times = raw_ticks(time_column)?;
        let watermark_if_late = |row: usize| {
            let is_late = Watermark::from_ticks(times[row], unit) <= watermarks.at(row);
            if is_late { Some(watermarks.ticks[row]) } else { None }
        };
        let mut start = 0;
        while start < chunk.len() {
            let watermark = watermark_if_late(start);
            let length = (start..chunk.len()).take_while(|row| watermark_if_late(*row) == watermark).count();
            let mut results = Chunk::from(self.function.call(&chunk.batch.slice(start, length), width)?);
            if let Some(watermark) = watermark {
                let ticks = vec![watermark; results.len()].into();
                results.watermarks = Some(RowWatermarks { ticks, unit: watermarks.unit });
            }
            out.emit(results)?;
            start += length;
        }
        Ok(())
    }
}
