//! Writes container files. Those of one table have the same header, so they are concatenated by copying their blocks.
//!
//! `arrow-avro`'s own file writer gives each file a random sync marker, so its files could not be joined in this way.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::records::AvroRecordEncoder;
use crate::chunk::Chunk;
use crate::format::avro::binary::{write_bytes, write_long};
use crate::format::avro::codec::{BlockCodec, MAGIC_BYTES, SYNC_MARKER_BYTES};
use crate::format::file_encoding::{
    ByteSink, FileEncoder, FileEncoding, InputFiles, concatenate_after_header,
};
use crate::format::statistics::FileStatistics;
use crate::{Error, Result};

/// A block ends with the record that brings it to this size, before compression. It is the default of Avro in Java.
const BLOCK_BYTES: usize = 64_000;

/// How the container files of one table are written.
#[derive(Clone, Debug)]
pub struct AvroFileEncoding {
    records: Arc<AvroRecordEncoder>,
    codec: BlockCodec,
    /// It ends with the sync marker.
    header: Arc<[u8]>,
}

impl AvroFileEncoding {
    pub fn new(records: AvroRecordEncoder, schema_json: &str, codec: BlockCodec) -> Self {
        let metadata = [("avro.schema", schema_json), ("avro.codec", codec.name())];
        let mut header = MAGIC_BYTES.to_vec();
        write_long(metadata.len() as i64, &mut header);
        for (key, value) in metadata {
            write_bytes(key.as_bytes(), &mut header);
            write_bytes(value.as_bytes(), &mut header);
        }
        write_long(0, &mut header);
        // The sync marker is usually random. This one is the same in every process and attempt of a job.
        let sync_marker = xxh3_128(&header).to_le_bytes();
        header.extend(sync_marker);
        Self { records: Arc::new(records), codec, header: header.into() }
    }
}

impl FileEncoding for AvroFileEncoding {
    fn header(&self) -> &[u8] {
        &self.header
    }

    fn begin_file(&self, out: ByteSink) -> Result<Box<dyn FileEncoder>> {
        out(&self.header)?;
        Ok(Box::new(AvroFileEncoder {
            encoding: self.clone(),
            block: Vec::new(),
            block_records: 0,
            row_count: 0,
        }))
    }

    fn concatenate(&self, inputs: InputFiles, out: ByteSink) -> Result<Option<FileStatistics>> {
        concatenate_after_header(inputs, self.header.len(), out)?;
        Ok(None)
    }
}

/// Encodes the rows of one container file.
struct AvroFileEncoder {
    encoding: AvroFileEncoding,
    /// The records of the block that has not been written yet.
    block: Vec<u8>,
    block_records: i64,
    row_count: u64,
}

impl AvroFileEncoder {
    fn write_block(&mut self, out: ByteSink) -> Result<()> {
        let AvroFileEncoding { codec, header, .. } = &self.encoding;
        let data = codec
            .compress(&self.block)
            .map_err(|error| Error::failed(format!("cannot compress: {error}")))?;
        let mut sizes = Vec::new();
        write_long(self.block_records, &mut sizes);
        write_long(data.len() as i64, &mut sizes);
        out(&sizes)?;
        out(&data)?;
        out(&header[header.len() - SYNC_MARKER_BYTES..])?;
        self.block.clear();
        self.block_records = 0;
        Ok(())
    }
}

impl FileEncoder for AvroFileEncoder {
    fn write(&mut self, chunk: &Chunk, out: ByteSink) -> Result<()> {
        let records = self.encoding.records.encode(chunk)?;
        for bounds in records.offsets().windows(2) {
            self.block.extend_from_slice(&records.bytes()[bounds[0]..bounds[1]]);
            self.block_records += 1;
            if self.block.len() >= BLOCK_BYTES {
                self.write_block(out)?;
            }
        }
        self.row_count += chunk.len() as u64;
        Ok(())
    }

    fn buffered_bytes(&self) -> u64 {
        self.block.len() as u64
    }

    fn finish(mut self: Box<Self>, out: ByteSink) -> Result<FileStatistics> {
        if self.block_records > 0 {
            self.write_block(out)?;
        }
        Ok(FileStatistics { row_count: self.row_count, columns: Vec::new() })
    }
}
