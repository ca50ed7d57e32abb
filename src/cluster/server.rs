//! The gRPC server of a worker process, which runs its part of whatever jobs drivers bring.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use serde::de::DeserializeOwned;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use super::auth::{Credentials, TOKEN_VARIABLE, read_pem};
use super::build_info::BuildInfo;
use super::transport::client::{
    CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES, WorkerConnector, network_runtime,
};
use super::transport::errors::message_with_causes;
use super::transport::exec::MessageExecCodec;
use super::worker::{JOB_START_PLACE, JobPlanner, TaskRegistry};
use crate::plan::Plan;
use crate::runtime::{Counters, StepGuard};
use crate::settings::{DEFAULT_WORKER_TIMEOUT, Settings, available_cores};
use crate::{Error, Result};

/// How long a worker waits for a silent driver or peer. It is three times a driver's default timeout.
const PEER_TIMEOUT: Duration = DEFAULT_WORKER_TIMEOUT.saturating_mul(3);

const ENVIRONMENT_HELP: &str = "\
Environment, for workers and drivers alike:
  SAKIA_WORKER_TOKEN  the shared token; needed to listen on any address but loopback
  SAKIA_WORKER_CA     a PEM file of the authority that signed the workers' certificates";

// The command-line options that say where and how a worker listens. Clap would print a doc comment here as help.
#[derive(Args)]
#[command(after_help = ENVIRONMENT_HELP)]
pub struct ListenOptions {
    /// HOST:PORT. A bare port means loopback
    #[arg(long, value_name = "ADDR", default_value = "7070")]
    listen: String,
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl ListenOptions {
    /// The address to listen on. Any but loopback is refused unless callers must have a token.
    fn address(&self, credentials: &Credentials) -> Result<SocketAddr> {
        let address = match self.listen.parse::<u16>() {
            Ok(port) => SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
            Err(_) => {
                let mut addresses = self
                    .listen
                    .to_socket_addrs()
                    .map_err(|error| self.listen_error(&error).with_source(error))?;
                addresses.next().ok_or_else(|| self.listen_error("the name has no address"))?
            }
        };
        if !is_loopback(address) && !credentials.has_token() {
            let error = self
                .listen_error("a worker reads and writes files for whoever calls it, and there is no token");
            return Err(
                error.help(format!("set {TOKEN_VARIABLE} to the same secret for every worker and driver"))
            );
        }
        Ok(address)
    }

    /// A server with the HTTP/2 and TLS settings, and no service yet.
    fn server_builder(&self) -> Result<Server> {
        let server = Server::builder()
            .http2_keepalive_interval(Some(DEFAULT_WORKER_TIMEOUT))
            .http2_keepalive_timeout(Some(PEER_TIMEOUT))
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let Some(chain) = &self.tls_cert else { return Ok(server) };
        let Some(key) = &self.tls_key else { return Ok(server) };
        let identity = Identity::from_pem(read_pem(chain)?, read_pem(key)?);
        let tls = ServerTlsConfig::new().identity(identity).timeout(DEFAULT_WORKER_TIMEOUT);
        server.tls_config(tls).map_err(|error| {
            let cause = message_with_causes(&error);
            Error::invalid(format!("cannot use {} and {}: {cause}", chain.display(), key.display()))
                .with_source(error)
        })
    }

    /// Prints the worker's URL, and a warning if its traffic can be read on the network.
    fn announce(&self, build: &BuildInfo, address: SocketAddr) {
        let has_tls = self.tls_cert.is_some();
        let scheme = if has_tls { "https" } else { "http" };
        let greeting = format!("{build} serves as a worker at {scheme}://{address}");
        if tracing::enabled!(tracing::Level::INFO) {
            tracing::info!("{greeting}");
        } else {
            eprintln!("{greeting}");
        }
        if has_tls || is_loopback(address) {
            return;
        }
        let warning = "without --tls-cert, the token and the rows cross the network unencrypted";
        if tracing::enabled!(tracing::Level::WARN) {
            tracing::warn!("{warning}");
        } else {
            eprintln!("warning: {warning}");
        }
    }

    fn listen_error(&self, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("cannot listen on {}: {cause}", self.listen))
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// Serves as a worker until the process is ended. That is safe at any moment, as a worker commits nothing.
///
/// `plan_job` makes each job's plan and counters from the definition that its driver gave to [`run`](super::run).
pub fn serve<D: DeserializeOwned>(
    options: &ListenOptions,
    build: &BuildInfo,
    plan_job: impl Fn(D, &mut Settings) -> Result<(Plan, Counters)> + Send + Sync + 'static,
) -> Result<Infallible> {
    let credentials = Credentials::from_environment()?;
    let address = options.address(&credentials)?;
    let server = options.server_builder()?;
    let worker = distributed_worker(json_planner(build, plan_job), credentials.clone());
    let service = worker.with_version(build.worker_info_json()).into_worker_server();
    let service = InterceptedService::new(service, move |request| credentials.authenticate(request));

    network_runtime(available_cores().div_ceil(2))?.block_on(async {
        let incoming =
            TcpIncoming::bind(address).map_err(|error| options.listen_error(&error).with_source(error))?;
        let incoming = incoming.with_nodelay(Some(true));
        options.announce(build, incoming.local_addr().unwrap_or(address));
        let result = tokio::select! {
            result = server.serve_with_incoming(service, incoming) => result,
            () = termination_signal() => std::process::exit(0),
        };
        let cause = result.err().map(|error| message_with_causes(&error)).unwrap_or_default();
        Err(Error::failed(format!("the worker stopped listening: {cause}")))
    })
}

/// Wraps `plan_job` into a planner that takes the job's definition as JSON.
fn json_planner<D: DeserializeOwned>(
    build: &BuildInfo,
    plan_job: impl Fn(D, &mut Settings) -> Result<(Plan, Counters)> + Send + Sync + 'static,
) -> Arc<JobPlanner> {
    // A job written in Rust is built by the user's own code.
    let guard = match build.job_binary {
        Some(_) => StepGuard::for_user_code(JOB_START_PLACE),
        None => StepGuard::for_engine_code(JOB_START_PLACE),
    };
    Arc::new(move |definition, settings: &mut Settings| {
        let definition =
            serde_json::from_value(definition).map_err(|error| Error::internal(error.to_string()))?;
        guard.run(|| plan_job(definition, settings))
    })
}

/// A worker of `datafusion-distributed` that can run sakia's tasks, and calls other workers with `credentials`.
fn distributed_worker(planner: Arc<JobPlanner>, credentials: Credentials) -> Worker {
    let registry = Arc::new(TaskRegistry::new(planner));
    Worker::from_session_builder(move |WorkerQueryContext { mut builder, .. }| {
        builder.config().get_or_insert_default().set_extension(registry.clone());
        let connector = WorkerConnector { credentials: credentials.clone(), timeout: PEER_TIMEOUT };
        let builder = builder
            .with_distributed_user_codec(MessageExecCodec)
            .with_distributed_channel_resolver(connector);
        std::future::ready(Ok(builder.build()))
    })
}

/// Waits for SIGTERM or SIGINT. The first process of a container gets no signal that it does not listen for.
async fn termination_signal() {
    #[cfg(unix)]
    if let Ok(mut terminate) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        tokio::select! {
            _ = terminate.recv() => return,
            _ = tokio::signal::ctrl_c() => return,
        }
    }
    std::future::pending().await
}
