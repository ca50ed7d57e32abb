//! The `sqlparser` dialect for Flink's queries.

use std::any::TypeId;
use std::cell::{Cell, OnceCell};

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use crate::Error;
use crate::sql::ast::{function_call, name_parts};
use crate::sql::keywords::{consume_word, consume_words, peek_words};
use crate::sql::{expr, limits};

/// The argument `TABLE t` is parsed as a call of this name, with `t` or a subquery as its argument.
pub const TABLE_CALL: &str = "TABLE";
/// `input PARTITION BY (a, b)` is parsed as a call of this name, with the arguments `input, a, b`.
pub const PARTITION_BY_CALL: &str = "PARTITION BY";

/// `PARTITION BY` binds less tightly than any operator.
const PARTITION_BY_PRECEDENCE: u8 = 1;

/// The parser may start this many expressions in any script, plus [`ATTEMPTS_PER_TOKEN`] for each token.
const BASE_ATTEMPTS: usize = 50_000;
const ATTEMPTS_PER_TOKEN: usize = 8;

/// Teaches `sqlparser` Flink's syntax, and bounds the work that it does on one script.
#[derive(Debug)]
pub struct FlinkDialect {
    /// How many more expressions the parser may start. It backtracks over some expressions, which takes
    /// exponential time when a mistake is deeply nested.
    attempts_left: Cell<usize>,
    /// The operators of the current statement. The parser builds a chain of operators without recursing, so
    /// its own recursion limit does not see them.
    operator_count: Cell<usize>,
    /// The error for the first limit that was exceeded.
    exceeded_limit: OnceCell<Error>,
}

impl FlinkDialect {
    /// A dialect for parsing a script of `token_count` tokens.
    pub fn new(token_count: usize) -> Self {
        Self {
            attempts_left: Cell::new(BASE_ATTEMPTS + ATTEMPTS_PER_TOKEN * token_count),
            operator_count: Cell::new(0),
            exceeded_limit: OnceCell::new(),
        }
    }

    /// Resets the limits that apply to each statement.
    pub fn begin_statement(&self) {
        self.operator_count.set(0);
    }

    /// The error for the limit that stopped the parser, if one did.
    pub fn exceeded_limit(&self) -> Option<Error> {
        self.exceeded_limit.get().cloned()
    }

    /// Records `error`, and returns the one kind of error after which the parser does not backtrack.
    fn abort(&self, error: Error) -> Result<Expr, ParserError> {
        self.exceeded_limit.get_or_init(|| error);
        Err(ParserError::RecursionLimitExceeded)
    }
}

/// Implements each of these `Dialect` methods to return `true`.
macro_rules! enable_features {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool {
            true
        })*
    };
}

impl Dialect for FlinkDialect {
    /// Poses as the generic dialect, because the parser reads `UNNEST` and `CURRENT_TIMESTAMP` only for
    /// dialects that it knows.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_' || c == '$'
    }

    enable_features!(
        allow_extract_custom,
        supports_comment_optimizer_hint,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_match_recognize,
        supports_parens_around_table_factor,
        supports_table_versioning,
        supports_unicode_string_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(attempts_left) = self.attempts_left.get().checked_sub(1) else {
            return Some(
                self.abort(Error::invalid("there is a syntax error deep inside nested expressions")),
            );
        };
        self.attempts_left.set(attempts_left);
        let is_field_name = parser.get_current_token().token == Token::Period;
        if !is_field_name && consume_word(parser, "TABLE") {
            Some(parse_table_argument(parser))
        } else {
            expr::parse_prefix(parser)
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        if peek_words(parser, &["PARTITION", "BY"]) { Some(Ok(PARTITION_BY_PRECEDENCE)) } else { None }
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        self.operator_count.set(self.operator_count.get() + 1);
        if self.operator_count.get() > limits::MAX_OPERATORS {
            let error = limits::exceeded("the number of operators in a statement", limits::MAX_OPERATORS);
            return Some(self.abort(error));
        }
        let parsed = if consume_words(parser, &["PARTITION", "BY"]) {
            parse_partition_by(parser, left)
        } else {
            expr::parse_infix(parser, left)
                .or_else(|| expr::parse_in_list_with_subquery(parser, left))
                .or_else(|| parse_is_distinct_from(parser, left, precedence))?
        };
        // Each of these operators copies its left side, so a chain of them is stopped as soon as it is too long.
        if let Err(error) = limits::check_expression_depth(left) {
            return Some(self.abort(error));
        }
        Some(parsed)
    }
}

/// Parses `IS [NOT] DISTINCT FROM right`, if it comes next. The parser's own rule would take everything
/// after `FROM`, including any `AND`, for the right side.
fn parse_is_distinct_from(
    parser: &mut Parser,
    left: &Expr,
    precedence: u8,
) -> Option<Result<Expr, ParserError>> {
    let negated = consume_words(parser, &["IS", "NOT", "DISTINCT", "FROM"]);
    if !negated && !consume_words(parser, &["IS", "DISTINCT", "FROM"]) {
        return None;
    }
    let comparison = if negated { Expr::IsNotDistinctFrom } else { Expr::IsDistinctFrom };
    Some(parser.parse_subexpr(precedence).map(|right| comparison(Box::new(left.clone()), Box::new(right))))
}

/// Parses the name or subquery after the word `TABLE`, as a [`TABLE_CALL`].
fn parse_table_argument(parser: &mut Parser) -> Result<Expr, ParserError> {
    let table = if parser.peek_token_ref().token == Token::LParen {
        parser.parse_prefix()?
    } else {
        Expr::CompoundIdentifier(name_parts(&parser.parse_object_name(false)?))
    };
    Ok(function_call(TABLE_CALL, Span::empty(), vec![table]))
}

/// Parses the keys after `input PARTITION BY`, as a [`PARTITION_BY_CALL`].
fn parse_partition_by(parser: &mut Parser, input: &Expr) -> Result<Expr, ParserError> {
    let parse_key = |parser: &mut Parser| parser.parse_identifier().map(Expr::Identifier);
    let mut arguments = vec![input.clone()];
    if parser.peek_token_ref().token == Token::LParen {
        arguments.extend(parser.parse_parenthesized(|parser| parser.parse_comma_separated(parse_key))?);
    } else {
        arguments.push(parse_key(parser)?);
    }
    Ok(function_call(PARTITION_BY_CALL, Span::empty(), arguments))
}
