//! The splits of Parquet files: each fetches and decodes some rows of one row group.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::fetch::{self, Parts};
use super::listing::Place;
use super::parquet_file::{Extent, ParquetFile};
use super::reader::PARTITION;
use super::ticket::{Portion, ticket};
use crate::chunk::{CHUNK_ROWS, Chunk, RowPositions};
use crate::connector::{DecodedRows, SourceSplit, SplitDescriptor};
use crate::format::FormatKind;
use crate::format::parquet::read::RowGroupReader;
use crate::store::IoTask;
use crate::time::Watermark;
use crate::{Error, Result};

/// Local row groups beyond this many bytes are read a page at a time, so that each is still in cache when decoded.
const WHOLE_BYTES: u64 = 1 << 20;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A row group, shared by the splits that it is cut into.
pub(super) struct Group {
    pub parquet: Arc<ParquetFile>,
    pub index: usize,
    /// Just before the smallest time in the files after this one that are not begun.
    ceiling: Watermark,
    fetching: Mutex<Option<IoTask<Parts>>>,
    fetched: OnceLock<Result<Parts>>,
    /// Where the last split stopped, so that the next need not decode its way there again.
    parked: Mutex<Option<RowGroupReader>>,
}

impl Group {
    pub fn new(parquet: &Arc<ParquetFile>, index: usize, ceiling: Watermark) -> Arc<Self> {
        let (fetching, fetched, parked) = Default::default();
        Arc::new(Self { parquet: parquet.clone(), index, ceiling, fetching, fetched, parked })
    }

    /// Asks a store for its bytes, unless that is done, and returns how many they are.
    pub fn fetch_ahead(&self) -> Result<u64> {
        let (ranges, mut fetching) =
            (self.parquet.projection()?.byte_ranges(self.index)?, lock(&self.fetching));
        if fetching.is_none() && self.fetched.get().is_none() {
            *fetching = Some(fetch::remote(&self.parquet.file, &ranges));
        }
        Ok(ranges.iter().map(|range| range.end - range.start).sum())
    }

    pub fn extent(&self) -> Extent {
        self.parquet.groups[self.index]
    }

    pub fn split(self: Arc<Self>, rows: Range<usize>) -> Box<dyn SourceSplit> {
        Box::new(RowRange { group: self, rows, cursor: None })
    }

    fn cursor(&self, rows: &Range<usize>) -> Result<RowGroupReader> {
        if let Some(cursor) = lock(&self.parked).take_if(|cursor| cursor.next_row == rows.start) {
            return Ok(cursor);
        }
        let (file, projection) = (&self.parquet.file, self.parquet.projection()?);
        let ranges = projection.byte_ranges(self.index)?;
        let is_small = ranges.iter().map(|range| range.end - range.start).sum::<u64>() <= WHOLE_BYTES;
        let parts = match &file.place {
            Place::Local(path) if is_small => fetch::local(file, path, &ranges)?,
            Place::Local(path) => {
                return Ok(RowGroupReader::new(
                    projection,
                    self.index,
                    rows.start,
                    fetch::as_listed(file, path)?,
                ));
            }
            _ => {
                let wait =
                    || lock(&self.fetching).take().unwrap_or_else(|| fetch::remote(file, &ranges)).wait();
                self.fetched.get_or_init(wait).clone()?
            }
        };
        Ok(RowGroupReader::new(projection, self.index, rows.start, parts))
    }
}

/// Makes the splits of a file that another process has cut.
pub struct RowGroups {
    parquet: Arc<ParquetFile>,
    last: Option<Arc<Group>>,
}

impl RowGroups {
    pub fn new(parquet: ParquetFile) -> Self {
        Self { parquet: Arc::new(parquet), last: None }
    }

    pub fn split(
        &mut self,
        index: usize,
        rows: Range<usize>,
        ceiling: Watermark,
    ) -> Result<Box<dyn SourceSplit>> {
        if self.parquet.groups.get(index).is_none_or(|extent| extent.rows < rows.end) {
            return Err(Error::failed(format!(
                "{} has changed since it was listed",
                self.parquet.file.shown
            )));
        }
        self.last.take_if(|last| last.index != index);
        let group = self.last.get_or_insert_with(|| Group::new(&self.parquet, index, ceiling)).clone();
        Ok(group.split(rows))
    }
}

struct RowRange {
    group: Arc<Group>,
    /// Those that it has yet to give.
    rows: Range<usize>,
    cursor: Option<RowGroupReader>,
}

impl RowRange {
    /// Decodes at most so many chunks of its first rows.
    fn take(&mut self, most: usize) -> Result<DecodedRows> {
        let (group, first) = (&self.group, self.rows.start);
        let mut cursor = self.cursor.take().map_or_else(|| group.cursor(&self.rows), Ok)?;
        let (end, mut chunks) = (self.rows.end, Vec::new());
        while cursor.next_row < end && chunks.len() < most {
            chunks.push(Chunk::from(cursor.next_batch(end - cursor.next_row)?));
        }
        self.rows.start = cursor.next_row;
        if !self.rows.is_empty() {
            self.cursor = Some(cursor);
        } else if end < group.extent().rows {
            let mut parked = lock(&group.parked);
            if parked.as_ref().is_none_or(|parked| parked.next_row < end) {
                *parked = Some(cursor);
            }
        }
        let positions =
            RowNumbers { file: group.parquet.file.shown.clone(), before: group.extent().first + first };
        Ok(DecodedRows {
            chunks: group.parquet.constants.complete(chunks)?,
            positions: Arc::new(positions),
            bad_records: Vec::new(),
        })
    }
}

impl SourceSplit for RowRange {
    fn partition(&self) -> Arc<str> {
        PARTITION.clone()
    }

    fn watermark_ceiling(&self) -> Watermark {
        self.group.ceiling
    }

    fn descriptor(&self) -> Option<SplitDescriptor> {
        let Group { parquet, index, ceiling, .. } = &*self.group;
        ticket(
            &parquet.file,
            FormatKind::Parquet,
            Portion::Rows { group: *index, rows: self.rows.clone(), ceiling: *ceiling },
            None,
        )
    }

    fn prefetch(&self) -> Result<()> {
        match self.group.parquet.file.place {
            Place::Remote(..) => self.group.fetch_ahead().map(drop),
            _ => Ok(()),
        }
    }

    fn decode_first_chunk(&mut self) -> Result<Option<DecodedRows>> {
        (self.rows.len() > CHUNK_ROWS).then(|| self.take(1)).transpose()
    }

    fn decode(mut self: Box<Self>) -> Result<DecodedRows> {
        self.take(usize::MAX)
    }
}

/// Rows are counted from 1, as lines are.
#[derive(Debug)]
struct RowNumbers {
    file: Arc<str>,
    before: usize,
}

impl RowPositions for RowNumbers {
    fn describe(&self, row: usize) -> String {
        format!("{}:{}", self.file, self.before + row + 1)
    }
}
