//! Flink's settings that sakia does not implement: which may be ignored, and which must be refused.

use crate::options::matches_pattern;
use crate::{Error, Result};

/// What setting a key did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingEffect {
    /// The job behaves as the setting asks.
    Applied,
    /// The setting tunes Flink's JVM, cluster, client or optimizer, and means nothing here.
    Ignored,
}

/// The settings that can change neither a result nor where data goes, one pattern on each line.
///
/// A pattern ends in `.*` only where Flink lets the user choose the rest, as for a metric reporter.
const HARMLESS_SETTINGS: &str = include_str!("harmless.txt");

/// A setting that can change a result or where data goes. sakia behaves as Flink does by default.
struct UnsupportedSetting {
    /// The key, or a prefix of keys that ends in `.*`.
    pattern: &'static str,
    /// The values that ask for Flink's default behaviour, and so are accepted.
    accepted_values: &'static [&'static str],
}

const UNSUPPORTED_SETTINGS: &[UnsupportedSetting] = &[
    UnsupportedSetting { pattern: "execution.savepoint.path", accepted_values: &[] },
    UnsupportedSetting { pattern: "execution.state-recovery.path", accepted_values: &[] },
    UnsupportedSetting { pattern: "fs.default-scheme", accepted_values: &["file:///", "file://", "file:/"] },
    UnsupportedSetting { pattern: "fs.overwrite-files", accepted_values: &["false"] },
    UnsupportedSetting { pattern: "table.column-expansion-strategy", accepted_values: &["[]", ""] },
    UnsupportedSetting { pattern: "table.exec.emit.late-fire.enabled", accepted_values: &["false"] },
    UnsupportedSetting { pattern: "table.exec.emit.*", accepted_values: &[] },
    UnsupportedSetting { pattern: "table.exec.legacy-cast-behaviour", accepted_values: &["DISABLED"] },
    UnsupportedSetting {
        pattern: "table.exec.sink.nested-constraint-enforcer",
        accepted_values: &["IGNORE"],
    },
    UnsupportedSetting { pattern: "table.exec.sink.not-null-enforcer", accepted_values: &["ERROR"] },
    UnsupportedSetting { pattern: "table.exec.sink.type-length-enforcer", accepted_values: &["IGNORE"] },
    UnsupportedSetting { pattern: "table.exec.sort.default-limit", accepted_values: &["-1"] },
    UnsupportedSetting { pattern: "table.legacy-nested-row-nullability", accepted_values: &["false"] },
    UnsupportedSetting {
        pattern: "table.optimizer.non-deterministic-update.strategy",
        accepted_values: &["IGNORE"],
    },
    UnsupportedSetting { pattern: "table.sql-dialect", accepted_values: &["default"] },
];

/// The keys, and prefixes of keys, of the settings that are ignored.
pub(super) fn harmless_patterns<'a>() -> impl Iterator<Item = &'a str> {
    HARMLESS_SETTINGS.lines()
}

/// What setting `key` to `value` does, or `None` if `key` is not one of the settings that this file knows.
pub(super) fn effect_of(key: &str, value: &str) -> Result<Option<SettingEffect>> {
    if is_harmless(key) {
        return Ok(Some(SettingEffect::Ignored));
    }
    let unsupported_key = || Error::unsupported(format!("the setting '{key}'")).near(key);
    if let Some(setting) = find_unsupported(key) {
        if setting.accepted_values.iter().any(|accepted| accepted.eq_ignore_ascii_case(value.trim())) {
            return Ok(Some(SettingEffect::Applied));
        }
        return Err(match setting.accepted_values.first() {
            Some(default) => Error::unsupported(format!("a value of '{key}' other than {default}")).near(key),
            None => unsupported_key(),
        });
    }
    if key.starts_with("fs.") {
        let help = "stores are set up by their environment variables, such as AWS_ENDPOINT_URL";
        return Err(unsupported_key().help(help));
    }
    Ok(None)
}

/// Whether `key` is one of Flink's harmless or unsupported settings.
#[cfg(feature = "sql")]
pub(super) fn is_known(key: &str) -> bool {
    is_harmless(key) || find_unsupported(key).is_some()
}

fn is_harmless(key: &str) -> bool {
    harmless_patterns().any(|pattern| matches_pattern(pattern, key))
}

fn find_unsupported(key: &str) -> Option<&'static UnsupportedSetting> {
    UNSUPPORTED_SETTINGS.iter().find(|setting| matches_pattern(setting.pattern, key))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::{Settings, supported_keys};

    fn set(key: &str, value: &str) -> Result<SettingEffect> {
        Settings::default().set(key, value)
    }

    #[test]
    fn only_listed_names_are_ignored() {
        for key in ["pipeline.name", "table.exec.mini-batch.enabled", "metrics.reporter.prom.port"] {
            assert_eq!(set(key, "x").unwrap(), SettingEffect::Ignored, "{key}");
        }
        for key in ["table.exec.made-up", "execution.type", "pipeline.nmae", "state.", "fs.hdfs.hadoopconf"] {
            assert!(set(key, "x").unwrap_err().to_string().contains(key), "{key}");
        }
    }

    #[test]
    fn a_setting_that_changes_an_answer_or_a_destination_is_refused_unless_it_is_the_default() {
        for (key, value) in [
            ("fs.s3a.endpoint", "http://secret"),
            ("fs.default-scheme", "s3://secret"),
            ("table.exec.sort.default-limit", "10"),
            ("table.sql-dialect", "hive"),
            ("table.exec.emit.late-fire.enabled", "true"),
        ] {
            let message = set(key, value).unwrap_err().to_string();
            assert!(message.contains(key) && !message.contains("secret"), "{message}");
        }
        assert_eq!(set("table.exec.sort.default-limit", "-1").unwrap(), SettingEffect::Applied);
        assert_eq!(set("table.exec.legacy-cast-behaviour", "disabled").unwrap(), SettingEffect::Applied);
    }

    #[test]
    fn no_harmless_name_hides_a_setting_that_matters() {
        for key in supported_keys().chain(UNSUPPORTED_SETTINGS.iter().map(|setting| setting.pattern)) {
            assert!(!is_harmless(key), "{key}");
        }
    }
}
