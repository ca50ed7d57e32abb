//! Runs a job step by step in a test, with a clock that the test controls.
//!
//! ```
//! use sakia::arrow::datatypes::{DataType, Field, Schema};
//! use sakia::prelude::*;
//! use sakia::testing::{Harness, Input};
//!
//! #[derive(serde::Serialize)]
//! struct Click { page: &'static str }
//!
//! let job = Job::new();
//! let clicks = Input::new(&job, Schema::new(vec![Field::new("page", DataType::Utf8, true)]))?;
//! let counts = clicks
//!     .table()
//!     .key_by([col("page")])
//!     .window(Window::tumbling(minutes(1)).processing_time())
//!     .aggregate([count_rows().alias("clicks")])?
//!     .select([col("page"), col("clicks")])?
//!     .collect()?;
//!
//! let mut harness = Harness::new(&job)?;
//! clicks.push(&[Click { page: "home" }, Click { page: "home" }])?;
//! harness.step()?;
//! assert!(counts.is_empty());
//!
//! harness.checkpoint()?;
//! harness.restore(3)?;
//! harness.advance(minutes(1))?;
//! assert_eq!(counts.to_json()?, [r#"{"page":"home","clicks":2}"#]);
//! # Ok::<(), sakia::Error>(())
//! ```

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use object_store::memory::InMemory;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use super::job::{JOB_NUMBER, Job, PARALLELISM_SETTING};
use super::metrics::Metrics;
use super::table::Table;
use super::user_data::{conform_batch, table_schema};
use crate::connector::{
    InputStatus, MemorySource, PollBudget, PollResult, ResumePoint, ScanRequest, SourceConnector,
    SourceReader,
};
use crate::plan::SourceTable;
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::settings::Settings;
use crate::state::StateSnapshot;
use crate::time::Millis;
use crate::{Error, ErrorKind, Result};

/// A source that a test pushes rows into. It is unbounded, and ends only when it is closed. It keeps every row, so
/// that a restored job can read them again.
#[derive(Clone, Debug)]
pub struct Input {
    source: PushSource,
    table: Table,
}

impl Input {
    /// Adds a source with these columns to `job`.
    pub fn new(job: &Job, schema: impl Into<SchemaRef>) -> Result<Self> {
        let schema = table_schema(&schema.into(), &job.settings().zone)?;
        let source = PushSource { schema, pushed: Arc::default() };
        let table = Table::scan(job, SourceTable::unnamed("input", Arc::new(source.clone())))?;
        Ok(Self { source, table })
    }

    /// The table of the pushed rows.
    pub fn table(&self) -> Table {
        self.table.clone()
    }

    /// Pushes structs or maps whose fields are named like the columns. A missing field is null. A timestamp is a
    /// string, or a number in the column's unit.
    pub fn push<T: Serialize>(&self, rows: &[T]) -> Result<()> {
        let builder = arrow::json::ReaderBuilder::new(self.source.schema.clone()).with_strict_mode(true);
        let mut decoder = builder.build_decoder()?;
        decoder.serialize(rows)?;
        match decoder.flush()? {
            Some(batch) => self.push_batch(&batch),
            None => Ok(()),
        }
    }

    /// Pushes a batch that has the input's columns.
    pub fn push_batch(&self, batch: &RecordBatch) -> Result<()> {
        let batch = conform_batch(batch, &self.source.schema)?;
        let mut pushed = self.source.pushed.lock();
        if pushed.is_closed {
            return Err(Error::invalid("the input is closed"));
        }
        pushed.batches.push(batch);
        Ok(())
    }

    /// Ends the input, which closes every window.
    pub fn close(&self) {
        self.source.pushed.lock().is_closed = true;
    }
}

/// The source connector behind an [`Input`]. Clones share the pushed rows.
#[derive(Clone, Debug)]
struct PushSource {
    schema: SchemaRef,
    pushed: Arc<Mutex<PushedBatches>>,
}

/// Everything that has been pushed into an [`Input`].
#[derive(Debug, Default)]
struct PushedBatches {
    batches: Vec<RecordBatch>,
    is_closed: bool,
}

impl SourceConnector for PushSource {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn describe(&self) -> String {
        "pushed rows".into()
    }

    fn identity(&self) -> String {
        self.describe()
    }

    fn is_bounded(&self) -> bool {
        false
    }

    fn open(&self, request: ScanRequest, resume: Option<ResumePoint>) -> Result<Box<dyn SourceReader>> {
        let position = resume.map_or(0.into(), |resume| resume.position);
        Ok(Box::new(PushSourceReader { source: self.clone(), request, position }))
    }
}

/// Reads a [`PushSource`]. Each poll resumes a [`MemorySource`] over the batches that have been pushed so far.
struct PushSourceReader {
    source: PushSource,
    request: ScanRequest,
    /// The position of the memory source after the last poll.
    position: Value,
}

