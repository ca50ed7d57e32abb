//! The rolling policy, which says at what size or age a data file ends and the next one begins.

use std::time::Duration;

use crate::options::{Options, parse_duration, parse_size};
use crate::store::Location;
use crate::time::Millis;
use crate::{Error, Result};

const DEFAULT_FILE_SIZE: u64 = 128 << 20;
const DEFAULT_ROLLOVER_INTERVAL: Duration = Duration::from_secs(60);
/// A file can be twice its nominal size, and S3 copies at most 5 GB in one request.
const MAX_REMOTE_FILE_SIZE: u64 = 2 << 30;

/// The limits at which a file is finished, as in Flink's `sink.rolling-policy.*` options.
#[derive(Clone, Copy, Debug)]
pub struct RollingPolicy {
    /// A file ends once it has this many bytes. It grows by whole [pieces](super::piece::FilePiece), which writers
    /// stage between two checkpoints. A piece may itself be nearly this large, so a file can reach twice this size.
    pub file_size: u64,
    /// A file ends at the first checkpoint barrier at which its oldest row has waited this long, in processing time.
    rollover_interval: Duration,
    /// Whether the files of all partitions end as soon as one of them is old enough. A table with a log then gets one
    /// commit in each interval, however many partitions it has.
    pub expires_together: bool,
}

impl RollingPolicy {
    pub const FILE_SIZE_OPTION: &str = "sink.rolling-policy.file-size";
    pub const ROLLOVER_OPTION: &str = "sink.rolling-policy.rollover-interval";
    /// Flink's `check-interval` is accepted and has no effect: the age of files is checked at every checkpoint.
    pub const OPTIONS: [&str; 3] =
        [Self::FILE_SIZE_OPTION, Self::ROLLOVER_OPTION, "sink.rolling-policy.check-interval"];

    pub fn from_options(options: &Options) -> Result<Self> {
        let file_size = options.get_parsed(Self::FILE_SIZE_OPTION, parse_size)?;
        let rollover_interval = options.get_parsed(Self::ROLLOVER_OPTION, parse_duration)?;
        Ok(Self {
            file_size: file_size.unwrap_or(DEFAULT_FILE_SIZE),
            rollover_interval: rollover_interval.unwrap_or(DEFAULT_ROLLOVER_INTERVAL),
            expires_together: false,
        })
    }

    /// Fails if the store at `root` cannot publish files of this policy's size.
    pub fn check_store(&self, root: &Location) -> Result<()> {
        if root.local_path.is_none() && self.file_size > MAX_REMOTE_FILE_SIZE {
            let option = Self::FILE_SIZE_OPTION;
            return Err(Error::invalid(format!("'{option}' is at most 2GB in a cloud store")).near(option));
        }
        Ok(())
    }

    /// Whether a file whose first row was written at `started_at` is old enough to end at `now`.
    pub(super) fn is_expired(&self, started_at: Millis, now: Millis) -> bool {
        self.rollover_interval.is_zero() || started_at.after(self.rollover_interval) <= now
    }
}
