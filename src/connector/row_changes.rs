//! What a source implements if it reads a database's log.
//!
//! Such a log does not hold whole changes: it may lack the old row, or the values that did not change, and it empties
//! a table in one entry. So the source emits each entry as one row, with hidden columns that say what it means, and the
//! planner adds a step that applies the entries to a copy of the table and emits a full changelog.

use crate::Result;

/// What a row of a source with a [`ChangeLayout`] does to the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ChangeKind {
    /// The row was in the table at a snapshot.
    SnapshotRow,
    /// The snapshot is complete. A row of an earlier snapshot that it did not repeat has been deleted.
    SnapshotEnd,
    Insert,
    Update,
    Delete,
    Truncate,
}

impl ChangeKind {
    /// The inverse of `kind as u8`.
    pub fn from_code(code: u8) -> Option<Self> {
        let kinds =
            [Self::SnapshotRow, Self::SnapshotEnd, Self::Insert, Self::Update, Self::Delete, Self::Truncate];
        kinds.get(usize::from(code)).copied()
    }

    /// Whether the row holds the values of a row that is in the table afterwards.
    pub fn adds_row(self) -> bool {
        matches!(self, Self::SnapshotRow | Self::Insert | Self::Update)
    }
}

/// The number of a job's first snapshot of a table. A snapshot that is cut short is followed by one with the next number.
pub const FIRST_SNAPSHOT: i64 = 1;

/// Describes the columns of a source that reads a database's log. Each index is into the source's schema, in which the
/// hidden columns come last.
#[derive(Clone, Debug)]
pub struct ChangeLayout {
    /// The columns that identify a row: the primary key, or else all physical columns.
    pub key: Vec<usize>,
    /// Whether no two rows have the same key.
    pub is_key_unique: bool,
    /// The first hidden column. It holds a [`ChangeKind`] as a `UInt8`.
    pub kind_column: usize,
    /// The number of the latest snapshot, as an `Int64`.
    pub snapshot_column: usize,
    /// Null, or a bitmap with a bit for each column whose value an update has left out because it did not change.
    pub unchanged_column: usize,
    /// The key that the row had before an update or a delete.
    pub old_key: Vec<usize>,
    /// The metadata columns that describe the change and not the row, such as the time of its commit.
    pub commit_columns: Vec<usize>,
    /// The metadata columns that are to hold the kind of each emitted row, such as `-U`.
    pub row_kind_columns: Vec<usize>,
    /// The physical columns, if the job is to get each change as an insert.
    pub append_only_columns: Option<Vec<usize>>,
    /// Names the log. The sources of one log advance together, so that no transaction is split among micro-batches.
    pub log: String,
    /// Names the subscription to the log, such as `the replication slot orders`. Two sources cannot share one.
    pub subscription: String,
}

/// The reader of a source with a [`ChangeLayout`]. Before each poll the runtime asks all readers of one log how far they
/// can go, and limits each to the least of their answers.
pub trait TransactionLogReader {
    /// Says how far the next poll could go. A transaction of more than `max_bytes` is returned in parts.
    fn readiness(&mut self, max_bytes: usize) -> Result<LogReadiness>;

    fn limit_next_poll(&mut self, limit: LogPollLimit);
}

/// How far in the log one [`TransactionLogReader`] can go.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogReadiness {
    /// The position up to which the next poll could return whole transactions. `None` during a snapshot.
    pub ready_position: Option<u64>,
    /// In a run with `once`, the least position at which the reader could pause, as soon as it knows one.
    pub pause_position: Option<u64>,
}

/// How far the next poll of every reader of one log goes.
#[derive(Clone, Copy, Debug)]
pub struct LogPollLimit {
    /// The poll returns the transactions up to this position.
    pub position: u64,
    /// Whether the readers pause there. They do so together, so that the run ends with no transaction read in part.
    pub is_last: bool,
}
