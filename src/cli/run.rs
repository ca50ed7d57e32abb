//! `sakia run`: a script from start to end, then its totals.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use super::arguments::Run;
use super::screen::say;
use super::watch::Watch;
use super::{control, results, signals, summary};
use crate::runtime::JobHandle;
use crate::{Error, Result};

pub fn run(arguments: &Run) -> Result<()> {
    let cannot_report =
        |path: &Path, error: std::io::Error| format!("cannot write the report {}: {error}", path.display());
    // A path that cannot be written is found now, and not after hours of work.
    let report = (arguments.report.as_deref())
        .map(|path| {
            File::create(path).map(|file| (path, file)).map_err(|e| Error::invalid(cannot_report(path, e)))
        })
        .transpose()?;
    let control = control();
    let outcome = run_script(arguments, &control);
    summary::say_closing(&outcome, &control, arguments.job.setup.rejects.is_some());
    let reported = report.map_or(Ok(()), |(path, mut file)| {
        let written = serde_json::to_string_pretty(&control.report())
            .map_err(Into::into)
            .and_then(|json| writeln!(file, "{json}"));
        written.map_err(|error| Error::failed(cannot_report(path, error)))
    });
    outcome.and(reported)
}

fn run_script(Run { job, serving, .. }: &Run, control: &JobHandle) -> Result<()> {
    let (mut session, script) = (results::session(&job.setup, None)?, job.script()?);
    let page = serving.page(&job.title())?;
    let (stopped, mut is_second) = (control.clone(), false);
    signals::watch(move |status| {
        if std::mem::replace(&mut is_second, true) {
            std::process::exit(status);
        }
        stopped.stop();
        say("stopping: committing what is finished (a second signal exits at once)");
    })?;
    Watch { control, page: page.as_ref(), table: None }.during(|| session.run(&script, control))
}
