//! The steps of a stream that keep nothing: running its closures, and handing rows on.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::SchemaRef;

use super::OperatorContext;
use super::rows::{Feed, Outbox, Stamp, Stamps, with_markers};
use crate::Result;
use crate::chunk::Chunk;
use crate::operator::{Downstream, Operator};

/// Gives an element a new time.
pub type Timer<T> = Arc<dyn Fn(&T) -> Result<i64> + Send + Sync>;

/// Runs closures, and makes rows of what they give.
pub struct Convert<T> {
    pub feed: Feed<T>,
    pub time: Option<Timer<T>>,
    pub outbox: Outbox<T>,
}

impl<T: Send> Operator for Convert<T> {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let stamps = Stamps::of(&chunk);
        with_markers(&self.feed, &chunk.batch, |row, element| {
            match (element, &self.time) {
                (Some(element), Some(time)) => self.outbox.push(Stamp::at(time(&element)?), element),
                (Some(element), None) => self.outbox.push(stamps.at(row), element),
                (None, _) => self.outbox.punctuate(stamps.at(row)),
            }
            self.outbox.send_if_full(out)
        })
    }

    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        self.outbox.send(out)
    }
}

/// Passes on the rows of all its inputs, with only the first columns, which the schema names.
pub struct Pass(pub SchemaRef);

impl Operator for Pass {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let columns = chunk.batch.columns()[..self.0.fields().len()].to_vec();
        out.emit(chunk.with_columns(&self.0, columns)?)
    }
}

/// Shares a micro-batch's rows among more partitions, by a last column that names one for each row.
/// Each gets one stretch of them, so arrival order outlasts the next exchange.
pub struct Spread {
    schema: SchemaRef,
    /// The first of the partitions that are this sender's, and their number.
    targets: (usize, usize),
    held: Vec<Chunk>,
}

impl Spread {
    pub fn new(schema: SchemaRef, site: &OperatorContext, receivers: usize) -> Self {
        let first = |sender: usize| sender * receivers / site.parallelism;
        let targets = (first(site.partition), (first(site.partition + 1) - first(site.partition)).max(1));
        Self { schema, targets, held: Vec::new() }
    }
}

impl Operator for Spread {
    fn process(&mut self, _: usize, chunk: Chunk, _: &mut dyn Downstream) -> Result<()> {
        self.held.push(chunk);
        Ok(())
    }

    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        let (first, targets) = self.targets;
        let (share, mut sent) = (self.held.iter().map(Chunk::len).sum::<usize>().div_ceil(targets), 0);
        for chunk in self.held.drain(..) {
            let mut start = 0;
            while start < chunk.len() {
                let rows = (share - sent % share).min(chunk.len() - start);
                let part = chunk.slice(start, rows);
                let target: ArrayRef = Arc::new(UInt32Array::from_value((first + sent / share) as u32, rows));
                let columns = part.batch.columns().iter().cloned().chain([target]).collect();
                out.emit(part.with_columns(&self.schema, columns)?)?;
                (start, sent) = (start + rows, sent + rows);
            }
        }
        Ok(())
    }
}
