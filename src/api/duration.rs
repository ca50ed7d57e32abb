//! Shorthands for the durations of windows and delays.

use std::time::Duration;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};

use crate::{Error, Result};

const NANOS_PER_MILLI: u32 = 1_000_000;

/// A duration of `count` milliseconds.
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A duration of `count` seconds.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A duration of `count` minutes.
pub const fn minutes(count: u64) -> Duration {
    seconds(count.saturating_mul(60))
}

/// A duration of `count` hours.
pub const fn hours(count: u64) -> Duration {
    minutes(count.saturating_mul(60))
}

/// A duration of `count` days, each of 24 hours.
pub const fn days(count: u64) -> Duration {
    hours(count.saturating_mul(24))
}

/// A duration as an `INTERVAL` literal, to add to or subtract from a timestamp. It is capped at 292 years.
pub fn interval(length: Duration) -> Expr {
    let nanos = i64::try_from(length.as_nanos()).unwrap_or(i64::MAX);
    lit(ScalarValue::new_interval_mdn(0, 0, nanos))
}

/// `length` in milliseconds, capped at `i64::MAX`. Fails if it has a fraction of one. `subject` begins the message.
pub(super) fn whole_millis(subject: &str, length: Duration) -> Result<i64> {
    if !length.subsec_nanos().is_multiple_of(NANOS_PER_MILLI) {
        return Err(Error::invalid(format!("{subject} is in whole milliseconds, and {length:?} is not")));
    }
    Ok(i64::try_from(length.as_millis()).unwrap_or(i64::MAX))
}
