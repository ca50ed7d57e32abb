//! Catches the panics with which some libraries answer bad input, such as a damaged Parquet file.
//!
//! The panic hook belongs to the program, so this library never sets it. The default hook prints a caught panic like
//! any other. A program that wants no such output asks [`is_panic_expected`] in its own hook.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

thread_local! {
    /// Whether this thread is inside [`catch_panic`].
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and returns `None` if it panics.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    let was_catching = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    result.ok()
}

/// Whether a panic on this thread would be caught and handled as bad input, so that a panic hook need not print it.
pub fn is_panic_expected() -> bool {
    IS_CATCHING.get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_expected_only_while_it_would_be_caught() {
        let still_expected = catch_panic(|| {
            assert!(catch_panic(|| panic!("bad input")).is_none());
            is_panic_expected()
        });
        assert_eq!(still_expected, Some(true));
        assert!(!is_panic_expected());
    }
}
