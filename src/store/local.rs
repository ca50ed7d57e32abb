//! The local file system as a store whose writes are atomic and survive a loss of power.
//!
//! Reading is `object_store`'s, which never syncs. Here a file is written under a name that its
//! listings skip, synced, and given its name, and then its folder is synced.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Component, Path as FilePath, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io::Seek};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions,
    RenameTargetMode, Result, UploadPart,
};
use tempfile::TempPath;

/// An absolute path with no `.` or `..`. After a symbolic link, `..` leads where the system's does.
pub fn resolve(path: &FilePath) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            if resolved.is_symlink() {
                resolved = resolved.canonicalize()?;
            }
            resolved.pop();
        } else {
            resolved.push(part);
        }
    }
    Ok(resolved)
}

/// Makes the name of a file or folder durable.
pub fn sync_parent_folder(path: &FilePath) -> io::Result<()> {
    match path.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}

/// Creates a folder and those above it, durably.
pub fn create_folder(folder: &FilePath) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), create_folder)?;
    match fs::create_dir(folder) {
        Err(error) if !folder.is_dir() => Err(error),
        _ => sync_parent_folder(folder),
    }
}

#[derive(Debug, Default)]
pub struct DurableLocalStore(LocalFileSystem);

impl fmt::Display for DurableLocalStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the local file system")
    }
}

/// A file on its way to `target`. Dropping it removes it.
#[derive(Debug)]
struct Draft {
    file: File,
    name: TempPath,
    target: PathBuf,
}

impl Draft {
    fn new(target: PathBuf) -> io::Result<Self> {
        let folder = target.parent().ok_or(ErrorKind::IsADirectory)?;
        create_folder(folder)?;
        let (file, name) = tempfile::Builder::new()
            .prefix(&format!(".draft#{}", rand::random::<u64>()))
            .rand_bytes(0)
            .make_in(folder, |path| File::create_new(path))?
            .into_parts();
        Ok(Self { file, name, target })
    }

    fn write(&mut self, payload: &PutPayload) -> io::Result<()> {
        payload.iter().try_for_each(|bytes| self.file.write_all(bytes))
    }

    fn publish(self, replace: bool) -> io::Result<PutResult> {
        self.file.sync_all()?;
        if replace { self.name.persist(&self.target) } else { self.name.persist_noclobber(&self.target) }?;
        sync_parent_folder(&self.target)?;
        Ok(PutResult { e_tag: None, version: None })
    }
}

/// Runs file calls off the threads that poll.
async fn on_disk<T: Send + 'static>(
    path: Path,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let done = match tokio::runtime::Handle::try_current() {
        Ok(runtime) => {
            runtime.spawn_blocking(work).await.unwrap_or_else(|error| Err(io::Error::other(error)))
        }
        Err(_) => work(),
    };
    done.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::NotFound { path: path.into(), source: error.into() },
        ErrorKind::AlreadyExists => Error::AlreadyExists { path: path.into(), source: error.into() },
        _ => Error::Generic { store: "file", source: error.into() },
    })
}

#[async_trait]
impl ObjectStore for DurableLocalStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let target = self.0.path_to_filesystem(path)?;
        on_disk(path.clone(), move || {
            if let PutMode::Update(_) = options.mode {
                return Err(ErrorKind::Unsupported.into());
            }
            let mut draft = Draft::new(target)?;
            draft.write(&payload)?;
            draft.publish(options.mode == PutMode::Overwrite)
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let target = self.0.path_to_filesystem(path)?;
        let draft = on_disk(path.clone(), move || Draft::new(target)).await?;
        Ok(Box::new(Parts { path: path.clone(), draft: Arc::new(Mutex::new(Some(draft))), length: 0 }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.0.get_ranges(path, ranges).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let (source, target) = (self.0.path_to_filesystem(from)?, self.0.path_to_filesystem(to)?);
        on_disk(to.clone(), move || {
            let mut source = File::open(source)?;
            let mut draft = Draft::new(target)?;
            io::copy(&mut source, &mut draft.file)?;
            draft.publish(matches!(options.mode, CopyMode::Overwrite)).map(drop)
        })
        .await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        let (source, target) = (self.0.path_to_filesystem(from)?, self.0.path_to_filesystem(to)?);
        on_disk(to.clone(), move || {
            File::open(&source)?.sync_all()?;
            target.parent().map_or(Ok(()), create_folder)?;
            match options.target_mode {
                RenameTargetMode::Overwrite => fs::rename(&source, &target)?,
                RenameTargetMode::Create => {
                    fs::hard_link(&source, &target).and_then(|()| fs::remove_file(&source))?;
                }
            }
            sync_parent_folder(&target)?;
            sync_parent_folder(&source)
        })
        .await
    }
}

#[derive(Debug)]
struct Parts {
    path: Path,
    /// `None` once it is completed or aborted.
    draft: Arc<Mutex<Option<Draft>>>,
    length: u64,
}

impl Parts {
    fn take(&self) -> Option<Draft> {
        self.draft.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

fn ended() -> io::Error {
    io::Error::other("the upload has ended")
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let (draft, offset) = (self.draft.clone(), self.length);
        self.length += payload.content_length() as u64;
        Box::pin(on_disk(self.path.clone(), move || {
            let mut draft = draft.lock().unwrap_or_else(PoisonError::into_inner);
            let draft = draft.as_mut().ok_or_else(ended)?;
            draft.file.seek(io::SeekFrom::Start(offset))?;
            draft.write(&payload)
        }))
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let draft = self.take();
        on_disk(self.path.clone(), move || draft.ok_or_else(ended)?.publish(true)).await
    }

    async fn abort(&mut self) -> Result<()> {
        drop(self.take());
        Ok(())
    }
}
