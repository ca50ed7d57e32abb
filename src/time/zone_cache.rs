//! A time zone with a cache of its last offset, for converting the rows of a column one after another.
//!
//! Times here are seconds from the epoch, and offsets are seconds east of UTC.

use super::units::{NANOS_PER_DAY, NANOS_PER_SECOND, SECONDS_PER_DAY, SECONDS_PER_HOUR};
use super::zone::{TimeZone, offset_of_local_time};

/// A [`TimeZone`] that remembers the offset of the last hour it looked up, since neighbouring rows are close in
/// time. An instant outside the calendar's range takes the offset that the zone had at the epoch.
pub struct CachedZone {
    zone: TimeZone,
    /// An hour, counted from the epoch, in which the offset does not change.
    cached_hour: i64,
    cached_offset: i64,
}

impl CachedZone {
    pub const UTC: Self = Self::new(TimeZone::UTC);

    pub const fn new(zone: TimeZone) -> Self {
        Self { zone, cached_hour: i64::MIN, cached_offset: 0 }
    }

    pub fn is_utc(&self) -> bool {
        self.zone.is_utc()
    }

    /// The length of the wall-clock periods (days or minutes) within which the offset never changes.
    pub fn constant_offset_nanos(&self) -> i64 {
        if self.is_utc() { NANOS_PER_DAY } else { 60 * NANOS_PER_SECOND }
    }

    /// The zone's offset at `instant`.
    pub fn offset_at(&mut self, instant: i64) -> i64 {
        if self.is_utc() {
            return 0;
        }
        let hour = instant.div_euclid(SECONDS_PER_HOUR);
        if hour == self.cached_hour {
            return self.cached_offset;
        }
        let hour_start = hour.saturating_mul(SECONDS_PER_HOUR);
        let offset = self.look_up(hour_start);
        if offset != self.look_up(hour_start.saturating_add(SECONDS_PER_HOUR - 1)) {
            return self.look_up(instant);
        }
        self.cached_hour = hour;
        self.cached_offset = offset;
        offset
    }

    fn look_up(&self, instant: i64) -> i64 {
        self.zone.offset_at(instant).or_else(|| self.zone.offset_at(0)).unwrap_or_default()
    }

    /// The offset in force when the wall clock shows `local`. A local time that a clock change skips or repeats
    /// takes the offset from before the change.
    pub fn offset_of_local(&mut self, local: i64) -> i64 {
        offset_of_local_time(local, |instant| Some(self.offset_at(instant))).unwrap_or_default()
    }

    /// Like [`Self::offset_of_local`], but a repeated local time means its second occurrence, as in Java's
    /// `Calendar`.
    pub fn later_offset_of_local(&mut self, local: i64) -> i64 {
        let after = self.offset_at(local.saturating_add(SECONDS_PER_DAY));
        if self.offset_at(local.saturating_sub(after)) == after { after } else { self.offset_of_local(local) }
    }
}

#[cfg(test)]
mod tests {
    use chrono::NaiveDateTime;

    use super::*;
    use crate::time::zone::ZoneSyntax;

    #[test]
    fn a_skipped_or_repeated_time_takes_the_earlier_offset() {
        let mut berlin = CachedZone::new(TimeZone::parse("Europe/Berlin", ZoneSyntax::Java).unwrap());
        for (time, hours) in [
            ("2024-03-31T01:59:00", 1),
            ("2024-03-31T02:30:00", 1),
            ("2024-03-31T03:00:00", 2),
            ("2024-10-27T02:30:00", 2),
            ("2024-10-27T03:00:00", 1),
        ] {
            let local = time.parse::<NaiveDateTime>().unwrap().and_utc().timestamp();
            assert_eq!(berlin.offset_of_local(local), hours * SECONDS_PER_HOUR, "{time}");
        }
    }
}
