//! The `parquet` format: a file's footer, its statistics, and the decoding of its row groups.

mod cursor;
mod footer;
mod hybrid;
mod logical;
mod numbers;
mod pages;
mod projection;
mod row_group;
#[cfg(test)]
mod tests;
mod thrift;

pub use cursor::Cursor;
pub use footer::Footer;
pub use projection::Projection;

use crate::format::contained;
use crate::{Error, Result};

fn damaged(file: &str, cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot read {file} as Parquet: {cause}"))
}

/// The decoder panics on some damaged files.
fn guarded<T>(file: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    contained(work).unwrap_or_else(|| Err(damaged(file, "it is corrupt")))
}
