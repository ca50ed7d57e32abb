//! Hands the rows of whole firings of a policy window to an aggregate or a rank.

use arrow::array::RecordBatch;

use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk};
use crate::operator::window::WindowEvaluator;
use crate::operator::{Downstream, Operator, Progress};
use crate::time::{Watermark, raw_ticks};

/// Runs the evaluator `E`, which has `window_id` among its keys, over the rows that a policy window emits.
///
/// A firing never spans micro-batches, so this operator has no state between them.
pub struct PerFiringOperator<E> {
    evaluator: E,
    /// The column of `window_id`, if the rows of each firing are consecutive. Complete firings can then be evaluated
    /// before the micro-batch ends.
    window_id_column: Option<usize>,
    buffered: Vec<RecordBatch>,
    buffered_rows: usize,
    /// At this many rows, the operator tries to evaluate or combine some.
    max_buffered_rows: usize,
}

impl<E: WindowEvaluator> PerFiringOperator<E> {
    pub fn new(evaluator: E, window_id_column: Option<usize>) -> Self {
        Self {
            evaluator,
            window_id_column,
            buffered: Vec::new(),
            buffered_rows: 0,
            max_buffered_rows: CHUNK_ROWS,
        }
    }

    fn buffer(&mut self, rows: RecordBatch) {
        self.buffered_rows += rows.num_rows();
        self.buffered.push(rows);
    }

    fn evaluate_buffered(&mut self, out: &mut dyn Downstream) -> Result<()> {
        self.buffered_rows = 0;
        self.max_buffered_rows = CHUNK_ROWS;
        if !self.buffered.is_empty() {
            self.evaluator.evaluate(&[std::mem::take(&mut self.buffered)], out)?;
        }
        Ok(())
    }

    /// The index of the first row of the last firing, if firings are consecutive and `rows` has more than one.
    fn start_of_last_firing(&self, rows: &RecordBatch) -> Result<Option<usize>> {
        let Some(column) = self.window_id_column else { return Ok(None) };
        let last_change = raw_ticks(rows.column(column))?.windows(2).rposition(|pair| pair[0] != pair[1]);
        Ok(last_change.map(|index| index + 1))
    }
}

impl<E: WindowEvaluator> Operator for PerFiringOperator<E> {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let rows = chunk.batch;
        if self.buffered_rows + rows.num_rows() < self.max_buffered_rows {
            self.buffer(rows);
            return Ok(());
        }
        if let Some(start) = self.start_of_last_firing(&rows)? {
            self.buffer(rows.slice(0, start));
            self.evaluate_buffered(out)?;
            self.buffer(rows.slice(start, rows.num_rows() - start));
            return Ok(());
        }
        self.buffer(rows);
        if let Some(combined) = self.evaluator.combine(&self.buffered)? {
            self.buffered_rows = combined.num_rows();
            self.buffered = vec![combined];
        }
        self.max_buffered_rows = CHUNK_ROWS.max(2 * self.buffered_rows);
        Ok(())
    }

    fn advance(&mut self, progress: Progress<'_>, out: &mut dyn Downstream) -> Result<Watermark> {
        self.evaluate_buffered(out)?;
        Ok(progress.watermark)
    }
}
