//! What an earlier run of the job left, once it is known to fit this run's plan.

use super::matching::assign_parts;
use crate::connector;
use crate::plan::{Plan, Step, StepKind};
use crate::runtime::job_handle::JobHandle;
use crate::runtime::network::message::SiteId;
use crate::settings::{RuntimeMode, Settings};
use crate::state::RestoredRun;
use crate::state::checkpoint::{
    Checkpoint, CheckpointStore, Epoch, OperatorSnapshot, PlanVersion, RunUploader, StoredRuns,
};
use crate::store::Location;
use crate::time::Millis;
use crate::{Error, Result};

/// The name of the part that holds the staged rejects.
pub const REJECTS: &str = "rejects";

/// How often a process tries to get its claim in between the commits of one that is running.
const CLAIMS: usize = 20;

#[derive(Default)]
pub struct Earlier {
    /// Both are absent when the job has no checkpoints, and once they have been handed on.
    pub checkpoints: Option<CheckpointStore>,
    pub claim: Option<Epoch>,
    latest: Option<Checkpoint<StoredRuns>>,
}

pub fn source_shape(step: &Step) -> String {
    let StepKind::Source(reading) = &step.kind else { return String::new() };
    format!(
        "{} in {} mode",
        reading.table.source.identity(),
        if reading.request.mode == RuntimeMode::Batch { "batch" } else { "streaming" }
    )
}

pub fn shape(step: &Step) -> Option<String> {
    match &step.kind {
        StepKind::Source(_) => Some(source_shape(step)),
        StepKind::Operator(_) => step.state().map(|(shape, _)| shape.clone()),
        StepKind::Sink(sink) => Some(sink.identity()),
    }
}

fn location(settings: &Settings, number: usize) -> Result<Option<Location>> {
    let of_job = |url: &String| settings.stores.locate(url)?.join(&format!("job-{number}"));
    settings.checkpoint_dir.as_ref().map(of_job).transpose()
}

/// The version that job `number` must be planned with: that of its checkpoint, or the latest if it has none.
pub fn plan_version(settings: &Settings, number: usize) -> Result<PlanVersion> {
    let Some(location) = location(settings, number)? else { return Ok(PlanVersion::LATEST) };
    let (_, latest) = CheckpointStore::open(location.clone())?;
    let version = latest.map_or(PlanVersion::LATEST, |latest| latest.plan_version);
    if version > PlanVersion::LATEST {
        let message = format!(
            "the checkpoint at {location} has plan version {version}, which is newer than version {} that \
             this sakia knows",
            PlanVersion::LATEST
        );
        return Err(Error::failed(message).help("resume it with a newer sakia"));
    }
    Ok(version)
}

/// Whether the job reads a changelog that is normalized only if a setting asks for it.
fn reads_changelog_without_upsert_key(plan: &Plan) -> bool {
    plan.steps.iter().any(|step| {
        let StepKind::Source(reading) = &step.kind else { return false };
        reading.table.source.is_changelog() && reading.table.source.upsert_key().is_none()
    })
}

impl Earlier {
    /// Has `load` read the latest checkpoint, and takes the job over from any other process.
    ///
    /// Nothing is written until all of the checkpoint is known to fit and to be whole. But a process that
    /// is running may commit faster than its state can be loaded, so after it has the claim goes first.
    pub fn take_over<T>(
        plan: &Plan,
        settings: &Settings,
        number: usize,
        control: &JobHandle,
        load: impl Fn(&Self) -> Result<T>,
    ) -> Result<(Self, T)> {
        // Opening a source that cannot replay uses up some of its rows.
        let mut claims_left = if plan.non_replayable_tables().next().is_none() { CLAIMS } else { 0 };
        let mut earlier = Self::find(plan, settings, number)?;
        let mut loaded = load(&earlier).and_then(|loaded| earlier.claim().map(|()| loaded));
        while loaded.is_err() && claims_left > 0 && earlier.has_lost_a_race() {
            claims_left -= 1;
            earlier = Self::find(plan, settings, number)?;
            loaded = earlier.claim().and_then(|()| load(&earlier));
        }
        let loaded = loaded?;
        earlier.warn(plan, settings, control);
        Ok((earlier, loaded))
    }

