//! Hands whole firings to an aggregate or a rank. It keeps nothing between micro-batches.

use arrow::array::RecordBatch;

use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk};
use crate::operator::window::WindowEvaluator;
use crate::operator::{Downstream, Operator, Progress};
use crate::time::{Watermark, raw_ticks};

pub struct PerFiringOperator<C> {
    closing: C,
    /// The column of `window_id`, if the rows of each firing come together.
    id: Option<usize>,
    held: Vec<RecordBatch>,
    rows: usize,
    /// The number of rows at which it next tries to hold fewer.
    enough: usize,
}

impl<C: WindowEvaluator> PerFiringOperator<C> {
    pub fn new(closing: C, id: Option<usize>) -> Self {
        Self { closing, id, held: Vec::new(), rows: 0, enough: CHUNK_ROWS }
    }

    fn hold(&mut self, rows: RecordBatch) {
        self.rows += rows.num_rows();
        self.held.push(rows);
    }

    fn close(&mut self, out: &mut dyn Downstream) -> Result<()> {
        (self.rows, self.enough) = (0, CHUNK_ROWS);
        if self.held.is_empty() {
            Ok(())
        } else {
            self.closing.evaluate(&[std::mem::take(&mut self.held)], out)
        }
    }
}

impl<C: WindowEvaluator> Operator for PerFiringOperator<C> {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let rows = chunk.batch;
        if self.rows + rows.num_rows() < self.enough {
            self.hold(rows);
            return Ok(());
        }
        let ids = self.id.map(|id| raw_ticks(rows.column(id))).transpose()?;
        if let Some(last) = ids.and_then(|ids| ids.windows(2).rposition(|pair| pair[0] != pair[1])) {
            self.hold(rows.slice(0, last + 1));
            self.close(out)?;
            self.hold(rows.slice(last + 1, rows.num_rows() - last - 1));
            return Ok(());
        }
        self.hold(rows);
        if let Some(fewer) = self.closing.combine(&self.held)? {
            (self.rows, self.held) = (fewer.num_rows(), vec![fewer]);
        }
        self.enough = CHUNK_ROWS.max(2 * self.rows);
        Ok(())
    }

    fn advance(&mut self, progress: Progress<'_>, out: &mut dyn Downstream) -> Result<Watermark> {
        self.close(out).map(|()| progress.watermark)
    }
}
