//! Runs a plan: the driver, its micro-batches, and the commits between them.

mod commit;
mod control;
mod counters;
#[cfg(all(test, feature = "sql"))]
mod crash_tests;
mod crew;
mod deal;
mod driver;
pub mod exchange;
mod gate;
mod intake;
pub mod link;
mod marks;
mod matching;
mod memory;
mod pace;
mod parcel;
mod placement;
mod rejects;
mod restore;
mod shuffle;
mod site;
mod stages;
mod task;

use std::sync::Arc;
use std::time::Instant;

pub use control::{Control, Report, SourceStatus, Status, StepStatus, WorkerStatus};
pub use counters::{Counter, Counters};
pub use crew::follow;
pub use driver::{Connect, Driver, Outcome};
pub use memory::WHEN_SHORT;
pub use restore::plan_version;
pub use task::guard;

use crate::plan::Plan;
use crate::settings::Settings;
use crate::time::Millis;
use crate::{ErrorKind, Result};

/// Runs `plan` on this thread until its input ends or `control` stops it. `number` counts the jobs of
/// a script from 1, and keeps their checkpoints apart.
pub fn run(plan: Plan, settings: &Settings, number: usize, control: &Control) -> Result<()> {
    run_with(Arc::new(plan), settings, number, control, &|| Ok(link::Link::default()))
}

/// As [`run`], with the workers that `connect` reaches. It fails when one of them is lost.
pub fn run_with(
    plan: Arc<Plan>,
    settings: &Settings,
    number: usize,
    control: &Control,
    connect: Connect,
) -> Result<()> {
    control.expect_job();
    let (started, before) = (Instant::now(), control.report().seconds);
    let keep_time = || control.seen().report.seconds = before + started.elapsed().as_secs_f64();
    let result = Driver::start_with(plan, settings, number, control, connect).and_then(|mut driver| {
        let mut run = || loop {
            let began = Instant::now();
            let outcome = driver.micro_batch(Millis::wall_clock())?;
            keep_time();
            if outcome == Outcome::Done || control.is_stopped() {
                return driver.finish();
            }
            driver.checkpoint_if_due()?;
            if outcome == Outcome::CaughtUp {
                std::thread::sleep(
                    settings.max_wait.clamp(SHORTEST_NAP, LONGEST_NAP).saturating_sub(began.elapsed()),
                );
            }
        };
        run().map_err(|error| error.with_kind(ErrorKind::Failed))
    });
    keep_time();
    result
}

const SHORTEST_NAP: std::time::Duration = std::time::Duration::from_millis(1);
/// Signals and checkpoints are not kept waiting longer than this.
const LONGEST_NAP: std::time::Duration = std::time::Duration::from_millis(200);
