//! Sorts the files of a watched folder's listing into new ones, changed ones and those that were read.

use std::sync::Arc;

use foldhash::HashMap;

use super::listing::File;
use super::version::ReadFile;

/// The endings that writers, browsers and copying tools give to a file until it is whole.
const IN_PROGRESS_ENDINGS: [&str; 17] = [
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".filepart",
    ".inprogress",
    ".in-progress",
    ".in_progress",
    ".incomplete",
    ".pending",
    ".writing",
    ".uploading",
    ".download",
    ".crdownload",
    "._copying_",
    ".swp",
    "~",
];

/// Whether the name of a file, or of a folder on its path, says that it will be renamed when it is whole.
/// An ending that the table's `glob` names is not taken for such a mark.
pub fn is_in_progress(path: &str, glob: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let glob = glob.to_ascii_lowercase();
    let is_marked = |name: &str| {
        IN_PROGRESS_ENDINGS
            .iter()
            .any(|ending| name.ends_with(ending) && !glob.split('/').any(|level| level.ends_with(ending)))
    };
    let (folder, file) = path.rsplit_once('/').unwrap_or(("", &path));
    is_marked(file) || folder.split('/').any(|level| !level.contains('=') && is_marked(level))
}

#[derive(Default)]
pub struct Arrivals {
    /// Files to read.
    pub new: Vec<File>,
    /// Files that are not the ones that were read under their names. They are reported.
    pub changed: Vec<File>,
    /// Files that were read and have since been touched or renamed. Only their records change.
    pub unchanged: Vec<File>,
}

/// The files that a watcher has passed on, in this run or an earlier one.
pub struct SeenFiles {
    by_name: HashMap<Arc<str>, ReadFile>,
    /// The local files that have an identity, by which they are known after a rename.
    by_identity: HashMap<u64, ReadFile>,
}

impl SeenFiles {
    pub fn new(by_name: HashMap<Arc<str>, ReadFile>) -> Self {
        let mut by_identity = HashMap::<u64, ReadFile>::default();
        for read in by_name.values().filter(|read| read.identity() != 0) {
            let latest = by_identity.entry(read.identity()).or_insert(*read);
            if latest.modified < read.modified {
                *latest = *read;
            }
        }
        Self { by_name, by_identity }
    }

    pub fn is_untouched(&self, file: &File) -> bool {
        self.by_name.get(&file.name).is_some_and(|read| read.is_untouched(file))
    }

    /// Sorts `files` and records them.
    pub fn sort(&mut self, files: Vec<File>) -> Arrivals {
        let mut arrivals = Arrivals::default();
        for file in files {
            let mut file = file.with_checksum();
            let same_identity = self.by_identity.get(&file.version.identity);
            let kind = match same_identity.or(self.by_name.get(&file.name)) {
                None => &mut arrivals.new,
                Some(earlier) if earlier.is_same_as(&file) => &mut arrivals.unchanged,
                Some(_) => {
                    // No row of a replacement has been read, so under another name it is a new file.
                    if same_identity.is_none() {
                        file.version.identity = 0;
                    }
                    &mut arrivals.changed
                }
            };
            let read = ReadFile::of(&file);
            self.by_name.insert(file.name.clone(), read);
            if read.identity() != 0 {
                self.by_identity.insert(read.identity(), read);
            }
            kind.push(file);
        }
        arrivals
    }
}
