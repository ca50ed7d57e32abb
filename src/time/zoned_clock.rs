//! The wall clock of a zone whose offset changes, for windows, whose bounds are local times while watermarks are
//! instants.
//!
//! The searches here rely on a fact of the time zone database: no zone has changed its offset twice within a day,
//! or by more than a day.

use arrow::datatypes::TimeUnit;

use super::units::{SECONDS_PER_DAY, SECONDS_PER_HOUR, ticks_per_second};
use super::zone::TimeZone;

/// Converts between instants and the local times of a zone, both as raw timestamps of one unit.
#[derive(Clone, Copy, Debug)]
pub struct ZonedClock {
    zone: TimeZone,
    ticks_per_second: i64,
}

impl ZonedClock {
    pub fn new(zone: TimeZone, unit: TimeUnit) -> Self {
        Self { zone, ticks_per_second: ticks_per_second(unit) }
    }

    /// The zone's offset in seconds at an instant in seconds. It is 0 outside the calendar's range.
    fn offset_seconds(&self, second: i64) -> i64 {
        self.zone.offset_at(second).unwrap_or(0)
    }

    /// What the wall clock shows at `instant`.
    pub fn local_time(&self, instant: i64) -> i64 {
        let offset = self.offset_seconds(instant.div_euclid(self.ticks_per_second));
        instant.saturating_add(offset * self.ticks_per_second)
    }

    /// [`Self::local_time`] for many instants, with one look-up for each hour in which the offset does not change.
    pub fn local_times(&self, instants: &[i64]) -> Vec<i64> {
        let ticks_per_hour = SECONDS_PER_HOUR * self.ticks_per_second;
        let mut cached_hour = 0..0;
        let mut cached_offset = 0;
        let to_local = |&instant: &i64| {
            if !cached_hour.contains(&instant) {
                let start = instant.div_euclid(ticks_per_hour).saturating_mul(ticks_per_hour);
                let end = start.saturating_add(ticks_per_hour);
                let offset = self.local_time(start) - start;
                if self.local_time(end - 1) - (end - 1) != offset {
                    return self.local_time(instant);
                }
                cached_hour = start..end;
                cached_offset = offset;
            }
            instant.saturating_add(cached_offset)
        };
        instants.iter().map(to_local).collect()
    }

    /// The earliest local time that the wall clock shows at `instant` or later. Just before clocks go back, that is
    /// earlier than the instant's own local time.
    pub fn earliest_local_time_from(&self, instant: i64) -> i64 {
        let second = instant.div_euclid(self.ticks_per_second);
        let offset = self.offset_seconds(second);
        let next_day_offset = self.offset_seconds(second.saturating_add(SECONDS_PER_DAY));
        let local = instant.saturating_add(offset * self.ticks_per_second);
        if next_day_offset >= offset {
            return local;
        }
        let change =
            binary_search(second, second + SECONDS_PER_DAY, |second| self.offset_seconds(second) != offset);
        local.min((change + next_day_offset).saturating_mul(self.ticks_per_second))
    }

    /// The instant from which the wall clock never again shows a time before `local`.
    pub fn instant_passing(&self, local: i64) -> i64 {
        let second = local.div_euclid(self.ticks_per_second);
        let previous_day_offset = self.offset_seconds(second.saturating_sub(SECONDS_PER_DAY));
        let next_day_offset = self.offset_seconds(second.saturating_add(SECONDS_PER_DAY));
        if previous_day_offset == next_day_offset {
            return local.saturating_sub(previous_day_offset * self.ticks_per_second);
        }
        let ticks_per_day = SECONDS_PER_DAY * self.ticks_per_second;
        binary_search(local.saturating_sub(ticks_per_day), local.saturating_add(ticks_per_day), |instant| {
            self.earliest_local_time_from(instant) >= local
        })
    }
}

/// The first value in `low..high` that meets a condition, or else `high`. The condition must hold for all values
/// after one for which it holds.
fn binary_search(mut low: i64, mut high: i64, is_met: impl Fn(i64) -> bool) -> i64 {
    while low < high {
        let middle = low + (high - low) / 2;
        if is_met(middle) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    low
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, Utc};

    use super::*;
    use crate::time::zone::ZoneSyntax;

    fn millis(text: &str) -> i64 {
        format!("{text}:00Z").parse::<DateTime<Utc>>().unwrap().timestamp_millis()
    }

    fn berlin() -> ZonedClock {
        ZonedClock::new(TimeZone::parse("Europe/Berlin", ZoneSyntax::Arrow).unwrap(), TimeUnit::Millisecond)
    }

    #[test]
    fn a_repeated_hour_passes_the_second_time_and_a_skipped_one_at_once() {
        let clock = berlin();
        assert_eq!(clock.instant_passing(millis("2024-10-27T02:00")), millis("2024-10-27T00:00"));
        assert_eq!(clock.instant_passing(millis("2024-10-27T02:30")), millis("2024-10-27T01:30"));
        assert_eq!(clock.earliest_local_time_from(millis("2024-10-27T00:45")), millis("2024-10-27T02:00"));
        assert_eq!(clock.instant_passing(millis("2024-03-31T02:30")), millis("2024-03-31T01:00"));
    }

    #[test]
    fn many_instants_convert_as_each_does_alone() {
        let clock = berlin();
        let instants: Vec<i64> = (0..300).map(|step| millis("2024-10-26T23:00") + step * 61_000).collect();
        let expected: Vec<i64> = instants.iter().map(|instant| clock.local_time(*instant)).collect();
        assert_eq!(clock.local_times(&instants), expected);
    }
}
