//! A job as it is being built: its settings, its outputs, and the first mistake made in it.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use object_store::ObjectStore;
use serde::{Deserialize, Serialize};

use super::connector::text_of;
use super::metrics::{Counter, Counters};
use super::running::RunningJob;
use crate::cluster::{self, BuildInfo};
use crate::plan::{JobOutput, Plan, StepKind};
use crate::runtime::{self, JobHandle, Report};
use crate::settings::{SettingEffect, Settings};
use crate::stack::run_with_large_stack;
use crate::{Error, ErrorKind, Result};

/// Sources, steps and sinks that run together and share their checkpoints.
///
/// Give it its settings first, then read tables or streams from it and write them somewhere. Nothing is
/// read until it runs. A clone is another handle to the same job.
///
/// A method that returns no `Result` keeps its mistake, and the job then refuses to start.
///
/// ```
/// use sakia::prelude::*;
///
/// let job = Job::new().parallelism(2).memory_limit(256 << 20);
/// let totals = job.read(Parquet::at("testdata/flights"))?.aggregate([count_rows().alias("flights")])?.collect()?;
/// let report = job.run()?;
/// assert_eq!(totals.to_json()?, [r#"{"flights":27004}"#]);
/// assert_eq!(report.rows_written, 1);
/// # Ok::<(), sakia::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Job(Arc<Mutex<Draft>>);

#[derive(Default)]
pub(super) struct Draft {
    pub settings: Settings,
    /// The text of what was given to `set`, but for ignored settings, whose values may be secrets.
    given: BTreeMap<String, String>,
    per_window: bool,
    outputs: Vec<JobOutput>,
    /// Of its scans.
    pub names: HashSet<String>,
    pub scalars: Vec<Arc<ScalarUDF>>,
    pub aggregates: Vec<Arc<AggregateUDF>>,
    #[cfg(feature = "sql")]
    pub sql: crate::sql::EmbeddedSession,
    counters: Counters,
    on_warning: Option<Listener>,
    ignored: Vec<String>,
    mistake: Option<Error>,
}

/// What a job was given beyond its [`Settings`], for its workers.
#[derive(Serialize, Deserialize)]
pub(super) struct Given {
    settings: BTreeMap<String, String>,
    per_window: bool,
}

type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// Settings whose keys start with this are the user's own.
const USER_SETTINGS: &str = "user.";

impl Job {
    /// A job with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of partitions of each stage. The default is the number of cores.
    pub fn parallelism(self, partitions: usize) -> Self {
        self.set("parallelism.default", partitions)
    }

    /// Checkpoints to this folder or URL, and resumes from it if it holds a checkpoint.
    pub fn checkpoint(self, url: impl AsRef<Path>) -> Self {
        let url = self.defer(text_of(url.as_ref())).map(str::to_owned);
        self.configure(|settings| settings.checkpoint_dir = url)
    }

    /// The time between checkpoints. The default is 10 seconds.
    pub fn checkpoint_interval(self, interval: Duration) -> Self {
        self.configure(|settings| settings.checkpoint_interval = interval)
    }

    /// Runs in streaming mode even if every source is bounded: rows can be late, and results can update.
    pub fn streaming(self) -> Self {
        self.set("execution.runtime-mode", "streaming")
    }

    /// The budget for state and buffers. State beyond it goes to disk.
    pub fn memory_limit(self, bytes: u64) -> Self {
        self.configure(|settings| settings.memory_limit = Some(bytes))
    }

    /// Keeps each late, unreadable or evicted row in this folder or URL, as a line of JSON.
    pub fn rejects(self, url: impl AsRef<Path>) -> Self {
        let url = self.defer(text_of(url.as_ref())).map(str::to_owned);
        self.configure(|settings| settings.rejects = url)
    }

    /// Takes what unbounded sources hold now, checkpoints and ends. Open windows stay open for the next run.
    pub fn once(self) -> Self {
        self.configure(|settings| settings.once = true)
    }

    /// Serves every URL that starts with `root`, such as `s3://bucket`, from a store of your own.
    pub fn object_store(self, root: &str, store: Arc<dyn ObjectStore>) -> Self {
        self.check_unbuilt("an object store");
        self.configure(|settings| settings.stores.register(root, store))
    }

    /// Makes `reduce` and `aggregate` of keyed streams emit one row for each key and source window, and
    /// then forget the key.
    pub fn per_window(self) -> Self {
        self.check_unbuilt("per-window mode");
        self.draft().per_window = true;
        self
    }

    /// Any setting, by the key that SQL's `SET` takes. Keys that start with `user.` are yours, for your
    /// operators to read.
    pub fn set(self, key: &str, value: impl fmt::Display) -> Self {
        let zone = self.settings().zone;
        self.defer(self.apply(key, &value.to_string()));
        if zone != self.settings().zone {
            self.check_unbuilt("the time zone");
        }
        self
    }

    /// The text that [`Self::set`] was given for this key.
    pub fn setting(&self, key: &str) -> Option<String> {
        self.draft().given.get(key).cloned()
    }

    /// Calls `listener` with each warning, instead of printing it to the standard error.
    pub fn on_warning(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.draft().on_warning = Some(Arc::new(listener));
        self
    }

    /// The counter of this name, for closures to add to. It shows in the job's [`Metrics`](crate::Metrics).
    pub fn counter(&self, name: &str) -> Counter {
        self.counters().get_or_create(name)
    }

    /// Checks the job, and describes its stages, exchanges and state.
    pub fn explain(&self) -> Result<String> {
        Ok(self.plan(&self.settings())?.to_string())
    }

    /// Runs the job until its input ends, and blocks this thread meanwhile.
    pub fn run(&self) -> Result<Report> {
        self.start()?.wait()
    }

