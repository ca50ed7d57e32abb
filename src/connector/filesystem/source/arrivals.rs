//! Classifies the files in the listing of a watched folder as new, changed, or already read.

use std::sync::Arc;

use foldhash::HashMap;

use super::file::ListedFile;
use super::read_record::{ReadRecord, add_local_checksum};

/// The files of one listing that are not exactly as they were last seen.
#[derive(Default)]
pub struct FileArrivals {
    /// Files to read.
    pub new: Vec<ListedFile>,
    /// Files that were written to or replaced after they were read. They are reported, and not read again.
    pub changed: Vec<ListedFile>,
    /// Files that were read and have since only been touched or renamed. Only their records change.
    pub unchanged: Vec<ListedFile>,
}

/// The files that the watcher of a folder has passed on, in this attempt of the job or an earlier one.
pub struct SeenFiles {
    by_name: HashMap<Arc<str>, ReadRecord>,
    /// The local files that have an identity, by which they are recognized after a rename.
    by_identity: HashMap<u64, ReadRecord>,
}

impl SeenFiles {
    pub fn new(by_name: HashMap<Arc<str>, ReadRecord>) -> Self {
        let mut by_identity = HashMap::<u64, ReadRecord>::default();
        for record in by_name.values() {
            let Some(identity) = record.identity() else { continue };
            let latest = by_identity.entry(identity).or_insert(*record);
            if latest.modified < record.modified {
                *latest = *record;
            }
        }
        Self { by_name, by_identity }
    }

    /// Whether the listing alone shows that `file` has been seen under this name, and not touched since.
    pub fn is_untouched(&self, file: &ListedFile) -> bool {
        self.by_name.get(&file.name).is_some_and(|record| record.is_untouched(file))
    }

    /// Classifies `files`, and records them as seen.
    pub fn classify(&mut self, files: Vec<ListedFile>) -> FileArrivals {
        let mut arrivals = FileArrivals::default();
        for mut file in files {
            add_local_checksum(&mut file);
            let same_identity = self.by_identity.get(&file.version.identity);
            let class = match same_identity.or(self.by_name.get(&file.name)) {
                None => &mut arrivals.new,
                Some(earlier) if earlier.is_same_as(&file) => &mut arrivals.unchanged,
                Some(_) => {
                    // No row of a replacement has been read, so after a rename it must count as a new file.
                    if same_identity.is_none() {
                        file.version.identity = 0;
                    }
                    &mut arrivals.changed
                }
            };
            let record = ReadRecord::new(&file);
            self.by_name.insert(file.name.clone(), record);
            if let Some(identity) = record.identity() {
                self.by_identity.insert(identity, record);
            }
            class.push(file);
        }
        arrivals
    }
}
