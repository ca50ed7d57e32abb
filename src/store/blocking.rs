//! Store calls for threads that may wait.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectMeta, ObjectStoreExt};

use super::{Location, spawn_io};
use crate::Result;

impl Location {
    /// The size of this file, or `None` if it does not exist.
    pub fn size(&self) -> Result<Option<u64>> {
        let file = self.clone();
        spawn_io(async move {
            match file.store.head(&file.path).await {
                Ok(object) => Ok(Some(object.size)),
                Err(StoreError::NotFound { .. }) => Ok(None),
                Err(error) => Err(file.io_error("look at", error)),
            }
        })
        .wait()
    }

    pub fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        if let Some(local) = &self.local_path {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            let read = File::open(local).and_then(|mut file| {
                file.seek(SeekFrom::Start(range.start))?;
                file.read_exact(&mut bytes)
            });
            return read.map(|()| bytes.into()).map_err(|error| self.io_error("read", error));
        }
        let file = self.clone();
        spawn_io(async move {
            file.store.get_range(&file.path, range).await.map_err(|e| file.io_error("read", e))
        })
        .wait()
    }

    /// Every file below this folder, with its path from here.
    pub fn list_recursively(&self) -> Result<Vec<(String, ObjectMeta)>> {
        let folder = self.clone();
        spawn_io(async move {
            let listing = folder.store.list(Some(&folder.path)).try_collect::<Vec<_>>();
            let files = listing.await.map_err(|error| folder.io_error("list", error))?;
            let named = |file: ObjectMeta| {
                let name = Path::from_iter(file.location.prefix_match(&folder.path)?);
                Some((name.into(), file))
            };
            Ok(files.into_iter().filter_map(named).collect())
        })
        .wait()
    }

    /// Removes files below this folder. One that is gone already is no error.
    pub fn remove_files(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let paths = names.into_iter().map(|name| Ok(self.join(name.as_ref())?.path));
        let (folder, paths) = (self.clone(), paths.collect::<Result<Vec<_>>>()?);
        if paths.is_empty() {
            return Ok(());
        }
        spawn_io(async move {
            let mut removals = folder.store.delete_stream(stream::iter(paths).map(Ok).boxed());
            while let Some(removal) = removals.next().await {
                match removal {
                    Ok(_) | Err(StoreError::NotFound { .. }) => {}
                    Err(error) => return Err(folder.io_error("remove files from", error)),
                }
            }
            Ok(())
        })
        .wait()
    }
}
