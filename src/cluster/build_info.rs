//! Identifies the build that a process runs. Workers plan each job themselves, so they must run the driver's build.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::settings::available_cores;
use crate::{Error, Result};

/// How much of a binary is hashed. Linkers put the id of a build, and the sizes of its sections, in the first pages.
const HASHED_PREFIX_BYTES: u64 = 64 << 10;

/// The version of sakia that a process runs and, for a job written in Rust, its binary.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildInfo {
    pub(super) version: String,
    /// `job` is the name that every version sends.
    #[serde(rename = "job")]
    pub(super) job_binary: Option<JobBinary>,
}

/// The binary of a job written in Rust. Every version sends it as a pair.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(String, String)", into = "(String, String)")]
pub struct JobBinary {
    file_name: String,
    /// Tells one build of the binary from another.
    hash: String,
}

/// What a worker says of itself. Every version keeps these fields, so that a driver can name the version that it refuses.
#[derive(Serialize, Deserialize)]
pub struct WorkerInfo {
    #[serde(flatten)]
    pub build: BuildInfo,
    pub cores: usize,
}

impl BuildInfo {
    /// The build of a process that runs SQL jobs, for which only the version matters.
    pub fn for_sql() -> Self {
        Self { version: env!("CARGO_PKG_VERSION").into(), job_binary: None }
    }

    /// The build of a process that runs the Rust job which is compiled into its own binary.
    pub fn for_current_binary() -> Result<Self> {
        let binary = JobBinary::current().map_err(|error| {
            Error::failed(format!("cannot read this program's binary: {error}")).with_source(error)
        })?;
        Ok(Self { job_binary: Some(binary), ..Self::for_sql() })
    }

    /// The [`WorkerInfo`] of this process, as JSON.
    pub(super) fn worker_info_json(&self) -> String {
        serde_json::json!(WorkerInfo { build: self.clone(), cores: available_cores() }).to_string()
    }

    /// Whether the two are the same build. The binary's file name does not count.
    pub(super) fn matches(&self, other: &Self) -> bool {
        self.version == other.version && self.binary_hash() == other.binary_hash()
    }

    fn binary_hash(&self) -> Option<&str> {
        self.job_binary.as_ref().map(|binary| binary.hash.as_str())
    }
}

impl fmt::Display for BuildInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.job_binary {
            Some(JobBinary { file_name, hash }) => {
                write!(f, "the job {file_name} (build {hash}) on sakia {}", self.version)
            }
            None => write!(f, "sakia {}", self.version),
        }
    }
}

impl JobBinary {
    fn current() -> io::Result<Self> {
        let path = std::env::current_exe()?;
        // The file at that path may have been replaced since the process started.
        let file = File::open("/proc/self/exe").or_else(|_| File::open(&path))?;
        let length = file.metadata()?.len();
        let mut prefix = Vec::new();
        file.take(HASHED_PREFIX_BYTES).read_to_end(&mut prefix)?;
        Ok(Self {
            file_name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            hash: format!("{:016x}", xxh3_64_with_seed(&prefix, length)),
        })
    }
}

impl From<(String, String)> for JobBinary {
    fn from(pair: (String, String)) -> Self {
        let (file_name, hash) = pair;
        Self { file_name, hash }
    }
}

impl From<JobBinary> for (String, String) {
    fn from(binary: JobBinary) -> Self {
        (binary.file_name, binary.hash)
    }
}