    /// Runs the job on threads of its own, so any executor can await it. Dropping the future stops the job.
    pub async fn run_async(&self) -> Result<Report> {
        self.start()?.wait_async().await
    }

    /// Checks the job and starts it in the background.
    pub fn start(&self) -> Result<RunningJob> {
        let (mut settings, control) = (self.settings(), self.control());
        let (own, counters) = (control.clone(), self.counters());
        settings.plan_version = runtime::plan_version(&settings, 1)?;
        if settings.workers.is_empty() {
            let plan = self.plan(&settings)?;
            return RunningJob::start(move || runtime::run(plan, &settings, 1, &own), control, counters);
        }
        let (program, given) = (
            BuildInfo::for_current_binary()?,
            Given { settings: self.given_settings(), per_window: self.is_per_window() },
        );
        if self.setting("parallelism.default").is_none() {
            settings.parallelism = cluster::total_worker_cores(&settings, &program)?;
        }
        let plan = self.plan(&settings)?;
        RunningJob::start(move || cluster::run(plan, &settings, 1, &own, &program, &given), control, counters)
    }
}

impl Job {
    /// A worker's job, before anything is built on it.
    pub(super) fn as_given(settings: Settings, Given { settings: given, per_window }: Given) -> Self {
        Self(Arc::new(Mutex::new(Draft { settings, given, per_window, ..Draft::default() })))
    }

    pub(super) fn draft(&self) -> MutexGuard<'_, Draft> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn configure(self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.draft().settings);
        self
    }

    /// Sources and steps take some settings as they are made, and would not see a later change.
    fn check_unbuilt(&self, what: &str) {
        if !self.draft().names.is_empty() {
            self.refuse(Error::invalid(format!("{what} must be set before the job's first source")));
        }
    }

    pub(super) fn apply(&self, key: &str, value: &str) -> Result<()> {
        let mut settings = self.settings();
        if !key.starts_with(USER_SETTINGS) && settings.set(key, value)? == SettingEffect::Ignored {
            self.draft().ignored.push(key.to_owned());
            return Ok(());
        }
        let mut draft = self.draft();
        draft.settings = settings;
        draft.given.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    pub(crate) fn settings(&self) -> Settings {
        self.draft().settings.clone()
    }

    /// What was given to [`Self::set`], by key.
    pub(crate) fn given_settings(&self) -> BTreeMap<String, String> {
        self.draft().given.clone()
    }

    pub(crate) fn is_per_window(&self) -> bool {
        self.draft().per_window
    }

    /// An operator may hold these. It must not hold the job, which holds it.
    pub(crate) fn counters(&self) -> Counters {
        self.draft().counters.clone()
    }

    /// Keeps a mistake for when the job is planned. The first one stays.
    pub(crate) fn refuse(&self, mistake: Error) {
        self.draft().mistake.get_or_insert(mistake.with_kind(ErrorKind::Invalid));
    }

    pub(crate) fn defer<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|mistake| self.refuse(mistake)).ok()
    }

    pub(crate) fn check_same(&self, other: &Self) -> Result<()> {
        match Arc::ptr_eq(&self.0, &other.0) {
            true => Ok(()),
            false => Err(Error::invalid("these inputs belong to different jobs")),
        }
    }

    /// `name`, or if the job has used it `name#2` and so on.
    pub(crate) fn unique(&self, name: &str) -> String {
        let names = &mut self.draft().names;
        let numbered = (2..).map(|number| format!("{name}#{number}"));
        [name.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(|name| names.insert(name.clone()))
            .unwrap_or_default()
    }

    /// Sinks of one name are numbered in the order in which they are added.
    pub(crate) fn add_output(&self, output: JobOutput) {
        self.draft().outputs.push(output);
    }

    pub(crate) fn plan(&self, settings: &Settings) -> Result<Plan> {
        let outputs = {
            let draft = self.draft();
            draft.mistake.clone().map_or_else(|| Ok(draft.outputs.clone()), Err)?
        };
        if outputs.is_empty() {
            let error = Error::invalid("the job has no sink, so it would do nothing");
            return Err(error.help("write, collect, log or consume a table or a stream"));
        }
        let plan = run_with_large_stack(|| Plan::new(outputs, settings))?;
        check_read_once(&plan).map(|()| plan)
    }

    /// For one run.
    pub(crate) fn control(&self) -> JobHandle {
        let (listener, ignored) = {
            let draft = self.draft();
            (draft.on_warning.clone(), draft.ignored.join(", "))
        };
        let control = JobHandle::with_counters(self.counters(), move |warning| match &listener {
            Some(listener) => listener(warning),
            None => eprintln!("warning: {warning}"),
        });
        if !ignored.is_empty() {
            control.warn(&format!("these tune Flink itself and have no effect here: {ignored}"));
        }
        control
    }
}

/// Two readers of a source that cannot go back would each get a part of its rows.
fn check_read_once(plan: &Plan) -> Result<()> {
    let mut sources = Vec::new();
    for step in &plan.steps {
        let StepKind::Source(reading) = &step.kind else { continue };
        let source = &reading.table.source;
        if !source.is_replayable() && sources.iter().any(|earlier| Arc::ptr_eq(earlier, source)) {
            let error = Error::invalid(format!("{} can be read only once", reading.table.name));
            return Err(error.help("call event_time once, before the table is cloned"));
        }
        sources.push(source.clone());
    }
    Ok(())
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sinks: Vec<String> = self.draft().outputs.iter().map(|output| output.name.clone()).collect();
        f.debug_struct("Job").field("sinks", &sinks).finish_non_exhaustive()
    }
}
