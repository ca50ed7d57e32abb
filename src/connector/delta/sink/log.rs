//! The log of a Delta table as a sink sees it: it takes conditional commits, and is checkpointed as it grows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use delta_kernel::committer::FileSystemCommitter;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::table_features::TableFeature;
use delta_kernel::transaction::{CommitResult, Transaction, UpdateTableOperation};
use delta_kernel::{FilteredEngineData, KernelError, Snapshot, SnapshotRef};

use super::add_actions::{ENGINE_INFO, PartitionTexts, add_actions};
use super::features::{check_partition_type, writable_snapshot};
use crate::connector::InsertMode;
use crate::connector::delta::folder::{DeltaFolder, kernel_reason, table_id, without_backtrace};
use crate::connector::delta::partition_values::{
    DeltaPartitionColumn, is_partitioned_alike, partition_columns, partition_text,
};
use crate::connector::delta::schema::FieldUse;
use crate::connector::lakehouse::write::{
    CommitOutcome, LayoutColumn, LayoutPartitionField, NewDataFile, PartitionTransform, TableCommit,
    TableLayout, TableLog,
};
use crate::format::parse_column;
use crate::store::redact_urls;
use crate::{Error, Result};

/// The number of commits between two checkpoints of the log, unless the table sets `delta.checkpointInterval`.
const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;

/// The log of a Delta table, as of the last time that it was loaded or committed to.
pub struct DeltaWriteLog {
    folder: DeltaFolder,
    mode: InsertMode,
    snapshot: SnapshotRef,
    /// The version for which the data files are written.
    opened_at: SnapshotRef,
    /// The writer and the number of the commit that made `snapshot`, if it was made here.
    own_commit: Option<(String, u64)>,
}

/// Why a commit did not succeed.
enum CommitError {
    /// The store failed, perhaps after it had taken the commit.
    Store(Error),
    /// The commit does not fit the table.
    Refused(Error),
}

impl From<KernelError> for CommitError {
    fn from(error: KernelError) -> Self {
        let error = without_backtrace(error);
        let is_from_store = matches!(
            error,
            KernelError::ObjectStore(_)
                | KernelError::IOError(_)
                | KernelError::FileNotFound(_)
                | KernelError::Parquet(_)
                | KernelError::JoinFailure(_)
        );
        let error = Error::failed(redact_urls(&kernel_reason(error)));
        if is_from_store { Self::Store(error) } else { Self::Refused(error) }
    }
}

impl From<Error> for CommitError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl DeltaWriteLog {
    /// Fails if the sink cannot write the table as `snapshot` has it.
    pub fn new(folder: DeltaFolder, snapshot: SnapshotRef, mode: InsertMode) -> Result<Self> {
        writable_snapshot(&folder, &snapshot, mode)?;
        Ok(Self { folder, mode, opened_at: snapshot.clone(), snapshot, own_commit: None })
    }

    /// Whether the loaded version is still the latest. This takes two requests, however long the log is.
    fn is_up_to_date(&self) -> Result<bool> {
        let version = self.snapshot.version();
        if self.folder.commit_file(version + 1)?.size()?.is_some() {
            return Ok(false);
        }
        // A log is cleaned from its start. So while the loaded commit is there, no later one has been removed.
        self.is_loaded_commit_in_log()
    }

    fn is_loaded_commit_in_log(&self) -> Result<bool> {
        let Some(loaded) = &self.snapshot.log_segment().listed.latest_commit_file else { return Ok(false) };
        Ok(self.folder.commit_file(self.snapshot.version())?.size()? == Some(loaded.location.size))
    }

    /// Fails if the files, which were written for `opened_at`, do not fit the loaded version. Nullable columns may have
    /// been added, and columns that are mapped may have been renamed.
    fn check_files_still_fit(&self) -> Result<()> {
        let new = layout(&self.folder, &self.snapshot)?;
        let stored = |snapshot: &Snapshot| -> Result<Vec<_>> {
            let usage = FieldUse::Store(snapshot.table_configuration().column_mapping_mode());
            snapshot.schema().fields().map(|field| usage.field(field)).collect()
        };
        let old_fields = stored(&self.opened_at)?;
        let new_fields = stored(&self.snapshot)?;
        let mut added = new.columns.iter().zip(&new_fields).filter(|(_, field)| !old_fields.contains(field));
        let change = if table_id(&self.opened_at) != new.table_id {
            "it was dropped and created again"
        } else if !is_partitioned_alike(&self.opened_at, &self.snapshot) {
            "its partitioning was changed"
        } else if !old_fields.iter().all(|field| new_fields.contains(field))
            || added.any(|(column, field)| column.has_default || !field.is_nullable())
        {
            "its columns were changed"
        } else {
            return Ok(());
        };
        Err(Error::failed(format!("{change} while the job ran")).help("run the job again"))
    }

