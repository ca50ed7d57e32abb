//! The `iceberg` connector: Apache Iceberg tables in a REST catalog.
//!
//! The `iceberg` crate parses and writes table metadata, manifest lists and manifests. No row passes through it: the
//! data files and delete files are read and written by `connector::lakehouse`.

mod catalog;
mod http;
mod options;
mod read;
mod schema;
mod stores;
mod table;
mod transform;
mod values;
mod write;

use super::factory::ConnectorFactory;

pub(super) const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "iceberg",
    option_keys: options::option_keys,
    infer_schema: Some(read::infer_schema),
    create_source: Some(read::create_source),
    create_sink: Some(write::create_sink),
};
