//! A compiled Java date pattern, which formats and parses times.

use chrono::NaiveDateTime;

use super::format::format_items;
use super::parse::parse_items;
use super::syntax::{PatternDialect, PatternItem, tokenize_pattern};
use crate::Result;
use crate::time::parse::OffsetDateTime;
use crate::time::{NANOS_PER_DAY, NANOS_PER_SECOND, SECONDS_PER_HOUR};

/// A date pattern such as `yyyy-MM-dd HH:mm:ss`, checked and split into its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatePattern {
    items: Vec<PatternItem>,
    dialect: PatternDialect,
}

impl DatePattern {
    /// Compiles a pattern for the timestamps of a text file.
    pub fn new(pattern: &str) -> Result<Self> {
        Self::in_dialect(pattern, PatternDialect::TextFile)
    }

    pub(in crate::function) fn in_dialect(pattern: &str, dialect: PatternDialect) -> Result<Self> {
        Ok(Self { items: tokenize_pattern(pattern, dialect)?, dialect })
    }

    /// Parses the date and time as they are written, ignoring any offset. Fields that the pattern lacks are those of
    /// 1970-01-01 00:00.
    pub fn parse(&self, text: &str) -> Option<NaiveDateTime> {
        Some(self.parse_offset_datetime(text)?.local)
    }

    /// Like [`Self::parse`], but also returns the offset if `text` has one.
    pub fn parse_offset_datetime(&self, text: &str) -> Option<OffsetDateTime> {
        parse_items(&self.items, self.dialect, text)
    }

    /// Appends a local time whose offset is `offset` seconds east of UTC.
    pub fn format(&self, time: NaiveDateTime, offset: i32, out: &mut String) {
        format_items(&self.items, self.dialect, time, offset, out);
    }

    /// The length of the pattern's finest field, and at most a day. All times within one such period are formatted
    /// the same.
    pub(in crate::function) fn resolution_nanos(&self) -> i64 {
        finest_field_nanos(&self.items)
    }
}

fn finest_field_nanos(items: &[PatternItem]) -> i64 {
    let item_nanos = |item: &PatternItem| match item {
        PatternItem::Literal(_) => NANOS_PER_DAY,
        PatternItem::Optional(items) => finest_field_nanos(items),
        PatternItem::Field(field) => match field.letter {
            'S' => 10_i64.pow(9 - field.width as u32),
            'n' => 1,
            'A' => 1_000_000,
            's' => NANOS_PER_SECOND,
            'm' => 60 * NANOS_PER_SECOND,
            'H' | 'k' | 'h' | 'K' | 'a' => SECONDS_PER_HOUR * NANOS_PER_SECOND,
            _ => NANOS_PER_DAY,
        },
    };
    items.iter().map(item_nanos).min().unwrap_or(NANOS_PER_DAY)
}

#[cfg(test)]
mod tests {
    use chrono::NaiveDate;

    use super::*;

    #[test]
    fn a_pattern_parses_what_it_formats() {
        let time = NaiveDate::from_ymd_opt(2024, 3, 5).unwrap().and_hms_milli_opt(17, 8, 9, 45).unwrap();
        for (pattern, expected) in [
            ("yyyyMMddHHmmssSSS", "20240305170809045"),
            ("EEE, d MMMM yy 'o''clock' h:m:s.SSSSSS a", "Tue, 5 March 24 o'clock 5:8:9.045000 PM"),
            ("yyyy-DDD'T'HH:mm:ss[.SSS]XXX", "2024-065T17:08:09.045-01:30"),
        ] {
            let pattern = DatePattern::new(pattern).unwrap();
            let mut text = String::new();
            pattern.format(time, -5_400, &mut text);
            assert_eq!(text, expected);
            assert_eq!(pattern.parse(&text), Some(time));
        }
    }

    #[test]
    fn mismatched_strings_and_malformed_patterns_are_refused() {
        let pattern = DatePattern::new("dd/MM/yyyy").unwrap();
        for text in ["30/02/2024", "5/3/2024", "05/03/2024 ", "é", ""] {
            assert_eq!(pattern.parse(text), None, "{text}");
        }
        for pattern in ["yyyy-MM-ddTHH", "'open", "[a", "SSSSSSSSSS"] {
            assert!(DatePattern::new(pattern).is_err(), "{pattern}");
        }
    }
}
