//! What a checkpoint's manifest records of a file sink. The serialized names are those of checkpoint format 1.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::connector::file_writer::{InProgressFiles, PendingFile};

/// The state of a file sink's committer at one checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileSinkState {
    #[serde(flatten)]
    pub in_progress: InProgressFiles,
    /// The files that the commit of this checkpoint publishes.
    #[serde(rename = "ready")]
    pub to_publish: Vec<PendingFile>,
    /// The finished files that an `INSERT OVERWRITE` holds back until the end of its input.
    pub withheld: Vec<PendingFile>,
    /// The old files that the commit of this checkpoint removes once it has published.
    #[serde(rename = "replaced")]
    pub to_remove: Vec<ExistingFile>,
    /// The paths that an `INSERT OVERWRITE` has published itself, which it must not replace if it is resumed.
    #[serde(rename = "own")]
    pub own_paths: BTreeSet<String>,
    /// Whether the job has ever finished a file, or has found that it needs no empty file.
    #[serde(rename = "wrote")]
    pub has_written: bool,
}

impl FileSinkState {
    /// The names of the staged files that are still needed after this checkpoint has been committed.
    pub fn staged_after_commit(&self) -> BTreeSet<String> {
        let mut names = self.in_progress.staged_names();
        names.extend(self.withheld.iter().map(|file| file.staged_name.clone()));
        names
    }

    /// The names of all the staged files that this state refers to.
    pub fn staged_names(&self) -> BTreeSet<String> {
        let mut names = self.staged_after_commit();
        names.extend(self.to_publish.iter().map(|file| file.staged_name.clone()));
        names
    }
}

/// A data file that a listing found in the table's folder. Its size and modification time distinguish it from a
/// later file at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExistingFile {
    /// The path relative to the table's folder.
    #[serde(rename = "name")]
    pub path: String,
    pub size: u64,
    /// The modification time, in microseconds since the epoch.
    pub modified: i64,
}
