//! Plans a name in `FROM`: that of a table, a view or a `WITH` query, or a quoted path.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::Ident;

use super::planner::{SqlPlanner, VisibleNames};
use super::rename::{qualify_columns, rename_columns};
use super::subquery::check_outer_columns_are_visible;
use super::table_columns::TableColumns;
use crate::Error;
use crate::connector::{self, TableSpec};
use crate::plan::SourceTable;
use crate::sql::catalog::CatalogEntry;
use crate::sql::definition::TableDefinition;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::identifier::quoted;
use crate::sql::inference::InferredTable;
use crate::sql::scan_options::ScanOptions;
use crate::sql::syntax::TableName;

/// The table that a name or a path refers to.
pub struct ResolvedTable {
    /// What messages and checkpoints call the table.
    pub name: String,
    /// The table's definition, with the options of any hint applied.
    pub definition: TableDefinition,
}

impl SqlPlanner<'_> {
    /// Plans the rows that `table` refers to. The columns are qualified by the table's name, or for a path by
    /// the name of its file. Without a hint, every reference to a table gets the same plan.
    pub fn plan_table_name(&mut self, table: &TableName) -> SqlResult<LogicalPlan> {
        if table.is_path() {
            return self.plan_path(table);
        }
        if table.database.is_none()
            && let Some(with_query) =
                self.visible.with_queries.iter().rfind(|query| query.name == table.name.value)
        {
            if table.hint.is_some() {
                return Err(hint_on_non_table(&table.name));
            }
            let inner_scopes = self.visible.scopes.get(with_query.outer_scopes..).unwrap_or_default();
            check_outer_columns_are_visible(&table.name, &with_query.plan, inner_scopes)?;
            return Ok(with_query.plan.clone());
        }
        let table = &self.in_database_of_view(table);
        let key = self.catalog.qualify(table);
        if table.hint.is_none()
            && let Some(plan) = self.scans.by_name.get(&key)
        {
            return Ok(plan.clone());
        }
        let plan = qualify_columns(self.plan_catalog_entry(table)?, &table.name.value)?;
        if table.hint.is_none() {
            self.scans.by_name.insert(key, plan.clone());
        }
        Ok(plan)
    }

    fn plan_path(&mut self, table: &TableName) -> SqlResult<LogicalPlan> {
        let path = &table.name.value;
        if table.hint.is_none()
            && let Some(plan) = self.scans.by_path.get(path)
        {
            return Ok(plan.clone());
        }
        let plan = qualify_columns(self.plan_scan(table)?, file_stem(path))?;
        if table.hint.is_none() {
            self.scans.by_path.insert(path.clone(), plan.clone());
        }
        Ok(plan)
    }

    /// `table`, with the database of the view that is being planned if it names no database itself.
    fn in_database_of_view(&self, table: &TableName) -> TableName {
        let database = table.database.clone().or_else(|| self.visible.database.as_ref().map(Ident::new));
        TableName { database, ..table.clone() }
    }

    fn plan_catalog_entry(&mut self, table: &TableName) -> SqlResult<LogicalPlan> {
        let entry = match self.catalog.get(table) {
            Ok(entry) => entry.as_ref(),
            Err(unknown) if table.database.is_some() => return Err(unknown),
            Err(_) => {
                let catalog_names = self.catalog.entries(None)?.map(|(name, _)| name);
                let with_names = self.visible.with_queries.iter().map(|query| query.name.as_str());
                return Err(SqlError::unknown("table", &table.name, catalog_names.chain(with_names)));
            }
        };
        match entry {
            CatalogEntry::Table(_) => self.plan_scan(table),
            _ if table.hint.is_some() => Err(hint_on_non_table(&table.name)),
            CatalogEntry::PlanView(plan) => Ok(plan.as_ref().clone()),
            CatalogEntry::SqlView { query, columns, hints, database } => {
                let names = VisibleNames {
                    hints: hints.clone(),
                    database: Some(database.clone()),
                    ..VisibleNames::default()
                };
                let plan = self.with_visible_names(names, |planner| planner.plan_query(query.clone()))?;
                rename_columns(plan, columns)
            }
        }
    }

    /// Looks up a table in the catalog, or makes one for a path. A view is an error.
    pub fn resolve_table(&self, table: &TableName) -> SqlResult<ResolvedTable> {
        let written = &table.name.value;
        let mut resolved = if table.is_path() {
            let name = if written == "-" {
                "stdin".to_owned()
            } else {
                self.settings.stores.locate(written)?.to_string()
            };
            ResolvedTable { name, definition: TableDefinition::for_path(written) }
        } else {
            let name = self.catalog.qualify(table).to_string();
            ResolvedTable { name, definition: self.catalog.table(table)?.clone() }
        };
        if let Some(options) = table.hint.and_then(|index| self.visible.hints.get(index)) {
            resolved.definition.override_options(options);
        }
        Ok(resolved)
    }

    /// Plans a new scan of a table or path, with a source of its own.
    fn plan_scan(&mut self, table: &TableName) -> SqlResult<LogicalPlan> {
        let ResolvedTable { name, mut definition } = self.resolve_table(table)?;
        let name = self.unique_name(&name);
        let spec = self.spec_for_reading(&name, &mut definition)?;
        let TableColumns { expressions, watermark, .. } = self.plan_table_columns(&definition, &spec)?;
        let mut source =
            SourceTable::new(name.clone(), connector::create_source(&spec)?, expressions, watermark)?;
        source.primary_key = spec.primary_key;
        let ScanOptions { idle_timeout, reload } =
            ScanOptions::parse(&definition.options, &self.settings.zone)?;
        source.idle_timeout = idle_timeout;
        source.reload = reload;
        Ok(LogicalPlanBuilder::scan(TableReference::bare(name), Arc::new(source), None)?.build()?)
    }

    /// Checks what can be checked of a table before it is read or written.
    pub fn check_table(&mut self, name: &TableName, table: &TableDefinition) -> SqlResult<()> {
        let spec = table.to_spec(&self.catalog.qualify(name).to_string(), self.settings)?;
        ScanOptions::parse(&table.options, &self.settings.zone)?;
        // A table with neither a connector nor a path is allowed, because it can be the base of a `LIKE`.
        if spec.options.get("connector").is_some() || spec.options.get("path").is_some() {
            connector::check_options(&spec)?;
        }
        if table.has_physical_columns() {
            self.plan_table_columns(table, &spec)?;
        }
        Ok(())
    }

    /// The table as its source connector sees it. If `definition` has no physical columns, they are taken from
    /// its files or its server, and added to `definition`.
    pub fn spec_for_reading(&self, name: &str, definition: &mut TableDefinition) -> SqlResult<TableSpec> {
        let declared = definition.to_spec(name, self.settings)?;
        if definition.has_physical_columns() || !connector::can_infer_schema(&declared) {
            return Ok(declared);
        }
        let inferred = self.inference.infer(&declared)?;
        take_columns_and_key(definition, &inferred);
        let InferredTable { partitioned_by, options, .. } = inferred;
        Ok(TableSpec { partitioned_by, options, ..definition.to_spec(name, self.settings)? })
    }

    /// Gives a sink that declares no physical columns those of its table, if that exists and has a schema of its own,
    /// as a Delta table does. Returns whether it did.
    pub fn take_existing_columns(&self, name: &str, sink: &mut TableDefinition) -> SqlResult<bool> {
        let Some(existing) = self.inference.existing_table(&sink.to_spec(name, self.settings)?)? else {
            return Ok(false);
        };
        take_columns_and_key(sink, &existing);
        if sink.partitioned_by.is_empty() {
            sink.partitioned_by = existing.partitioned_by.iter().map(|column| quoted(column)).collect();
        }
        Ok(true)
    }
}

/// Gives `definition` the inferred columns, and the inferred primary key unless it declares one.
fn take_columns_and_key(definition: &mut TableDefinition, inferred: &InferredTable) {
    definition.derived_columns = inferred.schema.fields().to_vec();
    if definition.primary_key.is_empty() {
        definition.primary_key = inferred.primary_key.iter().map(|column| quoted(column)).collect();
    }
}

/// The qualifier of the columns of a path: the name of its last part, up to any extension or URL query.
fn file_stem(path: &str) -> &str {
    let file_name = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let stem = file_name.split(['.', '?']).next().unwrap_or_default();
    if stem.is_empty() { "file" } else { stem }
}

fn hint_on_non_table(name: &Ident) -> SqlError {
    let message = format!("'{}' is not a table, so it takes no OPTIONS hint", name.value);
    SqlError::at_name(name, Error::invalid(message))
}
