//! The settings of a job, by their Flink names.

mod flink;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::timezone::Tz;
use serde::{Deserialize, Serialize};

use crate::options::{self, parse_boolean, parse_count, parse_duration, parse_size};
use crate::state::KEY_GROUPS;
use crate::state::checkpoint::PlanVersion;
use crate::store::StoreRegistry;
use crate::{Error, Result};

pub const DEFAULT_WORKER_TIMEOUT: Duration = Duration::from_secs(20);

/// Decides what is late and what is emitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RuntimeMode {
    Batch,
    Streaming,
}

/// What became of a key given to [`Settings::set`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingEffect {
    Applied,
    /// It tunes Flink's JVM, cluster, client or optimizer, and means nothing here.
    Ignored,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// `None` is automatic: batch when every source is bounded.
    pub mode: Option<RuntimeMode>,
    pub parallelism: usize,
    /// The session's time zone, spelt as Arrow takes it. Every `TIMESTAMP_LTZ` column carries it.
    pub zone: Arc<str>,
    pub checkpoint_dir: Option<String>,
    pub checkpoint_interval: Duration,
    pub state_ttl: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    /// Change events may repeat, so a changelog table is read as upserts by its primary key.
    pub normalize_changelogs: bool,
    /// `None` leaves the size of a micro-batch to the driver.
    pub max_rows: Option<usize>,
    pub max_wait: Duration,
    /// `None` is a share of the machine's memory.
    pub memory_limit: Option<u64>,
    /// Where late, unreadable and evicted rows are kept.
    pub rejects: Option<String>,
    /// Take what unbounded sources hold now, checkpoint and stop.
    pub once: bool,
    /// The URLs of the processes that run the stages. With none, this one does.
    pub workers: Vec<String>,
    /// A worker that is silent for this long is given up.
    pub worker_timeout: Duration,
    /// Without it, only the rules run that a query cannot do without.
    pub optimizer_enabled: bool,
    /// No key sets it. A job that resumes takes it from its checkpoint.
    pub plan_version: PlanVersion,
    pub stores: StoreRegistry,
}

/// The cores that this process may use.
pub fn available_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: None,
            parallelism: available_cores().min(KEY_GROUPS),
            zone: "UTC".into(),
            checkpoint_dir: None,
            checkpoint_interval: Duration::from_secs(10),
            state_ttl: None,
            idle_timeout: None,
            normalize_changelogs: false,
            max_rows: None,
            max_wait: Duration::from_millis(10),
            memory_limit: None,
            rejects: None,
            once: false,
            workers: Vec::new(),
            worker_timeout: DEFAULT_WORKER_TIMEOUT,
            optimizer_enabled: true,
            plan_version: PlanVersion::LATEST,
            stores: StoreRegistry::default(),
        }
    }
}

type Setter = fn(&mut Settings, &str) -> Result<()>;

const KNOWN: &[(&str, Setter)] = &[
    ("execution.runtime-mode", |s, v| mode(v).map(|v| s.mode = v)),
    ("parallelism.default", |s, v| parallelism(v).map(|v| s.parallelism = v)),
    ("table.local-time-zone", |s, v| zone(v).map(|v| s.zone = v)),
    ("execution.checkpointing.dir", checkpoint_dir),
    ("state.checkpoints.dir", checkpoint_dir),
    ("state.backend.fs.checkpointdir", checkpoint_dir),
    ("execution.checkpointing.interval", |s, v| parse_duration(v).map(|v| s.checkpoint_interval = v)),
    ("table.exec.state.ttl", |s, v| zero_is_none(v).map(|v| s.state_ttl = v)),
    ("table.exec.source.idle-timeout", |s, v| zero_is_none(v).map(|v| s.idle_timeout = v)),
    ("table.exec.source.cdc-events-duplicate", |s, v| parse_boolean(v).map(|v| s.normalize_changelogs = v)),
    ("sakia.micro-batch.max-rows", |s, v| parse_count(v).map(|v| s.max_rows = Some(v))),
    ("sakia.micro-batch.max-wait", |s, v| parse_duration(v).map(|v| s.max_wait = v)),
    ("sakia.memory-limit", |s, v| parse_size(v).map(|v| s.memory_limit = Some(v))),
    ("sakia.optimizer.enabled", |s, v| options::parse_boolean(v).map(|v| s.optimizer_enabled = v)),
    ("sakia.worker-timeout", |s, v| worker_timeout(v).map(|v| s.worker_timeout = v)),
];

impl Settings {
    pub fn set(&mut self, key: &str, value: &str) -> Result<SettingEffect> {
        if let Some((_, setter)) = KNOWN.iter().find(|(known, _)| *known == key) {
            return options::parse_option(key, value, |value| setter(self, value))
                .map(|()| SettingEffect::Applied);
        }
        if let Some(effect) = flink::effect_of(key, value)? {
            return Ok(effect);
        }
        Err(unknown_setting(key))
    }
}

/// Fails unless a setting has this name.
#[cfg(feature = "sql")]
pub fn check_name(key: &str) -> Result<()> {
    if KNOWN.iter().any(|(known, _)| *known == key) || flink::is_known(key) {
        return Ok(());
    }
    Err(unknown_setting(key))
}

fn unknown_setting(key: &str) -> Error {
    options::unknown_name("setting", key, KNOWN.iter().map(|(known, _)| *known).chain(flink::harmless()))
}

fn mode(text: &str) -> Result<Option<RuntimeMode>> {
    match text.to_lowercase().as_str() {
        "automatic" => Ok(None),
        "batch" => Ok(Some(RuntimeMode::Batch)),
        "streaming" => Ok(Some(RuntimeMode::Streaming)),
        _ => Err(Error::invalid(format!("'{text}' is not batch, streaming or automatic"))),
    }
}

fn parallelism(text: &str) -> Result<usize> {
    match parse_count(text)? {
        partitions if partitions <= KEY_GROUPS => Ok(partitions),
        partitions => Err(Error::invalid(format!("{partitions} is above the limit of {KEY_GROUPS}"))),
    }
}

fn zone(text: &str) -> Result<Arc<str>> {
    // Flink writes a fixed offset as GMT+08:00.
    let offset = ["GMT", "UTC"].iter().find_map(|head| text.strip_prefix(head));
    let name = offset.filter(|offset| offset.starts_with(['+', '-'])).unwrap_or(text);
    match name.parse::<Tz>() {
        Ok(_) => Ok(name.into()),
        Err(_) => {
            Err(options::unknown_name("time zone", text, chrono_tz::TZ_VARIANTS.iter().map(|tz| tz.name())))
        }
    }
}

fn checkpoint_dir(settings: &mut Settings, url: &str) -> Result<()> {
    settings.checkpoint_dir = Some(url.to_owned());
    Ok(())
}

fn worker_timeout(text: &str) -> Result<Duration> {
    let within = Duration::from_millis(100)..=Duration::from_secs(24 * 3600);
    let timeout = Some(parse_duration(text)?).filter(|timeout| within.contains(timeout));
    timeout.ok_or_else(|| Error::invalid(format!("'{text}' is not between 100 ms and a day")))
}

fn zero_is_none(text: &str) -> Result<Option<Duration>> {
    Ok(Some(parse_duration(text)?).filter(|duration| !duration.is_zero()))
}
