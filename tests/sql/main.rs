//! Runs the cases in `sql/tests` through the `sakia` binary. `sql/tests/README.md` describes their format.
//!
//! Each case is one test, which must give its answer in each of its modes and in each of [`SHAPES`].

mod answer;
mod case;

use std::path::Path;
use std::process::{Command, Output, Stdio};

use libtest_mimic::{Arguments, Failed, Trial};
use serde_json::Value;
use tempfile::TempDir;

use case::Case;

/// How a job's input is cut up. No answer may depend on it.
#[derive(Debug)]
struct Shape {
    parallelism: usize,
    micro_batch_rows: Option<usize>,
}

const SHAPES: [Shape; 3] = [
    Shape { parallelism: 1, micro_batch_rows: None },
    Shape { parallelism: 3, micro_batch_rows: Some(1) },
    Shape { parallelism: 2, micro_batch_rows: Some(3) },
];

const REPORT: &str = "_report.json";

fn main() {
    let trial = |case: Case| Trial::test(case.name.clone(), move || run_in_every_shape(&case));
    let trials = case::load_all().into_iter().map(trial).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn run_in_every_shape(case: &Case) -> Result<(), Failed> {
    for mode in &case.modes {
        for shape in &SHAPES {
            run(case, mode, shape).map_err(|fault| {
                format!("{}\n{}\nin {mode} mode, {shape:?}", case.about, fault.message().unwrap_or_default())
            })?;
        }
    }
    Ok(())
}

fn run(case: &Case, mode: &str, shape: &Shape) -> Result<(), Failed> {
    let temporary = TempDir::with_prefix("sakia-case")?;
    let folder = temporary.path();
    case.write_inputs(folder)?;

    let mut command = sakia(&case.sql, folder);
    command.args(["--report", REPORT, "--parallelism", &shape.parallelism.to_string()]);
    command.args(["--set", &format!("execution.runtime-mode={mode}")]);
    if let Some(rows) = shape.micro_batch_rows {
        command.args(["--set", &format!("sakia.micro-batch.max-rows={rows}")]);
    }
    if let Ok(workers) = std::env::var("SAKIA_TEST_WORKERS") {
        command.args(["--workers", &workers]);
    }
    let output = command.output()?;

    if let Some(words) = &case.error {
        check_refusal(&output, words, folder)?;
    } else {
        let mut printed = stdout_of(output)?;
        if let Some(query) = &case.read_back {
            printed = stdout_of(sakia(query, folder).output()?)?;
        }
        answer::check(case, &printed)?;
    }
    check_report(case, folder)
}

fn sakia(script: &str, folder: &Path) -> Command {
    let script = script.replace("${DIR}", &folder.to_string_lossy());
    let mut command = Command::new(env!("CARGO_BIN_EXE_sakia"));
    command.args(["run", "--format", "json", &format!("-e={script}")]);
    command.current_dir(folder).stdin(Stdio::null());
    command
}

fn stdout_of(output: Output) -> Result<String, Failed> {
    if !output.status.success() {
        return Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn check_refusal(output: &Output, words: &[String], folder: &Path) -> Result<(), Failed> {
    let message = String::from_utf8_lossy(&output.stderr).replace(&*folder.to_string_lossy(), "");
    if !matches!(output.status.code(), Some(1 | 2)) || message.contains("panicked") {
        return Err(format!("it should be refused, but ended with {}: {message}", output.status).into());
    }
    match words.iter().find(|word| !message.to_lowercase().contains(&word.to_lowercase())) {
        Some(word) => Err(format!("the message lacks {word:?}: {message}").into()),
        None => Ok(()),
    }
}

fn check_report(case: &Case, folder: &Path) -> Result<(), Failed> {
    if case.report.is_empty() {
        return Ok(());
    }
    let report: Value = serde_json::from_slice(&std::fs::read(folder.join(REPORT))?)?;
    match case.report.iter().find(|(name, total)| report[name.as_str()] != **total) {
        Some((name, total)) => Err(format!("{name} is {}, not {total}", report[name.as_str()]).into()),
        None => Ok(()),
    }
}
