//! Runs a Rust job on a cluster. The program that builds the job is also its worker.

use clap::Parser;

use super::job::{Job, RustJobConfig};
use crate::cluster::{self, BuildInfo, ListenOptions};
use crate::settings::Settings;
use crate::stack::run_with_large_stack;
use crate::{ErrorKind, Result};

/// The exit status of a worker that has failed.
const EXIT_FAILED: i32 = 1;
/// The exit status of a worker whose arguments are invalid.
const EXIT_INVALID: i32 = 2;

/// Serves as one machine of this job's cluster.
#[derive(Parser)]
struct WorkerArguments {
    #[command(flatten)]
    listen_options: ListenOptions,
}

/// If this program was started as `PROGRAM worker --listen ADDR`, serves as a worker and never returns. Otherwise
/// does nothing. Call it at the top of `main`.
///
/// For each run, the worker calls `define` with a new job that has the driver's settings. `define` must build the
/// same job as it did on the driver, so pass anything that varies as a [setting](Job::setting) whose key starts
/// with `user.`.
///
/// ```no_run
/// use sakia::prelude::*;
///
/// fn define(job: &Job) -> sakia::Result<()> {
///     let flights = job.read(Parquet::at(job.setting("user.input").unwrap_or_default()))?;
///     flights.filter(col("dep_delay").gt(lit(60)))?.write(Parquet::at("s3://lake/delayed"))
/// }
///
/// fn main() -> sakia::Result<()> {
///     sakia::serve_if_worker(define);
///     let job = Job::new().workers(["http://one:7070", "http://two:7070"]).set("user.input", "s3://lake/flights");
///     define(&job)?;
///     job.run().map(drop)
/// }
/// ```
pub fn serve_if_worker<T>(define: impl Fn(&Job) -> Result<T> + Send + Sync + 'static) {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if arguments.first().is_none_or(|first| first != "worker") {
        return;
    }
    let plan_job = move |config: RustJobConfig, settings: &mut Settings| {
        let job = Job::for_worker(settings.clone(), config);
        define(&job)?;
        settings.stores = job.settings().stores;
        Ok((job.plan(settings)?, job.counters()))
    };
    let WorkerArguments { listen_options } = WorkerArguments::parse_from(arguments);
    let serve = || cluster::serve(&listen_options, &BuildInfo::for_current_binary()?, plan_job);
    // The worker needs a thread of its own, since the caller's may belong to an async runtime.
    let Err(error) = run_with_large_stack(serve);
    eprintln!("error: {error}");
    std::process::exit(if error.kind() == ErrorKind::Invalid { EXIT_INVALID } else { EXIT_FAILED });
}

impl Job {
    /// Runs the stages on these workers, each given as `http://HOST:PORT` or `https://HOST:PORT`. They must run this
    /// same binary: see [`serve_if_worker`]. The default parallelism becomes the total number of their cores.
    pub fn workers(self, urls: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let urls = self.ok_or_record(cluster::parse_worker_urls(urls)).unwrap_or_default();
        self.definition().settings.workers = urls;
        self
    }
}
