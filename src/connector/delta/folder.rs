//! The folder of a Delta table: loads its snapshots through `delta_kernel`, and words the kernel's errors.

use std::fmt;
use std::sync::Arc;

use delta_kernel::history_manager::error::{LogHistoryError, NearestTimestamp};
use delta_kernel::{Engine, KernelError, Snapshot, SnapshotRef, Version};
use delta_kernel_default_engine::{DefaultEngine, DefaultEngineBuilder};
use futures::StreamExt;
use percent_encoding::percent_decode_str;
use url::Url;

use super::executor::KernelExecutor;
use super::options::table_path;
use crate::connector::TableSpec;
use crate::store::{Location, StoreRegistry, redact_urls, spawn_io};
use crate::{Error, Result};

const LOG_FOLDER: &str = "_delta_log";

/// The place of a Delta table, which need not exist.
#[derive(Clone)]
pub struct DeltaFolder {
    pub location: Location,
    /// The folder as the kernel names it, with a slash at its end.
    pub url: Url,
    stores: StoreRegistry,
    engine: Arc<DefaultEngine<KernelExecutor>>,
}

impl DeltaFolder {
    /// Touches no file and no server.
    pub fn new(table: &TableSpec) -> Result<Self> {
        let location = table.stores.locate(table_path(&table.options)?)?;
        // The kernel decodes the paths of a listing twice, and would so look in another folder.
        let path = location.path.as_ref();
        if percent_decode_str(path).decode_utf8_lossy() != path {
            let error =
                Error::unsupported(format!("a % before two hexadecimal digits in the path {location}"));
            return Err(error.help("keep the Delta table in a folder with another name"));
        }
        let url = folder_url(&location).ok_or_else(|| location.action_error("use", "it has no URL"))?;
        let executor = Arc::new(KernelExecutor::new()?);
        let engine = DefaultEngineBuilder::new(location.store.clone()).with_task_executor(executor).build();
        Ok(Self { location, url, stores: table.stores.clone(), engine: Arc::new(engine) })
    }

    pub fn engine(&self) -> &dyn Engine {
        self.engine.as_ref()
    }

    /// The latest version, or `None` if the folder holds no table.
    pub fn try_load_latest(&self) -> Result<Option<SnapshotRef>> {
        if self.location.local_path.as_ref().is_some_and(|path| !path.exists()) {
            return Ok(None);
        }
        match Snapshot::builder_for(&self.url).build(self.engine()).map_err(without_backtrace) {
            Ok(snapshot) => Ok(Some(snapshot)),
            Err(KernelError::EmptyLog) => Ok(None),
            Err(error) => Err(self.read_error(error)),
        }
    }

    pub fn load_latest(&self) -> Result<SnapshotRef> {
        self.try_load_latest()?.ok_or_else(|| {
            Error::missing_table(format!("there is no Delta table at {}", self.location))
                .help(format!("give the path of the folder that holds {LOG_FOLDER}"))
        })
    }

    /// The table at `version`, which is known to have been committed.
    pub fn load_version(&self, version: Version) -> Result<SnapshotRef> {
        let loaded = Snapshot::builder_for(&self.url).at_version(version).build(self.engine());
        loaded.map_err(|error| match without_backtrace(error) {
            KernelError::EmptyLog
            | KernelError::MissingVersion(_)
            | KernelError::StartVersionNotFound { .. }
            | KernelError::MissingMetadataAndProtocol
            | KernelError::FileNotFound(_) => self.expired_error(version),
            other => self.read_error(other),
        })
    }

    /// The log's file for the commit that makes `version`.
    pub fn commit_file(&self, version: Version) -> Result<Location> {
        self.location.join(&format!("{LOG_FOLDER}/{version:020}.json"))
    }

    /// The path or URL of a data file. `logged_path` is URL-encoded, and may be relative to the table's folder.
    pub fn data_file_url(&self, logged_path: &str) -> Result<String> {
        if logged_path.starts_with("file:/") {
            return Ok(logged_path.to_owned());
        }
        let path = percent_decode_str(logged_path)
            .decode_utf8()
            .map_err(|_| self.error("read", &format!("the path {logged_path} in its log is not UTF-8")))?;
        if logged_path.contains("://") || path.starts_with('/') {
            return Ok(path.into_owned());
        }
        Ok(format!("{}/{path}", self.location.absolute()))
    }

