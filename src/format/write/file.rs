//! Encodes whole files in any format, and joins files of one format into one.

use std::io::{self, Write};
use std::ops::Range;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use flate2::write::GzEncoder;

use super::LineEncoder;
use crate::chunk::Chunk;
use crate::format::FormatKind;
use crate::format::parquet::write;
use crate::format::parquet::write::ParquetEncoding;
use crate::options::{self, Options};
use crate::{Error, Result};

const COPY_BYTES: u64 = 8 << 20;

/// Takes the bytes of a file as they are made.
pub type ByteSink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// A whole file that can be read in parts.
pub trait RandomAccessFile {
    fn length(&self) -> u64;

    fn read(&self, range: Range<u64>) -> Result<Bytes>;

    /// Copies it but for its first `skip` bytes.
    fn copy(&self, skip: u64, out: ByteSink) -> Result<()> {
        let mut starts = (skip..self.length()).step_by(COPY_BYTES as usize);
        starts.try_for_each(|start| out(&self.read(start..self.length().min(start + COPY_BYTES))?))
    }
}

pub fn drain(buffer: &mut Vec<u8>, out: ByteSink) -> Result<()> {
    out(buffer)?;
    buffer.clear();
    Ok(())
}

/// How a text file is compressed. Both formats allow one stream after another in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileCompression {
    None,
    Gzip,
    Zstd,
}

impl FileCompression {
    pub fn parse(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "none" | "uncompressed" => Ok(Self::None),
            "gzip" | "gz" => Ok(Self::Gzip),
            "zstd" | "zst" => Ok(Self::Zstd),
            _ => Err(options::unknown_name("compression", name, ["gzip", "zstd", "none"])),
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        }
    }

    fn stream(self) -> io::Result<Stream> {
        Ok(match self {
            Self::None => Stream::Plain,
            Self::Gzip => Stream::Gzip(GzEncoder::new(Vec::new(), flate2::Compression::new(3))),
            Self::Zstd => Stream::Zstd(zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?),
        })
    }
}

enum Stream {
    Plain,
    Gzip(GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

fn cannot_compress(error: io::Error) -> Error {
    Error::failed(format!("cannot compress: {error}"))
}

impl Stream {
    fn write(&mut self, text: &[u8], out: ByteSink) -> Result<()> {
        let compressed = match self {
            Self::Plain => return out(text),
            Self::Gzip(stream) => stream.write_all(text).map(|()| stream.get_mut()),
            Self::Zstd(stream) => stream.write_all(text).map(|()| stream.get_mut()),
        };
        drain(compressed.map_err(cannot_compress)?, out)
    }

    fn finish(self, out: ByteSink) -> Result<()> {
        let rest = match self {
            Self::Plain => return Ok(()),
            Self::Gzip(stream) => stream.finish(),
            Self::Zstd(stream) => stream.finish(),
        };
        out(&rest.map_err(cannot_compress)?)
    }
}

/// A format with its columns and options.
#[derive(Clone, Debug)]
pub struct FileEncoding(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Parquet(Box<ParquetEncoding>),
    /// The header is compressed by itself, so that a join can leave it out.
    Text {
        lines: LineEncoder,
        codec: FileCompression,
        header: Vec<u8>,
    },
}

impl FileEncoding {
    pub fn new(
        format: FormatKind,
        schema: SchemaRef,
        options: &Options,
        codec: FileCompression,
    ) -> Result<Self> {
        if format == FormatKind::Parquet {
            if codec != FileCompression::None {
                return Err(Error::invalid("a Parquet file cannot be compressed as a whole")
                    .help("set 'parquet.compression'")
                    .near("compression"));
            }
            return Ok(Self(Kind::Parquet(Box::new(ParquetEncoding::new(schema, options)?))));
        }
        let lines = LineEncoder::for_file(format, schema, options)?;
        let (text, mut header) = (lines.header()?, Vec::new());
        if !text.is_empty() {
            let mut keep = |bytes: &[u8]| header.write_all(bytes).map_err(cannot_compress);
            let mut stream = codec.stream().map_err(cannot_compress)?;
            stream.write(&text, &mut keep)?;
            stream.finish(&mut keep)?;
        }
        Ok(Self(Kind::Text { lines, codec, header }))
    }

    /// The bytes that every file starts with. Files can be joined only if they agree in them.
    pub fn header(&self) -> &[u8] {
        match &self.0 {
            Kind::Parquet(_) => &[],
            Kind::Text { header, .. } => header,
        }
    }

    /// Begins a file.
    pub fn begin_file(&self, out: ByteSink) -> Result<FileEncoder> {
        out(self.header())?;
        Ok(FileEncoder(match &self.0 {
            Kind::Parquet(parquet) => Encoder::Parquet(Box::new(parquet.writer()?)),
            Kind::Text { lines, codec, .. } => {
                let stream = Box::new(codec.stream().map_err(cannot_compress)?);
                Encoder::Text { lines: lines.clone(), text: Vec::new(), stream }
            }
        }))
    }

    /// Writes files of this format as one. A single file is copied, whatever its format.
    /// Each input is dropped before the next is made.
    pub fn concatenate(
        &self,
        inputs: impl ExactSizeIterator<Item = Result<impl RandomAccessFile>>,
        out: ByteSink,
    ) -> Result<()> {
        match &self.0 {
            Kind::Parquet(parquet) if inputs.len() > 1 => parquet.concatenate(inputs, out),
            _ => inputs.enumerate().try_for_each(|(index, input)| {
                input?.copy(if index == 0 { 0 } else { self.header().len() as u64 }, out)
            }),
        }
    }
}

/// One file in the making.
pub struct FileEncoder(Encoder);

enum Encoder {
    Parquet(Box<write::ParquetWriter>),
    Text { lines: LineEncoder, text: Vec<u8>, stream: Box<Stream> },
}

impl FileEncoder {
    pub fn write(&mut self, chunk: &Chunk, out: ByteSink) -> Result<()> {
        match &mut self.0 {
            Encoder::Parquet(writer) => {
                writer.write(&chunk.batch)?;
                writer.drain(out)
            }
            Encoder::Text { lines, text, stream } => {
                text.clear();
                lines.encode(chunk, text)?;
                stream.write(text, out)
            }
        }
    }

    /// About how many bytes it has yet to give out.
    pub fn buffered_bytes(&self) -> u64 {
        match &self.0 {
            Encoder::Parquet(writer) => writer.buffered_bytes() as u64,
            Encoder::Text { .. } => 0,
        }
    }

    pub fn finish(self, out: ByteSink) -> Result<()> {
        match self.0 {
            Encoder::Parquet(writer) => writer.finish(out),
            Encoder::Text { stream, .. } => stream.finish(out),
        }
    }
}
