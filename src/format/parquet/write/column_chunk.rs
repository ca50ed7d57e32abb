//! One column of a row group, with no nesting: its nulls, its pages and their compression.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullBufferBuilder};
use arrow::compute::filter;
use arrow::datatypes::{DataType, TimeUnit};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, EncodingMask, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::bit_packing::varint;
use super::numbers::{DecimalEncoder, DeltaEncoder};
use super::segmented_buffer::{SegmentedBuffer, SinglePassChunk};
use super::strings::StringEncoder;

/// A page ends once it has this many rows or bytes, so that it is compressed while in cache.
const PAGE_ROWS: usize = 1 << 15;
const PAGE_BYTES: usize = 256 << 10;
/// A page is compressed only if this much from its middle shrinks by a sixteenth.
const SAMPLE_BYTES: usize = 8 << 10;
/// The longest stretch that Snappy's own compressor leaves as it is.
const LITERAL_BYTES: usize = 1 << 16;

/// Encodes the values of a column, which are never null.
pub trait ValueEncoder: Send {
    fn add(&mut self, values: &ArrayRef) -> Result<()>;

    /// About the size of the open page.
    fn page_bytes(&self) -> usize;

    /// Whether the next values need another encoding.
    fn must_end_page(&self) -> bool {
        false
    }

    fn end_page(&mut self, out: &mut Vec<u8>) -> Encoding;

    fn dictionary_bytes(&self) -> usize {
        0
    }

    /// After the last data page: the page of its dictionary, and the number of values in it.
    fn take_dictionary(&mut self) -> Option<(Vec<u8>, usize)> {
        None
    }

    fn statistics(&self, nulls: u64) -> Statistics;
}

pub struct ColumnChunkEncoder {
    column: ColumnDescPtr,
    codec: Compression,
    values: Box<dyn ValueEncoder>,
    /// For each row of the open page, whether it has a value.
    present: NullBufferBuilder,
    /// The data pages so far, and what they would take with no codec.
    written: SegmentedBuffer,
    uncompressed: usize,
    encodings: EncodingMask,
    rows: usize,
    nulls: u64,
}

impl ColumnChunkEncoder {
    /// `None` if the type or the codec is left to the crate.
    pub fn new(column: ColumnDescPtr, of: &DataType, codec: Compression) -> Option<Self> {
        use DataType as T;
        let values: Box<dyn ValueEncoder> = match (of, column.physical_type()) {
            _ if !matches!(codec, Compression::SNAPPY | Compression::ZSTD(_) | Compression::UNCOMPRESSED) => {
                return None;
            }
            (T::Timestamp(TimeUnit::Second, _), _) => return None,
            (T::Int32 | T::Date32, Type::INT32) => Box::<DeltaEncoder<i32>>::default(),
            (T::Int64 | T::Timestamp(..), Type::INT64) => Box::<DeltaEncoder<i64>>::default(),
            (T::Decimal128(..), Type::FIXED_LEN_BYTE_ARRAY) => {
                Box::new(DecimalEncoder::new(column.type_length() as usize))
            }
            (T::Utf8View, Type::BYTE_ARRAY) => Box::<StringEncoder>::default(),
            _ => return None,
        };
        Some(Self {
            column,
            codec,
            values,
            present: NullBufferBuilder::new(PAGE_ROWS),
            written: SegmentedBuffer::default(),
            uncompressed: 0,
            encodings: EncodingMask::new_from_encodings([Encoding::RLE].iter()),
            rows: 0,
            nulls: 0,
        })
    }

    pub fn write(&mut self, values: &ArrayRef) -> Result<()> {
        let (rows, half) = (values.len(), values.len() / 2);
        if half > 0
            && values.as_string_view_opt().is_some_and(|of| of.total_buffer_bytes_used() > 2 * PAGE_BYTES)
        {
            return [values.slice(0, half), values.slice(half, rows - half)]
                .iter()
                .try_for_each(|of| self.write(of));
        }
        match values.nulls().filter(|nulls| nulls.null_count() > 0) {
            None => {
                self.present.append_n_non_nulls(rows);
                self.values.add(values)?;
            }
            Some(_) if self.column.max_def_level() == 0 => {
                return Err(ParquetError::General(format!(
                    "{} is null, and must not be",
                    self.column.name()
                )));
            }
            Some(nulls) => {
                self.present.append_buffer(nulls);
                self.nulls += nulls.null_count() as u64;
                self.values.add(&filter(values, &BooleanArray::new(nulls.inner().clone(), None))?)?;
            }
        }
        let is_full = self.present.len() >= PAGE_ROWS || self.values.page_bytes() >= PAGE_BYTES;
        if is_full || self.values.must_end_page() { self.end_page() } else { Ok(()) }
    }

