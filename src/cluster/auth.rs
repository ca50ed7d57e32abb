//! Who may call a worker: the shared token, and the certificates that callers trust.

use std::path::Path;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use url::Url;

use crate::{Error, Result};

pub const TOKEN: &str = "SAKIA_WORKER_TOKEN";
const AUTHORITY: &str = "SAKIA_WORKER_CA";
const SHORTEST_TOKEN: usize = 16;
/// What a worker tells a caller that it turns away.
pub const TURNED_AWAY: &str = "the token is wrong or missing";
/// How much may be under way on one stream. The default would leave a fast link idle.
pub const WINDOW_BYTES: u32 = 8 << 20;

#[derive(Clone, Default)]
pub struct Access {
    /// The value of the `authorization` header.
    bearer: Option<HeaderValue>,
    /// Trusted in place of the system's.
    authority: Option<Certificate>,
}

pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))
}

/// An error with its causes, as those of a transport say little by themselves.
pub fn in_full(error: &dyn std::error::Error) -> String {
    let mut causes: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(|e| e.to_string()).collect();
    causes.dedup();
    causes.join(": ")
}

impl Access {
    pub fn from_environment() -> Result<Self> {
        let given = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let bearer = |token: std::ffi::OsString| {
            let token = token.to_str().map(str::trim).filter(|token| token.len() >= SHORTEST_TOKEN);
            let mut value = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
            value.iter_mut().for_each(|value| value.set_sensitive(true));
            value.ok_or_else(|| {
                Error::invalid(format!("{TOKEN} must be one line of at least {SHORTEST_TOKEN} characters"))
                    .help("make one with: openssl rand -hex 32")
            })
        };
        let authority =
            given(AUTHORITY).map(|path| read_pem(path.as_ref()).map_err(|error| error.at(AUTHORITY)));
        Ok(Self {
            bearer: given(TOKEN).map(bearer).transpose()?,
            authority: authority.transpose()?.map(Certificate::from_pem),
        })
    }

    pub fn has_token(&self) -> bool {
        self.bearer.is_some()
    }

    pub fn admit(&self, request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        let shown = request.metadata().get(AUTHORIZATION.as_str()).map_or(&[][..], |value| value.as_bytes());
        match self.bearer.as_ref().is_none_or(|bearer| bearer.as_bytes().ct_eq(shown).into()) {
            true => Ok(request),
            false => Err(tonic::Status::unauthenticated(TURNED_AWAY)),
        }
    }

    /// The connection breaks once the worker has been silent for `timeout`.
    pub async fn dial(&self, url: &str, timeout: Duration) -> Result<Box<dyn WorkerChannel>, String> {
        let connect = async {
            let mut endpoint = Endpoint::from_shared(url.to_owned())?
                .connect_timeout(timeout)
                .http2_keep_alive_interval(timeout / 4)
                .keep_alive_timeout(timeout - timeout / 4)
                .keep_alive_while_idle(true)
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(4 * WINDOW_BYTES)
                .max_frame_size(1 << 20);
            if url.starts_with("https:") {
                let tls = ClientTlsConfig::new().timeout(timeout);
                endpoint = endpoint.tls_config(match &self.authority {
                    Some(authority) => tls.ca_certificate(authority.clone()),
                    None => tls.with_native_roots(),
                })?;
            }
            endpoint.connect().await
        };
        let channel = connect.await.map_err(|error| in_full(&error))?;
        Ok(create_worker_client(BoxCloneSyncChannel::new(Signed { channel, bearer: self.bearer.clone() })))
    }
}

/// A channel that shows the token with each call.
#[derive(Clone)]
struct Signed {
    channel: Channel,
    bearer: Option<HeaderValue>,
}

impl Service<http::Request<Body>> for Signed {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = <Channel as Service<http::Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        request.headers_mut().extend(self.bearer.clone().map(|bearer| (AUTHORIZATION, bearer)));
        self.channel.call(request)
    }
}

/// Gives each stream of a query a connection of its own, which ends with the stream.
pub struct Dialer(pub Access, pub Duration);

#[async_trait]
impl ChannelResolver for Dialer {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>, DataFusionError> {
        let dialed = self.0.dial(url.as_str(), self.1).await;
        dialed.map_err(|cause| DataFusionError::Execution(format!("cannot reach {url}: {cause}")))
    }
}
