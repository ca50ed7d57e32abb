//! Reads the pages of a column chunk, and refuses those whose sizes and counts cannot be true.
//!
//! The `parquet` crate allocates whatever a page claims to need, so one damaged byte could ask for gigabytes.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::rle_hybrid::varint;
use super::thrift;

/// Some writers get the totals of a chunk wrong, so a page may claim this much whatever the footer says.
const ALWAYS_PLAUSIBLE_BYTES: u64 = 64 << 20;
const ALWAYS_PLAUSIBLE_VALUES: u64 = 1 << 20;
/// A null of a fixed-length column takes as much memory as a value, and nothing in the file.
const ALWAYS_PLAUSIBLE_WIDTH: i64 = 16 << 10;
/// A page header's type and uncompressed size lie within this many bytes from its start.
const HEADER_START_BYTES: u64 = 24;

fn implausible(what: &str) -> ParquetError {
    ParquetError::General(format!("{what} than its column can hold"))
}

pub fn open<R: ChunkReader + 'static>(
    chunk: &ColumnChunkMetaData,
    file: Arc<R>,
) -> Result<Box<dyn PageReader>> {
    let column = chunk.column_descr();
    let value_bits = match column.physical_type() {
        Type::FIXED_LEN_BYTE_ARRAY => {
            let width = i64::from(column.type_length());
            if width > chunk.uncompressed_size().max(ALWAYS_PLAUSIBLE_WIDTH) {
                return Err(implausible("a value has more bytes"));
            }
            8 * width.max(1).unsigned_abs()
        }
        Type::BOOLEAN => 1,
        Type::INT32 | Type::FLOAT | Type::BYTE_ARRAY => 32,
        Type::INT64 | Type::DOUBLE => 64,
        Type::INT96 => 96,
    };
    let most_bytes = u64::try_from(chunk.uncompressed_size()).unwrap_or(0).max(ALWAYS_PLAUSIBLE_BYTES);
    let headers = Arc::new(CheckedHeaders { file, most_bytes });
    Ok(Box::new(CheckedPages {
        pages: SerializedPageReader::new(headers, chunk, 0, None)?,
        most_values: u64::try_from(chunk.num_values()).unwrap_or(0).max(ALWAYS_PLAUSIBLE_VALUES),
        value_bits,
        max_levels: [column.max_rep_level(), column.max_def_level()],
    }))
}

/// The crate reads page headers through `get_read`, and page bodies through `get_bytes`.
struct CheckedHeaders<R> {
    file: Arc<R>,
    most_bytes: u64,
}

impl<R: Length> Length for CheckedHeaders<R> {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl<R: ChunkReader> ChunkReader for CheckedHeaders<R> {
    type T = CheckedPageHeader<R::T>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(CheckedPageHeader { start: None, rest: self.file.get_read(start)?, most_bytes: self.most_bytes })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.file.get_bytes(start, length)
    }
}

/// A page header, which is checked on the first read: the crate also opens readers that it never uses.
struct CheckedPageHeader<R> {
    start: Option<io::Cursor<Vec<u8>>>,
    rest: R,
    most_bytes: u64,
}

impl<R: Read> Read for CheckedPageHeader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = match &mut self.start {
            Some(start) => start,
            none => {
                let mut start = Vec::new();
                self.rest.by_ref().take(HEADER_START_BYTES).read_to_end(&mut start)?;
                if thrift::uncompressed_page_size(&start).is_some_and(|size| size > self.most_bytes) {
                    return Err(io::Error::other(implausible("a page has more bytes")));
                }
                none.insert(io::Cursor::new(start))
            }
        };
        start.chain(&mut self.rest).read(buffer)
    }
}

struct CheckedPages<R: ChunkReader> {
    pages: SerializedPageReader<R>,
    most_values: u64,
    /// The least that one value takes in the plain encoding.
    value_bits: u64,
    /// Of repetition and of definition, in the order in which a page holds them.
    max_levels: [i16; 2],
}

impl<R: ChunkReader> CheckedPages<R> {
    fn check(&self, page: &Page) -> Result<()> {
        let count = u64::from(page.num_values());
        if page.is_dictionary_page() {
            let fits = count.saturating_mul(self.value_bits) <= 8 * page.buffer().len() as u64;
            return if fits { Ok(()) } else { Err(implausible("a dictionary has more values")) };
        }
        let length_runs = match page.encoding() {
            Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
            Encoding::DELTA_BYTE_ARRAY => 2,
            _ => 0,
        };
        let mut most_claimed = count;
        if length_runs > 0
            && let Some(mut values) = self.values_of(page)
        {
            for _ in 0..length_runs {
                let Some(run) = DeltaHeader::read(&mut values) else { break };
                most_claimed = most_claimed.max(run.count);
                if most_claimed > self.most_values || run.skip_blocks(&mut values).is_none() {
                    break;
                }
            }
        }
        if most_claimed <= self.most_values { Ok(()) } else { Err(implausible("a page has more values")) }
    }

    /// The bytes of a data page that follow its levels.
    fn values_of<'a>(&self, page: &'a Page) -> Option<&'a [u8]> {
        let mut bytes = &page.buffer()[..];
        match page {
            Page::DataPage { rep_level_encoding, def_level_encoding, num_values, .. } => {
                let kinds = self.max_levels.into_iter().zip([rep_level_encoding, def_level_encoding]);
                for (max_level, encoding) in kinds.filter(|(max_level, _)| *max_level > 0) {
                    let length = if *encoding == Encoding::RLE {
                        u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize
                    } else {
                        (*num_values as usize * (max_level.ilog2() + 1) as usize).div_ceil(8)
                    };
                    bytes = bytes.get(length..)?;
                }
                Some(bytes)
            }
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                bytes.get(*rep_levels_byte_len as usize + *def_levels_byte_len as usize..)
            }
            Page::DictionaryPage { .. } => None,
        }
    }
}

/// The start of a run of numbers in the `DELTA_BINARY_PACKED` encoding, such as the lengths of a page's texts.
struct DeltaHeader {
    block_values: u64,
    miniblocks: u64,
    count: u64,
}

impl DeltaHeader {
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self { block_values: varint(bytes)?, miniblocks: varint(bytes)?, count: varint(bytes)? })
    }

    /// Moves past the first value and the blocks that hold the others.
    fn skip_blocks(&self, bytes: &mut &[u8]) -> Option<()> {
        varint(bytes)?;
        let miniblock_values = self.block_values.checked_div(self.miniblocks).filter(|values| *values > 0)?;
        let mut left = self.count.saturating_sub(1);
        while left > 0 {
            varint(bytes)?;
            for width in bytes.split_off(..usize::try_from(self.miniblocks).ok()?)? {
                if left > 0 {
                    let length = miniblock_values.checked_mul((*width).into())? / 8;
                    bytes.split_off(..usize::try_from(length).ok()?)?;
                    left = left.saturating_sub(miniblock_values);
                }
            }
        }
        Some(())
    }
}

impl<R: ChunkReader> PageReader for CheckedPages<R> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let page = self.pages.get_next_page()?;
        if let Some(page) = &page {
            self.check(page)?;
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl<R: ChunkReader> Iterator for CheckedPages<R> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
