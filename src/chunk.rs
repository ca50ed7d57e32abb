//! What flows along an edge: a record batch, and what the engine knows about each of its rows.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{concat, filter_record_batch, interleave, take};
use arrow::datatypes::{ArrowNativeType, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::time::Watermark;

/// The rows that sources and operators aim to put in a chunk, so that a few columns stay in cache.
pub const CHUNK_ROWS: usize = 8192;

/// What a row of a changelog does to the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    Insert,
    UpdateBefore,
    UpdateAfter,
    Delete,
}

impl RowKind {
    pub fn is_addition(self) -> bool {
        matches!(self, Self::Insert | Self::UpdateAfter)
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Insert => "+I",
            Self::UpdateBefore => "-U",
            Self::UpdateAfter => "+U",
            Self::Delete => "-D",
        }
    }
}

/// Some rows of a micro-batch. Columns go by position: the batch's names mean nothing between steps.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub batch: RecordBatch,
    /// One for each row. Absent when every row is an insert.
    pub row_kinds: Option<Arc<[RowKind]>>,
    /// Absent when every row is ahead of its own watermark, which is the usual case.
    pub watermarks: Option<RowWatermarks>,
    /// Where each row was read, for as long as rows map to rows of a source.
    pub lineage: Option<Lineage>,
}

/// Each row's own watermark. `i64::MIN` is none yet.
#[derive(Clone, Debug)]
pub struct RowWatermarks {
    pub ticks: ScalarBuffer<i64>,
    pub unit: TimeUnit,
}

impl RowWatermarks {
    pub fn at(&self, row: usize) -> Watermark {
        Watermark::from_ticks(self.ticks[row], self.unit)
    }
}

/// Leads from rows back to their source, so that a rejected row can be shown as it was read.
#[derive(Clone, Debug)]
pub struct Lineage {
    pub source: SourceRef,
    /// For each row, its index in the origin's batch.
    pub rows: ScalarBuffer<u32>,
}

#[derive(Clone, Debug)]
pub enum SourceRef {
    Local(Arc<SourceBatch>),
    Remote(RemoteSourceBatch),
}

/// An origin that another process holds until the micro-batch ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RemoteSourceBatch {
    #[serde(rename = "site")]
    pub process: usize,
    pub number: usize,
}

impl Lineage {
    /// Where the row with this index was read, if this process knows.
    pub fn position(&self, row: usize) -> Option<String> {
        match &self.source {
            SourceRef::Local(origin) => Some(origin.position(self.rows[row])),
            SourceRef::Remote(_) => None,
        }
    }
}

/// A batch as its source decoded it.
#[derive(Debug)]
pub struct SourceBatch {
    pub table: Arc<str>,
    pub batch: RecordBatch,
    pub positions: Arc<dyn RowPositions>,
    /// The number of rows of the split before this batch.
    pub first_row: usize,
}

impl SourceBatch {
    pub fn position(&self, row: u32) -> String {
        self.positions.describe(self.first_row + row as usize)
    }
}

/// Names the place of a split's rows. It is called only for rejected rows, and may be slow.
pub trait RowPositions: Debug + Send + Sync {
    /// Such as `orders/03.csv:1207`, for the row with this index among the split's decoded rows.
    fn describe(&self, row: usize) -> String;
}

impl From<RecordBatch> for Chunk {
    fn from(batch: RecordBatch) -> Self {
        Self { batch, row_kinds: None, watermarks: None, lineage: None }
    }
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same rows with other columns.
    pub fn with_columns(self, schema: &SchemaRef, columns: Vec<ArrayRef>) -> Result<Self> {
        Ok(Self { batch: new_batch(schema, columns, self.len())?, ..self })
    }

    /// The rows at these indices, which may repeat.
    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        Ok(self.with_metadata_of_rows(
            take_rows(&self.batch, rows)?,
            rows.values().iter().map(|&row| row as usize),
        ))
    }

    /// The rows where `keep` is true.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let batch = filter_record_batch(&self.batch, keep)?;
        if self.row_kinds.is_none() && self.watermarks.is_none() && self.lineage.is_none() {
            return Ok(batch.into());
        }
        let rows: Vec<usize> =
            (keep.iter().enumerate()).filter_map(|(row, kept)| kept?.then_some(row)).collect();
        Ok(self.with_metadata_of_rows(batch, rows.iter().copied()))
    }

    /// The rows that it adds, or else those that it takes back.
    pub fn rows_that(&self, add: bool) -> Result<RecordBatch> {
        let Some(changes) = &self.row_kinds else {
            return Ok(self.batch.slice(0, if add { self.len() } else { 0 }));
        };
        Ok(filter_record_batch(
            &self.batch,
            &changes.iter().map(|change| change.is_addition() == add).collect(),
        )?)
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        self.with_metadata_of_rows(self.batch.slice(offset, len), offset..offset + len)
    }

    /// `batch`, which holds the given rows of this chunk, with what is known about those rows.
    pub fn with_metadata_of_rows(
        &self,
        batch: RecordBatch,
        rows: impl Iterator<Item = usize> + Clone,
    ) -> Self {
        Self {
            batch,
            row_kinds: self.row_kinds.as_ref().map(|changes| rows.clone().map(|row| changes[row]).collect()),
            watermarks: self.watermarks.as_ref().map(|marks| RowWatermarks {
                ticks: rows.clone().map(|row| marks.ticks[row]).collect(),
                unit: marks.unit,
            }),
            lineage: self.lineage.as_ref().map(|trail| Lineage {
                source: trail.source.clone(),
                rows: rows.map(|row| trail.rows[row]).collect(),
            }),
        }
    }
}

/// A batch that keeps its number of rows even with no columns.
pub fn new_batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// The values of a column of a fixed width, as any type of that width.
pub fn fixed_width_values<T: ArrowNativeType>(column: &dyn Array) -> ScalarBuffer<T> {
    let data = column.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// About the memory that these rows would take on their own, whatever buffers they share.
pub fn logical_bytes(batch: &RecordBatch) -> usize {
    let column = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(views) => size_of_val(&views.views()[..]) + views.total_buffer_bytes_used(),
        None => column.to_data().get_slice_memory_size().unwrap_or(0),
    };
    batch.columns().iter().map(column).sum()
}

pub fn take_rows(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| take(column, rows, None)).collect::<Result<_, _>>()?;
    new_batch(batch.schema_ref(), columns, rows.len())
}

/// The rows of one or more batches, one batch after another.
pub fn concat_rows(batches: &[RecordBatch]) -> Result<RecordBatch> {
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    combine(batches, rows, |parts| Ok(concat(parts)?))
}

/// The given rows, each a batch's index and a row's, of one or more batches.
pub fn interleave_rows(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    combine(batches, rows.len(), |parts| Ok(interleave(parts, rows)?))
}

fn combine(
    batches: &[RecordBatch],
    rows: usize,
    kernel: impl Fn(&[&dyn Array]) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let first = batches.first().ok_or_else(|| crate::Error::internal("no batches to combine"))?;
    let column =
        |index| kernel(&batches.iter().map(|batch| batch.column(index).as_ref()).collect::<Vec<_>>());
    new_batch(first.schema_ref(), (0..first.num_columns()).map(column).collect::<Result<_>>()?, rows)
}
