//! Finds the data files under a path or glob.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use percent_encoding::percent_decode_str;

use super::arrivals::is_in_progress;
use super::version::Version;
use crate::connector::filesystem::names::{is_hidden_folder, is_hidden_path};
use crate::connector::filesystem::table_formats::TableFolder;
use crate::store::{self, Location, PathKind, StoreRegistry};
use crate::{Error, Result};

const GLOB: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

#[derive(Clone, Debug)]
pub enum Place {
    Local(PathBuf),
    Remote(Arc<dyn ObjectStore>, Box<ObjectMeta>),
    Stdin,
}

#[derive(Clone, Debug)]
pub struct File {
    /// Its path below the root, which is empty where the root is the file.
    pub name: Arc<str>,
    pub shown: Arc<str>,
    pub place: Place,
    pub size: u64,
    /// Nanoseconds from the epoch.
    pub modified: i64,
    pub version: Version,
}

pub fn nanos(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos().try_into().unwrap_or(i64::MAX))
}

impl File {
    pub fn stdin() -> Self {
        Self {
            name: "".into(),
            shown: "stdin".into(),
            place: Place::Stdin,
            size: 0,
            modified: 0,
            version: Version::default(),
        }
    }

    pub fn matches(&self, metadata: &Metadata) -> bool {
        self.size == metadata.len() && self.modified == metadata.modified().map_or(0, nanos)
    }
}

/// Where a table's files are.
#[derive(Clone, Debug)]
pub struct Root {
    /// As it is shown, glob included.
    shown: String,
    pub location: Location,
    /// What a file, or a folder above it, must match below the location.
    glob: Option<Pattern>,
    /// Set once the folders above the location are known to hold no table with a log.
    is_outside_tables: OnceLock<()>,
}

/// What lies at a location.
#[derive(Default)]
struct Found {
    files: Vec<File>,
    tables: Vec<TableFolder>,
}

impl Root {
    pub fn new(path: &str, stores: &StoreRegistry) -> Result<Self> {
        let is_outside_tables = OnceLock::new();
        let local = match PathKind::parse(path) {
            Ok(PathKind::Local(local)) => Some(local),
            _ => None,
        };
        let exists = || local.as_ref().is_some_and(|local| stores.local_path(local).exists());
        let Some(wild) = path.find(['*', '?', '[']).filter(|_| !exists()) else {
            let location = stores.locate(path)?;
            return Ok(Self { shown: location.to_string(), location, glob: None, is_outside_tables });
        };
        let (folder, glob) = path.split_at(path[..wild].rfind('/').map_or(0, |slash| slash + 1));
        let location = stores.locate(if folder.is_empty() { "." } else { folder })?;
        // Only a `file:` URL differs from its local path, and its glob is percent-encoded as its folder is.
        let is_file_url = local.is_some_and(|local| local != path);
        let pattern = if is_file_url { percent_decode_str(glob).decode_utf8_lossy() } else { glob.into() };
        let pattern = Pattern::new(pattern.trim_end_matches('/'))
            .map_err(|error| Error::invalid(format!("'{glob}' is not a glob: {}", error.msg)))?;
        let shown = if folder.is_empty() { glob.to_owned() } else { format!("{location}{glob}") };
        Ok(Self { shown, location, glob: Some(pattern), is_outside_tables })
    }

    pub fn missing(&self) -> Error {
        let what = if self.glob.is_some() { "no file matches" } else { "there is no file or folder at" };
        Error::failed(format!("{what} {}", self.shown))
    }

    /// Whether finding nothing shows no mistake: a store has no empty folders, and a glob may match later.
    pub fn may_fill(&self) -> bool {
        self.location.local_path.as_ref().is_none_or(|folder| folder.is_dir())
    }

    /// In the byte order of their paths, without the empty ones. `None` if nothing is there.
    pub fn list(&self) -> Result<Option<Vec<File>>> {
        let found = match &self.location.local_path {
            Some(path) => self.list_local(path)?,
            None => self.list_remote()?,
        };
        let Some(found) = found else { return Ok(None) };
        self.refuse_tables(&found)?;
        let mut files = found.files;
        if self.glob.is_some() && files.is_empty() {
            return Ok(None);
        }
        files.retain(|file| file.size > 0);
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(Some(files))
    }

    /// Fails if a listed file belongs to a table with a log. A path that names one file may still read it.
    fn refuse_tables(&self, found: &Found) -> Result<()> {
        for table in &found.tables {
            if self.glob.is_none() || found.files.iter().any(|file| table.holds(&file.name)) {
                return Err(table.refusal("read", &self.location));
            }
        }
        if self.is_outside_tables.get().is_none() && found.files.iter().any(|file| !file.name.is_empty()) {
            if let Some(table) = TableFolder::above(&self.location)? {
                return Err(table.refusal("read", &self.location));
            }
            let _ = self.is_outside_tables.set(());
        }
        Ok(())
    }

    /// Whether the name of a listed file says that its writer will rename it.
    pub fn is_in_progress(&self, file: &File) -> bool {
        is_in_progress(&file.name, self.glob.as_ref().map_or("", Pattern::as_str))
    }

