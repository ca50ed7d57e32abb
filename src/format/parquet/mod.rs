//! The `parquet` format.

mod format;
pub mod read;
mod statistics;
mod write;

pub use format::PARQUET;
pub use read::{ParquetFooter, ParquetProjection, RowGroupReader, StoredField};
