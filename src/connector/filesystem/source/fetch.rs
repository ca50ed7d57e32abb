//! Gets the bytes of listed files: with plain calls on this machine, and ahead of need from a store.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt};
use object_store::GetOptions;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use rayon::prelude::*;

use super::listing::{File, Place};
use super::stdin;
use crate::format::read::InputStream;
use crate::store::{self, IoTask};
use crate::{Error, Result};

/// One request costs about as much as this many more bytes in another.
const REMOTE_GAP: u64 = 512 << 10;
const REMOTE_PIECE: u64 = 4 << 20;
const REMOTE_REQUESTS: usize = 4;
const REMOTE_FILES: usize = 32;

fn failed(file: &str, cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot read {file}: {}", store::redact_urls(&cause.to_string())))
}

fn open(file: &File, path: &Path) -> Result<std::fs::File> {
    std::fs::File::open(path).map_err(|error| failed(&file.shown, error))
}

/// Opens a local file, provided that it still has the size that was listed.
pub fn as_listed(file: &File, path: &Path) -> Result<std::fs::File> {
    let opened = open(file, path)?;
    match opened.metadata().map_err(|error| failed(&file.shown, error))?.len() == file.size {
        true => Ok(opened),
        false => Err(failed(&file.shown, "it has changed since it was listed")),
    }
}

/// Parts of a file that are in memory, in order, each with its offset.
#[derive(Clone)]
pub struct Parts(Vec<(u64, Bytes)>);

/// Reads these parts of a local file on this thread.
pub fn local(file: &File, path: &Path, ranges: &[Range<u64>]) -> Result<Parts> {
    let mut opened = as_listed(file, path)?;
    let mut read = |range: &Range<u64>| {
        // Filling spare capacity saves clearing it first.
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        opened.seek(SeekFrom::Start(range.start))?;
        opened.by_ref().take(range.end - range.start).read_to_end(&mut bytes)?;
        Ok((range.start, bytes.into()))
    };
    let parts = ranges.iter().map(&mut read).collect::<io::Result<_>>();
    Ok(Parts(parts.map_err(|error| failed(&file.shown, error))?))
}

/// Starts to fetch these parts of a file in a store, provided that it is still the one that was listed.
pub fn remote(file: &File, ranges: &[Range<u64>]) -> IoTask<Parts> {
    let mut merged: Vec<Range<u64>> = Vec::new();
    for range in ranges.iter().filter(|range| !range.is_empty()) {
        match merged.last_mut() {
            Some(last) if range.start <= last.end + REMOTE_GAP => last.end = last.end.max(range.end),
            _ => merged.push(range.clone()),
        }
    }
    let File { place, shown, .. } = file.clone();
    store::spawn_io(async move {
        let Place::Remote(store, object) = &place else {
            return Err(Error::internal("a local file was fetched"));
        };
        let get = |range: Range<u64>| async move {
            let options = GetOptions {
                if_match: object.e_tag.clone(),
                range: Some(range.clone().into()),
                ..Default::default()
            };
            Ok((range.start, store.get_opts(&object.location, options).await?.bytes().await?))
        };
        let parts = futures::stream::iter(merged).map(get).buffered(REMOTE_REQUESTS).try_collect().await;
        parts.map(Parts).map_err(|error| match error {
            object_store::Error::Precondition { .. } => failed(&shown, "it has changed since it was listed"),
            other => failed(&shown, other),
        })
    })
}

pub fn range(file: &File, range: Range<u64>) -> Result<Bytes> {
    let ranges = std::slice::from_ref(&range);
    let parts = match &file.place {
        Place::Local(path) => local(file, path, ranges)?,
        _ => remote(file, ranges).wait()?,
    };
    Ok(parts.into_first())
}

impl Parts {
    pub fn into_first(self) -> Bytes {
        self.0.into_iter().next().map(|(_, bytes)| bytes).unwrap_or_default()
    }

    /// What is held from `start` on, which is at least `least` bytes.
    fn rest(&self, start: u64, least: usize) -> parquet::errors::Result<Bytes> {
        let part = self.0[..self.0.partition_point(|(offset, _)| *offset <= start)].last();
        let part = part.map(|(offset, bytes)| ((start - offset) as usize, bytes));
        let part = part.filter(|(skipped, bytes)| skipped.saturating_add(least) <= bytes.len());
        part.map(|(skipped, bytes)| bytes.slice(skipped..))
            .ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))
    }
}

impl Length for Parts {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(offset, bytes)| offset + bytes.len() as u64)
    }
}

impl ChunkReader for Parts {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.rest(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.rest(start, length)?.slice(..length))
    }
}

/// Runs `work`, which reads a little of each item's file, on all items at once. The first error wins.
pub fn for_each<T: Send, R: Send>(
    items: Vec<T>,
    file: impl Fn(&T) -> &File,
    work: impl Fn(T) -> Result<R> + Send + Sync,
) -> Result<Vec<R>> {
    let (count, is_remote) =
        (items.len(), items.first().is_some_and(|item| matches!(file(item).place, Place::Remote(..))));
    if count < 2 {
        return items.into_iter().map(work).collect();
    }
    let all = || items.into_par_iter().map(work).collect::<Vec<_>>().into_iter().collect();
    // Threads that wait for a store need no cores.
    match is_remote.then(|| rayon::ThreadPoolBuilder::new().num_threads(count.min(REMOTE_FILES)).build()) {
        Some(Ok(waiters)) => waiters.install(all),
        _ => all(),
    }
}

/// A file from the byte `start` on.
pub fn input(file: &File, start: u64) -> Result<InputStream> {
    let reader: Box<dyn Read + Send> = match &file.place {
        Place::Stdin => return Ok(stdin::input()),
        Place::Local(path) => {
            let mut opened = open(file, path)?;
            opened.seek(SeekFrom::Start(start)).map_err(|error| failed(&file.shown, error))?;
            Box::new(opened)
        }
        Place::Remote(..) => Box::new(Download {
            file: file.clone(),
            asked: start,
            ahead: VecDeque::new(),
            piece: Cursor::default(),
        }),
    };
    Ok(InputStream { reader, is_live: false })
}

/// Reads in ranges, so that no connection has to outlast a slow job.
struct Download {
    file: File,
    asked: u64,
    ahead: VecDeque<IoTask<Parts>>,
    piece: Cursor<Bytes>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.piece.has_remaining() {
            // A sample needs no more than the first piece.
            let requests = if self.asked == 0 { 1 } else { REMOTE_REQUESTS };
            while self.ahead.len() < requests && self.asked < self.file.size {
                let range = self.asked..self.file.size.min(self.asked + REMOTE_PIECE);
                self.asked = range.end;
                self.ahead.push_back(remote(&self.file, &[range]));
            }
            let Some(next) = self.ahead.pop_front() else { return Ok(0) };
            self.piece = Cursor::new(next.wait().map_err(io::Error::other)?.into_first());
        }
        self.piece.read(buffer)
    }
}
