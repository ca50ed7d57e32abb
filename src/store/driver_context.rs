//! What paths mean to the driver of a job, so that they mean the same to its workers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The facts about the driver's process that a worker needs to resolve the job's paths.
#[derive(Clone, Serialize, Deserialize)]
pub struct DriverContext {
    pub(super) working_directory: PathBuf,
    pub(super) stdin_is_file: bool,
}

impl DriverContext {
    /// The context of this process, which is the driver.
    pub fn current() -> Result<Self> {
        let working_directory = std::env::current_dir().map_err(|error| {
            Error::failed(format!("cannot tell the working directory: {error}")).with_source(error)
        })?;
        Ok(Self { working_directory, stdin_is_file: stdin_is_file() })
    }
}

/// Whether this process's standard input is a file, and so comes to an end.
#[cfg(unix)]
pub fn stdin_is_file() -> bool {
    use std::os::fd::AsFd;
    let Ok(descriptor) = std::io::stdin().as_fd().try_clone_to_owned() else { return false };
    std::fs::File::from(descriptor).metadata().is_ok_and(|metadata| metadata.is_file())
}

/// Off Unix, the standard input is always taken for a pipe.
#[cfg(not(unix))]
pub fn stdin_is_file() -> bool {
    false
}
