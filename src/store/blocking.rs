//! Blocking versions of the common store calls on a [`Location`].

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectMeta, ObjectStoreExt};

use super::io_task::spawn_io;
use super::location::Location;
use crate::Result;

impl Location {
    /// The size of this file, or `None` if it does not exist.
    pub fn size(&self) -> Result<Option<u64>> {
        let file = self.clone();
        let head = async move {
            match file.store.head(&file.path).await {
                Ok(object) => Ok(Some(object.size)),
                Err(StoreError::NotFound { .. }) => Ok(None),
                Err(error) => Err(file.io_error("look at", error)),
            }
        };
        spawn_io(head).wait()
    }

    /// Reads a range of this file's bytes.
    pub fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        if let Some(path) = &self.local_path {
            return read_local_range(path, range).map_err(|error| self.io_error("read", error));
        }
        let file = self.clone();
        let get = async move {
            file.store.get_range(&file.path, range).await.map_err(|error| file.io_error("read", error))
        };
        spawn_io(get).wait()
    }

    /// Every file below this folder, each with its path relative to the folder.
    pub fn list_recursively(&self) -> Result<Vec<(String, ObjectMeta)>> {
        let folder = self.clone();
        let list = async move {
            let listing = folder.store.list(Some(&folder.path)).try_collect::<Vec<_>>();
            let files = listing.await.map_err(|error| folder.io_error("list", error))?;
            let with_relative_path = |file: ObjectMeta| {
                let relative = Path::from_iter(file.location.prefix_match(&folder.path)?);
                Some((relative.into(), file))
            };
            Ok(files.into_iter().filter_map(with_relative_path).collect())
        };
        spawn_io(list).wait()
    }

    /// Removes files, which are named relative to this folder. A file that is already gone is no error.
    pub fn remove_files(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let mut paths = Vec::new();
        for name in names {
            paths.push(self.join(name.as_ref())?.path);
        }
        if paths.is_empty() {
            return Ok(());
        }
        let folder = self.clone();
        let remove = async move {
            let mut removals = folder.store.delete_stream(stream::iter(paths).map(Ok).boxed());
            while let Some(removal) = removals.next().await {
                match removal {
                    Ok(_) | Err(StoreError::NotFound { .. }) => {}
                    Err(error) => return Err(folder.io_error("remove files from", error)),
                }
            }
            Ok(())
        };
        spawn_io(remove).wait()
    }
}

fn read_local_range(path: &std::path::Path, range: Range<u64>) -> io::Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(range.start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes.into())
}
