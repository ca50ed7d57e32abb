//! Infers the narrowest type that holds every sampled value of a column.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};

use super::number::{self, DecimalSeparator};
use super::parse_options::{ParseOptions, ValueError, starts_with_iso_year};
use crate::format::schema::MAX_DECIMAL_DIGITS;
use crate::time::parse::{parse_file_datetime, parse_file_time};

/// The length of `2024-12-25`.
const ISO_DATE_LENGTH: usize = 10;
/// The length of `10:30:00`. Anything shorter, such as `1:30`, could be a score or a duration.
const MIN_TIME_LENGTH: usize = 8;

/// The type that the values seen so far suggest for a column. [`Self::merge`] widens it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InferredType {
    /// Only nulls have been seen.
    #[default]
    Unknown,
    Boolean,
    Integer,
    /// An integer that is too long for a `BIGINT`. A `DOUBLE` would lose its last digits.
    LongInteger,
    Double,
    /// A value such as `7E5`, which is a number only in a column that has other floating-point numbers.
    ExponentCode,
    Date,
    /// `has_nanos` says that microseconds are too coarse.
    Time {
        has_nanos: bool,
    },
    /// `is_instant` says that a value has an offset from UTC.
    Timestamp {
        has_nanos: bool,
        is_instant: bool,
    },
    String,
}

impl InferredType {
    /// The type of the value in a partition folder's name. It is a string unless it is a plain integer or an ISO date.
    pub fn from_partition_value(text: &str) -> Self {
        if text.parse::<i64>().is_ok_and(|value| value.to_string() == text) {
            return Self::Integer;
        }
        let text = text.as_bytes();
        let is_date = parse_file_datetime(text, None).is_ok_and(|parsed| !parsed.has_time);
        if is_date && text.len() == ISO_DATE_LENGTH && starts_with_iso_year(text) {
            Self::Date
        } else {
            Self::String
        }
    }

    /// The type of one value in a text file.
    pub(in crate::format) fn from_value(text: &[u8], options: &ParseOptions) -> Self {
        let text = text.trim_ascii();
        if number::is_null_word(text) {
            return Self::Unknown;
        }
        if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") {
            return Self::Boolean;
        }
        if let Some(temporal) = Self::from_temporal(text, options) {
            return temporal;
        }
        let separator = options.decimal_separator;
        match Self::from_number(text, separator) {
            Self::String if let Some(normalized) = number::normalize(text, separator) => {
                Self::from_number(&normalized, separator)
            }
            Self::Double if is_beyond_double(text, separator) => Self::String,
            Self::Double if number::is_exponent_code(text) => Self::ExponentCode,
            other => other,
        }
    }

    /// The type of a value that is a date, a time or a timestamp.
    fn from_temporal(text: &[u8], options: &ParseOptions) -> Option<Self> {
        match options.parse_datetime(text) {
            Ok(parsed) if parsed.has_time => Some(Self::Timestamp {
                has_nanos: parsed.nanos % 1000 != 0,
                is_instant: parsed.offset.is_some(),
            }),
            Err(ValueError::AmbiguousDate) if text.contains(&b':') => {
                Some(Self::Timestamp { has_nanos: false, is_instant: false })
            }
            Ok(_) | Err(ValueError::AmbiguousDate) => Some(Self::Date),
            Err(_) if text.len() >= MIN_TIME_LENGTH => {
                Some(Self::Time { has_nanos: parse_file_time(text)? % 1000 != 0 })
            }
            Err(_) => None,
        }
    }

    /// The type of a value that is a plainly written number, or else `String`.
    pub(in crate::format) fn from_number(text: &[u8], separator: DecimalSeparator) -> Self {
        if number::is_code(text) {
            return Self::String;
        }
        let magnitude = number::split_sign(text).magnitude;
        if !magnitude.iter().all(u8::is_ascii_digit) {
            let is_float = number::parse_float::<f64>(text, separator).is_some();
            return if is_float { Self::Double } else { Self::String };
        }
        if number::parse_integer(text, separator).is_some() {
            Self::Integer
        } else if (1..=usize::from(MAX_DECIMAL_DIGITS)).contains(&magnitude.len()) {
            Self::LongInteger
        } else {
            Self::String
        }
    }

    pub(in crate::format) fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::LongInteger | Self::Double)
    }

    /// The narrowest type that holds the values of both.
    pub fn merge(self, other: Self) -> Self {
        use InferredType::{Date, Double, ExponentCode, Integer, LongInteger, Time, Timestamp, Unknown};
        if self == other {
            return self;
        }
        match (self, other) {
            (Unknown, known) | (known, Unknown) => known,
            (Integer, LongInteger) | (LongInteger, Integer) => LongInteger,
            (Integer | LongInteger, Double) | (Double, Integer | LongInteger) => Double,
            (ExponentCode, Double) | (Double, ExponentCode) => Double,
            (ExponentCode, Integer | LongInteger) | (Integer | LongInteger, ExponentCode) => ExponentCode,
            (Time { .. }, Time { .. }) => Time { has_nanos: true },
            (Date, timestamp @ Timestamp { .. }) | (timestamp @ Timestamp { .. }, Date) => timestamp,
            (
                Timestamp { has_nanos, is_instant },
                Timestamp { has_nanos: other_has_nanos, is_instant: other_is_instant },
            ) => Timestamp {
                has_nanos: has_nanos || other_has_nanos,
                is_instant: is_instant || other_is_instant,
            },
            _ => Self::String,
        }
    }

    /// The engine's type for the column. Instants are labelled with the session's `zone`.
    pub fn data_type(self, zone: &Arc<str>) -> DataType {
        let unit = |has_nanos| if has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        match self {
            Self::Unknown | Self::ExponentCode | Self::String => DataType::Utf8View,
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::LongInteger => DataType::Decimal128(MAX_DECIMAL_DIGITS, 0),
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Time { has_nanos } => DataType::Time64(unit(has_nanos)),
            Self::Timestamp { has_nanos, is_instant: false } => DataType::Timestamp(unit(has_nanos), None),
            Self::Timestamp { has_nanos, is_instant: true } => {
                DataType::Timestamp(unit(has_nanos), Some(zone.clone()))
            }
        }
    }
}

/// Whether the exponent of a number is so far from zero that a `DOUBLE` would hold infinity or zero in its place.
fn is_beyond_double(text: &[u8], separator: DecimalSeparator) -> bool {
    let Some(exponent_start) = text.iter().position(|byte| matches!(byte, b'e' | b'E')) else { return false };
    let is_zero = !text[..exponent_start].iter().any(|byte| matches!(byte, b'1'..=b'9'));
    number::parse_float::<f64>(text, separator)
        .is_some_and(|value| value.is_infinite() || (value == 0.0 && !is_zero))
}
