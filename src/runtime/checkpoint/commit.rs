//! The commit protocol: make output durable, write the manifest, publish, clean up. It runs on a
//! thread of its own while micro-batches go on.

use std::collections::BTreeMap;
use std::thread::JoinHandle;
use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64;

use super::recovery::Earlier;
use crate::connector::{Barrier, SinkAttempt, SinkCommitter, SinkConnector};
use crate::plan::Plan;
use crate::runtime::executor::Share;
use crate::runtime::job_handle::{JobHandle, Report};
use crate::runtime::network::message::{Link, Topic};
use crate::runtime::task::guard;
use crate::stack::thread_spawn_error;
use crate::state::StateSnapshot;
use crate::state::checkpoint::{
    Checkpoint, CheckpointId, CheckpointStore, Epoch, OperatorSnapshot, PlanVersion, StepFingerprint,
    StoredRuns,
};
use crate::time::Watermark;
use crate::{Error, Result};

/// A job as it stood between two micro-batches.
pub struct Cut {
    pub barrier: Barrier,
    /// The driver's. Its sinks are in the order in which they were opened.
    pub share: Share<StateSnapshot>,
    pub totals: Report,
}

pub struct Commits {
    claim: Epoch,
    resumable: bool,
    bounded: bool,
    /// One of these two holds the protocol.
    idle: Option<Protocol>,
    busy: Option<JoinHandle<(Protocol, Result<()>)>>,
}

struct Protocol {
    checkpoints: Option<CheckpointStore>,
    /// Each with its part's name and shape.
    sinks: Vec<(String, String, Box<dyn SinkCommitter>)>,
    fingerprints: BTreeMap<String, StepFingerprint>,
    plan_version: PlanVersion,
    control: JobHandle,
    link: Link,
    /// The last barrier has been committed, and whatever is still staged has a later run to publish it.
    complete: bool,
}

impl Protocol {
    fn commit(&mut self, Cut { barrier, share: Share { mut parts, mut staged }, totals }: Cut) -> Result<()> {
        let (started, mut others) = (Instant::now(), Vec::new());
        for share in self.link.gather::<Share<StoredRuns>>(Topic::Share)? {
            others.extend(share.parts);
            staged.iter_mut().zip(share.staged).for_each(|(all, more)| all.extend(more));
        }
        for ((name, shape, committer), staged) in self.sinks.iter_mut().zip(staged) {
            let value = guard(name, || committer.prepare(staged, barrier))?;
            let (name, shape) = (name.clone(), shape.clone());
            parts.push(OperatorSnapshot {
                name,
                shape,
                watermark: Watermark::START,
                value,
                runs: StateSnapshot::default(),
            });
        }
        if let Some(checkpoints) = &mut self.checkpoints {
            let fingerprints = self.fingerprints.clone();
            let checkpoint = Checkpoint {
                finished: barrier.finished,
                clock: barrier.now,
                parts,
                fingerprints,
                plan_version: self.plan_version,
            };
            checkpoints.commit(checkpoint, others)?;
            self.control.record_checkpoint(barrier.now, started.elapsed(), totals);
        }
        self.sinks.iter_mut().try_for_each(|(name, _, committer)| guard(name, || committer.commit()))?;
        self.complete = barrier.finished || (barrier.last && self.checkpoints.is_some());
        self.clean();
        Ok(())
    }

    fn clean(&mut self) {
        if let Some(Err(error)) = self.checkpoints.as_mut().map(CheckpointStore::clean) {
            self.control.warn(&format!("old checkpoints could not be removed: {}", error.message()));
        }
    }

    fn explain(&self, error: Error) -> Error {
        match &self.checkpoints {
            Some(checkpoints) => checkpoints.explain(error),
            None => error,
        }
    }
}

impl Commits {
    pub fn new(earlier: &mut Earlier, plan: &Plan, control: &JobHandle, link: &Link) -> Self {
        let mut protocol = Protocol {
            checkpoints: earlier.checkpoints.take(),
            sinks: Vec::new(),
            fingerprints: plan.fingerprints(),
            plan_version: plan.version,
            control: control.clone(),
            link: link.clone(),
            complete: earlier.has_finished(),
        };
        // No commit will follow to do it.
        if protocol.complete {
            protocol.clean();
        }
        let unclaimed = || Epoch { job: format!("{:016x}", rand::random::<u64>()), attempt: 0 };
        Self {
            resumable: earlier.claim.is_some(),
            claim: earlier.claim.take().unwrap_or_else(unclaimed),
            bounded: plan.is_bounded(),
            idle: Some(protocol),
            busy: None,
        }
    }

    /// Opens a sink, which finishes the commit of the earlier run's last checkpoint.
    pub fn open(
        &mut self,
        name: &str,
        sink: &dyn SinkConnector,
        updating: bool,
        earlier: &Earlier,
    ) -> Result<SinkAttempt> {
        let id = format!("{}{:06x}", self.claim.job, xxh3_64(name.as_bytes()) >> 40);
        let attempt = SinkAttempt {
            id,
            number: self.claim.attempt,
            resumable: self.resumable,
            updating,
            bounded: self.bounded,
        };
        let restored =
            earlier.part(name).filter(|part| part.shape == sink.identity()).map(|part| part.value.clone());
        let committer = guard(name, || sink.open(&attempt, restored))?;
        self.protocol()?.sinks.push((name.to_owned(), sink.identity(), committer));
        Ok(attempt)
    }

    fn protocol(&mut self) -> Result<&mut Protocol> {
        self.idle.as_mut().ok_or_else(|| Error::internal("a commit is under way"))
    }

    /// That of the next checkpoint, if the job has checkpoints.
    pub fn turn(&mut self) -> Result<Option<CheckpointId>> {
        self.protocol()?.checkpoints.as_ref().map(CheckpointStore::turn).transpose()
    }

    pub fn is_busy(&self) -> bool {
        self.busy.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    pub fn begin(&mut self, cut: Cut) -> Result<()> {
        let mut protocol = self.idle.take().ok_or_else(|| Error::internal("two commits at once"))?;
        let commit = move || {
            let result = protocol.commit(cut).map_err(|error| protocol.explain(error));
            (protocol, result)
        };
        let thread = std::thread::Builder::new().name("sakia-commit".into()).spawn(commit);
        self.busy = Some(thread.map_err(thread_spawn_error)?);
        Ok(())
    }

    /// Waits for the commit that was begun, and returns whether there was one and it took a checkpoint.
    pub fn wait(&mut self) -> Result<bool> {
        let Some(thread) = self.busy.take() else { return Ok(false) };
        let (protocol, result) = thread.join().map_err(|_| Error::internal("a commit panicked"))?;
        self.idle = Some(protocol);
        result.map(|()| self.resumable)
    }
}

impl Drop for Commits {
    fn drop(&mut self) {
        // The job is ending with an error of its own, which says more than any that follows from it.
        self.wait().ok();
        if let Some(protocol) = self.idle.as_mut().filter(|protocol| !protocol.complete) {
            protocol.sinks.iter_mut().for_each(|(.., committer)| committer.abort());
        }
    }
}
