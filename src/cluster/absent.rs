//! Replaces the `cluster` module in a build without the `cluster` feature. Every attempt to use workers is refused.

use crate::plan::Plan;
use crate::runtime::JobHandle;
use crate::settings::Settings;
use crate::{Error, Result};

/// Stands in for the description of the running binary, which only workers need.
pub struct BuildInfo;

impl BuildInfo {
    pub fn for_sql() -> Self {
        Self
    }

    pub fn for_current_binary() -> Result<Self> {
        Ok(Self)
    }
}

fn no_workers_error() -> Error {
    Error::invalid("this build has no workers").help("build it with the feature 'cluster'")
}

pub fn parse_worker_urls<S>(_: impl IntoIterator<Item = S>) -> Result<Vec<String>> {
    Err(no_workers_error())
}

pub fn total_worker_cores(_: &Settings, _: &BuildInfo) -> Result<usize> {
    Err(no_workers_error())
}

pub fn run<R>(_: Plan, _: &Settings, _: usize, _: &JobHandle, _: &BuildInfo, _: &R) -> Result<()> {
    Err(no_workers_error())
}
