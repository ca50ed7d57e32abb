//! The `postgres-cdc` connector: a snapshot of a table, and then its changes by logical replication.
//!
//! On a background thread, `fetch` keeps a connection going: `checks` and `slot` prepare the server, and `stream` turns
//! the log's messages into rows. `reader` hands whole transactions to the job, and `split` decodes them. The rows are
//! the raw changes that [`ChangeLayout`](crate::connector::ChangeLayout) describes.

mod checks;
mod event;
mod fetch;
mod options;
mod position;
mod reader;
mod slot;
mod source;
mod split;
mod stream;

use crate::connector::factory::ConnectorFactory;

pub const FACTORY: ConnectorFactory = ConnectorFactory {
    name: options::CONNECTOR_NAME,
    option_keys: |_| Ok(options::KEYS.iter().map(|key| key.to_string()).collect()),
    infer_schema: Some(source::infer_schema),
    create_source: Some(source::create_source),
    create_sink: None,
};