    /// About its size in the file.
    pub fn bytes(&self) -> usize {
        self.written.len() + self.values.page_bytes() + self.values.dictionary_bytes()
    }

    fn end_page(&mut self) -> Result<()> {
        let (rows, present) = (self.present.len(), self.present.finish());
        let mut page = Vec::with_capacity(self.values.page_bytes() + rows / 4 + 64);
        if self.column.max_def_level() > 0 {
            // After their length, the levels are one run: of ones, or of packed bits.
            page.extend([0; 4]);
            varint(if present.is_some() { rows.div_ceil(8) << 1 | 1 } else { rows << 1 } as u64, &mut page);
            page.extend_from_slice(
                present.as_ref().map_or(&[1], |bits| &bits.validity()[..rows.div_ceil(8)]),
            );
            let length = page.len() as u32 - 4;
            page[..4].copy_from_slice(&length.to_le_bytes());
        }
        let encoding = self.values.end_page(&mut page);
        self.encodings.insert(encoding);
        self.rows += rows;
        let page = self.framed(&page, |buf| Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        self.written.0.push_back(page);
        Ok(())
    }

    pub fn append_to(mut self, group: &mut SerializedRowGroupWriter<SegmentedBuffer>) -> Result<()> {
        if !self.present.is_empty() {
            self.end_page()?;
        }
        let (mut first, dictionary) = (0, self.values.take_dictionary());
        if let Some((page, values)) = &dictionary {
            let (num_values, encoding) = (*values as u32, Encoding::PLAIN);
            let page = self.framed(page, |buf| Page::DictionaryPage {
                buf,
                num_values,
                encoding,
                is_sorted: false,
            })?;
            first = page.len();
            self.written.0.push_front(page);
            self.encodings.insert(encoding);
        }
        let chunk = self.written;
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(self.codec)
            .set_encodings_mask(self.encodings)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(self.uncompressed as i64)
            .set_num_values(self.rows as i64)
            .set_dictionary_page_offset(dictionary.and(Some(0)))
            .set_data_page_offset(first as i64)
            .set_statistics(self.values.statistics(self.nulls))
            .build()?;
        let (bytes_written, rows_written) = (chunk.len() as u64, self.rows as u64);
        let (bloom_filter, column_index, offset_index) = (None, None, None);
        group.append_column(
            &SinglePassChunk::new(chunk),
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter,
                column_index,
                offset_index,
            },
        )
    }

    /// The page as the file holds it: compressed, after the header that `described` tells of.
    fn framed(&mut self, page: &[u8], described: impl FnOnce(Bytes) -> Page) -> Result<Vec<u8>> {
        let compressed = match self.codec {
            Compression::SNAPPY => snappy(page).map_err(|error| ParquetError::External(error.into()))?,
            Compression::ZSTD(level) => zstd::bulk::compress(page, level.compression_level())?,
            _ => page.to_vec(),
        };
        let mut out = TrackedWrite::new(Vec::with_capacity(compressed.len() + 64));
        let page = CompressedPage::new(described(compressed.into()), page.len());
        self.uncompressed += SerializedPageWriter::new(&mut out).write_page(page)?.uncompressed_size;
        out.into_inner()
    }
}

/// Searching random text or packed bits for repeats is slow and finds none, so such a page is only framed.
fn snappy(page: &[u8]) -> Result<Vec<u8>, snap::Error> {
    let mut encoder = snap::raw::Encoder::new();
    if page.len() < 4 * SAMPLE_BYTES
        || encoder.compress_vec(&page[page.len() / 2..][..SAMPLE_BYTES])?.len() < SAMPLE_BYTES / 16 * 15
    {
        return encoder.compress_vec(page);
    }
    let mut framed = Vec::with_capacity(page.len() + page.len() / 1024);
    varint(page.len() as u64, &mut framed);
    for literal in page.chunks(LITERAL_BYTES) {
        // The tag of a literal whose length, less one, is in the next two bytes.
        framed.push(61 << 2);
        framed.extend(((literal.len() - 1) as u16).to_le_bytes());
        framed.extend_from_slice(literal);
    }
    Ok(framed)
}
