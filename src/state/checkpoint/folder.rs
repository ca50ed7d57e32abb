//! The files of one job's checkpoints: their names, and the store calls on them.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{Error as StoreError, ListResult, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};

use super::manifest::{Manifest, damaged, missing};
use crate::store::{self, IoTask, Location};
use crate::{Error, Result};

/// Names a file of runs. No name is written twice, as one attempt writes each number once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Pack {
    /// The manifest that it was written for.
    pub number: u64,
    pub attempt: u64,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum File {
    Manifest(u64),
    Pack(Pack),
}

impl File {
    /// `None` for any name that a checkpoint would not have written.
    fn named(name: &str) -> Option<Self> {
        let (kind, numbers) = name.split_once('-')?;
        let numbers: Vec<u64> =
            numbers.split('-').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let file = match (kind, numbers.as_slice()) {
            ("manifest", &[number]) => Self::Manifest(number),
            ("runs", &[number, attempt, index]) => Self::Pack(Pack { number, attempt, index }),
            _ => return None,
        };
        (file.to_string() == name).then_some(file)
    }

    fn number(self) -> u64 {
        match self {
            Self::Manifest(number) | Self::Pack(Pack { number, .. }) => number,
        }
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest(number) => write!(f, "manifest-{number:012}"),
            Self::Pack(Pack { number, attempt, index }) => write!(f, "runs-{number:012}-{attempt}-{index}"),
        }
    }
}

impl From<Pack> for String {
    fn from(pack: Pack) -> Self {
        File::Pack(pack).to_string()
    }
}

impl TryFrom<String> for Pack {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match File::named(&name) {
            Some(File::Pack(pack)) => Ok(pack),
            _ => Err(format!("{name:?} is not the name of a file of runs")),
        }
    }
}

/// The highest manifest number among `files`, or 0.
pub fn last_number(files: &[File]) -> u64 {
    files.iter().filter(|file| matches!(file, File::Manifest(_))).map(|file| file.number()).max().unwrap_or(0)
}

#[derive(Clone, Debug)]
pub struct Folder(Location);

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn cannot(verb: &str, file: &Location, error: StoreError) -> Error {
    file.io_error(&format!("{verb} the checkpoint file"), error)
}

impl Folder {
    pub fn new(location: Location) -> Self {
        Self(location)
    }

    pub fn locate(&self, file: File) -> Result<Location> {
        self.0.join(&file.to_string())
    }

    /// Everything directly inside it.
    pub fn contents(&self) -> Result<ListResult> {
        let folder = self.0.clone();
        let list = async move {
            (folder.store.list_with_delimiter(Some(&folder.path)).await)
                .map_err(|error| folder.io_error("list the checkpoint at", error))
        };
        store::spawn_io(list).wait()
    }

    pub fn list(&self) -> Result<Vec<File>> {
        let objects = self.contents()?.objects;
        Ok(objects.iter().filter_map(|object| File::named(object.location.filename()?)).collect())
    }

    /// The manifest with the highest number, and its bytes.
    pub fn latest(&self) -> Result<Option<(Manifest, Bytes)>> {
        let mut wanted = 0;
        // A running job may replace its manifest between the listing and the read.
        for _ in 0..8 {
            let files = self.list()?;
            // Runs are written only once the manifest before theirs stands.
            let implied = files.iter().map(|file| file.number().saturating_sub(1)).max();
            wanted = last_number(&files).max(implied.unwrap_or(0));
            if files.is_empty() {
                return Ok(None);
            }
            if let Some(bytes) = self.manifest(wanted)? {
                let file = self.locate(File::Manifest(wanted))?.to_string();
                return Ok(Some((Manifest::decode(&bytes, wanted, &file)?, bytes)));
            }
        }
        Err(missing(&self.locate(File::Manifest(wanted))?.to_string()))
    }

