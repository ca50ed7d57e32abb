//! What `sqlparser` must be told to read Flink's queries.

use std::any::TypeId;
use std::cell::{Cell, OnceCell};

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::{is_next, take};
use crate::Error;
use crate::sql::{expr, limits};

/// The argument `TABLE t` is parsed as a call of this name, with `t` or a subquery as its argument.
pub const TABLE: &str = "TABLE";
/// `input PARTITION BY (a, b)` is parsed as a call of this name, with the arguments `input, a, b`.
pub const PARTITIONED: &str = "PARTITION BY";

#[derive(Debug)]
pub struct FlinkDialect {
    /// The parser tries some expressions in two ways, which for a nested mistake takes exponential time.
    attempts_left: Cell<usize>,
    /// The parser builds a chain of operators without recursing, so its own limit does not see it.
    operators: Cell<usize>,
    exceeded: OnceCell<Error>,
}

impl FlinkDialect {
    pub fn for_tokens(tokens: usize) -> Self {
        Self {
            attempts_left: Cell::new(50_000 + 8 * tokens),
            operators: Cell::new(0),
            exceeded: OnceCell::new(),
        }
    }

    pub fn begin_statement(&self) {
        self.operators.set(0);
    }

    /// The limit that stopped the parser, if one did.
    pub fn exhausted(&self) -> Option<Error> {
        self.exceeded.get().cloned()
    }

    /// The parser gives up only on this error. After any other it may try another way.
    fn give_up(&self, error: Error) -> Option<Result<Expr, ParserError>> {
        self.exceeded.get_or_init(|| error);
        Some(Err(ParserError::RecursionLimitExceeded))
    }
}

macro_rules! supported {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool {
            true
        })*
    };
}

impl Dialect for FlinkDialect {
    /// The parser reads `UNNEST` and `CURRENT_TIMESTAMP` only for dialects that it knows.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_' || c == '$'
    }

    supported!(
        allow_extract_custom,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_parens_around_table_factor,
        supports_table_versioning,
        supports_unicode_string_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(left) = self.attempts_left.get().checked_sub(1) else {
            return self.give_up(Error::invalid("there is a syntax error deep inside nested expressions"));
        };
        self.attempts_left.set(left);
        let is_field = parser.get_current_token().token == Token::Period;
        if !is_field && take(parser, &[TABLE]) {
            Some(table_argument(parser))
        } else {
            expr::parse_prefix(parser)
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        is_next(parser, &["PARTITION", "BY"]).then_some(Ok(1))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        self.operators.set(self.operators.get() + 1);
        if self.operators.get() > limits::OPERATORS {
            return self
                .give_up(limits::exceeded("the number of operators in a statement", limits::OPERATORS));
        }
        let parsed = if take(parser, &["PARTITION", "BY"]) {
            partitioned(parser, left)
        } else {
            (expr::parse_infix(parser, left, precedence)).or_else(|| is_distinct(parser, left, precedence))?
        };
        // Each of these copies its left side, so a chain of them is cut short as soon as it is too long.
        limits::check_chains(left).map_or_else(|error| self.give_up(error), |()| Some(parsed))
    }
}

/// The parser's own reading takes everything after `FROM`, with any `AND`, for the right side.
fn is_distinct(parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
    let negated = take(parser, &["IS", "NOT", "DISTINCT", "FROM"]);
    if !negated && !take(parser, &["IS", "DISTINCT", "FROM"]) {
        return None;
    }
    let comparison = if negated { Expr::IsNotDistinctFrom } else { Expr::IsDistinctFrom };
    Some(parser.parse_subexpr(precedence).map(|right| comparison(Box::new(left.clone()), Box::new(right))))
}

fn table_argument(parser: &mut Parser) -> Result<Expr, ParserError> {
    let table = match parser.peek_token_ref().token {
        Token::LParen => parser.parse_prefix()?,
        _ => table_name(parser)?,
    };
    Ok(expr::call(TABLE, Span::empty(), vec![table]))
}

fn table_name(parser: &mut Parser) -> Result<Expr, ParserError> {
    let name = parser.parse_object_name(false)?;
    Ok(Expr::CompoundIdentifier(name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()))
}

fn partitioned(parser: &mut Parser, input: &Expr) -> Result<Expr, ParserError> {
    let key = |parser: &mut Parser| parser.parse_identifier().map(Expr::Identifier);
    let keys = match parser.peek_token_ref().token {
        Token::LParen => parser.parse_parenthesized(|parser| parser.parse_comma_separated(key))?,
        _ => vec![key(parser)?],
    };
    Ok(expr::call(PARTITIONED, Span::empty(), [input.clone()].into_iter().chain(keys).collect()))
}
