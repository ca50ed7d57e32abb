//! What firings become. They are noted as row numbers, and many are turned into columns at once.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::SchemaRef;

use super::keys::Keys;
use super::log::NumberedRows;
use super::members::Firing;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, new_batch};
use crate::operator::Downstream;
use crate::operator::aggregate::{AggregateCall, cast_to_schema};

pub trait FiringOutput: Send + 'static {
    /// Returns whether it has enough to be drained.
    fn add(&mut self, firing: Firing<'_>) -> bool;

    fn drain(&mut self, fired: &Fired<'_>, out: &mut dyn Downstream) -> Result<()>;

    /// Drops what it has worked out about slots. It has just been drained.
    fn forget(&mut self) {}

    fn bytes(&self) -> usize {
        0
    }
}

/// The firings since the last drain, and where their values are.
pub struct Fired<'a> {
    pub rows: &'a NumberedRows,
    pub keys: &'a Keys,
    pub slots: &'a [u32],
    pub ids: &'a [i64],
}

/// Gives the rows of each firing, together and in arrival order, each followed by its `window_id`.
pub struct FiringRows {
    schema: SchemaRef,
    rows: Vec<u32>,
    lens: Vec<u32>,
}

impl FiringRows {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, rows: Vec::new(), lens: Vec::new() }
    }
}

impl FiringOutput for FiringRows {
    fn add(&mut self, firing: Firing<'_>) -> bool {
        firing.copy_last(firing.len, &mut self.rows);
        self.lens.push(firing.len);
        self.rows.len() >= CHUNK_ROWS / 2
    }

    fn drain(&mut self, fired: &Fired<'_>, out: &mut dyn Downstream) -> Result<()> {
        let shown: Vec<usize> = (0..self.schema.fields().len() - 1).collect();
        let each = fired.ids.iter().zip(self.lens.drain(..));
        let mut ids = each.flat_map(|(id, len)| std::iter::repeat_n(*id, len as usize));
        for rows in self.rows.chunks(CHUNK_ROWS) {
            let mut columns = fired.rows.gather(rows, &shown)?.columns().to_vec();
            columns.push(Arc::new(Int64Array::from_iter_values(ids.by_ref().take(rows.len()))));
            out.emit(new_batch(&self.schema, columns, rows.len())?.into())?;
        }
        self.rows.clear();
        Ok(())
    }
}

/// The aggregates that are wanted of each firing.
pub struct FiringAggregates {
    /// The columns of the log that the calls were planned over.
    pub columns: Vec<usize>,
    pub calls: Vec<AggregateCall>,
    /// The key, `window_id`, then each call's result.
    pub schema: SchemaRef,
}

impl FiringAggregates {
    pub(super) fn emit(
        &self,
        fired: &Fired<'_>,
        results: Vec<ArrayRef>,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        let mut columns = fired.keys.of(fired.slots)?;
        columns.push(Arc::new(Int64Array::from(fired.ids.to_vec())));
        columns.extend(results);
        out.emit(cast_to_schema(&self.schema, columns, fired.ids.len())?.into())
    }
}
