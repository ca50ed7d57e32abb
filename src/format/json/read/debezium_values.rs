//! Reads decimals, dates and times as Debezium's connectors write them by default: as base64 and as numbers.
//!
//! `"1234"` is a decimal both as text and as base64, and a number does not show its unit. So a table has to say how
//! they are written, in options that have the names and values of the connector's own settings.

use arrow::datatypes::{DataType, Decimal128Type, DecimalType, TimeUnit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::tape::JsonKind;
use crate::Result;
use crate::format::text::read::column::{ColumnBuilder, ColumnValues, Int64Kind};
use crate::format::text::read::parse_options::ValueError;
use crate::format::text::read::record_error::{RecordError, RecordResult, push_scalar};
use crate::options::{Options, unknown_name};
use crate::time::{NANOS_PER_DAY, NANOS_PER_SECOND, nanos_per_tick};

/// The seconds from the epoch of the years 0 to 9999. A timestamp outside them was written in a finer unit.
const PLAUSIBLE_SECONDS: std::ops::Range<i128> = -62_167_219_200..253_402_300_800;

/// Debezium's `time.precision.mode`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TimePrecisionMode {
    /// The unit is milliseconds, microseconds or nanoseconds, as the column's precision needs.
    Adaptive,
    /// As `Adaptive`, but a time of day is always in microseconds.
    AdaptiveTimeMicroseconds,
    /// The unit is always milliseconds.
    Connect,
}

/// How the values in a table's Debezium events are written. By default they are as in any other JSON.
#[derive(Clone, Copy, Default)]
pub struct DebeziumValues {
    /// Whether a decimal is the base64 of its unscaled value, in big-endian two's complement.
    has_binary_decimals: bool,
    time_mode: Option<TimePrecisionMode>,
}

impl DebeziumValues {
    pub fn from_options(options: &Options) -> Result<Self> {
        let has_binary_decimals =
            options.get_parsed("debezium-json.decimal.handling.mode", |mode| match mode {
                "precise" => Ok(true),
                "double" | "string" => Ok(false),
                _ => Err(unknown_name("mode", mode, ["precise", "double", "string"])),
            })?;
        let time_mode = options.get_parsed("debezium-json.time.precision.mode", |mode| match mode {
            "adaptive" => Ok(TimePrecisionMode::Adaptive),
            "adaptive_time_microseconds" => Ok(TimePrecisionMode::AdaptiveTimeMicroseconds),
            "connect" => Ok(TimePrecisionMode::Connect),
            _ => Err(unknown_name("mode", mode, ["adaptive", "adaptive_time_microseconds", "connect"])),
        })?;
        Ok(Self { has_binary_decimals: has_binary_decimals.unwrap_or(false), time_mode })
    }

    /// Adds a scalar of this `kind` to `column`. A value that is refused is added as null.
    pub fn push(self, column: &mut ColumnBuilder, kind: JsonKind, text: &[u8]) -> RecordResult {
        let is_added = match (&mut column.values, kind, self.time_mode) {
            (ColumnValues::Decimal { precision, values, .. }, JsonKind::String, _)
                if self.has_binary_decimals =>
            {
                binary_decimal(text, *precision).map(|value| values.push(value)).is_some()
            }
            (ColumnValues::Int64 { kind, values }, JsonKind::Number, Some(mode))
                if !matches!(kind, Int64Kind::Integer(_)) =>
            {
                numeric_time(text, kind, mode).map(|value| values.push(value)).is_some()
            }
            _ => return push_scalar(column, text).map_err(|error| with_option_advice(error, column, kind)),
        };
        if is_added {
            column.end_value();
            return Ok(());
        }
        column.push_null();
        Err(RecordError::in_value(ValueError::Invalid, text, &column.data_type))
    }
}

/// Recommends the option with which a value that `column` has refused might be read.
fn with_option_advice(error: Box<RecordError>, column: &ColumnBuilder, kind: JsonKind) -> Box<RecordError> {
    match (&column.data_type, kind) {
        (DataType::Decimal128(..), JsonKind::String) => {
            error.with_advice("'debezium-json.decimal.handling.mode' = 'precise'")
        }
        (data_type, JsonKind::Number) if data_type.is_temporal() => {
            error.with_advice("'debezium-json.time.precision.mode' as in the Debezium connector")
        }
        _ => error,
    }
}

fn binary_decimal(base64: &[u8], precision: u8) -> Option<i128> {
    const WIDTH: usize = size_of::<i128>();
    // The decoder wants room for whole groups of three bytes.
    let mut buffer = [0; WIDTH + 2];
    let length = BASE64_STANDARD
        .decode_slice(base64, &mut buffer)
        .ok()
        .filter(|length| (1..=WIDTH).contains(length))?;
    let mut extended = [if buffer[0] < 0x80 { 0 } else { 0xff }; WIDTH];
    extended[WIDTH - length..].copy_from_slice(&buffer[..length]);
    Some(i128::from_be_bytes(extended))
        .filter(|value| Decimal128Type::is_valid_decimal_precision(*value, precision))
}

/// Converts a number of days or ticks to the value of a column of this `kind`.
fn numeric_time(text: &[u8], kind: &Int64Kind, mode: TimePrecisionMode) -> Option<i64> {
    let number: i64 = lexical_core::parse(text).ok()?;
    let (unit, allowed_nanos) = match kind {
        Int64Kind::Time(unit) => (*unit, 0..i128::from(NANOS_PER_DAY)),
        Int64Kind::Timestamp { unit, .. } => {
            let second = i128::from(NANOS_PER_SECOND);
            (*unit, PLAUSIBLE_SECONDS.start * second..PLAUSIBLE_SECONDS.end * second)
        }
        Int64Kind::Date | Int64Kind::Integer(_) => return i32::try_from(number).ok().map(i64::from),
    };
    let written_unit = match (mode, kind) {
        (TimePrecisionMode::Connect, _) => TimeUnit::Millisecond,
        (TimePrecisionMode::AdaptiveTimeMicroseconds, Int64Kind::Time(_)) => TimeUnit::Microsecond,
        _ => unit,
    };
    let nanos = i128::from(number) * i128::from(nanos_per_tick(written_unit));
    if !allowed_nanos.contains(&nanos) {
        return None;
    }
    i64::try_from(nanos.div_euclid(nanos_per_tick(unit).into())).ok()
}
