//! The options of a Delta table.

use std::time::Duration;

use arrow::datatypes::{DataType, TimeUnit};
use delta_kernel::Version;

use crate::connector::TableSpec;
use crate::format::parse_column;
use crate::options::{Options, parse_boolean, parse_duration};
use crate::time::{Millis, raw_ticks};
use crate::{Error, Result};

const TABLE_PATH: &str = "table-path";
const PATH: &str = "path";
const MODE: &str = "mode";
const VERSION_AS_OF: &str = "versionAsOf";
const TIMESTAMP_AS_OF: &str = "timestampAsOf";
const STARTING_VERSION: &str = "startingVersion";
const STARTING_TIMESTAMP: &str = "startingTimestamp";
const UPDATE_CHECK_INTERVAL: &str = "updateCheckIntervalMillis";
const IGNORE_DELETES: &str = "ignoreDeletes";
const SKIP_CHANGE_COMMITS: &str = "skipChangeCommits";
const READ_CHANGE_FEED: &str = "readChangeFeed";
const TABLE_PROPERTY_PREFIX: &str = "delta.";

/// Every option but those that all table formats share.
pub const KEYS: [&str; 12] = [
    TABLE_PATH,
    PATH,
    MODE,
    VERSION_AS_OF,
    TIMESTAMP_AS_OF,
    STARTING_VERSION,
    STARTING_TIMESTAMP,
    UPDATE_CHECK_INTERVAL,
    IGNORE_DELETES,
    SKIP_CHANGE_COMMITS,
    READ_CHANGE_FEED,
    "delta.*",
];

/// As in Flink's Delta connector.
const DEFAULT_UPDATE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The path or URL of the table's folder.
pub fn table_path(options: &Options) -> Result<&str> {
    check_not_both(options, TABLE_PATH, PATH)?;
    options.get(PATH).map_or_else(|| options.required(TABLE_PATH), Ok)
}

/// The options that are properties of the Delta table, such as `delta.appendOnly`.
pub fn table_properties(options: &Options) -> Vec<(String, String)> {
    let properties = options.iter().filter(|(key, _)| key.starts_with(TABLE_PROPERTY_PREFIX));
    properties.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Fails if the table stands for an earlier version, which cannot be written.
pub fn reject_time_travel(options: &Options) -> Result<()> {
    match [VERSION_AS_OF, TIMESTAMP_AS_OF].into_iter().find(|key| options.get(key).is_some()) {
        Some(key) => Err(Error::invalid(format!("a table with '{key}' cannot be written"))
            .help("remove the option, and give it as a hint where the table is read")
            .near(key)),
        None => Ok(()),
    }
}

fn check_not_both(options: &Options, first: &str, second: &str) -> Result<()> {
    if options.get(first).is_some() && options.get(second).is_some() {
        return Err(Error::invalid(format!("'{first}' and '{second}' cannot both be set")).near(second));
    }
    Ok(())
}

/// Where a job without a checkpoint starts to read.
#[derive(Clone, Copy, Debug)]
pub enum DeltaStart {
    /// With all the rows of a version.
    Snapshot(VersionChoice),
    /// With the changes of a commit. For [`VersionChoice::Latest`], it is the next commit.
    Commit(VersionChoice),
}

/// Picks a version of a table.
#[derive(Clone, Copy, Debug)]
pub enum VersionChoice {
    Latest,
    Number(Version),
    Time(Millis),
}

/// What a source does with a commit that removes rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovalPolicy {
    Refuse,
    /// Skips the commit if it adds no rows, and refuses it otherwise.
    IgnoreDeletes,
    /// Skips the commit, with any rows that it adds.
    SkipCommit,
    /// Emits its changes as a changelog.
    ReadChangeFeed,
}

/// The checked options of a source.
#[derive(Clone, Copy, Debug)]
pub struct DeltaReadOptions {
    pub start: DeltaStart,
    /// The time between two looks for new commits. `None` if the table is not followed.
    pub follow_interval: Option<Duration>,
    pub removals: RemovalPolicy,
}

