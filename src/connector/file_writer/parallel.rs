//! Runs blocking file operations side by side, on threads outside the compute pool.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::stack::thread_spawn_error;
use crate::{Error, Result};

/// How many files are concatenated, synced or moved at once. Most of that time is spent waiting.
const IO_THREADS: usize = 8;

/// Applies `work` to each item on short-lived threads, and returns the results in the order of the items. After an
/// error, no thread starts another item.
pub fn map_on_io_threads<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    if items.len() <= 1 {
        return items.iter().map(work).collect();
    }
    let has_failed = AtomicBool::new(false);
    let work_through = |items: &[T]| -> Result<Vec<R>> {
        let mut results = Vec::new();
        for item in items {
            if has_failed.load(Ordering::Relaxed) {
                break;
            }
            results.push(work(item).inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?);
        }
        Ok(results)
    };
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for thread_items in items.chunks(items.len().div_ceil(IO_THREADS)) {
            threads.push(std::thread::Builder::new().spawn_scoped(scope, move || work_through(thread_items)));
        }
        let mut results = Vec::new();
        for thread in threads {
            let outcome = thread.map_err(thread_spawn_error)?.join();
            let thread_results =
                outcome.map_err(|_| Error::internal("a thread that writes files panicked"))?;
            results.extend(thread_results?);
        }
        Ok(results)
    })
}
