//! What the scans of one table ask of its source, gathered while they are lowered.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;

use crate::Result;
use crate::plan::{SourceTable, StepId};

/// A table that the job scans, and the sum of what its scans need.
pub struct ScannedTable {
    pub table: Arc<SourceTable>,
    /// The table's one source step.
    pub step: StepId,
    /// The columns of the source that the step emits, in order. The list only grows at its end, so the steps that were
    /// planned on a shorter one stay correct.
    pub columns: Vec<usize>,
    /// The filters that every scan so far has, by which the source may skip rows. `None` before the first scan.
    pub common_filters: Option<Vec<Expr>>,
    /// In batch mode, the column of the source from whose statistics the watermark is derived.
    pub statistics_column: Option<usize>,
    /// Whether the table is read to its end before the others, because a lookup join needs all of it.
    pub read_first: bool,
}

impl ScannedTable {
    /// A table of which no column is read yet.
    pub fn new(table: Arc<SourceTable>, step: StepId) -> Self {
        Self {
            table,
            step,
            columns: Vec::new(),
            common_filters: None,
            statistics_column: None,
            read_first: false,
        }
    }

    /// Reads every column of the source, in the source's order.
    pub fn read_all_columns(&mut self) {
        self.columns = (0..self.table.source.schema().fields().len()).collect();
    }

    /// Also reads the source columns that `exprs` refer to. Returns the schema of all that is read so far.
    pub fn read_columns_of<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<DFSchema> {
        let source_schema = self.table.source.schema();
        let mut needed = Vec::new();
        for column in exprs.into_iter().flat_map(Expr::column_refs) {
            needed.push(source_schema.index_of(&column.name)?);
        }
        needed.sort_unstable();
        for column in needed {
            if !self.columns.contains(&column) {
                self.columns.push(column);
            }
        }
        Ok(DFSchema::try_from(source_schema.project(&self.columns)?)?)
    }

    /// Takes note of the filters of one more scan.
    pub fn intersect_filters(&mut self, scan_filters: Vec<Expr>) {
        match &mut self.common_filters {
            Some(common) => common.retain(|filter| scan_filters.contains(filter)),
            None => self.common_filters = Some(scan_filters),
        }
    }
}
