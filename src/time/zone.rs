//! Wall-clock time in a zone whose offset changes.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone};

/// No zone has changed its offset twice within this many seconds, or by more.
const DAY: i64 = 86_400;

/// Converts times in one unit, given as ticks in a second.
#[derive(Clone, Copy, Debug)]
pub struct ZonedClock {
    pub tz: Tz,
    pub ticks_per_second: i64,
}

impl ZonedClock {
    /// In seconds, at an instant in seconds.
    fn offset(&self, second: i64) -> i64 {
        let offset =
            |at: DateTime<_>| self.tz.offset_from_utc_datetime(&at.naive_utc()).fix().local_minus_utc();
        DateTime::from_timestamp(second, 0).map_or(0, offset).into()
    }

    pub fn local_time(&self, instant: i64) -> i64 {
        instant.saturating_add(self.offset(instant.div_euclid(self.ticks_per_second)) * self.ticks_per_second)
    }

    /// [`Self::local_time`] for many instants, with one look-up for each hour that has no change.
    pub fn local_times(&self, instants: &[i64]) -> Vec<i64> {
        let hour = 3600 * self.ticks_per_second;
        let (mut steady, mut offset) = (0..0, 0);
        let local = |instant: &i64| {
            if !steady.contains(instant) {
                let start = instant.div_euclid(hour).saturating_mul(hour);
                let end = start.saturating_add(hour);
                offset = self.local_time(start) - start;
                steady = if self.local_time(end - 1) - (end - 1) == offset { start..end } else { 0..0 };
                if steady.is_empty() {
                    return self.local_time(*instant);
                }
            }
            instant.saturating_add(offset)
        };
        instants.iter().map(local).collect()
    }

    /// The earliest wall-clock time of `instant` and all later ones. It is earlier than the instant's
    /// own just before clocks go back.
    pub fn earliest_local_time_from(&self, instant: i64) -> i64 {
        let second = instant.div_euclid(self.ticks_per_second);
        let (before, after) = (self.offset(second), self.offset(second.saturating_add(DAY)));
        let own = instant.saturating_add(before * self.ticks_per_second);
        if after >= before {
            return own;
        }
        let change = first_where(second, second + DAY, |second| self.offset(second) != before);
        own.min((change + after).saturating_mul(self.ticks_per_second))
    }

    /// The instant from which the wall clock never again shows less than `local`.
    pub fn instant_passing(&self, local: i64) -> i64 {
        let second = local.div_euclid(self.ticks_per_second);
        let before = self.offset(second.saturating_sub(DAY));
        if before == self.offset(second.saturating_add(DAY)) {
            return local.saturating_sub(before * self.ticks_per_second);
        }
        let day = DAY * self.ticks_per_second;
        first_where(local.saturating_sub(day), local.saturating_add(day), |instant| {
            self.earliest_local_time_from(instant) >= local
        })
    }
}

/// The first value up to `high` that meets a condition which, once met, stays so.
fn first_where(mut low: i64, mut high: i64, is_met: impl Fn(i64) -> bool) -> i64 {
    while low < high {
        let middle = low + (high - low) / 2;
        if is_met(middle) { high = middle } else { low = middle + 1 }
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> i64 {
        format!("{text}:00Z").parse::<DateTime<chrono::Utc>>().unwrap().timestamp_millis()
    }

    #[test]
    fn a_repeated_hour_passes_the_second_time_and_a_skipped_one_at_once() {
        let berlin = ZonedClock { tz: "Europe/Berlin".parse().unwrap(), ticks_per_second: 1000 };
        assert_eq!(berlin.instant_passing(at("2024-10-27T02:00")), at("2024-10-27T00:00"));
        assert_eq!(berlin.instant_passing(at("2024-10-27T02:30")), at("2024-10-27T01:30"));
        assert_eq!(berlin.earliest_local_time_from(at("2024-10-27T00:45")), at("2024-10-27T02:00"));
        assert_eq!(berlin.instant_passing(at("2024-03-31T02:30")), at("2024-03-31T01:00"));
        let instants: Vec<i64> = (0..300).map(|step| at("2024-10-26T23:00") + step * 61_000).collect();
        assert_eq!(
            berlin.local_times(&instants),
            instants.iter().map(|t| berlin.local_time(*t)).collect::<Vec<_>>()
        );
    }
}