    /// A worker's view of the checkpoint that its driver has found.
    pub fn as_told(
        latest: Option<Checkpoint<StoredRuns>>,
        settings: &Settings,
        number: usize,
    ) -> Result<Self> {
        Ok(Self {
            checkpoints: location(settings, number)?.map(CheckpointStore::unread),
            claim: None,
            latest,
        })
    }

    pub fn latest(&self) -> Option<Checkpoint<StoredRuns>> {
        self.latest.clone()
    }

    pub fn uploads(&self, worker: SiteId) -> Option<RunUploader> {
        self.checkpoints.as_ref().map(|checkpoints| checkpoints.uploads(worker))
    }

    fn claim(&mut self) -> Result<()> {
        self.claim = self.checkpoints.as_mut().map(CheckpointStore::claim).transpose()?;
        Ok(())
    }

    fn has_lost_a_race(&self) -> bool {
        self.claim.is_none() && self.checkpoints.as_ref().is_some_and(CheckpointStore::is_overtaken)
    }

    /// Names what the user may not expect of this resume.
    fn warn(&self, plan: &Plan, settings: &Settings, control: &JobHandle) {
        if self.has_finished() {
            control.warn("the checkpoint shows that this job has finished, so there is nothing to do");
        } else if self.latest.is_some() {
            for step in
                plan.steps.iter().filter(|step| shape(step).is_some() && self.part(&step.name).is_none())
            {
                control
                    .warn(&format!("the checkpoint holds nothing of '{}', which starts afresh", step.name));
            }
            if settings.normalize_changelogs
                && !plan.version.can_normalize_changelogs()
                && reads_changelog_without_upsert_key(plan)
            {
                control.warn(
                    "'table.exec.source.cdc-events-duplicate' has no effect on this job until it starts afresh, \
                     because it began under a sakia that ignored the setting",
                );
            }
        }
        for table in
            plan.non_replayable_tables().filter(|_| self.checkpoints.is_some() && !self.has_finished())
        {
            control.warn(&format!(
                "{table} cannot be read again, so a crash loses its rows since the last checkpoint"
            ));
        }
        let rejects =
            settings.rejects.as_ref().and_then(|url| connector::rejects_sink(url, &settings.stores).ok());
        let kept_in = rejects.map(|sink| sink.identity());
        if let Some(part) = self.part(REJECTS).filter(|part| Some(&part.shape) != kept_in.as_ref()) {
            control.warn(&format!(
                "the last run kept its rejects as {}, and if it crashed the latest of them stay unpublished",
                part.shape
            ));
        }
    }

    fn find(plan: &Plan, settings: &Settings, number: usize) -> Result<Self> {
        let Some(location) = location(settings, number)? else { return Ok(Self::default()) };
        let (checkpoints, mut latest) = CheckpointStore::open(location.clone())?;
        if let Some(latest) = &mut latest {
            assign_parts(latest, plan).map_err(|error| {
                error
                    .at(location.to_string())
                    .help("undo the change, or start afresh with another checkpoint folder")
            })?;
        }
        Ok(Self { checkpoints: Some(checkpoints), claim: None, latest })
    }

    pub fn has_finished(&self) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.finished)
    }

    pub fn clock(&self) -> Millis {
        self.latest.as_ref().map(|latest| latest.clock).unwrap_or_default()
    }

    pub fn part(&self, name: &str) -> Option<&OperatorSnapshot<StoredRuns>> {
        self.latest.as_ref()?.parts.iter().find(|part| part.name == name)
    }

    pub fn load(
        &self,
        part: &OperatorSnapshot<StoredRuns>,
        each: &mut dyn FnMut(RestoredRun) -> Result<()>,
    ) -> Result<()> {
        self.checkpoints.as_ref().map_or(Ok(()), |checkpoints| checkpoints.load(&part.runs, each))
    }
}
