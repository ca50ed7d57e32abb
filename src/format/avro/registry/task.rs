//! Work with a schema registry that runs in the background, and whose result is polled for.

use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::store::spawn_io;
use crate::{Error, Result};

/// A handle on requests to a registry. Dropping it cancels them.
#[derive(Debug)]
pub struct RegistryTask<T>(oneshot::Receiver<Result<T>>);

impl<T: Send + 'static> RegistryTask<T> {
    pub fn start(requests: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let (mut sender, receiver) = oneshot::channel();
        spawn_io(async move {
            let result = tokio::select! {
                result = requests => result,
                () = sender.closed() => return Ok(()),
            };
            // Sending fails only if nobody wants the result any more.
            let _ = sender.send(result);
            Ok(())
        });
        Self(receiver)
    }

    /// Takes the result if it is ready. Never waits. No call may follow the one that returns it.
    pub fn poll(&mut self) -> Result<Option<T>> {
        match self.0.try_recv() {
            Ok(result) => result.map(Some),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Closed) => Err(Error::internal("the requests to a schema registry stopped")),
        }
    }
}
