//! What one process holds of a job. The driver and its workers all take these steps, side by side.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::checkpoint::recovery::Earlier;
use super::job_handle::{SourceStatus, StepStatus};
use super::network::message::Link;
use super::network::placement::Placement;
use super::rejects::Rejected;
use super::source::coordinator;
use super::source::coordinator::Intake;
use super::stages::Stages;
use crate::Result;
use crate::connector::{Barrier, SinkAttempt};
use crate::plan::{Plan, StepId, StepKind, StepNeeds};
use crate::settings::Settings;
use crate::state::StateSnapshot;
use crate::state::checkpoint::OperatorSnapshot;
use crate::time::Millis;

pub struct Site {
    plan: Arc<Plan>,
    settings: Settings,
    link: Link,
    sources: Vec<Intake>,
    stages: Stages,
    /// What it had spilled at the last tally.
    spilled_bytes: u64,
    has_run: bool,
}

/// What a site has done since it was last asked.
#[derive(Serialize, Deserialize)]
pub struct Tally {
    pub steps: Vec<StepStatus>,
    pub rejected: Rejected,
    /// From its sources.
    pub warnings: Vec<String>,
    pub spilled_bytes: u64,
    pub sent_bytes: u64,
    /// What a worker has added to the user's counters.
    pub counted: BTreeMap<String, i64>,
}

/// A site's share of a commit. `R` stands for the runs of a part.
#[derive(Serialize, Deserialize)]
pub struct Share<R> {
    /// Of its sources and steps.
    pub parts: Vec<OperatorSnapshot<R>>,
    /// For each sink in order, what its writers staged.
    pub staged: Vec<Vec<Value>>,
}

impl Site {
    /// Opens its readers and loads its state.
    pub fn open(plan: &Arc<Plan>, settings: &Settings, link: &Link, earlier: &Earlier) -> Result<Self> {
        let placement = Arc::new(Placement::new(plan, link));
        let sources = coordinator::open(plan, earlier, &placement, link)?;
        let mut stages = Stages::new(plan, settings, placement, link)?;
        stages.restore(earlier)?;
        Ok(Self {
            plan: plan.clone(),
            settings: settings.clone(),
            link: link.clone(),
            sources,
            stages,
            spilled_bytes: 0,
            has_run: false,
        })
    }

    /// Makes its writers, once the driver has opened the sinks.
    pub fn attach(&mut self, attempts: &BTreeMap<StepId, SinkAttempt>) -> Result<()> {
        attempts.iter().try_for_each(|(step, attempt)| match &self.plan.steps[*step].kind {
            StepKind::Sink(sink) => self.stages.attach(*step, |partition| sink.writer(attempt, partition)),
            _ => Ok(()),
        })
    }

    /// Takes the next splits of the sources through every stage. Returns false, as all sites then do, if
    /// there was nothing to run them for.
    pub fn micro_batch(&mut self, now: Millis) -> Result<bool> {
        let feeds = coordinator::poll(&mut self.sources, &self.settings, &self.stages, now)?;
        self.stages.read(&feeds, now)?;
        let has_rows = coordinator::settle(&mut self.sources, feeds, &self.settings, now)?;
        let has_moved = self.stages.move_sources(self.sources.iter().map(Intake::front));
        let reads_clock = self.plan.steps.iter().any(|step| step.needs().contains(StepNeeds::CLOCK));
        // The first micro-batch always runs, so that an aggregate with no key emits its row before any input.
        let is_due = has_rows || has_moved || reads_clock || !self.has_run;
        self.has_run = true;
        if is_due {
            self.stages.run(now)?;
        }
        Ok(is_due)
    }

    pub fn tally(&mut self) -> Tally {
        let spilled = self.stages.memory.spilled_bytes();
        Tally {
            steps: self.stages.take_totals(),
            rejected: self.stages.take_rejects(),
            warnings: self.take_warnings(),
            spilled_bytes: spilled - std::mem::replace(&mut self.spilled_bytes, spilled),
            sent_bytes: self.link.take_sent_bytes(),
            counted: BTreeMap::new(),
        }
    }

    fn take_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for step in &self.plan.steps {
            if let StepKind::Source(reading) = &step.kind {
                warnings.extend(reading.table.source.take_warnings());
            }
        }
        warnings
    }

    pub fn sources(&self) -> Vec<SourceStatus> {
        self.sources.iter().map(Intake::status).collect()
    }

    /// Whether every sink has all its rows.
    pub fn has_ended(&self) -> bool {
        self.stages.have_ended()
    }

    pub fn cut(&mut self, barrier: Barrier) -> Result<Share<StateSnapshot>> {
        let with_state = self.settings.checkpoint_dir.is_some();
        // Nothing resumes a finished job, so the state of its steps is of no use.
        let mut share = self.stages.cut(barrier, with_state && !barrier.finished)?;
        for source in self.sources.iter_mut().filter(|_| with_state) {
            share.parts.extend(source.checkpoint()?);
        }
        Ok(share)
    }

    /// The checkpoint of the last cut has been committed.
    pub fn committed(&mut self) {
        self.sources.iter_mut().for_each(Intake::committed);
    }
}
