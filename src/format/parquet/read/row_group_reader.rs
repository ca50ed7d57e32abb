//! Goes through the rows of a row group.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::reader::ChunkReader;

use super::checked_row_group::CheckedRowGroup;
use super::primitive;
use super::primitive::PrimitiveDecoder;
use super::{ParquetFooter, ParquetProjection, damaged, guarded};
use crate::baseline::{self, Component};
use crate::chunk::CHUNK_ROWS;
use crate::format::panics::catch_panic;
use crate::{Error, Result};

/// Opens the crate's decoder on some of the file's columns, at a row of the group.
type Opener = Box<dyn Fn(&[usize], usize) -> Result<ParquetRecordBatchReader> + Send>;

/// A row group that is being decoded.
pub struct RowGroupReader {
    projection: Arc<ParquetProjection>,
    group: usize,
    /// The next row that it gives.
    pub next_row: usize,
    /// The file's columns that are decoded, in order, each with its own decoder if it has one.
    roots: Vec<(usize, Option<Box<dyn PrimitiveDecoder>>)>,
    /// That of the others, once it is needed.
    decoder: Option<ParquetRecordBatchReader>,
    open: Opener,
    /// Decoded and not yet given.
    held: Option<RecordBatch>,
}

impl RowGroupReader {
    /// Starts at `row` of a row group.
    pub fn new(
        projection: &Arc<ParquetProjection>,
        group: usize,
        row: usize,
        bytes: impl ChunkReader + 'static,
    ) -> Self {
        let ParquetFooter { file, metadata, .. } = &projection.footer;
        let bytes = Arc::new(bytes);
        let own = |(root, leaf): (usize, usize)| {
            if baseline::uses_library(Component::ParquetDecoder) {
                return (root, None);
            }
            let (chunks, of) =
                (metadata.metadata().row_group(group).columns(), metadata.schema().field(root));
            let open = || primitive::open(chunks.get(leaf)?, of.data_type(), row, bytes.clone());
            (root, catch_panic(open).flatten())
        };
        let roots = projection.roots(group).into_iter().map(own).collect();
        let file = file.clone();
        let row_group = CheckedRowGroup { metadata: metadata.clone(), index: group, file: bytes };
        let open: Opener =
            Box::new(move |roots, row| row_group.decoder(roots, row).map_err(|error| damaged(&file, error)));
        Self { projection: projection.clone(), group, next_row: row, roots, decoder: None, open, held: None }
    }

    /// The next rows, at least one and at most `most`, which the row group must have.
    pub fn next_batch(&mut self, most: usize) -> Result<RecordBatch> {
        let mut batch = match self.held.take() {
            Some(held) => held,
            None => guarded(&self.projection.footer.file.clone(), || self.decode())?,
        };
        if batch.num_rows() > most {
            self.held = Some(batch.slice(most, batch.num_rows() - most));
            batch = batch.slice(0, most);
        }
        self.next_row += batch.num_rows();
        Ok(batch)
    }

    fn decode(&mut self) -> Result<RecordBatch> {
        let rows = CHUNK_ROWS.min(self.projection.rows(self.group) - self.next_row);
        let (mut read, mut others) = (Vec::<(usize, ArrayRef)>::new(), Vec::new());
        for (root, own) in &mut self.roots {
            match own.as_mut().and_then(|own| own.read(rows)) {
                Some(values) => read.push((*root, values)),
                None => {
                    // The crate's decoder starts again from here if it has one more column.
                    if own.take().is_some() {
                        self.decoder = None;
                    }
                    others.push(*root);
                }
            }
        }
        if !others.is_empty() {
            let file = &self.projection.footer.file;
            let decoder = match &mut self.decoder {
                Some(decoder) => decoder,
                none => none.insert((self.open)(&others, self.next_row)?),
            };
            let batch = decoder.next().transpose().map_err(|error| damaged(file, error))?;
            let batch = batch.filter(|batch| batch.num_rows() >= rows);
            let batch =
                batch.ok_or_else(|| damaged(file, "a row group has fewer rows than its footer says"))?;
            if batch.num_columns() < others.len() {
                return Err(Error::failed(format!("{file} has an empty group of columns")));
            }
            read.extend(others.into_iter().zip(batch.slice(0, rows).columns().iter().cloned()));
        }
        read.sort_by_key(|(root, _)| *root);
        self.projection.wanted_of(self.group, &read, rows)
    }
}
