//! Converts the `parquet` crate's errors on the write path.

use parquet::errors::ParquetError;

use crate::Error;

/// The error that a job reports when the `parquet` crate fails while a file is written.
pub fn write_error(error: ParquetError) -> Error {
    Error::failed(format!("cannot write Parquet: {error}"))
}
