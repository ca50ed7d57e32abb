//! Serves the page's routes with hyper, within limits on connections, memory and time. The server shares its process
//! with the job, so clients must not be able to exhaust any of these.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// Further connections wait in the operating system's queue.
const MAX_CONNECTIONS: usize = 32;
/// The limit on the request line and headers. Browsers send the cookies of every other server on the same host.
const MAX_REQUEST_BYTES: usize = 32 << 10;
/// How long a client may take to send its request, and again to close the connection after the response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a connection may last, including the time that the client takes to read the response.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// Answers one request on each connection to `listener`, for ever.
pub async fn serve(mut listener: TcpListener, router: Router) {
    let connection_slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = connection_slots.clone().acquire_owned().await {
        // Unlike Tokio's `accept`, axum's tries again after an error.
        let (client, _) = Listener::accept(&mut listener).await;
        let connection = timeout(CONNECTION_TIMEOUT, serve_connection(client, router.clone()));
        tokio::spawn(async move {
            let _ = connection.await;
            drop(slot);
        });
    }
}

/// Answers one request. A connection that fails is for its client to report.
async fn serve_connection(mut client: TcpStream, router: Router) {
    let outcome = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_header_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(&mut client), TowerToHyperService::new(router))
        .await;
    // A client whose request timed out was sent no response, so its connection is closed at once.
    if outcome.is_err_and(|error| error.is_timeout()) {
        return;
    }
    // Closing a socket that has unread bytes resets the connection, and the client could lose the response.
    let _ = timeout(REQUEST_TIMEOUT, tokio::io::copy(&mut client, &mut tokio::io::sink())).await;
}
