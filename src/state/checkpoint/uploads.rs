//! What one process has put in the packs of a job, so that it uploads each run once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::{Deserialize, Serialize};

use super::folder::{Folder, Pack};
use super::manifest::StoredRun;
use super::pack::{self, Packer};
use super::{OperatorSnapshot, StoredRuns};
use crate::Result;
use crate::state::{Run, RunId, RunLabel, StateSnapshot};

/// The packs of one process and one checkpoint are numbered within a range this wide.
const PACKS_OF_A_PROCESS: u64 = 1_000_000_000;

/// Names the packs of the checkpoint that is being taken.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CheckpointId {
    pub(super) number: u64,
    pub(super) attempt: u64,
}

#[derive(Debug)]
pub struct RunUploader {
    folder: Folder,
    /// Tells apart the processes of one attempt. The one that commits is 0.
    process: u64,
    /// Where the runs of the last snapshot are.
    held: HashMap<RunId, StoredRun>,
    /// The sizes of the packs that hold them.
    packs: HashMap<Pack, u64>,
}

impl RunUploader {
    pub(super) fn new(folder: Folder, process: usize) -> Self {
        Self { folder, process: process as u64, held: HashMap::new(), packs: HashMap::new() }
    }

    /// Sees to it that every run of `parts` is durable in a pack, and says where.
    pub fn store(
        &mut self,
        parts: Vec<OperatorSnapshot<StateSnapshot>>,
        turn: CheckpointId,
    ) -> Result<Vec<OperatorSnapshot<StoredRuns>>> {
        let held = self.upload(&parts, turn)?;
        let stored = |(label, run): (RunLabel, Run)| StoredRun { label, ..held[&run.id()].clone() };
        let part =
            |OperatorSnapshot::<StateSnapshot> { name, shape, watermark, value, runs }| OperatorSnapshot {
                name,
                shape,
                watermark,
                value,
                runs: StoredRuns(runs.entries.into_iter().map(stored).collect()),
            };
        let parts = parts.into_iter().map(part).collect();
        self.packs = pack::sizes(&held, &self.packs);
        self.held = held;
        Ok(parts)
    }

    fn upload(
        &self,
        parts: &[OperatorSnapshot<StateSnapshot>],
        CheckpointId { number, attempt }: CheckpointId,
    ) -> Result<HashMap<RunId, StoredRun>> {
        let first = Pack { number, attempt, index: self.process * PACKS_OF_A_PROCESS };
        let (mut packer, mut held) = (Packer::new(&self.folder, first), HashMap::new());
        for (label, run) in parts.iter().flat_map(|part| &part.runs.entries) {
            if let Entry::Vacant(place) = held.entry(run.id()) {
                place.insert(match self.held.get(&run.id()) {
                    Some(stored) => stored.clone(),
                    None => packer.add(label, &run.read_all()?)?,
                });
            }
        }
        packer.finish(&mut held, &self.packs)?;
        Ok(held)
    }
}
