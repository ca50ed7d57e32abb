//! Reads a Delta table: a snapshot, the commits after it, or both.

mod commit;
mod connector;
mod log;
mod physical_names;
mod snapshot;
mod table_version;

pub use connector::{create_source, infer_schema};
