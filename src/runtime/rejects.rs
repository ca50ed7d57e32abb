//! Counts the rows that are left out of a result, and keeps them when asked to.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray, UInt32Array};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::checkpoint::commit::Commits;
use super::checkpoint::recovery::{Earlier, REJECTS};
use super::network::message::SiteId;
use crate::Result;
use crate::chunk::{Chunk, RemoteSourceBatch, SourceBatch, SourceRef, take_rows};
use crate::connector::{self, BadRecord, Barrier, SinkWriter};
use crate::format::write::json_objects;
use crate::operator::RejectReason;
use crate::settings::Settings;
use crate::time::Millis;

/// When rejects are not kept, a task still writes out so many of each kind in a micro-batch.
pub const EXAMPLES: u64 = 3;

/// The rows that were rejected in a micro-batch.
#[derive(Serialize, Deserialize)]
pub struct Rejected {
    keeps_all: bool,
    /// In the order of [`RejectReason`].
    pub counts: [u64; 3],
    pub rows: Vec<RejectedRow>,
    untraced: Vec<Untraced>,
}

/// Rejected rows that are counted, and that only the site which read them can write out.
#[derive(Serialize, Deserialize)]
pub struct Untraced {
    reason: RejectReason,
    pub origin: RemoteSourceBatch,
    rows: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RejectedRow {
    pub reason: RejectReason,
    /// The table that it was read from, or failing that the step that rejected it.
    pub table: String,
    pub position: Option<String>,
    pub cause: Option<String>,
    /// JSON: an object, or for a record that could not be read its text.
    pub row: String,
}

impl RejectedRow {
    pub fn reason_name(&self) -> &'static str {
        ["late", "unreadable", "evicted"][self.reason as usize]
    }

    fn line(&self) -> String {
        let (reason, table, position, row) =
            (self.reason_name(), json!(self.table), json!(self.position), &self.row);
        let cause =
            self.cause.as_ref().map(|cause| format!(r#","cause":{}"#, json!(cause))).unwrap_or_default();
        format!(r#"{{"reason":"{reason}","table":{table},"position":{position},"row":{row}{cause}}}"#)
    }

    /// A copy that is cheap to keep, however large the row.
    pub fn abridged(&self) -> Self {
        let short = |text: &String| match text.char_indices().nth(500) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.clone(),
        };
        let (table, position) = (self.table.clone(), self.position.clone());
        Self {
            reason: self.reason,
            table,
            position,
            cause: self.cause.as_ref().map(short),
            row: short(&self.row),
        }
    }

    /// One short line for people.
    pub fn summary(&self) -> String {
        let what = self.cause.as_ref().unwrap_or(&self.row);
        let short: String = what.chars().take(200).map(|c| if c.is_control() { ' ' } else { c }).collect();
        format!("{} row at {}: {short}", self.reason_name(), self.position.as_ref().unwrap_or(&self.table))
    }
}

impl Rejected {
    pub fn new(keeps_all: bool) -> Self {
        Self { keeps_all, counts: [0; 3], rows: Vec::new(), untraced: Vec::new() }
    }

    /// Counts rows, and returns how many of them are to be written out.
    fn count(&mut self, reason: RejectReason, rows: usize) -> usize {
        let examples_left = EXAMPLES.saturating_sub(self.counts[reason as usize]) as usize;
        self.counts[reason as usize] += rows as u64;
        if self.keeps_all { rows } else { rows.min(examples_left) }
    }

    pub fn add_records(&mut self, table: &str, records: &[BadRecord]) {
        let shown = self.count(RejectReason::Unreadable, records.len());
        self.rows.extend(records[..shown].iter().map(|record| RejectedRow {
            reason: RejectReason::Unreadable,
            table: table.to_owned(),
            position: Some(record.position.clone()),
            cause: Some(record.cause.clone()),
            row: json!(record.text).to_string(),
        }));
    }

    pub fn add_rows(&mut self, reason: RejectReason, rows: &Chunk, step: &str) -> Result<()> {
        let rows = match self.count(reason, rows.len()) {
            0 => return Ok(()),
            shown => rows.slice(0, shown),
        };
        match rows.lineage.map(|trail| (trail.source, trail.rows.to_vec())) {
            Some((SourceRef::Remote(origin), rows)) => {
                self.untraced.push(Untraced { reason, origin, rows });
                Ok(())
            }
            Some((SourceRef::Local(origin), rows)) => self.write_as_read(reason, rows, &origin),
            None => self.write_out(reason, &rows.batch, step, |_| None),
        }
    }

    /// Those that `site` has read.
    pub fn take_untraced(&mut self, site: SiteId) -> Vec<Untraced> {
        self.untraced.extract_if(.., |rows| rows.origin.process == site).collect()
    }

    pub fn trace(&mut self, Untraced { reason, rows, .. }: Untraced, origin: &SourceBatch) -> Result<()> {
        self.write_as_read(reason, rows, origin)
    }

    fn write_as_read(&mut self, reason: RejectReason, rows: Vec<u32>, origin: &SourceBatch) -> Result<()> {
        let rows = UInt32Array::from(rows);
        let position = |index| Some(origin.position(rows.value(index)));
        self.write_out(reason, &take_rows(&origin.batch, &rows)?, &origin.table, position)
    }

    fn write_out(
        &mut self,
        reason: RejectReason,
        batch: &RecordBatch,
        table: &str,
        position: impl Fn(usize) -> Option<String>,
    ) -> Result<()> {
        self.rows.extend(json_objects(batch)?.into_iter().enumerate().map(|(index, row)| RejectedRow {
            reason,
            table: table.to_owned(),
            position: position(index),
            cause: (reason == RejectReason::Unreadable).then(|| "it has no event time or DELTA value".into()),
            row,
        }));
        Ok(())
    }

    pub fn take_from(&mut self, other: &mut Self) {
        self.counts.iter_mut().zip(std::mem::take(&mut other.counts)).for_each(|(own, more)| *own += more);
        self.rows.append(&mut other.rows);
        self.untraced.append(&mut other.untraced);
    }
}

/// Writes rejected rows as a sink, so that they too are kept exactly once.
pub struct Keeper(Box<dyn SinkWriter>);

impl Keeper {
    pub fn open(settings: &Settings, commits: &mut Commits, earlier: &Earlier) -> Result<Option<Self>> {
        let Some(url) = &settings.rejects else { return Ok(None) };
        let sink = connector::rejects_sink(url, &settings.stores)?;
        Ok(Some(Self(sink.writer(&commits.open(REJECTS, sink.as_ref(), false, earlier)?, 0)?)))
    }

    pub fn keep(&mut self, rejected: &Rejected, now: Millis) -> Result<()> {
        if rejected.rows.is_empty() {
            return Ok(());
        }
        let lines: ArrayRef =
            Arc::new(StringViewArray::from_iter_values(rejected.rows.iter().map(RejectedRow::line)));
        self.0.write(&RecordBatch::try_from_iter_with_nullable([("line", lines, true)])?.into(), now)?;
        self.0.flush()
    }

    pub fn stage(&mut self, barrier: Barrier) -> Result<Value> {
        self.0.stage(barrier)
    }
}
