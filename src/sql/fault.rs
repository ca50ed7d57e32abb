//! An error on its way to a place in the script, and the libraries' errors in the words of this crate.

use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Span};

use super::limits;
use crate::Error;
use crate::error::closest_match;
use crate::function::types::sql_name;
use crate::options::unknown_name;

pub type SqlResult<T> = Result<T, SqlError>;

#[derive(Debug)]
pub struct SqlError {
    pub error: Error,
    pub span: Option<Span>,
    /// The statement is not wrong, but needs the columns of files that an earlier one has yet to write.
    pub waits: bool,
}

impl SqlError {
    /// A span that the parser did not fill in is as good as none.
    pub fn at(span: Span, error: Error) -> Self {
        Self { error, span: Some(span).filter(|span| span.start.line > 0), waits: false }
    }

    pub fn on(name: &Ident, error: Error) -> Self {
        Self::at(name.span, error.near(&name.value))
    }

    pub fn unknown<'a>(what: &str, name: &Ident, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::on(name, unknown_name(what, &name.value, known))
    }

    /// Refuses the construct that starts with `keywords`.
    pub fn unsupported(keywords: &str) -> Self {
        Error::unsupported(keywords).near(keywords).into()
    }
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        Self { error: misfit(error.message()).unwrap_or(error), span: None, waits: false }
    }
}

impl From<ParserError> for SqlError {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return limits::exceeded("the depth of nesting", limits::NESTING).into();
        };
        // The parser gives a place only as the end of its message.
        let placed = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let (message, start) = placed.unwrap_or((&text, Location::empty()));
        let message = match message.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
            // A string may be a secret.
            Some((wanted, found)) if found.ends_with('\'') => format!("expected {wanted}, found a string"),
            Some((wanted, ";" | "EOF")) => format!("expected {wanted}, found the end of the statement"),
            Some((wanted, found)) => format!("expected {wanted}, found {found}"),
            None => message.replacen("Expected", "expected", 1),
        };
        Self::at(Span::new(start, start), Error::invalid(message))
    }
}

impl From<DataFusionError> for SqlError {
    fn from(error: DataFusionError) -> Self {
        use DataFusionError as E;
        match error {
            E::Diagnostic(diagnostic, inner) => {
                let mut fault = Self::from(*inner);
                let place = |at: datafusion::common::Location| Location::new(at.line, at.column);
                let span = diagnostic.span.map(|span| Span::new(place(span.start), place(span.end)));
                fault.span = fault.span.or(span.filter(|span| span.start.line > 0));
                fault
            }
            E::Context(_, inner) => (*inner).into(),
            E::Collection(mut all) if !all.is_empty() => all.swap_remove(0).into(),
            E::SQL(inner, _) => (*inner).into(),
            E::SchemaError(inner, _) => about_columns(*inner).into(),
            E::Plan(message) | E::NotImplemented(message) => reworded(&message).into(),
            other => Error::from(other).into(),
        }
    }
}

fn about_columns(error: SchemaError) -> Error {
    match error {
        SchemaError::FieldNotFound { field, valid_fields } => unknown_column(&field, &valid_fields),
        SchemaError::AmbiguousReference { field } => {
            Error::invalid(format!("the column '{}' is ambiguous", field.name))
                .help("put the name or alias of its table before it")
                .near(field.name)
        }
        SchemaError::DuplicateQualifiedField { qualifier, .. } => {
            Error::invalid(format!("two tables in FROM are both called '{qualifier}'"))
                .help("give each an alias of its own")
                .near(qualifier.table())
        }
        SchemaError::DuplicateUnqualifiedField { name } => {
            Error::invalid(format!("there are two columns called '{name}'")).near(name)
        }
    }
}

pub fn unknown_column(column: &Column, known: &[Column]) -> Error {
    const LISTED: usize = 12;
    let error = Error::invalid(format!("unknown column '{}'", column.flat_name())).near(&column.name);
    let mut names: Vec<String> = Vec::new();
    for known in known.iter().filter(|known| !known.name.starts_with('$')) {
        let name = if column.relation.is_some() { known.flat_name() } else { known.name.clone() };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    match closest_match(&column.flat_name(), names.iter().map(String::as_str)) {
        Some(name) => error.help(format!("did you mean '{name}'?")),
        None if names.is_empty() => error,
        None if names.len() > LISTED => {
            error.help(format!("the columns are {}, …", names[..LISTED].join(", ")))
        }
        None => error.help(format!("the columns are {}", names.join(", "))),
    }
}

/// DataFusion's word on a call with the wrong types, which may have passed through other layers.
fn misfit(message: &str) -> Option<Error> {
    let (_, call) = message.split_once("No function matches the given name and argument types '")?;
    let (name, types) = call.split_once(")'.")?.0.split_once('(')?;
    let message = format!("{} does not take the arguments ({})", name.to_uppercase(), in_sql_terms(types));
    Some(Error::invalid(message).near(name))
}

fn reworded(message: &str) -> Error {
    let function = (message.strip_prefix("Invalid function '"))
        .and_then(|rest| rest.strip_suffix("'?")?.split_once("'.\nDid you mean '"));
    if let Some((name, offer)) = function {
        return unknown_name("function", &name.to_uppercase(), [offer.to_uppercase().as_str()]);
    }
    // The rest of such a message is a dump of the syntax tree.
    if let Some(node) = message.strip_prefix("Unsupported ast node in sqltorel: ") {
        let kind = node.split(|c: char| !c.is_alphanumeric()).next().unwrap_or(node).to_uppercase();
        return Error::unsupported(format!("the expression {kind}")).near(kind);
    }
    if message.starts_with("Nested identifiers are not yet supported for OuterReferenceColumn") {
        return Error::unsupported("in a subquery, a field of an outer query's ROW")
            .help("make the field a column of the outer query's FROM");
    }
    let ungrouped = (message.split_once("While expanding wildcard, column \""))
        .and_then(|(_, rest)| rest.split_once('"'))
        .filter(|_| message.contains("must be in GROUP BY"));
    if let Some((column, _)) = ungrouped {
        let name = column.rsplit('.').next().unwrap_or(column);
        return Error::invalid(format!("the column '{name}' is neither in GROUP BY nor in an aggregate"))
            .near(name);
    }
    Error::invalid(in_sql_terms(message))
}

/// A message with SQL's names for the Arrow types that it mentions.
fn in_sql_terms(message: &str) -> String {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let translated = message.split_inclusive(|c| !is_name(c)).map(|piece| {
        let word = piece.trim_end_matches(|c| !is_name(c));
        match word.parse() {
            Ok(data_type) => format!("{}{}", sql_name(&data_type), &piece[word.len()..]),
            Err(_) => piece.to_owned(),
        }
    });
    translated.collect()
}
