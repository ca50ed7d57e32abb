//! Commits the sink's data files to an Iceberg table as one snapshot, and finds the sink's earlier commits.

use std::collections::HashMap;

use iceberg::spec::{MAIN_BRANCH, Operation, Snapshot, SnapshotReference, Summary};
use iceberg::{TableRequirement, TableUpdate};
use object_store::ObjectStoreExt;

use super::layout::{data_location, table_layout};
use super::manifests::{COMMIT_NUMBER_PREFIX, NewManifestList, SnapshotFiles};
use crate::connector::iceberg::table::IcebergTable;
use crate::connector::lakehouse::write::{CommitOutcome, TableCommit, TableLayout, TableLog};
use crate::store::{Location, spawn_io};
use crate::{Error, Result};

/// The counts of a snapshot's summary that cover the whole table, each with the count of what a snapshot adds to it.
const TOTALS: [(&str, &str); 6] = [
    ("total-data-files", "added-data-files"),
    ("total-records", "added-records"),
    ("total-files-size", "added-files-size"),
    ("total-delete-files", "added-delete-files"),
    ("total-position-deletes", "added-position-deletes"),
    ("total-equality-deletes", "added-equality-deletes"),
];

fn commit_number_key(writer_id: &str) -> String {
    format!("{COMMIT_NUMBER_PREFIX}{writer_id}")
}

/// An Iceberg table that a sink appends to.
pub struct IcebergSinkLog {
    table: IcebergTable,
    /// The folder of the sink's data files. It stays as it was when the table was opened.
    data_folder: String,
}

impl IcebergSinkLog {
    pub fn new(table: IcebergTable) -> Self {
        Self { data_folder: data_location(&table), table }
    }

    fn summary(&self, commit: &TableCommit) -> Summary {
        let mut counts = HashMap::from([
            ("added-data-files", commit.files.len() as u64),
            ("added-records", commit.files.iter().map(|file| file.statistics.row_count).sum()),
            ("added-files-size", commit.files.iter().map(|file| file.size).sum()),
        ]);
        let parent = self.table.metadata.current_snapshot();
        for (total, added) in TOTALS {
            let total_before: Option<u64> = match parent {
                Some(parent) => {
                    parent.summary().additional_properties.get(total).and_then(|count| count.parse().ok())
                }
                None => Some(0),
            };
            if let Some(total_before) = total_before {
                counts.insert(total, total_before + counts.get(added).unwrap_or(&0));
            }
        }
        let mut properties: HashMap<String, String> =
            counts.into_iter().map(|(key, count)| (key.to_owned(), count.to_string())).collect();
        properties.insert(commit_number_key(commit.writer_id), commit.number.to_string());
        Summary { operation: Operation::Append, additional_properties: properties }
    }

    fn new_snapshot(&self, id: i64, list: NewManifestList, commit: &TableCommit) -> Snapshot {
        let metadata = &self.table.metadata;
        // Time travel needs snapshots in the order of their times, whatever the clocks of their writers say.
        let timestamp = chrono::Utc::now().timestamp_millis().max(metadata.last_updated_ms());
        let builder = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(metadata.current_snapshot().map(|parent| parent.snapshot_id()))
            .with_sequence_number(metadata.next_sequence_number())
            .with_timestamp_ms(timestamp)
            .with_manifest_list(list.location)
            .with_summary(self.summary(commit))
            .with_schema_id(metadata.current_schema_id());
        match list.next_row_id {
            Some(end) => builder.with_row_range(metadata.next_row_id(), end - metadata.next_row_id()).build(),
            None => builder.build(),
        }
    }

    /// Asks the catalog to make `snapshot` the current one, if its parent still is.
    fn commit_snapshot(&self, snapshot: Snapshot, commit: &TableCommit) -> Result<CommitOutcome> {
        let metadata = &self.table.metadata;
        let requirements = [
            TableRequirement::UuidMatch { uuid: metadata.uuid() },
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: metadata.current_schema_id() },
            TableRequirement::RefSnapshotIdMatch {
                r#ref: MAIN_BRANCH.into(),
                snapshot_id: snapshot.parent_snapshot_id(),
            },
        ];
        let reference = SnapshotReference::new(snapshot.snapshot_id(), self.table.main_retention.clone());
        let mut updates = vec![
            TableUpdate::AddSnapshot { snapshot },
            TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference },
        ];
        if commit.is_resumable {
            // Unlike the summary, a property outlives the expiry of the snapshot.
            let number = (commit_number_key(commit.writer_id), commit.number.to_string());
            updates.push(TableUpdate::SetProperties { updates: HashMap::from([number]) });
        }
        self.table.entry.commit(&requirements, &updates)
    }

    /// Removes the metadata `files` of a snapshot that the catalog refused. A gateway may have repeated a request that
    /// succeeded, so the table is checked first. A file that stays only takes space.
    fn discard_unless_committed(&mut self, snapshot_id: i64, files: Vec<Location>) {
        if self.table.refresh().is_err() || self.table.metadata.snapshot_by_id(snapshot_id).is_some() {
            return;
        }
        for file in files {
            let _ = spawn_io(async move { Ok(file.store.delete(&file.path).await) }).wait();
        }
    }
}

impl TableLog for IcebergSinkLog {
    fn layout(&self) -> Result<TableLayout> {
        table_layout(&self.table)
            .map_err(|error| error.with_prefix(format!("cannot write to {}", self.table.describe())))
    }

    fn refresh(&mut self) -> Result<()> {
        self.table.refresh()
    }

    fn last_commit_number(&self, writer_id: &str) -> Result<Option<u64>> {
        let key = commit_number_key(writer_id);
        let metadata = &self.table.metadata;
        let summaries = metadata.snapshots().map(|snapshot| &snapshot.summary().additional_properties);
        let mut latest: Option<u64> = None;
        for text in summaries.chain([metadata.properties()]).filter_map(|properties| properties.get(&key)) {
            let number =
                text.parse().map_err(|_| Error::failed(format!("the table's '{key}' is not a number")))?;
            latest = latest.max(Some(number));
        }
        Ok(latest)
    }

    fn try_commit(&mut self, commit: &TableCommit) -> Result<CommitOutcome> {
        let snapshot_id = rand::random_range(1..i64::MAX);
        let mut files = SnapshotFiles::new(&self.table, snapshot_id);
        let outcome = files
            .write(commit.files, &self.data_folder)
            .and_then(|list| self.commit_snapshot(self.new_snapshot(snapshot_id, list, commit), commit));
        if matches!(outcome, Err(_) | Ok(CommitOutcome::Conflict)) {
            let uploaded = files.uploaded;
            self.discard_unless_committed(snapshot_id, uploaded);
        }
        outcome
    }
}
