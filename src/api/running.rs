//! The public handle on a job that runs in the background.

use std::fmt;
use std::thread::JoinHandle;

use futures::channel::oneshot;

use super::metrics::{Counters, Metrics};
use crate::runtime::{JobHandle, Report};
use crate::stack::{large_stack_thread, thread_spawn_error};
use crate::{Error, Result};

/// A job that has been started. Dropping this handle stops the job, without waiting for it to end.
#[must_use = "the job stops when its handle is dropped"]
pub struct RunningJob {
    handle: JobHandle,
    counters: Counters,
    /// Resolves when the thread drops the sender, which it does however it ends.
    ended: oneshot::Receiver<()>,
    /// The driver's thread. `None` once it has been joined.
    thread: Option<JoinHandle<Result<()>>>,
}

impl RunningJob {
    /// Calls `run` on a new thread.
    pub(super) fn spawn(
        handle: JobHandle,
        counters: Counters,
        run: impl FnOnce(&JobHandle) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (end_signal, ended) = oneshot::channel();
        let thread_handle = handle.clone();
        let thread = large_stack_thread().spawn(move || {
            let _end_signal = end_signal;
            run(&thread_handle)
        });
        Ok(Self { handle, counters, ended, thread: Some(thread.map_err(thread_spawn_error)?) })
    }

    /// Asks the job to take a checkpoint, commit its output and end. It returns without waiting.
    pub fn stop(&self) {
        self.handle.stop();
    }

    /// Whether the job has ended, so that [`Self::wait`] would not block.
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// The metrics of the job, as of its last micro-batch.
    pub fn metrics(&self) -> Metrics {
        Metrics::snapshot(&self.handle, &self.counters)
    }

    /// Blocks until the job has finished, stopped or failed.
    pub fn wait(mut self) -> Result<Report> {
        if let Some(thread) = self.thread.take() {
            thread.join().map_err(|_| Error::internal("the job's thread panicked"))??;
        }
        Ok(self.handle.report())
    }

    /// Like [`Self::wait`], for any async executor. Dropping the future stops the job.
    pub async fn wait_async(mut self) -> Result<Report> {
        let ended = &mut self.ended;
        // Nothing is ever sent, so the result is always "cancelled".
        ended.await.ok();
        self.wait()
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for RunningJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningJob").field("report", &self.handle.report()).finish_non_exhaustive()
    }
}
