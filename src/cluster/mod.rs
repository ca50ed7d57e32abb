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

mod access;
mod brief;
mod letters;
mod member;
mod nodes;
mod query;
mod roster;
mod server;

use std::sync::Arc;

use serde::Serialize;

use self::access::Access;
use self::brief::Brief;
pub use self::roster::{Program, cores, urls};
pub use self::server::{Listening, serve};
use crate::plan::{Plan, Work};
use crate::runtime::{self, Control};
use crate::settings::Settings;
use crate::{Error, Result};

/// A job fails after so many rollbacks with no checkpoint between them.
const ROLLBACKS: usize = 5;

/// Runs `plan` on the workers of `settings` that answer. `recipe` is what their [planner](member::Planner) makes it from.
pub fn run(
    plan: Plan,
    settings: &Settings,
    number: usize,
    control: &Control,
    program: &Program,
    recipe: &impl Serialize,
) -> Result<()> {
    let (brief, access) = (Brief::new(&plan, settings, number, recipe)?, Access::from_environment()?);
    let (plan, mut fruitless) = (Arc::new(plan), 0);
    let mut workers = roster::call(settings, program, &access)?.answering(control)?;
    loop {
        let checkpoints = control.report().checkpoints;
        let connect = || query::start(&workers, &access, settings.worker_timeout, &brief);
        let loss = match runtime::run_with(plan.clone(), settings, number, control, &connect) {
            Err(error) if error.is_lost() => error,
            ending => return ending,
        };
        fruitless = if control.report().checkpoints > checkpoints { 1 } else { fruitless + 1 };
        let roll = roster::call_until_any(settings, program, &access, control)?;
        let loss = roll.blame(&workers, &loss);
        check_rollback(&plan, settings, fruitless).map_err(|help| Error::failed(&loss).help(help))?;
        control.warn(&format!("{loss}, so the job goes back to its last checkpoint"));
        if plan.steps.iter().any(|step| matches!(&step.work, Work::Write(sink) if sink.needs_the_driver())) {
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
    if let Some(table) = plan.fleeting_tables().next() {
        return Err(format!("{table} cannot be read again, so going back would lose its rows"));
    }
    if fruitless > ROLLBACKS {
        return Err(format!(
            "it went back {ROLLBACKS} times in a row; check that the workers can reach each other"
        ));
    }
    Ok(())
}
