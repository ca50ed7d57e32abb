//! Runs asynchronous store calls in the background, for the engine's synchronous threads.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::{Error, Result};

const IO_THREADS: usize = 2;

/// The Tokio runtime that all store calls run on. Its threads start on first use.
static IO_RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(IO_THREADS).thread_name("sakia-io").enable_all().build()
});

/// A handle on input or output that runs in the background. Dropping the handle does not cancel the work.
pub struct IoTask<T>(Result<JoinHandle<Result<T>>>);

/// Starts `work` in the background. Any thread may call this, inside another Tokio runtime or not.
pub fn spawn_io<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> IoTask<T> {
    IoTask(match &*IO_RUNTIME {
        Ok(runtime) => Ok(runtime.spawn(work)),
        Err(error) => Err(Error::failed(format!("cannot start threads for input and output: {error}"))),
    })
}

impl<T> IoTask<T> {
    /// Blocks this thread until the work is done, and returns its result.
    pub fn wait(self) -> Result<T> {
        let handle = self.0?;
        futures::executor::block_on(handle).map_err(|error| Error::internal(error.to_string()))?
    }
}
