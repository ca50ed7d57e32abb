//! Flink's statements as syntax trees. Queries and expressions are `sqlparser`'s.

mod create;
mod dialect;
#[cfg(test)]
mod fuzz_tests;
mod statement;
mod token;

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Expr, Ident, ObjectName, Query};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

pub use dialect::{PARTITIONED, TABLE};

use super::definition::{LikeOptions, TableDefinition};
use super::expr::{is_next, is_word, take};
use super::fault::{SqlError, SqlResult};
use super::{Script, limits};
use crate::connector::InsertMode;
use crate::options::Options;
use crate::{Error, Result};

#[derive(Clone)]
pub enum FlinkStatement {
    CreateTable {
        name: Ident,
        taken: IfExists,
        definition: Box<TableDefinition>,
        from: Option<TableOrigin>,
    },
    CreateView {
        name: Ident,
        taken: IfExists,
        columns: Vec<Ident>,
        query: Box<Query>,
    },
    Drop {
        name: Ident,
        view: bool,
        if_exists: bool,
    },
    /// One `INSERT`, or those of a statement set.
    Inserts(Vec<InsertInto>),
    Query(Box<Query>),
    Set {
        key: String,
        value: String,
    },
    /// Without a key, every setting.
    Reset(Option<String>),
    Explain(Box<FlinkStatement>),
    Describe(TableName),
    Show(ShowTarget),
}

/// What `CREATE` does when its name is in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Refuse,
    Skip,
    Replace,
}

/// Where a table gets what it does not declare.
#[derive(Clone)]
pub enum TableOrigin {
    Like(Ident, LikeOptions),
    Query(Box<Query>),
}

#[derive(Clone, Copy)]
pub enum ShowTarget {
    Tables,
    Views,
    Functions,
    Settings,
}

#[derive(Clone)]
pub struct InsertInto {
    pub table: TableName,
    pub mode: InsertMode,
    /// The values of `PARTITION (…)`.
    pub fixed: Vec<(Ident, Expr)>,
    pub columns: Vec<Ident>,
    pub query: Box<Query>,
}

/// The name of a table or view, or a quoted path, and the `OPTIONS` hint after it.
#[derive(Clone)]
pub struct TableName {
    pub name: Ident,
    /// An index into [`ParsedScript::hints`]. Options may be secrets, so they stay out of the tree.
    pub hint: Option<usize>,
}

impl TableName {
    pub fn of(name: &ObjectName) -> SqlResult<Self> {
        Self::from_parts(name.0.iter().filter_map(|part| part.as_ident().cloned()).collect())
    }

    pub fn from_parts(mut parts: Vec<Ident>) -> SqlResult<Self> {
        let hint = parts.last().and_then(hint_in);
        parts.truncate(parts.len() - usize::from(hint.is_some()));
        let name = parts.pop().ok_or_else(|| Error::invalid("a table's name is missing"))?;
        match parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>()[..] {
            [] | ["default_database"] | ["default_catalog", "default_database"] => Ok(Self { name, hint }),
            _ => {
                let error = Error::unsupported("a name with a catalog or database")
                    .help("to read a file, put its path in single quotes");
                Err(SqlError::on(&parts[0], error))
            }
        }
    }

    pub fn is_path(&self) -> bool {
        self.name.quote_style == Some('\'')
    }
}

/// The hint that this part of a name stands for.
pub fn hint_in(part: &Ident) -> Option<usize> {
    part.value.parse().ok().filter(|_| part.quote_style == Some(token::HINT_QUOTE))
}

pub fn misplaced_hint() -> Error {
    Error::invalid("an OPTIONS hint goes right after the name of a table that is read or written")
}

pub struct ParsedScript {
    pub statements: Vec<(FlinkStatement, Span)>,
    pub hints: Arc<[Options]>,
    /// The names of hints that choose among Flink's ways to one answer.
    pub ignored_hints: Vec<String>,
}

