//! `sakia worker`: plans the statements that drivers send, and runs its share of each job.

use crate::Result;
use crate::cluster::{self, BuildInfo, ListenOptions};
use crate::runtime::Counters;
use crate::settings::Settings;
use crate::sql::SerializedSqlJob;

/// Serves as a worker. Each job has its driver's settings, except that it calls this process's
/// `on_memory_pressure`.
pub fn serve(options: &ListenOptions, on_memory_pressure: Option<fn()>) -> Result<()> {
    let plan_job = move |job: SerializedSqlJob, settings: &mut Settings| {
        settings.on_memory_pressure = on_memory_pressure;
        Ok((job.plan(settings)?, Counters::default()))
    };
    cluster::serve(options, &BuildInfo::for_sql(), plan_job)?;
    Ok(())
}
