//! The `parquet` format: a file's footer, its statistics, and the decoding of its row groups.

mod checked_pages;
mod checked_row_group;
mod footer;
mod logical_types;
mod primitive;
mod projection;
mod rle_hybrid;
mod row_group_reader;
#[cfg(test)]
mod tests;
mod thrift;

pub use footer::ParquetFooter;
pub use projection::ParquetProjection;
pub use row_group_reader::RowGroupReader;

use crate::format::panics::catch_panic;
use crate::{Error, Result};

fn damaged(file: &str, cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot read {file} as Parquet: {cause}"))
}

/// The decoder panics on some damaged files.
fn guarded<T>(file: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(work).unwrap_or_else(|| Err(damaged(file, "it is corrupt")))
}
