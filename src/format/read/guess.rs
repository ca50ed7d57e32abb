//! Finds the narrowest type that holds every text seen of a column.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, TimeUnit};

use super::column::{Column, Misfit, Spelling};
use super::datetime::{self, Zone};
use super::number::{self, Separator};
use crate::function::types::sql_name;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InferredType {
    #[default]
    Unknown,
    Boolean,
    Integer,
    /// Too long for a `BIGINT`. A `DOUBLE` would lose its last digits.
    LongInteger,
    Double,
    /// Such as `7E5`, which is a number only in a column that has other floating-point numbers.
    ExponentCode,
    Date,
    Time {
        nanos: bool,
    },
    Timestamp {
        nanos: bool,
        instant: bool,
    },
    Text,
}

impl InferredType {
    /// For the name of a partition folder, which stays text unless it is a plain integer or date.
    pub fn from_partition_value(text: &str) -> Self {
        match datetime::stamp(text.as_bytes(), None) {
            _ if text.parse::<i64>().is_ok_and(|value| value.to_string() == text) => Self::Integer,
            Ok(stamp) if !stamp.has_time && text.len() == 10 && text.get(4..5) == Some("-") => Self::Date,
            _ => Self::Text,
        }
    }

    pub(super) fn of(text: &[u8], spelling: &Spelling) -> Self {
        let text = text.trim_ascii();
        if number::is_null(text) {
            return Self::Unknown;
        }
        if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") {
            return Self::Boolean;
        }
        match spelling.stamp(text) {
            Ok(stamp) if stamp.has_time => {
                Self::Timestamp { nanos: stamp.nanos % 1000 != 0, instant: stamp.offset.is_some() }
            }
            Err(Misfit::DayOrMonth) if text.contains(&b':') => {
                Self::Timestamp { nanos: false, instant: false }
            }
            Ok(_) | Err(Misfit::DayOrMonth) => Self::Date,
            _ if let Some(nanos) = datetime::time(text).filter(|_| text.len() >= 8) => {
                Self::Time { nanos: nanos % 1000 != 0 }
            }
            _ => match Self::of_number(text, spelling.separator) {
                Self::Text if let Some(plain) = number::plain(text, spelling.separator) => {
                    Self::of_number(&plain, spelling.separator)
                }
                Self::Double if is_beyond_double(text, spelling.separator) => Self::Text,
                Self::Double if number::is_exponent_code(text) => Self::ExponentCode,
                guess => guess,
            },
        }
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::LongInteger | Self::Double)
    }

    pub(super) fn of_number(text: &[u8], separator: Separator) -> Self {
        match number::signed(text).1 {
            _ if number::is_code(text) => Self::Text,
            digits if digits.iter().all(u8::is_ascii_digit) => match number::integer(text, separator) {
                Some(_) => Self::Integer,
                None if (1..=38).contains(&digits.len()) => Self::LongInteger,
                None => Self::Text,
            },
            _ if number::float::<f64>(text, separator).is_some() => Self::Double,
            _ => Self::Text,
        }
    }

    pub fn merge(self, other: Self) -> Self {
        use InferredType::*;
        match (self, other) {
            _ if self == other => self,
            (Unknown, wider) | (wider, Unknown) => wider,
            (Integer, LongInteger) | (LongInteger, Integer) => LongInteger,
            (Integer | LongInteger, Double) | (Double, Integer | LongInteger) => Double,
            (ExponentCode, Double) | (Double, ExponentCode) => Double,
            (ExponentCode, Integer | LongInteger) | (Integer | LongInteger, ExponentCode) => ExponentCode,
            (Time { .. }, Time { .. }) => Time { nanos: true },
            (Date, wider @ Timestamp { .. }) | (wider @ Timestamp { .. }, Date) => wider,
            (Timestamp { nanos: a, instant: b }, Timestamp { nanos: c, instant: d }) => {
                Timestamp { nanos: a || c, instant: b || d }
            }
            _ => Text,
        }
    }

    pub fn data_type(self, zone: &Arc<str>) -> DataType {
        match self {
            Self::Unknown | Self::ExponentCode | Self::Text => DataType::Utf8View,
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::LongInteger => DataType::Decimal128(38, 0),
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Time { nanos: false } => DataType::Time64(TimeUnit::Microsecond),
            Self::Time { nanos: true } => DataType::Time64(TimeUnit::Nanosecond),
            Self::Timestamp { nanos, instant } => DataType::Timestamp(
                if nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                instant.then(|| zone.clone()),
            ),
        }
    }
}

/// Whether the exponent of a number is so large that a `DOUBLE` would hold infinity or zero instead.
fn is_beyond_double(text: &[u8], separator: Separator) -> bool {
    let Some(exponent) = text.iter().position(|byte| matches!(byte, b'e' | b'E')) else { return false };
    let is_zero = !text[..exponent].iter().any(|byte| matches!(byte, b'1'..=b'9'));
    number::float::<f64>(text, separator)
        .is_some_and(|value| value.is_infinite() || (value == 0.0 && !is_zero))
}

/// Reads texts, such as the names of partition folders, as one column.
pub fn parse_column<'a>(
    texts: impl IntoIterator<Item = Option<&'a str>>,
    data_type: &DataType,
    zone: &str,
) -> Result<ArrayRef> {
    let mut column = Column::new(data_type, &Spelling::standard(Zone::named(zone)?))?;
    for text in texts {
        match text {
            Some(text) => column
                .push(text.as_bytes())
                .map_err(|_| Error::failed(format!("cannot read {text:?} as {}", sql_name(data_type))))?,
            None => column.push_null(),
        }
    }
    column.finish()
}
