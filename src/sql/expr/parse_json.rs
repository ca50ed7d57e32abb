//! Parses the JSON functions that have clauses of their own. Each becomes a plain call, whose clauses are string
//! arguments.

use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, DataType, Expr, WindowType};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::parse_type::parse_type;
use crate::sql::ast::{calls_one_of, cast, function_call, not, null_literal, string_literal};
use crate::sql::keywords::{consume_one_of, consume_word, consume_words, expect_one_of, peek_words};

/// Parses `IS [NOT] JSON [kind]` after the operand `left`. `None` if something else comes next.
pub(super) fn parse_is_json(parser: &mut Parser, left: &Expr) -> Option<Result<Expr, ParserError>> {
    let span = parser.peek_token_ref().span;
    let negated = consume_words(parser, &["IS", "NOT", "JSON"]);
    if !negated && !consume_words(parser, &["IS", "JSON"]) {
        return None;
    }
    let kind = consume_one_of(parser, &["VALUE", "SCALAR", "ARRAY", "OBJECT"]).unwrap_or("VALUE");
    let test = function_call("is_json", span, vec![left.clone(), string_literal(kind)]);
    Some(Ok(if negated { not(test) } else { test }))
}

/// The `… ON EMPTY` and `… ON ERROR` clauses of a JSON function.
struct JsonBehaviors<T> {
    on_empty: T,
    on_error: T,
}

impl<T> JsonBehaviors<T> {
    /// Parses the `ON EMPTY` or `ON ERROR` that follows `behavior`, and stores `behavior` for that case.
    fn parse_case(&mut self, parser: &mut Parser, behavior: T) -> Result<(), ParserError> {
        parser.expect_keyword_is(Keyword::ON)?;
        match expect_one_of(parser, &["EMPTY", "ERROR"])? {
            "EMPTY" => self.on_empty = behavior,
            _ => self.on_error = behavior,
        }
        Ok(())
    }
}

/// `NULL`, `ERROR` or `DEFAULT value` in a clause of `JSON_VALUE`.
struct JsonValueBehavior {
    keyword: &'static str,
    default: Expr,
}

/// Produces `json_value(document, path, on empty, its default, on error, its default)`. The defaults
/// carry the type of the result.
pub(super) fn parse_json_value(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
    let mut arguments = parse_document_and_path(parser)?;
    let result_type =
        if consume_word(parser, "RETURNING") { parse_type(parser)? } else { DataType::String(None) };
    let return_null = || JsonValueBehavior { keyword: "NULL", default: null_literal() };
    let mut behaviors = JsonBehaviors { on_empty: return_null(), on_error: return_null() };
    while let Some(keyword) = consume_one_of(parser, &["NULL", "ERROR", "DEFAULT"]) {
        let default = if keyword == "DEFAULT" { parser.parse_expr()? } else { null_literal() };
        behaviors.parse_case(parser, JsonValueBehavior { keyword, default })?;
    }
    for behavior in [behaviors.on_empty, behaviors.on_error] {
        arguments.push(string_literal(behavior.keyword));
        arguments.push(cast(behavior.default, result_type.clone()));
    }
    finish_call(parser, "json_value", span, arguments)
}

/// Produces `json_query(document, path, wrapper, on empty, on error)`.
pub(super) fn parse_json_query(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
    let mut arguments = parse_document_and_path(parser)?;
    let returns_array = consume_word(parser, "RETURNING") && parse_returns_array(parser)?;
    let mut wrapper = "WITHOUT";
    if let Some(keyword) = consume_one_of(parser, &["WITH", "WITHOUT"]) {
        if keyword == "WITH" {
            wrapper = consume_one_of(parser, &["CONDITIONAL", "UNCONDITIONAL"]).unwrap_or("UNCONDITIONAL");
        }
        consume_word(parser, "ARRAY");
        expect_one_of(parser, &["WRAPPER"])?;
    }
    let mut behaviors = JsonBehaviors { on_empty: "NULL", on_error: "NULL" };
    while let Some(mut behavior) = consume_one_of(parser, &["NULL", "ERROR", "EMPTY"]) {
        if behavior == "EMPTY" {
            behavior = expect_one_of(parser, &["ARRAY", "OBJECT"])?;
        }
        behaviors.parse_case(parser, behavior)?;
    }
    arguments.extend([wrapper, behaviors.on_empty, behaviors.on_error].map(string_literal));
    let query = finish_call(parser, "json_query", span, arguments)?;
    Ok(if returns_array { function_call("json_elements", span, vec![query]) } else { query })
}

/// Parses the type that `JSON_QUERY` returns, and says whether it is an array of strings rather than a string.
fn parse_returns_array(parser: &mut Parser) -> Result<bool, ParserError> {
    let start = parser.peek_token();
    let is_string = |data_type: &DataType| matches!(data_type, DataType::String(_) | DataType::Varchar(_));
    match parse_type(parser)? {
        DataType::Array(ArrayElemTypeDef::AngleBracket(element)) if is_string(&element) => Ok(true),
        other if is_string(&other) => Ok(false),
        _ => parser.expected("STRING or ARRAY<STRING>", start),
    }
}

/// Produces `json_exists(document, path, on error)`.
pub(super) fn parse_json_exists(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
    let mut arguments = parse_document_and_path(parser)?;
    let on_error = consume_one_of(parser, &["TRUE", "FALSE", "UNKNOWN", "ERROR"]);
    if on_error.is_some() {
        parser.expect_keyword_is(Keyword::ON)?;
        expect_one_of(parser, &["ERROR"])?;
    }
    arguments.push(string_literal(on_error.unwrap_or("FALSE")));
    finish_call(parser, "json_exists", span, arguments)
}

