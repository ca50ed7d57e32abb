//! Collects what the text readers have guessed, until the job shows it to the user.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::{HashMap, HashSet};

/// The most warnings of one topic for a table, which may have millions of files.
const MAX_WARNINGS: usize = 20;

/// What a warning is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Encoding,
    SkippedLines,
    Header,
    Delimiter,
    Padding,
    DecimalComma,
    UnknownColumn,
    NumbersAsText,
}

/// The warnings of one table. Clones share them, so any thread that reads the table can add one.
#[derive(Clone, Debug, Default)]
pub struct FormatWarnings(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// The files or columns that each topic has been raised for.
    subjects: HashMap<Topic, HashSet<String>>,
    /// The columns that partition folders give. A file may hold them too, and they are not unknown.
    folder_columns: HashSet<String>,
    pending: Vec<String>,
}

impl FormatWarnings {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records that a partition folder gives the table this column.
    pub fn add_partition_column(&self, name: &str) {
        self.state().folder_columns.insert(name.to_owned());
    }

    /// Warns once for each `subject` of a topic, such as a file or a column.
    pub(super) fn add(&self, topic: Topic, subject: &str, message: &str, help: &str) {
        let mut state = self.state();
        if topic == Topic::UnknownColumn && state.folder_columns.contains(subject) {
            return;
        }
        let subjects = state.subjects.entry(topic).or_default();
        if subjects.len() == MAX_WARNINGS || !subjects.insert(subject.to_owned()) {
            return;
        }
        let ending =
            if subjects.len() == MAX_WARNINGS { " (no more warnings of this kind follow)" } else { "" };
        state.pending.push(format!("{message}{ending}\nhelp: {help}"));
    }

    /// Warns about the first file that a topic is raised for. One option settles it for the whole table.
    pub(super) fn add_once(&self, topic: Topic, message: &str, help: &str) {
        self.add(topic, "", message, help);
    }

    /// The warnings that were added since the last call.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.state().pending)
    }
}
