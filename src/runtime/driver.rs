//! A running job, moved on one micro-batch at a time by whoever holds it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::checkpoint::commit::{Commits, Cut};
use super::checkpoint::recovery::Earlier;
use super::executor::Site;
use super::job_handle::JobHandle;
use super::network::command::{Crew, Order};
use super::network::message::Link;
use super::rejects::Keeper;
use crate::connector::{Barrier, InputStatus};
use crate::plan::{Plan, StateRetention, StepKind};
use crate::settings::Settings;
use crate::time::Millis;
use crate::{Error, Result};

/// Reaches the job's workers anew each time that it is called.
pub type Connect<'a> = &'a dyn Fn() -> Result<Link>;

/// What a micro-batch left to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MicroBatchOutcome {
    /// More rows are ready.
    Backlog,
    CaughtUp,
    /// Every sink has all its rows, or a run with `once` has taken what there was.
    Done,
}

/// Dropping it before [`Self::finish`] abandons whatever no checkpoint holds.
pub struct Driver {
    plan: Arc<Plan>,
    settings: Settings,
    control: JobHandle,
    // Writers must be gone before their committers clean up, and fields are dropped in order.
    site: Site,
    crew: Crew,
    rejects: Option<Keeper>,
    commits: Commits,
    /// It never runs backwards, also across a restart.
    now: Millis,
    last_checkpoint: Option<Millis>,
    /// The checkpoint that it resumed from was its last.
    had_finished: bool,
}

impl Driver {
    /// Resumes from the job's checkpoint if it has one.
    pub fn start(plan: Plan, settings: &Settings, number: usize, control: &JobHandle) -> Result<Self> {
        Self::start_with(Arc::new(plan), settings, number, control, &|| Ok(Link::default()))
    }

    pub(super) fn start_with(
        plan: Arc<Plan>,
        settings: &Settings,
        number: usize,
        control: &JobHandle,
        connect: Connect,
    ) -> Result<Self> {
        if settings.once && settings.checkpoint_dir.is_none() {
            let error = Error::invalid("--once needs a checkpoint, to know next time where it stopped");
            return Err(error.help("add --checkpoint URL"));
        }
        let (mut earlier, (mut site, crew)) =
            Earlier::take_over(&plan, settings, number, control, |earlier| {
                let crew = Crew(connect()?);
                let site = crew.together(&Order::Open(earlier.latest()), || {
                    Site::open(&plan, settings, &crew.0, earlier)
                })?;
                Ok((site, crew))
            })?;
        let (now, had_finished) = (earlier.clock(), earlier.has_finished());
        let (mut commits, mut attempts) =
            (Commits::new(&mut earlier, &plan, control, &crew.0), BTreeMap::new());
        for (id, step) in plan.steps.iter().enumerate() {
            if let StepKind::Sink(sink) = &step.kind {
                attempts.insert(id, commits.open(&step.name, sink.as_ref(), step.updating, &earlier)?);
            }
        }
        crew.together(&Order::Attach(attempts.clone()), || site.attach(&attempts))?;
        let rejects = Keeper::open(settings, &mut commits, &earlier)?;
        let (settings, control) = (settings.clone(), control.clone());
        control.begin(&plan, crew.0.urls());
        Ok(Self {
            plan,
            settings,
            control,
            site,
            crew,
            rejects,
            commits,
            now,
            last_checkpoint: None,
            had_finished,
        })
    }

    /// Takes the next splits of the sources through every stage.
    pub fn run_micro_batch(&mut self, now: Millis) -> Result<MicroBatchOutcome> {
        if self.had_finished {
            return Ok(MicroBatchOutcome::Done);
        }
        self.now = self.now.max(now);
        self.crew.order(&Order::MicroBatch(self.now))?;
        let (ran, sources) = (self.site.micro_batch(self.now), self.site.sources());
        if !matches!(ran, Ok(false)) {
            let mut tallies = vec![self.site.tally()];
            let ran = ran.and_then(|_| self.crew.tallies()).map(|theirs| tallies.extend(theirs));
            let rejected = self.control.record(tallies, sources.clone());
            ran?;
            self.rejects.iter_mut().try_for_each(|keeper| keeper.keep(&rejected, self.now))?;
        }
        let any = |supply| sources.iter().any(|source| source.input_status == supply);
        Ok(match () {
            () if self.site.has_ended() => MicroBatchOutcome::Done,
            () if any(InputStatus::Backlog) => MicroBatchOutcome::Backlog,
            () if any(InputStatus::CaughtUp) => MicroBatchOutcome::CaughtUp,
            () => MicroBatchOutcome::Done,
        })
    }

    /// Starts a checkpoint if it is time for one and the last has been committed.
    pub fn checkpoint_if_due(&mut self) -> Result<()> {
        if self.commits.is_busy() {
            return Ok(());
        }
        self.await_commit()?;
        let due = self.last_checkpoint.get_or_insert(self.now).after(self.settings.checkpoint_interval);
        if self.settings.checkpoint_dir.is_some() && self.now >= due {
            self.begin_commit(false)
        } else {
            Ok(())
        }
    }

    /// Takes a checkpoint now, and waits for it.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.begin_commit(false)?;
        self.await_commit()
    }

    /// Takes the last checkpoint, if the job has checkpoints, and publishes all output.
    pub fn finish(&mut self) -> Result<()> {
        if self.had_finished {
            return Ok(());
        }
        let holds_rows = |step: &crate::plan::Step| {
            step.state().is_some_and(|(_, lifetime)| *lifetime != StateRetention::Bounded)
        };
        if !self.site.has_ended()
            && self.settings.checkpoint_dir.is_none()
            && self.plan.steps.iter().any(holds_rows)
        {
            self.control.warn("stopped without a checkpoint, so open windows and other state are lost");
        }
        self.begin_commit(true)?;
        self.await_commit()
    }

    fn begin_commit(&mut self, last: bool) -> Result<()> {
        self.await_commit()?;
        self.last_checkpoint = Some(self.now);
        let barrier = Barrier { now: self.now, last, finished: last && self.site.has_ended() };
        self.crew.order(&Order::Cut(barrier, self.commits.turn()?))?;
        let mut share = self.site.cut(barrier)?;
        if let Some(keeper) = &mut self.rejects {
            share.staged.push(vec![keeper.stage(barrier)?]);
        }
        self.commits.begin(Cut { barrier, share, totals: self.control.report() })
    }

    fn await_commit(&mut self) -> Result<()> {
        if self.commits.wait()? {
            self.site.committed();
            // It is only news. A worker that it does not reach is missed at the next step, if there is one.
            self.crew.order(&Order::Committed).ok();
        }
        Ok(())
    }
}
