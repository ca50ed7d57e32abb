//! Runs a job's stages on workers, over `datafusion-distributed`.
//!
//! One go at a job is one long query of that library, which places the tasks and carries everything
//! between the processes:
//!
//! ```text
//!            ┌────────── work units: orders, and rows that exist only on the driver ──────────┐
//!            │                                                                                ▼
//!  driver ◄── NetworkCoalesceExec ◄── member ◄── NetworkShuffleExec ◄── RepartitionExec ◄── outbox
//!                                   (a task on each worker)                      (a task on each worker)
//! ```
//!
//! A worker's member task runs its share of the job, and writes to other workers through its outbox task.

mod auth;
mod discovery;
mod job_spec;
mod letters;
mod nodes;
mod query;
mod server;
mod worker;

use std::sync::Arc;

use serde::Serialize;

pub use self::server::{ListenOptions, serve};
use crate::plan::{Plan, StepKind};
use crate::runtime::{self, JobHandle};
use crate::settings::Settings;
use crate::{Error, Result};
use auth::Access;
pub use discovery::{BuildInfo, parse_worker_urls, total_worker_cores};
use job_spec::Brief;

/// A job fails after so many rollbacks with no checkpoint between them.
const ROLLBACKS: usize = 5;

/// Runs `plan` on the workers of `settings` that answer. `recipe` is what their [planner](worker::Planner) makes it from.
pub fn run(
    plan: Plan,
    settings: &Settings,
    number: usize,
    control: &JobHandle,
    program: &BuildInfo,
    recipe: &impl Serialize,
) -> Result<()> {
    let (brief, access) = (Brief::new(&plan, settings, number, recipe)?, Access::from_environment()?);
    let (plan, mut fruitless) = (Arc::new(plan), 0);
    let mut workers = discovery::call(settings, program, &access)?.answering(control)?;
    loop {
        let checkpoints = control.report().checkpoints;
        let connect = || query::start(&workers, &access, settings.worker_timeout, &brief);
        let loss = match runtime::run_with(plan.clone(), settings, number, control, &connect) {
            Err(error) if error.is_connection_lost() => error,
            ending => return ending,
        };
        fruitless = if control.report().checkpoints > checkpoints { 1 } else { fruitless + 1 };
        let roll = discovery::call_until_any(settings, program, &access, control)?;
        let loss = roll.blame(&workers, &loss);
        check_rollback(&plan, settings, fruitless).map_err(|help| Error::failed(&loss).help(help))?;
        control.warn(&format!("{loss}, so the job goes back to its last checkpoint"));
        if plan.steps.iter().any(|step| matches!(&step.kind, StepKind::Sink(sink) if sink.is_driver_only())) {
            control.warn("rows that were printed or handed over since that checkpoint may come again");
        }
        workers = roll.answering(control)?;
        control.roll_back();
    }
}

/// Says why the job cannot go back, if it cannot.
fn check_rollback(plan: &Plan, settings: &Settings, fruitless: usize) -> Result<(), String> {
    if settings.checkpoint_dir.is_none() {
        return Err("with --checkpoint, a job carries on with the workers that answer".into());
    }
    if let Some(table) = plan.non_replayable_tables().next() {
        return Err(format!("{table} cannot be read again, so going back would lose its rows"));
    }
    if fruitless > ROLLBACKS {
        return Err(format!(
            "it went back {ROLLBACKS} times in a row; check that the workers can reach each other"
        ));
    }
    Ok(())
}