    fn commit(&mut self, commit: &TableCommit) -> Result<CommitOutcome, CommitError> {
        if self.snapshot.table_configuration().metadata() != self.opened_at.table_configuration().metadata() {
            self.check_files_still_fit()?;
        }
        let snapshot = writable_snapshot(&self.folder, &self.snapshot, self.mode)?;
        let transaction = self.transaction(&snapshot, commit)?;
        let committed = match transaction.commit(self.folder.engine())? {
            CommitResult::Committed(committed) => committed,
            CommitResult::Conflicted(_) => return Ok(CommitOutcome::Conflict),
            CommitResult::Retryable(retryable) => return Err(retryable.error.into()),
        };
        if let Some(snapshot) = committed.post_commit_snapshot() {
            self.snapshot = snapshot.clone();
            self.own_commit = Some((commit.writer_id.to_owned(), commit.number));
            self.checkpoint_if_due(committed.post_commit_stats().commits_since_checkpoint);
        }
        Ok(CommitOutcome::Committed)
    }

    fn transaction(&self, snapshot: &SnapshotRef, commit: &TableCommit) -> Result<Transaction, CommitError> {
        let is_overwrite = commit.mode == InsertMode::Overwrite;
        let mut builder = snapshot
            .clone()
            .update_table(UpdateTableOperation::Write, ENGINE_INFO, true)
            .with_transaction_id(commit.writer_id, commit.number.cast_signed())
            .with_operation_parameters([("mode", Some(if is_overwrite { "Overwrite" } else { "Append" }))]);
        if !is_overwrite && !commit.files.is_empty() {
            builder = builder.with_blind_append();
        }
        let mut transaction = builder.build(self.folder.engine(), Box::new(FileSystemCommitter::new()))?;
        // The shared sink refuses a column with a default unless the job fills it, and no row is ever copied.
        transaction.ack_column_defaults();
        transaction.ack_row_tracking_preservation();

        let columns = partition_columns(snapshot);
        let partitions: Vec<_> =
            commit.files.iter().map(|file| partition_of(file, &columns)).collect::<Result<_>>()?;
        if !commit.files.is_empty() {
            let actions = add_actions(&transaction, &columns, commit.files, &partitions)?;
            transaction.add_files(actions);
        }
        if is_overwrite {
            for files in self.replaced_files(snapshot, &columns, partitions.into_iter().collect())? {
                transaction.remove_files(files);
            }
        }
        Ok(transaction)
    }

    /// The files that an overwrite removes: those of the `written` partitions, or all if the table has no partitions.
    fn replaced_files(
        &self,
        snapshot: &SnapshotRef,
        columns: &[DeltaPartitionColumn],
        written: HashSet<PartitionTexts>,
    ) -> Result<Vec<FilteredEngineData>, CommitError> {
        let is_replaced = |file: &ScanFile| -> Result<bool> {
            let texts = columns.iter().map(|column| partition_text(&column.parse(&file.partition_values)?.1));
            Ok(columns.is_empty() || written.contains(&texts.collect::<Result<PartitionTexts>>()?))
        };
        let scan = snapshot.clone().scan_builder().without_row_transforms().build()?;
        let mut replaced = Vec::new();
        for batch in scan.scan_metadata(self.folder.engine())? {
            let batch = batch?;
            let files = batch.visit_scan_files(Vec::new(), Vec::push)?;
            // The selected rows are `files`, in order. A short selection leaves the rows after it selected.
            let (rows, mut selection) = batch.scan_files.into_parts();
            selection.resize(rows.len(), true);
            for (is_selected, file) in selection.iter_mut().filter(|is_selected| **is_selected).zip(&files) {
                *is_selected = is_replaced(file)?;
            }
            if selection.contains(&true) {
                replaced.push(FilteredEngineData::try_new(rows, selection)?);
            }
        }
        Ok(replaced)
    }

    /// A checkpoint only spares readers the replay of old commits, so after a failure the next commit tries again.
    fn checkpoint_if_due(&mut self, commits_since_checkpoint: u64) {
        let interval = self.snapshot.table_properties().checkpoint_interval;
        if commits_since_checkpoint < interval.map_or(DEFAULT_CHECKPOINT_INTERVAL, u64::from) {
            return;
        }
        match self.snapshot.checkpoint(self.folder.engine(), None) {
            Ok((_, snapshot)) => self.snapshot = snapshot,
            Err(error) => {
                tracing::warn!("{}", self.folder.error("checkpoint the log of", &kernel_reason(error)))
            }
        }
    }
}

