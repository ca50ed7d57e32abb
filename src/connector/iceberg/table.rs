//! An Iceberg table that has been loaded from its catalog, and the reading of its manifests.

use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::{
    FormatVersion, Manifest, ManifestEntry, ManifestFile, ManifestList, ManifestStatus, Snapshot,
    SnapshotRetention, TableMetadata,
};
use object_store::ObjectStoreExt;

use super::catalog::{CatalogEntry, CatalogTable};
use super::options::IcebergAddress;
use super::stores::{store_url, table_stores};
use crate::connector::TableSpec;
use crate::format::catch_panic;
use crate::store::{Location, StoreRegistry, spawn_io};
use crate::{Error, Result};

/// A table, as of the last time that it was loaded.
pub struct IcebergTable {
    pub entry: CatalogEntry,
    pub metadata: TableMetadata,
    /// The settings of the main branch, which a commit must keep.
    pub main_retention: SnapshotRetention,
    /// Resolves the locations of the table's files, once [`store_url`] has been applied to them.
    pub stores: StoreRegistry,
}

impl IcebergTable {
    /// Loads the table that `spec` names. `None` if it does not exist.
    pub fn load_if_exists(spec: &TableSpec) -> Result<Option<Self>> {
        let entry = CatalogEntry::connect(&spec.options)?;
        let Some(CatalogTable { metadata, main_retention, store_properties }) = entry.load()? else {
            return Ok(None);
        };
        let stores = table_stores(&spec.stores, &entry, &store_properties)?;
        Ok(Some(Self { entry, metadata, main_retention, stores }))
    }

    pub fn load(spec: &TableSpec) -> Result<Self> {
        if let Some(table) = Self::load_if_exists(spec)? {
            return Ok(table);
        }
        let address = IcebergAddress::from_options(&spec.options)?;
        let message = format!("{} does not exist in the catalog at {}", address.describe(), address.uri);
        Err(Error::missing_table(message)
            .help("check 'catalog-database', 'catalog-table', 'warehouse' and 'prefix'"))
    }

    pub fn describe(&self) -> String {
        self.entry.address.describe()
    }

    /// Loads the latest version. Fails if the table is gone, or is another of the same name.
    pub fn refresh(&mut self) -> Result<()> {
        let is_same_table = |table: &CatalogTable| table.metadata.uuid() == self.metadata.uuid();
        let Some(table) = self.entry.load()?.filter(is_same_table) else {
            return Err(Error::failed(format!("{} was dropped while the job ran", self.describe())));
        };
        self.metadata = table.metadata;
        self.main_retention = table.main_retention;
        Ok(())
    }

    pub fn locate(&self, location: &str) -> Result<Location> {
        self.stores.locate(store_url(location))
    }

    /// The manifests of a snapshot.
    pub fn read_manifest_list(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        // The crate's parser for version 1 loses the counts of files under the names that they have today, and the next
        // commit would copy that loss. The later parsers read version 1 too, unless a count is missing.
        let version = self.metadata.format_version().max(FormatVersion::V2);
        let is_from_version_1 = snapshot.sequence_number() == 0;
        let parse = |bytes: &[u8]| match ManifestList::parse_with_version(bytes, version) {
            Err(_) if is_from_version_1 => ManifestList::parse_with_version(bytes, FormatVersion::V1),
            parsed => parsed,
        };
        Ok(self.read_metadata_file(snapshot.manifest_list(), parse)?.consume_entries().into_iter().collect())
    }

    /// The entries of a manifest, each with the snapshot id and the sequence numbers that it inherits from the list.
    pub fn read_manifest(&self, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
        let (entries, _) =
            self.read_metadata_file(&manifest.manifest_path, Manifest::parse_avro)?.into_parts();
        let mut entries: Vec<ManifestEntry> = entries.into_iter().map(Arc::unwrap_or_clone).collect();
        for entry in &mut entries {
            entry.snapshot_id.get_or_insert(manifest.added_snapshot_id);
            if entry.status == ManifestStatus::Added || manifest.sequence_number == 0 {
                entry.sequence_number.get_or_insert(manifest.sequence_number);
                entry.file_sequence_number.get_or_insert(manifest.sequence_number);
            }
        }
        Ok(entries)
    }

    fn read_metadata_file<T>(
        &self,
        location: &str,
        parse: impl FnOnce(&[u8]) -> iceberg::Result<T>,
    ) -> Result<T> {
        let file = self.locate(location)?;
        let Some(bytes) = read_if_exists(file.clone())? else {
            let message =
                format!("{file} is gone, so this part of the history of {} has expired", self.describe());
            return Err(Error::failed(message).help("read a later snapshot, with a new checkpoint"));
        };
        match catch_panic(|| parse(&bytes)) {
            Some(Ok(parsed)) => Ok(parsed),
            Some(Err(error)) => Err(file.action_error("read", library_error(error).message())),
            None => Err(file.action_error("read", "it is damaged")),
        }
    }
}

fn read_if_exists(file: Location) -> Result<Option<Bytes>> {
    let read = async move {
        let bytes = match file.store.get(&file.path).await {
            Ok(object) => object.bytes().await,
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            Err(error) => Err(error),
        };
        bytes.map(Some).map_err(|error| file.io_error("read", error))
    };
    spawn_io(read).wait()
}

/// Converts an error of the `iceberg` crate, without the name of its kind.
pub fn library_error(error: iceberg::Error) -> Error {
    let message = match std::error::Error::source(&error) {
        Some(cause) => format!("{}: {cause}", error.message()),
        None => error.message().to_owned(),
    };
    Error::failed(message).with_source(error)
}
