//! The `delta` connector: Delta Lake tables in a local folder or an object store.
//!
//! `delta_kernel` replays, writes and checkpoints the log. The data files go through the engine's own Parquet reader and
//! writer, by way of [`lakehouse`](super::lakehouse).

mod executor;
mod folder;
mod options;
mod partition_values;
mod schema;
mod sink;
mod source;

use super::TableSpec;
use super::factory::ConnectorFactory;
use super::lakehouse::write::sink_option_keys;
use crate::Result;

pub(super) const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "delta",
    option_keys,
    infer_schema: Some(source::infer_schema),
    create_source: Some(source::create_source),
    create_sink: Some(sink::create_sink),
};

/// Returns `table` as a Delta table if it names neither a connector nor a format, and its path has a Delta log.
pub(super) fn with_detected_connector(table: &TableSpec) -> Result<TableSpec> {
    let mut table = table.clone();
    let options = &table.options;
    if options.get("connector").is_none()
        && options.get("format").is_none()
        && let Some(Ok(location)) = options.get("path").map(|path| table.stores.locate(path))
        && folder::has_log(&location)?
    {
        table.options.set("connector", FACTORY.name);
    }
    Ok(table)
}

fn option_keys(table: &TableSpec) -> Result<Vec<String>> {
    options::table_path(&table.options)?;
    let mut keys = sink_option_keys();
    keys.extend(options::KEYS.map(String::from));
    Ok(keys)
}
