//! The arithmetic of windows: where they start and end, and when they close.
//!
//! A window goes by its end, which is wall-clock time: in milliseconds, or for a session in the unit
//! of its rows' time. A slice is the longest stretch of time that no window's bound cuts.

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, TimeUnit};

use crate::operator::Progress;
use crate::time::zone::ZonedClock;
use crate::time::{Watermark, nanos_per_tick, timestamp_column};
use crate::{Error, Result};

/// The shape of a window over time. Lengths are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub enum WindowKind {
    Tumble { size: i64, offset: i64 },
    Hop { size: i64, slide: i64, offset: i64 },
    Cumulate { size: i64, step: i64, offset: i64 },
    Session { gap: i64 },
}

/// A hundred years, which leaves room for any sum of lengths even in nanoseconds.
const LONGEST: i64 = 36_525 * 86_400_000;
const MOST_WINDOWS_FOR_A_ROW: i64 = 1_000_000;

impl WindowKind {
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

    fn lengths(self) -> Vec<(&'static str, i64)> {
        match self {
            Self::Tumble { size, offset } => vec![("size", size), ("offset", offset)],
            Self::Hop { size, slide, offset } => vec![("size", size), ("slide", slide), ("offset", offset)],
            Self::Cumulate { size, step, offset } => vec![("size", size), ("step", step), ("offset", offset)],
            Self::Session { gap } => vec![("gap", gap)],
        }
    }

    pub fn validate(self) -> Result<()> {
        let refuse = |why: String| Err(Error::invalid(format!("{}: {why}", self.name())).near(self.name()));
        for (name, length) in self.lengths() {
            if length <= 0 && name != "offset" {
                return refuse(format!("the {name} must be at least 1 ms"));
            }
            if !(-LONGEST..=LONGEST).contains(&length) {
                return refuse(format!("the {name} is above the limit of 100 years"));
            }
        }
        match self {
            Self::Cumulate { size, step, .. } if size % step != 0 => {
                refuse("the size must be a multiple of the step".into())
            }
            Self::Hop { size, slide: stride, .. } | Self::Cumulate { size, step: stride, .. }
                if size / stride > MOST_WINDOWS_FOR_A_ROW =>
            {
                refuse(format!("a row would be in more than the limit of {MOST_WINDOWS_FOR_A_ROW} windows"))
            }
            _ => Ok(()),
        }
    }

    /// The distance between the ends of neighbouring windows. Here and below, a session is its gap.
    pub fn stride(self) -> i64 {
        match self {
            Self::Tumble { size: stride, .. }
            | Self::Hop { slide: stride, .. }
            | Self::Cumulate { step: stride, .. }
            | Self::Session { gap: stride } => stride,
        }
    }

    fn size_and_offset(self) -> (i64, i64) {
        match self {
            Self::Tumble { size, offset }
            | Self::Hop { size, offset, .. }
            | Self::Cumulate { size, offset, .. } => (size, offset),
            Self::Session { gap } => (gap, 0),
        }
    }

    /// The start and end of the slice that holds `time`.
    pub fn slice_of(self, time: i64) -> (i64, i64) {
        let start_before = floor(time, self.stride(), self.size_and_offset().1);
        let end_after = self.end_after(time);
        (start_before.max(end_after - self.stride()), end_after.min(start_before + self.stride()))
    }

    /// The first end of any window after `time`.
    pub fn end_after(self, time: i64) -> i64 {
        let (size, offset) = self.size_and_offset();
        floor(time, self.stride(), offset + size) + self.stride()
    }

    /// The end of the last window that holds `time`. In a gap between windows, it is not after `time`.
    pub fn last_end(self, time: i64) -> i64 {
        let (size, offset) = self.size_and_offset();
        floor(time, if let Self::Hop { slide, .. } = self { slide } else { size }, offset) + size
    }

    pub fn start_of(self, end: i64) -> i64 {
        match self {
            Self::Cumulate { size, offset, .. } => floor(end - 1, size, offset),
            _ => end - self.size_and_offset().0,
        }
    }
}

fn floor(time: i64, length: i64, offset: i64) -> i64 {
    time - (time - offset).rem_euclid(length)
}

impl fmt::Display for WindowKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spelt = |(name, length): (&str, i64)| {
            let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")];
            let (scale, unit) = units.into_iter().find(|(scale, _)| length % scale == 0).unwrap_or((1, "ms"));
            (length != 0).then(|| format!("{name} {}{unit}", length / scale))
        };
        write!(
            f,
            "{}({})",
            self.name(),
            self.lengths().into_iter().filter_map(spelt).collect::<Vec<_>>().join(", ")
        )
    }
}

/// What closes a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeDomain {
    EventTime,
    ProcessingTime,
    /// No watermark follows its time, so only the end of the input does.
    EndOfInput,
}

