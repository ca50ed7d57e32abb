//! Ties a kind of window to a time column: when its windows close, and the values of their bound columns.
//!
//! A window is identified by its end in local (wall-clock) time. The end of a fixed window is in milliseconds, and
//! that of a session in the unit of the time column. A *tick* is one unit of the time column.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, TimeUnit};

use super::kind::WindowKind;
use crate::operator::Progress;
use crate::time::{TimeZone, Watermark, ZoneSyntax, ZonedClock, nanos_per_tick, raw_ticks, timestamp_column};
use crate::{Error, Result};

/// What closes a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeDomain {
    /// The watermark.
    EventTime,
    /// The clock.
    ProcessingTime,
    /// Only the end of the input, because no watermark follows the time column.
    EndOfInput,
}

/// One of the three columns that a window adds: `window_start`, `window_end` and `window_time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowBound {
    Start,
    End,
    /// The last instant in the window, with the type of the time column.
    Time,
}

impl WindowBound {
    /// The bounds in the order of their columns.
    pub(super) const ALL: [Self; 3] = [Self::Start, Self::End, Self::Time];
}

/// Windows of one kind over a time column of one type.
#[derive(Clone, Debug)]
pub struct WindowSpec {
    pub kind: WindowKind,
    pub domain: TimeDomain,
    /// The unit of the time column.
    pub unit: TimeUnit,
    /// The zone in the time column's type, if it has one.
    pub zone_name: Option<Arc<str>>,
    /// Converts the column's instants to local time. `None` if they are local already, or in UTC.
    zone: Option<ZonedClock>,
}

impl PartialEq for WindowSpec {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.domain == other.domain
            && self.unit == other.unit
            && self.zone_name == other.zone_name
    }
}

impl WindowSpec {
    /// `time_type` must be a timestamp in milliseconds or a finer unit.
    pub fn new(kind: WindowKind, domain: TimeDomain, time_type: &DataType) -> Result<Self> {
        let (unit, zone_name) = match time_type {
            DataType::Timestamp(unit, zone_name) if *unit != TimeUnit::Second => (*unit, zone_name.clone()),
            _ => {
                let error = Error::invalid(format!("a window's time cannot be of type {time_type}"));
                return Err(error.near(kind.name()));
            }
        };
        let zone = match zone_name.as_deref() {
            None | Some("UTC") => None,
            Some(name) => Some(ZonedClock::new(TimeZone::parse(name, ZoneSyntax::Arrow)?, unit)),
        };
        Ok(Self { kind, domain, unit, zone_name, zone })
    }

    /// The same windows in the domain [`TimeDomain::EndOfInput`].
    pub fn closing_at_end_of_input(&self) -> Self {
        Self { domain: TimeDomain::EndOfInput, ..self.clone() }
    }

    pub fn ticks_per_milli(&self) -> i64 {
        nanos_per_tick(TimeUnit::Millisecond) / nanos_per_tick(self.unit)
    }

    /// The ticks in one unit of `window_start` and `window_end`.
    fn ticks_per_bound_unit(&self) -> i64 {
        if self.kind.is_session() { 1 } else { self.ticks_per_milli() }
    }

    /// The type of a bound's column.
    pub fn bound_type(&self, bound: WindowBound) -> DataType {
        match bound {
            WindowBound::Time => DataType::Timestamp(self.unit, self.zone_name.clone()),
            WindowBound::Start | WindowBound::End if self.kind.is_session() => {
                DataType::Timestamp(self.unit, None)
            }
            WindowBound::Start | WindowBound::End => DataType::Timestamp(TimeUnit::Millisecond, None),
        }
    }

    /// The local time of a value of the time column, in ticks.
    pub fn to_local(&self, instant: i64) -> i64 {
        self.zone.map_or(instant, |zone| zone.local_time(instant))
    }

    /// [`Self::to_local`] for a whole column.
    pub fn all_to_local(&self, instants: &ScalarBuffer<i64>) -> ScalarBuffer<i64> {
        self.zone.map_or_else(|| instants.clone(), |zone| zone.local_times(instants).into())
    }

    /// The watermark that closes these windows in their time domain.
    pub fn watermark(&self, progress: Progress) -> Watermark {
        if progress.has_ended() {
            return Watermark::END;
        }
        match self.domain {
            TimeDomain::EventTime => progress.watermark,
            TimeDomain::ProcessingTime => {
                Watermark::from_ticks(progress.now.0, TimeUnit::Millisecond).shifted(-1)
            }
            TimeDomain::EndOfInput => Watermark::START,
        }
    }

    /// Every window whose end is at most the result is closed by `watermark`.
    pub fn last_closed_end(&self, watermark: Watermark) -> i64 {
        let ticks = watermark.to_ticks(self.unit);
        if ticks == i64::MIN || ticks == i64::MAX {
            return ticks;
        }
        // Shortly before clocks go back, a later instant can have an earlier local time.
        let next_instant = ticks + 1;
        let earliest_to_come =
            self.zone.map_or(next_instant, |zone| zone.earliest_local_time_from(next_instant));
        earliest_to_come.div_euclid(self.ticks_per_bound_unit())
    }

    /// The column of one bound, for the windows with these `ends`. A session's start does not follow from its end,
    /// so it cannot be computed here.
    pub fn bound_column(&self, bound: WindowBound, ends: &ScalarBuffer<i64>) -> Result<ArrayRef> {
        let scale = self.ticks_per_bound_unit();
        let values = match (bound, self.zone) {
            (WindowBound::End, _) => ends.clone(),
            (WindowBound::Start, _) => map_window_ends(ends, |end| self.kind.window_start(end)),
            (WindowBound::Time, None) => map_window_ends(ends, |end| end.saturating_mul(scale) - 1),
            (WindowBound::Time, Some(zone)) => {
                map_window_ends(ends, |end| zone.instant_passing(end.saturating_mul(scale)) - 1)
            }
        };
        timestamp_column(Int64Array::new(values, None), &self.bound_type(bound))
    }
}

/// Maps each end through `convert`, which is called once for consecutive equal ends.
fn map_window_ends(ends: &[i64], convert: impl Fn(i64) -> i64) -> ScalarBuffer<i64> {
    let mut values = Vec::with_capacity(ends.len());
    for equal_ends in ends.chunk_by(|a, b| a == b) {
        values.resize(values.len() + equal_ends.len(), convert(equal_ends[0]));
    }
    values.into()
}

/// A column's name as the query has it. The bounds in the input of a window get a number, as in `window_time#2`, to
/// keep them apart from that window's own.
pub fn written_column_name(name: &str) -> &str {
    match name.split_once('#') {
        Some((bound @ ("window_start" | "window_end" | "window_time"), _)) => bound,
        _ => name,
    }
}

/// The ticks of a window's time column, whose `name` is for the error if it has a null.
pub(super) fn non_null_ticks(column: &ArrayRef, name: &str) -> Result<ScalarBuffer<i64>> {
    if column.null_count() > 0 {
        let name = written_column_name(name);
        let error = Error::failed(format!("a row has no window, because its {name} is null"));
        return Err(error.help(format!("leave such rows out first, with WHERE {name} IS NOT NULL")));
    }
    raw_ticks(column)
}

/// Plans show this string, and checkpoints hold it in fingerprints, so it must not change.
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
