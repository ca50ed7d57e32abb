//! Checks staged files against the sizes and checksums that were recorded when they were written.

use std::ops::Range;

use bytes::Bytes;

use super::ledger::{Piece, Ready};
use crate::Result;
use crate::format::write::RandomAccessFile;
use crate::store::{Location, StagingFolder};

/// A piece of up to this size is read once, and joined from memory. A larger one is read twice.
const IN_MEMORY_BYTES: u64 = 8 << 20;

/// A piece whose checksum has been verified.
pub enum VerifiedPiece {
    InMemory(Bytes),
    Staged { file: Location, range: Range<u64> },
}

impl Piece {
    fn range(&self) -> Range<u64> {
        self.start..self.start + self.length
    }

    /// Reads the piece back, and fails if it is not as it was written.
    pub fn verify(&self, staging: &StagingFolder) -> Result<VerifiedPiece> {
        if self.length <= IN_MEMORY_BYTES {
            return staging
                .read_verified(&self.file, self.range(), self.checksum)
                .map(VerifiedPiece::InMemory);
        }
        let range = self.range();
        match self.checksum {
            Some(checksum) => staging.verify_checksum(&self.file, range, checksum)?,
            // Reading the last byte fails if the file was cut short.
            None => drop(staging.read_verified(&self.file, range.end - 1..range.end, None)?),
        }
        Ok(VerifiedPiece::Staged { file: staging.locate_file(&self.file)?, range: self.range() })
    }
}

impl RandomAccessFile for VerifiedPiece {
    fn length(&self) -> u64 {
        match self {
            Self::InMemory(bytes) => bytes.length(),
            Self::Staged { range, .. } => range.end - range.start,
        }
    }

    fn read(&self, part: Range<u64>) -> Result<Bytes> {
        match self {
            Self::InMemory(bytes) => bytes.read(part),
            Self::Staged { file, range } => file.read_range(range.start + part.start..range.start + part.end),
        }
    }
}

impl Ready {
    /// Compares the staged file's size with the recorded one, if there is one, and returns it.
    pub fn verify_size(&self, staging: &StagingFolder) -> Result<u64> {
        staging.verify_size(&self.file, self.size)
    }

    /// Reads the staged file back, and fails if it is not as it was written. Returns its size.
    pub fn verify(&self, staging: &StagingFolder) -> Result<u64> {
        let size = self.verify_size(staging)?;
        if let Some(checksum) = self.checksum {
            staging.verify_checksum(&self.file, 0..size, checksum)?;
        }
        Ok(size)
    }
}
