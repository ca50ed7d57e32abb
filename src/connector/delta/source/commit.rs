//! Turns one commit of a Delta table into the files whose rows it appends or changes.
//!
//! The kernel's change feed decodes the rows itself, so the commit's JSON is parsed here.

use std::collections::HashMap;
use std::sync::Arc;

use delta_kernel::Version;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::scan::state::DvInfo;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::table_version::{FileAction, ReadableVersion, deleted_rows};
use crate::Result;
use crate::connector::delta::options::RemovalPolicy;
use crate::connector::lakehouse::read::{FileChange, LoggedFile, RowSubset};

/// One line of a commit. The actions that have no bearing on rows are skipped.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CommitLine {
    add: Option<CommittedFile>,
    remove: Option<CommittedFile>,
    cdc: Option<CommittedFile>,
    meta_data: Option<IgnoredAny>,
    protocol: Option<IgnoredAny>,
}

/// An `add`, `remove` or `cdc` action. A `remove` may lack the size and the partition values.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CommittedFile {
    path: String,
    size: Option<u64>,
    partition_values: Option<HashMap<String, Option<String>>>,
    /// False if the rows only move between files, as in a compaction.
    data_change: Option<bool>,
    deletion_vector: Option<DeletionVectorDescriptor>,
}

impl CommittedFile {
    fn changes_rows(&self) -> bool {
        self.data_change != Some(false)
    }

    fn deleted_row_count(&self) -> i64 {
        self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)
    }

    fn deleted_rows(&self) -> DvInfo {
        self.deletion_vector.clone().map(DvInfo::from).unwrap_or_default()
    }
}

/// What one commit does to the rows of a table.
#[derive(Default)]
pub struct DeltaCommit {
    number: Version,
    added: Vec<CommittedFile>,
    removed: Vec<CommittedFile>,
    /// If there are any, they hold all the changes of the commit.
    change_files: Vec<CommittedFile>,
    /// Whether the commit changes the table's schema, properties or features.
    pub alters_table: bool,
}

impl DeltaCommit {
    pub fn parse(number: Version, json: &[u8]) -> serde_json::Result<Self> {
        let mut commit = Self { number, ..Self::default() };
        for line in serde_json::Deserializer::from_slice(json).into_iter::<CommitLine>() {
            let line = line?;
            commit.added.extend(line.add.filter(CommittedFile::changes_rows));
            commit.removed.extend(line.remove.filter(CommittedFile::changes_rows));
            commit.change_files.extend(line.cdc);
            commit.alters_table |= line.meta_data.is_some() || line.protocol.is_some();
        }
        Ok(commit)
    }

    /// The files whose rows the source emits for this commit.
    pub fn files(&self, version: &ReadableVersion, removals: RemovalPolicy) -> Result<Vec<LoggedFile>> {
        if removals == RemovalPolicy::ReadChangeFeed {
            return self.changes(version);
        }
        if self.removed.is_empty() {
            return self
                .added
                .iter()
                .map(|file| self.logged_file(version, file, FileChange::Inserts))
                .collect();
        }
        let only_deletes = self.only_deletes();
        if removals == RemovalPolicy::SkipCommit || (removals == RemovalPolicy::IgnoreDeletes && only_deletes)
        {
            tracing::info!("skipped version {} of {}, which removes rows", self.number, version.folder);
            return Ok(Vec::new());
        }
        let (effect, option) = if only_deletes {
            ("deletes rows", "ignoreDeletes")
        } else {
            ("updates, overwrites or deletes rows by rewriting their files", "skipChangeCommits")
        };
        let reason = format!("version {} {effect}, and the stream is append-only", self.number);
        Err(version.folder.error("follow", &reason).help(format!(
            "set 'readChangeFeed' = 'true' to read a changelog, or '{option}' = 'true' to skip such commits"
        )))
    }

    /// Whether the commit adds no row. It may add a file again with a larger deletion vector.
    fn only_deletes(&self) -> bool {
        let removed = by_path(&self.removed);
        self.added.iter().all(|file| {
            removed
                .get(file.path.as_str())
                .is_some_and(|old| old.deleted_row_count() < file.deleted_row_count())
        })
    }

    /// The commit as a changelog. Its files hold their changes in no fixed order, so all the retractions are read first,
    /// and then all the additions. A key's old row then never follows its new one.
    fn changes(&self, version: &ReadableVersion) -> Result<Vec<LoggedFile>> {
        let mut files = Vec::new();
        if !self.change_files.is_empty() {
            for change in [FileChange::RecordedRetractions, FileChange::RecordedAdditions] {
                for file in &self.change_files {
                    files.push(self.logged_file(version, file, change)?);
                }
            }
            return Ok(files);
        }
        let sides = [
            (&self.removed, by_path(&self.added), FileChange::Deletes),
            (&self.added, by_path(&self.removed), FileChange::Inserts),
        ];
        for (side, other_side, change) in sides {
            for file in side {
                let mut logged = self.logged_file(version, file, change)?;
                // A file on both sides has a new deletion vector, and only the difference is a change.
                if let Some(other) = other_side.get(file.path.as_str()) {
                    logged.rows = deleted_only_in(version, other, file);
                }
                files.push(logged);
            }
        }
        Ok(files)
    }

    fn logged_file(
        &self,
        version: &ReadableVersion,
        file: &CommittedFile,
        change: FileChange,
    ) -> Result<LoggedFile> {
        let logged_names = file.partition_values.iter().flat_map(HashMap::keys);
        let is_partition_column =
            |name: &String| version.partition_columns.iter().any(|column| column.physical_name == *name);
        let fits_partitioning = logged_names.clone().count() == version.partition_columns.len()
            && logged_names.into_iter().all(is_partition_column);
        if !fits_partitioning {
            let reason =
                format!("version {} lacks the table's partition values for {}", self.number, file.path);
            return Err(version
                .folder
                .error("read", &reason)
                .help("start at a later version with a new checkpoint"));
        }
        let size = match file.size {
            Some(size) => size,
            None => version.folder.data_file_size(&file.path)?,
        };
        let values = file.partition_values.iter().flatten();
        let action = FileAction {
            path: file.path.clone(),
            size,
            partition_values: values
                .filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
                .collect(),
            deletion_vector: file.deleted_rows(),
        };
        version.logged_file(&action, change)
    }
}

fn by_path(files: &[CommittedFile]) -> HashMap<&str, &CommittedFile> {
    files.iter().map(|file| (file.path.as_str(), file)).collect()
}

/// The rows that the deletion vector of `file` has, and that of `other` has not.
fn deleted_only_in(version: &ReadableVersion, file: &CommittedFile, other: &CommittedFile) -> RowSubset {
    let folder = version.folder.clone();
    let vector = file.deleted_rows();
    let other_vector = other.deleted_rows();
    RowSubset::Only(Arc::new(move || {
        let excluded = deleted_rows(&folder, &other_vector)?;
        let mut positions = deleted_rows(&folder, &vector)?;
        positions.retain(|position| excluded.binary_search(position).is_err());
        Ok(positions)
    }))
}
