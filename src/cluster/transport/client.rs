//! Opens gRPC connections to workers, from the driver or from another worker.

use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use tokio::runtime::{Builder, Runtime};
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::{Channel, Endpoint};
use url::Url;

use super::errors::message_with_causes;
use crate::Result;
use crate::cluster::auth::Credentials;
use crate::stack::thread_spawn_error;

/// The HTTP/2 flow-control windows. The defaults would leave a fast link idle.
pub const STREAM_WINDOW_BYTES: u32 = 8 << 20;
pub const CONNECTION_WINDOW_BYTES: u32 = 4 * STREAM_WINDOW_BYTES;
const MAX_FRAME_BYTES: u32 = 1 << 20;

/// Starts the Tokio runtime on which a process's connections run.
pub fn network_runtime(threads: usize) -> Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("sakia-net").enable_all().build().map_err(thread_spawn_error)
}

/// Connects to workers. It pools nothing: each stream of a query gets a connection of its own, which ends with the stream.
pub struct WorkerConnector {
    pub credentials: Credentials,
    /// A connection breaks once its worker has been silent for this long.
    pub timeout: Duration,
}

impl WorkerConnector {
    /// Returns a client for the worker at `url`, or why it cannot be reached.
    pub async fn connect(&self, url: &str) -> Result<Box<dyn WorkerChannel>, String> {
        let channel = self.open_channel(url).await.map_err(|error| message_with_causes(&error))?;
        let channel = AuthenticatedChannel { channel, bearer: self.credentials.bearer() };
        Ok(create_worker_client(BoxCloneSyncChannel::new(channel)))
    }

    async fn open_channel(&self, url: &str) -> Result<Channel, tonic::transport::Error> {
        let ping_interval = self.timeout / 4;
        let mut endpoint = Endpoint::from_shared(url.to_owned())?
            .connect_timeout(self.timeout)
            .http2_keep_alive_interval(ping_interval)
            .keep_alive_timeout(self.timeout - ping_interval)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(MAX_FRAME_BYTES);
        if url.starts_with("https:") {
            endpoint = endpoint.tls_config(self.credentials.client_tls_config().timeout(self.timeout))?;
        }
        endpoint.connect().await
    }
}

#[async_trait]
impl ChannelResolver for WorkerConnector {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>, DataFusionError> {
        let client = self.connect(url.as_str()).await;
        client.map_err(|cause| DataFusionError::Execution(format!("cannot reach {url}: {cause}")))
    }
}

/// A gRPC channel that sends the token, if there is one, with each call.
#[derive(Clone)]
struct AuthenticatedChannel {
    channel: Channel,
    bearer: Option<HeaderValue>,
}

impl Service<http::Request<Body>> for AuthenticatedChannel {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = <Channel as Service<http::Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        if let Some(bearer) = &self.bearer {
            request.headers_mut().insert(AUTHORIZATION, bearer.clone());
        }
        self.channel.call(request)
    }
}
