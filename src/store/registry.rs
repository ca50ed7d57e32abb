//! Resolves the paths and URLs that users write to locations in stores.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::cloud::Bucket;
use super::driver_context::{DriverContext, stdin_is_file};
use super::local::DurableLocalStore;
use super::local_paths::normalize_path;
use super::location::Location;
use super::redact::redact_urls;
use super::scheme::{PathKind, is_file_url_with_one_slash};
use crate::{Error, Result};

/// The stores that a job can reach: those that the user registered, cloud buckets, and the local file system.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StoreRegistry {
    #[serde(skip)]
    registered: Vec<RegisteredStore>,
    /// The cloud clients by the URL of their bucket. Clones of the registry share them, and so their connections and
    /// credentials.
    #[serde(skip)]
    cloud_clients: Arc<Mutex<HashMap<String, Arc<dyn ObjectStore>>>>,
    /// The settings of S3 clients, if they are not those of the environment.
    #[serde(skip)]
    s3_settings: Option<Arc<AmazonS3Builder>>,
    /// Set on a worker, where relative paths and the standard input are the driver's.
    driver_context: Option<DriverContext>,
}

/// A store that the user supplied for every URL below `root`.
#[derive(Clone)]
struct RegisteredStore {
    root: String,
    store: Arc<dyn ObjectStore>,
}

impl RegisteredStore {
    /// What follows the root in `url`, if this store serves the URL.
    fn key_in<'a>(&self, url: &'a str) -> Option<&'a str> {
        let key = url.strip_prefix(&self.root)?;
        let ends_at_boundary = key.is_empty() || key.starts_with('/') || self.root.ends_with(':');
        if ends_at_boundary { Some(key) } else { None }
    }
}

impl StoreRegistry {
    /// Serves every URL that starts with `root`, such as `memory://bucket`, from `store`.
    pub fn register(&mut self, root: &str, store: Arc<dyn ObjectStore>) {
        self.registered.push(RegisteredStore { root: root.trim_end_matches('/').to_owned(), store });
    }

    /// A registry that reaches S3 buckets with `settings`, and everything else as this one does.
    #[cfg(feature = "iceberg")]
    pub fn with_s3_settings(&self, settings: AmazonS3Builder) -> Self {
        Self { s3_settings: Some(Arc::new(settings)), cloud_clients: Arc::default(), ..self.clone() }
    }

    /// Makes relative paths and the standard input mean what they mean to the driver.
    pub fn set_driver_context(&mut self, context: DriverContext) {
        self.driver_context = Some(context);
    }

    /// Whether the standard input of the job's driver is a file, and so comes to an end.
    pub fn stdin_is_file(&self) -> bool {
        match &self.driver_context {
            Some(driver) => driver.stdin_is_file,
            None => stdin_is_file(),
        }
    }

    /// The path that this process must open to reach the local `path` of the job.
    pub fn local_path(&self, path: &str) -> PathBuf {
        match &self.driver_context {
            Some(driver) => driver.working_directory.join(path),
            None => path.into(),
        }
    }

    /// Resolves a path or URL. This writes nothing and asks no server, so the location need not exist.
    pub fn locate(&self, url: &str) -> Result<Location> {
        for registered in &self.registered {
            if let Some(key) = registered.key_in(url) {
                return remote_location(url, registered.store.clone(), key);
            }
        }
        match PathKind::parse(url).map_err(|reason| invalid_path(url, reason))? {
            PathKind::Local(path) => self.local_location(url, &path),
            PathKind::Remote { scheme, rest } => {
                let (bucket, key) = Bucket::parse(scheme, rest)?;
                remote_location(url, self.cloud_client(&bucket)?, key)
            }
        }
    }

    fn cloud_client(&self, bucket: &Bucket) -> Result<Arc<dyn ObjectStore>> {
        let mut clients = self.cloud_clients.lock();
        if let Some(client) = clients.get(&bucket.url()) {
            return Ok(client.clone());
        }
        let client = bucket.new_client(self.s3_settings.as_deref())?;
        clients.insert(bucket.url(), client.clone());
        Ok(client)
    }

    /// The location of the local `path`, which the user wrote as `url`.
    fn local_location(&self, url: &str, path: &str) -> Result<Location> {
        // The first release took `file:/data` for a relative path, and may have left a checkpoint or output there.
        if is_file_url_with_one_slash(url) && self.local_path(url).exists() {
            let reason = format!("it means {path}, but an earlier sakia took it for ./{url}, which exists");
            let help = format!("move ./{url} to {path}, or write the path as './{url}'");
            return Err(invalid_path(url, reason).help(help));
        }
        let absolute = normalize_path(&self.local_path(path))
            .map_err(|error| invalid_path(url, &error).with_source(error))?;
        Ok(Location {
            store: Arc::new(DurableLocalStore::default()),
            path: Path::from_absolute_path(&absolute).map_err(|error| invalid_path(url, error))?,
            local_path: Some(absolute),
            display_url: url.to_owned(),
        })
    }
}

/// The location of `key` in `store`, which the user wrote as `url`.
fn remote_location(url: &str, store: Arc<dyn ObjectStore>, key: &str) -> Result<Location> {
    let parts: Vec<&str> = key.split('/').filter(|part| !part.is_empty()).collect();
    let path = Path::parse(parts.join("/")).map_err(|error| invalid_path(url, error))?;
    Ok(Location { store, path, local_path: None, display_url: url.to_owned() })
}

fn invalid_path(url: &str, reason: impl fmt::Display) -> Error {
    Error::invalid(redact_urls(&format!("cannot use the path '{url}': {reason}"))).near(url)
}

/// Prints only the registered roots, since a client's own `Debug` may show its credentials.
impl fmt::Debug for StoreRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.registered.iter().map(|registered| &registered.root)).finish()
    }
}
