//! Runs Java's regular expressions: translates the syntax that differs, and finds and splits as Java does.
//!
//! The `regex` crate runs a pattern in linear time. Only what it cannot do, such as look-around and back-references,
//! goes to `fancy-regex`, which backtracks.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use fancy_regex::Expr;
use regex::{CaptureLocations, Regex, RegexBuilder};

use crate::{Error, Result};

/// The cache is cleared when it holds this many expressions.
const MAX_CACHED: usize = 64;

/// How often one search may backtrack before it fails the job.
const MAX_BACKTRACKS: usize = 10_000_000;

/// The names that Java accepts in `\p{…}` for the POSIX classes, which hold only ASCII.
const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl",
    "XDigit", "Space",
];

thread_local! {
    /// Compiled expressions by their patterns. Each thread has its own, because a regex is fastest on the one thread
    /// that first used it.
    static CACHE: RefCell<HashMap<String, Rc<JavaRegex>>> = RefCell::default();
}

/// Compiles a pattern in Java's syntax, or takes it from this thread's cache.
pub fn compile_regex(pattern: &str) -> Result<Rc<JavaRegex>> {
    CACHE.with_borrow_mut(|cache| {
        if let Some(regex) = cache.get(pattern) {
            return Ok(regex.clone());
        }
        let engine = RegexEngine::new(&translate_pattern(pattern)).map_err(|reason| {
            Error::failed(format!("cannot use the regular expression '{pattern}': {reason}"))
        })?;
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        let regex = Rc::new(JavaRegex { pattern: pattern.into(), engine, has_given_up: Cell::new(false) });
        cache.insert(pattern.into(), regex.clone());
        Ok(regex)
    })
}

/// A compiled pattern. A search that backtracks too often finds nothing, which [`Self::check_searches`] then reports.
pub struct JavaRegex {
    pattern: String,
    engine: RegexEngine,
    has_given_up: Cell<bool>,
}

enum RegexEngine {
    /// With the space for its capture groups, which is kept from row to row.
    Linear(Regex, RefCell<CaptureLocations>),
    Backtracking(fancy_regex::Regex),
}

impl RegexEngine {
    /// Compiles a translated pattern, or says what is wrong with it.
    fn new(pattern: &str) -> Result<Self, String> {
        let needs_backtracking = Expr::parse_tree(pattern).is_ok_and(|tree| needs_backtracking(&tree.expr));
        if needs_backtracking {
            return match fancy_regex::RegexBuilder::new(pattern).backtrack_limit(MAX_BACKTRACKS).build() {
                Ok(regex) => Ok(Self::Backtracking(regex)),
                Err(fancy_regex::Error::CompileError(fancy_regex::CompileError::LookBehindNotConst)) => {
                    Err("a look-behind must have a fixed length".into())
                }
                Err(error) => Err(last_reason(&error.to_string())),
            };
        }
        // In Java a dot matches no carriage return either.
        let regex =
            RegexBuilder::new(pattern).crlf(true).build().map_err(|error| last_reason(&error.to_string()))?;
        let locations = RefCell::new(regex.capture_locations());
        Ok(Self::Linear(regex, locations))
    }
}

/// The reason at the end of a regex library's error, without the drawing of the pattern above it.
fn last_reason(error: &str) -> String {
    error.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
}

/// Whether a pattern has look-around, a back-reference, an atomic group or a possessive quantifier. The `regex` crate
/// would take the last for two quantifiers.
fn needs_backtracking(pattern: &Expr) -> bool {
    match pattern {
        Expr::LookAround(..) | Expr::Backref(_) | Expr::AtomicGroup(_) => true,
        Expr::Concat(parts) | Expr::Alt(parts) => parts.iter().any(needs_backtracking),
        Expr::Group(child) | Expr::Repeat { child, .. } => needs_backtracking(child),
        _ => false,
    }
}

impl JavaRegex {
    pub fn is_empty(&self) -> bool {
        self.pattern.is_empty()
    }

