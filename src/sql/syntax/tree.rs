//! The syntax trees of Flink's statements.

use std::fmt;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::table_name::{OptionHints, TableName};
use crate::connector::InsertMode;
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
        name: Ident,
        kind: CatalogObjectKind,
        if_exists: bool,
    },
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
    Show(ShowTarget),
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
    pub name: Ident,
    pub if_exists: IfExists,
    pub definition: Box<TableDefinition>,
    pub origin: Option<TableOrigin>,
}

/// `CREATE VIEW name (columns) AS query`
#[derive(Clone)]
pub struct CreateViewStatement {
    pub name: Ident,
    pub if_exists: IfExists,
    /// New names for the query's columns. Empty if they keep their own.
    pub columns: Vec<Ident>,
    pub query: Box<Query>,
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
    Like { base: Ident, options: LikeOptions },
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

/// What `SHOW`, or `SET` without a key, lists.
#[derive(Clone, Copy)]
pub enum ShowTarget {
    Tables,
    Views,
    Functions,
    Settings,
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
