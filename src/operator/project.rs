//! The operators that take each row on its own.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;

use super::{Downstream, Operator, Progress};
use crate::Result;
use crate::chunk::Chunk;
use crate::time::{Watermark, timestamp_column};

/// A planned expression.
pub type PhysicalExprRef = Arc<dyn PhysicalExpr>;

pub fn evaluate(formula: &PhysicalExprRef, batch: &RecordBatch) -> Result<ArrayRef> {
    Ok(formula.evaluate(batch)?.into_array(batch.num_rows())?)
}

pub fn evaluate_all(formulas: &[PhysicalExprRef], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    formulas.iter().map(|formula| evaluate(formula, batch)).collect()
}

/// `column` in exactly this type. A value that does not fit is an error.
pub fn cast_exact(column: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if column.data_type() == to {
        return Ok(column);
    }
    Ok(cast_with_options(&column, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Gives one row for each list of expressions: one list for `SELECT`, several for grouping sets.
#[derive(Clone)]
pub struct ProjectOperator {
    pub projections: Vec<Vec<PhysicalExprRef>>,
    pub schema: SchemaRef,
}

impl Operator for ProjectOperator {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        for list in &self.projections {
            let columns = list.iter().zip(self.schema.fields()).map(|(formula, field)| {
                (evaluate(formula, &chunk.batch).and_then(|column| cast_exact(column, field.data_type())))
                    .map_err(|error| error.context(format!("cannot compute {}", field.name())))
            });
            out.emit(chunk.clone().with_columns(&self.schema, columns.collect::<Result<_>>()?)?)?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct FilterOperator(pub PhysicalExprRef);

impl Operator for FilterOperator {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let keep = cast_exact(evaluate(&self.0, &chunk.batch)?, &DataType::Boolean)?;
        match keep.as_boolean().true_count() {
            0 => Ok(()),
            all if all == chunk.len() => out.emit(chunk),
            _ => out.emit(chunk.filter(keep.as_boolean())?),
        }
    }
}

/// Passes on the rows of all its inputs.
#[derive(Clone)]
pub struct UnionOperator;

impl Operator for UnionOperator {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        out.emit(chunk)
    }
}

/// Adds each row's own watermark as the last column of the schema.
#[derive(Clone)]
pub struct AppendWatermark {
    pub schema: SchemaRef,
    /// What rows without marks carry: the watermark from before this micro-batch. `None` in batch mode.
    pub previous_watermark: Option<Watermark>,
}

impl Operator for AppendWatermark {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let shown = self.schema.field(chunk.batch.num_columns()).data_type();
        let marks = match (shown, self.previous_watermark) {
            (DataType::Timestamp(unit, _), Some(before)) => {
                let own = |row| chunk.watermarks.as_ref().map_or(before, |marks| marks.at(row));
                let ticks = (0..chunk.len()).map(|row| Some(own(row).ticks(*unit)).filter(|t| *t > i64::MIN));
                timestamp_column(Int64Array::from_iter(ticks), shown)?
            }
            _ => new_null_array(shown, chunk.len()),
        };
        let columns = chunk.batch.columns().iter().cloned().chain([marks]).collect();
        out.emit(chunk.with_columns(&self.schema, columns)?)
    }

    fn advance(&mut self, progress: Progress, _: &mut dyn Downstream) -> Result<Watermark> {
        self.resume(progress).map(|()| progress.watermark)
    }

    fn resume(&mut self, progress: Progress) -> Result<()> {
        self.previous_watermark = self.previous_watermark.map(|_| progress.watermark);
        Ok(())
    }
}