pub fn parse(script: &Script) -> Result<ParsedScript> {
    let lexed = token::lex(script.text()).map_err(|fault| script.blame(fault, Span::empty()))?;
    let dialect = dialect::FlinkDialect::for_tokens(lexed.tokens.len());
    let mut parser =
        Parser::new(&dialect).with_recursion_limit(limits::NESTING).with_tokens_with_locations(lexed.tokens);
    let mut statements = Vec::new();
    loop {
        while parser.consume_token(&Token::SemiColon) {}
        if parser.peek_token_ref().token == Token::EOF {
            return Ok(ParsedScript {
                statements,
                hints: lexed.hints.into(),
                ignored_hints: lexed.ignored_hints,
            });
        }
        dialect.begin_statement();
        let start = parser.peek_token_ref().span.start;
        let parsed = statement::parse(&mut parser, script);
        let span = Span::new(start, parser.get_current_token().span.end.max(start));
        statements.push((
            parsed.map_err(|mut fault| {
                if let Some(error) = dialect.exhausted() {
                    fault = error.into();
                } else if fault.span.is_some_and(|span| lexed.hint_starts.contains(&span.start)) {
                    fault.error = misplaced_hint();
                }
                script.blame(fault, span)
            })?,
            span,
        ));
    }
}

/// Whether the script's last statement, or statement set, has been closed.
pub fn is_whole(script: &Script) -> bool {
    let tokens = match token::lex(script.text()) {
        Ok(lexed) => lexed.tokens,
        Err(_) => return script.text().trim_end().ends_with(';'),
    };
    let written: Vec<&Token> = tokens[..tokens.len() - 1].iter().map(|token| &token.token).collect();
    let in_set = written.windows(2).fold(false, |in_set, pair| match pair {
        [Token::SemiColon, next] if is_word(next, "END") => false,
        _ => in_set || (is_word(pair[0], "STATEMENT") && is_word(pair[1], "SET")),
    });
    !in_set && written.last().is_none_or(|last| **last == Token::SemiColon)
}

fn expect(parser: &mut Parser, words: &[&str]) -> SqlResult<()> {
    if take(parser, words) { Ok(()) } else { expected(parser, &words.join(" ")) }
}

fn expected<T>(parser: &Parser, what: &str) -> SqlResult<T> {
    Ok(parser.expected_ref(what, parser.peek_token_ref())?)
}

/// A string in single quotes. The error does not repeat what it found, which may be a secret.
fn string(parser: &mut Parser, what: &str) -> SqlResult<String> {
    let next = parser.next_token();
    match next.token {
        Token::SingleQuotedString(text) | Token::UnicodeStringLiteral(text) => Ok(text),
        _ => Err(SqlError::at(next.span, Error::invalid(format!("expected {what} in single quotes")))),
    }
}

/// `(item, …)`
fn list<T>(parser: &mut Parser, mut item: impl FnMut(&mut Parser) -> SqlResult<T>) -> SqlResult<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let mut items = vec![item(parser)?];
    while parser.consume_token(&Token::Comma) {
        items.push(item(parser)?);
    }
    if parser.consume_token(&Token::RParen) { Ok(items) } else { expected(parser, "a comma or )") }
}

fn names(parser: &mut Parser) -> SqlResult<Vec<Ident>> {
    list(parser, |parser| Ok(parser.parse_identifier()?))
}

/// `('key' = 'value', …)`
fn options(parser: &mut Parser) -> SqlResult<Options> {
    let mut options = Options::default();
    if !parser.consume_tokens(&[Token::LParen, Token::RParen]) {
        list(parser, |parser| {
            let span = parser.peek_token_ref().span;
            let key = string(parser, "the name of an option")?;
            parser.expect_token(&Token::Eq)?;
            let value = string(parser, "the option's value")?;
            if options.get(&key).is_some_and(|earlier| earlier != value) {
                return Err(SqlError::at(span, Error::invalid(format!("the option '{key}' is given twice"))));
            }
            options.set(key, value);
            Ok(())
        })?;
    }
    Ok(options)
}

fn mention(parser: &mut Parser) -> SqlResult<TableName> {
    TableName::of(&parser.parse_object_name(false)?)
}

/// A name in the catalog, as `CREATE` and `DROP` take it.
fn name(parser: &mut Parser) -> SqlResult<Ident> {
    match mention(parser)? {
        TableName { name, hint: Some(_) } => Err(SqlError::on(&name, misplaced_hint())),
        path if path.is_path() => {
            Err(SqlError::on(&path.name, Error::invalid("expected a name, found a string")))
        }
        TableName { name, .. } => Ok(name),
    }
}

fn query(parser: &mut Parser) -> SqlResult<Box<Query>> {
    let query = parser.parse_query()?;
    limits::check_chains(&query)?;
    Ok(query)
}

fn expression(parser: &mut Parser) -> SqlResult<Expr> {
    let expr = parser.parse_expr()?;
    limits::check_chains(&expr)?;
    Ok(expr)
}
