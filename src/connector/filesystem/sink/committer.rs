//! The two-phase commit of a file sink: `prepare` makes finished files durable and records their final paths, and
//! `commit` moves them there.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use serde_json::Value;

use super::output_folder::OutputFolder;
use super::state::{FileSinkState, PendingFile};
use crate::Result;
use crate::connector::file_writer::{FileAssembler, WrittenPiece, from_json, map_on_io_threads, to_json};
use crate::connector::{Barrier, InsertMode, SinkAttempt, SinkCommitter};
use crate::store::StagingFolder;

/// The committer of a file sink. It owns the staging folder, and decides when each staged file can be removed.
pub struct FileCommitter {
    folder: Arc<OutputFolder>,
    staging: StagingFolder,
    attempt: SinkAttempt,
    /// The state as of the last `prepare`.
    state: FileSinkState,
    /// The staged files that a manifest may name. They have been synced, and `abort` must not remove them.
    protected: BTreeSet<String>,
    /// The staged files whose rows have been copied into others. The next commit removes them.
    obsolete: BTreeSet<String>,
    /// Whether the next commit is the last of this attempt.
    is_last_commit: bool,
    /// Whether this attempt created the table's folder, which is then a local one.
    created_root: bool,
}

impl FileCommitter {
    /// Checks the table's folder, finishes the commit of the `restored` checkpoint, and removes what earlier attempts
    /// staged after that checkpoint.
    pub fn open(folder: Arc<OutputFolder>, attempt: &SinkAttempt, restored: Option<Value>) -> Result<Self> {
        folder.check_writable()?;
        let created_root = folder.root.local_path.as_ref().is_some_and(|path| !path.exists());
        let staging = folder.staging(attempt)?;
        let mut state = match restored {
            Some(restored) => from_json(restored)?,
            None => FileSinkState::default(),
        };
        FileAssembler::new(&folder.writer_spec, &staging).verify(&state.in_progress)?;
        if !state.to_publish.is_empty() || !state.to_remove.is_empty() {
            folder.recover_commit(&state, &staging)?;
            state.to_publish.clear();
            state.to_remove.clear();
        }
        let protected = state.staged_after_commit();
        staging.remove_earlier_attempts(&protected)?;
        staging.create_and_lock()?;
        Ok(Self {
            folder,
            staging,
            attempt: attempt.clone(),
            state,
            protected,
            obsolete: BTreeSet::new(),
            is_last_commit: false,
            created_root,
        })
    }

    fn assembler(&self) -> FileAssembler<'_> {
        FileAssembler::new(&self.folder.writer_spec, &self.staging)
    }

    /// Finishes the files that end at `barrier`, and adds them with their final paths to `state.withheld`.
    fn finish_files(
        &self,
        state: &mut FileSinkState,
        new_pieces: Vec<WrittenPiece>,
        barrier: Barrier,
    ) -> Result<()> {
        let mut files = self.assembler().finish_due_files(&mut state.in_progress, new_pieces, barrier)?;
        state.has_written |= !files.is_empty();
        if barrier.is_end_of_input() && self.attempt.is_bounded && !state.has_written {
            if self.needs_empty_file()? {
                files.push(self.assembler().empty_file()?);
            }
            state.has_written = true;
        }
        state.withheld.extend(files.into_iter().map(|file| self.folder.assign_path(file)));
        Ok(())
    }

    /// Whether a job that wrote no rows would leave the table without any file to infer its columns from.
    fn needs_empty_file(&self) -> Result<bool> {
        let replaces_all_files =
            self.folder.mode == InsertMode::Overwrite && !self.folder.partitioning().is_partitioned();
        Ok(replaces_all_files || self.folder.list_data_files()?.is_empty())
    }

    /// Checks the files that this checkpoint is to publish, and records their sizes.
    ///
    /// A file is read back if it has waited since an earlier checkpoint. So is a local file of a job with checkpoints,
    /// because there the commit runs beside the micro-batches. Of any other file, only the size is checked.
    fn verify(&self, files: &mut [PendingFile]) -> Result<()> {
        let is_reading_cheap = self.attempt.is_resumable && self.folder.root.local_path.is_some();
        let sizes = map_on_io_threads(files, |file| {
            if is_reading_cheap || self.protected.contains(&file.staged_name) {
                file.verify_contents(&self.staging)
            } else {
                file.verify_size(&self.staging)
            }
        })?;
        for (file, size) in files.iter_mut().zip(sizes) {
            file.size = Some(size);
        }
        Ok(())
    }

    /// Makes durable those of `staged_names` that no earlier checkpoint has synced.
    fn sync_new_files(&self, staged_names: &BTreeSet<String>) -> Result<()> {
        let new_names: Vec<&String> = staged_names.difference(&self.protected).collect();
        if !new_names.is_empty() {
            map_on_io_threads(&new_names, |name| self.staging.sync_file(name))?;
            self.staging.sync_folder()?;
        }
        Ok(())
    }
}

