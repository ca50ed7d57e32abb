//! A Rust job on a cluster: the program that builds it is its own worker.

use clap::Parser;

use super::Job;
use super::job::Given;
use crate::cluster::{self, BuildInfo, ListenOptions};
use crate::settings::Settings;
use crate::{ErrorKind, Result};

/// Serves as one machine of this job's cluster.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    listening: ListenOptions,
}

/// Makes this program a worker if it was started as `PROGRAM worker --listen ADDR`, and then never returns.
/// Otherwise it does nothing. Call it at the top of `main`.
///
/// For each run, the worker calls `define` with a new job that has the driver's settings, and `define`
/// must build on it what it built on the driver's. So pass it whatever varies as a
/// [setting](Job::setting) that starts with `user.`.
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
    let plan = move |given: Given, settings: &mut Settings| {
        let job = Job::as_given(settings.clone(), given);
        define(&job)?;
        settings.stores = job.settings().stores;
        Ok((job.plan(settings)?, job.counters()))
    };
    let Arguments { listening } = Arguments::parse_from(arguments);
    // A thread of its own, as the caller's may belong to an async runtime.
    let serve =
        || BuildInfo::for_current_binary().and_then(|program| cluster::serve(&listening, &program, plan));
    let Err(error) = crate::stack::run_with_large_stack(serve);
    eprintln!("error: {error}");
    std::process::exit(if error.kind() == ErrorKind::Invalid { 2 } else { 1 });
}

impl Job {
    /// Runs the stages on these workers, each `http://HOST:PORT` or `https://HOST:PORT`. They must be this
    /// same binary: see [`serve_if_worker`]. The default parallelism becomes the sum of their cores.
    pub fn workers(self, urls: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let urls = self.defer(cluster::parse_worker_urls(urls)).unwrap_or_default();
        self.draft().settings.workers = urls;
        self
    }
}
