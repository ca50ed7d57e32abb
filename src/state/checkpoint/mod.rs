//! Checkpoints in an object store: files of runs, and the numbered manifests that commit them.

mod fingerprint;
mod folder;
#[cfg(test)]
mod fuzz_tests;
pub mod inspect;
mod manifest;
mod pack;
mod plan_version;
#[cfg(test)]
mod tests;
mod uploads;

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

pub use self::fingerprint::{
    FingerprintDifference, FingerprintTerm, InputFingerprint, StepFingerprint, StoredColumn,
};
use self::folder::{File, Folder, Pack};
pub use self::inspect::inspect;
use self::manifest::{Manifest, StoredRun};
pub use self::plan_version::PlanVersion;
pub use self::uploads::{CheckpointId, RunUploader};
use super::{RestoredRun, StateSnapshot};
use crate::store::Location;
use crate::time::{Millis, Watermark};
use crate::{Error, Result};

/// The state of one source, step or sink. `R` is what stands for its runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OperatorSnapshot<R> {
    /// Such as `source bid`. It is what a later run of the job finds the state by.
    pub name: String,
    /// Says in words what the state means. A later run must say the same to take it over.
    pub shape: String,
    pub watermark: Watermark,
    /// A source's position, or a sink's staged output.
    pub value: Value,
    pub runs: R,
}

/// A job's state between two micro-batches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint<R> {
    /// Every input has ended, so there is nothing left to do but publish.
    pub finished: bool,
    pub clock: Millis,
    pub parts: Vec<OperatorSnapshot<R>>,
    /// What the step of each part computed, by the part's name. Checkpoints of the first release have none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fingerprints: BTreeMap<String, StepFingerprint>,
    /// The rules that the job was planned with.
    #[serde(default = "PlanVersion::first")]
    pub plan_version: PlanVersion,
}

/// Stands for the stored runs of a part until they are loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredRuns(Vec<StoredRun>);

/// Who is writing.
#[derive(Clone, Debug)]
pub struct Epoch {
    /// The same for every run that resumes from these checkpoints. It is safe in a file name.
    pub job: String,
    /// Higher for each process that takes the job over.
    pub attempt: u64,
}

/// The checkpoints of one job, and this process's right to add to them.
#[derive(Debug)]
pub struct CheckpointStore {
    folder: Folder,
    /// The last manifest that this process read or wrote, with its bytes.
    latest: Option<(Manifest, Bytes)>,
    /// Whether `latest` is this process's own, and nothing has failed since it was written.
    owner: bool,
    /// The nonce of the last manifest that it tried to write, which may stand even after an error.
    unsettled: Option<String>,
    uploads: RunUploader,
    /// The files that were there just after `latest` was written, until they are cleaned.
    listed: Vec<File>,
}

impl CheckpointStore {
    /// Reads the latest checkpoint, if there is one. It writes and deletes nothing.
    pub fn open(location: Location) -> Result<(Self, Option<Checkpoint<StoredRuns>>)> {
        let mut checkpoints = Self::unread(location);
        checkpoints.latest = checkpoints.folder.latest()?;
        let checkpoint = checkpoints.latest.as_ref().and_then(|(manifest, _)| manifest.checkpoint.clone());
        Ok((checkpoints, checkpoint))
    }

    /// For a process that is told of the checkpoint, and will never commit.
    pub fn unread(location: Location) -> Self {
        let folder = Folder::new(location);
        let uploads = RunUploader::new(folder.clone(), 0);
        Self { folder, latest: None, owner: false, unsettled: None, uploads, listed: Vec::new() }
    }

    /// For the state of another `process` than the one that commits, counted from 1.
    pub fn uploads(&self, process: usize) -> RunUploader {
        RunUploader::new(self.folder.clone(), process)
    }

    /// That of the next commit.
    pub fn turn(&self) -> Result<CheckpointId> {
        self.owned().map(|manifest| CheckpointId {
            number: manifest.number.saturating_add(1),
            attempt: manifest.attempt,
        })
    }

    /// Hands over the runs of a part one at a time, oldest first.
    pub fn load(&self, runs: &StoredRuns, each: &mut dyn FnMut(RestoredRun) -> Result<()>) -> Result<()> {
        let loaded = pack::fetch(&self.folder, &runs.0, &mut |run, bytes| {
            each(RestoredRun { label: run.label.clone(), batch: pack::decode(&self.folder, run, &bytes)? })
        });
        loaded.map_err(|error| if self.latest.is_some() { self.explain(error) } else { error })
    }

    /// Whether another process has written a manifest since this one last read or wrote one.
    pub fn is_overtaken(&self) -> bool {
        let is_another = |(latest, _): (Manifest, Bytes)| {
            latest.number > self.number() && Some(&latest.nonce) != self.unsettled.as_ref()
        };
        self.folder.latest().is_ok_and(|latest| latest.is_some_and(is_another))
    }

