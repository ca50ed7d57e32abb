//! Decompresses and decodes the blocks of one container file.

use std::borrow::Cow;
use std::sync::Arc;

use super::record_plan::RecordPlan;
use super::row_buffer::AvroRowBuffer;
use super::table::AvroTable;
use crate::chunk::{CHUNK_ROWS, RowPositions, cut_into_chunks};
use crate::format::avro::binary::{DatumCursor, DatumResult};
use crate::format::avro::codec::{BlockCodec, SYNC_MARKER_BYTES};
use crate::format::block::{BlockDecoder, BlockPrefix, BlockSpan};
use crate::format::decoded::DecodedRows;
use crate::{Error, Result};

/// Everything that is needed to decode any blocks of one file. A `RecordBlock` holds one or more of Avro's blocks.
pub struct AvroBlockDecoder {
    pub table: Arc<AvroTable>,
    pub plan: RecordPlan,
    pub codec: BlockCodec,
    pub file: Arc<str>,
}

/// The records of one of Avro's blocks.
struct ContainerBlock<'a> {
    record_count: usize,
    data: Cow<'a, [u8]>,
}

/// Reads the block at `cursor`, and leaves it compressed. The file's reader has checked its sync marker.
fn read_block<'a>(cursor: &mut DatumCursor<'a>) -> DatumResult<(usize, &'a [u8])> {
    let record_count = cursor.read_length()?;
    let data = cursor.read_bytes()?;
    cursor.read_fixed(SYNC_MARKER_BYTES)?;
    Ok((record_count, data))
}

impl AvroBlockDecoder {
    /// How many times larger the blocks in `contents` become by decompression, and at least 1. A damaged block is left
    /// for decoding to report.
    pub fn compression_ratio(&self, contents: &[u8]) -> usize {
        let mut cursor = DatumCursor::new(contents);
        let mut decompressed_bytes = 0;
        while let Ok((_, compressed)) = read_block(&mut cursor) {
            decompressed_bytes += self.codec.decompress(compressed).map_or(0, |data| data.len());
        }
        (decompressed_bytes / contents.len().max(1)).max(1)
    }

    fn decompress<'a>(
        &self,
        contents: &'a [u8],
        positions: &RecordPositions,
    ) -> Result<Vec<ContainerBlock<'a>>> {
        let mut blocks = Vec::new();
        let mut records_before = 0;
        let mut cursor = DatumCursor::new(contents);
        while !cursor.rest.is_empty() {
            let damaged = |cause: &dyn std::fmt::Display| {
                Error::failed(format!("cannot read a block: {cause}"))
                    .at(positions.describe_record(records_before))
            };
            let (record_count, compressed) = read_block(&mut cursor).map_err(|cause| damaged(&cause))?;
            let data = self.codec.decompress(compressed).map_err(|error| damaged(&error))?;
            blocks.push(ContainerBlock { record_count, data });
            records_before += record_count;
        }
        Ok(blocks)
    }

    /// Adds the rows of a block to `rows`, and the bytes of each of its records to `records`.
    fn read_records<'a>(
        &self,
        block: &'a ContainerBlock,
        rows: &mut AvroRowBuffer,
        records: &mut Vec<&'a [u8]>,
    ) -> Result<()> {
        let mut rest: &[u8] = &block.data;
        for _ in 0..block.record_count {
            let mut cursor = DatumCursor::new(rest);
            self.plan.read(&mut cursor, records.len() as u32, rows)?;
            records.push(cursor.read_since(rest));
            rest = cursor.rest;
        }
        if rest.is_empty() { Ok(()) } else { Err(Error::failed("a block goes on after its last record")) }
    }
}

impl BlockDecoder for AvroBlockDecoder {
    fn decode(&self, span: &BlockSpan, contents: &[u8]) -> Result<DecodedRows> {
        let mut positions = RecordPositions {
            file: self.file.clone(),
            records_before: span.lines_before,
            row_records: Vec::new(),
        };
        let blocks = self.decompress(contents, &positions)?;
        let mut rows = AvroRowBuffer::new(&self.table, CHUNK_ROWS);
        let mut records = Vec::new();
        for block in &blocks {
            // Nothing shows where the record after a damaged one starts, so the damage cannot be skipped.
            self.read_records(block, &mut rows, &mut records).map_err(|error| {
                error.with_prefix("the file is damaged").at(positions.describe_record(records.len()))
            })?;
        }
        let decoded = rows.finish(&records, &|record| positions.describe_record(record))?;
        positions.row_records = decoded.message_indices;
        Ok(DecodedRows {
            chunks: cut_into_chunks(&decoded.chunk),
            positions: Arc::new(positions),
            bad_records: decoded.bad_records,
        })
    }

    /// A file can be cut only between Avro's blocks, so the first of them is taken whole.
    fn prefix(&self, contents: &[u8], max_rows: usize) -> BlockPrefix {
        let mut prefix = BlockPrefix { bytes: 0, lines: 0, max_rows: 0 };
        let mut cursor = DatumCursor::new(contents);
        while let Ok((record_count, _)) = read_block(&mut cursor) {
            let records = prefix.lines + record_count;
            if prefix.lines > 0 && records > max_rows {
                break;
            }
            prefix =
                BlockPrefix { bytes: cursor.read_since(contents).len(), lines: records, max_rows: records };
        }
        prefix
    }
}

/// A record's position as errors show it. `records_before` is the number of the file's records before it.
pub fn describe_record(file: &str, records_before: u64) -> String {
    format!("{file}, record {}", records_before + 1)
}

/// The file and record that each row of a `RecordBlock` was read from.
#[derive(Debug)]
struct RecordPositions {
    file: Arc<str>,
    /// The number of the file's records before the block.
    records_before: u64,
    /// For each row, its record within the block, counted from 0.
    row_records: Vec<u32>,
}

impl RecordPositions {
    fn describe_record(&self, record_in_block: usize) -> String {
        describe_record(&self.file, self.records_before + record_in_block as u64)
    }
}

impl RowPositions for RecordPositions {
    fn describe(&self, row: usize) -> String {
        match self.row_records.get(row) {
            Some(record) => self.describe_record(*record as usize),
            None => self.file.to_string(),
        }
    }
}
