//! Writes one new file from a thread that may wait, in bounded memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::mem::take;

use object_store::{MultipartUpload, ObjectStoreExt};
use xxhash_rust::xxh3::Xxh3Default;

use super::{Checksum, IoTask, Location, create_folder, spawn_io};
use crate::Result;

/// Parts are all of one size, which some stores demand.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 2;
/// Smaller writes to a local file are gathered.
const WRITE_BYTES: usize = 64 << 10;
/// A local file goes to the disk in the background as it grows, which leaves little for its last sync.
const SYNC_BYTES: u64 = 8 << 20;

/// A file being written. A local one is visible as it grows, and is not synced at its end.
pub struct FileUpload {
    location: Location,
    target: Target,
    buffer: Vec<u8>,
    length: u64,
    /// Has the bytes written since the last checksum was taken.
    hasher: Xxh3Default,
    under_way: VecDeque<IoTask<()>>,
}

enum Target {
    Local {
        file: File,
        synced: u64,
        syncing: Option<std::thread::JoinHandle<std::io::Result<()>>>,
    },
    /// A file that stays below one part is sent in one request.
    Remote(Option<Box<dyn MultipartUpload>>),
}

impl FileUpload {
    pub fn new(location: Location) -> Result<Self> {
        let target = match &location.local_path {
            Some(path) => {
                let file = path.parent().map_or(Ok(()), create_folder).and_then(|()| File::create_new(path));
                let file = file.map_err(|error| location.io_error("create", error))?;
                Target::Local { file, synced: 0, syncing: None }
            }
            None => Target::Remote(None),
        };
        let hasher = Xxh3Default::new();
        Ok(Self { location, target, buffer: Vec::new(), length: 0, hasher, under_way: VecDeque::new() })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// The checksum of the bytes written since the last call, or since the start of the file.
    pub fn take_checksum(&mut self) -> Checksum {
        let checksum = Checksum::of_stream(&self.hasher);
        self.hasher.reset();
        checksum
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        if let Target::Local { .. } = self.target {
            if self.buffer.len() + bytes.len() >= WRITE_BYTES {
                return self.write_locally(bytes);
            }
        } else {
            while let Some((part, rest)) = bytes.split_at_checked(PART_BYTES - self.buffer.len()) {
                self.buffer.extend_from_slice(part);
                self.send_part()?;
                bytes = rest;
            }
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    fn write_locally(&mut self, bytes: &[u8]) -> Result<()> {
        let Target::Local { file, synced, syncing } = &mut self.target else { return Ok(()) };
        let mut write = || {
            file.write_all(&self.buffer)?;
            self.buffer.clear();
            file.write_all(bytes)?;
            if self.length - *synced >= SYNC_BYTES && syncing.as_ref().is_none_or(|sync| sync.is_finished()) {
                join(syncing.take())?;
                let file = file.try_clone()?;
                *syncing = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
                *synced = self.length;
            }
            Ok(())
        };
        write().map_err(|error: std::io::Error| self.location.io_error("write", error))
    }

    fn send_part(&mut self) -> Result<()> {
        let Target::Remote(parts) = &mut self.target else { return Ok(()) };
        let parts = match parts {
            Some(parts) => parts,
            None => {
                let file = self.location.clone();
                let begin = async move {
                    file.store.put_multipart(&file.path).await.map_err(|e| file.io_error("write", e))
                };
                parts.insert(spawn_io(begin).wait()?)
            }
        };
        if self.under_way.len() >= PARTS_IN_FLIGHT {
            self.under_way.pop_front().map_or(Ok(()), IoTask::wait)?;
        }
        let (part, file) = (parts.put_part(take(&mut self.buffer).into()), self.location.clone());
        self.under_way
            .push_back(spawn_io(async move { part.await.map_err(|error| file.io_error("write", error)) }));
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.write_locally(&[])?;
        if matches!(self.target, Target::Remote(Some(_))) && !self.buffer.is_empty() {
            self.send_part()?;
        }
        self.under_way.drain(..).try_for_each(IoTask::wait)?;
        let (file, rest) = (self.location.clone(), take(&mut self.buffer));
        let parts = match &mut self.target {
            // A failed sync is reported once, so its answer must not be dropped.
            Target::Local { syncing, .. } => {
                return join(syncing.take()).map_err(|e| file.io_error("write", e));
            }
            Target::Remote(parts) => parts.take(),
        };
        spawn_io(async move {
            let done = match parts {
                None => file.store.put(&file.path, rest.into()).await,
                Some(mut parts) => {
                    let done = parts.complete().await;
                    if done.is_err() {
                        let _ = parts.abort().await;
                    }
                    done
                }
            };
            done.map(drop).map_err(|error| file.io_error("write", error))
        })
        .wait()
    }
}

fn join(sync: Option<std::thread::JoinHandle<std::io::Result<()>>>) -> std::io::Result<()> {
    sync.map_or(Ok(()), |sync| sync.join().unwrap_or_else(|_| Err(std::io::Error::other("a sync panicked"))))
}

/// A store keeps, and charges for, the parts of an upload until it is ended.
impl Drop for FileUpload {
    fn drop(&mut self) {
        if let Target::Remote(parts) = &mut self.target
            && let Some(mut parts) = parts.take()
        {
            let _ = spawn_io(async move { Ok(parts.abort().await) }).wait();
        }
    }
}
