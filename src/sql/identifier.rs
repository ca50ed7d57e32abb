//! Matches identifiers to column names.
//!
//! An exact match always wins. An unquoted identifier may also match a name in another letter case, if
//! only one name does.

use datafusion::sql::sqlparser::ast::Ident;

use super::error::{SqlError, SqlResult};

/// A quoted identifier, which matches `name` exactly and nothing else.
pub fn quoted(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

/// The name among `known` that equals `name` apart from letter case. `None` if `name` is quoted, or if
/// no spelling or several spellings match.
pub fn match_ignoring_case<'a>(name: &Ident, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.quote_style.is_some() {
        return None;
    }
    let lowercase = name.value.to_lowercase();
    let mut matches = known.into_iter().filter(|known| known.to_lowercase() == lowercase);
    let first = matches.next()?;
    if matches.all(|other| other == first) { Some(first) } else { None }
}

/// The index among `columns` of the column that `name` refers to.
pub fn find_column(name: &Ident, columns: &[&str]) -> SqlResult<usize> {
    let index_of = |wanted: &str| columns.iter().position(|column| *column == wanted);
    if let Some(index) = index_of(&name.value) {
        return Ok(index);
    }
    match_ignoring_case(name, columns.iter().copied())
        .and_then(index_of)
        .ok_or_else(|| SqlError::unknown("column", name, columns.iter().copied()))
}
