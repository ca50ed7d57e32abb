//! The watermark: how far event time has advanced.

use std::fmt;

use arrow::datatypes::TimeUnit;
use chrono::DateTime;
use serde::{Deserialize, Serialize};

use super::units::nanos_per_tick;

/// A promise that event time has reached this point, in nanoseconds from the epoch.
///
/// Checkpoints store it as a string, because JSON readers lose the digits of a 128-bit number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Watermark(i128);

impl Watermark {
    /// No event time has been seen.
    pub const START: Self = Self(i128::MIN);
    /// The input has ended.
    pub const END: Self = Self(i128::MAX);

    /// The watermark of a table that is read again and again, once `count` loads of it are complete. It lies before
    /// every event time, so it closes no window and makes no row late.
    pub fn after_loads(count: u64) -> Self {
        if count == 0 { Self::START } else { Self(i128::MIN / 2 + i128::from(count)) }
    }

    /// This watermark, or [`Self::START`] if it only counts loads.
    pub fn without_load_count(self) -> Self {
        if self <= Self::after_loads(u64::MAX) { Self::START } else { self }
    }

    /// The watermark at a raw timestamp in `unit`. The extremes of `i64` stand for [`Self::START`] and
    /// [`Self::END`].
    pub fn from_ticks(ticks: i64, unit: TimeUnit) -> Self {
        match ticks {
            i64::MIN => Self::START,
            i64::MAX => Self::END,
            _ => Self(i128::from(ticks) * i128::from(nanos_per_tick(unit))),
        }
    }

    /// The watermark as a raw timestamp in `unit`, rounded down and clamped to `i64`.
    pub fn to_ticks(self, unit: TimeUnit) -> i64 {
        let ticks = self.0.div_euclid(nanos_per_tick(unit).into());
        ticks.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// The watermark moved by a signed number of nanoseconds. [`Self::START`] and [`Self::END`] do not move.
    pub fn shifted(self, nanos: i128) -> Self {
        if self == Self::START || self == Self::END { self } else { Self(self.0 + nanos) }
    }
}

impl fmt::Display for Watermark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::START => f.write_str("none yet"),
            Self::END => f.write_str("end of input"),
            _ => match DateTime::from_timestamp_millis(self.to_ticks(TimeUnit::Millisecond)) {
                Some(time) => time.naive_utc().fmt(f),
                None => write!(f, "{} ns", self.0),
            },
        }
    }
}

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
