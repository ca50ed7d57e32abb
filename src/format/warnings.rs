//! Collects warnings about what decoders had to guess, until the job shows them to the user.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

/// The most warnings of one kind for a table, which may have millions of files.
const MAX_WARNINGS_OF_A_KIND: usize = 20;

/// The advice for any problem that comes from inferring a table's columns.
pub const DECLARE_COLUMNS: &str = "declare the table's columns";

/// What a warning is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FormatWarningKind {
    /// A file is read in an encoding other than UTF-8, or than its byte order mark says.
    Encoding,
    /// Lines above a CSV header are skipped.
    SkippedLines,
    /// It is uncertain whether a CSV file has a header.
    Header,
    /// It is uncertain which delimiter a CSV file has.
    Delimiter,
    /// The spaces after CSV delimiters are dropped.
    Padding,
    /// A comma in a number is taken for its decimal separator.
    DecimalComma,
    /// A file has a column that the inferred schema lacks.
    UnknownColumn,
    /// A column that was inferred as `STRING` holds numbers.
    NumbersAsStrings,
}

/// The warnings of one table. Clones share them, so any thread that reads the table can add one.
#[derive(Clone, Debug, Default)]
pub struct FormatWarnings(Arc<Mutex<SharedWarnings>>);

/// The state that the clones of a [`FormatWarnings`] share.
#[derive(Debug, Default)]
struct SharedWarnings {
    /// The files or columns that each kind of warning has been raised for.
    subjects: HashMap<FormatWarningKind, HashSet<String>>,
    /// The columns whose values come from partition folders. A file may hold them too, and they are not unknown.
    partition_columns: HashSet<String>,
    /// The warnings that have not been taken yet.
    pending: Vec<String>,
}

impl FormatWarnings {
    /// Records that the table takes this column from the names of its partition folders, so that a file which also
    /// has the column causes no warning about an unknown column.
    pub fn add_partition_column(&self, name: &str) {
        self.0.lock().partition_columns.insert(name.to_owned());
    }

    /// Adds a warning, unless one of its kind was already raised for this `subject`, which is a file or a column.
    pub(super) fn add(&self, kind: FormatWarningKind, subject: &str, message: &str, help: &str) {
        let mut shared = self.0.lock();
        if kind == FormatWarningKind::UnknownColumn && shared.partition_columns.contains(subject) {
            return;
        }
        let subjects = shared.subjects.entry(kind).or_default();
        if subjects.len() == MAX_WARNINGS_OF_A_KIND || !subjects.insert(subject.to_owned()) {
            return;
        }
        let is_last = subjects.len() == MAX_WARNINGS_OF_A_KIND;
        let ending = if is_last { " (no more warnings of this kind follow)" } else { "" };
        shared.pending.push(format!("{message}{ending}\nhelp: {help}"));
    }

    /// Adds a warning only for the first file that raises it, because one option settles it for the whole table.
    pub(super) fn add_once(&self, kind: FormatWarningKind, message: &str, help: &str) {
        self.add(kind, "", message, help);
    }

    /// Returns the warnings that were added since the last call.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().pending)
    }
}
