//! Parses the expression syntax of Flink that `sqlparser` lacks. Most of it becomes plain function calls, whose
//! clauses are string arguments.

use datafusion::sql::sqlparser::ast::{CastKind, DataType, Expr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::parse_type::parse_type;
use crate::sql::ast::{calls_one_of, cast, function_call, not, null_literal, string_literal};
use crate::sql::keywords::{consume_one_of, consume_word, consume_words, expect_one_of};

/// Parses what follows the name and the opening bracket of a construct. The span is that of the name.
type ParseRest = fn(&mut Parser, Span) -> Result<Expr, ParserError>;

/// Parses a cast, a collection constructor or a JSON function. `None` if something else comes next.
pub fn parse_prefix(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let [name, bracket] = parser.peek_tokens_ref();
    let Token::Word(word) = &name.token else { return None };
    if word.quote_style.is_some() || parser.get_current_token().token == Token::Period {
        return None;
    }
    let parse_rest: ParseRest = match (word.value.to_uppercase().as_str(), &bracket.token) {
        ("CAST", Token::LParen) => |parser, _| parse_cast(parser, CastKind::Cast),
        ("TRY_CAST", Token::LParen) => |parser, _| parse_cast(parser, CastKind::TryCast),
        ("MAP", Token::LBracket) => |parser, span| parse_collection(parser, "map_of", span),
        ("ARRAY", Token::LBracket) => |parser, span| parse_collection(parser, "array_of", span),
        ("JSON_VALUE", Token::LParen) => parse_json_value,
        ("JSON_QUERY", Token::LParen) => parse_json_query,
        ("JSON_EXISTS", Token::LParen) => parse_json_exists,
        ("JSON_OBJECT", Token::LParen) => parse_json_object,
        ("JSON_ARRAY", Token::LParen) => parse_json_array,
        _ => return None,
    };
    let span = parser.next_token().span;
    parser.advance_token();
    Some(parse_rest(parser, span))
}

/// Parses `IS [NOT] JSON [kind]` after the operand `left`. `None` if something else comes next.
pub fn parse_is_json(parser: &mut Parser, left: &Expr) -> Option<Result<Expr, ParserError>> {
    let span = parser.peek_token_ref().span;
    let negated = consume_words(parser, &["IS", "NOT", "JSON"]);
    if !negated && !consume_words(parser, &["IS", "JSON"]) {
        return None;
    }
    let kind = consume_one_of(parser, &["VALUE", "SCALAR", "ARRAY", "OBJECT"]).unwrap_or("VALUE");
    let test = function_call("is_json", span, vec![left.clone(), string_literal(kind)]);
    Some(Ok(if negated { not(test) } else { test }))
}

fn parse_cast(parser: &mut Parser, kind: CastKind) -> Result<Expr, ParserError> {
    let value = parser.parse_expr()?;
    parser.expect_keyword_is(Keyword::AS)?;
    let data_type = parse_type(parser)?;
    consume_words(parser, &["NOT", "NULL"]);
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Cast { kind, expr: Box::new(value), data_type, array: false, format: None })
}

/// Parses the elements of `ARRAY[…]` or `MAP[…]`, as a call of `constructor`.
fn parse_collection(parser: &mut Parser, constructor: &str, span: Span) -> Result<Expr, ParserError> {
    let elements = parser.parse_comma_separated(Parser::parse_expr)?;
    parser.expect_token(&Token::RBracket)?;
    Ok(function_call(constructor, span, elements))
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
fn parse_json_value(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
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
fn parse_json_query(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
    let mut arguments = parse_document_and_path(parser)?;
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
    finish_call(parser, "json_query", span, arguments)
}

/// Produces `json_exists(document, path, on error)`.
fn parse_json_exists(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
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

fn parse_json_object(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
    let mut keys_and_values = Vec::new();
    while parser.peek_token_ref().token != Token::RParen {
        consume_word(parser, "KEY");
        // A key is a literal or a name. Parsing a whole expression would consume the colon.
        keys_and_values.push(parser.parse_prefix()?);
        if !parser.consume_token(&Token::Colon) {
            expect_one_of(parser, &["VALUE"])?;
        }
        keys_and_values.push(parser.parse_expr()?);
        if !parser.consume_token(&Token::Comma) {
            break;
        }
    }
    finish_json_constructor(parser, "json_object", "NULL", span, keys_and_values)
}

fn parse_json_array(parser: &mut Parser, span: Span) -> Result<Expr, ParserError> {
    let elements = parser.parse_comma_separated0(Parser::parse_expr, Token::RParen)?;
    finish_json_constructor(parser, "json_array", "ABSENT", span, elements)
}

/// Parses the optional `… ON NULL`, and produces `name(on null, kinds, values…)`. The string `kinds` has a
/// character for each value: `J` if the value is already JSON, and `-` otherwise.
fn finish_json_constructor(
    parser: &mut Parser,
    name: &str,
    default_on_null: &str,
    span: Span,
    values: Vec<Expr>,
) -> Result<Expr, ParserError> {
    let on_null = consume_one_of(parser, &["NULL", "ABSENT"]);
    if on_null.is_some() {
        parser.expect_keywords(&[Keyword::ON, Keyword::NULL])?;
    }
    let kind_of = |value: &Expr| match value {
        Expr::Function(call) if calls_one_of(call, &["JSON_OBJECT", "JSON_ARRAY"]) => 'J',
        _ => '-',
    };
    let kinds: String = values.iter().map(kind_of).collect();
    let mut arguments = vec![string_literal(on_null.unwrap_or(default_on_null)), string_literal(kinds)];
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
