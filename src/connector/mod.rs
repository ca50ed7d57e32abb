//! Where rows come from and go: the list of connectors, and what each must do.

mod blackhole;
mod datagen;
mod filesystem;
#[cfg(feature = "kafka")]
mod kafka;
mod memory;
mod print;
mod rejects;
pub mod sink;
pub mod source;

use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};

pub use memory::MemorySource;
pub use print::stdout_sink;
pub use rejects::rejects_sink;
pub use sink::{Barrier, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter, WriterDistribution};
pub use source::{
    InputStatus, PollBudget, PollResult, ResumePoint, ScanRequest, SourceConnector, SourceReader,
    SourceSplit, SplitDescriptor, SplitDeserializer,
};

pub use crate::format::read::{BadRecord, DecodedRows};

use crate::options::{self, Options};
use crate::store::StoreRegistry;
use crate::{Error, Result};

/// A table as its connector sees it.
#[derive(Clone, Debug)]
pub struct TableSpec {
    pub name: String,
    /// The physical columns, partition columns among them. Empty until they are inferred.
    pub schema: SchemaRef,
    /// The `METADATA` columns. In the rows that are read or written they follow the physical ones.
    pub metadata: Vec<MetadataColumn>,
    pub partitioned_by: Vec<String>,
    pub primary_key: Vec<String>,
    /// All but the `watermark.*` options, which are the engine's.
    pub options: Options,
    /// The session's time zone.
    pub zone: Arc<str>,
    pub stores: StoreRegistry,
}

#[derive(Clone, Debug)]
pub struct MetadataColumn {
    pub key: String,
    pub field: FieldRef,
    /// `VIRTUAL`: it is read, and is not among the columns that a sink gets.
    pub read_only: bool,
}

/// What an `INSERT` does with the rows that are there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InsertMode {
    Into,
    Overwrite,
}

/// How a bare `SELECT` prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrintStyle {
    Table,
    Json,
    Csv,
}

type Maker<T> = fn(&TableSpec) -> Result<T>;
type SinkMaker = fn(&TableSpec, InsertMode) -> Result<Arc<dyn SinkConnector>>;

/// What a value of `'connector'` stands for.
struct ConnectorFactory {
    name: &'static str,
    /// Every option that the table may have, those of its format included.
    options: Maker<Vec<String>>,
    infer: Option<Maker<TableSpec>>,
    source: Option<Maker<Arc<dyn SourceConnector>>>,
    sink: Option<SinkMaker>,
}

const CONNECTORS: &[ConnectorFactory] = &[
    filesystem::CONNECTOR,
    #[cfg(feature = "kafka")]
    kafka::CONNECTOR,
    #[cfg(feature = "kafka")]
    kafka::UPSERT_CONNECTOR,
    datagen::CONNECTOR,
    print::CONNECTOR,
    blackhole::CONNECTOR,
];

/// The table's connector, once its options are known to be that connector's.
fn connector(table: &TableSpec) -> Result<&'static ConnectorFactory> {
    let name = match table.options.get("connector") {
        None if table.options.get("path").is_some() => "filesystem",
        _ => table.options.required("connector")?,
    };
    let connector = (CONNECTORS.iter().find(|connector| connector.name == name)).ok_or_else(|| {
        options::unknown_name("connector", name, CONNECTORS.iter().map(|connector| connector.name))
    })?;
    let known = (connector.options)(table)?;
    table.options.allow_only(&known.iter().map(String::as_str).chain(["connector"]).collect::<Vec<_>>())?;
    Ok(connector)
}

fn cannot(table: &TableSpec, connector: &ConnectorFactory, what: &str) -> Error {
    Error::invalid(format!("{} is a {} table, which cannot {what}", table.name, connector.name))
        .near(&table.name)
}

/// Refuses an unknown connector, format or option. It touches no file and no server.
pub fn check_options(table: &TableSpec) -> Result<()> {
    connector(table).map(drop)
}

/// Takes the columns of a table that declares none from its files. Returns the table with its
/// `schema` and `partitioned_by` filled in.
pub fn infer_schema(table: &TableSpec) -> Result<TableSpec> {
    let connector = connector(table)?;
    connector.infer.ok_or_else(|| cannot(table, connector, "be read without declared columns"))?(table)
}

/// It touches no file and no server: those wait for [`SourceConnector::open`].
pub fn source(table: &TableSpec) -> Result<Arc<dyn SourceConnector>> {
    let connector = connector(table)?;
    connector.source.ok_or_else(|| cannot(table, connector, "be read"))?(table)
}

/// It touches no file and no server: those wait for [`SinkConnector::open`].
pub fn sink(table: &TableSpec, insert: InsertMode) -> Result<Arc<dyn SinkConnector>> {
    let connector = connector(table)?;
    connector.sink.ok_or_else(|| cannot(table, connector, "be written"))?(table, insert)
}