impl SourceReader for PushSourceReader {
    fn poll(&mut self, budget: PollBudget, now: Millis) -> Result<PollResult> {
        let pushed = self.source.pushed.lock();
        let so_far =
            MemorySource { schema: self.source.schema(), batches: pushed.batches.clone(), row_kinds: None };
        let resume = ResumePoint { position: self.position.clone(), runs: Vec::new() };
        let mut reader = so_far.open(self.request.clone(), Some(resume))?;
        let mut poll = reader.poll(budget, now)?;
        self.position = reader.checkpoint(&mut StateSnapshot::default())?;
        if poll.status == InputStatus::Ended && !pushed.is_closed {
            poll.status = if self.request.once { InputStatus::Paused } else { InputStatus::CaughtUp };
        }
        poll.fraction_read = None;
        Ok(poll)
    }

    fn checkpoint(&mut self, _: &mut StateSnapshot) -> Result<Value> {
        Ok(self.position.clone())
    }
}

/// A step ends after this many consecutive micro-batches without a backlog. One is not enough, because a source that
/// was ahead in event time may have been waiting for another's backlog.
const QUIET_MICRO_BATCHES: usize = 2;

/// Runs a job on the test's thread, and only when the test tells it to.
///
/// The clock starts at the epoch. Checkpoints are taken only on request, and are kept in memory even if the job has
/// a checkpoint folder. The job's real sources and sinks are used.
pub struct Harness {
    job: Job,
    settings: Settings,
    handle: JobHandle,
    /// `None` after the job has finished or failed.
    driver: Option<Driver>,
    has_finished: bool,
    now: Millis,
}

impl Harness {
    /// Validates the job, and opens its sources and sinks.
    pub fn new(job: &Job) -> Result<Self> {
        let mut settings = job.settings();
        settings.stores.register("memory://harness", Arc::new(InMemory::new()));
        settings.checkpoint_dir = Some("memory://harness/checkpoints".into());
        let parallelism = settings.parallelism;
        let mut harness = Self {
            job: job.clone(),
            settings,
            handle: job.new_handle(),
            driver: None,
            has_finished: false,
            now: Millis(0),
        };
        harness.restore(parallelism)?;
        Ok(harness)
    }

    /// Runs the job until its sources have no more rows for now. If they have all ended, commits the output.
    pub fn step(&mut self) -> Result<()> {
        let mut quiet_count = 0;
        while quiet_count < QUIET_MICRO_BATCHES && !self.has_finished {
            let now = self.now;
            match self.with_driver(|driver| driver.run_micro_batch(now))? {
                MicroBatchOutcome::Backlog => quiet_count = 0,
                MicroBatchOutcome::CaughtUp => quiet_count += 1,
                MicroBatchOutcome::Done => {
                    self.with_driver(Driver::finish)?;
                    self.driver = None;
                    self.has_finished = true;
                }
            }
        }
        Ok(())
    }

    /// Advances the clock, and then takes a [`step`](Self::step). Rows that were pushed since the last step arrive
    /// at the new time.
    pub fn advance(&mut self, by: Duration) -> Result<()> {
        self.now = self.now.after(by);
        self.step()
    }

    /// Takes a checkpoint, and commits the output so far.
    pub fn checkpoint(&mut self) -> Result<()> {
        if self.has_finished { Ok(()) } else { self.with_driver(Driver::checkpoint) }
    }

    /// Simulates a crash, and restarts the job from its last checkpoint with this parallelism.
    pub fn restore(&mut self, parallelism: usize) -> Result<()> {
        self.settings.set(PARALLELISM_SETTING, &parallelism.to_string())?;
        // The old driver must be gone before the new one opens the sources and sinks.
        self.driver = None;
        self.has_finished = false;
        let plan = self.job.plan(&self.settings)?;
        self.driver = Some(Driver::start(plan, &self.settings, JOB_NUMBER, &self.handle)?);
        Ok(())
    }

    /// Whether every source has ended and the output is committed.
    pub fn is_finished(&self) -> bool {
        self.has_finished
    }

    /// The metrics of the job. The totals include every attempt, so rows that are read again after a restore count
    /// twice.
    pub fn metrics(&self) -> Metrics {
        Metrics::snapshot(&self.handle, &self.job.counters())
    }

    /// Calls `action` on the driver. An error fails the job, until it is restored.
    fn with_driver<T>(&mut self, action: impl FnOnce(&mut Driver) -> Result<T>) -> Result<T> {
        let Some(driver) = &mut self.driver else {
            return Err(Error::failed("the job has failed").help("restore it to go on"));
        };
        let result = action(driver);
        if result.is_err() {
            self.driver = None;
        }
        result.map_err(|error| error.with_kind(ErrorKind::Failed))
    }
}

impl fmt::Debug for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Harness").field("job", &self.job).field("now", &self.now.0).finish_non_exhaustive()
    }
}
