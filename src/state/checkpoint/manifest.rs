//! The file that commits a checkpoint: one line with a version and a checksum, then JSON.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::folder::Pack;
use super::{Checkpoint, StoredRuns};
use crate::state::RunLabel;
use crate::{Error, Result};

const MAGIC: &str = "sakia-checkpoint";
const VERSION: u64 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub number: u64,
    pub job: String,
    pub attempt: u64,
    /// Random, so that a process can tell its own manifest from any other by its bytes.
    pub nonce: String,
    /// Absent from the job's first claim until its first commit.
    pub checkpoint: Option<Checkpoint<StoredRuns>>,
}

/// Where a run's bytes are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredRun {
    #[serde(flatten)]
    pub label: RunLabel,
    pub pack: Pack,
    pub offset: u64,
    pub bytes: u64,
    pub rows: u64,
    pub checksum: String,
}

/// As text, because JSON readers lose the digits of a 64-bit number.
pub fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", xxh3_64(bytes))
}

impl Manifest {
    pub fn runs(&self) -> impl Iterator<Item = &StoredRun> {
        self.checkpoint.iter().flat_map(|checkpoint| &checkpoint.parts).flat_map(|part| &part.runs.0)
    }

    pub fn encode(&self) -> Result<Bytes> {
        let body = serde_json::to_string(self).map_err(|error| Error::internal(error.to_string()))?;
        Ok(format!("{MAGIC} {VERSION} {}\n{body}", checksum(body.as_bytes())).into())
    }

    /// Reads the bytes of `file`, whose name holds `number`.
    pub fn decode(bytes: &[u8], number: u64, file: &str) -> Result<Self> {
        let (head, body) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(0, |end| end + 1));
        let mut words = std::str::from_utf8(head).unwrap_or_default().split_ascii_whitespace();
        match (words.next(), words.next().and_then(|version| version.parse::<u64>().ok())) {
            (Some(MAGIC), Some(VERSION)) => {}
            (Some(MAGIC), Some(version)) if version > VERSION => {
                return Err(Error::failed(format!(
                    "the checkpoint file {file} has format version {version}, which is newer than \
                     version {VERSION} that this sakia reads"
                ))
                .help("resume it with a newer sakia"));
            }
            _ => return Err(damaged(file, "it does not start as a manifest does")),
        }
        if words.next() != Some(&checksum(body)) {
            return Err(damaged(file, "its checksum does not match"));
        }
        match serde_json::from_slice::<Self>(body) {
            Ok(manifest) if manifest.number == number => Ok(manifest),
            Ok(manifest) => Err(damaged(file, &format!("it holds manifest {}", manifest.number))),
            Err(error) => Err(damaged(file, &error.to_string())),
        }
    }
}

const ADVICE: &str = "restore the file from a backup, or start afresh with another checkpoint folder";

pub fn damaged(file: &str, cause: &str) -> Error {
    Error::failed(format!("the checkpoint file {file} is damaged: {cause}")).help(ADVICE)
}

pub fn missing(file: &str) -> Error {
    Error::failed(format!("the checkpoint file {file} is missing")).help(ADVICE)
}
