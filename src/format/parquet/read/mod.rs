//! Reads Parquet files.
//!
//! [`ParquetFooter`] parses a file's metadata, [`ParquetProjection`] matches the file's columns to those of a scan,
//! and [`RowGroupReader`] decodes a row group. The `parquet` crate does most of the decoding, and `primitive` is a
//! fast path for numbers. The crate trusts the sizes in a file, so `thrift` and `checked_pages` check them first.

mod checked_pages;
mod checked_row_group;
mod error;
mod footer;
mod logical_types;
mod primitive;
mod projection;
mod rle_hybrid;
mod row_group_reader;
mod stored_field;
#[cfg(test)]
mod tests;
mod thrift;
mod varint;

pub use footer::ParquetFooter;
pub use projection::ParquetProjection;
pub use row_group_reader::RowGroupReader;
pub use stored_field::StoredField;
