//! Runs a job on its workers. When a worker is lost, the job rolls back to its last checkpoint, and restarts on the
//! workers that still answer.

use std::sync::Arc;

use serde::Serialize;

use super::auth::Credentials;
use super::build_info::BuildInfo;
use super::discovery::WorkerList;
use super::job_spec::JobSpec;
use super::transport::query::connect_to_workers;
use crate::plan::{Plan, StepKind};
use crate::runtime::{self, JobHandle};
use crate::settings::Settings;
use crate::{Error, Result};

/// A job fails after this many rollbacks with no checkpoint between them.
const MAX_CONSECUTIVE_ROLLBACKS: usize = 5;

/// Runs `plan` on those workers in `settings` that answer.
///
/// A plan cannot be sent, so each worker makes the same plan from `definition`, with the planner that it was given in
/// [`serve`](super::serve).
pub fn run(
    plan: Plan,
    settings: &Settings,
    job_number: usize,
    handle: &JobHandle,
    build: &BuildInfo,
    definition: &impl Serialize,
) -> Result<()> {
    let spec = JobSpec::new(&plan, settings, job_number, definition)?;
    let credentials = Credentials::from_environment()?;
    let plan = Arc::new(plan);
    let mut workers = WorkerList::probe(settings, build, &credentials)?.into_reachable_urls(handle)?;
    let mut consecutive_rollbacks = 0;
    loop {
        let checkpoints_before = handle.report().checkpoints;
        let connect = || connect_to_workers(&workers, &credentials, settings.worker_timeout, &spec);
        let connection_error =
            match runtime::run_on_workers(plan.clone(), settings, job_number, handle, &connect) {
                Err(error) if error.is_connection_lost() => error,
                result => return result,
            };
        if handle.report().checkpoints > checkpoints_before {
            consecutive_rollbacks = 0;
        }
        consecutive_rollbacks += 1;

        let worker_list = WorkerList::probe_until_any_answers(settings, build, &credentials, handle)?;
        let loss = worker_list.describe_loss(&workers, &connection_error);
        if let Some(reason) = rollback_obstacle(&plan, settings, consecutive_rollbacks) {
            return Err(Error::failed(loss).help(reason));
        }
        handle.warn(&format!("{loss}, so the job goes back to its last checkpoint"));
        if has_driver_only_sink(&plan) {
            handle.warn("rows that were printed or handed over since that checkpoint may come again");
        }
        workers = worker_list.into_reachable_urls(handle)?;
        handle.record_rollback();
    }
}

/// Why the job cannot roll back, or `None` if it can.
fn rollback_obstacle(plan: &Plan, settings: &Settings, consecutive_rollbacks: usize) -> Option<String> {
    if settings.checkpoint_dir.is_none() {
        return Some("with --checkpoint, a job carries on with the workers that answer".into());
    }
    if let Some(table) = plan.non_replayable_tables().next() {
        return Some(format!("{table} cannot be read again, so going back would lose its rows"));
    }
    if consecutive_rollbacks > MAX_CONSECUTIVE_ROLLBACKS {
        return Some(format!(
            "it went back {MAX_CONSECUTIVE_ROLLBACKS} times in a row; check that the workers can reach each other"
        ));
    }
    None
}

/// Such a sink prints its rows or hands them to the program at once, so a rollback cannot retract them.
fn has_driver_only_sink(plan: &Plan) -> bool {
    plan.steps.iter().any(|step| matches!(&step.kind, StepKind::Sink(sink) if sink.is_driver_only()))
}
