//! Writes the manifests and the manifest list of a snapshot that appends data files.

use std::collections::BTreeMap;

use futures::executor::block_on;
use iceberg::io::FileIO;
use iceberg::spec::{
    FormatVersion, ManifestFile, ManifestListWriter, ManifestWriter, ManifestWriterBuilder, PartitionSpec,
    UNASSIGNED_SEQUENCE_NUMBER,
};
use object_store::ObjectStoreExt;
use uuid::Uuid;

use super::data_file::data_file;
use crate::connector::file_writer::map_on_io_threads;
use crate::connector::iceberg::table::{IcebergTable, library_error};
use crate::connector::lakehouse::write::NewDataFile;
use crate::store::{Location, spawn_io};
use crate::{Error, Result};

/// Starts the key under which a snapshot's summary, and the table's properties, hold the number of a writer's commit.
pub const COMMIT_NUMBER_PREFIX: &str = "sakia.commit.";
/// The default of the table property `commit.manifest.min-count-to-merge`.
const DEFAULT_MIN_COUNT_TO_MERGE: usize = 100;

/// The metadata files of one snapshot that is not committed yet.
pub struct SnapshotFiles<'a> {
    table: &'a IcebergTable,
    snapshot_id: i64,
    /// The `iceberg` crate encodes each file into this store in memory, from which it is uploaded.
    encoded: FileIO,
    /// The files that have been uploaded.
    pub uploaded: Vec<Location>,
}

/// The manifest list of a new snapshot.
pub struct NewManifestList {
    pub location: String,
    /// In a table of format version 3, the first row id that the snapshot leaves unassigned.
    pub next_row_id: Option<u64>,
}

impl<'a> SnapshotFiles<'a> {
    pub fn new(table: &'a IcebergTable, snapshot_id: i64) -> Self {
        Self { table, snapshot_id, encoded: FileIO::new_with_memory(), uploaded: Vec::new() }
    }

    /// Writes the metadata for the current snapshot's files and the new `files`, which are below `data_folder`.
    pub fn write(&mut self, files: &[NewDataFile], data_folder: &str) -> Result<NewManifestList> {
        let metadata = &self.table.metadata;
        let mut files_by_spec: BTreeMap<i32, Vec<&NewDataFile>> = BTreeMap::new();
        for file in files {
            files_by_spec.entry(file.partition_spec_id).or_default().push(file);
        }
        let mut manifests = Vec::new();
        for (spec_id, files) in files_by_spec {
            let Some(spec) = metadata.partition_spec_by_id(spec_id) else {
                return Err(Error::failed(format!(
                    "rows were written for its partition spec {spec_id}, which is gone"
                )));
            };
            let mut writer = self.manifest_writer(spec)?;
            for file in files {
                let entry = data_file(file, data_folder, spec, metadata)?;
                writer.add_file(entry, UNASSIGNED_SEQUENCE_NUMBER).map_err(library_error)?;
            }
            manifests.push(self.finish_manifest(writer)?);
        }
        if let Some(parent) = metadata.current_snapshot() {
            let mut existing = self.table.read_manifest_list(parent)?;
            existing.retain(|manifest| manifest.has_added_files() || manifest.has_existing_files());
            manifests.extend(self.merge_small_manifests(&mut existing)?);
            manifests.append(&mut existing);
        }
        self.write_manifest_list(manifests)
    }

    /// Whether a manifest has the files of one commit of sakia's, under the table's current schema and partition spec.
    fn is_mergeable(&self, manifest: &ManifestFile) -> bool {
        let metadata = &self.table.metadata;
        let Some(snapshot) = metadata.snapshot_by_id(manifest.added_snapshot_id) else { return false };
        let mut summary_keys = snapshot.summary().additional_properties.keys();
        summary_keys.any(|key| key.starts_with(COMMIT_NUMBER_PREFIX))
            && snapshot.schema_id() == Some(metadata.current_schema_id())
            && manifest.partition_spec_id == metadata.default_partition_spec_id()
            && !manifest.has_existing_files()
    }

