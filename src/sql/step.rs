//! What is left to do of a statement once it is planned.

use std::io::{ErrorKind, Write};

use super::session::SerializedSqlJob;
use crate::cluster::{self, BuildInfo};
use crate::plan::Plan;
use crate::runtime::{self, JobHandle};
use crate::settings::Settings;
use crate::{Error, Result};

pub enum PreparedStatement {
    /// `number` counts the jobs of a session from 1.
    Job {
        plan: Plan,
        settings: Settings,
        number: usize,
        /// Set if it has workers.
        replay: Option<Box<SerializedSqlJob>>,
    },
    /// Rows about the catalog. They are in no checkpoint and in no total.
    Listing {
        plan: Plan,
        settings: Settings,
    },
    Text(String),
}

impl PreparedStatement {
    pub fn run(self, control: &JobHandle) -> Result<()> {
        match self {
            Self::Job { plan, settings, number, replay: Some(replay) } => {
                cluster::run(plan, &settings, number, control, &BuildInfo::for_sql(), &replay)
            }
            Self::Job { plan, settings, number, replay: None } => {
                runtime::run(plan, &settings, number, control)
            }
            Self::Listing { plan, settings } => runtime::run(plan, &settings, 1, &JobHandle::default()),
            Self::Text(text) => print(&text),
        }
    }
}

/// Writes `text` to the standard output, with one line break after it.
pub fn print(text: &str) -> Result<()> {
    writeln!(std::io::stdout(), "{}", text.trim_end()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Error::closed_pipe(),
        _ => Error::failed(format!("cannot write to the standard output: {error}")),
    })
}
