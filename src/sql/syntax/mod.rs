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

use super::definition::{Definition, Like};
use super::expr::{is_next, is_word, take};
use super::fault::{Checked, Fault};
use super::{Script, limits};
use crate::connector::Insert;
use crate::options::Options;
use crate::{Error, Result};

#[derive(Clone)]
pub enum Statement {
    CreateTable {
        name: Ident,
        taken: IfTaken,
        definition: Box<Definition>,
        from: Option<Origin>,
    },
    CreateView {
        name: Ident,
        taken: IfTaken,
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
    Explain(Box<Statement>),
    Describe(Mention),
    Show(Listing),
}

/// What `CREATE` does when its name is in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfTaken {
    Refuse,
    Skip,
    Replace,
}

/// Where a table gets what it does not declare.
#[derive(Clone)]
pub enum Origin {
    Like(Ident, Like),
    Query(Box<Query>),
}

#[derive(Clone, Copy)]
pub enum Listing {
    Tables,
    Views,
    Functions,
    Settings,
}

#[derive(Clone)]
pub struct InsertInto {
    pub table: Mention,
    pub mode: Insert,
    /// The values of `PARTITION (…)`.
    pub fixed: Vec<(Ident, Expr)>,
    pub columns: Vec<Ident>,
    pub query: Box<Query>,
}

/// The name of a table or view, or a quoted path, and the `OPTIONS` hint after it.
#[derive(Clone)]
pub struct Mention {
    pub name: Ident,
    /// An index into [`Parsed::hints`]. Options may be secrets, so they stay out of the tree.
    pub hint: Option<usize>,
}

impl Mention {
    pub fn of(name: &ObjectName) -> Checked<Self> {
        Self::from_parts(name.0.iter().filter_map(|part| part.as_ident().cloned()).collect())
    }

    pub fn from_parts(mut parts: Vec<Ident>) -> Checked<Self> {
        let hint = parts.last().and_then(hint_in);
        parts.truncate(parts.len() - usize::from(hint.is_some()));
        let name = parts.pop().ok_or_else(|| Error::invalid("a table's name is missing"))?;
        match parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>()[..] {
            [] | ["default_database"] | ["default_catalog", "default_database"] => Ok(Self { name, hint }),
            _ => {
                let error = Error::unsupported("a name with a catalog or database")
                    .help("to read a file, put its path in single quotes");
                Err(Fault::on(&parts[0], error))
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

pub struct Parsed {
    pub statements: Vec<(Statement, Span)>,
    pub hints: Arc<[Options]>,
    /// The names of hints that choose among Flink's ways to one answer.
    pub ignored_hints: Vec<String>,
}

pub fn parse(script: &Script) -> Result<Parsed> {
    let lexed = token::lex(script.text()).map_err(|fault| script.blame(fault, Span::empty()))?;
    let dialect = dialect::Flink::for_tokens(lexed.tokens.len());
    let mut parser =
        Parser::new(&dialect).with_recursion_limit(limits::NESTING).with_tokens_with_locations(lexed.tokens);
    let mut statements = Vec::new();
    loop {
        while parser.consume_token(&Token::SemiColon) {}
        if parser.peek_token_ref().token == Token::EOF {
            return Ok(Parsed { statements, hints: lexed.hints.into(), ignored_hints: lexed.ignored_hints });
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

fn expect(parser: &mut Parser, words: &[&str]) -> Checked<()> {
    if take(parser, words) { Ok(()) } else { expected(parser, &words.join(" ")) }
}

fn expected<T>(parser: &Parser, what: &str) -> Checked<T> {
    Ok(parser.expected_ref(what, parser.peek_token_ref())?)
}

/// A string in single quotes. The error does not repeat what it found, which may be a secret.
fn string(parser: &mut Parser, what: &str) -> Checked<String> {
    let next = parser.next_token();
    match next.token {
        Token::SingleQuotedString(text) | Token::UnicodeStringLiteral(text) => Ok(text),
        _ => Err(Fault::at(next.span, Error::invalid(format!("expected {what} in single quotes")))),
    }
}

/// `(item, …)`
fn list<T>(parser: &mut Parser, mut item: impl FnMut(&mut Parser) -> Checked<T>) -> Checked<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let mut items = vec![item(parser)?];
    while parser.consume_token(&Token::Comma) {
        items.push(item(parser)?);
    }
    if parser.consume_token(&Token::RParen) { Ok(items) } else { expected(parser, "a comma or )") }
}

fn names(parser: &mut Parser) -> Checked<Vec<Ident>> {
    list(parser, |parser| Ok(parser.parse_identifier()?))
}

/// `('key' = 'value', …)`
fn options(parser: &mut Parser) -> Checked<Options> {
    let mut options = Options::default();
    if !parser.consume_tokens(&[Token::LParen, Token::RParen]) {
        list(parser, |parser| {
            let span = parser.peek_token_ref().span;
            let key = string(parser, "the name of an option")?;
            parser.expect_token(&Token::Eq)?;
            let value = string(parser, "the option's value")?;
            if options.get(&key).is_some_and(|earlier| earlier != value) {
                return Err(Fault::at(span, Error::invalid(format!("the option '{key}' is given twice"))));
            }
            options.set(key, value);
            Ok(())
        })?;
    }
    Ok(options)
}

fn mention(parser: &mut Parser) -> Checked<Mention> {
    Mention::of(&parser.parse_object_name(false)?)
}

/// A name in the catalog, as `CREATE` and `DROP` take it.
fn name(parser: &mut Parser) -> Checked<Ident> {
    match mention(parser)? {
        Mention { name, hint: Some(_) } => Err(Fault::on(&name, misplaced_hint())),
        path if path.is_path() => {
            Err(Fault::on(&path.name, Error::invalid("expected a name, found a string")))
        }
        Mention { name, .. } => Ok(name),
    }
}

fn query(parser: &mut Parser) -> Checked<Box<Query>> {
    let query = parser.parse_query()?;
    limits::check_chains(&query)?;
    Ok(query)
}

fn expression(parser: &mut Parser) -> Checked<Expr> {
    let expr = parser.parse_expr()?;
    limits::check_chains(&expr)?;
    Ok(expr)
}
