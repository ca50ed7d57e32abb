//! The catalog: the databases of a session, and their tables and views.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Ident, Query};

use super::definition::TableDefinition;
use super::error::{SqlError, SqlResult};
use super::syntax::{CatalogObjectKind, DatabaseStatement, IfExists, OptionHints, PATH_HELP, TableName};
use crate::Error;

/// The database that a session starts with.
const DEFAULT_DATABASE: &str = "default_database";

/// The endings by which a dotted name is recognized as a file's.
const FILE_EXTENSIONS: [&str; 7] = ["avro", "csv", "json", "jsonl", "parquet", "tsv", "txt"];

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
        /// The database that was current when the view was declared, in which its unqualified names are looked up.
        database: String,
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

/// The full name of a table or view.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct QualifiedName {
    pub database: String,
    pub name: String,
}

/// What messages and checkpoints call the table. The default database is left out.
impl fmt::Display for QualifiedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.database != DEFAULT_DATABASE {
            write!(f, "{}.", self.database)?;
        }
        f.write_str(&self.name)
    }
}

/// The tables and views of one database, by name.
type DatabaseEntries = BTreeMap<String, Arc<CatalogEntry>>;

/// The databases of a session, with their tables and views. All names are case-sensitive.
#[derive(Clone)]
pub struct Catalog {
    databases: BTreeMap<String, DatabaseEntries>,
    /// The database of the names that are not qualified. It cannot be dropped.
    current_database: String,
}

impl Default for Catalog {
    fn default() -> Self {
        let databases = BTreeMap::from([(DEFAULT_DATABASE.to_owned(), DatabaseEntries::new())]);
        Self { databases, current_database: DEFAULT_DATABASE.to_owned() }
    }
}

impl Catalog {
    pub fn current_database(&self) -> &str {
        &self.current_database
    }

    /// The names of all databases, in order.
    pub fn database_names(&self) -> impl Iterator<Item = &str> {
        self.databases.keys().map(String::as_str)
    }

    /// The full name of `table`, whether or not it exists.
    pub fn qualify(&self, table: &TableName) -> QualifiedName {
        let database = table.database.as_ref().map_or(&self.current_database, |database| &database.value);
        QualifiedName { database: database.clone(), name: table.name.value.clone() }
    }

    /// The entry called `name`, if there is one.
    pub fn find(&self, name: &QualifiedName) -> Option<&Arc<CatalogEntry>> {
        self.databases.get(&name.database)?.get(&name.name)
    }

    /// The entries of `database`, or with `None` of the current one.
    fn database(&self, database: Option<&Ident>) -> SqlResult<&DatabaseEntries> {
        let Some(name) = database else { return Ok(&self.databases[&self.current_database]) };
        self.databases
            .get(&name.value)
            .ok_or_else(|| SqlError::unknown("database", name, self.database_names()))
    }

    /// The table or view called `table`.
    pub fn get(&self, table: &TableName) -> SqlResult<&Arc<CatalogEntry>> {
        let entries = self.database(table.database.as_ref()).map_err(|mut unknown| {
            // `FROM orders.csv` reads as a table of the database `orders`.
            if FILE_EXTENSIONS.contains(&table.name.value.as_str()) {
                unknown.error = unknown.error.help(PATH_HELP);
            }
            unknown
        })?;
        let unknown = || SqlError::unknown("table", &table.name, entries.keys().map(String::as_str));
        entries.get(&table.name.value).ok_or_else(unknown)
    }

    /// The table or view called `table`, which must be of this `kind`.
    pub fn get_of_kind(&self, table: &TableName, kind: CatalogObjectKind) -> SqlResult<&Arc<CatalogEntry>> {
        let entry = self.get(table)?;
        if entry.kind() != kind {
            return Err(wrong_kind(&table.name, entry.kind(), kind));
        }
        Ok(entry)
    }

    /// The table called `table`. A view of that name is an error.
    pub fn table(&self, table: &TableName) -> SqlResult<&TableDefinition> {
        match self.get(table)?.as_ref() {
            CatalogEntry::Table(definition) => Ok(definition),
            view => Err(wrong_kind(&table.name, view.kind(), CatalogObjectKind::Table)),
        }
    }

