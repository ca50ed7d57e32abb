//! Text options, as in a table's `WITH` clause, and the readers of their values.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::closest_match;
use crate::{Error, Result};

/// Keys with text values. Values may be secrets, so `Debug` shows the keys alone.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Options(BTreeMap<String, String>);

impl Options {
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.0.insert(key.into(), value.into());
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn required(&self, key: &str) -> Result<&str> {
        self.get(key).ok_or_else(|| Error::invalid(format!("the option '{key}' is missing")))
    }

    /// The value of `key` as `reader`, one of this module's functions, understands it.
    pub fn get_parsed<T>(&self, key: &str, reader: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(|value| parse_option(key, value, reader)).transpose()
    }

    /// Refuses any key that is not known. A known key that ends in `*` is a prefix.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        let is_known = |key: &str| {
            known
                .iter()
                .any(|known| known.strip_suffix('*').map_or(*known == key, |head| key.starts_with(head)))
        };
        match self.0.keys().find(|key| !is_known(key)) {
            Some(key) => Err(unknown_name("option", key, known.iter().copied())),
            None => Ok(()),
        }
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Options {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// Refuses `name`, and offers the nearest of the known ones.
pub fn unknown_name<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let error = Error::invalid(format!("unknown {what} '{name}'")).near(name);
    match closest_match(name, known) {
        Some(nearest) => error.help(format!("did you mean '{nearest}'?")),
        None => error,
    }
}

/// Reads `value`, and names its `key` if that fails.
pub fn parse_option<T>(key: &str, value: &str, reader: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    reader(value).map_err(|error| error.context(format!("'{key}'")).near(key))
}

pub fn parse_boolean(text: &str) -> Result<bool> {
    text.trim().to_lowercase().parse().map_err(|_| Error::invalid(format!("'{text}' is not true or false")))
}

/// A whole number of at least 1.
pub fn parse_count<T: FromStr + PartialOrd + From<u8>>(text: &str) -> Result<T> {
    (text.trim().parse().ok().filter(|number| *number >= T::from(1)))
        .ok_or_else(|| Error::invalid(format!("'{text}' is not a whole number of at least 1")))
}

/// Such as `10s`, `500 ms` or `1 day`. A bare number is milliseconds, as in Flink.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let nanos = scaled(text, |unit| match unit {
        "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => Some(1),
        "us" | "µs" | "micro" | "micros" | "microsecond" | "microseconds" => Some(1_000),
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => Some(1_000_000),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1_000_000_000),
        "m" | "min" | "minute" | "minutes" => Some(60_000_000_000),
        "h" | "hour" | "hours" => Some(3_600_000_000_000),
        "d" | "day" | "days" => Some(86_400_000_000_000),
        _ => None,
    });
    (nanos.map(Duration::from_nanos))
        .ok_or_else(|| Error::invalid(format!("'{text}' is not a duration, such as 500ms, 10s or 1h")))
}

/// Bytes, such as `512MB`. Units are powers of 1024, as in Flink.
pub fn parse_size(text: &str) -> Result<u64> {
    let bytes = scaled(text, |unit| match unit {
        "" | "b" | "bytes" => Some(1),
        "k" | "kb" | "kib" | "kibibytes" => Some(1 << 10),
        "m" | "mb" | "mib" | "mebibytes" => Some(1 << 20),
        "g" | "gb" | "gib" | "gibibytes" => Some(1 << 30),
        "t" | "tb" | "tib" | "tebibytes" => Some(1 << 40),
        _ => None,
    });
    bytes.ok_or_else(|| Error::invalid(format!("'{text}' is not a size, such as 64KB or 512MB")))
}

fn scaled(text: &str, scale: impl FnOnce(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    number.parse::<u64>().ok()?.checked_mul(scale(&unit.trim().to_lowercase())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_take_flinks_units() {
        assert_eq!(parse_duration("90").unwrap(), Duration::from_millis(90));
        assert_eq!(parse_duration(" 2 Min ").unwrap(), Duration::from_secs(120));
        assert_eq!(parse_size("3 mb").unwrap(), 3 << 20);
        for wrong in ["", "-1s", "1.5s", "s", "1 fortnight", "99999999999999999999d"] {
            assert!(parse_duration(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_misspelt_key_is_refused_with_the_nearest() {
        let options = Options::from_iter([("pth", "secret"), ("properties.a", "b")]);
        let error = options.allow_only(&["path", "properties.*"]).unwrap_err();
        assert_eq!(error.to_string(), "unknown option 'pth'\nhelp: did you mean 'path'?");
        assert!(!format!("{options:?}").contains("secret"));
    }
}
