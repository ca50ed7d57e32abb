//! Translates the patterns of `LIKE` and `SIMILAR TO` for the kernels that run them.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Like, lit};

use super::regex::REGEXP;
use crate::{Error, Result};

/// The pattern of `like`, which `construct` needs to be a literal.
fn literal_pattern<'a>(like: &'a Like, construct: &str) -> Result<&'a str> {
    let literal = like.pattern.as_literal().and_then(ScalarValue::try_as_str).flatten();
    literal.ok_or_else(|| Error::unsupported(format!("{construct} with a pattern that is not a literal")))
}

/// Rewrites a `LIKE … ESCAPE` to escape with the backslash, which is the only escape character that Arrow knows.
pub fn rewrite_like(mut like: Like) -> Result<Expr> {
    let Some(escape) = like.escape_char.take_if(|escape| *escape != '\\') else {
        return Ok(Expr::Like(like));
    };
    let mut chars = literal_pattern(&like, "ESCAPE")?.chars();
    let mut pattern = String::new();
    while let Some(next) = chars.next() {
        match next {
            _ if next == escape => pattern.extend(['\\', chars.next().unwrap_or(escape)]),
            '\\' => pattern.push_str(r"\\"),
            _ => pattern.push(next),
        }
    }
    *like.pattern = lit(ScalarValue::Utf8View(Some(pattern)));
    Ok(Expr::Like(like))
}

/// Rewrites a `SIMILAR TO` as a call of `REGEXP` that must match the whole string.
pub fn rewrite_similar_to(similar: Like, zone: &Arc<str>) -> Result<Expr> {
    let regex = similar_to_regex(literal_pattern(&similar, "SIMILAR TO")?, similar.escape_char);
    let is_match = REGEXP.call(vec![*similar.expr, lit(format!("(?s)^(?:{regex})$"))], zone);
    Ok(if similar.negated { !is_match } else { is_match })
}

/// Translates a `SIMILAR TO` pattern, which is a regular expression with `%` and `_` for its wildcards.
fn similar_to_regex(pattern: &str, escape: Option<char>) -> String {
    let mut regex = String::new();
    let mut open_brackets = 0;
    let mut chars = pattern.chars();
    while let Some(next) = chars.next() {
        match next {
            _ if Some(next) == escape => {
                let escaped = chars.next().unwrap_or(next);
                regex.push_str(&regex::escape(&escaped.to_string()));
            }
            '[' if let Some((class, rest)) = split_named_class(chars.as_str()) => {
                regex.extend(["[", class, "]"]);
                chars = rest.chars();
            }
            '[' => {
                open_brackets += 1;
                regex.push(next);
            }
            ']' if open_brackets > 0 => {
                open_brackets -= 1;
                regex.push(next);
            }
            '%' if open_brackets == 0 => regex.push_str(".*"),
            '_' if open_brackets == 0 => regex.push('.'),
            '.' | '^' | '$' if open_brackets == 0 => regex.extend(['\\', next]),
            '\\' => regex.push_str(r"\\"),
            _ => regex.push(next),
        }
    }
    regex
}

/// If `pattern` starts like `:DIGIT:]`, the characters of that class and the rest of the pattern.
fn split_named_class(pattern: &str) -> Option<(&'static str, &str)> {
    let (name, rest) = pattern.strip_prefix(':')?.split_once(":]")?;
    let class = match name.to_ascii_uppercase().as_str() {
        "ALPHA" => "a-zA-Z",
        "UPPER" => "A-Z",
        "LOWER" => "a-z",
        "DIGIT" => "0-9",
        "ALNUM" => "a-zA-Z0-9",
        "SPACE" => " ",
        "WHITESPACE" => r"\s",
        _ => return None,
    };
    Some((class, rest))
}
