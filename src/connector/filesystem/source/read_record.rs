//! The record of a file that has been read, which tells whether a listed file is still that same file.

use xxhash_rust::xxh3::Xxh3Default;

use super::fetch;
use super::file::{FileVersion, ListedFile};

/// The checksum of a local file covers this many bytes from its start, and as many from its end.
const SAMPLE_BYTES: u64 = 64 << 10;

/// Sets the checksum in the version of a local file. A file that cannot be read gets none, and its reader reports the
/// error later.
pub fn add_local_checksum(file: &mut ListedFile) {
    if !file.is_local() {
        return;
    }
    let head = 0..file.size.min(SAMPLE_BYTES);
    let tail = file.size.saturating_sub(SAMPLE_BYTES).max(head.end)..file.size;
    let mut hasher = Xxh3Default::new();
    for range in [head, tail].into_iter().filter(|range| !range.is_empty()) {
        let Ok(bytes) = fetch::read_range(file, range) else { return };
        hasher.update(&bytes);
    }
    file.version.checksum = hasher.digest();
}

/// The size and version that a file had when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadRecord {
    pub size: u64,
    /// The modification time, in nanoseconds since the epoch.
    pub modified: i64,
    /// `None` in a record from an older checkpoint, which has only the size.
    pub version: Option<FileVersion>,
}

impl ReadRecord {
    pub fn new(file: &ListedFile) -> Self {
        Self { size: file.size, modified: file.modified, version: Some(file.version) }
    }

    /// The [identity](FileVersion::identity) of the file, if it is known.
    pub fn identity(&self) -> Option<u64> {
        self.version.map(|version| version.identity).filter(|&identity| identity != 0)
    }

    /// Whether the listing alone shows that `file` has not been touched since it was read.
    pub fn is_untouched(&self, file: &ListedFile) -> bool {
        let Some(version) = self.version else { return false };
        let has_same_version = if file.is_local() {
            version.status_changed == file.version.status_changed
        } else {
            version.checksum == file.version.checksum
        };
        self.size == file.size && self.modified == file.modified && has_same_version
    }

    /// Whether `file`, whose checksum must have been set, is the file that was read and has the same rows.
    pub fn is_same_as(&self, file: &ListedFile) -> bool {
        let Some(version) = self.version else { return self.size == file.size };
        let has_checksum = version.checksum != 0;
        if self.size != file.size || (has_checksum && version.checksum != file.version.checksum) {
            return false;
        }
        // A new modification time may hide a write between the sampled ends, or a second delivery of equal rows. It
        // is harmless only for the very same file, if the checksum covers all of it.
        let was_only_touched =
            self.identity() == Some(file.version.identity) && has_checksum && file.size <= 2 * SAMPLE_BYTES;
        self.modified == file.modified || was_only_touched
    }
}
