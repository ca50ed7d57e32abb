//! The log of a Delta table as a sequence of sets of files: a snapshot, and then one set for each commit.

use datafusion::logical_expr::Expr;
use delta_kernel::history_manager::{HistoryCommitType, first_version_after, latest_version_as_of};
use delta_kernel::{SnapshotRef, Version};
use serde::{Deserialize, Serialize};

use super::commit::DeltaCommit;
use super::physical_names::PhysicalNames;
use super::snapshot::snapshot_files;
use super::table_version::ReadableVersion;
use crate::connector::delta::folder::{DeltaFolder, table_id};
use crate::connector::delta::options::{DeltaReadOptions, DeltaStart, VersionChoice};
use crate::connector::delta::partition_values::is_partitioned_alike;
use crate::connector::delta::schema::stored_fields;
use crate::connector::lakehouse::read::{FileSet, LoggedFile, ReadableLog, StoredField, pruning_predicates};
use crate::connector::{ScanRequest, TableSpec};
use crate::{Error, Result};

/// A place in the log of a Delta table. Checkpoints store it.
#[derive(Clone, Serialize, Deserialize)]
pub struct DeltaCursor {
    /// A table that is dropped and created again has another id.
    table_id: String,
    version: Version,
    /// Whether the cursor stands for all the rows at `version`, and not only for the changes of its commit.
    is_snapshot: bool,
    /// The version with which a bounded source ends.
    last_version: Option<Version>,
    /// Which of the table's columns the job has read so far. Empty for a bounded source, whose schema is fixed.
    #[serde(default)]
    physical_names: PhysicalNames,
}

/// The log of a Delta table, as one source reads it.
pub struct DeltaReadLog {
    table: TableSpec,
    options: DeltaReadOptions,
    /// The declared names of the projected columns.
    read_columns: Vec<String>,
    filters: Vec<Expr>,
    is_read_once: bool,
    folder: DeltaFolder,
    /// The latest version when the log was opened.
    opened_at: SnapshotRef,
    /// The version whose schema is in force: `opened_at`, or the last commit since then that altered the table.
    current: Option<ReadableVersion>,
    /// The version and the size of the last commit that was read, or that preceded the first.
    last_commit: Option<(Version, u64)>,
}

impl DeltaReadLog {
    pub fn open(
        table: &TableSpec,
        folder: &DeltaFolder,
        options: DeltaReadOptions,
        request: &ScanRequest,
    ) -> Result<Self> {
        Ok(Self {
            table: table.clone(),
            options,
            read_columns: request
                .columns
                .iter()
                .map(|&index| table.schema.field(index).name().clone())
                .collect(),
            filters: request.filters.clone(),
            is_read_once: request.once,
            folder: folder.clone(),
            opened_at: folder.load_latest()?,
            current: None,
            last_commit: None,
        })
    }

    fn load_version(&self, version: Version) -> Result<SnapshotRef> {
        chosen_snapshot(&self.folder, &self.opened_at, VersionChoice::Number(version))
    }

    /// Checks `snapshot` against the declared columns, and against the table that `cursor` is in.
    fn readable_version(&self, snapshot: SnapshotRef, cursor: &DeltaCursor) -> Result<ReadableVersion> {
        self.check_table_id(&snapshot, cursor)?;
        let version = ReadableVersion::new(&self.folder, snapshot, &self.table, self.options.removals)?;
        if let Some(path) =
            cursor.physical_names.find_reassigned(&self.physical_names(&version.stored_fields))
        {
            let reason =
                format!("its column {path} was dropped or renamed, and another column has taken the name");
            return Err(self.folder.error("follow", &reason).help("start with a new checkpoint"));
        }
        Ok(version)
    }

    fn physical_names(&self, fields: &[StoredField]) -> PhysicalNames {
        match self.options.follow_interval {
            Some(_) => PhysicalNames::new(fields, &self.read_columns),
            None => PhysicalNames::default(),
        }
    }

    fn check_table_id(&self, snapshot: &SnapshotRef, cursor: &DeltaCursor) -> Result<()> {
        if table_id(snapshot) == cursor.table_id {
            return Ok(());
        }
        Err(self.folder.error("read", "it was dropped and created again").help("start with a new checkpoint"))
    }

    /// Takes the version whose schema is in force. A bounded source has that of its last version.
    fn take_current(&mut self, cursor: &DeltaCursor) -> Result<ReadableVersion> {
        if let Some(current) = self.current.take() {
            return Ok(current);
        }
        self.check_table_id(&self.opened_at, cursor)?;
        let snapshot = self.load_version(cursor.last_version.unwrap_or(self.opened_at.version()))?;
        self.readable_version(snapshot, cursor)
    }

    fn files_of_snapshot(&self, current: &ReadableVersion, version: Version) -> Result<Vec<LoggedFile>> {
        let snapshot = if version == current.snapshot.version() {
            current.snapshot.clone()
        } else {
            self.load_version(version)?
        };
        if !is_partitioned_alike(&snapshot, &current.snapshot) {
            let reason =
                format!("it was partitioned anew since version {version}, which the job was reading");
            return Err(self.folder.error("read", &reason).help("start with a new checkpoint"));
        }
        // The filters name the current columns, which an earlier version may know by other names.
        let filters = if snapshot.schema() == current.snapshot.schema() { &self.filters[..] } else { &[] };
        snapshot_files(current, snapshot, &pruning_predicates(filters, &self.table.schema, &current.fields))
    }

