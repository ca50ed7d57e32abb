//! Finds snapshots in the history of a table: for time travel, and those that follow the last one that was read.

use iceberg::spec::{FormatVersion, SchemaRef, SnapshotRef};

use crate::connector::iceberg::options::IcebergScanMode;
use crate::connector::iceberg::table::{IcebergTable, library_error};
use crate::{Error, Result};

pub fn snapshot_by_id(table: &IcebergTable, id: i64) -> Result<&SnapshotRef> {
    table.metadata.snapshot_by_id(id).ok_or_else(|| {
        Error::failed(format!("{} has no snapshot {id}, which may have expired", table.describe()))
            .help("read a later snapshot, with a new checkpoint")
    })
}

/// The snapshot that a job without a checkpoint reads first. `None` if the table has never had one.
pub fn first_snapshot(table: &IcebergTable, mode: IcebergScanMode) -> Result<Option<&SnapshotRef>> {
    match mode {
        IcebergScanMode::Current | IcebergScanMode::Streaming(_) => Ok(table.metadata.current_snapshot()),
        IcebergScanMode::Snapshot(id) => snapshot_by_id(table, id).map(Some),
        IcebergScanMode::AsOf(millis) => snapshot_as_of(table, millis).map(Some),
    }
}

/// The snapshot that was the current one at `millis`.
fn snapshot_as_of(table: &IcebergTable, millis: i64) -> Result<&SnapshotRef> {
    let history = table.metadata.history();
    let expired = || {
        let message =
            format!("{} has no snapshot as of {millis}, or that snapshot has expired", table.describe());
        Error::failed(message).help("'as-of-timestamp' is in milliseconds since 1970")
    };
    let index = history.iter().rposition(|entry| entry.timestamp_ms <= millis).ok_or_else(expired)?;
    // Some writers remove an expired snapshot from the middle of the log. It may have been the current one at `millis`.
    let successor = history.get(index + 1).and_then(|entry| table.metadata.snapshot_by_id(entry.snapshot_id));
    let parent_of_successor = successor.and_then(|snapshot| snapshot.parent_snapshot_id());
    if parent_of_successor.is_some_and(|id| table.metadata.snapshot_by_id(id).is_none()) {
        return Err(expired());
    }
    table.metadata.snapshot_by_id(history[index].snapshot_id).ok_or_else(expired)
}

/// The schema whose names the declared columns have: that of the snapshot for time travel, and else the current one.
pub fn scanned_schema(table: &IcebergTable, mode: IcebergScanMode) -> Result<SchemaRef> {
    match first_snapshot(table, mode)? {
        Some(snapshot) if mode.is_time_travel() => snapshot.schema(&table.metadata).map_err(library_error),
        _ => Ok(table.metadata.current_schema().clone()),
    }
}

/// The snapshots of the main branch after `last_read`, newest first. If no snapshot was read yet, the table had none
/// when its sequence number was `sequence_number`.
pub fn snapshots_after(
    table: &IcebergTable,
    last_read: Option<i64>,
    sequence_number: i64,
) -> Result<Vec<SnapshotRef>> {
    let metadata = &table.metadata;
    let broken_history = || {
        let position = last_read.map_or("its creation".to_owned(), |id| format!("snapshot {id}"));
        let message = format!(
            "cannot follow {} from {position}: the snapshots after it have expired, or the table was rolled back",
            table.describe()
        );
        Error::failed(message)
            .help("start with a new checkpoint, and let the table keep its snapshots for longer")
    };
    let mut snapshots: Vec<SnapshotRef> = Vec::new();
    let mut id = metadata.current_snapshot().map(|snapshot| snapshot.snapshot_id());
    while id != last_read {
        let snapshot = id.and_then(|id| metadata.snapshot_by_id(id)).ok_or_else(broken_history)?;
        // Damaged metadata could make a snapshot its own ancestor.
        if snapshots.len() == metadata.snapshots().len() {
            return Err(broken_history());
        }
        id = snapshot.parent_snapshot_id();
        snapshots.push(snapshot.clone());
    }
    // A snapshot can lose its parent's id when that expires, and then looks like the first.
    let has_gap = snapshots.last().is_some_and(|oldest| oldest.sequence_number() > sequence_number + 1);
    if last_read.is_none() && has_gap && metadata.format_version() != FormatVersion::V1 {
        return Err(broken_history());
    }
    Ok(snapshots)
}
