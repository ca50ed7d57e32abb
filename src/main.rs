//! The `sakia` binary. It owns the process's allocator, which the library never configures.

use std::ffi::{c_int, c_long};
use std::process::ExitCode;
use std::sync::Once;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The number of `mi_option_purge_delay`: how many milliseconds mimalloc keeps freed memory before it returns
/// that to the system. Large blocks wait ten times as long. The numbers of options are stable across versions.
const PURGE_DELAY_OPTION: c_int = 15;

/// Keeping freed memory for reuse is faster, so it is kept this long until a job is short of memory.
const NORMAL_PURGE_DELAY_MILLIS: c_long = 500;
const LOW_MEMORY_PURGE_DELAY_MILLIS: c_long = 2;

#[expect(unsafe_code, reason = "the crate has no bindings for these, which take any argument on any thread")]
unsafe extern "C" {
    safe fn mi_option_set(option: c_int, value: c_long);
    safe fn mi_collect(force: bool);
}

/// Makes the allocator return freed memory to the system almost at once, for the rest of the process.
fn return_freed_memory_sooner() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        mi_option_set(PURGE_DELAY_OPTION, LOW_MEMORY_PURGE_DELAY_MILLIS);
        // mimalloc schedules no earlier purge while one under the longer delay is pending, so that one is forced.
        mi_collect(true);
    });
}

fn main() -> ExitCode {
    mi_option_set(PURGE_DELAY_OPTION, NORMAL_PURGE_DELAY_MILLIS);
    sakia::cli::main(return_freed_memory_sooner)
}
