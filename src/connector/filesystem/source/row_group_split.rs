//! The splits of Parquet files. Each fetches and decodes a range of the rows of one row group.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::fetch::{self, FetchedRanges};
use super::file::FileStorage;
use super::parquet_file::{ParquetFile, RowGroupInfo};
use super::split::{FilePart, SOURCE_PARTITION, describe_split};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk, RowPositions};
use crate::connector::{DecodedRows, SourceSplit, SplitDescriptor};
use crate::format::parquet::RowGroupReader;
use crate::store::IoTask;
use crate::time::Watermark;

/// A local row group of up to this size is read into memory at once. A larger one is read a page at a time, so that
/// each page is still in cache when it is decoded.
const MAX_READ_AT_ONCE_BYTES: u64 = 1 << 20;

/// One row group of a file. The splits that it is cut into share its fetched bytes.
pub struct SharedRowGroup {
    pub parquet: Arc<ParquetFile>,
    /// The index of the row group in its file.
    pub index: usize,
    /// Just before the smallest event time in the later files of the listing, apart from files that were started.
    watermark_ceiling: Watermark,
    /// The request to an object store, until a split waits for it.
    fetch_task: Mutex<Option<IoTask<FetchedRanges>>>,
    fetched: OnceLock<Result<FetchedRanges>>,
    /// The reader of a finished split, kept so that the split that follows need not skip to its first row.
    idle_reader: Mutex<Option<RowGroupReader>>,
}

impl SharedRowGroup {
    pub fn new(parquet: &Arc<ParquetFile>, index: usize, watermark_ceiling: Watermark) -> Arc<Self> {
        Arc::new(Self {
            parquet: parquet.clone(),
            index,
            watermark_ceiling,
            fetch_task: Mutex::default(),
            fetched: OnceLock::new(),
            idle_reader: Mutex::default(),
        })
    }

    pub fn info(&self) -> RowGroupInfo {
        self.parquet.row_groups[self.index]
    }

    /// Starts to fetch the projected columns from the object store, unless that has been done. Returns their size.
    pub fn prefetch(&self) -> Result<u64> {
        let ranges = self.parquet.projection()?.byte_ranges(self.index)?;
        let mut fetch_task = self.fetch_task.lock();
        if fetch_task.is_none() && self.fetched.get().is_none() {
            *fetch_task = Some(fetch::start_remote_fetch(&self.parquet.file, &ranges));
        }
        Ok(total_length(&ranges))
    }

    /// Returns a reader whose next row is `first_row`.
    fn reader_at(&self, first_row: usize) -> Result<RowGroupReader> {
        if let Some(reader) = self.idle_reader.lock().take_if(|reader| reader.next_row == first_row) {
            return Ok(reader);
        }
        let file = &self.parquet.file;
        let projection = self.parquet.projection()?;
        let ranges = projection.byte_ranges(self.index)?;
        let fetched = match &file.storage {
            FileStorage::Local(path) if total_length(&ranges) <= MAX_READ_AT_ONCE_BYTES => {
                fetch::read_local_ranges(file, path, &ranges)?
            }
            FileStorage::Local(path) => {
                let opened = fetch::open_unchanged(file, path)?;
                return Ok(RowGroupReader::new(projection, self.index, first_row, opened));
            }
            _ => self.fetched.get_or_init(|| self.wait_for_fetch(&ranges)).clone()?,
        };
        Ok(RowGroupReader::new(projection, self.index, first_row, fetched))
    }

    /// Waits for the prefetch, or fetches `ranges` if there was none.
    fn wait_for_fetch(&self, ranges: &[Range<u64>]) -> Result<FetchedRanges> {
        // The lock is held during the wait, so that `prefetch` does not request the same bytes again.
        let mut fetch_task = self.fetch_task.lock();
        fetch_task.take().unwrap_or_else(|| fetch::start_remote_fetch(&self.parquet.file, ranges)).wait()
    }

    /// Keeps the reader of a finished split for the next split, unless a reader that is further on is kept already.
    fn keep_reader(&self, reader: RowGroupReader) {
        let mut idle_reader = self.idle_reader.lock();
        if idle_reader.as_ref().is_none_or(|kept| kept.next_row < reader.next_row) {
            *idle_reader = Some(reader);
        }
    }
}

fn total_length(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

/// Consecutive rows of one row group, which make one split.
#[derive(Clone)]
pub struct RowGroupRange {
    pub group: Arc<SharedRowGroup>,
    /// Counted from the start of the row group.
    pub rows: Range<usize>,
}

impl RowGroupRange {
    pub fn into_split(self) -> Box<dyn SourceSplit> {
        Box::new(RowGroupSplit { group: self.group, rows: self.rows, reader: None })
    }
}

/// A split that decodes consecutive rows of one row group.
struct RowGroupSplit {
    group: Arc<SharedRowGroup>,
    /// The rows that are still to be decoded, counted from the start of the row group.
    rows: Range<usize>,
    /// Set once some rows have been decoded, and positioned at the first of `rows`.
    reader: Option<RowGroupReader>,
}

impl RowGroupSplit {
    /// Removes and decodes the first rows, as at most `max_chunks` chunks.
    fn decode_chunks(&mut self, max_chunks: usize) -> Result<DecodedRows> {
        let Range { start, end } = self.rows;
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => self.group.reader_at(start)?,
        };
        let mut chunks = Vec::new();
        while reader.next_row < end && chunks.len() < max_chunks {
            chunks.push(Chunk::from(reader.next_batch(end - reader.next_row)?));
        }
        self.rows.start = reader.next_row;
        let info = self.group.info();
        if !self.rows.is_empty() {
            self.reader = Some(reader);
        } else if end < info.rows {
            self.group.keep_reader(reader);
        }
        let parquet = &self.group.parquet;
        let positions = FileRowNumbers {
            display_path: parquet.file.display_path.clone(),
            rows_before: info.rows_before + start,
        };
        Ok(DecodedRows {
            chunks: parquet.constants.insert_into(chunks)?,
            positions: Arc::new(positions),
            bad_records: Vec::new(),
        })
    }
}

impl SourceSplit for RowGroupSplit {
    fn partition(&self) -> Arc<str> {
        SOURCE_PARTITION.clone()
    }

    fn watermark_ceiling(&self) -> Watermark {
        self.group.watermark_ceiling
    }

    fn descriptor(&self) -> Option<SplitDescriptor> {
        let part = FilePart::RowGroup {
            index: self.group.index,
            rows: self.rows.clone(),
            watermark_ceiling: self.group.watermark_ceiling,
        };
        describe_split(&self.group.parquet.file, self.group.parquet.scan.format, part, None)
    }

    fn prefetch(&self) -> Result<()> {
        if self.group.parquet.file.is_remote() {
            self.group.prefetch()?;
        }
        Ok(())
    }

    fn decode_first_chunk(&mut self) -> Result<Option<DecodedRows>> {
        if self.rows.len() <= CHUNK_ROWS {
            return Ok(None);
        }
        Ok(Some(self.decode_chunks(1)?))
    }

    fn decode(mut self: Box<Self>) -> Result<DecodedRows> {
        self.decode_chunks(usize::MAX)
    }
}

/// The positions of rows of a Parquet file. Messages show them as `path:7`, counted from 1 as lines are.
#[derive(Debug)]
struct FileRowNumbers {
    display_path: Arc<str>,
    /// The number of the file's rows before the decoded ones.
    rows_before: usize,
}

impl RowPositions for FileRowNumbers {
    fn describe(&self, row: usize) -> String {
        format!("{}:{}", self.display_path, self.rows_before + row + 1)
    }
}
