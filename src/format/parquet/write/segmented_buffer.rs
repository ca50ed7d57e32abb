//! Bytes in pieces, so that a row group moves from its pages to its file without ever being held twice.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

const PIECE_BYTES: usize = 256 << 10;

/// With the bytes of the first piece that have been read. A piece is freed once all of it has.
#[derive(Default)]
pub struct SegmentedBuffer(pub VecDeque<Vec<u8>>, usize);

impl SegmentedBuffer {
    pub fn len(&self) -> usize {
        self.0.iter().map(Vec::len).sum::<usize>() - self.1
    }
}

impl Write for SegmentedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.back_mut().filter(|last| last.len() + bytes.len() <= PIECE_BYTES) {
            Some(last) => last.extend_from_slice(bytes),
            None => {
                // The first grows as needed, so that a small file takes little room.
                let mut piece = Vec::with_capacity(if self.0.is_empty() { 0 } else { PIECE_BYTES });
                piece.extend_from_slice(bytes);
                self.0.push_back(piece);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for SegmentedBuffer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.pop_front_if(|first| first.len() == self.1).is_some() {
            self.1 = 0;
        }
        let count = self.0.front().map_or(Ok(0), |first| (&first[self.1..]).read(buffer))?;
        self.1 += count;
        Ok(count)
    }
}

/// A column's pages for the crate, which copies them in one pass from their start.
pub struct SinglePassChunk(Mutex<Option<SegmentedBuffer>>, u64);

impl SinglePassChunk {
    pub fn new(pages: SegmentedBuffer) -> Self {
        let length = pages.len() as u64;
        Self(Mutex::new(Some(pages)), length)
    }
}

impl Length for SinglePassChunk {
    fn len(&self) -> u64 {
        self.1
    }
}

fn out_of_turn() -> ParquetError {
    ParquetError::General("a column's pages were not read in one pass".into())
}

impl ChunkReader for SinglePassChunk {
    type T = SegmentedBuffer;

    fn get_read(&self, start: u64) -> Result<SegmentedBuffer> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
            .filter(|_| start == 0)
            .ok_or_else(out_of_turn)
    }

    fn get_bytes(&self, _: u64, _: usize) -> Result<Bytes> {
        Err(out_of_turn())
    }
}
