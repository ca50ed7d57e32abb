//! Tests a job step by step, on a clock that the test moves.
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
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use object_store::memory::InMemory;
use serde::Serialize;
use serde_json::Value;

use super::foreign::{adopted, table_schema};
use super::{Job, Metrics, Table};
use crate::connector::{
    InputStatus, MemorySource, PollBudget, PollResult, ResumePoint, ScanRequest, SourceConnector,
    SourceReader,
};
use crate::runtime::{Driver, JobHandle, MicroBatchOutcome};
use crate::settings::Settings;
use crate::state::StateSnapshot;
use crate::time::Millis;
use crate::{Error, ErrorKind, Result, plan};

/// A source that never ends until it is closed, and that a test pushes rows into. It keeps every row, so
/// that a restore can read them again.
#[derive(Clone, Debug)]
pub struct Input {
    log: Log,
    table: Table,
}

#[derive(Clone, Debug)]
struct Log {
    schema: SchemaRef,
    pushed: Arc<Mutex<Pushed>>,
}

#[derive(Debug, Default)]
struct Pushed {
    batches: Vec<RecordBatch>,
    closed: bool,
}

impl Input {
    /// A source of `job` with these columns.
    pub fn new(job: &Job, schema: impl Into<SchemaRef>) -> Result<Self> {
        let log = Log { schema: table_schema(&schema.into(), &job.settings().zone)?, pushed: Arc::default() };
        Ok(Self { table: Table::scan(job, plan::SourceTable::unnamed("input", Arc::new(log.clone())))?, log })
    }

    /// Its rows.
    pub fn table(&self) -> Table {
        self.table.clone()
    }

    /// Adds structs or maps whose fields are its columns. One that is missing is null, and a timestamp is
    /// text or a number of its units.
    pub fn push<T: Serialize>(&self, rows: &[T]) -> Result<()> {
        let builder = arrow::json::ReaderBuilder::new(self.log.schema.clone()).with_strict_mode(true);
        let mut decoder = builder.build_decoder()?;
        decoder.serialize(rows)?;
        decoder.flush()?.map_or(Ok(()), |batch| self.push_batch(&batch))
    }

    /// Adds a batch that has its columns.
    pub fn push_batch(&self, batch: &RecordBatch) -> Result<()> {
        let (batch, mut pushed) = (adopted(batch, &self.log.schema)?, self.log.pushed());
        if pushed.closed {
            return Err(Error::invalid("the input is closed"));
        }
        pushed.batches.push(batch);
        Ok(())
    }

    /// Ends the input, which closes every window.
    pub fn close(&self) {
        self.log.pushed().closed = true;
    }
}

impl Log {
    fn pushed(&self) -> MutexGuard<'_, Pushed> {
        self.pushed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SourceConnector for Log {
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
        Ok(Box::new(Tail {
            log: self.clone(),
            request,
            position: resume.map_or(0.into(), |resume| resume.position),
        }))
    }
}

/// Reads what has been pushed so far as batches in memory are read.
struct Tail {
    log: Log,
    request: ScanRequest,
    position: Value,
}

impl SourceReader for Tail {
    fn poll(&mut self, budget: PollBudget, now: Millis) -> Result<PollResult> {
        let pushed = self.log.pushed();
        let so_far =
            MemorySource { schema: self.log.schema(), batches: pushed.batches.clone(), changes: None };
        let resume = ResumePoint { position: self.position.clone(), runs: Vec::new() };
        let mut reader = so_far.open(self.request.clone(), Some(resume))?;
        let poll = reader.poll(budget, now)?;
        self.position = reader.checkpoint(&mut StateSnapshot::default())?;
        let supply = match poll.status {
            InputStatus::Ended if !pushed.closed && self.request.once => InputStatus::Paused,
            InputStatus::Ended if !pushed.closed => InputStatus::CaughtUp,
            other => other,
        };
        Ok(PollResult { status: supply, fraction_read: None, ..poll })
    }

    fn checkpoint(&mut self, _: &mut StateSnapshot) -> Result<Value> {
        Ok(self.position.clone())
    }
}

/// Runs a job on the test's thread, and only when told to.
///
/// The clock starts at the epoch. Checkpoints are taken only on request, and are kept in memory whatever
/// the job's own folder for them. Its sources and sinks are the real ones.
pub struct Harness {
    job: Job,
    settings: Settings,
    control: JobHandle,
    /// None once the job has finished or failed.
    driver: Option<Driver>,
    has_finished: bool,
    now: Millis,
}

impl Harness {
    /// Checks the job, and opens its sources and sinks.
    pub fn new(job: &Job) -> Result<Self> {
        let mut settings = job.settings();
        settings.stores.register("memory://harness", Arc::new(InMemory::new()));
        settings.checkpoint_dir = Some("memory://harness/checkpoints".into());
        let (job, control, parallelism) = (job.clone(), job.control(), settings.parallelism);
        let mut harness = Self { job, settings, control, driver: None, has_finished: false, now: Millis(0) };
        harness.restore(parallelism).map(|()| harness)
    }

    /// Runs until the sources have nothing more for now. Once they have all ended, it commits the output.
    pub fn step(&mut self) -> Result<()> {
        // A source that was ahead may have waited for another's backlog, so one quiet round proves nothing.
        let mut quiet = 0;
        while quiet < 2 && !self.has_finished {
            let now = self.now;
            match self.drive(|driver| driver.run_micro_batch(now))? {
                MicroBatchOutcome::Backlog => quiet = 0,
                MicroBatchOutcome::CaughtUp => quiet += 1,
                MicroBatchOutcome::Done => {
                    self.drive(Driver::finish)?;
                    (self.driver, self.has_finished) = (None, true);
                }
            }
        }
        Ok(())
    }

    /// Moves the clock on, then takes a [`step`](Self::step). Rows that were pushed since the last step
    /// arrive at the new time.
    pub fn advance(&mut self, by: Duration) -> Result<()> {
        self.now = self.now.after(by);
        self.step()
    }

    /// Takes a checkpoint and commits the output so far.
    pub fn checkpoint(&mut self) -> Result<()> {
        if self.has_finished { Ok(()) } else { self.drive(Driver::checkpoint) }
    }

    /// Crashes the job, and starts it again from its last checkpoint with this parallelism.
    pub fn restore(&mut self, parallelism: usize) -> Result<()> {
        self.settings.set("parallelism.default", &parallelism.to_string())?;
        (self.driver, self.has_finished) = (None, false);
        self.driver = Some(Driver::start(self.job.plan(&self.settings)?, &self.settings, 1, &self.control)?);
        Ok(())
    }

    /// Whether every source has ended and the output is committed.
    pub fn is_finished(&self) -> bool {
        self.has_finished
    }

    /// The totals count every attempt, so rows that a restore reads again count twice.
    pub fn metrics(&self) -> Metrics {
        Metrics::of(&self.control, &self.job.counters())
    }

    fn drive<T>(&mut self, work: impl FnOnce(&mut Driver) -> Result<T>) -> Result<T> {
        let failed = || Error::failed("the job has failed").help("restore it to go on");
        let result = work(self.driver.as_mut().ok_or_else(failed)?);
        self.driver.take_if(|_| result.is_err());
        result.map_err(|error| error.with_kind(ErrorKind::Failed))
    }
}

impl fmt::Debug for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Harness").field("job", &self.job).field("now", &self.now.0).finish_non_exhaustive()
    }
}
