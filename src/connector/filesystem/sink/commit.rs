//! The driver's end of a file sink: from pieces to files that are ready, and from those to published ones.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use serde_json::Value;
use uuid::Uuid;

use super::Target;
use super::ledger::{Ledger, Piece, Ready, Rolled, Written, from_json, to_json};
use super::publish::in_lanes;
use crate::connector::filesystem::table_formats::TableFolder;
use crate::connector::{Barrier, InsertMode, SinkAttempt, SinkCommitter};
use crate::format::FormatKind;
use crate::store::{FileUpload, StagingFolder};
use crate::{Error, Result};

/// This many pieces in a row that were merged equally often become one. So the pieces of a file, and
/// the times that a row is copied, grow with the logarithm of the number of checkpoints.
const MERGED_AT_ONCE: usize = 16;

pub struct FileCommitter {
    target: Arc<Target>,
    staging: StagingFolder,
    attempt: SinkAttempt,
    /// As of the last `prepare`.
    ledger: Ledger,
    /// Staged files that a manifest may name.
    protected: BTreeSet<String>,
    /// Staged files to remove at the next commit.
    spent: BTreeSet<String>,
    /// Whether the next commit is the last.
    last: bool,
    /// Whether the table's folder is this attempt's making.
    made_root: bool,
}

impl FileCommitter {
    pub fn open(target: Arc<Target>, attempt: &SinkAttempt, restored: Option<Value>) -> Result<Self> {
        let root = &target.root;
        if root.local_path.as_ref().is_some_and(|path| path.is_file()) {
            return Err(root.io_error("write to", "it is a file, and a sink's path is a folder"));
        }
        if let Some(table) = TableFolder::at(root)?.or(TableFolder::above(root)?) {
            return Err(table.refusal("write to", root));
        }
        if target.format_assumed && target.insert == InsertMode::Into {
            let is_other =
                |name: &String| FormatKind::of_path(name).is_some_and(|other| other != target.format);
            if let Some(other) = target.data_files()?.iter().find(|file| is_other(&file.name)) {
                return Err(Error::failed(format!(
                    "cannot add Parquet files to {root}, which holds {}",
                    other.name
                ))
                .help("set the table's 'format'"));
            }
        }
        let made_root = root.local_path.as_ref().is_some_and(|path| !path.exists());
        let staging = target.staging(attempt)?;
        let mut ledger: Ledger = restored.map(from_json).transpose()?.unwrap_or_default();
        let pieces: Vec<&Piece> = ledger.growing.values().flat_map(|growing| &growing.pieces).collect();
        in_lanes(&pieces, |piece| piece.verify(&staging).map(drop))?;
        if !ledger.ready.is_empty() || !ledger.replaced.is_empty() {
            target.publish_again(&ledger, &staging)?;
            (ledger.ready, ledger.replaced) = Default::default();
        }
        let protected = ledger.kept();
        staging.remove_earlier_attempts(&protected)?;
        staging.create_and_lock()?;
        let (attempt, spent) = (attempt.clone(), BTreeSet::new());
        Ok(Self { target, staging, attempt, ledger, protected, spent, last: false, made_root })
    }

    fn join(&self, pieces: &[Piece], upload: &mut FileUpload) -> Result<()> {
        let inputs = pieces.iter().map(|piece| piece.verify(&self.staging));
        self.target.encoding.concatenate(inputs, &mut |bytes| upload.write(bytes))
    }

    /// Makes one staged file of the pieces of a file that has ended. With no pieces it is a file of no rows.
    fn assemble(&self, pieces: &[Piece]) -> Result<Piece> {
        if let [piece @ Piece { alone: true, .. }] = pieces {
            return Ok(piece.clone());
        }
        let (file, mut upload) = self.staging.create_file()?;
        if pieces.is_empty() {
            let mut out = |bytes: &[u8]| upload.write(bytes);
            self.target.encoding.begin_file(&mut out)?.finish(&mut out)?;
        } else {
            self.join(pieces, &mut upload)?;
        }
        let length = upload.length();
        let checksum = Some(upload.take_checksum());
        upload.finish()?;
        Ok(Piece { file, start: 0, length, alone: true, merges: 0, checksum })
    }

    /// Checks a file that this checkpoint is to publish. It is read back if it has waited since an earlier
    /// checkpoint. So is a local file of a job with checkpoints, whose commits run beside its micro-batches.
    fn verify(&self, ready: &Ready) -> Result<u64> {
        let is_cheap = self.attempt.resumable && self.target.root.local_path.is_some();
        if is_cheap || self.protected.contains(&ready.file) {
            ready.verify(&self.staging)
        } else {
            ready.verify_size(&self.staging)
        }
    }

