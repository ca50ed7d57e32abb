//! A table as a query scans it: a source, the columns computed from it, and its event time.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, Result as DfResult};
use datafusion::logical_expr::{Expr, ExprSchemable, TableProviderFilterPushDown, TableSource};

use crate::connector::SourceConnector;
use crate::settings::Settings;
use crate::{Error, Result};

/// Scans of one `Arc<Table>` share one reading of its source.
#[derive(Debug)]
pub struct SourceTable {
    pub name: String,
    pub source: Arc<dyn SourceConnector>,
    /// Each column as an expression over the unqualified columns of the source.
    pub columns: Vec<Expr>,
    pub event_time: Option<WatermarkClause>,
    /// The names of the columns of its `PRIMARY KEY`, if it has one.
    pub primary_key: Vec<String>,
    schema: SchemaRef,
}

/// A table's `WATERMARK` clause and options.
#[derive(Clone, Debug)]
pub struct WatermarkClause {
    /// An index into the table's columns.
    pub column: usize,
    /// Over the unqualified columns of the source.
    pub watermark: Expr,
    pub max_jump: Option<Duration>,
    pub ignore_nulls: bool,
}

impl SourceTable {
    /// `columns` are named expressions over the source's columns, not yet analyzed.
    pub fn new(
        name: String,
        source: Arc<dyn SourceConnector>,
        columns: Vec<(String, Expr)>,
        event_time: Option<WatermarkClause>,
    ) -> Result<Self> {
        let read = DFSchema::try_from(source.schema())?;
        let field = |(name, column): &(String, Expr)| Ok(Field::new(name, column.get_type(&read)?, true));
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Result<Vec<_>>>()?));
        let columns = columns.into_iter().map(|(_, column)| column).collect();
        Ok(Self { name, source, columns, event_time, primary_key: Vec::new(), schema })
    }

    /// A source that no query can name, with its columns as they are.
    pub fn unnamed(kind: &str, source: Arc<dyn SourceConnector>) -> Self {
        let schema = source.schema();
        let columns =
            schema.fields().iter().map(|field| datafusion::logical_expr::ident(field.name())).collect();
        Self { name: kind.into(), source, columns, event_time: None, primary_key: Vec::new(), schema }
    }

    /// The source's columns by which the table's changelog is normalized: a change replaces or deletes
    /// the row of its key, whatever old values it carries. `None` if changes are taken as they come.
    pub fn normalization_key(&self, settings: &Settings) -> Result<Option<Vec<usize>>> {
        if let Some(key) = self.source.upsert_key() {
            return Ok(Some(key));
        }
        let normalizes = settings.normalize_changelogs && settings.plan_version.can_normalize_changelogs();
        if !normalizes || !self.source.is_changelog() {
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
