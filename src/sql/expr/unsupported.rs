//! Refuses, by name, the expressions and functions that the parser reads and sakia does not compute.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value};

use crate::{Error, Result};

/// Functions that Flink or DataFusion has, each with what to do instead. A name that ends in `_` is a prefix.
const MISSING_FUNCTIONS: &[(&[&str], &str)] = &[
    (
        &["PARSE_JSON", "TRY_PARSE_JSON"],
        "there is no VARIANT type; read the text with JSON_VALUE and JSON_QUERY",
    ),
    (&["BITMAP_"], "there is no BITMAP type; use COUNT(DISTINCT …), or arrays and their functions"),
    (&["ML_", "VECTOR_SEARCH"], "there are no models; call one from a function of your own"),
    (
        &["SOURCE_WATERMARK"],
        "no connector has watermarks of its own; write one such as ts - INTERVAL '5' SECOND",
    ),
    (&["GROUP_ID"], "it only tells equal grouping sets apart; write each set once, and use GROUPING_ID"),
];

/// Fails if there is no function `name` although Flink has one.
pub fn check_missing_function(name: &str) -> Result<()> {
    let name = name.to_uppercase();
    let is_match = |missing: &&str| name == *missing || (missing.ends_with('_') && name.starts_with(missing));
    match MISSING_FUNCTIONS.iter().find(|(names, _)| names.iter().any(is_match)) {
        Some((_, remedy)) => Err(Error::unsupported(format!("the function {name}")).help(*remedy).near(name)),
        None => Ok(()),
    }
}

/// Fails if the top of `expr` is syntax of another dialect, for which DataFusion's error would show its syntax tree.
pub(super) fn check_syntax(expr: &Expr) -> Result<()> {
    let keywords = |keywords: &str| Error::unsupported(keywords).near(keywords);
    let operator = |symbol: String| Error::unsupported(format!("the operator {symbol}")).near(symbol);
    Err(match expr {
        Expr::UnaryOp { op: UnaryOperator::Plus | UnaryOperator::Minus | UnaryOperator::Not, .. } => {
            return Ok(());
        }
        Expr::UnaryOp { op, .. } => operator(op.to_string()),
        Expr::BinaryOp { op: op @ BinaryOperator::PGOverlap, .. } => operator(op.to_string()),
        Expr::BinaryOp { op: BinaryOperator::Overlaps, .. } => {
            Error::invalid("OVERLAPS compares two periods")
                .near("OVERLAPS")
                .help("write each as (start, end) or (start, interval)")
        }
        Expr::RLike { regexp, .. } => {
            operator(if *regexp { "REGEXP" } else { "RLIKE" }.into()).help("write REGEXP(string, pattern)")
        }
        Expr::AtTimeZone { .. } => {
            keywords("AT TIME ZONE").help("use CONVERT_TZ, or set 'table.local-time-zone'")
        }
        Expr::IsNormalized { .. } => Error::unsupported("IS NORMALIZED").near("NORMALIZED"),
        Expr::MemberOf(_) => keywords("MEMBER OF").help("use ARRAY_CONTAINS"),
        Expr::Convert { .. } => keywords("CONVERT").help("use CAST, or ENCODE and DECODE"),
        Expr::Value(literal) => match &literal.value {
            Value::Number(..)
            | Value::SingleQuotedString(_)
            | Value::DoubleQuotedString(_)
            | Value::EscapedStringLiteral(_)
            | Value::HexStringLiteral(_)
            | Value::Boolean(_)
            | Value::Null => return Ok(()),
            Value::Placeholder(name) => {
                Error::unsupported("a parameter").near(name).help("write ${NAME} and pass --var NAME=VALUE")
            }
            _ => Error::unsupported("a string with this prefix").help("write '…', U&'…' or X'…'"),
        },
        _ => return Ok(()),
    })
}
