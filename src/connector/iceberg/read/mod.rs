//! The Iceberg source: a snapshot, or a snapshot and then the files that each later one appends.
//!
//! The manifests are walked here, and not by the scan of the `iceberg` crate. That has no incremental form, and it
//! cannot compare the bounds of a column with a filter once the column's type has been promoted.

mod columns;
mod delete_index;
mod deleted_rows;
mod deletion_vector;
mod history;
mod log;
mod planning;
mod pruning;
mod source;

pub use source::{create_source, infer_schema};
