//! Where bytes are kept: local folders and cloud stores behind one kind of URL.

mod blocking;
mod checksum;
mod cloud;
mod driver_context;
mod local;
mod moving;
mod scheme;
mod staging;
#[cfg(test)]
pub mod test_support;
#[cfg(test)]
mod tests;
mod upload;

use std::collections::HashMap;
use std::fmt;
use std::future::Future;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use object_store::ObjectStore;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};

pub use checksum::Checksum;
pub use cloud::redact_urls;
pub use driver_context::{DriverContext, stdin_is_file};
pub use local::{create_folder, sync_parent_folder};
pub use scheme::PathKind;
pub use staging::StagingFolder;
pub use upload::FileUpload;

use crate::{Error, Result};

/// Resolves URLs to stores.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StoreRegistry {
    #[serde(skip)]
    given: Vec<(String, Arc<dyn ObjectStore>)>,
    /// By scheme and bucket. Clones share them, and so their connections and credentials.
    #[serde(skip)]
    clients: Arc<Mutex<HashMap<String, Arc<dyn ObjectStore>>>>,
    /// Set on a worker.
    caller: Option<DriverContext>,
}

/// A file or folder in a store.
#[derive(Clone)]
pub struct Location {
    /// A `put`, `copy` or `rename` that has returned is durable.
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
    /// Set on the local file system, where plain file calls are faster than the store's.
    pub local_path: Option<PathBuf>,
    /// As the user wrote it, for messages. It holds no secret.
    shown: String,
}

impl StoreRegistry {
    /// Serves every URL that starts with `root`, such as `memory://bucket`, from `store`.
    pub fn register(&mut self, root: &str, store: Arc<dyn ObjectStore>) {
        self.given.push((root.trim_end_matches('/').to_owned(), store));
    }

    /// From here on, relative paths and the standard input are those of `caller`.
    pub fn act_for(&mut self, caller: DriverContext) {
        self.caller = Some(caller);
    }

    pub fn stdin_is_file(&self) -> bool {
        self.caller.as_ref().map_or_else(stdin_is_file, |caller| caller.input_is_file)
    }

    /// What this process must open to reach a local path of the job.
    pub fn local_path(&self, written: &str) -> PathBuf {
        self.caller.as_ref().map_or_else(|| written.into(), |caller| caller.folder.join(written))
    }

    /// Writes nothing and asks no server: the location need not exist.
    pub fn locate(&self, url: &str) -> Result<Location> {
        let wrong = |error: &dyn fmt::Display| {
            Error::invalid(redact_urls(&format!("cannot use the path '{url}': {error}"))).near(url)
        };
        let remote = |store, key: &str| {
            let parts: Vec<&str> = key.split('/').filter(|part| !part.is_empty()).collect();
            let path = Path::parse(parts.join("/")).map_err(|error| wrong(&error))?;
            Ok(Location { store, path, local_path: None, shown: url.to_owned() })
        };
        for (root, store) in &self.given {
            if let Some(key) = url.strip_prefix(root.as_str())
                && (key.is_empty() || key.starts_with('/') || root.ends_with(':'))
            {
                return remote(store.clone(), key);
            }
        }
        let written = match PathKind::parse(url).map_err(|reason| wrong(&reason))? {
            PathKind::Local(path) => path,
            PathKind::Remote { scheme, rest } => {
                let (bucket, key) = cloud::Bucket::parse(scheme, rest)?;
                let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
                let client = clients.get(&bucket.url()).cloned().map_or_else(|| bucket.client(), Ok)?;
                clients.insert(bucket.url(), client.clone());
                return remote(client, key);
            }
        };
        // The first release took `file:/data` for a relative path, and may have left a checkpoint or output there.
        if scheme::is_file_url_with_one_slash(url) && self.local_path(url).exists() {
            let reason =
                format!("it means {written}, but an earlier sakia took it for ./{url}, which exists");
            return Err(
                wrong(&reason).help(format!("move ./{url} to {written}, or write the path as './{url}'"))
            );
        }
        let local = local::resolve(&self.local_path(&written)).map_err(|error| wrong(&error))?;
        let path = Path::from_absolute_path(&local).map_err(|error| wrong(&error))?;
        Ok(Location {
            store: Arc::new(local::DurableLocalStore::default()),
            path,
            local_path: Some(local),
            shown: url.to_owned(),
        })
    }
}

/// A client's own `Debug` may show its credentials.
impl fmt::Debug for StoreRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.given.iter().map(|(root, _)| root)).finish()
    }
}

impl Location {
    /// What lies at `relative`, whose parts are joined by `/` and taken as they are.
    pub fn join(&self, relative: &str) -> Result<Self> {
        let shown = format!("{}/{relative}", self.shown.trim_end_matches('/'));
        let path = Path::parse(format!("{}/{relative}", self.path))
            .map_err(|error| Error::failed(format!("cannot use the path '{shown}': {error}")))?;
        Ok(Self {
            store: self.store.clone(),
            path,
            local_path: self.local_path.as_ref().map(|p| p.join(relative)),
            shown,
        })
    }

    /// The same from any working directory.
    pub fn absolute(&self) -> String {
        match &self.local_path {
            Some(local) => local.display().to_string(),
            None => self.shown.trim_end_matches('/').to_owned(),
        }
    }

    /// Says that `action`, such as `write`, failed here. It leaves out any secret in `cause`.
    pub fn io_error(&self, action: &str, cause: impl fmt::Display) -> Error {
        Error::failed(format!("cannot {action} {self}: {}", redact_urls(&cause.to_string())))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.shown, f)
    }
}

/// The threads that wait for stores. They start on first use.
static WAITERS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).thread_name("sakia-io").enable_all().build()
});

/// Input or output that is under way. Dropping it lets it run on.
pub struct IoTask<T>(Result<tokio::task::JoinHandle<Result<T>>>);

/// Starts `work` in the background. Any thread may call this, inside another runtime or not.
pub fn spawn_io<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> IoTask<T> {
    IoTask(match &*WAITERS {
        Ok(runtime) => Ok(runtime.spawn(work)),
        Err(error) => Err(Error::failed(format!("cannot start threads for input and output: {error}"))),
    })
}

impl<T> IoTask<T> {
    /// Blocks this thread until it is done.
    pub fn wait(self) -> Result<T> {
        futures::executor::block_on(self.0?).map_err(|error| Error::internal(error.to_string()))?
    }
}
