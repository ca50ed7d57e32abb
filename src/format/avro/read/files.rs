//! Opens container files, and cuts them into runs of whole blocks, which other threads then decode in parallel.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::datatypes::Fields;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::read_header_info;

use super::file_blocks::{AvroBlockDecoder, describe_record};
use super::record_plan::RecordPlan;
use super::table::AvroTable;
use crate::format::avro::binary::DatumCursor;
use crate::format::avro::codec::{BlockCodec, MAGIC_BYTES, SYNC_MARKER_BYTES, check_block_size};
use crate::format::avro::options::AvroOptions;
use crate::format::avro::schema::parser::parse_schema;
use crate::format::avro::schema::types::AvroType;
use crate::format::block::{
    BlockDecoder, BlockReader, FileDecoder, RecordBlock, RecordOffset, SchemaInference,
};
use crate::format::input_stream::{Decompressed, InputStream};
use crate::format::panics::catch_panic;
use crate::format::schema::merge_fields;
use crate::options::Options;
use crate::{Error, Result};

/// A `RecordBlock` ends with the block of Avro's that brings it to this many records, or to about this many bytes after
/// decompression.
const RECORD_BLOCK_BYTES: usize = 1 << 20;
const RECORD_BLOCK_RECORDS: usize = 1 << 16;

/// The most records in one of Avro's blocks. Records may take no bytes, so its size does not bound their number.
const MAX_BLOCK_RECORDS: usize = 1 << 24;

/// The most bytes that a `long` takes.
const MAX_LONG_BYTES: usize = 10;

/// The name of the one column of a file whose values are not records.
const LONE_COLUMN: &str = "value";

/// A container file whose header has been read.
struct ContainerFile {
    /// The file from its first block on.
    input: BufReader<Box<dyn Read + Send>>,
    is_live: bool,
    /// Whether the file is also compressed as a whole.
    was_compressed: bool,
    header_bytes: u64,
    schema: AvroType,
    codec: BlockCodec,
    sync_marker: [u8; SYNC_MARKER_BYTES],
}

impl ContainerFile {
    fn open(input: InputStream) -> Result<Self> {
        let Decompressed { mut stream, was_compressed } = input.decompress().map_err(read_error)?;
        let head = stream.read_head(MAGIC_BYTES.len(), MAGIC_BYTES.len()).map_err(read_error)?;
        if !head.starts_with(MAGIC_BYTES) {
            return Err(Error::failed("it is not an Avro container file"));
        }
        let InputStream { reader, is_live } = stream.prepend(head);
        let mut input = BufReader::new(reader);
        let header = catch_panic(|| read_header_info(&mut input)).and_then(Result::ok);
        let header = header
            .ok_or_else(|| Error::failed("the file's header is damaged, or cannot be read to its end"))?;
        let codec_name = match header.compression() {
            Ok(None) => "null",
            Ok(Some(CompressionCodec::Deflate)) => "deflate",
            Ok(Some(CompressionCodec::Snappy)) => "snappy",
            Ok(Some(CompressionCodec::ZStandard)) => "zstandard",
            Ok(Some(CompressionCodec::Bzip2)) => "bzip2",
            Ok(Some(CompressionCodec::Xz)) => "xz",
            Err(_) => return Err(Error::failed("the file's header names an unknown codec")),
        };
        let schema = header.writer_schema().map_err(|_| Error::failed("the file's header has no schema"))?;
        Ok(Self {
            input,
            is_live,
            was_compressed,
            header_bytes: header.header_len(),
            schema: parse_schema(&schema.json_string)?,
            codec: BlockCodec::parse(codec_name)?,
            sync_marker: header.sync(),
        })
    }

    /// Appends the next block to `contents`, and returns its number of records. `None` at the end of the file.
    fn copy_block(&mut self, contents: &mut Vec<u8>) -> io::Result<Option<usize>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let record_count = self.copy_length(contents)?;
        if record_count > MAX_BLOCK_RECORDS {
            return Err(io::Error::other(format!(
                "a block has more than the limit of {MAX_BLOCK_RECORDS} records"
            )));
        }
        let data_bytes = self.copy_length(contents)?;
        check_block_size(data_bytes)?;
        let wanted = data_bytes + SYNC_MARKER_BYTES;
        if self.input.by_ref().take(wanted as u64).read_to_end(contents)? < wanted {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if !contents.ends_with(&self.sync_marker) {
            return Err(io::Error::other("a block does not end with the file's sync marker"));
        }
        Ok(Some(record_count))
    }

    /// Appends the next `long` to `contents`, and returns its value.
    fn copy_length(&mut self, contents: &mut Vec<u8>) -> io::Result<usize> {
        let start = contents.len();
        let mut byte = [0x80];
        while byte[0] >= 0x80 && contents.len() - start < MAX_LONG_BYTES {
            self.input.read_exact(&mut byte)?;
            contents.extend(byte);
        }
        DatumCursor::new(&contents[start..]).read_length().map_err(io::Error::other)
    }
}

