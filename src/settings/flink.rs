//! Flink's settings that sakia does not implement: which may be ignored, and which must be refused.

use super::SettingEffect;
use crate::{Error, Result};

/// The settings that can change neither an answer nor where data goes, one name on each line.
///
/// A name ends in `.*` only where Flink lets the user choose the rest, as for a metric reporter.
const HARMLESS: &str = include_str!("harmless.txt");

/// A setting that can change an answer or where data goes. sakia behaves as Flink does by default.
struct Unsupported {
    /// It may end in `.*`.
    name: &'static str,
    /// The values that ask for Flink's default behaviour, and so are accepted.
    defaults: &'static [&'static str],
}

const UNSUPPORTED: &[Unsupported] = &[
    Unsupported { name: "execution.savepoint.path", defaults: &[] },
    Unsupported { name: "execution.state-recovery.path", defaults: &[] },
    Unsupported { name: "fs.default-scheme", defaults: &["file:///", "file://", "file:/"] },
    Unsupported { name: "fs.overwrite-files", defaults: &["false"] },
    Unsupported { name: "table.column-expansion-strategy", defaults: &["[]", ""] },
    Unsupported { name: "table.exec.emit.*", defaults: &[] },
    Unsupported { name: "table.exec.legacy-cast-behaviour", defaults: &["DISABLED"] },
    Unsupported { name: "table.exec.sink.nested-constraint-enforcer", defaults: &["IGNORE"] },
    Unsupported { name: "table.exec.sink.not-null-enforcer", defaults: &["ERROR"] },
    Unsupported { name: "table.exec.sink.type-length-enforcer", defaults: &["IGNORE"] },
    Unsupported { name: "table.exec.sort.default-limit", defaults: &["-1"] },
    Unsupported { name: "table.legacy-nested-row-nullability", defaults: &["false"] },
    Unsupported { name: "table.optimizer.non-deterministic-update.strategy", defaults: &["IGNORE"] },
    Unsupported { name: "table.sql-dialect", defaults: &["default"] },
];

pub(super) fn harmless<'a>() -> impl Iterator<Item = &'a str> {
    HARMLESS.lines()
}

/// What setting `key` to `value` does, or `None` if `key` is not one of Flink's known settings.
pub(super) fn effect_of(key: &str, value: &str) -> Result<Option<SettingEffect>> {
    if harmless().any(|name| matches(name, key)) {
        return Ok(Some(SettingEffect::Ignored));
    }
    let refusal = Error::unsupported(format!("the setting '{key}'")).near(key);
    if let Some(setting) = UNSUPPORTED.iter().find(|setting| matches(setting.name, key)) {
        if setting.defaults.iter().any(|default| default.eq_ignore_ascii_case(value.trim())) {
            return Ok(Some(SettingEffect::Applied));
        }
        return Err(match setting.defaults.first() {
            Some(default) => Error::unsupported(format!("a value of '{key}' other than {default}")).near(key),
            None => refusal,
        });
    }
    if key.starts_with("fs.") {
        return Err(
            refusal.help("stores are set up by their environment variables, such as AWS_ENDPOINT_URL")
        );
    }
    Ok(None)
}

/// Whether `key` is known, with any value.
#[cfg(feature = "sql")]
pub(super) fn is_known(key: &str) -> bool {
    harmless().chain(UNSUPPORTED.iter().map(|setting| setting.name)).any(|name| matches(name, key))
}

fn matches(name: &str, key: &str) -> bool {
    match name.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => name == key,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::{KNOWN, Settings};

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
            ("table.exec.emit.early-fire.enabled", "true"),
        ] {
            let message = set(key, value).unwrap_err().to_string();
            assert!(message.contains(key) && !message.contains("secret"), "{message}");
        }
        assert_eq!(set("table.exec.sort.default-limit", "-1").unwrap(), SettingEffect::Applied);
        assert_eq!(set("table.exec.legacy-cast-behaviour", "disabled").unwrap(), SettingEffect::Applied);
    }

    #[test]
    fn no_harmless_name_hides_a_setting_that_matters() {
        let implemented = KNOWN.iter().map(|(name, _)| *name);
        for key in implemented.chain(UNSUPPORTED.iter().map(|setting| setting.name)) {
            assert!(!harmless().any(|name| matches(name, key)), "{key}");
        }
    }
}
