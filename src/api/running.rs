//! The handle of a job that runs in the background.

use std::fmt;
use std::thread::JoinHandle;

use futures::channel::oneshot;

use super::metrics::{Counters, Metrics};
use crate::runtime::{JobHandle, Report};
use crate::stack::{large_stack_thread, thread_spawn_error};
use crate::{Error, Result};

/// A job that has been started. Dropping it stops the job, without waiting for it.
#[must_use = "the job stops when its handle is dropped"]
pub struct RunningJob {
    control: JobHandle,
    counters: Counters,
    /// Closed when the thread has nothing left to do, however it ends.
    ended: oneshot::Receiver<()>,
    /// Taken by whoever waits for it.
    thread: Option<JoinHandle<Result<()>>>,
}

impl RunningJob {
    pub(super) fn start(
        run: impl FnOnce() -> Result<()> + Send + 'static,
        control: JobHandle,
        counters: Counters,
    ) -> Result<Self> {
        let (alive, ended) = oneshot::channel();
        let thread = large_stack_thread().spawn(move || {
            let _alive = alive;
            run()
        });
        Ok(Self { control, counters, ended, thread: Some(thread.map_err(thread_spawn_error)?) })
    }

    /// Asks the job to checkpoint, commit its output and end. It returns at once.
    pub fn stop(&self) {
        self.control.stop();
    }

    /// Whether the job has ended, so that [`Self::wait`] would not block.
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// What the job has done, as of its last micro-batch.
    pub fn metrics(&self) -> Metrics {
        Metrics::of(&self.control, &self.counters)
    }

    /// Blocks until the job has finished, stopped or failed.
    pub fn wait(mut self) -> Result<Report> {
        if let Some(thread) = self.thread.take() {
            thread.join().map_err(|_| Error::internal("the job's thread panicked"))??;
        }
        Ok(self.control.report())
    }

    /// [`Self::wait`] for any executor. Dropping the future stops the job.
    pub async fn wait_async(mut self) -> Result<Report> {
        (&mut self.ended).await.ok();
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
        f.debug_struct("RunningJob").field("report", &self.control.report()).finish_non_exhaustive()
    }
}
