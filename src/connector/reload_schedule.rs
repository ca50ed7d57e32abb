//! When a lookup join reads its table again: Flink's `'lookup.cache' = 'FULL'` with its reload strategies, and the
//! `'lookup.join.cache.ttl'` of its tables of files.

use std::time::Duration;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Days, NaiveTime, TimeZone};

use crate::options::{Options, parse_count, parse_duration};
use crate::time::Millis;
use crate::{Error, Result};

const TTL_OPTION: &str = "lookup.join.cache.ttl";
const FULL_CACHE_PREFIX: &str = "lookup.full-cache.";
const STRATEGY_OPTION: &str = "lookup.full-cache.reload-strategy";
const INTERVAL_OPTION: &str = "lookup.full-cache.periodic-reload.interval";
const MODE_OPTION: &str = "lookup.full-cache.periodic-reload.schedule-mode";
const TIME_OPTION: &str = "lookup.full-cache.timed-reload.iso-time";
const DAYS_OPTION: &str = "lookup.full-cache.timed-reload.interval-in-days";

/// When each load of a table begins. The first begins with the job, and no two overlap.
#[derive(Clone, Copy, Debug)]
pub enum ReloadSchedule {
    /// This long after the end of the load before.
    FixedDelay(Duration),
    /// This long after the start of the load before.
    FixedRate(Duration),
    /// When the clock in `zone` first shows `time`, and from then on every so many `days`.
    Timed { time: NaiveTime, zone: Tz, days: u16 },
}

/// A load that has ended.
pub(super) struct CompletedLoad {
    pub start: Millis,
    pub end: Millis,
    pub is_first: bool,
}

impl ReloadSchedule {
    /// The option that chooses the kind of cache. A connector that can look up single keys reads it too.
    pub const CACHE_OPTION: &str = "lookup.cache";

    /// Whether only the schedule reads the option `key`.
    pub fn is_option(key: &str) -> bool {
        key == TTL_OPTION || key.starts_with(FULL_CACHE_PREFIX)
    }

    /// Whether `options` ask for the whole table to be cached.
    pub fn has_full_cache(options: &Options) -> bool {
        options.get(Self::CACHE_OPTION).is_some_and(|cache| cache.eq_ignore_ascii_case("FULL"))
    }

    /// The schedule that a table's `options` set, if any. `zone` is the session's time zone.
    pub fn from_options(options: &Options, zone: &str) -> Result<Option<Self>> {
        let own: Options = options.iter().filter(|(key, _)| Self::is_option(key)).collect();
        own.reject_unknown_keys(&[
            TTL_OPTION,
            STRATEGY_OPTION,
            INTERVAL_OPTION,
            MODE_OPTION,
            TIME_OPTION,
            DAYS_OPTION,
        ])?;
        let ttl = own.get_parsed(TTL_OPTION, parse_interval)?;
        if ttl.is_some() && options.get(Self::CACHE_OPTION).is_some() {
            let message = format!("a table takes '{TTL_OPTION}' or '{}', not both", Self::CACHE_OPTION);
            return Err(Error::invalid(message).near(TTL_OPTION));
        }
        if Self::has_full_cache(options) {
            return Self::of_full_cache(&own, zone).map(Some);
        }
        if let Some((key, _)) = own.iter().find(|(key, _)| *key != TTL_OPTION) {
            return Err(Error::invalid(format!("'{key}' needs '{}' = 'FULL'", Self::CACHE_OPTION)).near(key));
        }
        Ok(ttl.map(Self::FixedDelay))
    }

    fn of_full_cache(options: &Options, session_zone: &str) -> Result<Self> {
        let missing = |key: &str| {
            Error::invalid(format!("a full cache needs the option '{key}'")).near(Self::CACHE_OPTION)
        };
        if options.get_parsed(STRATEGY_OPTION, |value| parse_choice(value, ["PERIODIC", "TIMED"]))?
            == Some("TIMED")
        {
            let days = options.get_parsed(DAYS_OPTION, parse_count)?.unwrap_or(1);
            let timed =
                options.get_parsed(TIME_OPTION, |value| Self::parse_timed(value, session_zone, days))?;
            return timed.ok_or_else(|| missing(TIME_OPTION));
        }
        let interval =
            options.get_parsed(INTERVAL_OPTION, parse_interval)?.ok_or_else(|| missing(INTERVAL_OPTION))?;
        let mode =
            options.get_parsed(MODE_OPTION, |value| parse_choice(value, ["FIXED_DELAY", "FIXED_RATE"]))?;
        Ok(if mode == Some("FIXED_RATE") { Self::FixedRate(interval) } else { Self::FixedDelay(interval) })
    }

