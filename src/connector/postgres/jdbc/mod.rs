//! The `jdbc` connector for PostgreSQL: a sink, a bounded source and a lookup table, with the options of Flink's.
//!
//! The sink commits in two phases. `writer` encodes rows, `staging` keeps them in the database until the checkpoint is
//! complete, `statements` writes them to the table, and `sink` ties these to the job's checkpoints.

mod lookup;
mod options;
mod sink;
mod staging;
mod statements;
mod url;
mod writer;

use std::sync::Arc;

use self::lookup::JdbcLookupTable;
use self::options::JdbcOptions;
use super::catalog::CatalogTable;
use super::connection::BlockingClient;
use super::scan::{PostgresScanSource, PostgresScanSpec};
use crate::Result;
use crate::connector::factory::ConnectorFactory;
use crate::connector::{SourceConnector, TableSpec};

pub const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "jdbc",
    option_keys: |_| Ok(options::KEYS.iter().map(|key| key.to_string()).collect()),
    infer_schema: Some(infer_schema),
    create_source: Some(create_source),
    create_sink: Some(sink::create_sink),
};

fn infer_schema(declared: &TableSpec) -> Result<TableSpec> {
    let JdbcOptions { endpoint, table, retry, .. } = JdbcOptions::from_table(declared)?;
    let mut client = BlockingClient::new(endpoint, retry);
    let table = client.run(async |client| CatalogTable::describe(client, &table).await)?;
    Ok(table.infer(declared, table.primary_key()))
}

fn create_source(declared: &TableSpec) -> Result<Arc<dyn SourceConnector>> {
    let options = JdbcOptions::from_table(declared)?;
    let key_lookup = JdbcLookupTable::unless_loaded_whole(declared, &options)?;
    let spec = PostgresScanSpec {
        connector: FACTORY.name,
        declared: declared.clone(),
        schema: declared.schema.clone(),
        metadata: Vec::new(),
        bounds: options::scan_bounds(&declared.options)?,
        endpoint: options.endpoint,
        retry: options.retry,
        table: options.table,
    };
    Ok(Arc::new(PostgresScanSource { spec: Arc::new(spec), key_lookup }))
}
