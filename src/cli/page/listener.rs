//! Bounds the connections, memory and time that clients can take from the page's server, which shares its
//! process with the job.
//!
//! `axum::serve` has no settings for these limits. So it does not get the client's socket, but one end of an
//! in-memory pipe. A task relays one request head into that pipe, and the response back out of it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

/// Further connections wait in the operating system's queue.
const MAX_CONNECTIONS: usize = 32;
/// The limit on the request line and headers. Browsers send the cookies of every other server on the same host.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// How long a client may take to send its request, and to accept each part of the response.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

const END_OF_HEAD: &[u8] = b"\r\n\r\n";

/// A TCP listener for `axum::serve` that enforces this file's limits.
pub struct BoundedListener {
    listener: TcpListener,
    /// Has a permit for each further connection that may be open.
    connection_slots: Arc<Semaphore>,
    head_too_large_response: Arc<str>,
}

impl BoundedListener {
    /// Must be called inside a Tokio runtime. A request whose head is too large does not reach the server, and
    /// gets the bytes `head_too_large_response`.
    pub fn new(listener: std::net::TcpListener, head_too_large_response: String) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener: TcpListener::from_std(listener)?,
            connection_slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            head_too_large_response: head_too_large_response.into(),
        })
    }
}

impl Listener for BoundedListener {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        // Acquiring fails only on a closed semaphore, and this one is never closed.
        let slot = self.connection_slots.clone().acquire_owned().await;
        let (client, address) = Listener::accept(&mut self.listener).await;
        let (server_end, relay_end) = tokio::io::duplex(MAX_HEAD_BYTES);
        let head_too_large_response = self.head_too_large_response.clone();
        tokio::spawn(async move {
            // A connection that fails is for its client to report.
            let _ = relay(client, relay_end, &head_too_large_response).await;
            drop(slot);
        });
        (server_end, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// Passes the head of one request from `client` to `server`, and the response back. No route reads a body.
async fn relay(
    mut client: TcpStream,
    mut server: DuplexStream,
    head_too_large_response: &str,
) -> io::Result<()> {
    let read_deadline = Instant::now() + CLIENT_TIMEOUT;
    let mut response = Vec::new();
    match timeout_at(read_deadline, read_head(&mut client)).await?? {
        Some(head) => {
            server.write_all(&head).await?;
            // Every response has `Connection: close`, so the server closes the pipe after it.
            timeout(CLIENT_TIMEOUT, server.read_to_end(&mut response)).await??;
        }
        None => response.extend_from_slice(head_too_large_response.as_bytes()),
    }
    for part in response.chunks(MAX_HEAD_BYTES) {
        timeout(CLIENT_TIMEOUT, client.write_all(part)).await??;
    }
    // Closing a socket that has unread bytes resets the connection, and the client could lose the response.
    client.shutdown().await?;
    timeout_at(read_deadline, tokio::io::copy(&mut client, &mut tokio::io::sink())).await??;
    Ok(())
}

/// Reads up to and including the empty line that ends a request's head. `None` if the head is too large.
async fn read_head(client: &mut TcpStream) -> io::Result<Option<Vec<u8>>> {
    let mut head = Vec::new();
    let mut limited = client.take(MAX_HEAD_BYTES as u64);
    while head.len() < MAX_HEAD_BYTES {
        if limited.read_buf(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(end) = memchr::memmem::find(&head, END_OF_HEAD) {
            head.truncate(end + END_OF_HEAD.len());
            return Ok(Some(head));
        }
    }
    Ok(None)
}
