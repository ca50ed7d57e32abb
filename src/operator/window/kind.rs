//! The kinds of time window, and the arithmetic of where their windows start and end.
//!
//! All times here are local (wall-clock) times in milliseconds. A window includes its start and excludes its end,
//! and is identified by its end. A *slice* is a longest interval that no window's bound cuts, so all rows of a
//! slice are in the same windows.

use std::fmt;
use std::ops::Range;

use crate::{Error, Result};

const MILLIS_PER_DAY: i64 = 86_400_000;
/// A hundred years, which leaves room for any sum of lengths even in nanoseconds.
const MAX_LENGTH: i64 = 36_525 * MILLIS_PER_DAY;
const MAX_WINDOWS_PER_ROW: i64 = 1_000_000;

/// A windowing table function of Flink SQL with its arguments. Lengths are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub enum WindowKind {
    Tumble {
        size: i64,
        offset: i64,
    },
    Hop {
        size: i64,
        slide: i64,
        offset: i64,
    },
    Cumulate {
        size: i64,
        step: i64,
        offset: i64,
    },
    /// The arithmetic below treats a session as a tumbling window whose size is the gap.
    Session {
        gap: i64,
    },
}

impl WindowKind {
    /// The name of the SQL function.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tumble { .. } => "TUMBLE",
            Self::Hop { .. } => "HOP",
            Self::Cumulate { .. } => "CUMULATE",
            Self::Session { .. } => "SESSION",
        }
    }

    pub fn is_session(self) -> bool {
        matches!(self, Self::Session { .. })
    }

    /// The name and length of each argument.
    fn arguments(self) -> Vec<(&'static str, i64)> {
        match self {
            Self::Tumble { size, offset } => vec![("size", size), ("offset", offset)],
            Self::Hop { size, slide, offset } => vec![("size", size), ("slide", slide), ("offset", offset)],
            Self::Cumulate { size, step, offset } => vec![("size", size), ("step", step), ("offset", offset)],
            Self::Session { gap } => vec![("gap", gap)],
        }
    }

    /// Refuses lengths that make no sense or exceed a limit. The arithmetic below assumes valid lengths.
    pub fn validate(self) -> Result<()> {
        let refuse = |why: &str| Err(Error::invalid(format!("{}: {why}", self.name())).near(self.name()));
        for (name, length) in self.arguments() {
            if length <= 0 && name != "offset" {
                return refuse(&format!("the {name} must be at least 1 ms"));
            }
            if !(-MAX_LENGTH..=MAX_LENGTH).contains(&length) {
                return refuse(&format!("the {name} is above the limit of 100 years"));
            }
        }
        if let Self::Cumulate { size, step, .. } = self
            && size % step != 0
        {
            return refuse("the size must be a multiple of the step");
        }
        if self.size() / self.stride() > MAX_WINDOWS_PER_ROW {
            return refuse(&format!(
                "a row would be in more than the limit of {MAX_WINDOWS_PER_ROW} windows"
            ));
        }
        Ok(())
    }

    /// The distance between the ends of consecutive windows.
    pub fn stride(self) -> i64 {
        match self {
            Self::Tumble { size, .. } => size,
            Self::Hop { slide, .. } => slide,
            Self::Cumulate { step, .. } => step,
            Self::Session { gap } => gap,
        }
    }

    /// The length of the longest window.
    fn size(self) -> i64 {
        match self {
            Self::Tumble { size, .. } | Self::Hop { size, .. } | Self::Cumulate { size, .. } => size,
            Self::Session { gap } => gap,
        }
    }

    fn offset(self) -> i64 {
        match self {
            Self::Tumble { offset, .. } | Self::Hop { offset, .. } | Self::Cumulate { offset, .. } => offset,
            Self::Session { .. } => 0,
        }
    }

    /// Whether some times are in no window, because a hop slides further than its size.
    pub(super) fn has_gaps(self) -> bool {
        self.size() < self.stride()
    }

    /// The slice that holds `time`. It lies between two consecutive window starts and two consecutive ends.
    pub fn slice_containing(self, time: i64) -> Range<i64> {
        let previous_start = round_down(time, self.stride(), self.offset());
        let next_start = previous_start + self.stride();
        let next_end = self.first_end_after(time);
        let previous_end = next_end - self.stride();
        previous_start.max(previous_end)..next_start.min(next_end)
    }

    /// The first end of any window after `time`.
    pub fn first_end_after(self, time: i64) -> i64 {
        round_down(time, self.stride(), self.offset() + self.size()) + self.stride()
    }

    /// The end of the last window that holds `time`. In a gap between windows, the result is not after `time`.
    pub fn last_end_containing(self, time: i64) -> i64 {
        let distance_between_starts = match self {
            Self::Hop { slide, .. } => slide,
            _ => self.size(),
        };
        round_down(time, distance_between_starts, self.offset()) + self.size()
    }

    /// The start of the window with this end.
    pub fn window_start(self, end: i64) -> i64 {
        match self {
            Self::Cumulate { size, offset, .. } => round_down(end - 1, size, offset),
            _ => end - self.size(),
        }
    }
}

/// The latest time, up to `time`, that is `offset` plus a multiple of `length`.
fn round_down(time: i64, length: i64, offset: i64) -> i64 {
    time - (time - offset).rem_euclid(length)
}

/// A length in the largest unit that divides it, such as `90s`.
fn format_length(millis: i64) -> String {
    for (unit_millis, unit) in [(MILLIS_PER_DAY, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")] {
        if millis % unit_millis == 0 {
            return format!("{}{unit}", millis / unit_millis);
        }
    }
    format!("{millis}ms")
}

/// For example `HOP(size 1h, slide 5min)`. Checkpoints hold this string in fingerprints, so it must not change.
impl fmt::Display for WindowKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments = self.arguments().into_iter().filter(|(_, length)| *length != 0);
        let arguments: Vec<String> =
            arguments.map(|(name, length)| format!("{name} {}", format_length(length))).collect();
        write!(f, "{}({})", self.name(), arguments.join(", "))
    }
}
