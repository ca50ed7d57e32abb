//! One Parquet file in the making, a row group at a time.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::Result as ParquetResult;
use parquet::file::writer::SerializedFileWriter;

use super::column_chunk::ColumnChunkEncoder;
use super::segmented_buffer::SegmentedBuffer;
use super::{ParquetEncoding, failure};
use crate::Result;
use crate::baseline::{self, Component};
use crate::format::file_encoding::ByteSink;
use crate::format::parquet::statistics::file_statistics;
use crate::format::statistics::FileStatistics;

const ROW_GROUP_ROWS: usize = 256 * 1024;
const ROW_GROUP_BYTES: usize = 16 << 20;

/// Arrow's own schema stays out of the file: it would make readers use string views.
pub struct ParquetWriter {
    schema: SchemaRef,
    file: SerializedFileWriter<SegmentedBuffer>,
    /// Those of the open row group, if it has any rows.
    columns: Vec<ColumnEncoder>,
    rows: usize,
}

enum ColumnEncoder {
    Own(Box<ColumnChunkEncoder>),
    /// One of the crate's writers for each leaf.
    Leaves(Vec<ArrowColumnWriter>),
}

impl ParquetWriter {
    /// `schema` is that of the rows that it will get.
    pub(super) fn new(format: &ParquetEncoding, schema: SchemaRef) -> Result<Self> {
        let file = SerializedFileWriter::new(
            SegmentedBuffer::default(),
            format.columns.root_schema_ptr(),
            format.properties.clone(),
        );
        Ok(Self { schema, file: file.map_err(failure)?, columns: Vec::new(), rows: 0 })
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let mut start = 0;
        while start < rows.num_rows() {
            let part = rows.slice(start, (rows.num_rows() - start).min(ROW_GROUP_ROWS - self.rows));
            self.add(&part).map_err(failure)?;
            start += part.num_rows();
            if self.rows == ROW_GROUP_ROWS || self.buffered_bytes() >= ROW_GROUP_BYTES {
                self.end_group().map_err(failure)?;
            }
        }
        Ok(())
    }

    fn begin_group(&mut self) -> ParquetResult<()> {
        let factory = ArrowRowGroupWriterFactory::new(&self.file, self.schema.clone());
        let (writers, stored) =
            (factory.create_column_writers(self.file.flushed_row_groups().len())?, self.file.schema_descr());
        let mut leaves = writers.into_iter().enumerate().peekable();
        for (root, field) in self.schema.fields().iter().enumerate() {
            let (leaves, writers): (Vec<_>, Vec<_>) =
                std::iter::from_fn(|| leaves.next_if(|(leaf, _)| stored.get_column_root_idx(*leaf) == root))
                    .unzip();
            let own = leaves.first().map(|leaf| stored.column(*leaf)).and_then(|column| {
                if baseline::uses_library(Component::ParquetEncoder) {
                    return None;
                }
                let codec = self.file.properties().compression(column.path());
                ColumnChunkEncoder::new(column, field.data_type(), codec)
            });
            self.columns.push(
                own.map_or(ColumnEncoder::Leaves(writers), |pages| ColumnEncoder::Own(Box::new(pages))),
            );
        }
        Ok(())
    }

    fn add(&mut self, rows: &RecordBatch) -> ParquetResult<()> {
        if self.rows == 0 {
            self.begin_group()?;
        }
        self.rows += rows.num_rows();
        for ((column, field), values) in self.columns.iter_mut().zip(self.schema.fields()).zip(rows.columns())
        {
            match column {
                ColumnEncoder::Own(pages) => pages.write(values)?,
                ColumnEncoder::Leaves(writers) => {
                    let mut leaves = writers.iter_mut().zip(compute_leaves(field, values)?);
                    leaves.try_for_each(|(writer, leaf)| writer.write(&leaf))?;
                }
            }
        }
        Ok(())
    }

    fn end_group(&mut self) -> ParquetResult<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for column in self.columns.drain(..) {
            match column {
                ColumnEncoder::Own(pages) => pages.append_to(&mut group)?,
                ColumnEncoder::Leaves(writers) => {
                    writers
                        .into_iter()
                        .try_for_each(|writer| writer.close()?.append_to_row_group(&mut group))?;
                }
            }
        }
        group.close().map(drop)
    }

    /// About the size of the open row group.
    pub fn buffered_bytes(&self) -> usize {
        let bytes = |column: &ColumnEncoder| match column {
            ColumnEncoder::Own(pages) => pages.bytes(),
            ColumnEncoder::Leaves(writers) => {
                writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
            }
        };
        self.columns.iter().map(bytes).sum()
    }

    pub(super) fn has_half_a_group(&self) -> bool {
        self.rows >= ROW_GROUP_ROWS / 2 || !self.file.flushed_row_groups().is_empty()
    }

    /// Gives out the bytes that are ready.
    pub fn drain(&mut self, out: ByteSink) -> Result<()> {
        self.file.inner_mut().0.drain(..).try_for_each(|piece| out(&piece))
    }

    /// Writes the rest of the file to `out`, and returns the file's statistics.
    pub fn finish(mut self, out: ByteSink) -> Result<FileStatistics> {
        self.end_group().map_err(failure)?;
        let statistics = file_statistics(self.file.schema_descr(), self.file.flushed_row_groups());
        for piece in self.file.into_inner().map_err(failure)?.0 {
            out(&piece)?;
        }
        Ok(statistics)
    }

    /// All that it has not given out.
    pub(super) fn into_bytes(self) -> Result<Bytes> {
        let mut all = Vec::new();
        self.finish(&mut |piece| {
            all.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(all.into())
    }
}
