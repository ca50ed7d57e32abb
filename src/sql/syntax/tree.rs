//! The syntax trees of Flink's statements.

use std::fmt;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::table_name::{OptionHints, TableName};
use crate::connector::InsertMode;
use crate::sql::alteration::TableChange;
use crate::sql::definition::{LikeOptions, TableDefinition};

/// The statements of a script, and its hints.
pub struct ParsedScript {
    pub statements: Vec<LocatedStatement>,
    pub hints: OptionHints,
    /// The names of the script's join strategy hints, which change no result and have no effect here.
    pub ignored_hints: Vec<String>,
}

/// A statement, and where it is in its script.
pub struct LocatedStatement {
    pub statement: FlinkStatement,
    pub span: Span,
}

/// One statement of Flink SQL.
#[derive(Clone)]
pub enum FlinkStatement {
    CreateTable(CreateTableStatement),
    CreateView(CreateViewStatement),
    Drop {
        name: TableName,
        kind: CatalogObjectKind,
        if_exists: bool,
    },
    Alter(AlterStatement),
    Database(DatabaseStatement),
    /// One `INSERT`, or those of a statement set. They run as one job.
    Inserts(Vec<InsertStatement>),
    /// A bare query, whose result is printed.
    Query(Box<Query>),
    Set {
        key: String,
        value: String,
    },
    /// Resets one setting, or without a key every setting.
    Reset(Option<String>),
    Explain(Box<FlinkStatement>),
    Describe(TableName),
    Show(ShowStatement),
}

impl FlinkStatement {
    /// Whether the statement runs as a job, with checkpoints of its own.
    pub fn is_job(&self) -> bool {
        match self {
            Self::Inserts(_) | Self::Query(_) => true,
            Self::CreateTable(create) => matches!(create.origin, Some(TableOrigin::Query(_))),
            _ => false,
        }
    }
}

/// `CREATE TABLE name (…) WITH (…)`, with any `LIKE` or `AS` clause.
#[derive(Clone)]
pub struct CreateTableStatement {
    pub name: TableName,
    pub if_exists: IfExists,
    pub definition: Box<TableDefinition>,
    pub origin: Option<TableOrigin>,
}

/// `CREATE VIEW name (columns) AS query`
#[derive(Clone)]
pub struct CreateViewStatement {
    pub name: TableName,
    pub if_exists: IfExists,
    /// New names for the query's columns. Empty if they keep their own.
    pub columns: Vec<Ident>,
    pub query: Box<Query>,
}

/// `ALTER TABLE` or `ALTER VIEW`.
#[derive(Clone)]
pub struct AlterStatement {
    pub name: TableName,
    pub kind: CatalogObjectKind,
    /// Whether an unknown name is no error.
    pub if_exists: bool,
    pub alteration: AlterationKind,
}

/// What an `ALTER` statement changes.
#[derive(Clone)]
pub enum AlterationKind {
    /// `RENAME TO name`
    Rename(Box<TableName>),
    /// A change to a table's definition.
    Definition(Box<TableChange>),
    /// `AS query`, which replaces the query of a view.
    Query(Box<Query>),
}

/// A statement about a database, or about the catalog that holds them all.
#[derive(Clone)]
pub enum DatabaseStatement {
    Create {
        name: Ident,
        if_exists: IfExists,
    },
    Drop {
        name: Ident,
        if_exists: bool,
        /// Whether the database's tables and views are dropped with it. Otherwise it must have none.
        cascades: bool,
    },
    /// `ALTER DATABASE name SET (…)`. Nothing reads a database's properties, so they are not kept.
    Alter(Ident),
    Use(Ident),
    /// `USE CATALOG`, which can only name the catalog in use, and so changes nothing.
    UseCatalog,
}

/// What `CREATE` does when its name is in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    /// `IF NOT EXISTS`
    Skip,
    /// `OR REPLACE`
    Replace,
}

/// Where a new table gets what it does not declare itself.
#[derive(Clone)]
pub enum TableOrigin {
    /// `LIKE base (options)`
    Like { base: TableName, options: LikeOptions },
    /// `AS query`, which also fills the table.
    Query(Box<Query>),
}

/// What `CREATE` makes and `DROP` removes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CatalogObjectKind {
    Table,
    View,
}

impl fmt::Display for CatalogObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "table",
            Self::View => "view",
        })
    }
}

/// `SHOW`, or `SET` without a key.
#[derive(Clone)]
pub struct ShowStatement {
    pub target: ShowTarget,
    pub filter: Option<NameFilter>,
}

/// What a [`ShowStatement`] lists.
#[derive(Clone)]
pub enum ShowTarget {
    /// The tables and views of this database, or else of the current one.
    Tables(Option<Ident>),
    /// The views of this database, or else of the current one.
    Views(Option<Ident>),
    Columns(Box<TableName>),
    Databases,
    CurrentDatabase,
    Catalogs,
    CurrentCatalog,
    Functions,
    Settings,
}

/// `[NOT] LIKE | ILIKE 'pattern'`, which the names that `SHOW` lists must meet.
#[derive(Clone)]
pub struct NameFilter {
    pub pattern: String,
    pub is_negated: bool,
    pub ignores_case: bool,
}

/// `INSERT INTO table PARTITION (…) (columns) query`, or the same with `OVERWRITE`.
#[derive(Clone)]
pub struct InsertStatement {
    pub table: TableName,
    pub mode: InsertMode,
    /// The columns and values of `PARTITION (column = value, …)`.
    pub static_partition: Vec<(Ident, Expr)>,
    /// The columns that the query fills. Empty if it fills all that are not in the static partition.
    pub columns: Vec<Ident>,
    pub query: Box<Query>,
}
