//! Creates a Delta table from the declared columns of a sink.

use std::sync::Arc;

use delta_kernel::actions::Protocol;
use delta_kernel::committer::{
    CommitMetadata, CommitResponse, Committer, FileSystemCommitter, PublishMetadata,
};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::table_properties::TableProperties;
use delta_kernel::transaction::CommitResult;
use delta_kernel::transaction::create_table::create_table as create_table_transaction;
use delta_kernel::transaction::data_layout::DataLayout;
use delta_kernel::{Engine, EngineData, FilteredEngineData, KernelError, KernelResult, KernelResultIterator};
use serde_json::{Value, json};

use super::add_actions::{ENGINE_INFO, to_engine_data};
use super::features::{check_partition_type, check_properties};
use crate::connector::delta::folder::{DeltaFolder, kernel_reason, without_backtrace};
use crate::connector::delta::options::table_properties;
use crate::connector::delta::schema::delta_schema;
use crate::connector::{InsertMode, TableSpec};
use crate::store::create_folder;
use crate::{Error, Result};

/// Fails if no Delta table can have the declared columns. Touches no file and no server.
pub fn check_new_table(table: &TableSpec) -> Result<()> {
    let schema = delta_schema(table.schema.fields())?;
    for field in table.partitioned_by.iter().filter_map(|name| schema.field(name)) {
        check_partition_type(field)?;
    }
    Ok(())
}

/// Fails on a property that other engines could not parse, or with which the sink could not write the new table.
fn check_new_properties(properties: &[(String, String)], mode: InsertMode) -> Result<()> {
    // The kernel checks the features itself.
    for (key, value) in properties.iter().filter(|(key, _)| !key.starts_with("delta.feature.")) {
        let parsed = TableProperties::from([(key, value)]);
        if !parsed.unknown_properties.is_empty() || parsed == TableProperties::default() {
            return Err(Error::failed(format!("'{key}' = '{value}' is not a valid table property"))
                .help("check its name and its value against Delta Lake's table properties"));
        }
    }
    check_properties(&TableProperties::from(properties.iter().cloned()), mode)
}

/// Commits version 0 of the table, unless another writer does so first.
pub fn create_table(folder: &DeltaFolder, table: &TableSpec, mode: InsertMode) -> Result<()> {
    let properties = table_properties(&table.options);
    check_new_properties(&properties, mode)
        .map_err(|error| error.with_prefix(format!("cannot create {folder}")))?;
    if let Some(path) = &folder.location.local_path {
        create_folder(path).map_err(|error| folder.location.io_error("create", error))?;
    }
    let committer = Box::new(LowestProtocolCommitter);
    let schema = Arc::new(delta_schema(table.schema.fields())?);
    let mut builder =
        create_table_transaction(&folder.url, schema, ENGINE_INFO, false).with_table_properties(properties);
    if !table.partitioned_by.is_empty() {
        builder = builder.with_data_layout(DataLayout::partitioned(&table.partitioned_by));
    }
    let result =
        builder.build(folder.engine(), committer).and_then(|transaction| transaction.commit(folder.engine()));
    let error = match result.map_err(without_backtrace) {
        Ok(CommitResult::Committed(_)) => {
            tracing::info!("created {folder}");
            return Ok(());
        }
        Ok(CommitResult::Conflicted(_)) | Err(KernelError::TableAlreadyExistsAtPath(_)) => return Ok(()),
        Ok(CommitResult::Retryable(retryable)) => retryable.error,
        Err(error) => error,
    };
    // The commit may have landed and lost its answer.
    if matches!(folder.try_load_latest(), Ok(Some(_))) {
        return Ok(());
    }
    let error = folder.error("create", &kernel_reason(error));
    if error.message().contains("column mapping") {
        return Err(error.help("rename the column with AS, or set 'delta.columnMapping.mode' = 'name'"));
    }
    Err(error)
}

/// Creates a table with the lowest protocol versions that its features allow. The kernel would give it the latest
/// versions, which lock older engines out.
struct LowestProtocolCommitter;

impl Committer for LowestProtocolCommitter {
    fn commit(
        &self,
        engine: &dyn Engine,
        actions: KernelResultIterator<'_, FilteredEngineData>,
        metadata: CommitMetadata,
    ) -> KernelResult<CommitResponse> {
        let Some(protocol) = lowered_protocol(metadata.effective_protocol()?) else {
            return FileSystemCommitter::new().commit(engine, actions, metadata);
        };
        let actions = actions.map(move |action| with_protocol(action?, &protocol));
        FileSystemCommitter::new().commit(engine, Box::new(actions), metadata)
    }

    fn is_catalog_committer(&self) -> bool {
        false
    }

    fn publish(&self, engine: &dyn Engine, metadata: PublishMetadata) -> KernelResult<()> {
        FileSystemCommitter::new().publish(engine, metadata)
    }
}

/// `protocol` with reader version 1, which every engine knows. `None` if it has a feature that readers must know.
fn lowered_protocol(protocol: &Protocol) -> Option<Value> {
    if !protocol.reader_features().unwrap_or_default().is_empty() {
        return None;
    }
    Some(match protocol.writer_features().unwrap_or_default() {
        [] => json!({"minReaderVersion": 1, "minWriterVersion": 2}),
        features => json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": features}),
    })
}

/// Replaces `action` if it is the protocol.
fn with_protocol(action: FilteredEngineData, protocol: &Value) -> KernelResult<FilteredEngineData> {
    let mut data: Box<dyn EngineData> = action.apply_selection_vector()?;
    if let Some(rows) = data.as_ref().any_ref().downcast_ref::<ArrowEngineData>()
        && rows.record_batch().column_by_name("protocol").is_some_and(|column| column.null_count() == 0)
    {
        data = to_engine_data(&[json!({"protocol": protocol})], rows.record_batch().schema())?;
    }
    Ok(FilteredEngineData::with_all_rows_selected(data))
}
