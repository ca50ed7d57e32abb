//! What the Delta Lake and Iceberg connectors share. Their libraries handle a table's log and metadata, and the code
//! here reads and writes its data files.

// Each format uses only a part of what is here.
#![cfg_attr(not(all(feature = "delta", feature = "iceberg")), allow(dead_code, unused_imports))]

pub mod read;
pub mod write;