    /// Another process removes files that this one counts on, and is then the true cause of its error.
    pub fn explain(&self, error: Error) -> Error {
        if self.is_overtaken() { self.fenced() } else { error }
    }

    /// Takes the job over: from here on no earlier process can commit. It fails, and leaves the other
    /// process alone, if one has committed since [`Self::open`].
    pub fn claim(&mut self) -> Result<Epoch> {
        let previous = self.latest.as_ref().map(|(manifest, _)| manifest);
        let claim = Epoch {
            job: previous.map_or_else(|| Uuid::new_v4().simple().to_string(), |it| it.job.clone()),
            attempt: previous.map_or(0, |it| it.attempt).saturating_add(1),
        };
        let checkpoint = previous.and_then(|it| it.checkpoint.clone());
        self.append(&claim, checkpoint)?;
        Ok(claim)
    }

    /// Uploads the new runs, then writes the manifest. It is the job's one commit point. After an
    /// error the manifest may or may not stand, and this process can neither commit nor clean.
    ///
    /// `others` are the parts that other processes have stored for this turn, in the order of their partitions.
    pub fn commit(
        &mut self,
        checkpoint: Checkpoint<StateSnapshot>,
        others: Vec<OperatorSnapshot<StoredRuns>>,
    ) -> Result<()> {
        let (turn, job) = (self.turn()?, self.owned()?.job.clone());
        self.owner = false;

        let Checkpoint { finished, clock, parts, fingerprints, plan_version } = checkpoint;
        let mut parts = self.uploads.store(parts, turn)?;
        for other in others {
            match parts.iter_mut().find(|part| part.name == other.name) {
                Some(part) => {
                    part.watermark = part.watermark.min(other.watermark);
                    part.runs.0.extend(other.runs.0);
                }
                None => parts.push(other),
            }
        }
        let checkpoint = Checkpoint { finished, clock, parts, fingerprints, plan_version };
        self.append(&Epoch { job, attempt: turn.attempt }, Some(checkpoint))
    }

    /// Removes what the latest checkpoint has made needless.
    ///
    /// It is safe even if the job has just been taken over: a later process builds on this manifest
    /// or a later one, and numbers its own files higher.
    pub fn clean(&mut self) -> Result<()> {
        let listed = std::mem::take(&mut self.listed);
        let manifest = self.owned()?;
        let live: HashSet<Pack> = manifest.runs().map(|run| run.pack).collect();
        let needless = listed.into_iter().filter(|file| match file {
            File::Manifest(number) => *number < manifest.number,
            File::Pack(pack) => pack.number <= manifest.number && !live.contains(pack),
        });
        self.folder.remove(needless.collect())?;
        self.folder.remove_drafts(manifest.number);
        Ok(())
    }

    /// Writes the next manifest, and makes sure that it is the latest.
    fn append(&mut self, claim: &Epoch, checkpoint: Option<Checkpoint<StoredRuns>>) -> Result<()> {
        self.owner = false;
        let manifest = Manifest {
            number: self.number().saturating_add(1),
            job: claim.job.clone(),
            attempt: claim.attempt,
            nonce: Uuid::new_v4().simple().to_string(),
            checkpoint,
        };
        let bytes = manifest.encode()?;
        self.unsettled = Some(manifest.nonce.clone());
        if !self.folder.create(manifest.number, &bytes)? {
            return Err(self.fenced());
        }
        // The number may have been free only because a rival has used it and cleaned it away. Then
        // a higher one is there, and the one before is gone, as manifests go lowest first. Both are
        // checked, because a listing can miss files that come and go while it is made.
        let listed = self.folder.list()?;
        let follows = match &self.latest {
            Some((previous, bytes)) => self.folder.manifest(previous.number)?.as_ref() == Some(bytes),
            None => true,
        };
        if !follows || folder::last_number(&listed) > manifest.number {
            return Err(self.fenced());
        }
        (self.latest, self.listed, self.owner) = (Some((manifest, bytes)), listed, true);
        Ok(())
    }

    fn number(&self) -> u64 {
        self.latest.as_ref().map_or(0, |(manifest, _)| manifest.number)
    }

    fn owned(&self) -> Result<&Manifest> {
        match &self.latest {
            Some((manifest, _)) if self.owner => Ok(manifest),
            _ => Err(Error::failed(format!("this process does not hold the checkpoint at {}", self.folder))),
        }
    }

    fn fenced(&self) -> Error {
        Error::failed(format!(
            "another process is using the checkpoint at {}, so this one is fenced off",
            self.folder
        ))
        .help("run one process at a time for each checkpoint")
    }
}
