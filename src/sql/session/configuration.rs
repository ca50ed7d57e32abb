//! A session's settings in their three layers: the defaults, the script's, and those that win over both.

use std::collections::BTreeSet;

use crate::Result;
use crate::settings::{self, SettingEffect, Settings};
use crate::state::checkpoint::PlanVersion;

type Layer = Vec<(String, String)>;

#[derive(Clone)]
pub struct Configuration {
    defaults: Settings,
    /// Neither layer keeps an ignored setting, whose value may be a secret.
    set: Layer,
    forced: Layer,
    current: Settings,
    ignored: BTreeSet<String>,
}

impl Configuration {
    pub fn new(defaults: Settings) -> Self {
        Self {
            current: defaults.clone(),
            defaults,
            set: Vec::new(),
            forced: Vec::new(),
            ignored: BTreeSet::new(),
        }
    }

    pub fn current(&self) -> &Settings {
        &self.current
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        self.put(key, value, |layers| &mut layers.set)
    }

    pub fn force(&mut self, key: &str, value: &str) -> Result<()> {
        self.put(key, value, |layers| &mut layers.forced)
    }

    /// Applies to the next statement, so it must be given for each.
    pub fn use_plan_version(&mut self, version: PlanVersion) {
        self.current.plan_version = version;
    }

    /// Takes back one `SET`, or all.
    pub fn reset(&mut self, key: Option<&str>) -> Result<()> {
        if let Some(key) = key {
            settings::check_name(key)?;
        }
        self.set.retain(|(set, _)| key.is_some_and(|key| key != set));
        self.settle()
    }

    /// The settings that were given a value, in order of name.
    pub fn given(&self) -> std::collections::BTreeMap<&str, &str> {
        self.set.iter().chain(&self.forced).map(|(key, value)| (key.as_str(), value.as_str())).collect()
    }

    /// The keys that had no effect since the last call.
    pub fn take_ignored(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.ignored)
    }

    fn put(&mut self, key: &str, value: &str, layer: fn(&mut Self) -> &mut Layer) -> Result<()> {
        if self.defaults.clone().set(key, value)? == SettingEffect::Ignored {
            self.ignored.insert(key.to_owned());
            return Ok(());
        }
        layer(self).retain(|(earlier, _)| earlier != key);
        layer(self).push((key.to_owned(), value.to_owned()));
        self.settle()
    }

    fn settle(&mut self) -> Result<()> {
        self.current = self.defaults.clone();
        self.set
            .iter()
            .chain(&self.forced)
            .try_for_each(|(key, value)| self.current.set(key, value).map(drop))
    }
}