    /// The size of a data file, for an action that does not record it. It is 0 if the file is gone, which reading the file
    /// then reports.
    pub fn data_file_size(&self, logged_path: &str) -> Result<u64> {
        Ok(self.stores.locate(&self.data_file_url(logged_path)?)?.size()?.unwrap_or(0))
    }

    pub fn expired_error(&self, version: Version) -> Error {
        self.error("read", &format!("version {version} has expired from its log"))
            .help("start at a later version with a new checkpoint, and raise the table's delta.logRetentionDuration")
    }

    /// The error "cannot `action` the Delta table at this folder: `reason`".
    pub fn error(&self, action: &str, reason: &str) -> Error {
        Error::failed(format!("cannot {action} {self}: {}", redact_urls(reason)))
    }

    pub fn read_error(&self, error: KernelError) -> Error {
        self.error("read", &kernel_reason(error))
    }
}

impl fmt::Display for DeltaFolder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the Delta table at {}", self.location)
    }
}

/// Leaves out the store, whose own `Debug` may show its credentials.
impl fmt::Debug for DeltaFolder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Whether `folder` holds a Delta log. A store that may not be listed there holds none.
pub fn has_log(folder: &Location) -> Result<bool> {
    let Ok(log) = folder.join(LOG_FOLDER) else { return Ok(false) };
    if let Some(path) = &log.local_path {
        return Ok(path.is_dir());
    }
    spawn_io(async move { Ok(matches!(log.store.list(Some(&log.path)).next().await, Some(Ok(_)))) }).wait()
}

/// The table's unique id. A table that is dropped and created again has another.
pub fn table_id(snapshot: &Snapshot) -> &str {
    snapshot.table_configuration().metadata().id()
}

/// A URL whose path is the folder's path in its store.
fn folder_url(location: &Location) -> Option<Url> {
    if let Some(path) = &location.local_path {
        return Url::from_directory_path(path).ok();
    }
    let absolute = location.absolute();
    let (scheme, rest) = absolute.split_once("://").unwrap_or(("store", ""));
    let mut url = Url::parse(&format!("{scheme}://{}/", rest.split('/').next()?)).ok()?;
    url.path_segments_mut().ok()?.pop_if_empty().extend(location.path.parts()).push("");
    Some(url)
}

/// The kernel wraps some errors in a backtrace, if `RUST_BACKTRACE` is set.
pub fn without_backtrace(error: KernelError) -> KernelError {
    match error {
        KernelError::Backtraced { source, .. } => without_backtrace(*source),
        other => other,
    }
}

/// Words an error of the kernel for users.
pub fn kernel_reason(error: KernelError) -> String {
    match without_backtrace(error) {
        KernelError::Generic(reason)
        | KernelError::Unsupported(reason)
        | KernelError::Schema(reason)
        | KernelError::InvalidTransactionState(reason) => {
            // The reason may quote other errors of the kernel.
            reason.replace("Generic delta kernel error: ", "")
        }
        KernelError::ObjectStore(error) => error.to_string(),
        KernelError::Arrow(error) => format!("a file of its log cannot be decoded: {error}"),
        KernelError::Parquet(error) => format!("a checkpoint of its log cannot be read: {error}"),
        KernelError::InvalidTableLocation(_) => "it is not a folder".to_owned(),
        KernelError::MaxCatalogVersion(_) => "its feature catalogManaged is not supported".to_owned(),
        KernelError::MissingVersion(version) => format!("version {version} is missing from its log"),
        KernelError::LogHistory(error) => match *error {
            LogHistoryError::TimestampOutOfRange {
                nearest_timestamp: NearestTimestamp::Earliest(millis),
                ..
            } => {
                let earliest = chrono::DateTime::from_timestamp_millis(millis).unwrap_or_default();
                format!(
                    "its history begins only at {earliest}; anything earlier has expired or never existed"
                )
            }
            other => other.to_string(),
        },
        other => other.to_string(),
    }
}