    fn takes(&self, name: &str) -> bool {
        let mut ends = name.match_indices('/').map(|(at, _)| at).chain([name.len()]);
        self.glob.as_ref().is_none_or(|glob| ends.any(|end| glob.matches_with(&name[..end], GLOB)))
    }

    /// Whether a folder can hold a match, so that `*.csv` does not walk a whole tree.
    fn enters(&self, folder: &str) -> bool {
        let Some(glob) = &self.glob else { return true };
        let levels = glob.as_str().split('/').take_while(|level| *level != "**");
        let fits = |(level, name): (&str, &str)| {
            Pattern::new(level).map_or(true, |level| level.matches_with(name, GLOB))
        };
        levels.zip(folder.split('/')).all(fits)
    }

    /// A file's path in messages.
    pub fn shown(&self, name: &str) -> String {
        match self.location.to_string() {
            root if name.is_empty() => root,
            root if root == "." => name.to_owned(),
            root => format!("{}/{name}", root.trim_end_matches('/')),
        }
    }

    fn file(&self, name: &str, place: Place, size: u64, modified: i64, version: Version) -> File {
        File { name: name.into(), shown: self.shown(name).into(), place, size, modified, version }
    }

    fn list_local(&self, root: &Path) -> Result<Option<Found>> {
        let failed = |path: &Path, error| Error::failed(format!("cannot list {}: {error}", path.display()));
        let mut found = Found::default();
        let mut ahead = vec![Entry { name: String::new(), path: root.to_owned(), is_link: false }];
        while let Some(Entry { name, path, is_link }) = ahead.pop() {
            // Links are followed. The system refuses a loop of them once it is deep enough.
            let metadata = match std::fs::metadata(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound && name.is_empty() => return Ok(None),
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                other => other.map_err(|error| failed(&path, error))?,
            };
            if metadata.is_file() && self.takes(&name) && !is_hidden_path(&name) {
                let modified = metadata.modified().map_or(0, nanos);
                let mut version = Version::of_local(&metadata);
                if is_link {
                    // Each link to a file is one more file of the table, and not a new name of the first.
                    version.identity = 0;
                }
                found.files.push(self.file(&name, Place::Local(path), metadata.len(), modified, version));
            } else if metadata.is_dir() {
                let entries = match std::fs::read_dir(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    other => other.map_err(|error| failed(&path, error))?,
                };
                for entry in entries {
                    let entry = entry.map_err(|error| failed(&path, error))?;
                    let own = entry.file_name();
                    let own = own
                        .to_str()
                        .map_or_else(|| own.as_encoded_bytes().escape_ascii().to_string(), str::to_owned);
                    let below = if name.is_empty() { own.clone() } else { format!("{name}/{own}") };
                    found.tables.extend(TableFolder::of_local_entry(&path, &name, &own));
                    if !is_hidden_folder(&own) && self.enters(&below) {
                        let is_link = is_link || entry.file_type().is_ok_and(|kind| kind.is_symlink());
                        ahead.push(Entry { name: below, path: entry.path(), is_link });
                    }
                }
            } else if name.is_empty() && !metadata.is_file() {
                let error = Error::failed(format!("{} is not a file or a folder", self.shown));
                return Err(error.help("to read a pipe, send it to the standard input and set 'path' = '-'"));
            }
        }
        Ok(Some(found))
    }

    fn list_remote(&self) -> Result<Option<Found>> {
        let (root, may_be_file) = (self.location.clone(), self.glob.is_none() && !self.shown.ends_with('/'));
        let found: Vec<ObjectMeta> = store::spawn_io(async move {
            let failed = |error| root.io_error("list", error);
            let below: Vec<_> = root.store.list(Some(&root.path)).try_collect().await.map_err(failed)?;
            if !below.is_empty() || !may_be_file || root.path.as_ref().is_empty() {
                return Ok(below);
            }
            match root.store.head(&root.path).await {
                Err(object_store::Error::NotFound { .. }) => Ok(below),
                found => Ok(vec![found.map_err(failed)?]),
            }
        })
        .wait()?;
        let file = |object: &ObjectMeta| {
            let name = self.name_of(object)?;
            let modified = object.last_modified.timestamp_nanos_opt().unwrap_or(0);
            let place = Place::Remote(self.location.store.clone(), Box::new(object.clone()));
            (!is_hidden_path(name) && self.takes(name))
                .then(|| self.file(name, place, object.size, modified, Version::of_object(object)))
        };
        let files = found.iter().filter_map(file).collect();
        let tables = TableFolder::among(found.iter().filter_map(|object| self.name_of(object)));
        Ok((!found.is_empty()).then_some(Found { files, tables }))
    }

    /// The path of an object from the location.
    fn name_of<'a>(&self, object: &'a ObjectMeta) -> Option<&'a str> {
        Some(object.location.as_ref().strip_prefix(self.location.path.as_ref())?.trim_start_matches('/'))
    }
}

/// A local file or folder that a listing has yet to look at.
struct Entry {
    /// Its path from the root.
    name: String,
    path: PathBuf,
    /// Whether a symbolic link below the root leads to it.
    is_link: bool,
}
