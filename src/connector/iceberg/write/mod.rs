//! The Iceberg sink: it creates a table that is missing, and appends one snapshot for each commit of the shared sink.

mod data_file;
mod destination;
mod layout;
mod log;
mod manifests;

pub use destination::create_sink;
