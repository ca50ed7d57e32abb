//! What a checkpoint records of a file sink, and the rolling policy that decides when a file ends.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Rolling;
use crate::connector::Barrier;
use crate::store::Checksum;
use crate::time::Millis;
use crate::{Error, Result};

/// When a job ends, a piece of this size is not worth the time that joining it to others takes.
const WORTH_A_FILE: u64 = 1 << 20;

/// A complete file of the table's format, within a staged file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Packed", from = "Packed")]
pub struct Piece {
    pub file: String,
    pub start: u64,
    pub length: u64,
    /// Whether it is all of its staged file.
    pub alone: bool,
    /// How often its rows have been joined with others.
    pub merges: u8,
    /// An older checkpoint has none.
    pub checksum: Option<Checksum>,
}

/// A manifest may hold many thousands of pieces, so it leaves out the names of their fields.
#[derive(Serialize, Deserialize)]
struct Packed(String, u64, u64, bool, u8, #[serde(default)] Option<Checksum>);

impl From<Piece> for Packed {
    fn from(piece: Piece) -> Self {
        Self(piece.file, piece.start, piece.length, piece.alone, piece.merges, piece.checksum)
    }
}

impl From<Packed> for Piece {
    fn from(Packed(file, start, length, alone, merges, checksum): Packed) -> Self {
        Self { file, start, length, alone, merges, checksum }
    }
}

/// A piece as a writer reports it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Written {
    /// Empty, or ending in a slash.
    pub folder: String,
    pub piece: Piece,
    pub since: Millis,
    /// Whether it ended because it reached the size of a file.
    pub full: bool,
}

/// The pieces of a file that has not ended, in order. Never empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Growing {
    pub since: Millis,
    pub pieces: Vec<Piece>,
}

/// A file that has ended: its folder and its pieces.
pub type Rolled = (String, Vec<Piece>);

/// A staged file that is to get a name below the table's folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ready {
    pub file: String,
    pub name: String,
    /// An older checkpoint has neither the size nor the checksum.
    pub size: Option<u64>,
    pub checksum: Option<Checksum>,
}

/// A file that `INSERT OVERWRITE` replaces. Its size and time tell it from a later one of that name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Replaced {
    pub name: String,
    pub size: u64,
    pub modified: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// That of the table when the pieces were written.
    pub layout: String,
    /// By folder.
    pub growing: BTreeMap<String, Growing>,
    /// What this checkpoint publishes.
    pub ready: Vec<Ready>,
    /// What an `INSERT OVERWRITE` publishes at its end.
    pub withheld: Vec<Ready>,
    /// What this checkpoint removes once it has published.
    pub replaced: Vec<Replaced>,
    /// What an `INSERT OVERWRITE` has published, which it must not replace if it is resumed.
    pub own: BTreeSet<String>,
    /// Whether the job has ever ended a file.
    pub wrote: bool,
}

pub fn to_json(value: &impl Serialize) -> Result<Value> {
    serde_json::to_value(value).map_err(|error| Error::internal(error.to_string()))
}

pub fn from_json<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value)
        .map_err(|error| Error::failed(format!("the record of a sink's staged files is damaged: {error}")))
}

impl Ledger {
    /// The staged files that are needed after this checkpoint has published.
    pub fn kept(&self) -> BTreeSet<String> {
        let pieces = self.growing.values().flat_map(|growing| &growing.pieces).map(|piece| &piece.file);
        let files: BTreeSet<&String> = pieces.chain(self.withheld.iter().map(|ready| &ready.file)).collect();
        files.into_iter().cloned().collect()
    }

    /// Every staged file that it names.
    pub fn files(&self) -> BTreeSet<String> {
        let mut files = self.kept();
        files.extend(self.ready.iter().map(|ready| ready.file.clone()));
        files
    }

    /// Takes in new pieces, and gives the files that end at this barrier, each folder's in order.
    pub fn roll(
        &mut self,
        written: Vec<Written>,
        rolling: Rolling,
        layout: &str,
        barrier: Barrier,
    ) -> Vec<Rolled> {
        let mut rolled = Vec::new();
        if self.layout != layout {
            layout.clone_into(&mut self.layout);
            for (folder, growing) in std::mem::take(&mut self.growing) {
                rolled.extend(growing.pieces.into_iter().map(|piece| (folder.clone(), vec![piece])));
            }
        }
        for Written { folder, piece, since, full } in written {
            if full || (barrier.last && piece.alone && piece.length >= WORTH_A_FILE) {
                rolled.extend(self.end(&folder));
                rolled.push((folder, vec![piece]));
                continue;
            }
            let growing = self.growing.entry(folder.clone()).or_insert(Growing { since, pieces: Vec::new() });
            growing.since = growing.since.min(since);
            growing.pieces.push(piece);
            if growing.pieces.iter().map(|piece| piece.length).sum::<u64>() >= rolling.bytes {
                rolled.extend(self.end(&folder));
            }
        }
        let is_due = |_: &String, growing: &mut Growing| {
            barrier.last || rolling.age.is_zero() || growing.since.after(rolling.age) <= barrier.now
        };
        rolled.extend(self.growing.extract_if(.., is_due).map(|(folder, growing)| (folder, growing.pieces)));
        self.wrote |= !rolled.is_empty();
        rolled
    }

    fn end(&mut self, folder: &str) -> Option<Rolled> {
        self.growing.remove_entry(folder).map(|(folder, growing)| (folder, growing.pieces))
    }
}
