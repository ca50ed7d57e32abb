//! Tells whether a file in a watched folder is still the one that was read.

use std::fs::Metadata;

use object_store::ObjectMeta;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::fetch;
use super::listing::{File, Place};

/// The checksum of a local file covers this many bytes from its start, and as many from its end.
const SAMPLE_BYTES: u64 = 64 << 10;

/// What is known of a file besides its name, size and modification time. Zero stands for unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version {
    /// Differs for each local file that was ever created, and stays through a rename or a write.
    pub identity: u64,
    /// A local file's `ctime` in nanoseconds. A write moves it even if the modification time is set back.
    pub status_changed: u64,
    /// Of an object's ETag, or of the ends of a local file once [`File::with_checksum`] has read them.
    pub checksum: u64,
}

impl Version {
    #[cfg(unix)]
    pub fn of_local(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        let created =
            metadata.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        let identity = match created {
            // Inode numbers are used again, and hard links to one inode are different files of a table.
            Some(created) if !created.is_zero() && metadata.nlink() == 1 => {
                xxh3_64([metadata.ino().into(), created.as_nanos()].map(u128::to_le_bytes).as_flattened())
            }
            _ => 0,
        };
        let status_changed = metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec());
        Self { identity, status_changed: status_changed.cast_unsigned(), checksum: 0 }
    }

    #[cfg(not(unix))]
    pub fn of_local(_: &Metadata) -> Self {
        Self::default()
    }

    pub fn of_object(object: &ObjectMeta) -> Self {
        let checksum = object.e_tag.as_ref().map_or(0, |tag| xxh3_64(tag.trim_matches('"').as_bytes()));
        Self { checksum, ..Self::default() }
    }
}

impl File {
    /// Adds the checksum of a local file. One that cannot be read gets none, and its reader reports the error.
    pub fn with_checksum(mut self) -> Self {
        if !matches!(self.place, Place::Local(_)) {
            return self;
        }
        let head = 0..self.size.min(SAMPLE_BYTES);
        let tail = self.size.saturating_sub(SAMPLE_BYTES).max(head.end)..self.size;
        let mut hasher = Xxh3Default::new();
        for range in [head, tail].into_iter().filter(|range| !range.is_empty()) {
            let Ok(bytes) = fetch::range(&self, range) else { return self };
            hasher.update(&bytes);
        }
        self.version.checksum = hasher.digest();
        self
    }
}

/// A file as it was when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadFile {
    pub size: u64,
    pub modified: i64,
    /// An older checkpoint has only the size.
    pub version: Option<Version>,
}

impl ReadFile {
    pub fn of(file: &File) -> Self {
        Self { size: file.size, modified: file.modified, version: Some(file.version) }
    }

    pub fn identity(&self) -> u64 {
        self.version.map_or(0, |version| version.identity)
    }

    /// Whether a listing alone shows that `file` has not been touched.
    pub fn is_untouched(&self, file: &File) -> bool {
        let Some(version) = self.version else { return false };
        let has_same_version = match file.place {
            Place::Local(_) => version.status_changed == file.version.status_changed,
            _ => version.checksum == file.version.checksum,
        };
        self.size == file.size && self.modified == file.modified && has_same_version
    }

    /// Whether `file`, which has its checksum, is the one that was read, with the same rows.
    pub fn is_same_as(&self, file: &File) -> bool {
        let Some(version) = self.version else { return self.size == file.size };
        if self.size != file.size || (version.checksum != 0 && version.checksum != file.version.checksum) {
            return false;
        }
        // A new time may hide a write between the sampled ends, or a second delivery of equal rows.
        let was_only_touched = version.identity != 0
            && version.identity == file.version.identity
            && version.checksum != 0
            && file.size <= 2 * SAMPLE_BYTES;
        self.modified == file.modified || was_only_touched
    }
}
