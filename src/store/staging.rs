//! The hidden folder in which one sink of one job keeps files until they are published.
//!
//! A file's name starts with the number of the attempt that wrote it. An attempt removes only its
//! own files and those of earlier attempts, so one that has been fenced off cannot harm its successor.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use super::{Checksum, FileUpload, Location, create_folder, sync_parent_folder};
use crate::{Error, Result};

const RESUMABLE: &str = "_sakia-staged-";
const TEMPORARY: &str = "_sakia-temporary-";
const EXTENSION: &str = ".staged";
/// How much of a file is read at a time to verify its checksum.
const VERIFIED_AT_ONCE: u64 = 8 << 20;
const REMEDY: &str = "restore that file, or run the job anew with an empty checkpoint folder";

#[derive(Clone, Debug)]
pub struct StagingFolder {
    folder: Location,
    attempt: u64,
    resumable: bool,
    /// Shows that a job which cannot resume is alive. The system lets go of it when the process dies.
    lock: Arc<OnceLock<File>>,
}

impl StagingFolder {
    /// `id` is that of the sink and its job. It touches nothing.
    pub fn new(root: &Location, id: &str, attempt: u64, resumable: bool) -> Result<Self> {
        let folder = root.join(&format!("{}{id}", if resumable { RESUMABLE } else { TEMPORARY }))?;
        Ok(Self { folder, attempt, resumable, lock: Arc::default() })
    }

    /// Creates the folder, and removes what dead jobs that can never resume left beside it.
    pub fn create_and_lock(&self) -> Result<()> {
        let Some(folder) = &self.folder.local_path else { return Ok(()) };
        create_folder(folder).map_err(|error| self.folder.io_error("create", error))?;
        if !self.resumable
            && let Ok(lock) = File::open(folder)
            && lock.lock().is_ok()
        {
            let _ = self.lock.set(lock);
        }
        for entry in folder.parent().into_iter().flat_map(fs::read_dir).flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(TEMPORARY)
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
            {
                let _ = remove_if_dead(&entry.path());
            }
        }
        Ok(())
    }

    pub fn locate_file(&self, name: &str) -> Result<Location> {
        self.folder.join(&format!("{name}{EXTENSION}"))
    }

    /// A new file and its name.
    pub fn create_file(&self) -> Result<(String, FileUpload)> {
        let name = format!("{}-{:016x}", self.attempt, rand::random::<u64>());
        let upload = FileUpload::new(self.locate_file(&name)?)?;
        Ok((name, upload))
    }

    /// Makes a finished file's bytes durable.
    pub fn sync_file(&self, name: &str) -> Result<()> {
        let file = self.locate_file(name)?;
        let Some(path) = &file.local_path else { return Ok(()) };
        let synced = File::options().append(true).open(path).and_then(|file| file.sync_all());
        synced.map_err(|error| file.io_error("write", error))
    }

    /// Makes the names of all files durable.
    pub fn sync_folder(&self) -> Result<()> {
        let synced = self
            .folder
            .local_path
            .as_ref()
            .map_or(Ok(()), |folder| sync_parent_folder(&folder.join(EXTENSION)));
        synced.map_err(|error| self.folder.io_error("write", error))
    }

    /// Returns the size of a staged file. Fails if the file is gone, or has another size than `expected`.
    pub fn verify_size(&self, name: &str, expected: Option<u64>) -> Result<u64> {
        let size = self.locate_file(name)?.size()?.ok_or_else(|| self.missing_file_error(name))?;
        match expected {
            Some(expected) if expected != size => {
                Err(self.damaged(name, &format!("it has {size} bytes, and {expected} were written")))
            }
            _ => Ok(size),
        }
    }

    /// Reads a range of a staged file in bounded memory, and fails if it has another checksum.
    pub fn verify_checksum(&self, name: &str, range: Range<u64>, expected: Checksum) -> Result<()> {
        let mut hasher = Xxh3Default::new();
        for start in range.clone().step_by(VERIFIED_AT_ONCE as usize) {
            hasher.update(&self.read(name, start..range.end.min(start + VERIFIED_AT_ONCE))?);
        }
        self.compare(name, Checksum::of_stream(&hasher), expected)
    }

    /// Reads a range of a staged file, and fails if it has another checksum than `expected`.
    pub fn read_verified(&self, name: &str, range: Range<u64>, expected: Option<Checksum>) -> Result<Bytes> {
        let bytes = self.read(name, range)?;
        if let Some(expected) = expected {
            self.compare(name, Checksum::of(&bytes), expected)?;
        }
        Ok(bytes)
    }

    fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        let read = self.locate_file(name)?.read_range(range.clone());
        if read.as_ref().is_ok_and(|bytes| bytes.len() as u64 == range.end - range.start) {
            return read;
        }
        // A file that is gone or cut short is the likelier cause, and the one with a remedy.
        let size = self.verify_size(name, None)?;
        if size < range.end {
            return Err(self.damaged(name, &format!("it ends after {size} of {} bytes", range.end)));
        }
        read
    }

    fn compare(&self, name: &str, found: Checksum, expected: Checksum) -> Result<()> {
        if found == expected { Ok(()) } else { Err(self.damaged(name, "its checksum does not match")) }
    }

    fn damaged(&self, name: &str, cause: &str) -> Error {
        Error::failed(format!("the staged file {}/{name}{EXTENSION} is damaged: {cause}", self.folder))
            .help(REMEDY)
    }

    pub fn list_names(&self) -> Result<BTreeSet<String>> {
        let files = self.folder.list_recursively()?;
        Ok(files.iter().filter_map(|(name, _)| Some(name.strip_suffix(EXTENSION)?.to_owned())).collect())
    }

    pub fn remove<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
        self.folder.remove_files(names.into_iter().map(|name| format!("{name}{EXTENSION}")))
    }

    /// Removes the files of earlier attempts but for those in `needed`, which must all be there.
    pub fn remove_earlier_attempts(&self, needed: &BTreeSet<String>) -> Result<()> {
        let names = self.list_names()?;
        if let Some(lost) = needed.difference(&names).next() {
            return Err(self.missing_file_error(lost));
        }
        self.remove(
            names.difference(needed).filter(|name| attempt_of(name).is_some_and(|n| n < self.attempt)),
        )
    }

    /// Removes the files of this attempt but for those in `needed`.
    pub fn remove_own_attempt(&self, needed: &BTreeSet<String>) -> Result<()> {
        self.remove(
            self.list_names()?.difference(needed).filter(|name| attempt_of(name) == Some(self.attempt)),
        )
    }

    /// Removes the folder if it is empty.
    pub fn remove_if_empty(&self) {
        let _ = self.folder.local_path.as_ref().map(fs::remove_dir);
    }

    pub fn missing_file_error(&self, name: &str) -> Error {
        Error::failed(format!("rows that were staged in {}/{name}{EXTENSION} are gone", self.folder))
            .help(REMEDY)
    }
}

fn attempt_of(name: &str) -> Option<u64> {
    name.split_once('-')?.0.parse().ok()
}

/// A job locks its folder before it writes there, so files in an unlocked one have no owner.
fn remove_if_dead(folder: &Path) -> std::io::Result<()> {
    let lock = File::open(folder)?;
    lock.try_lock()?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().ends_with(EXTENSION) {
            fs::remove_file(entry.path())?;
            // It succeeds after the last file. An empty folder stays, as it may be about to be locked.
            let _ = fs::remove_dir(folder);
        }
    }
    Ok(())
}
