//! A table as a query scans it: a source, the columns computed from it, and its event time.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, Result as DfResult};
use datafusion::logical_expr::{
    Expr, ExprSchemable, TableProviderFilterPushDown, TableScan, TableSource, ident,
};

use crate::connector::{ReloadSchedule, SourceConnector};
use crate::settings::Settings;
use crate::{Error, Result};

/// The table behind a logical `TableScan`. All scans of one `Arc<SourceTable>` share one source step.
#[derive(Clone, Debug)]
pub struct SourceTable {
    pub name: String,
    pub source: Arc<dyn SourceConnector>,
    /// Each column of the table, as an expression over the unqualified columns of the source.
    pub columns: Vec<Expr>,
    pub event_time: Option<WatermarkClause>,
    /// The names of the columns of the `PRIMARY KEY`. Empty if the table has none.
    pub primary_key: Vec<String>,
    /// Replaces the job's idle timeout for this table. Zero turns it off.
    pub idle_timeout: Option<Duration>,
    /// When a lookup join reads the table again. With `None` it reads it once.
    pub reload: Option<ReloadSchedule>,
    schema: SchemaRef,
}

/// A table's `WATERMARK` clause, and the options that go with it.
#[derive(Clone, Debug)]
pub struct WatermarkClause {
    /// The index of the event time among the table's columns.
    pub column: usize,
    /// The watermark, as an expression over the unqualified columns of the source.
    pub watermark: Expr,
    /// The limit on how far one row can advance the watermark.
    pub max_jump: Option<Duration>,
    /// Whether a row with a null event time is skipped. Otherwise it fails the job.
    pub skips_nulls: bool,
}

impl SourceTable {
    /// Creates a table with no primary key. `columns` are named expressions over the source's columns, not yet
    /// analyzed.
    pub fn new(
        name: String,
        source: Arc<dyn SourceConnector>,
        columns: Vec<(String, Expr)>,
        event_time: Option<WatermarkClause>,
    ) -> Result<Self> {
        let source_schema = DFSchema::try_from(source.schema())?;
        let mut fields = Vec::new();
        let mut exprs = Vec::new();
        for (column_name, expr) in columns {
            fields.push(Field::new(column_name, expr.get_type(&source_schema)?, true));
            exprs.push(expr);
        }
        let schema = Arc::new(Schema::new(fields));
        Ok(Self {
            name,
            source,
            columns: exprs,
            event_time,
            primary_key: Vec::new(),
            idle_timeout: None,
            reload: None,
            schema,
        })
    }

    /// Creates a table that is in no catalog and has just the source's columns. `kind` names its step.
    pub fn unnamed(kind: &str, source: Arc<dyn SourceConnector>) -> Self {
        let mut schema = source.schema();
        if let Some(layout) = source.change_layout() {
            schema = Arc::new(Schema::new(schema.fields()[..layout.kind_column].to_vec()));
        }
        let columns = schema.fields().iter().map(|field| ident(field.name())).collect();
        Self {
            name: kind.into(),
            source,
            columns,
            event_time: None,
            primary_key: Vec::new(),
            idle_timeout: None,
            reload: None,
            schema,
        }
    }

    /// The table that `scan` reads. Fails for a `TableSource` of any other type.
    pub(super) fn from_scan(scan: &TableScan) -> Result<Arc<Self>> {
        let source: Arc<dyn Any + Send + Sync> = scan.source.clone();
        source.downcast().map_err(|_| Error::unsupported(format!("the table {}", scan.table_name)))
    }

    /// The indices of the columns of this table that `scan` emits.
    pub(super) fn scanned_columns(&self, scan: &TableScan) -> Vec<usize> {
        scan.projection.clone().unwrap_or_else(|| (0..self.columns.len()).collect())
    }

    /// Whether the table's column with this index is its event time.
    pub(super) fn is_event_time(&self, column: usize) -> bool {
        self.event_time.as_ref().is_some_and(|clause| clause.column == column)
    }

    /// How long a source partition of this table may have no rows before it is idle. `None` is for ever.
    pub fn effective_idle_timeout(&self, settings: &Settings) -> Option<Duration> {
        self.idle_timeout.or(settings.idle_timeout).filter(|timeout| !timeout.is_zero())
    }

    /// The source's columns by which the table's changelog is normalized: a change replaces or deletes
    /// the row of its key, whatever old values it carries. `None` if changes are taken as they come.
    pub fn normalization_key(&self, settings: &Settings) -> Result<Option<Vec<usize>>> {
        if let Some(key) = self.source.upsert_key() {
            return Ok(Some(key));
        }
        let normalizes = settings.normalize_changelogs && settings.plan_version.can_normalize_changelogs();
        // The changes that are read from a database's log never repeat.
        if !normalizes || !self.source.is_changelog() || self.source.change_layout().is_some() {
            return Ok(None);
        }
        if self.primary_key.is_empty() {
            let message = format!(
                "'table.exec.source.cdc-events-duplicate' needs a PRIMARY KEY on the changelog table {}",
                self.name
            );
            return Err(Error::invalid(message).near(&self.name).help("declare one, or remove the setting"));
        }
        let schema = self.source.schema();
        let key = self.primary_key.iter().map(|name| schema.index_of(name)).collect::<Result<_, _>>()?;
        Ok(Some(key))
    }
}

impl TableSource for SourceTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// A filter stays in the plan. The scan's copy only lets the source skip what cannot match.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DfResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }
}
