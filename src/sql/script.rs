//! The text of a script: its variables filled in, and errors pointed back into what the user wrote.

use std::collections::BTreeMap;
use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::{Location, Span};
use unicode_width::UnicodeWidthStr;

use super::fault::SqlError;
use super::{limits, secret};
use crate::error::closest_match;
use crate::{Error, ErrorKind, Result};

/// These stand for `/*+` and `*/`, so that a hint is read as tokens and a string in it may hold `*/`.
pub const HINT_START: char = '\u{1}';
pub const HINT_END: char = '\u{2}';

const OPEN_COMMENT: &str = "this comment is never closed";

/// Statements as text.
pub struct Script {
    name: String,
    written: String,
    /// What is parsed: variables are filled in and comments are spaces.
    text: String,
    /// Where each variable is in `text` and in `written`. Between them the two agree byte for byte.
    fills: Vec<(Range<usize>, Range<usize>)>,
    ends_in_quotes: bool,
}

impl Script {
    /// `name` is what errors call it. `${NAME}` takes its value from `variables`, and `$${NAME}` is
    /// the text `${NAME}`.
    pub fn new(name: &str, text: &str, variables: &BTreeMap<String, String>) -> Result<Self> {
        let too_large = || limits::exceeded("the size of the script in bytes", limits::SCRIPT_BYTES).at(name);
        if text.len() > limits::SCRIPT_BYTES {
            return Err(too_large());
        }
        let written = text.strip_prefix('\u{feff}').unwrap_or(text);
        let mut script = Self {
            name: name.to_owned(),
            written: written.to_owned(),
            text: String::new(),
            fills: Vec::new(),
            ends_in_quotes: false,
        };
        let (mut at, mut quote, mut in_hint) = (0, None, false);
        while let Some(next) = written[at..].chars().next() {
            let rest = &written[at..];
            at += if let Some(name) = rest.strip_prefix('$').and_then(variable) {
                script.fill(&rest[1..name.len() + 4], at..at + name.len() + 4)
            } else if let Some(name) = variable(rest) {
                let place = at..at + name.len() + 3;
                let value = (variables.get(name))
                    .ok_or_else(|| unfilled(name, variables).at(script.excerpt(place.clone())))?;
                match quote {
                    Some(quote) => script.fill(&value.replace(quote, &format!("{quote}{quote}")), place),
                    None => script.fill(value, place),
                }
            } else if quote.is_none() && !in_hint && rest.starts_with("/*+") {
                in_hint = true;
                script.text.extend([HINT_START, ' ', ' ']);
                3
            } else if quote.is_none() && in_hint && rest.starts_with("*/") {
                in_hint = false;
                script.text.extend([HINT_END, ' ']);
                2
            } else if quote.is_none() && (rest.starts_with("--") || rest.starts_with("/*")) {
                let comment = comment(rest)
                    .ok_or_else(|| Error::invalid(OPEN_COMMENT).at(script.excerpt(at..at + 2)))?;
                script.text.extend(comment.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
                comment.len()
            } else {
                match quote {
                    None if matches!(next, '\'' | '"' | '`') => quote = Some(next),
                    Some(open) if open == next => quote = None,
                    _ => {}
                }
                script.text.push(next);
                next.len_utf8()
            };
            if script.text.len() > limits::SCRIPT_BYTES {
                return Err(too_large());
            }
        }
        Ok(Self { ends_in_quotes: quote.is_some(), ..script })
    }

    /// One statement of another script, as [`Self::between`] gave it.
    pub(super) fn of_statement(text: &str) -> Self {
        let (name, text) = ("the driver's statement".to_owned(), text.to_owned());
        Self { name, written: text.clone(), text, fills: Vec::new(), ends_in_quotes: false }
    }

    /// Whether one who has typed `text` has come to the end of a statement. It may still be wrong.
    pub fn is_whole(text: &str, variables: &BTreeMap<String, String>) -> bool {
        match Self::new("", text, variables) {
            Ok(script) => !script.ends_in_quotes && super::syntax::is_whole(&script),
            Err(error) => error.message() != OPEN_COMMENT && text.trim_end().ends_with(';'),
        }
    }

    fn fill(&mut self, value: &str, place: Range<usize>) -> usize {
        self.fills.push((self.text.len()..self.text.len() + value.len(), place.clone()));
        self.text.push_str(value);
        place.len()
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn between(&self, span: Span) -> &str {
        self.text.get(self.range(span)).unwrap_or_default()
    }

    /// Places a fault by its span, else by its word, else at the start of its statement.
    pub(super) fn blame(&self, fault: SqlError, statement: Span) -> Error {
        let statement = self.range(statement);
        let by_word = || {
            let word = fault.error.near_word()?;
            // A table's options and a view's query are at fault in the statement that declared them.
            self.mentions(word, statement.clone()).next().or(self.mentions(word, 0..statement.start).last())
        };
        let place = (fault.span.map(|span| self.range(span)))
            .or_else(by_word)
            .unwrap_or(statement.start..statement.start);
        let place = self.as_written(place.start)..self.as_written(place.end);
        fault.error.with_kind(ErrorKind::Invalid).at(self.excerpt(place))
    }

    /// Where a statement starts, as `file:line`.
    pub(super) fn line_of(&self, statement: Span) -> String {
        let before = &self.written.as_bytes()[..self.as_written(self.offset(statement.start))];
        format!("{}:{}", self.name, before.iter().filter(|byte| **byte == b'\n').count() + 1)
    }

    fn mentions(&self, word: &str, within: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let text = self.text.as_bytes();
        let is_name = move |at: Option<usize>| {
            at.and_then(|at| text.get(at)).is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
        };
        within.map(|at| at..at + word.len()).filter(move |place| {
            !place.is_empty()
                && text.get(place.clone()).is_some_and(|there| there.eq_ignore_ascii_case(word.as_bytes()))
                && !is_name(place.start.checked_sub(1))
                && !is_name(Some(place.end))
        })
    }

    fn range(&self, span: Span) -> Range<usize> {
        self.offset(span.start)..self.offset(span.end)
    }

    fn offset(&self, location: Location) -> usize {
        let lines = self.text.split_inclusive('\n').take(location.line.saturating_sub(1) as usize);
        let line: usize = lines.map(str::len).sum();
        let before = self.text[line..].chars().take(location.column.saturating_sub(1) as usize);
        line + before.map(char::len_utf8).sum::<usize>()
    }

    fn as_written(&self, offset: usize) -> usize {
        match self.fills.iter().rfind(|(filled, _)| filled.start <= offset) {
            Some((filled, written)) if offset < filled.end => written.start,
            Some((filled, written)) => written.end + (offset - filled.end),
            None => offset,
        }
    }

    /// `file:line:column`, then the line with carets under `place`.
    fn excerpt(&self, place: Range<usize>) -> String {
        const AROUND: usize = 100;
        let shown = secret::masked(&self.written);
        let (before, after) = shown.split_at(shown.floor_char_boundary(place.start));
        let line = (before.matches('\n').count() + 1).to_string();
        let head = before.rsplit('\n').next().unwrap_or_default();
        let tail = after.lines().next().unwrap_or_default();
        let column = head.chars().count() + 1;

        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let cut = column.saturating_sub(AROUND + 1);
        let head: String =
            (cut > 0).then_some('…').into_iter().chain(head.chars().skip(cut)).map(printable).collect();
        let more = tail.chars().nth(AROUND).map(|_| '…');
        let tail: String = tail.chars().take(AROUND).chain(more).map(printable).collect();
        let carets = "^".repeat(tail[..tail.floor_char_boundary(place.len())].width().max(1));
        let (margin, indent) = (" ".repeat(line.len()), " ".repeat(head.width()));
        format!(
            "{}:{line}:{column}\n {margin} |\n {line} | {head}{tail}\n {margin} | {indent}{carets}",
            self.name
        )
    }
}

/// The name in the `${NAME}` that `text` starts with.
fn variable(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("${")?;
    let (name, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c))?);
    (after.starts_with('}') && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_'))
        .then_some(name)
}

fn comment(text: &str) -> Option<&str> {
    let end = match text.strip_prefix("/*") {
        Some(rest) => rest.find("*/")? + 4,
        None => text.find(['\n', '\r']).unwrap_or(text.len()),
    };
    Some(&text[..end])
}

fn unfilled(name: &str, variables: &BTreeMap<String, String>) -> Error {
    let error = Error::invalid(format!("the variable {name} has no value"));
    match closest_match(name, variables.keys().map(String::as_str)) {
        Some(given) => error.help(format!("pass --var {name}=VALUE, or did you mean {given}?")),
        None => error.help(format!("pass --var {name}=VALUE")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(text: &str) -> Result<Script> {
        Script::new("job.sql", text, &BTreeMap::from([("V".to_owned(), "a'b`\nc".to_owned())]))
    }

    #[test]
    fn a_value_stays_inside_its_quotes() {
        assert_eq!(
            script("'${V}' `${V}` '$${V}' -- ${W}").unwrap().text(),
            "'a''b`\nc' `a'b``\nc` '${V}'        "
        );
    }

    #[test]
    fn a_place_is_counted_in_the_script_as_written() {
        let script = script("/* é */ SELECT '${V}', nope").unwrap();
        let whole = Span::new(Location::new(1, 1), Location::new(3, 1));
        let error = script.blame(Error::failed("no").near("NOPE").into(), whole);
        assert_eq!(error.kind(), ErrorKind::Invalid);
        let caret = format!("{}^^^^", " ".repeat(23));
        assert_eq!(
            error.place().unwrap(),
            format!("job.sql:1:24\n   |\n 1 | /* é */ SELECT '${{V}}', nope\n   | {caret}")
        );
    }
}
