//! Joins Parquet files into one.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedFileWriter;

use super::{ParquetEncoding, ParquetWriter, failure};
use crate::chunk::CHUNK_ROWS;
use crate::format::file_encoding::{ByteSink, InputFiles, RandomAccessFile, drain};
use crate::format::parquet::statistics::file_statistics;
use crate::format::statistics::FileStatistics;
use crate::{Error, Result};

/// Files below both sizes are encoded anew, as they would make tiny row groups.
const SMALL_BYTES: u64 = 256 << 10;
const SMALL_ROWS: i64 = 16 * 1024;

impl ParquetEncoding {
    /// Writes the rows of files that have these columns as one file, in order, and returns its statistics.
    pub fn concatenate_row_groups(&self, inputs: InputFiles, out: ByteSink) -> Result<FileStatistics> {
        let mut joined = ConcatenatedFile { properties: self.properties.clone(), writer: None, out };
        let mut gathered: Option<ParquetWriter> = None;
        for input in inputs {
            let input = input?;
            if input.length() >= SMALL_BYTES {
                joined.add_gathered(gathered.take())?;
                joined.add(input.as_ref())?;
                continue;
            }
            let bytes = input.read(0..input.length())?;
            let reader = ParquetRecordBatchReaderBuilder::try_new(bytes.clone()).map_err(failure)?;
            if reader.metadata().file_metadata().num_rows() >= SMALL_ROWS {
                joined.add_gathered(gathered.take())?;
                joined.add(&bytes)?;
                continue;
            }
            let mut writer =
                gathered.take().map_or_else(|| ParquetWriter::new(self, reader.schema().clone()), Ok)?;
            for batch in reader.with_batch_size(CHUNK_ROWS).build().map_err(failure)? {
                writer.write(&batch?)?;
            }
            if writer.has_half_a_group() {
                joined.add_gathered(Some(writer))?;
            } else {
                gathered = Some(writer);
            }
        }
        joined.add_gathered(gathered)?;
        let writer = joined.writer.ok_or_else(|| Error::internal("no files to join"))?;
        let statistics = file_statistics(writer.schema_descr(), writer.flushed_row_groups());
        (joined.out)(&writer.into_inner().map_err(failure)?)?;
        Ok(statistics)
    }
}

/// A file made of the column chunks of others, which are copied as they are.
struct ConcatenatedFile<'a> {
    properties: Arc<WriterProperties>,
    writer: Option<SerializedFileWriter<Vec<u8>>>,
    out: ByteSink<'a>,
}

impl ConcatenatedFile<'_> {
    fn add_gathered(&mut self, gathered: Option<ParquetWriter>) -> Result<()> {
        gathered.map_or(Ok(()), |writer| self.add(&writer.into_bytes()?))
    }

    fn add(&mut self, input: &dyn RandomAccessFile) -> Result<()> {
        let metadata = footer(input)?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => {
                let schema = metadata.file_metadata().schema_descr().root_schema_ptr();
                none.insert(
                    SerializedFileWriter::new(Vec::new(), schema, self.properties.clone())
                        .map_err(failure)?,
                )
            }
        };
        for group in metadata.row_groups() {
            let ranges = group.columns().iter().map(|column| column.byte_range());
            let start = ranges.clone().map(|(start, _)| start).min().unwrap_or(0);
            let end = ranges.map(|(start, length)| start + length).max().unwrap_or(0);
            let window = FileSlice { start, bytes: input.read(start..end)? };
            let mut copy = writer.next_row_group().map_err(failure)?;
            for column in group.columns() {
                let chunk = ColumnCloseResult {
                    bytes_written: column.compressed_size() as u64,
                    rows_written: group.num_rows() as u64,
                    metadata: column.clone(),
                    bloom_filter: None,
                    column_index: None,
                    offset_index: None,
                };
                copy.append_column(&window, chunk).map_err(failure)?;
            }
            copy.close().map_err(failure)?;
            drain(writer.inner_mut(), self.out)?;
        }
        Ok(())
    }
}

fn footer(input: &dyn RandomAccessFile) -> Result<ParquetMetaData> {
    let end = input.length().saturating_sub(8);
    let tail = FooterTail::try_from(&input.read(end..input.length())?[..]).map_err(failure)?;
    let start = end.saturating_sub(tail.metadata_length() as u64);
    ParquetMetaDataReader::decode_metadata(&input.read(start..end)?).map_err(failure)
}

impl RandomAccessFile for Bytes {
    fn length(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.get_bytes(range.start, (range.end - range.start) as usize).map_err(failure)
    }
}

/// The bytes of a file from `start` on.
struct FileSlice {
    start: u64,
    bytes: Bytes,
}

impl Length for FileSlice {
    fn len(&self) -> u64 {
        self.start + self.bytes.length()
    }
}

impl ChunkReader for FileSlice {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.bytes.get_bytes(start.saturating_sub(self.start), length)
    }
}
