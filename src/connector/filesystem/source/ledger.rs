//! The record of which files have been read, and how far, as a checkpoint keeps it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, UInt64Array};
use arrow::compute::concat_batches;
use arrow::datatypes::UInt64Type;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::listing::{File, Root};
use super::version::{ReadFile, Version};
use crate::connector::ResumePoint;
use crate::format::read::RecordOffset;
use crate::state::{Run, RunOwner, StateSnapshot};
use crate::{Error, Result};

/// How much of a file has been given.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Text(RecordOffset),
    /// The rows given of each row group.
    RowGroups(Vec<usize>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Begun {
    shown: String,
    size: u64,
    modified: i64,
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Position {
    /// The number of entries in the runs of files that were read.
    files_read: usize,
    begun: BTreeMap<String, Begun>,
}

/// What earlier runs have read.
#[derive(Default)]
pub struct History {
    /// The files that were read whole, by name.
    pub read: HashMap<Arc<str>, ReadFile>,
    pub begun: BTreeMap<String, Begun>,
    /// The files that a bounded table had still to read when the last run started.
    due: Option<HashSet<Arc<str>>>,
}

impl History {
    /// Keeps those of a bounded table's files that are still to be read. The table is what its first
    /// listing found: a later file may be the job's own output, or hold rows of windows that have closed.
    pub fn keep_due(&self, files: &mut Vec<File>, root: &Root) -> Result<()> {
        files.retain(|file| !self.read.contains_key(&file.name));
        let Some(due) = &self.due else { return Ok(()) };
        files.retain(|file| due.contains(&file.name));
        let is_listed = |name: &Arc<str>| files.binary_search_by(|file| file.name.cmp(name)).is_ok();
        match due.iter().filter(|name| !self.read.contains_key(*name) && !is_listed(name)).min() {
            None => Ok(()),
            Some(name) => {
                Err(Error::failed(format!("the job has yet to read {}, which is gone", root.shown(name)))
                    .help("put the file back, or start with a new checkpoint"))
            }
        }
    }

    /// Refuses to go on in a file that is no longer the one that was begun.
    pub fn check(&self, files: &[File]) -> Result<()> {
        for (name, begun) in &self.begun {
            let file = files.binary_search_by(|file| (*file.name).cmp(name)).map(|at| &files[at]);
            let fate = match file {
                Ok(file) if (file.size, file.modified) == (begun.size, begun.modified) => continue,
                Ok(_) => "has changed since",
                Err(_) => "is gone",
            };
            return Err(Error::failed(format!(
                "the checkpoint is in the middle of {}, which {fate}",
                begun.shown
            ))
            .help(
                "put the file back as it was, with its modification time, or start with a new checkpoint",
            ));
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Ledger {
    position: Position,
    /// The records of the files read whole. Each run is over twice as long as the next, so there are
    /// few, and a checkpoint writes little but what is new.
    runs: Vec<Run>,
    fresh: Vec<(Arc<str>, ReadFile)>,
    /// The names of the files that a bounded table is to read, until the first checkpoint makes a run of them.
    pub due: Vec<Arc<str>>,
    due_run: Option<Run>,
}

fn column_of<'a>(names: impl Iterator<Item = &'a Arc<str>>) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values(names))
}

/// A run of the records of files. The columns after `size` are null for a file that has no version.
fn batch_of_records(records: &[(Arc<str>, ReadFile)]) -> Result<RecordBatch> {
    let column = |value: fn(&ReadFile) -> Option<u64>| -> ArrayRef {
        Arc::new(records.iter().map(|(_, read)| value(read)).collect::<UInt64Array>())
    };
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("name", column_of(records.iter().map(|(name, _)| name)), false),
        ("size", column(|read| Some(read.size)), false),
        ("modified", column(|read| read.version.map(|_| read.modified.cast_unsigned())), true),
        ("identity", column(|read| Some(read.version?.identity)), true),
        ("status_changed", column(|read| Some(read.version?.status_changed)), true),
        ("checksum", column(|read| Some(read.version?.checksum)), true),
    ])?)
}

/// The record in one row of a run. An older checkpoint's runs end after `size`.
fn record_at(run: &RecordBatch, row: usize) -> Option<ReadFile> {
    let value = |name: &str| {
        let column = run.column_by_name(name)?.as_primitive_opt::<UInt64Type>()?;
        column.is_valid(row).then(|| column.value(row))
    };
    let version = || {
        Some(Version {
            identity: value("identity")?,
            status_changed: value("status_changed")?,
            checksum: value("checksum")?,
        })
    };
    Some(ReadFile {
        size: value("size")?,
        modified: value("modified").unwrap_or(0).cast_signed(),
        version: version(),
    })
}

impl Ledger {
    pub fn resume(resume: Option<ResumePoint>) -> Result<(Self, History)> {
        let Some(ResumePoint { position, runs }) = resume else { return Ok(Default::default()) };
        let unfit = || Error::failed("the checkpoint's position is not that of a table of files");
        let position: Position = serde_json::from_value(position).map_err(|_| unfit())?;
        let (mut history, mut read) =
            (History { begun: position.begun.clone(), ..History::default() }, Vec::new());
        for run in &runs {
            let names =
                run.columns().first().and_then(|names| names.as_string_view_opt()).ok_or_else(unfit)?;
            let names = names.iter().flatten().map(Arc::from);
            if run.num_columns() == 1 {
                history.due = Some(names.collect());
                continue;
            }
            let records = names.enumerate().map(|(row, name)| Some((name, record_at(run, row)?)));
            let records: Vec<(Arc<str>, ReadFile)> = records.collect::<Option<_>>().ok_or_else(unfit)?;
            read.push(Run::new(&batch_of_records(&records)?)?);
            history.read.extend(records);
        }
        Ok((Self { position, runs: read, ..Self::default() }, history))
    }

    /// How far a file has been given, for the caller to move on. `start` stands in if it is not yet begun.
    pub fn progress(&mut self, file: &File, start: impl FnOnce() -> Progress) -> &mut Progress {
        let begun = || Begun {
            shown: file.shown.to_string(),
            size: file.size,
            modified: file.modified,
            progress: start(),
        };
        &mut self.position.begun.entry(file.name.to_string()).or_insert_with(begun).progress
    }

    pub fn finish(&mut self, file: &File) {
        self.position.begun.remove(&*file.name);
        self.position.files_read += 1;
        self.fresh.push((file.name.clone(), ReadFile::of(file)));
    }

    pub fn checkpoint(&mut self, snapshot: &mut StateSnapshot) -> Result<Value> {
        if !self.fresh.is_empty() {
            let mut newest = batch_of_records(&std::mem::take(&mut self.fresh))?;
            while let Some(older) = self.runs.pop_if(|older| older.num_rows() <= 2 * newest.num_rows()) {
                newest = concat_batches(&newest.schema(), [&older.read_all()?, &newest])?;
            }
            self.runs.push(Run::new(&newest)?);
        }
        if !self.due.is_empty() {
            let names = column_of(std::mem::take(&mut self.due).iter());
            self.due_run = Some(Run::new(&RecordBatch::try_from_iter([("name", names)])?)?);
        }
        self.runs.iter().chain(&self.due_run).for_each(|run| snapshot.add(0, RunOwner::Partition(0), run));
        serde_json::to_value(&self.position).map_err(|error| Error::internal(error.to_string()))
    }
}