    /// Replaces the manifests of sakia's earlier commits among `existing` by one, once there are many. Otherwise a reader
    /// would fetch a file for each commit. The manifests of other writers are left to those writers.
    fn merge_small_manifests(&mut self, existing: &mut Vec<ManifestFile>) -> Result<Option<ManifestFile>> {
        let metadata = &self.table.metadata;
        let property = |key: &str| metadata.properties().get(key);
        let min_count = property("commit.manifest.min-count-to-merge").and_then(|count| count.parse().ok());
        // The `iceberg` crate does not carry the row ids of format version 3 into a merged manifest.
        let is_enabled = metadata.format_version() != FormatVersion::V3
            && property("commit.manifest-merge.enabled")
                .is_none_or(|enabled| enabled.eq_ignore_ascii_case("true"));
        let spec = metadata.default_partition_spec();
        let small_count = existing.iter().filter(|manifest| self.is_mergeable(manifest)).count();
        if !is_enabled || small_count < min_count.unwrap_or(DEFAULT_MIN_COUNT_TO_MERGE).max(2) {
            return Ok(None);
        }

        let small: Vec<ManifestFile> =
            existing.extract_if(.., |manifest| self.is_mergeable(manifest)).collect();
        let table = self.table;
        let mut writer = self.manifest_writer(spec)?;
        for entries in map_on_io_threads(&small, |manifest| table.read_manifest(manifest))? {
            for entry in entries {
                let (Some(snapshot_id), Some(sequence_number)) = (entry.snapshot_id, entry.sequence_number)
                else {
                    return Err(Error::internal("an appended file has no sequence number"));
                };
                writer
                    .add_existing_file(
                        entry.data_file,
                        snapshot_id,
                        sequence_number,
                        entry.file_sequence_number,
                    )
                    .map_err(library_error)?;
            }
        }
        self.finish_manifest(writer).map(Some)
    }

    /// A new location in the table's metadata folder. Some stores accept only names of the form that Java's writer has.
    fn new_location(&self, prefix: &str, suffix: &str) -> Result<String> {
        let folder = self.table.metadata.metadata_location().map_err(library_error)?;
        Ok(format!("{}/{prefix}{}{suffix}", folder.trim_end_matches('/'), Uuid::now_v7()))
    }

    fn manifest_writer(&self, spec: &PartitionSpec) -> Result<ManifestWriter> {
        let metadata = &self.table.metadata;
        let output = self.encoded.new_output(self.new_location("", "-m0.avro")?).map_err(library_error)?;
        let schema = metadata.current_schema().clone();
        let builder = ManifestWriterBuilder::new(output, Some(self.snapshot_id), schema, spec.clone());
        Ok(match metadata.format_version() {
            FormatVersion::V1 => builder.build_v1(),
            FormatVersion::V2 => builder.build_v2_data(),
            FormatVersion::V3 => builder.build_v3_data(),
        })
    }

    fn finish_manifest(&mut self, writer: ManifestWriter) -> Result<ManifestFile> {
        let manifest = block_on(writer.write_manifest_file()).map_err(library_error)?;
        self.upload(&manifest.manifest_path)?;
        Ok(manifest)
    }

    fn write_manifest_list(&mut self, manifests: Vec<ManifestFile>) -> Result<NewManifestList> {
        let metadata = &self.table.metadata;
        let id = self.snapshot_id;
        let location = self.new_location(&format!("snap-{id}-0-"), ".avro")?;
        let parent_id = metadata.current_snapshot().map(|parent| parent.snapshot_id());
        let sequence_number = metadata.next_sequence_number();
        let encode = async {
            let output = self.encoded.new_output(&location)?.writer().await?;
            let mut writer = match metadata.format_version() {
                FormatVersion::V1 => ManifestListWriter::v1(output, id, parent_id),
                FormatVersion::V2 => ManifestListWriter::v2(output, id, parent_id, sequence_number),
                FormatVersion::V3 => ManifestListWriter::v3(
                    output,
                    id,
                    parent_id,
                    sequence_number,
                    Some(metadata.next_row_id()),
                ),
            };
            writer.add_manifests(manifests.into_iter())?;
            let next_row_id = writer.next_row_id();
            writer.close().await.map(|_| next_row_id)
        };
        let next_row_id = block_on(encode).map_err(library_error)?;
        self.upload(&location)?;
        Ok(NewManifestList { location, next_row_id })
    }

    /// Copies the encoded file at `location` to the table's store.
    fn upload(&mut self, location: &str) -> Result<()> {
        let bytes =
            block_on(async { self.encoded.new_input(location)?.read().await }).map_err(library_error)?;
        let file = self.table.locate(location)?;
        self.uploaded.push(file.clone());
        let put = async move {
            file.store
                .put(&file.path, bytes.into())
                .await
                .map(drop)
                .map_err(|error| file.io_error("write", error))
        };
        spawn_io(put).wait()
    }
}
