//! The traits for writing whole files, and for concatenating files of one format into one.

use std::fmt::Debug;
use std::ops::Range;

use bytes::Bytes;

use super::statistics::FileStatistics;
use crate::Result;
use crate::chunk::Chunk;

/// How many bytes [`RandomAccessFile::copy_to`] reads at a time.
const COPY_BYTES: u64 = 8 << 20;

/// Receives the bytes of a file, in order, as they are encoded.
pub type ByteSink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// The files to concatenate. The iterator opens each file when its turn comes.
pub type InputFiles<'a> = &'a mut dyn ExactSizeIterator<Item = Result<Box<dyn RandomAccessFile>>>;

/// A format together with one table's columns and options: all that is needed to write that table's files.
pub trait FileEncoding: Debug + Send + Sync {
    /// The bytes that every file starts with, such as a CSV header. Files can be concatenated only if their
    /// headers are equal.
    fn header(&self) -> &[u8];

    /// Starts a file, and writes its header to `out`.
    fn begin_file(&self, out: ByteSink) -> Result<Box<dyn FileEncoder>>;

    /// Writes the rows of files of this encoding, in order, as one file. A single input is copied as it is,
    /// whatever its format. Each input is dropped before the next is opened.
    ///
    /// Returns the statistics of the new file, if the format stores any.
    fn concatenate(&self, inputs: InputFiles, out: ByteSink) -> Result<Option<FileStatistics>>;

    /// Reads the statistics that a complete file stores. `None` if it stores none, or is of another format.
    fn read_statistics(&self, _file: &dyn RandomAccessFile) -> Result<Option<FileStatistics>> {
        Ok(None)
    }
}

/// Encodes the rows of one file.
pub trait FileEncoder: Send {
    /// Encodes a chunk, and writes to `out` whatever bytes are ready.
    fn write(&mut self, chunk: &Chunk, out: ByteSink) -> Result<()>;

    /// About how many bytes the encoder holds that it has not yet written out.
    fn buffered_bytes(&self) -> u64;

    /// Writes the rest of the file to `out`, and returns the file's row count and any column statistics.
    fn finish(self: Box<Self>, out: ByteSink) -> Result<FileStatistics>;
}

/// A complete file of which any range can be read.
pub trait RandomAccessFile {
    /// The file's size in bytes.
    fn length(&self) -> u64;

    fn read(&self, range: Range<u64>) -> Result<Bytes>;

    /// Writes the file to `out`, from the byte `start` to its end.
    fn copy_to(&self, start: u64, out: ByteSink) -> Result<()> {
        for part_start in (start..self.length()).step_by(COPY_BYTES as usize) {
            let part_end = self.length().min(part_start + COPY_BYTES);
            out(&self.read(part_start..part_end)?)?;
        }
        Ok(())
    }
}

/// Concatenates files that start with the same header, of `header_bytes` bytes, and have nothing else in common.
pub fn concatenate_after_header(inputs: InputFiles, header_bytes: usize, out: ByteSink) -> Result<()> {
    for (index, input) in inputs.enumerate() {
        let start = if index == 0 { 0 } else { header_bytes as u64 };
        input?.copy_to(start, out)?;
    }
    Ok(())
}

/// Writes the contents of `buffer` to `out`, and empties the buffer.
pub fn drain(buffer: &mut Vec<u8>, out: ByteSink) -> Result<()> {
    out(buffer)?;
    buffer.clear();
    Ok(())
}
