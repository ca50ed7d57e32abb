//! Ordinary SQL connections, for asynchronous tasks and for the engine's synchronous threads.

use tokio_postgres::config::SslMode as ClientSslMode;
use tokio_postgres::{Client, Config, NoTls};

use super::endpoint::{Endpoint, SESSION_SETTINGS, ServerSocket};
use super::failure::{ServerFailure, ServerResult};
use super::retry::{Backoff, RetryPolicy};
use crate::Result;
use crate::store::spawn_io;

/// Logs in. The connection is served by a task on the current Tokio runtime, which ends when the client is dropped.
pub async fn connect(endpoint: &Endpoint) -> ServerResult<Client> {
    let mut config = Config::new();
    config.user(&endpoint.user).dbname(&endpoint.database).application_name(&endpoint.application_name);
    // The socket is already encrypted, if it is to be.
    config.ssl_mode(ClientSslMode::Disable);
    if let Some(password) = &endpoint.password {
        config.password(password);
    }
    let client = endpoint.open(|socket| log_in(&config, socket)).await?;
    client.batch_execute(SESSION_SETTINGS).await?;
    if let Some(search_path) = &endpoint.search_path {
        client.execute("SELECT set_config('search_path', $1, false)", &[search_path]).await?;
    }
    Ok(client)
}

async fn log_in(config: &Config, socket: Box<dyn ServerSocket>) -> Result<Client, ServerFailure> {
    let (client, connection) = config.connect_raw(socket, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// A connection that blocks the calling thread, and is opened again whenever it breaks.
pub struct BlockingClient {
    endpoint: Endpoint,
    policy: RetryPolicy,
    client: Option<Client>,
}

impl BlockingClient {
    /// Does not connect yet.
    pub fn new(endpoint: Endpoint, policy: RetryPolicy) -> Self {
        Self { endpoint, policy, client: None }
    }

    /// Runs `work` until it succeeds or fails for good. It must be safe to repeat, also if it took effect and only its
    /// answer was lost. Any failure closes the connection, which rolls back an open transaction.
    pub fn run<T>(&mut self, mut work: impl AsyncFnMut(&Client) -> ServerResult<T>) -> Result<T> {
        let mut backoff = Backoff::default();
        loop {
            match self.try_once(&mut work) {
                Ok(result) => return Ok(result),
                Err(failure) => {
                    std::thread::sleep(backoff.delay_after(failure, self.policy, &self.endpoint)?)
                }
            }
        }
    }

    /// Like [`Self::run`], without any retry.
    pub fn try_once<T>(&mut self, work: &mut impl AsyncFnMut(&Client) -> ServerResult<T>) -> ServerResult<T> {
        let client = match self.client.take() {
            Some(client) => client,
            None => {
                let endpoint = self.endpoint.clone();
                spawn_io(async move { Ok(connect(&endpoint).await) }).wait()??
            }
        };
        // A client only passes messages to its connection's task, so its futures need no Tokio runtime.
        let result = futures::executor::block_on(work(&client))?;
        self.client = Some(client);
        Ok(result)
    }
}
