//! Decodes a column of numbers or times with no nesting, whose pages are plain or go by a dictionary.
//!
//! It is only a shorter way. The `parquet` crate reads and decompresses the pages, and whenever something here gives
//! `None`, as it does for a damaged page, the crate's decoder takes over and has the last word.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, NullBufferBuilder, make_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{ArrowNativeType, DataType};
use bytes::{Buf, Bytes};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;

use super::checked_pages;
use super::rle_hybrid::RleHybridDecoder;
use crate::chunk::CHUNK_ROWS;

/// One column of one row group.
pub trait PrimitiveDecoder: Send {
    /// The next rows, of which there must be so many.
    fn read(&mut self, rows: usize) -> Option<ArrayRef>;

    fn skip(&mut self, rows: usize) -> Option<()>;
}

/// Starts at `row`. `of` is the type that the crate would give.
pub fn open(
    chunk: &ColumnChunkMetaData,
    of: &DataType,
    row: usize,
    bytes: Arc<impl ChunkReader + 'static>,
) -> Option<Box<dyn PrimitiveDecoder>> {
    #[expect(deprecated, reason = "writers list it for levels that their pages do not have")]
    let is_known = |encoding| {
        use Encoding::*;
        matches!(encoding, PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY | RLE | BIT_PACKED)
    };
    let column = chunk.column_descr();
    if column.max_rep_level() > 0 || column.max_def_level() > 1 || !chunk.encodings().all(is_known) {
        return None;
    }
    let pages = || checked_pages::open(chunk, bytes).ok();
    let has_levels = column.max_def_level() > 0;
    let mut numbers: Box<dyn PrimitiveDecoder> = match (chunk.column_type(), of.primitive_width()) {
        (Type::INT32 | Type::FLOAT, Some(4)) => {
            Box::new(FixedWidthDecoder::<u32>::new(pages()?, has_levels, of))
        }
        (Type::INT64 | Type::DOUBLE, Some(8)) => {
            Box::new(FixedWidthDecoder::<u64>::new(pages()?, has_levels, of))
        }
        _ => return None,
    };
    numbers.skip(row).map(|()| numbers)
}

/// The bits of one value.
trait FixedWidthBits: ArrowNativeType {
    /// Moves `count` values in the plain encoding from the start of `page` to the end of `out`.
    fn plain(page: &mut Bytes, count: usize, out: &mut Vec<Self>) -> Option<()>;
}

fn plain<T, const BYTES: usize>(
    page: &mut Bytes,
    count: usize,
    out: &mut Vec<T>,
    word: impl Fn([u8; BYTES]) -> T,
) -> Option<()> {
    out.extend(page.as_chunks().0.get(..count)?.iter().copied().map(word));
    page.advance(count * BYTES);
    Some(())
}

impl FixedWidthBits for u32 {
    fn plain(page: &mut Bytes, count: usize, out: &mut Vec<Self>) -> Option<()> {
        plain(page, count, out, Self::from_le_bytes)
    }
}

impl FixedWidthBits for u64 {
    fn plain(page: &mut Bytes, count: usize, out: &mut Vec<Self>) -> Option<()> {
        plain(page, count, out, Self::from_le_bytes)
    }
}

/// What is left of a data page.
struct OpenDataPage {
    rows: usize,
    /// 1 for each row that has a value.
    levels: Option<RleHybridDecoder>,
    values: PageValues,
}

enum PageValues {
    Plain(Bytes),
    Coded(RleHybridDecoder),
}

impl OpenDataPage {
    fn new(page: Page, has_levels: bool) -> Option<Self> {
        let (rows, encoding, mut bytes) =
            (page.num_values() as usize, page.encoding(), page.buffer().clone());
        let length = match page {
            Page::DataPage { .. } if !has_levels => 0,
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => bytes.try_get_u32_le().ok()?,
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len: 0, .. } => def_levels_byte_len,
            _ => return None,
        };
        let levels = bytes.split_to(bytes.get(..length as usize)?.len());
        let values = match encoding {
            Encoding::PLAIN => PageValues::Plain(bytes),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                let width = bytes.try_get_u8().ok()?;
                PageValues::Coded(RleHybridDecoder::new(bytes, width)?)
            }
            _ => return None,
        };
        Some(Self { rows, levels: RleHybridDecoder::new(levels, 1).filter(|_| has_levels), values })
    }

    /// Which of the next rows have a value, unless it is plain that all do.
    fn presence(&mut self, rows: usize) -> Option<Option<BooleanBuffer>> {
        let Some(levels) = &mut self.levels else { return Some(None) };
        if levels.skip_run_of(1, rows)? {
            return Some(None);
        }
        let mut present = Vec::with_capacity(rows);
        levels.read(&[false, true], rows, &mut present)?;
        Some(Some(BooleanBuffer::collect_bool(rows, |row| present[row])))
    }
}

struct FixedWidthDecoder<T> {
    pages: Box<dyn PageReader>,
    has_levels: bool,
    of: DataType,
    dictionary: Option<Vec<T>>,
    open: Option<OpenDataPage>,
}

impl<T: FixedWidthBits> FixedWidthDecoder<T> {
    fn new(pages: Box<dyn PageReader>, has_levels: bool, of: &DataType) -> Self {
        Self { pages, has_levels, of: of.clone(), dictionary: None, open: None }
    }

    /// Takes the dictionary, or opens a data page.
    fn turn_page(&mut self) -> Option<()> {
        // The last page's memory serves the next while it is still in cache.
        self.open = None;
        match self.pages.get_next_page().ok()?? {
            Page::DictionaryPage {
                mut buf,
                num_values,
                encoding: Encoding::PLAIN | Encoding::PLAIN_DICTIONARY,
                ..
            } if self.dictionary.is_none() => {
                T::plain(&mut buf, num_values as usize, self.dictionary.insert(Vec::new()))
            }
            page => OpenDataPage::new(page, self.has_levels).map(|open| self.open = Some(open)),
        }
    }
}

