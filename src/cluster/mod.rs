//! Runs a job's stages on worker processes. The `runtime` module does the work on each process, and this one finds the
//! workers, connects them, and rolls the job back when one is lost.
//!
//! | File | Its job |
//! |---|---|
//! | `failover` | The driver's entry point, [`run`], which runs one attempt after another |
//! | `discovery` | Finds out which workers answer |
//! | `build_info` | Tells whether a worker runs the same build as the driver |
//! | `job_spec` | What a worker needs to plan the same job as the driver |
//! | `server` | A worker's entry point, [`serve`] |
//! | `worker` | Starts a worker's part of an attempt |
//! | `transport` | Carries the runtime's messages over `datafusion-distributed` |
//! | `auth` | The shared token and the trusted certificates |

mod auth;
mod build_info;
mod discovery;
mod failover;
mod job_spec;
mod server;
mod transport;
mod worker;

pub use self::build_info::BuildInfo;
pub use self::discovery::{parse_worker_urls, total_worker_cores};
pub use self::failover::run;
pub use self::server::{ListenOptions, serve};
