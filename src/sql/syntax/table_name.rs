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

/// The options of each `OPTIONS` hint of a script, in order.
pub type OptionHints = Arc<[Options]>;

/// The name of a table or view, or a quoted path, with the `OPTIONS` hint that follows it.
#[derive(Clone)]
pub struct TableName {
    pub name: Ident,
    /// An index into the script's [`OptionHints`].
    pub hint: Option<usize>,
}

impl TableName {
    pub fn from_object_name(name: &ObjectName) -> SqlResult<Self> {
        Self::from_parts(name_parts(name))
    }

    /// Reads a dotted name. Its only possible qualifiers are Flink's default catalog and database.
    pub fn from_parts(mut parts: Vec<Ident>) -> SqlResult<Self> {
        let hint = parts.last().and_then(hint_index);
        if hint.is_some() {
            parts.pop();
        }
        let name = parts.pop().ok_or_else(|| Error::invalid("a table's name is missing"))?;
        let qualifiers: Vec<&str> = parts.iter().map(|part| part.value.as_str()).collect();
        match qualifiers[..] {
            [] | ["default_database"] | ["default_catalog", "default_database"] => Ok(Self { name, hint }),
            _ => {
                let error = Error::unsupported("a name with a catalog or database")
                    .help("to read a file, put its path in single quotes");
                Err(SqlError::at_name(&parts[0], error))
            }
        }
    }

    /// Whether this is a path in single quotes, and not a name in the catalog.
    pub fn is_path(&self) -> bool {
        self.name.quote_style == Some('\'')
    }
}

/// The index of the hint that `part` of a name stands for, if it stands for one.
pub fn hint_index(part: &Ident) -> Option<usize> {
    if part.quote_style == Some(HINT_QUOTE) { part.value.parse().ok() } else { None }
}

/// The error for an `OPTIONS` hint that does not follow the name of a table.
pub fn misplaced_hint() -> Error {
    Error::invalid("an OPTIONS hint goes right after the name of a table that is read or written")
}
