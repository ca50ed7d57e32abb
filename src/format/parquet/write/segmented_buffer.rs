//! A byte queue made of segments, so that a row group moves from its pages to its file without being in memory twice.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

/// Small writes are gathered into segments of up to this size.
const SEGMENT_BYTES: usize = 256 << 10;

/// A first-in, first-out byte buffer that frees each segment once it has been read.
#[derive(Default)]
pub struct SegmentedBuffer {
    segments: VecDeque<Vec<u8>>,
    /// The number of bytes of the first segment that have been read.
    read_offset: usize,
}

impl SegmentedBuffer {
    /// The number of unread bytes.
    pub fn len(&self) -> usize {
        self.segments.iter().map(Vec::len).sum::<usize>() - self.read_offset
    }

    /// Appends a segment without copying it.
    pub fn push_back(&mut self, segment: Vec<u8>) {
        self.segments.push_back(segment);
    }

    /// Prepends a segment without copying it. The buffer must not have been read from.
    pub fn push_front(&mut self, segment: Vec<u8>) {
        self.segments.push_front(segment);
    }

    /// Removes and returns all segments, in order. The buffer must not have been read from.
    pub fn drain_segments(&mut self) -> impl Iterator<Item = Vec<u8>> {
        self.segments.drain(..)
    }
}

impl Write for SegmentedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(last) = self.segments.back_mut()
            && last.len() + bytes.len() <= SEGMENT_BYTES
        {
            last.extend_from_slice(bytes);
        } else {
            // The first segment grows as needed, so that a small file takes little memory.
            let capacity = if self.segments.is_empty() { 0 } else { SEGMENT_BYTES };
            let mut segment = Vec::with_capacity(capacity);
            segment.extend_from_slice(bytes);
            self.segments.push_back(segment);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for SegmentedBuffer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.segments.pop_front_if(|first| first.len() == self.read_offset).is_some() {
            self.read_offset = 0;
        }
        let Some(first) = self.segments.front() else { return Ok(0) };
        let mut unread = &first[self.read_offset..];
        let count = unread.read(buffer)?;
        self.read_offset += count;
        Ok(count)
    }
}

/// The pages of a column chunk, as the [`ChunkReader`] from which the `parquet` crate copies them into a file.
///
/// The crate reads them once, from the start. Any other access fails, because reading frees them.
pub struct SinglePassChunk {
    /// `None` once the reader has been handed out.
    pages: Mutex<Option<SegmentedBuffer>>,
    byte_count: u64,
}

impl SinglePassChunk {
    pub fn new(pages: SegmentedBuffer) -> Self {
        let byte_count = pages.len() as u64;
        Self { pages: Mutex::new(Some(pages)), byte_count }
    }
}

impl Length for SinglePassChunk {
    fn len(&self) -> u64 {
        self.byte_count
    }
}

impl ChunkReader for SinglePassChunk {
    type T = SegmentedBuffer;

    fn get_read(&self, start: u64) -> Result<SegmentedBuffer> {
        match self.pages.lock().take() {
            Some(pages) if start == 0 => Ok(pages),
            _ => Err(random_access_error()),
        }
    }

    fn get_bytes(&self, _start: u64, _length: usize) -> Result<Bytes> {
        Err(random_access_error())
    }
}

fn random_access_error() -> ParquetError {
    ParquetError::General("a column's pages were not read in one pass".into())
}
