//! Threads on whose stack any plan fits: planning and even dropping one recurse as deeply as it nests.

use std::thread::Builder;

use crate::{Error, Result};

/// Address space, of which only what is touched becomes memory.
const STACK_BYTES: usize = 512 << 20;

pub fn large_stack_thread() -> Builder {
    Builder::new().name("sakia".into()).stack_size(STACK_BYTES)
}

pub fn thread_spawn_error(cause: std::io::Error) -> Error {
    Error::failed(format!("cannot start a thread: {cause}"))
}

pub fn run_with_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let running = large_stack_thread().spawn_scoped(scope, work).map_err(thread_spawn_error)?;
        running.join().unwrap_or_else(|_| Err(Error::internal("a thread panicked")))
    })
}
