//! Lists the files of a snapshot, or those that one snapshot adds, from the table's manifests.

use std::collections::HashMap;

use iceberg::spec::{
    DataFile, DataFileFormat, ManifestContentType, ManifestFile, ManifestStatus, NestedFieldRef, Operation,
    PartitionSpecRef, Snapshot,
};

use super::pruning::FilePruner;
use crate::connector::file_writer::map_on_io_threads;
use crate::connector::iceberg::table::IcebergTable;
use crate::connector::lakehouse::read::FilePredicate;
use crate::store::redact_urls;
use crate::{Error, Result};

/// The counts in a snapshot's summary that show that it deletes rows.
const DELETION_COUNTS: [&str; 3] = ["deleted-data-files", "deleted-records", "added-delete-files"];

/// A data file or a delete file of a snapshot.
pub struct PlannedFile {
    pub file: DataFile,
    pub spec: PartitionSpecRef,
    /// Orders the file's rows among the table's changes. It is 0 in a table of format version 1.
    pub sequence_number: i64,
}

/// Finds the files that a scan must read.
pub struct FilePlanner<'a> {
    table: &'a IcebergTable,
    pruners_by_spec: HashMap<i32, FilePruner>,
}

impl<'a> FilePlanner<'a> {
    pub fn new(table: &'a IcebergTable, predicates: &[FilePredicate], columns: &[NestedFieldRef]) -> Self {
        let specs = table.metadata.partition_specs_iter();
        let pruners = specs.map(|spec| (spec.spec_id(), FilePruner::new(predicates, columns, spec)));
        Self { table, pruners_by_spec: pruners.collect() }
    }

    /// The data files and the delete files of `snapshot`, oldest first.
    pub fn live_files(&self, snapshot: &Snapshot) -> Result<Vec<PlannedFile>> {
        let manifests = self.table.read_manifest_list(snapshot)?;
        self.files_in(&manifests, |status, _| status != ManifestStatus::Deleted)
    }

    /// The data files with the rows that `snapshot` adds. Fails if it deletes any row.
    pub fn appended_files(&self, snapshot: &Snapshot) -> Result<Vec<PlannedFile>> {
        let operation = &snapshot.summary().operation;
        // A compaction changes files, and no row.
        if *operation == Operation::Replace {
            return Ok(Vec::new());
        }
        let id = snapshot.snapshot_id();
        let mut manifests = self.table.read_manifest_list(snapshot)?;
        manifests.retain(|manifest| manifest.added_snapshot_id == id);
        if *operation != Operation::Append && self.deletes_rows(snapshot, &manifests)? {
            let message = format!(
                "snapshot {id} of {} deletes or overwrites rows, and a stream of the table can only append",
                self.table.describe()
            );
            return Err(
                Error::failed(message).help("start with a new checkpoint, to read the table as it is now")
            );
        }
        manifests
            .retain(|manifest| manifest.content == ManifestContentType::Data && manifest.has_added_files());
        self.files_in(&manifests, |status, snapshot_id| {
            status == ManifestStatus::Added && snapshot_id == Some(id)
        })
    }

    /// Whether a snapshot that is no plain append removes rows. `manifests` are those that it has written.
    fn deletes_rows(&self, snapshot: &Snapshot, manifests: &[ManifestFile]) -> Result<bool> {
        let summary = snapshot.summary();
        let is_positive =
            |key: &&str| summary.additional_properties.get(*key).is_some_and(|count| count != "0");
        // A `DELETE` that matches no row makes a snapshot too, which only its counts tell from any other.
        let has_counts = summary.additional_properties.contains_key("total-records");
        let is_uncounted_deletion = summary.operation == Operation::Delete && !has_counts;
        if is_uncounted_deletion || DELETION_COUNTS.iter().any(is_positive) {
            return Ok(true);
        }
        for manifest in manifests {
            let deleting_status = match manifest.content {
                ManifestContentType::Data => ManifestStatus::Deleted,
                ManifestContentType::Deletes => ManifestStatus::Added,
            };
            let entries = self.table.read_manifest(manifest)?;
            if entries.iter().any(|entry| entry.status == deleting_status) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The files of those entries whose status and snapshot id `is_wanted` accepts, and that are not pruned.
    fn files_in(
        &self,
        manifests: &[ManifestFile],
        is_wanted: impl Fn(ManifestStatus, Option<i64>) -> bool + Sync,
    ) -> Result<Vec<PlannedFile>> {
        let read = |manifest: &ManifestFile| {
            let spec_id = manifest.partition_spec_id;
            let spec = self.table.metadata.partition_spec_by_id(spec_id);
            let Some((spec, pruner)) = spec.zip(self.pruners_by_spec.get(&spec_id)) else {
                return Err(damaged_manifest(manifest, "the table does not have its partition spec"));
            };
            let mut files = Vec::new();
            if !pruner.keeps_manifest(manifest) {
                return Ok(files);
            }
            for entry in self.table.read_manifest(manifest)? {
                let is_pruned = manifest.content == ManifestContentType::Data
                    && !pruner.keeps_data_file(&entry.data_file);
                if is_pruned || !is_wanted(entry.status, entry.snapshot_id) {
                    continue;
                }
                let Some(sequence_number) = entry.sequence_number else {
                    return Err(damaged_manifest(manifest, "a file has no sequence number"));
                };
                check_readable(&entry.data_file)?;
                files.push(PlannedFile { file: entry.data_file, spec: spec.clone(), sequence_number });
            }
            Ok(files)
        };
        let mut files: Vec<PlannedFile> = map_on_io_threads(manifests, read)?.into_iter().flatten().collect();
        files.sort_by(|a, b| {
            (a.sequence_number, a.file.file_path()).cmp(&(b.sequence_number, b.file.file_path()))
        });
        Ok(files)
    }
}

fn damaged_manifest(manifest: &ManifestFile, cause: &str) -> Error {
    Error::failed(redact_urls(&format!("the manifest {} is damaged: {cause}", manifest.manifest_path)))
}

/// Fails for a file that is neither plain Parquet nor a deletion vector.
fn check_readable(file: &DataFile) -> Result<()> {
    let kind = match file.file_format() {
        DataFileFormat::Avro => "an Avro",
        DataFileFormat::Orc => "an ORC",
        _ if file.key_metadata().is_some() => "an encrypted",
        DataFileFormat::Parquet | DataFileFormat::Puffin => return Ok(()),
    };
    Err(Error::unsupported(format!("{kind} file in an Iceberg table"))
        .at(redact_urls(file.file_path()))
        .help("rewrite the table's files as plain Parquet"))
}
