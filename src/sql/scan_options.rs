//! The options of a table that the engine reads itself, whatever the table's connector: when the table is idle, and
//! when a lookup join reads it again.

use std::time::Duration;

use crate::connector::ReloadSchedule;
use crate::options::{Options, parse_duration};
use crate::{Error, Result};

const WATERMARK_PREFIX: &str = "scan.watermark.";
const IDLE_TIMEOUT_OPTION: &str = "scan.watermark.idle-timeout";
const EMIT_STRATEGY_OPTION: &str = "scan.watermark.emit.strategy";

/// These change no result: a source that is ahead in event time always waits for the others' backlog.
const ALIGNMENT_OPTIONS: [&str; 3] = [
    "scan.watermark.alignment.group",
    "scan.watermark.alignment.max-drift",
    "scan.watermark.alignment.update-interval",
];

/// How the engine reads one table.
pub struct ScanOptions {
    /// Replaces the job's idle timeout. Zero turns it off.
    pub idle_timeout: Option<Duration>,
    pub reload: Option<ReloadSchedule>,
}

/// Whether `key` belongs to [`ScanOptions`], and so is not passed to the connector.
pub fn is_scan_option(key: &str) -> bool {
    key.starts_with(WATERMARK_PREFIX) || ReloadSchedule::is_option(key)
}

impl ScanOptions {
    /// Reads and checks these options among all the `options` of a table. `zone` is the session's time zone.
    pub fn parse(options: &Options, zone: &str) -> Result<Self> {
        let watermark_options: Options =
            options.iter().filter(|(key, _)| key.starts_with(WATERMARK_PREFIX)).collect();
        watermark_options.reject_unknown_keys(
            &[&[IDLE_TIMEOUT_OPTION, EMIT_STRATEGY_OPTION], &ALIGNMENT_OPTIONS[..]].concat(),
        )?;
        options.get_parsed(EMIT_STRATEGY_OPTION, check_emit_strategy)?;
        Ok(Self {
            idle_timeout: options.get_parsed(IDLE_TIMEOUT_OPTION, parse_duration)?,
            reload: ReloadSchedule::from_options(options, zone)?,
        })
    }
}

/// Both strategies get a watermark for each row, which is one of the outcomes that a periodic one can have.
fn check_emit_strategy(value: &str) -> Result<()> {
    match value.to_lowercase().as_str() {
        "on-event" | "on-periodic" => Ok(()),
        _ => Err(Error::invalid(format!("'{value}' is not on-event or on-periodic"))),
    }
}
