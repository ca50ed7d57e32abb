//! The catalog: the tables and views of a session, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Ident, Query};

use super::definition::TableDefinition;
use super::error::{SqlError, SqlResult};
use super::syntax::{CatalogObjectKind, IfExists, OptionHints};
use crate::Error;

/// What a name in the catalog stands for.
pub enum CatalogEntry {
    Table(Box<TableDefinition>),
    /// A view from `CREATE VIEW`. As in Flink, the names in its query are looked up each time it is used.
    SqlView {
        query: Box<Query>,
        /// The names that the view gives the query's columns. Empty if it keeps their own.
        columns: Vec<Ident>,
        /// The hints of the script that declared the view.
        hints: OptionHints,
    },
    /// A view that was built with the Rust API.
    PlanView(Arc<LogicalPlan>),
}

impl CatalogEntry {
    pub fn kind(&self) -> CatalogObjectKind {
        match self {
            Self::Table(_) => CatalogObjectKind::Table,
            Self::SqlView { .. } | Self::PlanView(_) => CatalogObjectKind::View,
        }
    }

    pub fn is_view(&self) -> bool {
        self.kind() == CatalogObjectKind::View
    }
}

/// The tables and views of a session. Their names are case-sensitive.
#[derive(Clone, Default)]
pub struct Catalog {
    entries: BTreeMap<String, Arc<CatalogEntry>>,
}

impl Catalog {
    /// The table or view called `name`.
    pub fn get(&self, name: &Ident) -> SqlResult<&CatalogEntry> {
        match self.entries.get(&name.value) {
            Some(entry) => Ok(entry),
            None => Err(SqlError::unknown("table", name, self.entries.keys().map(String::as_str))),
        }
    }

    /// The table called `name`. A view of that name is an error.
    pub fn table(&self, name: &Ident) -> SqlResult<&TableDefinition> {
        match self.get(name)? {
            CatalogEntry::Table(definition) => Ok(definition),
            _ => Err(SqlError::at_name(
                name,
                Error::invalid(format!("'{}' is a view, not a table", name.value)),
            )),
        }
    }

    /// Every table and view, in order of name.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &CatalogEntry)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), entry.as_ref()))
    }

    /// Whether a `CREATE` of `name` takes effect (`true`), is skipped (`false`), or is an error.
    pub fn should_create(&self, name: &Ident, if_exists: IfExists) -> SqlResult<bool> {
        let Some(existing) = self.entries.get(&name.value) else { return Ok(true) };
        match if_exists {
            IfExists::Skip => Ok(false),
            IfExists::Replace if existing.is_view() => Ok(true),
            IfExists::Replace | IfExists::Fail => {
                let message = format!("there is already a {} called '{}'", existing.kind(), name.value);
                Err(SqlError::at_name(name, Error::invalid(message)))
            }
        }
    }

    /// Adds an entry, in place of any that has the same name.
    pub fn insert(&mut self, name: &str, entry: CatalogEntry) {
        self.entries.insert(name.to_owned(), Arc::new(entry));
    }

    /// Carries out `DROP TABLE` or `DROP VIEW`. With `if_exists`, an unknown name is no error.
    pub fn remove(&mut self, name: &Ident, kind: CatalogObjectKind, if_exists: bool) -> SqlResult<()> {
        if if_exists && !self.entries.contains_key(&name.value) {
            return Ok(());
        }
        let actual_kind = self.get(name)?.kind();
        if actual_kind != kind {
            let message = format!("'{}' is a {actual_kind}, not a {kind}", name.value);
            return Err(SqlError::at_name(name, Error::invalid(message)));
        }
        self.entries.remove(&name.value);
        Ok(())
    }
}
