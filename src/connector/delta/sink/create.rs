//! Creates a Delta table from the declared columns of a sink.

use std::sync::Arc;

use arrow::datatypes::DataType;
use delta_kernel::committer::{
    CommitMetadata, CommitResponse, Committer, FileSystemCommitter, PublishMetadata,
};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::transaction::CommitResult;
use delta_kernel::transaction::create_table::create_table as create_table_transaction;
use delta_kernel::transaction::data_layout::DataLayout;
use delta_kernel::{Engine, EngineData, FilteredEngineData, KernelError, KernelResult, KernelResultIterator};
use serde_json::json;

use super::add_actions::{ENGINE_INFO, to_engine_data};
use super::features::check_partition_type;
use crate::Result;
use crate::connector::TableSpec;
use crate::connector::delta::folder::{DeltaFolder, kernel_reason, without_backtrace};
use crate::connector::delta::options::table_properties;
use crate::connector::delta::schema::delta_schema;
use crate::store::create_folder;

/// Fails if no Delta table can have the declared columns. Touches no file and no server.
pub fn check_new_table(table: &TableSpec) -> Result<()> {
    let schema = delta_schema(table.schema.fields())?;
    for field in table.partitioned_by.iter().filter_map(|name| schema.field(name)) {
        check_partition_type(field)?;
    }
    Ok(())
}

/// Commits version 0 of the table, unless another writer does so first.
pub fn create_table(folder: &DeltaFolder, table: &TableSpec) -> Result<()> {
    if let Some(path) = &folder.location.local_path {
        create_folder(path).map_err(|error| folder.location.io_error("create", error))?;
    }
    let properties = table_properties(&table.options);
    let is_local_time = |data_type: &DataType| matches!(data_type, DataType::Timestamp(_, None));
    let has_local_time = table.schema.flattened_fields().iter().any(|field| is_local_time(field.data_type()));
    let committer: Box<dyn Committer> = if properties.is_empty() && !has_local_time {
        Box::new(BasicProtocolCommitter)
    } else {
        Box::new(FileSystemCommitter::new())
    };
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

/// Creates a table that needs no table feature with reader version 1 and writer version 2, which every engine knows.
/// The kernel would give it the latest versions, which lock older engines out.
struct BasicProtocolCommitter;

impl Committer for BasicProtocolCommitter {
    fn commit(
        &self,
        engine: &dyn Engine,
        actions: KernelResultIterator<'_, FilteredEngineData>,
        metadata: CommitMetadata,
    ) -> KernelResult<CommitResponse> {
        let actions = actions.map(|action| with_basic_protocol(action?));
        FileSystemCommitter::new().commit(engine, Box::new(actions), metadata)
    }

    fn is_catalog_committer(&self) -> bool {
        false
    }

    fn publish(&self, engine: &dyn Engine, metadata: PublishMetadata) -> KernelResult<()> {
        FileSystemCommitter::new().publish(engine, metadata)
    }
}

/// Replaces `action` if it is the protocol.
fn with_basic_protocol(action: FilteredEngineData) -> KernelResult<FilteredEngineData> {
    let mut data: Box<dyn EngineData> = action.apply_selection_vector()?;
    if let Some(rows) = data.as_ref().any_ref().downcast_ref::<ArrowEngineData>()
        && rows.record_batch().column_by_name("protocol").is_some()
    {
        let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}});
        data = to_engine_data(&[protocol], rows.record_batch().schema())?;
    }
    Ok(FilteredEngineData::with_all_rows_selected(data))
}