    pub fn manifest(&self, number: u64) -> Result<Option<Bytes>> {
        let file = self.locate(File::Manifest(number))?;
        let read = async move {
            match async { file.store.get(&file.path).await?.bytes().await }.await {
                Ok(bytes) => Ok(Some(bytes)),
                Err(StoreError::NotFound { .. }) => Ok(None),
                Err(error) => Err(cannot("read", &file, error)),
            }
        };
        store::spawn_io(read).wait()
    }

    /// Writes a manifest. Returns false if its number is another's.
    pub fn create(&self, number: u64, bytes: &Bytes) -> Result<bool> {
        let file = self.locate(File::Manifest(number))?;
        let (to, payload) = (file.clone(), bytes.clone().into());
        let put = async move { Ok(to.store.put_opts(&to.path, payload, PutMode::Create.into()).await) };
        let Err(error) = store::spawn_io(put).wait()? else { return Ok(true) };
        // The put may have landed and lost its answer, and a client's retry then finds its own file.
        match (self.manifest(number), error) {
            (Ok(Some(found)), _) => Ok(found == bytes),
            (Ok(None), StoreError::AlreadyExists { .. }) => Ok(false),
            (Err(unread), StoreError::AlreadyExists { .. }) => Err(unread),
            (_, error) => Err(cannot("write", &file, error)),
        }
    }

    pub fn put(&self, pack: Pack, bytes: Vec<u8>) -> Result<IoTask<()>> {
        let file = self.locate(File::Pack(pack))?;
        Ok(store::spawn_io(async move {
            file.store
                .put(&file.path, bytes.into())
                .await
                .map(drop)
                .map_err(|error| cannot("write", &file, error))
        }))
    }

    pub fn read(&self, pack: Pack, ranges: Vec<Range<u64>>) -> Result<IoTask<Vec<Bytes>>> {
        let file = self.locate(File::Pack(pack))?;
        let end = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        Ok(store::spawn_io(async move {
            let failed = |error| match error {
                StoreError::NotFound { .. } => missing(&file.to_string()),
                error => cannot("read", &file, error),
            };
            // Stores differ in what they make of a range past the end.
            if file.store.head(&file.path).await.map_err(failed)?.size < end {
                return Err(damaged(&file.to_string(), "it is cut short"));
            }
            file.store.get_ranges(&file.path, &ranges).await.map_err(failed)
        }))
    }

    /// Manifests go first, one at a time and lowest first, so that none outlives a later one or its runs.
    pub fn remove(&self, mut files: Vec<File>) -> Result<()> {
        async fn delete(file: Location) -> Result<()> {
            match file.store.delete(&file.path).await {
                Ok(()) | Err(StoreError::NotFound { .. }) => Ok(()),
                Err(error) => Err(cannot("remove", &file, error)),
            }
        }
        files.sort_unstable();
        let mut manifests = files.iter().map(|file| self.locate(*file)).collect::<Result<Vec<_>>>()?;
        let packs = manifests.split_off(files.partition_point(|file| matches!(file, File::Manifest(_))));
        let remove = async move {
            for manifest in manifests {
                delete(manifest).await?;
            }
            stream::iter(packs).map(delete).buffer_unordered(8).try_collect().await
        };
        store::spawn_io(remove).wait()
    }

    /// Removes the local store's drafts that are older than manifest `number`, which killed processes
    /// left. A process that builds on that manifest writes only after it. Drafts only take space, so
    /// errors pass.
    pub fn remove_drafts(&self, number: u64) {
        let Some(folder) = &self.0.local_path else { return };
        let written = |path: &Path| path.metadata().and_then(|metadata| metadata.modified());
        let manifest = folder.join(File::Manifest(number).to_string());
        let (Ok(entries), Ok(committed)) = (folder.read_dir(), written(&manifest)) else { return };
        for entry in entries.flatten() {
            let is_draft = entry.file_name().to_string_lossy().starts_with(".draft#");
            if is_draft && written(&entry.path()).is_ok_and(|time| time < committed) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}
