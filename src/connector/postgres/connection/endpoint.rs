//! Where a database is and how to log in to it, and the opening of a socket to it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pgwire_replication::protocol::framing::write_ssl_request;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::failure::{ServerFailure, ServerResult};
use super::tls::{SocketEncryption, TlsOptions, describe_tls_error};
use crate::{Error, Result};

pub const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection that is silent for this long is probed, which finds a server that has vanished.
const KEEPALIVE_TIME: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const READ_BUFFER_BYTES: usize = 128 << 10;
/// The SQLSTATE of a connection that `pg_hba.conf` does not allow.
const NOT_AUTHORIZED: &str = "28000";

/// What every connection sets first, so that a value's text is the same whatever the server's defaults are.
pub(super) const SESSION_SETTINGS: &str = "SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres; \
    SET TimeZone = 'UTC'; SET extra_float_digits = 3; SET bytea_output = hex; SET standard_conforming_strings = on";

/// A TCP connection, with or without TLS.
pub trait ServerSocket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> ServerSocket for T {}

/// One database of one server, and the credentials for it. It prints as `host:port/database`.
#[derive(Clone)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: Option<String>,
    pub tls: TlsOptions,
    pub connect_timeout: Duration,
    pub application_name: String,
    /// The schemas in which a table without one is looked for, in place of the user's default.
    pub search_path: Option<String>,
    /// Whether any clone has logged in. Until then the address may simply be wrong.
    has_logged_in: Arc<AtomicBool>,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.host, self.port, self.database)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub fn parse_port(text: &str) -> Result<u16> {
    text.trim().parse().map_err(|_| Error::invalid(format!("'{text}' is not a port")))
}

impl Endpoint {
    pub fn new(host: &str, port: u16, database: &str, user: &str) -> Self {
        Self {
            host: host.to_owned(),
            port,
            database: database.to_owned(),
            user: user.to_owned(),
            password: None,
            tls: TlsOptions::default(),
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
            application_name: "sakia".to_owned(),
            search_path: None,
            has_logged_in: Arc::default(),
        }
    }

    pub(super) fn has_logged_in(&self) -> bool {
        self.has_logged_in.load(Ordering::Relaxed)
    }

    /// Opens a socket and has `log_in` use it. As libpq does for `allow` and `prefer`, it tries the other encryption if
    /// the first is refused.
    pub(super) async fn open<T, F>(&self, log_in: impl Fn(Box<dyn ServerSocket>) -> F) -> ServerResult<T>
    where
        F: Future<Output = ServerResult<T>>,
    {
        let (first, fallback) = self.tls.mode.encryptions();
        let mut result = self.open_with(first, &log_in).await;
        if let (Err(failure), Some(fallback)) = (&result, fallback)
            && !failure.is_transient
            && (failure.code.is_none() || failure.has_code(NOT_AUTHORIZED))
        {
            match self.open_with(fallback, &log_in).await {
                // The server's reason to refuse the user says more than its lack of TLS.
                Err(second) if second.code.is_none() && !second.is_transient && failure.code.is_some() => {}
                second => result = second,
            }
        }
        self.has_logged_in.fetch_or(result.is_ok(), Ordering::Relaxed);
        result
    }

    async fn open_with<T, F>(
        &self,
        encryption: SocketEncryption,
        log_in: &impl Fn(Box<dyn ServerSocket>) -> F,
    ) -> ServerResult<T>
    where
        F: Future<Output = ServerResult<T>>,
    {
        let open = async {
            let socket = self.open_socket(encryption).await?;
            log_in(socket).await
        };
        match tokio::time::timeout(self.connect_timeout, open).await {
            Ok(result) => result,
            Err(_) => Err(ServerFailure::transient(Error::failed("the server did not answer in time"))),
        }
    }

    async fn open_socket(&self, encryption: SocketEncryption) -> ServerResult<Box<dyn ServerSocket>> {
        let mut socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_TIME).with_interval(KEEPALIVE_INTERVAL);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        if encryption == SocketEncryption::Plain {
            return Ok(Box::new(BufReader::with_capacity(READ_BUFFER_BYTES, socket)));
        }

        write_ssl_request(&mut socket).await?;
        // The socket has no buffer yet, so no unencrypted byte after this answer can be taken for part of the session.
        if socket.read_u8().await? != b'S' {
            let error = Error::failed(format!("PostgreSQL at {self} does not offer TLS"));
            return Err(error.help("set ssl = on in the server, or choose the sslmode prefer").into());
        }
        let host = ServerName::try_from(self.host.clone())
            .map_err(|_| Error::failed(format!("{} is not a host name that TLS can check", self.host)))?;
        let connector = TlsConnector::from(Arc::new(self.tls.client_config()?));
        match connector.connect(host, BufReader::with_capacity(READ_BUFFER_BYTES, socket)).await {
            Ok(encrypted) => Ok(Box::new(encrypted)),
            Err(error) => {
                match error.get_ref().and_then(|cause| cause.downcast_ref()).map(describe_tls_error) {
                    Some(cause) => {
                        Err(Error::failed(format!("no TLS with PostgreSQL at {self}: {cause}")).into())
                    }
                    None => Err(error.into()),
                }
            }
        }
    }
}
