//! Carries the runtime's messages between the processes of a job, over `datafusion-distributed`.
//!
//! One attempt at a job is one long query of that library, which places the tasks and connects them:
//!
//! ```text
//!    ┌── work units: commands, and rows that only the driver has ──┐
//!    │                                                             ▼
//!  driver ◄──────────────── NetworkCoalesceExec ◄───────────── executor task, on each worker
//!                                                                  ▲
//!  outbox task, on each worker ──► RepartitionExec ──► NetworkShuffleExec
//! ```
//!
//! A worker's executor task runs its part of the job, and sends to other workers through its outbox task.

pub mod batches;
pub mod client;
pub mod errors;
pub mod exec;
pub mod query;