    /// Whether no search can give up.
    pub fn is_linear(&self) -> bool {
        matches!(self.engine, RegexEngine::Linear(..))
    }

    /// The number of groups, with the whole match as group 0.
    pub fn group_count(&self) -> usize {
        match &self.engine {
            RegexEngine::Linear(regex, _) => regex.captures_len(),
            RegexEngine::Backtracking(regex) => regex.captures_len(),
        }
    }

    pub fn is_match(&self, text: &str) -> bool {
        match &self.engine {
            RegexEngine::Linear(regex, _) => regex.is_match(text),
            RegexEngine::Backtracking(_) => self.find_group(text, 0, 0).is_some(),
        }
    }

    /// The bytes of `group` in the first match from the byte `start` on.
    pub fn find_group(&self, text: &str, start: usize, group: usize) -> Option<Range<usize>> {
        match &self.engine {
            RegexEngine::Linear(regex, _) if group == 0 => Some(regex.find_at(text, start)?.range()),
            RegexEngine::Linear(regex, locations) => {
                let mut locations = locations.borrow_mut();
                regex.captures_read_at(&mut locations, text, start)?;
                let (group_start, group_end) = locations.get(group)?;
                Some(group_start..group_end)
            }
            RegexEngine::Backtracking(_) if self.has_given_up.get() => None,
            RegexEngine::Backtracking(regex) => {
                let captures = regex.captures_from_pos(text, start);
                self.has_given_up.set(captures.is_err());
                Some(captures.ok()??.get(group)?.range())
            }
        }
    }

    /// Every match, as Java finds them: an empty match may come right after another match.
    pub fn find_all(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        std::iter::successors(self.find_group(text, 0, 0), move |last| {
            let skipped = if last.is_empty() { text[last.end..].chars().next()?.len_utf8() } else { 0 };
            self.find_group(text, last.end + skipped, 0)
        })
    }

    /// The matches at which Java splits `text`, which are all but an empty one at the start.
    fn separators(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.find_all(text).filter(|found| found.end > 0)
    }

    /// Splits as Java does, with no empty parts at the end.
    pub fn split<'t>(&self, text: &'t str) -> Vec<&'t str> {
        let mut parts = Vec::new();
        let mut part_start = 0;
        for separator in self.separators(text) {
            parts.push(&text[part_start..separator.start]);
            part_start = separator.end;
        }
        parts.push(&text[part_start..]);
        while parts.last() == Some(&"") {
            parts.pop();
        }
        parts
    }

    /// What comes before and after the first separator.
    pub fn split_once<'t>(&self, text: &'t str) -> Option<(&'t str, &'t str)> {
        let separator = self.separators(text).next()?;
        Some((&text[..separator.start], &text[separator.end..]))
    }

    /// Fails if a search has given up since the last call.
    pub fn check_searches(&self) -> Result<()> {
        if !self.has_given_up.take() {
            return Ok(());
        }
        Err(Error::failed(format!("the regular expression '{}' backtracks too often", self.pattern))
            .help("avoid nested repetition, or write it without look-around and back-references"))
    }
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
        'R' => out.push_str(r"(?:\r\n|[\n-\r\x85\x{2028}\x{2029}])"),
        'Z' => out.push_str(r"(?=(?:\r\n|[\n\r\x85\x{2028}\x{2029}])?\z)"),
        'e' => out.push_str(r"\x1B"),
        '0' if let Some((code, after)) = split_octal_code(rest) => {
            out.push_str(&format!(r"\x{code:02X}"));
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

/// The byte that the one to three octal digits at the start of `pattern` spell, and the rest of the pattern.
fn split_octal_code(pattern: &str) -> Option<(u8, &str)> {
    (1..=3).rev().find_map(|length| {
        let (digits, rest) = pattern.split_at_checked(length)?;
        Some((u8::from_str_radix(digits, 8).ok()?, rest))
    })
}
