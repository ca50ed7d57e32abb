//! Writes files of lines in any text format, compressed or not.

use crate::Result;
use crate::chunk::Chunk;
use crate::format::compression::{Compressor, FileCompression};
use crate::format::file_encoding::{
    ByteSink, FileEncoder, FileEncoding, InputFiles, concatenate_after_header,
};
use crate::format::line_encoder::LineEncoder;
use crate::format::statistics::FileStatistics;

/// How the text files of one table are written.
#[derive(Debug)]
pub struct TextFileEncoding {
    lines: LineEncoder,
    compression: FileCompression,
    /// The header line, compressed as a stream of its own so that concatenation can leave it out.
    header: Vec<u8>,
}

impl TextFileEncoding {
    pub fn new(lines: LineEncoder, compression: FileCompression) -> Result<Self> {
        let header_line = lines.header()?;
        let mut header = Vec::new();
        if !header_line.is_empty() {
            let mut append = |bytes: &[u8]| {
                header.extend_from_slice(bytes);
                Ok(())
            };
            let mut compressor = Compressor::new(compression)?;
            compressor.write(&header_line, &mut append)?;
            compressor.finish(&mut append)?;
        }
        Ok(Self { lines, compression, header })
    }
}

impl FileEncoding for TextFileEncoding {
    fn header(&self) -> &[u8] {
        &self.header
    }

    fn begin_file(&self, out: ByteSink) -> Result<Box<dyn FileEncoder>> {
        out(&self.header)?;
        Ok(Box::new(TextFileEncoder {
            lines: self.lines.clone(),
            text: Vec::new(),
            compressor: Compressor::new(self.compression)?,
            row_count: 0,
        }))
    }

    fn concatenate(&self, inputs: InputFiles, out: ByteSink) -> Result<Option<FileStatistics>> {
        concatenate_after_header(inputs, self.header.len(), out)?;
        Ok(None)
    }
}

/// Encodes the rows of one text file.
struct TextFileEncoder {
    lines: LineEncoder,
    /// The lines of the current chunk. The buffer is reused.
    text: Vec<u8>,
    compressor: Compressor,
    row_count: u64,
}

impl FileEncoder for TextFileEncoder {
    fn write(&mut self, chunk: &Chunk, out: ByteSink) -> Result<()> {
        self.text.clear();
        self.lines.encode(chunk, &mut self.text)?;
        self.row_count += chunk.len() as u64;
        self.compressor.write(&self.text, out)
    }

    fn buffered_bytes(&self) -> u64 {
        0
    }

    fn finish(self: Box<Self>, out: ByteSink) -> Result<FileStatistics> {
        self.compressor.finish(out)?;
        Ok(FileStatistics { row_count: self.row_count, columns: Vec::new() })
    }
}