impl TableLog for DeltaWriteLog {
    fn layout(&self) -> Result<TableLayout> {
        layout(&self.folder, &self.snapshot)
            .map_err(|error| error.with_prefix(format!("cannot write to {}", self.folder)))
    }

    fn refresh(&mut self) -> Result<()> {
        if self.is_up_to_date()? {
            return Ok(());
        }
        self.snapshot = if self.is_loaded_commit_in_log()? {
            let updated = Snapshot::builder_from(self.snapshot.clone()).build(self.folder.engine());
            updated.map_err(|error| self.folder.read_error(error))?
        } else {
            self.folder.load_latest()?
        };
        self.own_commit = None;
        Ok(())
    }

    fn last_commit_number(&self, writer_id: &str) -> Result<Option<u64>> {
        if let Some((own_id, number)) = &self.own_commit
            && own_id == writer_id
        {
            return Ok(Some(*number));
        }
        let number = self.snapshot.get_app_id_version(writer_id, self.folder.engine());
        Ok(number.map_err(|error| self.folder.read_error(error))?.map(i64::cast_unsigned))
    }

    fn try_commit(&mut self, commit: &TableCommit) -> Result<CommitOutcome> {
        match self.commit(commit) {
            Ok(outcome) => Ok(outcome),
            Err(CommitError::Store(error)) => Ok(CommitOutcome::Unknown(error)),
            Err(CommitError::Refused(error)) => Err(error),
        }
    }
}

/// The partition values of a new file, respelled for the log.
fn partition_of(file: &NewDataFile, columns: &[DeltaPartitionColumn]) -> Result<PartitionTexts> {
    if file.partition_values.len() != columns.len() {
        return Err(Error::failed("its partitioning was changed since the checkpoint"));
    }
    let respell = |(text, column): (&Option<String>, &DeltaPartitionColumn)| {
        let data_type = FieldUse::Write.data_type(&column.field.data_type)?;
        partition_text(&parse_column([text.as_deref()], &data_type, "UTC")?)
    };
    file.partition_values.iter().zip(columns).map(respell).collect()
}

fn layout(folder: &DeltaFolder, snapshot: &Snapshot) -> Result<TableLayout> {
    let configuration = snapshot.table_configuration();
    let schema = snapshot.schema();
    let stores_partition_columns =
        configuration.is_feature_enabled(&TableFeature::MaterializePartitionColumns);
    let mut columns = Vec::new();
    for field in schema.fields() {
        let is_stored =
            stores_partition_columns || !configuration.logical_partition_columns().contains(field.name());
        let stored_field = FieldUse::Store(configuration.column_mapping_mode()).field(field)?;
        columns.push(LayoutColumn {
            field: FieldUse::Write.field(field)?.into(),
            stored_field: is_stored.then(|| stored_field.into()),
            has_default: field.metadata.contains_key("CURRENT_DEFAULT"),
        });
    }
    let mut partition_fields = Vec::new();
    for DeltaPartitionColumn { field, physical_name } in partition_columns(snapshot) {
        check_partition_type(&field)?;
        let column =
            schema.index_of(field.name()).ok_or_else(|| Error::internal("a partition column is missing"))?;
        let transform = Some(reject_empty_strings(field.name));
        partition_fields.push(LayoutPartitionField { name: physical_name, column, transform });
    }
    Ok(TableLayout {
        table_id: table_id(snapshot).to_owned(),
        data_folder: folder.location.clone(),
        columns,
        partition_fields,
        partition_spec_id: 0,
    })
}

/// Passes the values of a partition column on, but fails on an empty string, which Delta's protocol defines as a null.
fn reject_empty_strings(column: String) -> PartitionTransform {
    Arc::new(move |values: &ArrayRef| {
        if values.as_string_view_opt().is_some_and(|strings| strings.iter().any(|text| text == Some(""))) {
            let message =
                format!("the partition column {column} has an empty string, which Delta Lake cannot store");
            let help = format!(
                "write NULLIF({column}, '') or another value in the outermost SELECT; a job with checkpoints then \
                 resumes where it was, and loses no row"
            );
            return Err(Error::failed(message).help(help));
        }
        Ok(values.clone())
    })
}