/// One of the three columns that a window adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowBound {
    Start,
    End,
    Time,
}

/// Windows of one kind over one type of time.
#[derive(Clone, Debug)]
pub struct WindowSpec {
    pub kind: WindowKind,
    pub domain: TimeDomain,
    pub unit: TimeUnit,
    pub zone_name: Option<Arc<str>>,
    zone: Option<ZonedClock>,
}

impl PartialEq for WindowSpec {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.domain, self.unit, &self.zone_name)
            == (other.kind, other.domain, other.unit, &other.zone_name)
    }
}

impl WindowSpec {
    pub fn new(kind: WindowKind, domain: TimeDomain, time: &DataType) -> Result<Self> {
        let DataType::Timestamp(
            unit @ (TimeUnit::Millisecond | TimeUnit::Microsecond | TimeUnit::Nanosecond),
            name,
        ) = time
        else {
            return Err(Error::invalid(format!("a window's time cannot be of type {time}")).near(kind.name()));
        };
        let tz = name.as_deref().filter(|name| *name != "UTC").map(str::parse).transpose()?;
        let zone = tz.map(|tz| ZonedClock { tz, ticks_per_second: 1_000_000_000 / nanos_per_tick(*unit) });
        Ok(Self { kind, domain, unit: *unit, zone_name: name.clone(), zone })
    }

    pub fn closing_at_end_of_input(&self) -> Self {
        Self { domain: TimeDomain::EndOfInput, ..self.clone() }
    }

    pub fn ticks_per_milli(&self) -> i64 {
        1_000_000 / nanos_per_tick(self.unit)
    }

    fn ticks_in_a_bound(&self) -> i64 {
        if self.kind.is_session() { 1 } else { self.ticks_per_milli() }
    }

    pub fn bound_type(&self, bound: WindowBound) -> DataType {
        match bound {
            WindowBound::Time => DataType::Timestamp(self.unit, self.zone_name.clone()),
            _ if self.kind.is_session() => DataType::Timestamp(self.unit, None),
            _ => DataType::Timestamp(TimeUnit::Millisecond, None),
        }
    }

    pub fn to_local(&self, instant: i64) -> i64 {
        self.zone.map_or(instant, |zone| zone.local_time(instant))
    }

    pub fn all_to_local(&self, instants: &ScalarBuffer<i64>) -> ScalarBuffer<i64> {
        self.zone.map_or_else(|| instants.clone(), |zone| zone.local_times(instants).into())
    }

    /// The watermark that these windows go by.
    pub fn watermark(&self, progress: Progress) -> Watermark {
        match self.domain {
            _ if progress.has_ended() => Watermark::END,
            TimeDomain::EventTime => progress.watermark,
            TimeDomain::ProcessingTime => {
                Watermark::from_ticks(progress.now.0, TimeUnit::Millisecond).shifted(-1)
            }
            TimeDomain::EndOfInput => Watermark::START,
        }
    }

    /// The latest end of a window that `watermark` closes.
    pub fn last_closed_end(&self, watermark: Watermark) -> i64 {
        match watermark.ticks(self.unit) {
            extreme @ (i64::MIN | i64::MAX) => extreme,
            ticks => self
                .zone
                .map_or(ticks + 1, |zone| zone.earliest_local_time_from(ticks + 1))
                .div_euclid(self.ticks_in_a_bound()),
        }
    }

    /// The given column of the windows with these ends. A session's start cannot be had this way.
    pub fn bound_column(&self, bound: WindowBound, ends: &ScalarBuffer<i64>) -> Result<ArrayRef> {
        let scale = self.ticks_in_a_bound();
        let ticks = match (bound, self.zone) {
            (WindowBound::End, _) => ends.clone(),
            (WindowBound::Start, _) => each_window(ends, |end| self.kind.start_of(end)),
            (WindowBound::Time, None) => each_window(ends, |end| end.saturating_mul(scale) - 1),
            (WindowBound::Time, Some(zone)) => {
                each_window(ends, |end| zone.instant_passing(end.saturating_mul(scale)) - 1)
            }
        };
        timestamp_column(arrow::array::Int64Array::new(ticks, None), &self.bound_type(bound))
    }
}

/// `of` each end, worked out once for neighbours that are equal.
fn each_window(ends: &[i64], of: impl Fn(i64) -> i64) -> ScalarBuffer<i64> {
    let mut values = Vec::with_capacity(ends.len());
    for same in ends.chunk_by(|a, b| a == b) {
        values.resize(values.len() + same.len(), of(same[0]));
    }
    values.into()
}

impl fmt::Display for WindowSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(zone) = &self.zone_name {
            write!(f, " in {zone}")?;
        }
        f.write_str(match self.domain {
            TimeDomain::EventTime => "",
            TimeDomain::ProcessingTime => " of processing time",
            TimeDomain::EndOfInput => " closed at the end",
        })
    }
}
