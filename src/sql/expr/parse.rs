//! Parses the expression syntax of Flink that `sqlparser` lacks: finds the construct that comes next, and parses casts
//! and collections itself.

use datafusion::sql::sqlparser::ast::{CastKind, Expr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::parse_interval::{
    parse_computed_interval, parse_difference, starts_computed_interval, starts_difference,
};
use super::parse_json::{
    parse_is_json, parse_json_array, parse_json_arrayagg, parse_json_exists, parse_json_object,
    parse_json_objectagg, parse_json_query, parse_json_value,
};
use super::parse_standard::{
    parse_between, parse_case, parse_position, parse_trim_of_spaces, starts_trim_of_spaces,
};
use super::parse_type::{parse_type, timestamp_ltz_type};
use super::types::literal_precision;
use crate::sql::ast::{cast, function_call, string_literal_at};
use crate::sql::keywords::{consume_words, is_word, peek_words};

const TIMESTAMP_LTZ_WORDS: [&str; 5] = ["TIMESTAMP", "WITH", "LOCAL", "TIME", "ZONE"];

/// Parses what follows the name and the opening bracket of a construct. The span is that of the name.
type ParseRest = fn(&mut Parser, Span) -> Result<Expr, ParserError>;

/// Parses the next operand if its syntax is Flink's own. `None` if something else comes next.
pub fn parse_prefix(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let [name, bracket] = parser.peek_tokens_ref();
    let word = match &name.token {
        Token::Word(word) => word,
        Token::LParen if starts_difference(parser) => return Some(parse_difference(parser)),
        Token::UnicodeStringLiteral(string) => {
            let string = string.clone();
            return Some(parse_unicode_string(parser, string));
        }
        _ => return None,
    };
    if word.quote_style.is_some() || parser.get_current_token().token == Token::Period {
        return None;
    }
    let parse_rest: ParseRest = match (word.value.to_uppercase().as_str(), &bracket.token) {
        ("CASE", _) => return Some(parse_case(parser)),
        ("INTERVAL", _) if starts_computed_interval(parser) => return Some(parse_computed_interval(parser)),
        ("TIMESTAMP", _) if peek_words(parser, &TIMESTAMP_LTZ_WORDS) => {
            return Some(parse_instant_literal(parser));
        }
        ("MODEL", Token::Word(_)) if let Some(function) = enclosing_model_function(parser) => {
            let place = function.span.start;
            return Some(Err(ParserError::ParserError(format!(
                "the function {function} is not supported{place}"
            ))));
        }
        ("POSITION", Token::LParen) => parse_position,
        ("TRIM", Token::LParen) if starts_trim_of_spaces(parser) => parse_trim_of_spaces,
        ("CAST", Token::LParen) => |parser, _| parse_cast(parser, CastKind::Cast),
        ("TRY_CAST", Token::LParen) => |parser, _| parse_cast(parser, CastKind::TryCast),
        ("MAP", Token::LBracket) => |parser, span| parse_collection(parser, "map_of", span),
        ("ARRAY", Token::LBracket) => |parser, span| parse_collection(parser, "array_of", span),
        ("JSON_VALUE", Token::LParen) => parse_json_value,
        ("JSON_QUERY", Token::LParen) => parse_json_query,
        ("JSON_EXISTS", Token::LParen) => parse_json_exists,
        ("JSON_OBJECT", Token::LParen) => parse_json_object,
        ("JSON_ARRAY", Token::LParen) => parse_json_array,
        ("JSON_OBJECTAGG", Token::LParen) => parse_json_objectagg,
        ("JSON_ARRAYAGG", Token::LParen) => parse_json_arrayagg,
        _ => return None,
    };
    let span = parser.next_token().span;
    parser.advance_token();
    Some(parse_rest(parser, span))
}

/// Parses `IS JSON` or `BETWEEN SYMMETRIC` after the operand `left`. `None` if something else comes next.
pub fn parse_infix(parser: &mut Parser, left: &Expr) -> Option<Result<Expr, ParserError>> {
    parse_is_json(parser, left).or_else(|| parse_between(parser, left))
}

/// Makes a plain literal of `U&'…'`, whose escapes the tokenizer has replaced.
fn parse_unicode_string(parser: &mut Parser, string: String) -> Result<Expr, ParserError> {
    let span = parser.next_token().span;
    if peek_words(parser, &["UESCAPE"]) {
        let place = parser.peek_token_ref().span.start;
        return Err(ParserError::ParserError(format!(
            "UESCAPE is not supported; escape with the backslash{place}"
        )));
    }
    Ok(string_literal_at(string, span))
}

/// Parses `TIMESTAMP WITH LOCAL TIME ZONE '…'`. Flink reads the time in UTC, whatever the session's zone.
fn parse_instant_literal(parser: &mut Parser) -> Result<Expr, ParserError> {
    consume_words(parser, &TIMESTAMP_LTZ_WORDS);
    let span = parser.peek_token_ref().span;
    let time = parser.parse_literal_string()?;
    let data_type = timestamp_ltz_type(Some(literal_precision(&time)));
    Ok(cast(string_literal_at(format!("{time}Z"), span), data_type))
}

/// The name of the call that the parser is inside, if that is one of Flink's `ML_…` functions. Only those take an
/// argument such as `MODEL m`.
fn enclosing_model_function<'p>(parser: &'p Parser) -> Option<&'p TokenWithSpan> {
    let mut depth = 0;
    for index in (1..parser.index()).rev() {
        match parser.token_at(index).token {
            Token::RParen => depth += 1,
            Token::LParen if depth > 0 => depth -= 1,
            Token::LParen => {
                let name = parser.token_at(index - 1);
                return ["ML_PREDICT", "ML_EVALUATE"]
                    .iter()
                    .any(|known| is_word(&name.token, known))
                    .then_some(name);
            }
            Token::SemiColon => break,
            _ => {}
        }
    }
    None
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