impl<T: FixedWidthBits> PrimitiveDecoder for FixedWidthDecoder<T> {
    fn read(&mut self, rows: usize) -> Option<ArrayRef> {
        let (mut words, mut nulls) = (Vec::with_capacity(rows), NullBufferBuilder::new(rows));
        while words.len() < rows {
            let Some(open) = self.open.as_mut().filter(|open| open.rows > 0) else {
                self.turn_page()?;
                continue;
            };
            let (first, taken) = (words.len(), open.rows.min(rows - words.len()));
            let present = open.presence(taken)?;
            let count = present.as_ref().map_or(taken, BooleanBuffer::count_set_bits);
            match &mut open.values {
                PageValues::Plain(page) => T::plain(page, count, &mut words)?,
                PageValues::Coded(codes) => codes.read(self.dictionary.as_ref()?, count, &mut words)?,
            }
            match present {
                None => nulls.append_n_non_nulls(taken),
                Some(present) => {
                    let dense = words.split_off(first);
                    words.resize(first + taken, T::default());
                    present.set_indices().zip(dense).for_each(|(row, word)| words[first + row] = word);
                    nulls.append_buffer(&present.into());
                }
            }
            open.rows -= taken;
        }
        let data =
            ArrayData::builder(self.of.clone()).len(rows).add_buffer(words.into()).nulls(nulls.finish());
        data.build().ok().map(make_array)
    }

    fn skip(&mut self, mut rows: usize) -> Option<()> {
        while rows > 0 {
            if let Some(open) = self.open.as_ref().filter(|open| open.rows > 0) {
                rows -= self.read(rows.min(open.rows).min(CHUNK_ROWS))?.len();
                continue;
            }
            let next = self.pages.peek_next_page().ok()??;
            match next.num_levels.filter(|levels| !next.is_dict && *levels <= rows) {
                Some(levels) => rows -= self.pages.skip_next_page().ok().and(Some(levels))?,
                None => self.turn_page()?,
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float32Array, Int64Array, RecordBatch};
    use parquet::arrow::ArrowWriter;
    use parquet::file::metadata::ParquetMetaDataReader;
    use parquet::file::properties::{WriterProperties, WriterVersion};
    use rand::prelude::*;

    use super::*;

    /// Stretches of repeats, of scattered values and of nulls.
    fn column(rng: &mut StdRng) -> ArrayRef {
        let (different, has_nulls, mut values) = (1 << rng.random_range(0..14), rng.random(), Vec::new());
        while values.len() < 5000 {
            let (kind, same) =
                (rng.random_range(0..if has_nulls { 4 } else { 2 }), rng.random_range(0..different));
            for _ in 0..rng.random_range(1..200) {
                let any = Some(rng.random_range(0..different));
                values.push([Some(same), any, None, any.filter(|_| rng.random())][kind]);
            }
        }
        match rng.random() {
            true => Arc::new(Int64Array::from_iter(values.iter().map(|n| n.map(|n: i64| -n << 40)))),
            false => Arc::new(Float32Array::from_iter(values.iter().map(|n| n.map(|n| n as f32)))),
        }
    }

    fn file(column: &ArrayRef, rng: &mut StdRng) -> (Vec<u8>, ColumnChunkMetaData) {
        let properties = WriterProperties::builder()
            .set_writer_version(if rng.random() {
                WriterVersion::PARQUET_1_0
            } else {
                WriterVersion::PARQUET_2_0
            })
            .set_encoding(Encoding::PLAIN)
            .set_dictionary_enabled(rng.random_bool(0.8))
            .set_dictionary_page_size_limit(1 << rng.random_range(8..18))
            .set_write_batch_size(rng.random_range(1..500))
            .set_data_page_row_count_limit(rng.random_range(1..3000));
        let rows = RecordBatch::try_from_iter([("n", column.clone())]).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
        writer.write(&rows).unwrap();
        let bytes = writer.into_inner().unwrap();
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&Bytes::from(bytes.clone())).unwrap();
        (bytes, metadata.row_group(0).column(0).clone())
    }

    #[test]
    fn it_reads_what_the_crate_wrote_from_any_row_on() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..150 {
            let column = column(&mut rng);
            let ((bytes, chunk), mut row) =
                (file(&column, &mut rng), rng.random_range(0..4000_usize).saturating_sub(1000));
            let mut numbers = open(&chunk, column.data_type(), row, Arc::new(Bytes::from(bytes))).unwrap();
            while row < column.len() {
                let rows = rng.random_range(1..1000).min(column.len() - row);
                assert_eq!(&numbers.read(rows).unwrap(), &column.slice(row, rows));
                row += rows;
            }
            assert!(numbers.read(1).is_none());
        }
    }

    #[test]
    fn damaged_pages_are_given_up_or_read_whole() {
        let (mut rng, mut given_up) = (StdRng::seed_from_u64(2), 0);
        for _ in 0..300 {
            let column = column(&mut rng);
            let (mut bytes, chunk) = file(&column, &mut rng);
            for _ in 0..4 {
                bytes[4 + rng.random_range(0..chunk.compressed_size() as usize)] = rng.random();
            }
            match open(&chunk, column.data_type(), 0, Arc::new(Bytes::from(bytes)))
                .unwrap()
                .read(column.len())
            {
                Some(read) => assert_eq!(read.len(), column.len()),
                None => given_up += 1,
            }
        }
        assert!(given_up > 30);
    }
}
