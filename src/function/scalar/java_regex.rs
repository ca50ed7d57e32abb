//! Runs Java's regular expressions on the `regex` crate: translates the syntax that differs, and finds and splits
//! as Java does.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::{Match, Regex, RegexBuilder};

use crate::{Error, Result};

/// The cache is cleared when it holds this many expressions.
const MAX_CACHED: usize = 64;

/// The names that Java accepts in `\p{…}` for the POSIX classes, which hold only ASCII.
const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl",
    "XDigit", "Space",
];

thread_local! {
    /// Compiled expressions by their patterns. Each thread has its own, because a regex is fastest on the one thread
    /// that first used it.
    static CACHE: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
}

/// Compiles a pattern in Java's syntax, or takes it from this thread's cache.
pub fn compile_regex(pattern: &str) -> Result<Rc<Regex>> {
    CACHE.with_borrow_mut(|cache| {
        if let Some(regex) = cache.get(pattern) {
            return Ok(regex.clone());
        }
        // In Java a dot matches no carriage return either.
        let regex = RegexBuilder::new(&translate_pattern(pattern)).crlf(true).build().map_err(|error| {
            let error = error.to_string();
            let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::failed(format!("cannot use the regular expression '{pattern}': {reason}"))
        })?;
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        let regex = Rc::new(regex);
        cache.insert(pattern.into(), regex.clone());
        Ok(regex)
    })
}

/// Translates a pattern from Java's syntax to the `regex` crate's.
fn translate_pattern(pattern: &str) -> String {
    let mut out = String::new();
    let mut rest = pattern;
    while let Some((plain, escaped)) = rest.split_once('\\') {
        push_unescaped(plain, &mut out);
        rest = translate_escape(escaped, &mut out);
    }
    push_unescaped(rest, &mut out);
    out
}

/// Appends a part of a pattern that has no backslash. In Java, `[:alpha:]` is no named class.
fn push_unescaped(plain: &str, out: &mut String) {
    out.push_str(&plain.replace("[:", r"[\:"));
}

/// Translates the escape at the start of `escaped`, which follows a backslash, and returns the rest of the pattern.
///
/// In Java the short classes such as `\d` hold only ASCII, `\h` and `\v` are classes of white space, `\Q…\E` quotes,
/// and `\<` is a plain character.
fn translate_escape<'a>(escaped: &'a str, out: &mut String) -> &'a str {
    let mut chars = escaped.chars();
    let Some(letter) = chars.next() else {
        out.push('\\');
        return "";
    };
    let mut rest = chars.as_str();
    let negation = if letter.is_uppercase() { "^" } else { "" };
    match letter {
        'd' | 'D' => out.extend(["[[:", negation, "digit:]]"]),
        'w' | 'W' => out.extend(["[[:", negation, "word:]]"]),
        's' | 'S' => out.extend(["[[:", negation, "space:]]"]),
        'h' | 'H' => out.extend(["[", negation, r"\t\p{Zs}]"]),
        'v' | 'V' => out.extend(["[", negation, r"\n-\r\x85\x{2028}\x{2029}]"]),
        'p' | 'P' if let Some((name, after)) = split_posix_class(rest) => {
            out.extend(["[[:", negation, &name.to_lowercase(), ":]]"]);
            rest = after;
        }
        'Q' => {
            let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
            out.push_str(&regex::escape(quoted));
            rest = after;
        }
        _ if matches!(letter, '<' | '>') || !letter.is_ascii() => out.push(letter),
        _ => out.extend(['\\', letter]),
    }
    rest
}

/// If `pattern` starts like `{Alpha}`, the name of that POSIX class and the rest of the pattern.
fn split_posix_class(pattern: &str) -> Option<(&str, &str)> {
    pattern.strip_prefix('{')?.split_once('}').filter(|(name, _)| POSIX_CLASSES.contains(name))
}

/// Every match, as Java finds them: an empty match may come right after another match.
pub fn find_all<'t>(regex: &Regex, text: &'t str) -> impl Iterator<Item = Match<'t>> {
    std::iter::successors(regex.find(text), move |last| {
        let skipped = if last.is_empty() { text[last.end()..].chars().next()?.len_utf8() } else { 0 };
        regex.find_at(text, last.end() + skipped)
    })
}

/// Splits as Java does: with no empty parts at the end, and none before an empty match at the start.
pub fn split_like_java<'t>(separator: &Regex, text: &'t str) -> Vec<&'t str> {
    let mut parts = separator.split(text);
    let starts_with_empty_match = separator.find(text).is_some_and(|first| first.end() == 0);
    if starts_with_empty_match {
        parts.next();
    }
    let mut parts: Vec<_> = parts.collect();
    while parts.last() == Some(&"") {
        parts.pop();
    }
    parts
}
