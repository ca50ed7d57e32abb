//! Observes a run a few times a second, to redraw the status line, update the page and warn of stalled sources.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::observer::RunObserver;
use super::page::JobPage;
use super::results::LiveTable;
use super::view::{JobView, RunPhase, RunView, StepRole};
use super::{logging, status_line, terminal};
use crate::Result;
use crate::plan::StepId;
use crate::runtime::JobHandle;
use crate::stack::thread_spawn_error;
use crate::time::Millis;

const REFRESH_INTERVAL: Duration = Duration::from_millis(125);
/// A run that ends sooner than this draws no status line.
const FIRST_DRAW_DELAY: Duration = Duration::from_millis(450);
/// A source that stalls again and again is warned of at most this often.
const STALL_WARNING_INTERVAL: Duration = Duration::from_secs(600);

/// A handle for one run, which prints the run's warnings on the standard error.
pub fn new_job_handle() -> JobHandle {
    if logging::is_enabled() {
        // A handle logs each warning by itself.
        return JobHandle::default();
    }
    JobHandle::new(|warning| terminal::print_message(&format!("warning: {warning}")))
}

/// The run to observe, and where to show it besides the terminal.
#[derive(Clone, Copy)]
pub struct RunMonitor<'a> {
    pub handle: &'a JobHandle,
    pub page: Option<&'a JobPage>,
    /// The result of an updating query, which is drawn above the status line.
    pub live_table: Option<&'a LiveTable>,
}

/// Identifies a source among all the jobs of a run.
#[derive(PartialEq, Eq, Hash)]
struct SourceOfJob {
    job_number: usize,
    source: StepId,
}

impl RunMonitor<'_> {
    /// Calls `run` on this thread, and monitors it from another until it returns.
    pub fn monitor_during(self, run: impl FnOnce() -> Result<()>) -> Result<()> {
        std::thread::scope(|scope| {
            // Nothing is sent. Dropping the sender, even in a panic, ends the monitor.
            let (_sender, run_ended) = mpsc::channel::<()>();
            let thread = std::thread::Builder::new().name("sakia-watch".into());
            thread.spawn_scoped(scope, move || self.refresh_until(&run_ended)).map_err(thread_spawn_error)?;
            run()
        })
    }

    fn refresh_until(self, run_ended: &mpsc::Receiver<()>) {
        let started = Instant::now();
        let mut observer = RunObserver::default();
        let mut observe =
            || observer.observe(self.handle, started.elapsed().as_secs_f64(), Millis::wall_clock());
        let mut last_warnings = HashMap::new();
        let can_redraw = terminal::can_redraw();
        let is_stdout_piped = terminal::is_stdout_piped();
        while run_ended.recv_timeout(REFRESH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let view = observe();
            if can_redraw {
                // Only what this process itself prints on the standard output can be kept clear of the status.
                let may_be_overwritten =
                    prints_on(&view, "stderr") || (is_stdout_piped && prints_on(&view, "stdout"));
                if !may_be_overwritten && started.elapsed() >= FIRST_DRAW_DELAY {
                    self.draw(&view);
                } else {
                    terminal::erase_status();
                }
            }
            if let Some(job) = &view.job {
                self.warn_of_stalls(job, &mut last_warnings);
            }
            if let Some(page) = self.page {
                page.update(view);
            }
        }
        terminal::finish_status();
        if let Some(page) = self.page {
            page.update(RunView { phase: RunPhase::Ended, ..observe() });
        }
    }

    /// Draws any live table, and the status line under it.
    fn draw(self, view: &RunView) {
        let size = terminal::size();
        let status = status_line::render(view, size.columns);
        let draw_under = |table: &[String]| {
            let lines = [table, &status].concat();
            let max_lines = size.rows.max(2) - 1;
            terminal::draw_status(&lines[lines.len().saturating_sub(max_lines)..], size.columns);
        };
        match self.live_table {
            Some(table) => table.with_lines(size.rows.saturating_sub(status.len() + 2), draw_under),
            None => draw_under(&[]),
        }
    }

    fn warn_of_stalls(self, job: &JobView, last_warnings: &mut HashMap<SourceOfJob, Instant>) {
        for stalled in &job.stalled_sources {
            let key = SourceOfJob { job_number: job.number, source: stalled.source };
            if last_warnings.get(&key).is_none_or(|last| last.elapsed() >= STALL_WARNING_INTERVAL) {
                last_warnings.insert(key, Instant::now());
                self.handle.warn(&format!("{}\nhelp: {}", stalled.message, stalled.help));
            }
        }
    }
}

/// Whether the current job has a sink that prints on `stream`, which is "stdout" or "stderr".
fn prints_on(view: &RunView, stream: &str) -> bool {
    let Some(job) = &view.job else { return false };
    job.steps.iter().any(|step| step.role == StepRole::Sink && step.detail == stream)
}
