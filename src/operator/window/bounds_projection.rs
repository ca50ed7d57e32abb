//! A projection that computes a window's bounds from its end, for rows that carry only the end.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::spec::{WindowBound, WindowSpec};
use crate::Result;
use crate::chunk::Chunk;
use crate::operator::project::cast_exact;
use crate::operator::{Downstream, Operator};
use crate::time::raw_ticks;

/// Rearranges rows whose first column is their window's end, and adds the other bounds of that window.
#[derive(Clone)]
pub struct BoundsProjection {
    pub windows: Arc<WindowSpec>,
    /// Where each column of `schema` comes from.
    pub columns: Vec<ProjectedColumn>,
    pub schema: SchemaRef,
}

/// The source of one output column of a [`BoundsProjection`].
#[derive(Clone, Copy)]
pub enum ProjectedColumn {
    /// The input column with this index.
    Input(usize),
    Bound(WindowBound),
}

impl Operator for BoundsProjection {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let window_ends = raw_ticks(chunk.batch.column(0))?;
        let mut columns = Vec::with_capacity(self.columns.len());
        for (source, field) in self.columns.iter().zip(self.schema.fields()) {
            columns.push(match *source {
                ProjectedColumn::Input(index) => {
                    cast_exact(chunk.batch.column(index).clone(), field.data_type())?
                }
                ProjectedColumn::Bound(bound) => self.windows.bound_column(bound, &window_ends)?,
            });
        }
        out.emit(chunk.with_columns(&self.schema, columns)?)
    }
}
