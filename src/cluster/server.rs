//! A worker: a server that runs its share of whatever jobs its callers bring.

use std::convert::Infallible;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use serde::de::DeserializeOwned;
use tokio::runtime::Builder;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use super::auth::{Access, Dialer, TOKEN, WINDOW_BYTES, in_full, read_pem};
use super::discovery::BuildInfo;
use super::nodes::Codec;
use super::worker::Desk;
use crate::plan::Plan;
use crate::runtime::Counters;
use crate::settings::{DEFAULT_WORKER_TIMEOUT, Settings, available_cores};
use crate::stack::thread_spawn_error;
use crate::{Error, Result};

const ENVIRONMENT: &str = "\
Environment, for workers and drivers alike:
  SAKIA_WORKER_TOKEN  the shared token; needed to listen on any address but loopback
  SAKIA_WORKER_CA     a PEM file of the authority that signed the workers' certificates";

#[derive(Args)]
#[command(after_help = ENVIRONMENT)]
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
    fn cannot(&self, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("cannot listen on {}: {cause}", self.listen))
    }

    fn address(&self, access: &Access) -> Result<SocketAddr> {
        let address = match self.listen.parse::<u16>() {
            Ok(port) => Some(([127, 0, 0, 1], port).into()),
            Err(_) => self.listen.to_socket_addrs().map_err(|error| self.cannot(error))?.next(),
        };
        let address: SocketAddr = address.ok_or_else(|| self.cannot("the name has no address"))?;
        if !address.ip().to_canonical().is_loopback() && !access.has_token() {
            let error =
                self.cannot("a worker reads and writes files for whoever calls it, and there is no token");
            return Err(error.help(format!("set {TOKEN} to the same secret for every worker and driver")));
        }
        Ok(address)
    }

    fn server(&self) -> Result<Server> {
        let server = Server::builder()
            .http2_keepalive_interval(Some(DEFAULT_WORKER_TIMEOUT))
            .http2_keepalive_timeout(Some(3 * DEFAULT_WORKER_TIMEOUT))
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(4 * WINDOW_BYTES);
        let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else { return Ok(server) };
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(read_pem(chain)?, read_pem(key)?));
        server.tls_config(tls.timeout(DEFAULT_WORKER_TIMEOUT)).map_err(|error| {
            Error::invalid(format!(
                "cannot use {} and {}: {}",
                chain.display(),
                key.display(),
                in_full(&error)
            ))
        })
    }
}

/// Serves until the process is ended. That is safe at any moment, as a worker commits nothing.
/// `plan` makes each job from the recipe that its driver gave to [`run`](super::run).
pub fn serve<R: DeserializeOwned>(
    listening: &ListenOptions,
    program: &BuildInfo,
    plan: impl Fn(R, &mut Settings) -> Result<(Plan, Counters)> + Send + Sync + 'static,
) -> Result<Infallible> {
    let planner = Arc::new(move |recipe, settings: &mut Settings| {
        plan(serde_json::from_value(recipe).map_err(|error| Error::internal(error.to_string()))?, settings)
    });
    let access = Access::from_environment()?;
    let (address, server) = (listening.address(&access)?, listening.server()?);
    let (desk, to_peers) = (Arc::new(Desk::new(planner)), access.clone());
    let worker = Worker::from_session_builder(move |WorkerQueryContext { mut builder, .. }| {
        builder.config().get_or_insert_default().set_extension(desk.clone());
        let dialer = Dialer(to_peers.clone(), 3 * DEFAULT_WORKER_TIMEOUT);
        std::future::ready(Ok(builder
            .with_distributed_user_codec(Codec)
            .with_distributed_channel_resolver(dialer)
            .build()))
    });
    let service = worker.with_version(program.card()).into_worker_server();
    let service = InterceptedService::new(service, move |request| access.admit(request));
    let threads = available_cores().div_ceil(2);
    let runtime =
        Builder::new_multi_thread().worker_threads(threads).thread_name("sakia-net").enable_all().build();
    runtime.map_err(thread_spawn_error)?.block_on(async {
        let incoming =
            TcpIncoming::bind(address).map_err(|error| listening.cannot(error))?.with_nodelay(Some(true));
        let (bound, is_secure) = (incoming.local_addr().unwrap_or(address), listening.tls_cert.is_some());
        eprintln!("{program} serves as a worker at {}://{bound}", if is_secure { "https" } else { "http" });
        if !is_secure && !bound.ip().to_canonical().is_loopback() {
            eprintln!("warning: without --tls-cert, the token and the rows cross the network unencrypted");
        }
        let ended = tokio::select! {
            ended = server.serve_with_incoming(service, incoming) => ended.err().map(|error| in_full(&error)),
            () = terminated() => std::process::exit(0),
        };
        Err(Error::failed(format!("the worker stopped listening: {}", ended.unwrap_or_default())))
    })
}

/// The first process of a container gets no signal that it does not listen for.
async fn terminated() {
    #[cfg(unix)]
    if let Ok(mut signal) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        tokio::select! { _ = signal.recv() => return, _ = tokio::signal::ctrl_c() => return }
    }
    std::future::pending().await
}