impl SinkCommitter for FileCommitter {
    fn prepare(&mut self, staged: Vec<Value>, barrier: Barrier) -> Result<Value> {
        let new_pieces = WrittenPiece::from_reports(staged)?;
        // The work is done on a copy, so that after a failure `abort` still sees the last prepared state.
        let mut state = self.state.clone();
        let mut staged_before = state.staged_after_commit();
        staged_before.extend(new_pieces.iter().map(|written| written.piece.staged_name.clone()));

        self.finish_files(&mut state, new_pieces, barrier)?;
        if self.folder.mode == InsertMode::Into || barrier.is_end_of_input() {
            state.to_publish.append(&mut state.withheld);
        }
        self.verify(&mut state.to_publish)?;
        if self.folder.mode == InsertMode::Overwrite && barrier.is_end_of_input() {
            state.own_paths.extend(state.to_publish.iter().map(|file| file.path.clone()));
            state.to_remove = self.folder.list_replaced_files(&state.own_paths)?;
        }
        self.assembler().compact(&mut state.in_progress)?;

        let staged_now = state.staged_names();
        self.sync_new_files(&staged_now)?;
        self.obsolete.extend(staged_before.difference(&staged_now).cloned());
        self.protected.extend(staged_now);
        self.state = state;
        self.is_last_commit = barrier.is_last();
        to_json(&self.state)
    }

    fn commit(&mut self) -> Result<()> {
        self.folder.publish(&self.state.to_publish, &self.staging)?;
        self.state.to_publish.clear();
        self.folder.remove(&take(&mut self.state.to_remove))?;
        self.staging.remove(&take(&mut self.obsolete))?;
        self.protected = self.state.staged_after_commit();
        if self.is_last_commit {
            // A process that was fenced off may have staged more files since this one started.
            if self.attempt.number > 1 {
                self.staging.remove_earlier_attempts(&self.protected)?;
            }
            self.staging.remove_if_empty();
        }
        Ok(())
    }

    /// Ignores its own errors: the job's error is the one to report, and a later attempt removes what is left.
    fn abort(&mut self) {
        if !self.attempt.is_resumable {
            // No later attempt can finish a commit that stopped halfway, so that commit is undone.
            let _ = self.folder.root.remove_files(self.state.to_publish.iter().map(|file| &file.path));
            self.protected.clear();
        }
        let _ = self.staging.remove_own_attempt(&self.protected);
        self.staging.remove_if_empty();
        if self.created_root
            && !self.attempt.is_resumable
            && let Some(root) = &self.folder.root.local_path
        {
            let _ = std::fs::remove_dir(root);
        }
    }
}

/// Removes the empty staging folder when no last commit has. Resuming a finished job opens its sinks and commits
/// nothing.
impl Drop for FileCommitter {
    fn drop(&mut self) {
        self.staging.remove_if_empty();
    }
}
