//! Concatenates Parquet files into one. Row groups are copied without decoding, except those of small files.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedFileWriter;

use super::encoding::ParquetEncoding;
use super::error::write_error;
use super::writer::ParquetWriter;
use crate::chunk::CHUNK_ROWS;
use crate::format::file_encoding::{ByteSink, InputFiles, RandomAccessFile, drain};
use crate::format::parquet::statistics::file_statistics;
use crate::format::statistics::FileStatistics;
use crate::{Error, Result};

// A file below both sizes is decoded and encoded again with its neighbours, because it would make a tiny row group.
const SMALL_FILE_BYTES: u64 = 256 << 10;
const SMALL_FILE_ROWS: i64 = 16 * 1024;

impl ParquetEncoding {
    /// Writes the rows of `inputs` in order as one file, and returns its statistics. The inputs must have the columns
    /// of this encoding.
    pub fn concatenate_row_groups(&self, inputs: InputFiles, out: ByteSink) -> Result<FileStatistics> {
        let mut output = ConcatenatedFile { properties: self.properties.clone(), writer: None, out };
        // The rows of the latest consecutive small files, which are not in `output` yet.
        let mut small_files: Option<ParquetWriter> = None;
        for input in inputs {
            let input = input?;
            if input.length() >= SMALL_FILE_BYTES {
                output.append_reencoded(small_files.take())?;
                output.append_file(input.as_ref())?;
                continue;
            }
            let bytes = input.read(0..input.length())?;
            let reader = ParquetRecordBatchReaderBuilder::try_new(bytes.clone()).map_err(write_error)?;
            if reader.metadata().file_metadata().num_rows() >= SMALL_FILE_ROWS {
                output.append_reencoded(small_files.take())?;
                output.append_file(&bytes)?;
                continue;
            }
            let writer = match &mut small_files {
                Some(writer) => writer,
                None => small_files.insert(self.writer_for_schema(reader.schema().clone())?),
            };
            for batch in reader.with_batch_size(CHUNK_ROWS).build().map_err(write_error)? {
                writer.write(&batch?)?;
            }
            if writer.has_half_a_row_group() {
                output.append_reencoded(small_files.take())?;
            }
        }
        output.append_reencoded(small_files)?;
        output.finish()
    }
}

/// An output file that is made of the column chunks of other files, copied byte for byte.
struct ConcatenatedFile<'a> {
    properties: Arc<WriterProperties>,
    /// Created with the schema of the first file that is appended.
    writer: Option<SerializedFileWriter<Vec<u8>>>,
    out: ByteSink<'a>,
}

impl ConcatenatedFile<'_> {
    /// Finishes the file into which small inputs were encoded again, if there is one, and appends its row groups.
    fn append_reencoded(&mut self, small_files: Option<ParquetWriter>) -> Result<()> {
        match small_files {
            Some(writer) => self.append_file(&writer.into_bytes()?),
            None => Ok(()),
        }
    }

    /// Appends all row groups of `input`, holding one at a time in memory.
    fn append_file(&mut self, input: &dyn RandomAccessFile) -> Result<()> {
        let metadata = read_metadata(input)?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                let schema = metadata.file_metadata().schema_descr().root_schema_ptr();
                let writer = SerializedFileWriter::new(Vec::new(), schema, self.properties.clone());
                self.writer.insert(writer.map_err(write_error)?)
            }
        };
        for row_group in metadata.row_groups() {
            copy_row_group(input, row_group, writer)?;
            drain(writer.inner_mut(), self.out)?;
        }
        Ok(())
    }

    /// Writes the footer, and returns the file's statistics.
    fn finish(self) -> Result<FileStatistics> {
        let Self { writer, out, .. } = self;
        let writer = writer.ok_or_else(|| Error::internal("no files to join"))?;
        let statistics = file_statistics(writer.schema_descr(), writer.flushed_row_groups());
        out(&writer.into_inner().map_err(write_error)?)?;
        Ok(statistics)
    }
}

/// Fetches a row group of `input` with one read, and appends its column chunks to `writer`.
fn copy_row_group(
    input: &dyn RandomAccessFile,
    row_group: &RowGroupMetaData,
    writer: &mut SerializedFileWriter<Vec<u8>>,
) -> Result<()> {
    let chunk_ranges = row_group.columns().iter().map(|chunk| chunk.byte_range());
    let start = chunk_ranges.clone().map(|(start, _)| start).min().unwrap_or(0);
    let end = chunk_ranges.map(|(start, length)| start + length).max().unwrap_or(0);
    let source = FileSlice { start, bytes: input.read(start..end)? };
    let mut copy = writer.next_row_group().map_err(write_error)?;
    for chunk in row_group.columns() {
        let summary = ColumnCloseResult {
            bytes_written: chunk.compressed_size() as u64,
            rows_written: row_group.num_rows() as u64,
            metadata: chunk.clone(),
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        copy.append_column(&source, summary).map_err(write_error)?;
    }
    copy.close().map_err(write_error)?;
    Ok(())
}

/// Reads and parses the footer of `input`.
fn read_metadata(input: &dyn RandomAccessFile) -> Result<ParquetMetaData> {
    let end = input.length().saturating_sub(FOOTER_SIZE as u64);
    let tail = FooterTail::try_from(&input.read(end..input.length())?[..]).map_err(write_error)?;
    let start = end.saturating_sub(tail.metadata_length() as u64);
    ParquetMetaDataReader::decode_metadata(&input.read(start..end)?).map_err(write_error)
}

impl RandomAccessFile for Bytes {
    fn length(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.get_bytes(range.start, (range.end - range.start) as usize).map_err(write_error)
    }
}

/// A part of a file in memory, which is read by offsets in the whole file.
struct FileSlice {
    /// The offset of `bytes` in the file.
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
        let length = self.len().saturating_sub(start) as usize;
        Ok(self.get_bytes(start, length)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.bytes.get_bytes(start.saturating_sub(self.start), length)
    }
}
