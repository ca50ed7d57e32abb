//! Encodes one partition's rows into pieces.

use std::mem::take;
use std::sync::Arc;

use serde_json::Value;

use super::Target;
use super::ledger::{Piece, Written, to_json};
use super::partition::Sorter;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk};
use crate::connector::{Barrier, SinkWriter};
use crate::format::write::FileEncoder;
use crate::store::{FileUpload, StagingFolder};
use crate::time::Millis;

/// How many bytes of rows a writer sorts into folders at a time.
const SORTED_BYTES: usize = 32 << 20;

pub struct FileWriter {
    sorter: Sorter,
    pieces: Pieces,
    /// When the first row since the last barrier came.
    since: Option<Millis>,
}

/// The pieces since the last barrier. Those of a partitioned table share one staged file. Otherwise
/// each has its own, which can then be published without a copy.
struct Pieces {
    target: Arc<Target>,
    staging: StagingFolder,
    file: Option<(String, FileUpload)>,
    open: Option<Open>,
    done: Vec<Written>,
}

struct Open {
    folder: String,
    encoder: FileEncoder,
    start: u64,
    since: Millis,
}

impl FileWriter {
    pub fn new(target: Arc<Target>, staging: StagingFolder) -> Self {
        let pieces = Pieces { target, staging, file: None, open: None, done: Vec::new() };
        Self { sorter: Sorter::default(), pieces, since: None }
    }

    fn write_sorted(&mut self, since: Millis) -> Result<()> {
        let target = self.pieces.target.clone();
        take(&mut self.sorter)
            .drain(&target.partitioning, |folder, chunk| self.pieces.write(folder, chunk, since))
    }
}

impl SinkWriter for FileWriter {
    fn write(&mut self, chunk: &Chunk, now: Millis) -> Result<()> {
        if chunk.is_empty() {
            return Ok(());
        }
        let (since, partitioning) = (*self.since.get_or_insert(now), &self.pieces.target.partitioning);
        if partitioning.is_flat() {
            return self.pieces.write("", chunk, now);
        }
        self.sorter.add(chunk, partitioning)?;
        if self.sorter.bytes() >= SORTED_BYTES { self.write_sorted(since) } else { Ok(()) }
    }

    fn stage(&mut self, _: Barrier) -> Result<Value> {
        if let Some(since) = self.since.take() {
            self.write_sorted(since)?;
        }
        self.pieces.end_piece(false)?;
        self.pieces.end_file()?;
        to_json(&take(&mut self.pieces.done))
    }
}

impl Pieces {
    fn write(&mut self, folder: &str, chunk: &Chunk, since: Millis) -> Result<()> {
        if self.open.as_ref().is_some_and(|open| open.folder != folder) {
            self.end_piece(false)?;
        }
        // Sizes are checked between steps, so small files need small steps.
        let limit = self.target.rolling.bytes;
        let step = (limit / 512).clamp(16, CHUNK_ROWS as u64) as usize;
        for offset in (0..chunk.len()).step_by(step) {
            let (_, upload) = match &mut self.file {
                Some(file) => file,
                none => none.insert(self.staging.create_file()?),
            };
            let open = match &mut self.open {
                Some(open) => open,
                none => {
                    let start = upload.length();
                    let encoder = self.target.encoding.begin_file(&mut |bytes| upload.write(bytes))?;
                    none.insert(Open { folder: folder.to_owned(), encoder, start, since })
                }
            };
            let slice = (chunk.len() > step).then(|| chunk.slice(offset, step.min(chunk.len() - offset)));
            open.encoder.write(slice.as_ref().unwrap_or(chunk), &mut |bytes| upload.write(bytes))?;
            if upload.length() - open.start + open.encoder.buffered_bytes() >= limit {
                self.end_piece(true)?;
            }
        }
        Ok(())
    }

    fn end_piece(&mut self, full: bool) -> Result<()> {
        let (Some(open), Some((name, upload))) = (self.open.take(), &mut self.file) else { return Ok(()) };
        open.encoder.finish(&mut |bytes| upload.write(bytes))?;
        let alone = self.target.partitioning.is_flat();
        let length = upload.length() - open.start;
        let checksum = Some(upload.take_checksum());
        let piece = Piece { file: name.clone(), start: open.start, length, alone, merges: 0, checksum };
        self.done.push(Written { folder: open.folder, piece, since: open.since, full });
        if alone { self.end_file() } else { Ok(()) }
    }

    fn end_file(&mut self) -> Result<()> {
        self.file.take().map_or(Ok(()), |(_, upload)| upload.finish())
    }
}
