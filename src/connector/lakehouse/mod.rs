//! What the Delta Lake and Iceberg connectors share. Their libraries handle a table's log and metadata, and the code
//! here reads and writes its data files.

#[allow(dead_code, unused_imports)]
pub mod read;
#[allow(dead_code, unused_imports)]
pub mod write;