    fn merge_pieces(&self, ledger: &mut Ledger) -> Result<()> {
        let mut shared = None;
        for growing in ledger.growing.values_mut().filter(|growing| growing.pieces.len() >= MERGED_AT_ONCE) {
            for run in take(&mut growing.pieces).chunk_by(|a, b| a.merges == b.merges) {
                if run.len() < MERGED_AT_ONCE {
                    growing.pieces.extend_from_slice(run);
                    continue;
                }
                let (file, upload) = match &mut shared {
                    Some(shared) => shared,
                    none => none.insert(self.staging.create_file()?),
                };
                let (start, merges) = (upload.length(), run[0].merges + 1);
                self.join(run, upload)?;
                let length = upload.length() - start;
                let checksum = Some(upload.take_checksum());
                growing.pieces.push(Piece {
                    file: file.clone(),
                    start,
                    length,
                    alone: false,
                    merges,
                    checksum,
                });
            }
        }
        shared.map_or(Ok(()), |(_, upload)| upload.finish())
    }

    /// A file of no rows, if without one the table would have no files to take its columns from.
    fn placeholder(&self) -> Result<Option<Rolled>> {
        let target = &self.target;
        let replaces_all = target.insert == InsertMode::Overwrite && target.partitioning.is_flat();
        if replaces_all || target.data_files()?.is_empty() {
            return Ok(Some((target.partitioning.null_folder()?, Vec::new())));
        }
        Ok(None)
    }
}

impl SinkCommitter for FileCommitter {
    fn prepare(&mut self, staged: Vec<Value>, barrier: Barrier) -> Result<Value> {
        let written: Vec<Vec<Written>> = staged.into_iter().map(from_json).collect::<Result<_>>()?;
        let written: Vec<Written> = written.into_iter().flatten().collect();
        let (target, mut ledger) = (&self.target, self.ledger.clone());
        let mut spent = ledger.kept();
        spent.extend(written.iter().map(|written| written.piece.file.clone()));

        let mut rolled = ledger.roll(written, target.rolling, &target.layout, barrier);
        if barrier.finished && self.attempt.bounded && !ledger.wrote {
            rolled.extend(self.placeholder()?);
            ledger.wrote = true;
        }
        let files = in_lanes(&rolled, |(_, pieces)| self.assemble(pieces))?;
        // Version 7 UUIDs sort by time, and within a process in the order of their making.
        ledger.withheld.extend(rolled.iter().zip(files).map(|((folder, _), whole)| Ready {
            file: whole.file,
            size: Some(whole.length),
            checksum: whole.checksum,
            name: format!("{folder}part-{}{}", Uuid::now_v7(), target.extension),
        }));
        if target.insert == InsertMode::Into || barrier.finished {
            ledger.ready.append(&mut ledger.withheld);
        }
        let sizes = in_lanes(&ledger.ready, |ready| self.verify(ready))?;
        for (ready, size) in ledger.ready.iter_mut().zip(sizes) {
            ready.size = Some(size);
        }
        if target.insert == InsertMode::Overwrite && barrier.finished {
            ledger.own.extend(ledger.ready.iter().map(|ready| ready.name.clone()));
            ledger.replaced = target.replaced_by(&ledger.own)?;
        }
        self.merge_pieces(&mut ledger)?;

        let files = ledger.files();
        let new: Vec<&String> = files.difference(&self.protected).collect();
        in_lanes(&new, |name| self.staging.sync_file(name))?;
        if !new.is_empty() {
            self.staging.sync_folder()?;
        }
        self.spent.extend(spent.difference(&files).cloned());
        self.protected.extend(files);
        (self.ledger, self.last) = (ledger, barrier.last);
        to_json(&self.ledger)
    }

    fn commit(&mut self) -> Result<()> {
        self.target.publish(&self.ledger.ready, &self.staging)?;
        self.ledger.ready.clear();
        self.target.remove(&take(&mut self.ledger.replaced))?;
        self.staging.remove(&take(&mut self.spent))?;
        self.protected = self.ledger.kept();
        if self.last {
            // A process that was fenced off may have staged more since this one started.
            if self.attempt.number > 1 {
                self.staging.remove_earlier_attempts(&self.protected)?;
            }
            self.staging.remove_if_empty();
        }
        Ok(())
    }

    /// The job's own error is the one to report, and a later attempt sweeps up what is left.
    fn abort(&mut self) {
        if !self.attempt.resumable {
            // Nothing will finish a commit that stopped halfway, so it is undone.
            let _ = self.target.root.remove_files(self.ledger.ready.iter().map(|ready| &ready.name));
            self.protected.clear();
        }
        let _ = self.staging.remove_own_attempt(&self.protected);
        self.staging.remove_if_empty();
        if self.made_root && !self.attempt.resumable {
            let _ = self.target.root.local_path.as_ref().map(std::fs::remove_dir);
        }
    }
}

/// A run of a finished job opens its sinks and commits nothing.
impl Drop for FileCommitter {
    fn drop(&mut self) {
        self.staging.remove_if_empty();
    }
}
