//! Writes a job's rejected rows to the file or folder that the user named. It is a sink like any other, so the rows are
//! written exactly once.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use serde_json::Value;

use super::checkpoint::commit::CheckpointCoordinator;
use super::checkpoint::matching::REJECTS_SNAPSHOT_NAME;
use super::checkpoint::recovery::Recovery;
use super::rejects::{RejectLog, RejectedRow};
use super::step_guard::StepGuard;
use crate::Result;
use crate::connector::{self, Barrier, SinkWriter};
use crate::settings::Settings;
use crate::time::Millis;

/// The driver's writer for the rejected rows of all processes.
pub struct RejectsWriter(Box<dyn SinkWriter>);

impl RejectsWriter {
    /// Returns `None` if the job does not keep its rejects. Its sink must be opened after the job's own sinks.
    pub fn open(
        settings: &Settings,
        checkpoints: &mut CheckpointCoordinator,
        recovery: &Recovery,
    ) -> Result<Option<Self>> {
        let Some(url) = &settings.rejects_url else { return Ok(None) };
        let sink = connector::rejects_sink(url, &settings.stores)?;
        let guard = StepGuard::for_engine_code(REJECTS_SNAPSHOT_NAME);
        let updating = false;
        let attempt = checkpoints.open_sink(guard, sink.as_ref(), updating, recovery)?;
        Ok(Some(Self(sink.writer(&attempt, 0)?)))
    }

    /// Writes the rows of one micro-batch, each as a line of JSON.
    pub fn write(&mut self, rejects: &RejectLog, now: Millis) -> Result<()> {
        if rejects.rows.is_empty() {
            return Ok(());
        }
        let lines = rejects.rows.iter().map(RejectedRow::to_json_line);
        let lines: ArrayRef = Arc::new(StringViewArray::from_iter_values(lines));
        let batch = RecordBatch::try_from_iter_with_nullable([("line", lines, true)])?;
        self.0.write(&batch.into(), now)?;
        self.0.flush()
    }

    /// See [`SinkWriter::stage`].
    pub fn stage(&mut self, barrier: Barrier) -> Result<Value> {
        self.0.stage(barrier)
    }
}
