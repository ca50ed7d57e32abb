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

pub struct CheckedRowGroup<R> {
    pub metadata: ArrowReaderMetadata,
    pub index: usize,
    pub file: Arc<R>,
}

impl<R: ChunkReader + 'static> CheckedRowGroup<R> {
    /// Decodes the top-level columns `roots`, from the row `start` on.
    pub fn decoder(&self, roots: &[usize], start: usize) -> Result<ParquetRecordBatchReader> {
        let schema = self.metadata.parquet_schema();
        let mask = ProjectionMask::roots(schema, roots.iter().copied());
        let levels = parquet_to_arrow_field_levels(schema, mask, Some(self.metadata.schema().fields()))?;
        let left = self.num_rows().saturating_sub(start);
        let selection = (start > 0)
            .then(|| RowSelection::from(vec![RowSelector::skip(start), RowSelector::select(left)]));
        ParquetRecordBatchReader::try_new_with_row_groups(&levels, self, left.clamp(1, CHUNK_ROWS), selection)
    }

    fn group(&self) -> &RowGroupMetaData {
        self.metadata.metadata().row_group(self.index)
    }
}

impl<R: ChunkReader + 'static> RowGroups for CheckedRowGroup<R> {
    fn num_rows(&self) -> usize {
        self.group().num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(SingleChunkIterator(Some(checked_pages::open(
            self.group().column(leaf),
            self.file.clone(),
        )?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group()))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }
}

struct SingleChunkIterator(Option<Box<dyn PageReader>>);

impl Iterator for SingleChunkIterator {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for SingleChunkIterator {}
