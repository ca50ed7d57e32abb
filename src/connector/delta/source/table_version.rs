//! One version of a Delta table, checked against the columns that a source declares.

use std::sync::Arc;

use arrow::datatypes::Fields;
use delta_kernel::scan::state::DvInfo;
use delta_kernel::table_features::Operation;
use delta_kernel::{Snapshot, SnapshotRef};

use crate::Result;
use crate::connector::TableSpec;
use crate::connector::delta::folder::{DeltaFolder, kernel_reason};
use crate::connector::delta::options::RemovalPolicy;
use crate::connector::delta::partition_values::{
    DeltaPartitionColumn, LoggedPartitionValues, partition_columns,
};
use crate::connector::delta::schema::{FieldUse, stored_fields};
use crate::connector::lakehouse::read::{
    FileChange, LoggedFile, RowSubset, StoredField, check_declared_columns,
};

/// The version of a table by whose schema the source reads data files, also those of other versions.
pub struct ReadableVersion {
    pub folder: DeltaFolder,
    pub snapshot: SnapshotRef,
    /// The table's columns in the engine's types.
    pub fields: Fields,
    pub stored_fields: Vec<StoredField>,
    pub partition_columns: Vec<DeltaPartitionColumn>,
}

/// A data file as an action of the log describes it.
pub struct FileAction {
    /// URL-encoded, and usually relative to the table's folder.
    pub path: String,
    pub size: u64,
    pub partition_values: LoggedPartitionValues,
    pub deletion_vector: DvInfo,
}

impl ReadableVersion {
    /// Fails if the version has a feature that cannot be read, or lacks a declared column.
    pub fn new(
        folder: &DeltaFolder,
        snapshot: SnapshotRef,
        table: &TableSpec,
        removals: RemovalPolicy,
    ) -> Result<Self> {
        let action = format!("read version {} of", snapshot.version());
        let supported = snapshot.table_configuration().ensure_operation_supported(Operation::Scan);
        supported.map_err(|error| folder.error(&action, &kernel_reason(error)))?;
        if removals == RemovalPolicy::ReadChangeFeed
            && snapshot.table_properties().enable_change_data_feed != Some(true)
        {
            return Err(folder
                .error(&action, "'readChangeFeed' needs a change feed, which it does not record")
                .help("set the table's property delta.enableChangeDataFeed to true"));
        }
        let checked_fields = readable_fields(&snapshot, table).and_then(|fields| {
            check_declared_columns(table, &fields)?;
            Ok(fields)
        });
        Ok(Self {
            folder: folder.clone(),
            fields: checked_fields.map_err(|error| error.with_prefix(format!("cannot {action} {folder}")))?,
            stored_fields: stored_fields(&snapshot),
            partition_columns: partition_columns(&snapshot),
            snapshot,
        })
    }

    /// The file of `action`, without the rows of its deletion vector.
    pub fn logged_file(&self, action: &FileAction, change: FileChange) -> Result<LoggedFile> {
        let constants = self.partition_columns.iter().map(|column| column.parse(&action.partition_values));
        let constants = constants.collect::<Result<_>>();
        let mut rows = RowSubset::All;
        if action.deletion_vector.has_vector() {
            let folder = self.folder.clone();
            let deletion_vector = action.deletion_vector.clone();
            rows = RowSubset::Except(Arc::new(move || deleted_rows(&folder, &deletion_vector)));
        }
        // A commit may list a file twice, for its retractions and for its additions.
        let sign =
            if matches!(change, FileChange::Deletes | FileChange::RecordedRetractions) { "-" } else { "+" };
        Ok(LoggedFile {
            key: format!("{sign}{}", action.path),
            url: self.folder.data_file_url(&action.path)?,
            size: action.size,
            constants: constants
                .map_err(|error| error.with_prefix(format!("cannot read {}", self.folder)))?,
            defaults: Vec::new(),
            rows,
            change,
        })
    }
}

/// The positions in a deletion vector, in ascending order.
pub fn deleted_rows(folder: &DeltaFolder, deletion_vector: &DvInfo) -> Result<Vec<u64>> {
    let positions = deletion_vector.get_row_indexes(folder.engine(), &folder.url);
    Ok(positions
        .map_err(|error| folder.error("read a deletion vector of", &kernel_reason(error)))?
        .unwrap_or_default())
}

/// The table's columns in the engine's types. A column of a type that the engine lacks is left out if `table` declares
/// only other columns, and is an error otherwise.
pub fn readable_fields(snapshot: &Snapshot, table: &TableSpec) -> Result<Fields> {
    let declared = table.schema.fields();
    let mut fields = Vec::new();
    for field in snapshot.schema().fields() {
        let is_declared = declared.iter().any(|other| other.name().eq_ignore_ascii_case(field.name()));
        match (FieldUse::Read { zone: &table.zone }).field(field) {
            Ok(field) => fields.push(field),
            Err(error) if declared.is_empty() || is_declared => {
                return Err(error.help("declare the table with its other columns"));
            }
            Err(_) => {}
        }
    }
    Ok(fields.into())
}