impl DeltaReadOptions {
    pub fn new(table: &TableSpec) -> Result<Self> {
        let options = &table.options;
        let is_streaming = options.get_parsed(MODE, parse_is_streaming)?.unwrap_or(false);
        let removals = removal_policy(options)?;
        let start = start(table)?;
        let needs = |keys: &[&str], need: &str| match keys.iter().find(|key| options.get(key).is_some()) {
            Some(key) => Err(Error::invalid(format!("'{key}' needs {need}")).near(*key)),
            None => Ok(()),
        };
        if is_streaming {
            needs(&[VERSION_AS_OF, TIMESTAMP_AS_OF], "'mode' = 'batch'")
                .map_err(|error| error.help("a stream starts at 'startingVersion' or 'startingTimestamp'"))?;
        } else if removals != RemovalPolicy::ReadChangeFeed {
            needs(
                &[STARTING_VERSION, STARTING_TIMESTAMP],
                "'mode' = 'streaming' or 'readChangeFeed' = 'true'",
            )?;
        } else if matches!(start, DeltaStart::Snapshot(_)) {
            needs(&[READ_CHANGE_FEED], "'mode' = 'streaming', 'startingVersion' or 'startingTimestamp'")?;
        }
        let interval = options.get_parsed(UPDATE_CHECK_INTERVAL, parse_interval)?;
        let follow_interval = is_streaming.then(|| interval.unwrap_or(DEFAULT_UPDATE_CHECK_INTERVAL));
        Ok(Self { start, follow_interval, removals })
    }
}

fn removal_policy(options: &Options) -> Result<RemovalPolicy> {
    let policies = [
        (READ_CHANGE_FEED, RemovalPolicy::ReadChangeFeed),
        (SKIP_CHANGE_COMMITS, RemovalPolicy::SkipCommit),
        (IGNORE_DELETES, RemovalPolicy::IgnoreDeletes),
    ];
    let mut chosen: Option<(&str, RemovalPolicy)> = None;
    for (key, policy) in policies {
        if options.get_parsed(key, parse_boolean)? == Some(true)
            && let Some((other_key, _)) = chosen.replace((key, policy))
        {
            return Err(Error::invalid(format!("'{other_key}' and '{key}' cannot both be true")).near(key));
        }
    }
    Ok(chosen.map_or(RemovalPolicy::Refuse, |(_, policy)| policy))
}

fn start(table: &TableSpec) -> Result<DeltaStart> {
    let options = &table.options;
    let keys = [VERSION_AS_OF, TIMESTAMP_AS_OF, STARTING_VERSION, STARTING_TIMESTAMP];
    let mut given = keys.into_iter().filter(|key| options.get(key).is_some());
    if let (Some(first), Some(second)) = (given.next(), given.next()) {
        check_not_both(options, first, second)?;
    }
    let choice = |version_key: &str, time_key: &str| -> Result<Option<VersionChoice>> {
        let time = options.get_parsed(time_key, |text| parse_time(text, table))?;
        Ok(options.get_parsed(version_key, parse_version)?.or(time))
    };
    Ok(match choice(STARTING_VERSION, STARTING_TIMESTAMP)? {
        Some(commit) => DeltaStart::Commit(commit),
        None => {
            DeltaStart::Snapshot(choice(VERSION_AS_OF, TIMESTAMP_AS_OF)?.unwrap_or(VersionChoice::Latest))
        }
    })
}

fn parse_is_streaming(text: &str) -> Result<bool> {
    match text.trim().to_lowercase().as_str() {
        "streaming" => Ok(true),
        "batch" => Ok(false),
        _ => Err(Error::invalid(format!("'{text}' is not batch or streaming"))),
    }
}

fn parse_version(text: &str) -> Result<VersionChoice> {
    if text.trim().eq_ignore_ascii_case("latest") {
        return Ok(VersionChoice::Latest);
    }
    match text.trim().parse::<i64>().map(Version::try_from) {
        Ok(Ok(version)) => Ok(VersionChoice::Number(version)),
        _ => Err(Error::invalid(format!("'{text}' is not the number of a version, or latest"))),
    }
}

/// Parses a time, which is in the session's time zone unless it has an offset.
fn parse_time(text: &str, table: &TableSpec) -> Result<VersionChoice> {
    let instant = DataType::Timestamp(TimeUnit::Millisecond, Some(table.zone.clone()));
    match parse_column([Some(text.trim())], &instant, &table.zone) {
        Ok(time) if time.null_count() == 0 => Ok(VersionChoice::Time(Millis(raw_ticks(&time)?[0]))),
        _ => Err(Error::invalid(format!("'{text}' is not a time, such as 2025-03-01 12:00:00"))),
    }
}

fn parse_interval(text: &str) -> Result<Duration> {
    let interval = parse_duration(text)?;
    if interval.is_zero() {
        return Err(Error::invalid("it must be above zero"));
    }
    Ok(interval)
}
