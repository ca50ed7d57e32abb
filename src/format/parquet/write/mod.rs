//! Writes Parquet.
//!
//! The `parquet` crate frames files and pages, and encodes most types. Integers, times, decimals and texts, which
//! are most of what jobs write, have encoders here that take a whole array at a time.

mod bit_packing;
mod column_chunk;
mod concatenate;
mod numbers;
mod segmented_buffer;
mod strings;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, Encoding, Type};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::SchemaDescriptor;

pub use self::writer::ParquetWriter;
use crate::chunk::CHUNK_ROWS;
use crate::options::{self, Options};
use crate::{Error, Result};

/// A column that the crate encodes stops paying for a dictionary when its distinct values outgrow this.
const DICTIONARY_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct ParquetEncoding {
    schema: SchemaRef,
    columns: SchemaDescriptor,
    properties: Arc<WriterProperties>,
}

fn failure(error: ParquetError) -> Error {
    Error::failed(format!("cannot write Parquet: {error}"))
}

fn codec(name: &str) -> Result<Compression> {
    Ok(match name.to_lowercase().as_str() {
        "snappy" => Compression::SNAPPY,
        "zstd" => Compression::ZSTD(Default::default()),
        "gzip" => Compression::GZIP(Default::default()),
        "brotli" => Compression::BROTLI(Default::default()),
        // The codec that Parquet calls LZ4 is deprecated, as readers disagree on its framing.
        "lz4" | "lz4_raw" => Compression::LZ4_RAW,
        "uncompressed" | "none" => Compression::UNCOMPRESSED,
        _ => {
            return Err(options::unknown_name(
                "codec",
                name,
                ["snappy", "zstd", "gzip", "brotli", "lz4", "none"],
            ));
        }
    })
}

impl ParquetEncoding {
    pub fn new(schema: SchemaRef, options: &Options) -> Result<Self> {
        // Coercion gives the parts of lists and maps the names that the format prescribes.
        let columns = (ArrowSchemaConverter::new().with_coerce_types(true).convert(&schema))
            .map_err(|error| Error::invalid(format!("Parquet cannot hold these columns: {error}")))?;
        let mut properties = WriterProperties::builder()
            .set_compression(options.get_parsed("parquet.compression", codec)?.unwrap_or(Compression::SNAPPY))
            .set_write_batch_size(CHUNK_ROWS)
            .set_data_page_row_count_limit(8 * CHUNK_ROWS)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        // Deltas need no hashing, and leave little of ids and times for the codec to compress.
        for column in
            columns.columns().iter().filter(|c| matches!(c.physical_type(), Type::INT32 | Type::INT64))
        {
            properties = properties
                .set_column_dictionary_enabled(column.path().clone(), false)
                .set_column_encoding(column.path().clone(), Encoding::DELTA_BINARY_PACKED);
        }
        Ok(Self { schema, columns, properties: Arc::new(properties.build()) })
    }

    pub fn writer(&self) -> Result<ParquetWriter> {
        ParquetWriter::new(self, self.schema.clone())
    }
}
