//! Opens the `parquet` crate's decoder on one row group, with pages that have been [checked](super::checked_pages).

use std::sync::Arc;

use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, RowGroups, RowSelection, RowSelector,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;

use super::checked_pages;
use crate::chunk::CHUNK_ROWS;

/// One row group of a file, as a source of checked pages for the `parquet` crate's decoder.
pub struct CheckedRowGroup<R> {
    /// The metadata of the whole file.
    pub metadata: ArrowReaderMetadata,
    /// The row group's index in the file.
    pub index: usize,
    pub file: Arc<R>,
}

impl<R: ChunkReader + 'static> CheckedRowGroup<R> {
    /// Opens a decoder for the top-level columns `roots`, which starts at `first_row` of the row group.
    pub fn open_decoder(&self, roots: &[usize], first_row: usize) -> Result<ParquetRecordBatchReader> {
        let schema = self.metadata.parquet_schema();
        let mask = ProjectionMask::roots(schema, roots.iter().copied());
        let levels = parquet_to_arrow_field_levels(schema, mask, Some(self.metadata.schema().fields()))?;
        let remaining_rows = self.num_rows().saturating_sub(first_row);
        let selection = if first_row > 0 {
            Some(RowSelection::from(vec![RowSelector::skip(first_row), RowSelector::select(remaining_rows)]))
        } else {
            None
        };
        let batch_rows = remaining_rows.clamp(1, CHUNK_ROWS);
        ParquetRecordBatchReader::try_new_with_row_groups(&levels, self, batch_rows, selection)
    }

    fn row_group(&self) -> &RowGroupMetaData {
        self.metadata.metadata().row_group(self.index)
    }
}

impl<R: ChunkReader + 'static> RowGroups for CheckedRowGroup<R> {
    fn num_rows(&self) -> usize {
        self.row_group().num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let pages = checked_pages::open(self.row_group().column(leaf), self.file.clone())?;
        Ok(Box::new(SingleChunkIterator(Some(pages))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.row_group()))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }
}

/// Yields the page reader of one column chunk. The crate expects one for each row group that it reads.
struct SingleChunkIterator(Option<Box<dyn PageReader>>);

impl Iterator for SingleChunkIterator {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for SingleChunkIterator {}
