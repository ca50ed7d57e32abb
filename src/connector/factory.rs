//! The entry that each connector provides to the registry.

use std::sync::Arc;

use super::{InsertMode, SinkConnector, SourceConnector, TableSpec};
use crate::Result;

/// A function that derives a `T` from the description of a table.
type TableFn<T> = fn(&TableSpec) -> Result<T>;

/// A function that creates the sink for an `INSERT` into a table.
type CreateSinkFn = fn(&TableSpec, InsertMode) -> Result<Arc<dyn SinkConnector>>;

/// Creates the sources and sinks of one connector. A function is `None` if the connector cannot do that.
pub struct ConnectorFactory {
    /// The value of the `'connector'` option that selects this connector.
    pub name: &'static str,
    /// Lists every option that the table may have, including the options of its format.
    pub option_keys: TableFn<Vec<String>>,
    /// Fills in the columns of a table that declares none.
    pub infer_schema: Option<TableFn<TableSpec>>,
    pub create_source: Option<TableFn<Arc<dyn SourceConnector>>>,
    pub create_sink: Option<CreateSinkFn>,
}
