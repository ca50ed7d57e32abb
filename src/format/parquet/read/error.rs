//! The errors for Parquet files that cannot be read.

use std::fmt::Display;

use crate::format::panics::catch_panic;
use crate::{Error, Result};

/// The error for a file that is corrupt, encrypted or not Parquet at all.
pub fn unreadable_file(path: &str, cause: impl Display) -> Error {
    Error::failed(format!("cannot read {path} as Parquet: {cause}"))
}

/// Runs `decode`, and turns a panic into an error about the file. The `parquet` crate panics on some corrupt files.
pub fn catch_decoder_panic<T>(path: &str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(decode).unwrap_or_else(|| Err(unreadable_file(path, "it is corrupt")))
}