    /// Every table and view of `database`, or with `None` of the current one, in order of name.
    pub fn entries(
        &self,
        database: Option<&Ident>,
    ) -> SqlResult<impl Iterator<Item = (&str, &CatalogEntry)> + use<'_>> {
        Ok(self.database(database)?.iter().map(|(name, entry)| (name.as_str(), entry.as_ref())))
    }

    /// Whether a `CREATE` of `table` takes effect (`true`), is skipped (`false`), or is an error.
    pub fn should_create(&self, table: &TableName, if_exists: IfExists) -> SqlResult<bool> {
        let name = &table.name;
        let Some(existing) = self.database(table.database.as_ref())?.get(&name.value) else {
            return Ok(true);
        };
        match if_exists {
            IfExists::Skip => Ok(false),
            IfExists::Replace if existing.is_view() => Ok(true),
            IfExists::Replace | IfExists::Fail => {
                let message = format!("there is already a {} called '{}'", existing.kind(), name.value);
                Err(SqlError::at_name(name, Error::invalid(message)))
            }
        }
    }

    /// Adds an entry to a database that exists, in place of any that has the same name.
    pub fn insert(&mut self, table: &TableName, entry: impl Into<Arc<CatalogEntry>>) {
        let QualifiedName { database, name } = self.qualify(table);
        self.databases.entry(database).or_default().insert(name, entry.into());
    }

    /// Carries out `DROP TABLE` or `DROP VIEW`. With `if_exists`, an unknown name is no error.
    pub fn remove(&mut self, table: &TableName, kind: CatalogObjectKind, if_exists: bool) -> SqlResult<()> {
        let name = self.qualify(table);
        if if_exists && self.find(&name).is_none() {
            return Ok(());
        }
        self.get_of_kind(table, kind)?;
        self.databases.entry(name.database).or_default().remove(&name.name);
        Ok(())
    }

    /// Carries out `RENAME TO new_name`. The entry stays in its database.
    pub fn rename(
        &mut self,
        table: &TableName,
        kind: CatalogObjectKind,
        new_name: &TableName,
    ) -> SqlResult<()> {
        let entry = self.get_of_kind(table, kind)?.clone();
        if let Some(database) = &new_name.database
            && database.value != self.qualify(table).database
        {
            let error = Error::unsupported("RENAME TO a name in another database");
            return Err(SqlError::at_name(
                database,
                error.help(format!("create the {kind} there, and drop this one")),
            ));
        }
        let new_name = TableName { name: new_name.name.clone(), ..table.clone() };
        self.should_create(&new_name, IfExists::Fail)?;
        self.remove(table, kind, false)?;
        self.insert(&new_name, entry);
        Ok(())
    }

    /// Carries out a statement about a database.
    pub fn apply(&mut self, statement: &DatabaseStatement) -> SqlResult<()> {
        match statement {
            DatabaseStatement::Create { name, if_exists } => self.create_database(name, *if_exists),
            DatabaseStatement::Drop { name, if_exists: true, .. }
                if !self.databases.contains_key(&name.value) =>
            {
                Ok(())
            }
            DatabaseStatement::Drop { name, cascades, .. } => self.drop_database(name, *cascades),
            DatabaseStatement::Alter(name) => self.database(Some(name)).map(|_| ()),
            DatabaseStatement::Use(name) => self.use_database(name),
            DatabaseStatement::UseCatalog => Ok(()),
        }
    }

    fn create_database(&mut self, name: &Ident, if_exists: IfExists) -> SqlResult<()> {
        if if_exists == IfExists::Fail && self.databases.contains_key(&name.value) {
            let message = format!("there is already a database called '{}'", name.value);
            return Err(SqlError::at_name(name, Error::invalid(message)));
        }
        self.databases.entry(name.value.clone()).or_default();
        Ok(())
    }

    fn drop_database(&mut self, name: &Ident, cascades: bool) -> SqlResult<()> {
        let refuse = |problem: &str, help: &str| {
            let error = Error::invalid(format!("the database '{}' {problem}", name.value));
            Err(SqlError::at_name(name, error.help(help)))
        };
        if name.value == self.current_database {
            return refuse("is in use", "USE another one first");
        }
        if !self.database(Some(name))?.is_empty() && !cascades {
            return refuse("is not empty", "add CASCADE to drop its tables and views with it");
        }
        self.databases.remove(&name.value);
        Ok(())
    }

    fn use_database(&mut self, name: &Ident) -> SqlResult<()> {
        self.database(Some(name))?;
        self.current_database = name.value.clone();
        Ok(())
    }
}

fn wrong_kind(name: &Ident, actual: CatalogObjectKind, expected: CatalogObjectKind) -> SqlError {
    SqlError::at_name(name, Error::invalid(format!("'{}' is a {actual}, not a {expected}", name.value)))
}
