//! The `sakia` command.

mod arguments;
mod graph;
mod line;
mod page;
mod results;
mod run;
mod screen;
mod shell;
mod signals;
mod summary;
mod view;
mod watch;
#[cfg(feature = "cluster")]
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::arguments::{Arguments, Command};
use self::screen::say;
use crate::runtime::{JobHandle, WHEN_SHORT};
use crate::sql::print;
use crate::state::checkpoint;
use crate::store::StoreRegistry;
use crate::{ErrorKind, Result};

/// Runs the command in the process's arguments. It calls `when_short` whenever a job is short of memory.
pub fn main(when_short: fn()) -> ExitCode {
    WHEN_SHORT.get_or_init(|| when_short);
    let Err(error) = carry_out(Arguments::parse().command) else { return ExitCode::SUCCESS };
    if error.kind() == ErrorKind::ClosedPipe {
        return ExitCode::SUCCESS;
    }
    say(&format!("error: {error}"));
    ExitCode::from(if error.kind() == ErrorKind::Invalid { 2 } else { 1 })
}

fn carry_out(command: Command) -> Result<()> {
    match command {
        Command::Run(run) => run::run(&run),
        Command::Explain { job, graph } => {
            let (session, script) = (job.setup.session()?, job.script()?);
            print(&match graph {
                Some(notation) => graph::draw(&session.plans(&script, &control())?, notation),
                None => session.explain(&script, &control())?,
            })
        }
        Command::Shell(arguments) => shell::run(&arguments),
        #[cfg(feature = "cluster")]
        Command::Worker(listening) => worker::serve(&listening),
        Command::Inspect { checkpoint } => {
            print(&checkpoint::inspect(StoreRegistry::default().locate(&checkpoint)?)?)
        }
        Command::Completions { shell } => {
            let mut text = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "sakia", &mut text);
            print(&String::from_utf8_lossy(&text))
        }
    }
}

fn control() -> JobHandle {
    JobHandle::new(|warning| say(&format!("warning: {warning}")))
}
