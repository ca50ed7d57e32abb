//! The syntax of Java's date patterns: splits a pattern such as `yyyy-MM-dd'T'HH[:mm]` into fields and literals.

use std::iter::Peekable;
use std::str::Chars;

use crate::{Error, Result};

/// The pattern letters that are supported. They mean what they do in Java.
const FIELD_LETTERS: &str = "GyuYQqMLwWdDFEecaHkhKmsSAnXxZz";

/// How many times a letter may be repeated. Nine decimals of a second are nanoseconds.
const MAX_FIELD_WIDTH: usize = 9;

/// The first three letters of each name are its short name.
pub(super) const WEEKDAY_NAMES: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// Whose rules a pattern follows. Flink's functions use two Java classes, which differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternDialect {
    /// `u` is the year, and brackets hold an optional part. The whole string must match exactly.
    DateTimeFormatter,
    /// `u` is the day of the week, and brackets are literals. The pattern need only match the start of a string,
    /// numbers may have any width, and a time of day that is too large carries over to the next day.
    SimpleDateFormat,
    /// Like `DateTimeFormatter`, but names may be short or full and in any case, and fractions may have fewer digits.
    TextFile,
}

/// One element of a date pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum PatternItem {
    Literal(String),
    Field(PatternField),
    /// A part in square brackets, which a string may leave out.
    Optional(Vec<PatternItem>),
}

/// A run of one pattern letter, such as `yyyy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PatternField {
    pub letter: char,
    /// How many times the letter is repeated.
    pub width: usize,
}

impl PatternField {
    /// Whether the field is parsed as digits, rather than as a name or an offset.
    pub fn is_numeric(self) -> bool {
        !matches!(
            (self.letter, self.width),
            ('M' | 'L' | 'e' | 'c', 3..) | ('G' | 'E' | 'a' | 'X' | 'x' | 'Z' | 'z', _)
        )
    }
}

/// Splits `pattern` into its items, or says what is wrong with it.
pub(super) fn tokenize_pattern(pattern: &str, dialect: PatternDialect) -> Result<Vec<PatternItem>> {
    let invalid = |reason: &str| Error::invalid(format!("the date pattern '{pattern}' {reason}"));
    let mut items = Vec::new();
    // Inside brackets, this holds the items before them, and `items` those within.
    let mut items_before_bracket = None;
    let mut chars = pattern.chars().peekable();
    while let Some(next) = chars.next() {
        match next {
            '\'' => {
                let literal = take_quoted(&mut chars).ok_or_else(|| invalid("has an unclosed quote"))?;
                items.push(PatternItem::Literal(literal));
            }
            '[' | ']' if dialect == PatternDialect::SimpleDateFormat => {
                items.push(PatternItem::Literal(next.into()));
            }
            '[' if items_before_bracket.is_some() => return Err(invalid("has brackets within brackets")),
            '[' => items_before_bracket = Some(std::mem::take(&mut items)),
            ']' => {
                let before = items_before_bracket.take().ok_or_else(|| invalid("has a ] without a ["))?;
                let optional = std::mem::replace(&mut items, before);
                items.push(PatternItem::Optional(optional));
            }
            letter if FIELD_LETTERS.contains(letter) => {
                let mut width = 1;
                while chars.next_if_eq(&letter).is_some() {
                    width += 1;
                }
                // Four of the letter `z` are the long name of a zone.
                if width > MAX_FIELD_WIDTH || (letter == 'z' && width > 3) {
                    return Err(invalid(&format!("has too many of the letter {letter}")));
                }
                items.push(PatternItem::Field(PatternField { letter, width }));
            }
            letter if letter.is_ascii_alphabetic() => {
                return Err(invalid(&format!("has the letter {letter}, which is not supported"))
                    .help("put plain text in single quotes"));
            }
            other => items.push(PatternItem::Literal(other.into())),
        }
    }
    if items_before_bracket.is_some() {
        return Err(invalid("has a [ without a ]"));
    }
    Ok(items)
}

/// Consumes what follows an opening quote, up to the closing one. Two quotes in a row stand for one, both inside and
/// outside a quoted part.
fn take_quoted(chars: &mut Peekable<Chars>) -> Option<String> {
    if chars.next_if_eq(&'\'').is_some() {
        return Some("'".into());
    }
    let mut literal = String::new();
    loop {
        let next = chars.next()?;
        if next == '\'' && chars.next_if_eq(&'\'').is_none() {
            return Some(literal);
        }
        literal.push(next);
    }
}
