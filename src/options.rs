//! Options as strings, such as those of a table's `WITH` clause, and the parsers of their values.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::closest_match;
use crate::{Error, Result};

/// A map from keys to string values. Values may be secrets, so `Debug` shows only the keys.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Options(BTreeMap<String, String>);

impl Options {
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.0.insert(key.into(), value.into());
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Each key and its value, in order of key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The value of `key`, or an error that says that it is missing.
    pub fn required(&self, key: &str) -> Result<&str> {
        self.get(key).ok_or_else(|| Error::invalid(format!("the option '{key}' is missing")))
    }

    /// The value of `key`, if it is set, as `parse` reads it. An error names the key.
    pub fn get_parsed<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(|value| parse_option(key, value, parse)).transpose()
    }

    /// Fails if a key matches none of `patterns`. See [`matches_pattern`] for their form.
    pub fn reject_unknown_keys(&self, patterns: &[&str]) -> Result<()> {
        for key in self.0.keys() {
            if !patterns.iter().any(|pattern| matches_pattern(pattern, key)) {
                return Err(unknown_name("option", key, patterns.iter().copied()));
            }
        }
        Ok(())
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

/// Whether `key` matches `pattern`, which is a whole key, or a prefix of keys followed by `*`.
pub fn matches_pattern(pattern: &str, key: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => pattern == key,
    }
}

/// The error for a `kind` of thing, such as "option", that has no `name`. It suggests the closest of `known`.
pub fn unknown_name<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let error = Error::invalid(format!("unknown {kind} '{name}'")).near(name);
    match closest_match(name, known) {
        Some(closest) => error.help(format!("did you mean '{closest}'?")),
        None => error,
    }
}

/// Reads `value` with `parse`, and names its `key` in any error.
pub fn parse_option<T>(key: &str, value: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    parse(value).map_err(|error| error.with_prefix(format!("'{key}'")).near(key))
}

/// Parses `true` or `false`, in any letter case.
pub fn parse_boolean(text: &str) -> Result<bool> {
    text.trim().to_lowercase().parse().map_err(|_| Error::invalid(format!("'{text}' is not true or false")))
}

/// Parses a whole number of at least 1.
pub fn parse_count<T: FromStr + PartialOrd + From<u8>>(text: &str) -> Result<T> {
    match text.trim().parse::<T>() {
        Ok(count) if count >= T::from(1) => Ok(count),
        _ => Err(Error::invalid(format!("'{text}' is not a whole number of at least 1"))),
    }
}

/// Parses a duration such as `10s`, `500 ms` or `1 day`. A bare number is milliseconds, as in Flink.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let nanos = parse_with_unit(text, |unit| match unit {
        "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => Some(1),
        "us" | "µs" | "micro" | "micros" | "microsecond" | "microseconds" => Some(1_000),
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => Some(1_000_000),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1_000_000_000),
        "m" | "min" | "minute" | "minutes" => Some(60_000_000_000),
        "h" | "hour" | "hours" => Some(3_600_000_000_000),
        "d" | "day" | "days" => Some(86_400_000_000_000),
        _ => None,
    });
    match nanos {
        Some(nanos) => Ok(Duration::from_nanos(nanos)),
        None => Err(Error::invalid(format!("'{text}' is not a duration, such as 500ms, 10s or 1h"))),
    }
}

/// Parses a size such as `512MB`, in bytes. Units are powers of 1024, as in Flink.
pub fn parse_size(text: &str) -> Result<u64> {
    let bytes = parse_with_unit(text, |unit| match unit {
        "" | "b" | "bytes" => Some(1),
        "k" | "kb" | "kib" | "kibibytes" => Some(1 << 10),
        "m" | "mb" | "mib" | "mebibytes" => Some(1 << 20),
        "g" | "gb" | "gib" | "gibibytes" => Some(1 << 30),
        "t" | "tb" | "tib" | "tebibytes" => Some(1 << 40),
        _ => None,
    });
    bytes.ok_or_else(|| Error::invalid(format!("'{text}' is not a size, such as 64KB or 512MB")))
}

/// Parses a whole number and a unit, and multiplies the number by what `unit_size` returns for the lowercase
/// unit. `None` if the text is malformed, the unit is unknown or the product overflows.
fn parse_with_unit(text: &str, unit_size: impl FnOnce(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim();
    let digit_count = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (digits, unit) = text.split_at(digit_count);
    let number: u64 = digits.parse().ok()?;
    number.checked_mul(unit_size(&unit.trim().to_lowercase())?)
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
        let error = options.reject_unknown_keys(&["path", "properties.*"]).unwrap_err();
        assert_eq!(error.to_string(), "unknown option 'pth'\nhelp: did you mean 'path'?");
        assert!(!format!("{options:?}").contains("secret"));
    }
}
