//! How a statement names a table, a view or a path, and how an `OPTIONS` hint is attached to that name.
//!
//! The lexer takes each `/*+ OPTIONS(…) */` out of the script, and leaves the hint's index as one more part
//! of the name before it. So `t /*+ OPTIONS(…) */` is parsed as `t.[0]`. The options themselves may be
//! secrets, and so stay out of the syntax tree.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Ident, ObjectName};

use crate::Error;
use crate::options::Options;
use crate::sql::ast::name_parts;
use crate::sql::error::{SqlError, SqlResult};

/// The quote style of the name part that holds a hint's index. No script can write it.
pub const HINT_QUOTE: char = '[';

/// The help for a dotted name that may have been meant as the name of a file.
pub const PATH_HELP: &str = "to read a file, put its path in single quotes";

/// The name of the only catalog.
pub const DEFAULT_CATALOG: &str = "default_catalog";

/// The options of each `OPTIONS` hint of a script, and the arguments of each `STATE_TTL` hint, in order.
pub type OptionHints = Arc<[Options]>;

/// The name of a table or view, or a quoted path, with the `OPTIONS` hint that follows it.
#[derive(Clone)]
pub struct TableName {
    /// `None` if the name is not qualified.
    pub database: Option<Ident>,
    pub name: Ident,
    /// An index into the script's [`OptionHints`].
    pub hint: Option<usize>,
}

impl From<Ident> for TableName {
    fn from(name: Ident) -> Self {
        Self { database: None, name, hint: None }
    }
}

impl TableName {
    pub fn from_object_name(name: &ObjectName) -> SqlResult<Self> {
        Self::from_parts(name_parts(name))
    }

    /// Reads a dotted name. It may be qualified by a database, and that by the catalog.
    pub fn from_parts(mut parts: Vec<Ident>) -> SqlResult<Self> {
        let hint = parts.last().and_then(hint_index);
        if hint.is_some() {
            parts.pop();
        }
        let name = parts.pop().ok_or_else(|| Error::invalid("a table's name is missing"))?;
        if parts.is_empty() {
            return Ok(Self { database: None, name, hint });
        }
        let table = Self { database: Some(database_name(parts)?), name, hint };
        if table.is_path() {
            return Err(SqlError::at_name(&table.name, Error::invalid("a path is in no database")));
        }
        Ok(table)
    }

    /// Whether this is a path in single quotes, and not a name in the catalog.
    pub fn is_path(&self) -> bool {
        self.name.quote_style == Some('\'')
    }
}

/// The database in the dotted name `database` or `catalog.database`.
pub fn database_name(parts: Vec<Ident>) -> SqlResult<Ident> {
    if let Some(hint) = parts.iter().find(|part| hint_index(part).is_some()) {
        return Err(SqlError::at(hint.span, misplaced_hint()));
    }
    match &parts[..] {
        [] => Err(Error::invalid("a database's name is missing").into()),
        [database] => Ok(database.clone()),
        [catalog, database] => {
            check_catalog(catalog)?;
            Ok(database.clone())
        }
        [first, ..] => {
            let error = Error::invalid("a name has at most three parts: catalog, database and table");
            Err(SqlError::at_name(first, error.help(PATH_HELP)))
        }
    }
}

/// Fails unless `catalog` is the name of the only catalog.
pub fn check_catalog(catalog: &Ident) -> SqlResult<()> {
    if catalog.value == DEFAULT_CATALOG {
        return Ok(());
    }
    let error = Error::invalid(format!("unknown catalog '{}'", catalog.value));
    Err(SqlError::at_name(catalog, error.help(format!("the only catalog is {DEFAULT_CATALOG}"))))
}

/// The index of the hint that `part` of a name stands for, if it stands for one.
pub fn hint_index(part: &Ident) -> Option<usize> {
    if part.quote_style == Some(HINT_QUOTE) { part.value.parse().ok() } else { None }
}

/// The error for an `OPTIONS` hint that does not follow the name of a table.
pub fn misplaced_hint() -> Error {
    Error::invalid("an OPTIONS hint goes right after the name of a table that is read or written")
}