    /// Reads the commit at `cursor`. `None` if it has not been made yet.
    fn read_commit(&mut self, cursor: &DeltaCursor) -> Result<Option<DeltaCommit>> {
        let file = self.folder.commit_file(cursor.version)?;
        let mut size = file.size()?;
        // A log is cleaned from its start. So while the previous commit is there, this one has not expired.
        if !self.is_previous_commit_unchanged(cursor.version)? {
            let latest = self.folder.load_latest()?;
            self.check_table_id(&latest, cursor)?;
            if latest.version() + 1 < cursor.version {
                return Err(missing_version_error(&self.folder, cursor.version - 1, &latest));
            }
            if latest.version() >= cursor.version && size.is_none() {
                size = Some(file.size()?.ok_or_else(|| self.folder.expired_error(cursor.version))?);
            }
        }
        let Some(size) = size else { return Ok(None) };
        let commit = DeltaCommit::parse(cursor.version, &file.read_range(0..size)?);
        self.last_commit = Some((cursor.version, size));
        commit
            .map(Some)
            .map_err(|error| file.action_error("read", &format!("it is no Delta commit: {error}")))
    }

    fn is_previous_commit_unchanged(&mut self, version: Version) -> Result<bool> {
        let Some(previous) = version.checked_sub(1) else { return Ok(false) };
        let Some(size) = self.folder.commit_file(previous)?.size()? else { return Ok(false) };
        Ok(*self.last_commit.get_or_insert((previous, size)) == (previous, size))
    }

    /// The version of the first commit that `choice` includes.
    fn first_commit(&self, choice: VersionChoice) -> Result<Version> {
        let latest = &self.opened_at;
        let next_version = latest.version() + 1;
        match choice {
            VersionChoice::Latest => Ok(next_version),
            VersionChoice::Number(version) if version <= next_version => Ok(version),
            VersionChoice::Number(version) => Err(missing_version_error(&self.folder, version, latest)),
            VersionChoice::Time(time) => {
                let engine = self.folder.engine();
                let read_error = |error| self.folder.read_error(error);
                if latest.get_timestamp(engine).map_err(read_error)? < time.0 {
                    return Err(self.folder.error("read", "it has no commit at or after 'startingTimestamp'").help(
                        "set 'startingVersion' = 'latest' to read only the commits that are still to come",
                    ));
                }
                let first = first_version_after(latest, engine, time.0, HistoryCommitType::Published);
                let first = first.map_err(read_error)?.version;
                // If the commit before it is gone, that one may have been after the time too.
                match first.checked_sub(1) {
                    Some(previous) if self.folder.commit_file(previous)?.size()?.is_none() => {
                        Err(self.folder.expired_error(previous))
                    }
                    _ => Ok(first),
                }
            }
        }
    }
}

impl ReadableLog for DeltaReadLog {
    type Cursor = DeltaCursor;

    fn first_cursor(&mut self) -> Result<DeltaCursor> {
        let (version, last_version) = match self.options.start {
            DeltaStart::Snapshot(choice) => {
                let version = chosen_version(&self.folder, &self.opened_at, choice)?;
                (version, version)
            }
            DeltaStart::Commit(choice) => (self.first_commit(choice)?, self.opened_at.version()),
        };
        Ok(DeltaCursor {
            table_id: table_id(&self.opened_at).to_owned(),
            version,
            is_snapshot: matches!(self.options.start, DeltaStart::Snapshot(_)),
            last_version: self.options.follow_interval.is_none().then_some(last_version),
            physical_names: self.physical_names(&stored_fields(&self.opened_at)),
        })
    }

    fn files_at(&mut self, cursor: &DeltaCursor) -> Result<Option<FileSet<DeltaCursor>>> {
        let mut current = self.take_current(cursor)?;
        let last_version = cursor.last_version.or(self.is_read_once.then(|| self.opened_at.version()));
        let mut files = None;
        if cursor.is_snapshot {
            files = Some(self.files_of_snapshot(&current, cursor.version)?);
        } else if last_version.is_none_or(|last| cursor.version <= last)
            && let Some(commit) = self.read_commit(cursor)?
        {
            if commit.alters_table && cursor.version > current.snapshot.version() {
                current = self.readable_version(self.folder.load_version(cursor.version)?, cursor)?;
            }
            files = Some(commit.files(&current, self.options.removals)?);
        }
        let physical_names = self.physical_names(&current.stored_fields);
        let next =
            DeltaCursor { version: cursor.version + 1, is_snapshot: false, physical_names, ..cursor.clone() };
        let next = cursor.last_version.is_none_or(|last| next.version <= last).then_some(next);
        let set = files.map(|files| FileSet { files, fields: current.stored_fields.clone(), next });
        self.current = Some(current);
        Ok(set)
    }
}

/// The table at the version that `choice` picks. `latest` is its latest version.
pub fn chosen_snapshot(
    folder: &DeltaFolder,
    latest: &SnapshotRef,
    choice: VersionChoice,
) -> Result<SnapshotRef> {
    match chosen_version(folder, latest, choice)? {
        version if version == latest.version() => Ok(latest.clone()),
        version => folder.load_version(version),
    }
}

fn chosen_version(folder: &DeltaFolder, latest: &SnapshotRef, choice: VersionChoice) -> Result<Version> {
    match choice {
        VersionChoice::Latest => Ok(latest.version()),
        VersionChoice::Number(version) if version <= latest.version() => Ok(version),
        VersionChoice::Number(version) => Err(missing_version_error(folder, version, latest)),
        VersionChoice::Time(time) => {
            let commit =
                latest_version_as_of(latest, folder.engine(), time.0, HistoryCommitType::Recreatable);
            Ok(commit.map_err(|error| folder.read_error(error))?.version)
        }
    }
}

fn missing_version_error(folder: &DeltaFolder, version: Version, latest: &SnapshotRef) -> Error {
    folder.error("read", &format!("it has no version {version}, and its latest is {}", latest.version()))
}
