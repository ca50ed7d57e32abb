//! The names of the files in a checkpoint folder.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Identifies a pack, which is a file of runs. No pack is written twice, as one attempt uses each number once. It is
/// serialized as the pack's file name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PackId {
    /// The number of the manifest that the pack was written for.
    pub number: u64,
    pub attempt: u64,
    /// Tells apart the packs that one attempt writes for one manifest.
    pub index: u64,
}

/// A file in a checkpoint folder. It displays as its file name. Manifests sort before packs, and by their number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckpointFile {
    Manifest(u64),
    Pack(PackId),
}

impl CheckpointFile {
    /// Returns `None` for any name that a checkpoint would not have written.
    pub fn parse(name: &str) -> Option<Self> {
        let (kind, numbers) = name.split_once('-')?;
        let numbers: Vec<u64> =
            numbers.split('-').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let file = match (kind, numbers.as_slice()) {
            ("manifest", &[number]) => Self::Manifest(number),
            ("runs", &[number, attempt, index]) => Self::Pack(PackId { number, attempt, index }),
            _ => return None,
        };
        let is_canonical = file.to_string() == name;
        if is_canonical { Some(file) } else { None }
    }

    /// The number of the manifest that this file is, or was written for.
    pub fn number(self) -> u64 {
        match self {
            Self::Manifest(number) | Self::Pack(PackId { number, .. }) => number,
        }
    }

    pub fn is_manifest(self) -> bool {
        matches!(self, Self::Manifest(_))
    }
}

/// The highest manifest number among `files`, or 0 if there is no manifest.
pub fn last_manifest_number(files: &[CheckpointFile]) -> u64 {
    files.iter().filter(|file| file.is_manifest()).map(|file| file.number()).max().unwrap_or(0)
}

impl fmt::Display for CheckpointFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest(number) => write!(f, "manifest-{number:012}"),
            Self::Pack(PackId { number, attempt, index }) => write!(f, "runs-{number:012}-{attempt}-{index}"),
        }
    }
}

impl From<PackId> for String {
    fn from(pack: PackId) -> Self {
        CheckpointFile::Pack(pack).to_string()
    }
}

impl TryFrom<String> for PackId {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match CheckpointFile::parse(&name) {
            Some(CheckpointFile::Pack(pack)) => Ok(pack),
            _ => Err(format!("{name:?} is not the name of a file of runs")),
        }
    }
}
