//! Runs a plan: the driver, its micro-batches, and the commits between them.

mod checkpoint;
mod counters;
#[cfg(all(test, feature = "sql"))]
mod crash_tests;
mod driver;
pub mod exchange;
mod executor;
mod job_handle;
mod memory;
pub mod network;
mod rejects;
mod source;
mod stages;
mod task;

use std::sync::Arc;
use std::time::Instant;

pub use checkpoint::recovery::plan_version;
pub use counters::{Counter, Counters};
pub use driver::{Connect, Driver, MicroBatchOutcome};
pub use job_handle::{JobHandle, JobStatus, Report, SourceStatus, StepStatus, WorkerStatus};
pub use memory::WHEN_SHORT;
pub use network::command::follow;
pub use task::guard;

use crate::plan::Plan;
use crate::settings::Settings;
use crate::time::Millis;
use crate::{ErrorKind, Result};

/// Runs `plan` on this thread until its input ends or `control` stops it. `number` counts the jobs of
/// a script from 1, and keeps their checkpoints apart.
pub fn run(plan: Plan, settings: &Settings, number: usize, control: &JobHandle) -> Result<()> {
    run_with(Arc::new(plan), settings, number, control, &|| Ok(network::message::Link::default()))
}

/// As [`run`], with the workers that `connect` reaches. It fails when one of them is lost.
pub fn run_with(
    plan: Arc<Plan>,
    settings: &Settings,
    number: usize,
    control: &JobHandle,
    connect: Connect,
) -> Result<()> {
    control.expect_job();
    let (started, before) = (Instant::now(), control.report().seconds);
    let keep_time = || control.seen().report.seconds = before + started.elapsed().as_secs_f64();
    let result = Driver::start_with(plan, settings, number, control, connect).and_then(|mut driver| {
        let mut run = || loop {
            let began = Instant::now();
            let outcome = driver.run_micro_batch(Millis::wall_clock())?;
            keep_time();
            if outcome == MicroBatchOutcome::Done || control.is_stop_requested() {
                return driver.finish();
            }
            driver.checkpoint_if_due()?;
            if outcome == MicroBatchOutcome::CaughtUp {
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
