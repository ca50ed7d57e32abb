//! What paths mean to the process that runs a job, so that they mean the same to its workers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct DriverContext {
    pub(super) folder: PathBuf,
    pub(super) input_is_file: bool,
}

impl DriverContext {
    pub fn this_process() -> Result<Self> {
        let folder = std::env::current_dir();
        let folder =
            folder.map_err(|error| Error::failed(format!("cannot tell the working directory: {error}")))?;
        Ok(Self { folder, input_is_file: stdin_is_file() })
    }
}

/// Whether this process's standard input is a file, and so comes to an end.
#[cfg(unix)]
pub fn stdin_is_file() -> bool {
    use std::os::fd::AsFd;
    let own = std::io::stdin().as_fd().try_clone_to_owned();
    own.and_then(|own| std::fs::File::from(own).metadata()).is_ok_and(|metadata| metadata.is_file())
}

#[cfg(not(unix))]
pub fn stdin_is_file() -> bool {
    false
}
