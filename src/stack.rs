//! Threads with a stack that is large enough for any plan. Planning a query, and even dropping its plan, recurses as
//! deeply as the query nests.

use std::thread::Builder;

use crate::{Error, Result};

/// This much address space is reserved. Only the part that is touched takes memory.
const LARGE_STACK_BYTES: usize = 512 << 20;

/// A builder for a thread on which plans may be built, run and dropped.
pub fn large_stack_thread() -> Builder {
    Builder::new().name("sakia".into()).stack_size(LARGE_STACK_BYTES)
}

/// The error for a thread that the operating system refused to start.
pub fn thread_spawn_error(cause: std::io::Error) -> Error {
    Error::failed(format!("cannot start a thread: {cause}")).with_source(cause)
}

/// Runs `work` on a new thread with a large stack, and waits for it. A panic becomes an internal error.
pub fn run_with_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = large_stack_thread().spawn_scoped(scope, work).map_err(thread_spawn_error)?;
        thread.join().unwrap_or_else(|_| Err(Error::internal("a thread panicked")))
    })
}
