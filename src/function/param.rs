//! The kinds of parameter that a built-in scalar function can declare.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};

use super::types::{is_bytes, is_datetime, is_string, to_signed};

/// Which types an argument may have, and the type in which the function's kernel gets it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Param {
    /// Any type, as it is.
    Any,
    /// `STRING`, from any scalar.
    Str,
    /// `BYTES`, also from a string.
    Bytes,
    /// `BYTES` from bytes, and `STRING` from any other scalar.
    StrOrBytes,
    Boolean,
    /// `BIGINT`, from any integer or a string.
    Integer,
    /// `DOUBLE`, from any number or a string.
    Double,
    /// Any number, as it is.
    Number,
    /// A timestamp, date or time, as it is. A string is parsed as a timestamp.
    Time,
    Interval,
    TimeOrInterval,
    List,
    Map,
    /// The common type of all the call's arguments of this kind.
    Common,
}

impl Param {
    /// The type in which the kernel gets an argument of `arg_type`, or `None` if the parameter does not accept it.
    pub fn kernel_type(self, arg_type: &DataType) -> Option<DataType> {
        use DataType as T;
        let is_null_or_string = arg_type.is_null() || is_string(arg_type);
        Some(match (self, arg_type) {
            (Self::Any | Self::Common, _) if is_string(arg_type) => T::Utf8View,
            (Self::Any | Self::Common, _) | (Self::List, T::List(_)) | (Self::Map, T::Map(..)) => {
                arg_type.clone()
            }
            (Self::StrOrBytes, _) if is_bytes(arg_type) => T::BinaryView,
            (Self::Str | Self::StrOrBytes, _) if !arg_type.is_nested() => T::Utf8View,
            (Self::Bytes, _) if is_null_or_string || is_bytes(arg_type) => T::BinaryView,
            (Self::Boolean, T::Boolean | T::Null) => T::Boolean,
            (Self::Integer, _) if is_null_or_string || arg_type.is_integer() => T::Int64,
            (Self::Double, _) if is_null_or_string || arg_type.is_numeric() => T::Float64,
            (Self::Number, T::Null) => T::Int32,
            (Self::Number, _) if arg_type.is_numeric() => to_signed(arg_type),
            (Self::Time, _) if is_datetime(arg_type) => arg_type.clone(),
            (Self::Time, _) if is_null_or_string => T::Timestamp(TimeUnit::Microsecond, None),
            (Self::Interval, T::Interval(_) | T::Duration(_) | T::Null) => {
                T::Interval(IntervalUnit::MonthDayNano)
            }
            (Self::TimeOrInterval, _) => {
                Self::Time.kernel_type(arg_type).or(Self::Interval.kernel_type(arg_type))?
            }
            _ => return None,
        })
    }

    /// What the parameter accepts, for an error message.
    pub fn description(self) -> &'static str {
        match self {
            Self::Any | Self::Common => "a value",
            Self::Str => "text",
            Self::Bytes | Self::StrOrBytes => "text or bytes",
            Self::Boolean => "a boolean",
            Self::Integer => "an integer",
            Self::Double | Self::Number => "a number",
            Self::Time => "a timestamp, date or time",
            Self::Interval => "an interval",
            Self::TimeOrInterval => "a timestamp, date, time or interval",
            Self::List => "an array",
            Self::Map => "a map",
        }
    }
}
