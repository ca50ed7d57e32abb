//! Event time and the clock: watermarks, and the instant that a micro-batch takes for now.

pub mod zone;

use std::cell::Cell;
use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arrow::array::{Array, ArrayRef, Int64Array, make_array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::DateTime;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A promise that event time has reached this point, in nanoseconds from the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Watermark(i128);

impl Watermark {
    /// No event time has been seen.
    pub const START: Self = Self(i128::MIN);
    /// The input has ended.
    pub const END: Self = Self(i128::MAX);

    /// The extremes of `i64` stand for [`Self::START`] and [`Self::END`].
    pub fn from_ticks(ticks: i64, unit: TimeUnit) -> Self {
        match ticks {
            i64::MIN => Self::START,
            i64::MAX => Self::END,
            _ => Self(i128::from(ticks) * i128::from(nanos_per_tick(unit))),
        }
    }

    /// Rounded down to `unit`, and held within `i64`.
    pub fn ticks(self, unit: TimeUnit) -> i64 {
        self.0.div_euclid(nanos_per_tick(unit).into()).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Moved by a signed number of nanoseconds. The start and the end stay what they are.
    pub fn shifted(self, nanos: i128) -> Self {
        if self == Self::START || self == Self::END { self } else { Self(self.0 + nanos) }
    }
}

impl fmt::Display for Watermark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (*self, DateTime::from_timestamp_millis(self.ticks(TimeUnit::Millisecond))) {
            (Self::START, _) => f.write_str("none yet"),
            (Self::END, _) => f.write_str("end of input"),
            (_, Some(time)) => time.naive_utc().fmt(f),
            (_, None) => write!(f, "{} ns", self.0),
        }
    }
}

/// Stored as text, because JSON readers lose the digits of a 128-bit number.
impl From<Watermark> for String {
    fn from(watermark: Watermark) -> Self {
        watermark.0.to_string()
    }
}

impl TryFrom<String> for Watermark {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

/// A reading of the processing-time clock, in milliseconds from the epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millis(pub i64);

thread_local! {
    static MICRO_BATCH_CLOCK: Cell<Option<Millis>> = const { Cell::new(None) };
}

impl Millis {
    pub fn wall_clock() -> Self {
        Self(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
    }

    /// The clock of the micro-batch that this thread is running. Expressions are planned once and
    /// take no context, so this is how `PROCTIME()` and `NOW()` learn the time.
    pub fn micro_batch_clock() -> Self {
        MICRO_BATCH_CLOCK.get().unwrap_or_else(Self::wall_clock)
    }

    pub fn set_micro_batch_clock(self) {
        MICRO_BATCH_CLOCK.set(Some(self));
    }

    pub fn after(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)))
    }
}

pub fn nanos_per_tick(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The raw values of a timestamp or `BIGINT` column, without a copy. Nulls hold arbitrary values.
pub fn raw_ticks(column: &dyn Array) -> Result<ScalarBuffer<i64>> {
    match column.data_type() {
        DataType::Timestamp(..) | DataType::Int64 => {
            let data = column.to_data();
            Ok(ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()))
        }
        other => Err(Error::internal(format!("a column of {other} was taken for a time"))),
    }
}

/// Raw values as a timestamp column of the given type, without a copy.
pub fn timestamp_column(ticks: impl Into<Int64Array>, data_type: &DataType) -> Result<ArrayRef> {
    Ok(make_array(ticks.into().into_data().into_builder().data_type(data_type.clone()).build()?))
}
