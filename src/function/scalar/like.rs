//! Translates the patterns of `LIKE` and `SIMILAR TO` for the kernels that run them.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Like, lit};

use super::regex::REGEXP;
use crate::Result;
use crate::function::call::KernelCall;
use crate::function::definition::{STRING, ScalarDefinition, define};
use crate::function::param::Param::Str;

/// Translates a pattern, in which the character that is the second argument escapes.
type PatternTranslation = fn(&str, Option<char>) -> String;

// These translate a pattern that is computed for each row. Their second argument is the escape character, or empty.
static LIKE_PATTERN: ScalarDefinition =
    define("like_pattern", &[Str, Str], STRING, |call| translate_patterns(call, with_backslash_escapes))
        .internal("LIKE");
static SIMILAR_PATTERN: ScalarDefinition =
    define("similar_pattern", &[Str, Str], STRING, |call| translate_patterns(call, similar_to_regex))
        .internal("SIMILAR TO");

fn translate_patterns(call: &KernelCall, translate: PatternTranslation) -> Result<ArrayRef> {
    let patterns = call.string_arg(0);
    let escape = call.constant_string(1)?.chars().next();
    call.build_strings(|row, out| {
        *out = translate(patterns.get(row)?, escape);
        Some(())
    })
}

/// The pattern of `like`, if it is a literal.
fn literal_pattern(like: &Like) -> Option<&str> {
    like.pattern.as_literal()?.try_as_str()?
}

/// Rewrites a `LIKE … ESCAPE` to escape with the backslash, which is the only escape character that Arrow knows.
pub fn rewrite_like(mut like: Like, zone: &Arc<str>) -> Expr {
    let Some(escape) = like.escape_char.take_if(|escape| *escape != '\\') else { return Expr::Like(like) };
    *like.pattern = match literal_pattern(&like) {
        Some(pattern) => lit(ScalarValue::Utf8View(Some(with_backslash_escapes(pattern, Some(escape))))),
        None => LIKE_PATTERN.call(vec![*like.pattern.clone(), lit(escape.to_string())], zone),
    };
    Expr::Like(like)
}

fn with_backslash_escapes(pattern: &str, escape: Option<char>) -> String {
    let mut translated = String::new();
    let mut chars = pattern.chars();
    while let Some(next) = chars.next() {
        match next {
            _ if Some(next) == escape => translated.extend(['\\', chars.next().unwrap_or(next)]),
            '\\' => translated.push_str(r"\\"),
            _ => translated.push(next),
        }
    }
    translated
}

/// Rewrites a `SIMILAR TO` as a call of `REGEXP` that must match the whole string.
pub fn rewrite_similar_to(similar: Like, zone: &Arc<str>) -> Expr {
    let regex = match literal_pattern(&similar) {
        Some(pattern) => lit(similar_to_regex(pattern, similar.escape_char)),
        None => {
            SIMILAR_PATTERN.call(vec![*similar.pattern, lit(String::from_iter(similar.escape_char))], zone)
        }
    };
    let is_match = REGEXP.call(vec![*similar.expr, regex], zone);
    if similar.negated { !is_match } else { is_match }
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
    format!("(?s)^(?:{regex})$")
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