    /// Parses a time of day such as `10:15`, `10:15:30Z` or `10:15+07:00`.
    fn parse_timed(text: &str, session_zone: &str, days: u16) -> Result<Self> {
        let invalid =
            || Error::invalid(format!("'{text}' is not a time of day, such as 10:15 or 10:15+07:00"));
        let (time, offset) = text.split_at(text.find(['Z', '+', '-']).unwrap_or(text.len()));
        let zone = match offset {
            "" => session_zone,
            "Z" => "UTC",
            offset => offset,
        };
        Ok(Self::Timed {
            time: time.parse().map_err(|_| invalid())?,
            zone: zone.parse().map_err(|_| invalid())?,
            days,
        })
    }

    /// When the load after `load` begins.
    pub(super) fn next_start(self, load: &CompletedLoad) -> Millis {
        match self {
            Self::FixedDelay(delay) => load.end.after(delay),
            Self::FixedRate(period) => load.start.after(period),
            Self::Timed { time, zone, days } => {
                let skipped_days = if load.is_first { 0 } else { days - 1 };
                next_time_of_day(load.start, time, zone, skipped_days).unwrap_or(Millis(i64::MAX))
            }
        }
    }
}

/// The first instant after `start` at which the clock in `zone` shows `time`, not counting the first `skipped_days`
/// such instants. A day on which clocks jump over `time` has none.
fn next_time_of_day(start: Millis, time: NaiveTime, zone: Tz, skipped_days: u16) -> Option<Millis> {
    let first_date = DateTime::from_timestamp_millis(start.0)?.with_timezone(&zone).date_naive();
    let dates = (0..).map_while(|days| first_date.checked_add_days(Days::new(days)));
    let instants = dates.filter_map(|date| zone.from_local_datetime(&date.and_time(time)).earliest());
    instants
        .map(|instant| Millis(instant.timestamp_millis()))
        .filter(|instant| *instant > start)
        .nth(skipped_days.into())
}

fn parse_interval(text: &str) -> Result<Duration> {
    let interval = parse_duration(text)?;
    if interval < Duration::from_millis(1) {
        return Err(Error::invalid(format!("'{text}' is less than a millisecond")));
    }
    Ok(interval)
}

/// The one of two `choices` that `text` is, in any letter case.
fn parse_choice(text: &str, choices: [&'static str; 2]) -> Result<&'static str> {
    let choice = choices.into_iter().find(|choice| choice.eq_ignore_ascii_case(text));
    choice.ok_or_else(|| Error::invalid(format!("'{text}' is not {}", choices.join(" or "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    /// The hour since 1970 at which the load begins that follows one from hour 5 to hour 6.
    fn next_hour(options: &[(&str, &str)], is_first: bool) -> i64 {
        let options = options.iter().copied().chain([(ReloadSchedule::CACHE_OPTION, "FULL")]).collect();
        let schedule = ReloadSchedule::from_options(&options, "Asia/Tokyo").unwrap().unwrap();
        schedule.next_start(&CompletedLoad { start: Millis(5 * HOUR), end: Millis(6 * HOUR), is_first }).0
            / HOUR
    }

    #[test]
    fn each_strategy_has_its_next_start() {
        assert_eq!(next_hour(&[(INTERVAL_OPTION, "2h")], true), 8);
        assert_eq!(next_hour(&[(INTERVAL_OPTION, "2h"), (MODE_OPTION, "fixed_rate")], true), 7);
        let timed = |time| [(STRATEGY_OPTION, "TIMED"), (TIME_OPTION, time), (DAYS_OPTION, "3")];
        assert_eq!(next_hour(&timed("10:00Z"), true), 10);
        assert_eq!(next_hour(&timed("10:00:00+07:00"), true), 27);
        assert_eq!(next_hour(&timed("16:00"), true), 7);
        assert_eq!(next_hour(&timed("05:00Z"), false), 5 + 3 * 24);
    }
}
