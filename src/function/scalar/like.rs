//! Translates the patterns of `LIKE` and `SIMILAR TO` for the kernels that run them.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Like, lit};

use super::regex::REGEXP;
use crate::{Error, Result};

fn pattern<'a>(like: &'a Like, keyword: &str) -> Result<&'a str> {
    let literal = like.pattern.as_literal().and_then(ScalarValue::try_as_str).flatten();
    literal.ok_or_else(|| Error::unsupported(format!("{keyword} with a pattern that is not a literal")))
}

/// Arrow knows only the backslash as an escape.
pub fn like(mut like: Like) -> Result<Expr> {
    let Some(escape) = like.escape_char.take_if(|escape| *escape != '\\') else {
        return Ok(Expr::Like(like));
    };
    let (mut rest, mut escaped) = (pattern(&like, "ESCAPE")?.chars(), String::new());
    while let Some(next) = rest.next() {
        match next {
            _ if next == escape => escaped.extend(['\\', rest.next().unwrap_or(escape)]),
            '\\' => escaped.push_str(r"\\"),
            _ => escaped.push(next),
        }
    }
    *like.pattern = lit(ScalarValue::Utf8View(Some(escaped)));
    Ok(Expr::Like(like))
}

/// For a pattern that goes on as `:DIGIT:]` after a `[`: the characters of that class, and what follows it.
fn named_class(pattern: &str) -> Option<(&'static str, &str)> {
    let (name, after) = pattern.strip_prefix(':')?.split_once(":]")?;
    let characters = match name.to_ascii_uppercase().as_str() {
        "ALPHA" => "a-zA-Z",
        "UPPER" => "A-Z",
        "LOWER" => "a-z",
        "DIGIT" => "0-9",
        "ALNUM" => "a-zA-Z0-9",
        "SPACE" => " ",
        "WHITESPACE" => r"\s",
        _ => return None,
    };
    Some((characters, after))
}

/// A regular expression for the whole text, with `%` and `_` for its wildcards.
pub fn similar_to(similar: Like, zone: &Arc<str>) -> Result<Expr> {
    let (mut rest, mut regex, mut brackets) = (pattern(&similar, "SIMILAR TO")?.chars(), String::new(), 0);
    while let Some(next) = rest.next() {
        match next {
            _ if Some(next) == similar.escape_char => {
                regex += &regex::escape(&rest.next().unwrap_or(next).to_string())
            }
            '[' if let Some((characters, after)) = named_class(rest.as_str()) => {
                regex.extend(["[", characters, "]"]);
                rest = after.chars();
            }
            '%' if brackets == 0 => regex += ".*",
            '_' if brackets == 0 => regex += ".",
            '.' | '^' | '$' if brackets == 0 => regex.extend(['\\', next]),
            '\\' => regex += r"\\",
            _ => {
                brackets += i32::from(next == '[') - i32::from(next == ']' && brackets > 0);
                regex.push(next);
            }
        }
    }
    let matches = REGEXP.call(vec![*similar.expr, lit(format!("(?s)^(?:{regex})$"))], zone);
    Ok(if similar.negated { !matches } else { matches })
}
