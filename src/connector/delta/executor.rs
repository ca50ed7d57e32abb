//! Runs the store calls of `delta_kernel` on the threads that run all other store calls.

use delta_kernel::KernelResult;
use delta_kernel_default_engine::executor::TaskExecutor;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use futures::future::BoxFuture;
use tokio::runtime::{EnterGuard, Handle, RuntimeFlavor};

use crate::Result;
use crate::store::spawn_io;

/// The kernel's executor for a multi-threaded runtime, which alone can write a log checkpoint. That executor panics if
/// it is called from a single-threaded Tokio runtime, as a user's program may have, and this one does not.
pub struct KernelExecutor(TokioMultiThreadExecutor);

impl KernelExecutor {
    pub fn new() -> Result<Self> {
        let runtime = spawn_io(async { Ok(Handle::current()) }).wait()?;
        Ok(Self(TokioMultiThreadExecutor::new(runtime)))
    }
}

impl TaskExecutor for KernelExecutor {
    type Guard<'a> = EnterGuard<'a>;

    fn block_on<T>(&self, task: T) -> T::Output
    where
        T: Future + Send + 'static,
        T::Output: Send + 'static,
    {
        if !Handle::try_current().is_ok_and(|caller| caller.runtime_flavor() == RuntimeFlavor::CurrentThread)
        {
            return self.0.block_on(task);
        }
        let joined = std::thread::scope(|scope| scope.spawn(|| self.0.block_on(task)).join());
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn spawn<F>(&self, task: F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.0.spawn(task);
    }

    fn spawn_blocking<T, R>(&self, task: T) -> BoxFuture<'_, KernelResult<R>>
    where
        T: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.0.spawn_blocking(task)
    }

    fn enter(&self) -> EnterGuard<'_> {
        self.0.enter()
    }
}
