//! What a table format tells the reader: which files to read, and how their rows and columns count.

use std::sync::Arc;

use arrow::array::ArrayRef;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::chunk::ChangeSign;
use crate::format::parquet::StoredField;

/// The log of one table, as a sequence of sets of files. Its methods may block.
pub trait ReadableLog: Send + 'static {
    /// Names one set of files, such as "the snapshot at version 7" or "the commit after it". Checkpoints store it.
    type Cursor: Clone + Send + Serialize + DeserializeOwned + 'static;

    /// The cursor at which a job without a checkpoint starts.
    fn first_cursor(&mut self) -> Result<Self::Cursor>;

    /// The files at `cursor`, which must have the same keys and order in every attempt of a job. `None` if nothing is
    /// committed there yet. If the scan is [read once](crate::connector::ScanRequest::once), also `None` beyond the
    /// commit that was the latest when the log was opened.
    fn files_at(&mut self, cursor: &Self::Cursor) -> Result<Option<FileSet<Self::Cursor>>>;
}

/// The files of a snapshot or of a commit. There may be none, as for a compaction.
pub struct FileSet<Cursor> {
    /// In the order in which their rows arrive.
    pub files: Vec<LoggedFile>,
    /// The table's columns, and how to find each in the files.
    pub fields: Vec<StoredField>,
    /// The cursor of the set that follows. `None` ends the input.
    pub next: Option<Cursor>,
}

/// A Parquet file that a table's log lists.
#[derive(Clone)]
pub struct LoggedFile {
    /// Identifies the file within its set, in checkpoints. A file that a set lists twice has two keys.
    pub key: String,
    /// A path or URL for [`StoreRegistry::locate`](crate::store::StoreRegistry::locate).
    pub url: String,
    pub size: u64,
    /// The columns that have one value throughout the file, such as its partition values.
    pub constants: Vec<ColumnValue>,
    /// The values of columns that the file may lack. Any other column that it lacks is null.
    pub defaults: Vec<ColumnValue>,
    pub rows: RowSubset,
    pub change: FileChange,
}

/// A column's name in the table, and an array of one row in a type that converts to the declared one.
pub type ColumnValue = (String, ArrayRef);

/// Loads positions of rows in a file, counted from 0, in any order. It runs when the file is opened, on any thread.
pub type LoadPositions = Arc<dyn Fn() -> Result<Vec<u64>> + Send + Sync>;

/// Which rows of a file are read.
#[derive(Clone)]
pub enum RowSubset {
    All,
    /// All but the rows that a deletion vector or a delete file names.
    Except(LoadPositions),
    /// Only these rows, such as those that one commit added to a deletion vector.
    Only(LoadPositions),
}

/// What the rows of a file do to the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileChange {
    Inserts,
    Deletes,
    /// The file has a column `_change_type`, and only its deletes and the old versions of its updates are read.
    RecordedRetractions,
    /// The file has a column `_change_type`, and only its inserts and the new versions of its updates are read.
    RecordedAdditions,
}

impl FileChange {
    /// For a file with a column `_change_type`, the sign of the rows that are read.
    pub(super) fn recorded_sign(self) -> Option<ChangeSign> {
        match self {
            Self::Inserts | Self::Deletes => None,
            Self::RecordedRetractions => Some(ChangeSign::Retraction),
            Self::RecordedAdditions => Some(ChangeSign::Addition),
        }
    }
}
