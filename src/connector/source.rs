//! What a source must do: cut its input into splits, in order, and say where it stands.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Expr;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::format::read::DecodedRows;
use crate::settings::RuntimeMode;
use crate::state::StateSnapshot;
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

/// A table that can be read.
pub trait SourceConnector: Debug + Send + Sync {
    /// The physical columns, then the metadata columns.
    fn schema(&self) -> SchemaRef;

    /// One line for plans. It holds no secret.
    fn describe(&self) -> String;

    /// What a checkpoint's position must have been taken from to be of use, such as the topic.
    fn identity(&self) -> String;

    fn is_bounded(&self) -> bool;

    /// Whether its rows are a changelog.
    fn is_changelog(&self) -> bool {
        false
    }

    /// The key's columns, if its changelog is upserts: `UpdateAfter` rows that replace any row of their
    /// key, and `Delete` rows whose other physical columns are null. The planner adds the old rows.
    fn upsert_key(&self) -> Option<Vec<usize>> {
        None
    }

    /// Whether it can go back to a checkpoint's position.
    fn is_replayable(&self) -> bool {
        true
    }

    /// Whether its format skips and counts bad records, so that a null event time is skipped too.
    fn skips_bad_records(&self) -> bool {
        false
    }

    /// Whether its rows exist only in the process that runs the job, and not for its workers.
    fn is_driver_only(&self) -> bool {
        true
    }

    /// What its readers and splits in this process have had to tell the user since the last call.
    fn take_warnings(&self) -> Vec<String> {
        Vec::new()
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>>;

    /// What takes its [tickets](SourceSplit::ticket), if its splits have any.
    fn split_deserializer(&self, _request: &ScanRequest) -> Result<Option<Box<dyn SplitDeserializer>>> {
        Ok(None)
    }
}

/// What another process needs to make the same split.
pub struct SplitDescriptor {
    pub description: Value,
    /// The split's input, not yet decoded, if that process could not fetch it cheaply.
    pub payload: Option<RecordBatch>,
}

impl SplitDescriptor {
    /// There is none for a note that JSON cannot hold, such as a path that is not UTF-8.
    pub fn new(note: impl Serialize, cargo: Option<RecordBatch>) -> Option<Self> {
        Some(Self { description: serde_json::to_value(note).ok()?, payload: cargo })
    }

    pub fn parse_description<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.description)
            .map_err(|error| Error::internal(format!("a ticket cannot be read: {error}")))
    }
}

/// Makes splits from their tickets, in another process than the reader's. Tickets come in order.
pub trait SplitDeserializer: Send {
    fn deserialize(&mut self, ticket: SplitDescriptor) -> Result<Box<dyn SourceSplit>>;
}

/// What a job wants of a source.
#[derive(Clone, Debug)]
pub struct ScanRequest {
    /// Indices into the source's schema, in the order wanted. There may be none.
    pub columns: Vec<usize>,
    /// The column that is the event time, whose statistics give ceilings and horizons.
    pub event_time_column: Option<usize>,
    /// A wanted column that is only checked for nulls. Where statistics rule nulls out, a split may
    /// fill it with any values instead of decoding it.
    pub null_checked_column: Option<usize>,
    /// Conditions on unqualified column names. The source may skip rows that fail one, and need not.
    pub filters: Vec<Expr>,
    pub mode: RuntimeMode,
    /// No step depends on arrival order, so a batch job may be given its splits in time order.
    pub any_order: bool,
    /// End with [`InputStatus::Paused`] after what the source holds now.
    pub once: bool,
    pub parallelism: usize,
}

/// What [`SourceReader::checkpoint`] gave in an earlier run.
#[derive(Debug)]
pub struct ResumePoint {
    pub position: Value,
    /// The rows of its snapshot's runs, oldest first.
    pub runs: Vec<RecordBatch>,
}

/// The most that one poll may give. A poll gives at least one row if there is one.
#[derive(Clone, Copy, Debug)]
pub struct PollBudget {
    /// A hard limit, down to 1.
    pub rows: usize,
    /// A rough limit on the decoded size.
    pub bytes: usize,
}

/// An open source. The driver calls it between micro-batches, so it does little work itself: it
/// fetches ahead in the background and leaves decoding to its splits.
pub trait SourceReader: Send {
    /// The next splits in arrival order. It never waits for input that may not come.
    fn poll(&mut self, budget: PollBudget, now: Millis) -> Result<PollResult>;

    /// The position after every split given so far. Whatever is too large to write each time goes
    /// into `snapshot` as runs.
    fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<Value>;

    /// Whether every row that this source partition holds is known to have been given. The idle timeout
    /// applies only to such a partition: one that is silent because it is still being fetched is not idle.
    fn is_caught_up(&self, _partition: &str) -> bool {
        true
    }

    /// Other processes will read most of its splits, so it should fetch no split's bytes ahead.
    fn disable_prefetch(&mut self) {}

    /// The checkpoint with this position has been committed.
    fn notify_committed(&mut self, _position: &Value) {}
}

pub struct PollResult {
    pub splits: Vec<Box<dyn SourceSplit>>,
    pub status: InputStatus,
    /// The source partitions that may still give rows. Each has a watermark of its own, and one that
    /// has given nothing holds the source's back. A file table has one.
    pub partitions: Vec<Arc<str>>,
    /// Statistics show that every row after these splits has a later event time than this. It is a
    /// batch job's watermark, and is [`Watermark::START`] where nothing is known.
    pub statistics_watermark: Watermark,
    /// The share of a bounded input that has been given, from 0 to 1, if it is known.
    pub fraction_read: Option<f64>,
}

/// What a source has beyond the splits of a poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputStatus {
    /// More rows are ready now.
    Backlog,
    /// Nothing for now.
    CaughtUp,
    /// It has given all that it held at the start of a `once` run.
    Paused,
    /// Nothing ever again.
    Ended,
}

/// Consecutive rows of one source partition that a thread can decode on its own. A split is held in
/// memory whole, so it should decode to a few megabytes, and a poll should give several for each core.
pub trait SourceSplit: Send {
    /// One of the names in [`PollResult::partitions`], or one that has just ended.
    fn partition(&self) -> Arc<str>;

    /// Its rows raise the watermark no further than this.
    fn watermark_ceiling(&self) -> Watermark {
        Watermark::END
    }

    fn descriptor(&self) -> Option<SplitDescriptor> {
        None
    }

    /// This process will decode it soon.
    fn prefetch(&self) -> Result<()> {
        Ok(())
    }

    /// Parts with a chunk of its first rows, if it can and has more. They are then worked on while in cache.
    fn decode_first_chunk(&mut self) -> Result<Option<DecodedRows>> {
        Ok(None)
    }

    /// Runs on the compute pool. It may wait for its own bytes, and must not use the pool itself.
    fn decode(self: Box<Self>) -> Result<DecodedRows>;
}
