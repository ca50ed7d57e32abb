//! Connections to a PostgreSQL server. Ordinary and replication connections share one way to open a socket, with or
//! without TLS.

mod client;
mod endpoint;
mod failure;
mod replication;
mod retry;
mod tls;

pub use client::{BlockingClient, connect};
pub use endpoint::{DEFAULT_PORT, Endpoint, parse_port};
pub use failure::{ServerFailure, ServerResult};
pub use replication::{ReplicationConnection, ReplicationSender};
pub use retry::{Backoff, RetryPolicy, parse_retries};
pub use tls::{SslMode, TlsOptions};