fn read_error(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        return Error::failed("the file ends within a block");
    }
    Error::failed(format!("cannot read the file: {error}"))
}

/// Opens the container files of one table.
pub struct AvroFileDecoder {
    pub table: Arc<AvroTable>,
}

impl FileDecoder for AvroFileDecoder {
    fn open(&self, input: InputStream, file: Arc<str>) -> Result<Box<dyn BlockReader>> {
        let container = ContainerFile::open(input).map_err(|error| error.at(&*file))?;
        let plan = RecordPlan::new(&container.schema, &self.table).map_err(|error| error.at(&*file))?;
        let decoder = AvroBlockDecoder { table: self.table.clone(), plan, codec: container.codec, file };
        let offset = RecordOffset { bytes: container.header_bytes, lines: 0 };
        Ok(Box::new(AvroBlockReader {
            container,
            offset,
            decoder: Arc::new(decoder),
            compression_ratio: None,
        }))
    }
}

/// Reads the blocks of one container file.
struct AvroBlockReader {
    container: ContainerFile,
    /// Where the next block starts. Its `lines` count records.
    offset: RecordOffset,
    decoder: Arc<AvroBlockDecoder>,
    /// That of the first block that was read, which stands for the whole file.
    compression_ratio: Option<usize>,
}

impl AvroBlockReader {
    /// Whether blocks with these `contents` and `records` are enough for one `RecordBlock`.
    fn is_full(&mut self, contents: &[u8], records: usize) -> bool {
        if records >= RECORD_BLOCK_RECORDS || contents.len() >= RECORD_BLOCK_BYTES {
            return true;
        }
        if records == 0 {
            return false;
        }
        let ratio = *self.compression_ratio.get_or_insert_with(|| self.decoder.compression_ratio(contents));
        contents.len() >= RECORD_BLOCK_BYTES / ratio
    }
}

impl BlockReader for AvroBlockReader {
    fn seek(&mut self, offset: RecordOffset, reopen: &dyn Fn(u64) -> Result<InputStream>) -> Result<()> {
        // The sync marker before the offset shows that a block does start there.
        let marker_start = offset.bytes.saturating_sub(SYNC_MARKER_BYTES as u64);
        let container = &mut self.container;
        let file = &self.decoder.file;
        if offset.bytes <= self.offset.bytes {
            return Ok(());
        }
        if container.was_compressed {
            let mut skipped = container.input.by_ref().take(marker_start.saturating_sub(self.offset.bytes));
            io::copy(&mut skipped, &mut io::sink()).map_err(|error| read_error(error).at(&**file))?;
        } else {
            container.input = BufReader::new(reopen(marker_start)?.reader);
        }
        let mut marker = [0; SYNC_MARKER_BYTES];
        container.input.read_exact(&mut marker).map_err(|error| read_error(error).at(&**file))?;
        if marker != container.sync_marker {
            return Err(Error::failed(format!("{file} has no block at the checkpoint's position")));
        }
        self.offset = offset;
        Ok(())
    }

    fn next_block(&mut self) -> Result<RecordBlock> {
        let start = self.offset;
        let mut contents = Vec::new();
        let mut records = 0;
        let is_last = loop {
            let copied = self.container.copy_block(&mut contents).map_err(|error| {
                read_error(error).at(describe_record(&self.decoder.file, start.lines + records as u64))
            })?;
            let Some(block_records) = copied else { break true };
            records += block_records;
            // The next block of a pipe may never come.
            if self.container.is_live || self.is_full(&contents, records) {
                break false;
            }
        };
        self.offset =
            RecordOffset { bytes: start.bytes + contents.len() as u64, lines: start.lines + records as u64 };
        Ok(RecordBlock {
            contents: contents.into(),
            start,
            end: self.offset,
            is_last,
            input_bytes_read: self.offset.bytes,
            max_rows: records,
            contents_start: if self.container.was_compressed { None } else { Some(0) },
            decoder: self.decoder(),
        })
    }

    fn decoder(&self) -> Arc<dyn BlockDecoder> {
        self.decoder.clone()
    }
}

/// Takes a table's columns from its option `schema`, or else merges those in the headers of its files.
pub struct AvroSchemaInference {
    pub options: AvroOptions,
    /// The session's time zone.
    pub zone: Arc<str>,
    pub columns: Fields,
}

impl SchemaInference for AvroSchemaInference {
    fn add_file(&mut self, input: InputStream, file: &str) -> Result<()> {
        let schema = match &self.options.schema {
            Some(schema) => Ok(schema.avro_type.clone()),
            None => ContainerFile::open(input).map(|container| container.schema),
        };
        let columns = schema.and_then(|schema| self.options.columns_for(&schema, &self.zone, LONE_COLUMN));
        let merged = columns.and_then(|columns| merge_fields(&self.columns, &columns));
        self.columns = merged.map_err(|error| error.at(file))?;
        Ok(())
    }

    fn reads_only_headers(&self) -> bool {
        true
    }

    fn finish(self: Box<Self>, _zone: &Arc<str>, _options: &mut Options) -> Fields {
        self.columns
    }
}
