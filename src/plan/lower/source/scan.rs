//! Lowers a `TableScan`: a projection of the table's source step that computes the scanned columns.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableScan};

use super::ScannedTable;
use crate::Result;
use crate::operator::changelog::ChangeOutput;
use crate::plan::SourceTable;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::draft::{DraftKind, TableId};
use crate::plan::lower::expression::column_index;
use crate::plan::lower::requirement::ChangeDetail;
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::{ColumnProperties, PlannedStream, SourceColumn};
use crate::plan::lower::time_role::TimeRole;
use crate::plan::optimize::prepare_expr;

impl Lowering<'_> {
    pub fn lower_scan(&mut self, scan: &TableScan, detail: ChangeDetail) -> Result<PlannedStream> {
        if let Some(stream) = self.try_scan_with_missing_key(scan, detail)? {
            return Ok(stream);
        }
        let stream = self.scan_source_rows(scan)?;
        if !stream.updating {
            return Ok(stream);
        }
        let table = SourceTable::from_scan(scan)?;
        self.prepare_changelog(stream, &table, detail)
    }

    /// The id of `table` among the scanned tables. The first call for a table adds its source step.
    pub(super) fn register_table(&mut self, table: Arc<SourceTable>) -> TableId {
        if let Some(id) = self.tables.iter().position(|scanned| Arc::ptr_eq(&scanned.table, &table)) {
            return id;
        }
        let id = self.tables.len();
        let step = self.add_draft(Vec::new(), DraftKind::Source(id));
        let mut scanned = ScannedTable::new(table, step);
        // A rejected row is kept whole.
        if self.settings.rejects_url.is_some() {
            scanned.read_all_columns();
        }
        self.tables.push(scanned);
        id
    }

    /// The scanned columns of a table's rows just as its source emits them. A changelog is not normalized.
    pub fn scan_source_rows(&mut self, scan: &TableScan) -> Result<PlannedStream> {
        self.scan_with_output(scan, ChangeOutput::Changelog)
    }

    /// Like [`Self::scan_source_rows`], for the versioned table of a temporal join.
    pub fn scan_versions(&mut self, scan: &TableScan) -> Result<PlannedStream> {
        self.scan_with_output(scan, ChangeOutput::Versions)
    }

    /// `output` matters only if the source reads a database's log.
    fn scan_with_output(&mut self, scan: &TableScan, output: ChangeOutput) -> Result<PlannedStream> {
        let table = SourceTable::from_scan(scan)?;
        let id = self.register_table(table.clone());
        let table_columns = table.scanned_columns(scan);
        let mut exprs = Vec::new();
        for column in &table_columns {
            exprs.push(prepare_expr(&table.columns[*column], table.source.schema(), self.settings)?);
        }

        let (source_rows, read_schema) = match table.source.change_layout() {
            Some(layout) => self.apply_row_changes(id, layout, &exprs, output)?,
            None => self.read_source(id, &exprs, self.source_filters(scan, &table)?)?,
        };
        // Later scans may widen what is read, so even a scan of all that is read so far needs its own projection.
        let mut stream = self.add_projection_step(
            &source_rows,
            &exprs,
            &read_schema,
            batch_schema(&scan.projected_schema),
        )?;

        let source_schema = DFSchema::try_from(table.source.schema())?;
        for (index, properties) in stream.columns.iter_mut().enumerate() {
            if table.is_event_time(table_columns[index]) {
                properties.role = TimeRole::EventTime;
            }
            properties.origins = match column_index(&exprs[index], &source_schema) {
                Some(column) => vec![SourceColumn { table: id, column }],
                None => Vec::new(),
            };
        }
        Ok(stream)
    }

    /// Has the table's source read the columns of `exprs` too. Returns the rows of its step, and their schema so far.
    pub(super) fn read_source(
        &mut self,
        id: TableId,
        exprs: &[Expr],
        filters: Vec<Expr>,
    ) -> Result<(PlannedStream, DFSchema)> {
        let scanned = &mut self.tables[id];
        scanned.intersect_filters(filters);
        let read_schema = scanned.read_columns_of(exprs)?;
        let source_rows = PlannedStream {
            updating: scanned.table.source.is_changelog(),
            ordered: true,
            ..PlannedStream::new(scanned.step, batch_schema(&read_schema))
        };
        Ok((source_rows, read_schema))
    }

    /// The filters of `scan` by which the source may skip rows: those that read no computed column.
    fn source_filters(&self, scan: &TableScan, table: &SourceTable) -> Result<Vec<Expr>> {
        // A change that fails a filter still replaces the row of its key, so the source must not skip it.
        if table.normalization_key(self.settings)?.is_some() {
            return Ok(Vec::new());
        }
        let is_source_column =
            |name: &str| table.columns.iter().filter_map(Expr::try_as_col).any(|column| column.name == name);
        let mut filters: Vec<Expr> = scan.filters.iter().cloned().map(unnormalize_col).collect();
        filters.retain(|filter| filter.column_refs().iter().all(|column| is_source_column(&column.name)));
        Ok(filters)
    }

    /// In batch mode, makes the watermark follow the statistics of the source columns that `time` comes from.
    ///
    /// Returns false, and changes nothing, if `time` is computed or if a table's watermark would follow two columns.
    pub fn try_watermark_from_statistics(&mut self, time: &ColumnProperties) -> bool {
        let is_available = |origin: &SourceColumn| {
            let is_free =
                self.tables[origin.table].statistics_column.is_none_or(|column| column == origin.column);
            is_free && time.origins.iter().all(|other| other.table != origin.table || other == origin)
        };
        if time.origins.is_empty() || !time.origins.iter().all(is_available) {
            return false;
        }
        for origin in &time.origins {
            self.tables[origin.table].statistics_column = Some(origin.column);
        }
        true
    }

    /// The tables that the rows of `stream` come from.
    pub fn source_tables(&self, stream: &PlannedStream) -> Vec<TableId> {
        let mut tables = Vec::new();
        for draft in self.upstream_steps(stream.step) {
            if let DraftKind::Source(table) = draft.kind {
                tables.push(table);
            }
        }
        tables
    }

    /// Whether all the tables that `stream` reads come to an end.
    pub fn is_bounded(&self, stream: &PlannedStream) -> bool {
        self.source_tables(stream).into_iter().all(|id| self.tables[id].table.source.is_bounded())
    }
}
