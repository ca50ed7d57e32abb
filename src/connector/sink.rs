//! What a sink must do: stage rows in parallel, then publish them once a checkpoint holds them.
//!
//! For each checkpoint, and once at the end of a job without checkpoints, the order is:
//! every writer's `stage`, the committer's `prepare`, the manifest, the committer's `commit`.
//! The last three run in the background while writers take the next micro-batches, and finish before
//! the next `stage`.

use std::fmt::Debug;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;
use crate::chunk::Chunk;
use crate::time::Millis;

/// A table that can be written.
pub trait SinkConnector: Debug + Send + Sync {
    /// The names and types of the columns that its writers get.
    fn schema(&self) -> SchemaRef;

    /// One line for plans. It holds no secret.
    fn describe(&self) -> String;

    /// What a checkpoint's staged output must have been meant for to be of use, such as the folder.
    fn identity(&self) -> String;

    /// Whether it takes a changelog.
    fn accepts_changelog(&self) -> bool;

    fn distribution(&self) -> WriterDistribution {
        WriterDistribution::Any
    }

    /// Whether its writers must be in the process that runs the job, and not on its workers.
    fn is_driver_only(&self) -> bool {
        false
    }

    /// Called once, before any writer. With `restored`, which is what `prepare` gave for the latest
    /// checkpoint, it finishes that commit and removes what earlier attempts staged after it.
    fn open(&self, attempt: &SinkAttempt, restored: Option<Value>) -> Result<Box<dyn SinkCommitter>>;

    fn writer(&self, attempt: &SinkAttempt, partition: usize) -> Result<Box<dyn SinkWriter>>;
}

/// Which writer must get a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriterDistribution {
    Any,
    /// One writer gets every row, in arrival order.
    Single,
    /// Rows that agree in these columns go to one writer, in arrival order.
    Key(Vec<usize>),
}

/// One process's go at writing a sink.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SinkAttempt {
    /// Differs for each job and each sink in it, and stays through a resume. Safe in a file name.
    pub id: String,
    /// Higher for each resume.
    pub number: u64,
    /// Whether there are checkpoints to resume from.
    pub resumable: bool,
    /// Whether the rows are a changelog.
    pub updating: bool,
    /// Whether the job comes to an end by itself.
    pub bounded: bool,
}

/// The point between two micro-batches at which output is committed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Barrier {
    pub now: Millis,
    /// The process ends after it, so everything must be published whatever the rolling policy.
    pub last: bool,
    /// It is the last because the sink has all its rows, and not because the job was stopped.
    pub finished: bool,
}

/// One partition's end of a sink. It runs on the compute pool, and blocks when the sink is slow.
pub trait SinkWriter: Send {
    fn write(&mut self, chunk: &Chunk, now: Millis) -> Result<()>;

    /// The micro-batch has ended.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends what was written since the last barrier, and describes it for the committer.
    fn stage(&mut self, barrier: Barrier) -> Result<Value>;
}

/// The driver's end of a sink.
pub trait SinkCommitter: Send {
    /// Makes the writers' output durable, still unseen by readers. The result goes into the manifest.
    fn prepare(&mut self, staged: Vec<Value>, barrier: Barrier) -> Result<Value>;

    /// Publishes what the last `prepare` described. A crash in it is mended by the next `open`.
    fn commit(&mut self) -> Result<()>;

    /// The job has failed and its writers are gone. Removes what no manifest can hold: the last
    /// `prepare` may or may not have reached one.
    fn abort(&mut self) {}
}