fn parse_document_and_path(parser: &mut Parser) -> Result<Vec<Expr>, ParserError> {
    let document = parser.parse_expr()?;
    parser.expect_token(&Token::Comma)?;
    Ok(vec![document, parser.parse_expr()?])
}

pub(super) fn parse_json_object(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
    let mut keys_and_values = Vec::new();
    let starts_on_null =
        |parser: &Parser| peek_words(parser, &["NULL", "ON"]) || peek_words(parser, &["ABSENT", "ON"]);
    while parser.peek_token_ref().token != Token::RParen && !starts_on_null(parser) {
        keys_and_values.extend(parse_key_and_value(parser)?);
        if !parser.consume_token(&Token::Comma) {
            break;
        }
    }
    finish_json_constructor(parser, "json_object", "NULL", span, keys_and_values)
}

/// Parses `[KEY] key VALUE value` or `key : value`.
fn parse_key_and_value(parser: &mut Parser) -> Result<[Expr; 2], ParserError> {
    consume_word(parser, "KEY");
    // To the parser a colon is an operator. Only `+`, `||` and others that bind more tightly can be part of a key.
    let key = parser.parse_subexpr(GenericDialect.prec_value(Precedence::Colon))?;
    if !parser.consume_token(&Token::Colon) {
        expect_one_of(parser, &["VALUE"])?;
    }
    Ok([key, parser.parse_expr()?])
}

/// Produces `json_object_of(on null, ARRAY_AGG(ROW(key, JSON text)))`.
pub(super) fn parse_json_objectagg(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
    let [key, value] = parse_key_and_value(parser)?;
    let member = function_call("row", span, vec![key, as_json_text(value, span)]);
    finish_json_aggregate(parser, "json_object_of", "NULL", span, member)
}

/// Produces `json_array_of(on null, ARRAY_AGG(JSON text))`.
pub(super) fn parse_json_arrayagg(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
    let element = as_json_text(parser.parse_expr()?, span);
    finish_json_aggregate(parser, "json_array_of", "ABSENT", span, element)
}

/// Parses the optional `… ON NULL`, the closing parenthesis, and any `FILTER` and `OVER`. It produces
/// `name(on null, ARRAY_AGG(collected))`, in which the aggregate has those clauses.
fn finish_json_aggregate(
    parser: &mut Parser,
    name: &str,
    default_on_null: &'static str,
    span: Span,
    collected: Expr,
) -> Result<Expr, ParserError> {
    let on_null = parse_on_null(parser, default_on_null)?;
    let mut aggregate = finish_call(parser, "array_agg", span, vec![collected])?;
    if let Expr::Function(call) = &mut aggregate {
        if consume_word(parser, "FILTER") {
            parser.expect_token(&Token::LParen)?;
            parser.expect_keyword_is(Keyword::WHERE)?;
            call.filter = Some(Box::new(parser.parse_expr()?));
            parser.expect_token(&Token::RParen)?;
        }
        if consume_word(parser, "OVER") {
            call.over = Some(if parser.consume_token(&Token::LParen) {
                WindowType::WindowSpec(parser.parse_window_spec()?)
            } else {
                WindowType::NamedWindow(parser.parse_identifier()?)
            });
        }
    }
    Ok(function_call(name, span, vec![on_null, aggregate]))
}

/// Whether `value` is JSON text that an enclosing JSON function takes as it is, rather than as a string.
fn is_json_text(value: &Expr) -> bool {
    const JSON_FUNCTIONS: [&str; 5] =
        ["JSON", "JSON_OBJECT", "JSON_ARRAY", "JSON_OBJECT_OF", "JSON_ARRAY_OF"];
    matches!(value, Expr::Function(call) if calls_one_of(call, &JSON_FUNCTIONS))
}

fn as_json_text(value: Expr, span: Span) -> Expr {
    if is_json_text(&value) { value } else { function_call("json_string", span, vec![value]) }
}

/// Parses an optional `NULL ON NULL` or `ABSENT ON NULL`, and returns its first word as a string literal.
fn parse_on_null(parser: &mut Parser, default: &'static str) -> Result<Expr, ParserError> {
    let on_null = consume_one_of(parser, &["NULL", "ABSENT"]);
    if on_null.is_some() {
        parser.expect_keywords(&[Keyword::ON, Keyword::NULL])?;
    }
    Ok(string_literal(on_null.unwrap_or(default)))
}

pub(super) fn parse_json_array(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
    let elements = parser.parse_comma_separated0(Parser::parse_expr, Token::RParen)?;
    finish_json_constructor(parser, "json_array", "ABSENT", span, elements)
}

/// Parses the optional `… ON NULL`, and produces `name(on null, kinds, values…)`. The string `kinds` has a
/// character for each value: `J` if the value is already JSON, and `-` otherwise.
fn finish_json_constructor(
    parser: &mut Parser,
    name: &str,
    default_on_null: &'static str,
    span: Span,
    values: Vec<Expr>,
) -> Result<Expr, ParserError> {
    let kinds: String = values.iter().map(|value| if is_json_text(value) { 'J' } else { '-' }).collect();
    let mut arguments = vec![parse_on_null(parser, default_on_null)?, string_literal(kinds)];
    arguments.extend(values);
    finish_call(parser, name, span, arguments)
}

/// Consumes the closing parenthesis, and builds the call.
fn finish_call(
    parser: &mut Parser,
    name: &str,
    span: Span,
    arguments: Vec<Expr>,
) -> Result<Expr, ParserError> {
    parser.expect_token(&Token::RParen)?;
    Ok(function_call(name, span, arguments))
}
