//! How the values of one column are written as text, and the reasons for which a value can be refused.

use std::sync::Arc;

use super::number::DecimalSeparator;
use crate::Result;
use crate::function::pattern::DatePattern;
use crate::time::parse::{DateOrder, DateTimeError, FileDateTime, parse_file_datetime};
use crate::time::{TimeZone, ZoneSyntax};

/// Why a value could not be added to its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueError {
    /// The text is not a value of the column's type.
    Invalid,
    /// A date such as `03/04/2024`, where nothing has shown whether the day or the month comes first.
    AmbiguousDate,
    /// A string that is not UTF-8.
    NotUtf8,
    /// A string with bytes that its file's encoding, which is not UTF-8, does not have.
    NotInEncoding,
    /// A value that the column's inferred type would alter, such as `02134` in a `BIGINT`.
    AlteredByInferredType,
}

impl From<DateTimeError> for ValueError {
    fn from(error: DateTimeError) -> Self {
        match error {
            DateTimeError::Malformed => Self::Invalid,
            DateTimeError::AmbiguousOrder => Self::AmbiguousDate,
        }
    }
}

/// How the values of one column are parsed.
#[derive(Clone)]
pub struct ParseOptions {
    pub decimal_separator: DecimalSeparator,
    /// The order of day and month in dates such as `03/04/2024`, once a sample has shown it.
    pub date_order: Option<DateOrder>,
    /// The pattern for dates and timestamps that an option sets.
    pub date_pattern: Option<Arc<DatePattern>>,
    /// The session's time zone.
    pub zone: TimeZone,
    /// Whether the text was converted to UTF-8, which left U+FFFD in place of any byte that did not fit its encoding.
    pub is_transcoded: bool,
    /// Whether the column's type was inferred from a sample. A declared type may round a value, and an inferred one
    /// may not.
    pub is_inferred: bool,
}

impl ParseOptions {
    /// The options for a declared column in UTF-8, with decimal points and no date pattern.
    pub fn standard(zone: &str) -> Result<Self> {
        Ok(Self {
            decimal_separator: DecimalSeparator::Point,
            date_order: None,
            date_pattern: None,
            zone: TimeZone::parse(zone, ZoneSyntax::Arrow)?,
            is_transcoded: false,
            is_inferred: false,
        })
    }

    /// Takes the order of day and month from a sampled value. Returns whether that settles it, either because the
    /// value can be read in only one order or because the column has its year first.
    pub fn learn_date_order(&mut self, text: &[u8]) -> bool {
        let Ok(parsed) = parse_file_datetime(text, None) else { return false };
        self.date_order = parsed.implied_order;
        parsed.implied_order.is_some() || starts_with_iso_year(text)
    }

    /// Parses a date with an optional time of day and offset.
    #[inline]
    pub fn parse_datetime(&self, text: &[u8]) -> Result<FileDateTime, ValueError> {
        let Some(pattern) = &self.date_pattern else {
            return Ok(parse_file_datetime(text, self.date_order)?);
        };
        match str::from_utf8(text).ok().and_then(|text| pattern.parse(text)) {
            Some(parsed) => Ok(parsed.into()),
            // One pattern serves all the columns of a table, so some of them may keep to ISO 8601.
            None if starts_with_iso_year(text) => Ok(parse_file_datetime(text, None)?),
            None => Err(ValueError::Invalid),
        }
    }
}

/// Whether a date has a hyphen after four characters, as `2024-12-25` has.
#[inline]
pub fn starts_with_iso_year(text: &[u8]) -> bool {
    text.get(4) == Some(&b'-')
}
