//! Parses the intervals that are computed: `INTERVAL n DAY`, and the difference `(end - start) DAY`.

use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Interval, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::sql::ast::{binary, calls_one_of, function_call, parenthesized, plain_arguments, string_literal};
use crate::sql::keywords::{consume_word, expect_one_of, is_word};

/// The units of an interval qualifier, as in `DAY TO SECOND`.
const QUALIFIER_UNITS: [&str; 6] = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];

/// The units that an interval of a computed length can have besides [`QUALIFIER_UNITS`].
const OTHER_UNITS: [&str; 3] = ["QUARTER", "WEEK", "MILLISECOND"];

/// The function that `(end - start) unit` is parsed as.
const INTERVAL_BETWEEN: &str = "interval_between";

/// Joins the operator and the unit in the marker of `left + (end - start) unit`, where the unit may be only an alias.
const WITH_UNIT: &str = " WITH UNIT ";

/// Whether the `INTERVAL` that comes next has a name or an expression for its length, rather than a literal.
pub(super) fn starts_computed_interval(parser: &Parser) -> bool {
    let [_, first, second] = parser.peek_tokens_ref();
    let length = if first.token == Token::Minus { second } else { first };
    matches!(length.token, Token::Word(_) | Token::LParen)
}

/// Parses `INTERVAL length unit` as `INTERVAL '1' unit * length`.
pub(super) fn parse_computed_interval(parser: &mut Parser) -> Result<Expr, ParserError> {
    parser.advance_token();
    let is_negated = parser.consume_token(&Token::Minus);
    let mut length = if parser.peek_token_ref().token == Token::LParen {
        parenthesized(parser.parse_parenthesized(Parser::parse_expr)?)
    } else {
        parser.parse_subexpr(GenericDialect.prec_value(Precedence::MulDivModOp))?
    };
    if is_negated {
        length = Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(length) };
    }
    let unit = parser.peek_token_ref();
    let is_unit = |name: &&str| is_word(&unit.token, name) || is_word(&unit.token, &format!("{name}S"));
    if !QUALIFIER_UNITS.iter().chain(&OTHER_UNITS).any(is_unit) {
        return parser.expected_ref("the unit of the interval, from YEAR to MILLISECOND", unit);
    }
    let one_unit = Expr::Interval(Interval {
        value: Box::new(string_literal("1")),
        leading_field: Some(parser.parse_date_time_field()?),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    });
    Ok(parenthesized(binary(one_unit, BinaryOperator::Multiply, length)))
}

/// Whether the parenthesis that comes next holds one expression with a minus, and has a unit of time after it.
pub(super) fn starts_difference(parser: &Parser) -> bool {
    let mut depth = 0;
    let mut has_minus = false;
    for index in parser.index().. {
        match &parser.token_at(index).token {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen if depth == 1 => {
                let next = &parser.token_at(index + 1).token;
                return has_minus && QUALIFIER_UNITS.iter().any(|unit| is_word(next, unit));
            }
            Token::RParen | Token::RBracket => depth -= 1,
            Token::Minus if depth == 1 => has_minus = true,
            Token::Comma if depth == 1 => break,
            word if depth == 1 && (is_word(word, "SELECT") || is_word(word, "VALUES")) => break,
            Token::EOF | Token::SemiColon => break,
            _ => {}
        }
    }
    false
}

/// Parses `(end - start) unit [TO unit]`. After any other expression in parentheses, the unit is left as an alias.
pub(super) fn parse_difference(parser: &mut Parser) -> Result<Expr, ParserError> {
    let (end, start) = match parser.parse_parenthesized(Parser::parse_expr)? {
        Expr::BinaryOp { left, op: BinaryOperator::Minus, right } => (*left, *right),
        other => return Ok(parenthesized(other)),
    };
    let unit = parser.next_token();
    let after_unit = parser.index();
    parser.parse_optional_precision_scale()?;
    if consume_word(parser, "TO") {
        expect_one_of(parser, &QUALIFIER_UNITS)?;
        parser.parse_optional_precision()?;
    }
    let call = function_call(INTERVAL_BETWEEN, unit.span, vec![end, start, string_literal(unit.to_string())]);
    // A unit with a precision or a `TO` is no alias. The parentheses hide it from `take_unit_as_alias`.
    Ok(if parser.index() == after_unit { call } else { parenthesized(call) })
}

/// If `item`, which is a `SELECT` item with no alias, ends in `(end - start) unit`, returns the unit as its alias and
/// leaves a plain difference. Where that is added or subtracted, the operator becomes a marker with the unit, which
/// still counts if a time turns out to be shifted.
pub fn take_unit_as_alias(item: &mut Expr) -> Option<String> {
    match item {
        Expr::Function(call) if calls_one_of(call, &[INTERVAL_BETWEEN]) => {
            let arguments: [Expr; 3] = plain_arguments(call)?.try_into().ok()?;
            let [end, start, Expr::Value(unit)] = arguments else { return None };
            let unit = unit.into_string()?;
            *item = parenthesized(binary(end, BinaryOperator::Minus, start));
            Some(unit)
        }
        Expr::BinaryOp { op: op @ (BinaryOperator::Plus | BinaryOperator::Minus), right, .. }
            if matches!(**right, Expr::Function(_)) =>
        {
            let unit = take_unit_as_alias(right)?;
            *op = BinaryOperator::Custom(format!("{op}{WITH_UNIT}{unit}"));
            Some(unit)
        }
        Expr::BinaryOp { right: last, .. }
        | Expr::UnaryOp { expr: last, .. }
        | Expr::Between { high: last, .. }
        | Expr::IsDistinctFrom(_, last)
        | Expr::IsNotDistinctFrom(_, last) => take_unit_as_alias(last),
        _ => None,
    }
}

/// The operator and the unit of a marker that [`take_unit_as_alias`] has made. `None` for any other marker.
pub(super) fn operator_with_unit(marker: &str) -> Option<(Operator, &str)> {
    let (op, unit) = marker.split_once(WITH_UNIT)?;
    Some((if op == "+" { Operator::Plus } else { Operator::Minus }, unit))
}
