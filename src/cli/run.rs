//! `sakia run`: runs a script from start to end, then prints and saves its totals.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::arguments::RunArgs;
use super::monitor::{RunMonitor, new_job_handle};
use super::{logging, results, signals, summary};
use crate::runtime::{JobHandle, Report};
use crate::settings::Settings;
use crate::{Error, Result};

/// Runs the script of `arguments`, whose options are applied on top of `defaults`.
pub fn run(arguments: &RunArgs, defaults: Settings) -> Result<()> {
    // The file is created first, so that a bad path is found now and not after hours of work.
    let report_file = arguments.report.as_deref().map(ReportFile::create).transpose()?;
    let handle = new_job_handle();
    let outcome = run_script(arguments, defaults, &handle);
    summary::print_summary(&outcome, &handle, arguments.script.session.rejects.is_some());
    let report_outcome = match report_file {
        Some(file) => file.write(&handle.report()),
        None => Ok(()),
    };
    outcome.and(report_outcome)
}

fn run_script(arguments: &RunArgs, defaults: Settings, handle: &JobHandle) -> Result<()> {
    let mut session = results::new_session(&arguments.script.session, defaults, None)?;
    let script = arguments.script.load()?;
    let page = arguments.page.serve(&arguments.script.title())?;
    stop_on_signal(handle.clone())?;
    let monitor = RunMonitor { handle, page: page.as_ref(), live_table: None };
    monitor.monitor_during(|| session.run(&script, handle))
}

/// Makes the first signal stop the run cleanly, and the second exit at once.
fn stop_on_signal(handle: JobHandle) -> Result<()> {
    let mut is_stopping = false;
    signals::on_signal(move |signal| {
        if is_stopping {
            signal.exit_process();
        }
        is_stopping = true;
        handle.stop();
        logging::announce("stopping: committing what is finished (a second signal exits at once)");
    })
}

/// The file of `--report`.
struct ReportFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> ReportFile<'a> {
    fn create(path: &'a Path) -> Result<Self> {
        let file = File::create(path).map_err(|error| Error::invalid(cannot_write(path, &error)))?;
        Ok(Self { path, file })
    }

    /// Writes `report` as JSON.
    fn write(mut self, report: &Report) -> Result<()> {
        let json = serde_json::to_string_pretty(report).map_err(io::Error::from);
        json.and_then(|json| writeln!(self.file, "{json}"))
            .map_err(|error| Error::failed(cannot_write(self.path, &error)))
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write the report {}: {error}", path.display())
}
