//! Reads a Parquet file's footer, and chooses the types that its columns are decoded to.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::schema::types::{ColumnDescPtr, SchemaDescPtr, SchemaDescriptor};

use super::logical_types::{SpecialType, with_raw_leaves};
use super::{damaged, guarded, thrift};
use crate::Result;
use crate::format::schema::engine_type;

/// One read of this much from its end holds the whole footer of most files.
const TAIL: u64 = 64 << 10;

pub struct ParquetFooter {
    pub(super) file: Arc<str>,
    pub(super) size: u64,
    /// For the decoder, which gives some [special types](SpecialType) as raw bytes.
    pub(super) metadata: ArrowReaderMetadata,
    /// The columns as the file declares them, in Parquet's types and in Arrow's.
    pub(super) schema: SchemaDescPtr,
    fields: Fields,
}

impl ParquetFooter {
    /// `INT96` is decoded in microseconds, which hold every year, unless `nanos` asks for its last digits.
    pub fn read(
        file: Arc<str>,
        size: u64,
        nanos: bool,
        fetch: impl Fn(Range<u64>) -> Result<Bytes>,
    ) -> Result<Self> {
        let tail = fetch(size.saturating_sub(TAIL)..size)?;
        let length = match tail[..] {
            [.., a, b, c, d, b'P', b'A', b'R', b'1'] => u32::from_le_bytes([a, b, c, d]) as usize,
            [.., b'P', b'A', b'R', b'E'] => return Err(damaged(&file, "it is encrypted")),
            _ => return Err(damaged(&file, "it has no footer, so it is cut short or of another format")),
        };
        let bytes = match (tail.len().checked_sub(length + 8), size.checked_sub(length as u64 + 8)) {
            (Some(start), _) => tail.slice(start..start + length),
            (None, Some(start)) => fetch(start..size - 8)?,
            (None, None) => return Err(damaged(&file, "its footer is longer than the file")),
        };
        let decode =
            || Self::decode(file.clone(), size, &bytes, nanos).map_err(|error| damaged(&file, error));
        guarded(&file, decode)
    }

    fn decode(file: Arc<str>, size: u64, bytes: &[u8], nanos: bool) -> parquet::errors::Result<Self> {
        if !thrift::has_plausible_counts(bytes) {
            return Err(ParquetError::General("its footer is corrupt, or its columns nest too deep".into()));
        }
        let mut metadata = decode_metadata(bytes, None)?;
        let schema = metadata.metadata().file_metadata().schema_descr_ptr();
        let fields = metadata.schema().fields().clone();
        let needs_raw_bytes = |leaf: &ColumnDescPtr| match SpecialType::of(leaf) {
            Some(SpecialType::Int96) => nanos,
            special => special == Some(SpecialType::Interval),
        };
        if schema.columns().iter().any(needs_raw_bytes) {
            let raw = SchemaDescriptor::new(with_raw_leaves(&schema.root_schema_ptr())?);
            metadata = decode_metadata(bytes, Some(Arc::new(raw)))?;
        }
        Ok(Self { file, size, metadata, schema, fields })
    }

    /// In the engine's types, but for `Null` where a column has none. [`Self::null_types_to_string`] replaces that.
    pub fn columns(&self, zone: &Arc<str>) -> Fields {
        normal_fields(&self.fields, zone, &DataType::Null)
    }

    pub fn null_types_to_string(columns: &Fields, zone: &Arc<str>) -> Fields {
        normal_fields(columns, zone, &DataType::Utf8View)
    }

    /// The rows of each row group.
    pub fn row_group_sizes(&self) -> impl Iterator<Item = usize> {
        self.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as usize)
    }

    pub fn memory_size(&self) -> usize {
        self.metadata.metadata().memory_size()
    }
}

fn normal_fields(fields: &Fields, zone: &Arc<str>, unknown: &DataType) -> Fields {
    fields
        .iter()
        .map(|field| Field::new(field.name(), engine_type(field.data_type(), zone, unknown), true))
        .collect()
}

/// Whether some column of a row group has as many values as the group claims to have rows. A query that decodes
/// no column takes the claim as it is, and one that does reads no further.
fn has_plausible_rows(group: &RowGroupMetaData) -> bool {
    let is_flat = |chunk: &&ColumnChunkMetaData| chunk.column_descr().max_rep_level() == 0;
    let mut flat = group.columns().iter().filter(is_flat).peekable();
    if flat.peek().is_some() {
        return flat.any(|chunk| chunk.num_values() == group.num_rows());
    }
    group.columns().is_empty() || group.columns().iter().any(|chunk| chunk.num_values() >= group.num_rows())
}

/// `schema` takes the place of the footer's own.
fn decode_metadata(
    bytes: &[u8],
    schema: Option<SchemaDescPtr>,
) -> parquet::errors::Result<ArrowReaderMetadata> {
    let mut options = ParquetMetaDataOptions::new()
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    if let Some(schema) = schema {
        options.set_schema(schema);
    }
    let parse = |bytes: &[u8]| ParquetMetaDataReader::decode_metadata_with_options(bytes, Some(&options));
    let mut metadata =
        parse(bytes).or_else(|error| parse(&thrift::without_optional_fields(bytes).ok_or(error)?))?;
    let rows = metadata
        .row_groups()
        .iter()
        .try_fold(0i64, |sum, group| sum.checked_add(group.num_rows()).filter(|_| group.num_rows() >= 0));
    let rows = rows.ok_or_else(|| ParquetError::General("a row count is out of range".into()))?;
    if !metadata.row_groups().iter().all(has_plausible_rows) {
        return Err(ParquetError::General(
            "a row group and its columns differ in their number of rows".into(),
        ));
    }
    let file = metadata.file_metadata();
    // Some writers leave the total at zero, and the decoder would then give no rows. Others mark the lack of
    // a dictionary by an offset of zero.
    let is_unset = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset() == Some(0);
    if file.num_rows() != rows || metadata.row_groups().iter().flat_map(|group| group.columns()).any(is_unset)
    {
        let mut groups = metadata.row_groups().to_vec();
        for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()).filter(|chunk| is_unset(chunk)) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
        let (schema, orders) = (file.schema_descr_ptr(), file.column_orders().cloned());
        metadata =
            ParquetMetaData::new(FileMetaData::new(file.version(), rows, None, None, schema, orders), groups);
    }
    let leaves = metadata.file_metadata().schema_descr();
    let (plain, mut leaves) = (parquet_to_arrow_schema(leaves, None)?, leaves.columns().iter());
    let fields: Fields = plain.fields().iter().map(|field| direct(field, &mut leaves)).collect();
    ArrowReaderMetadata::try_new(
        Arc::new(metadata),
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
    )
}

/// The field with the types that the decoder can give directly and the engine uses.
fn direct(field: &FieldRef, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(direct(item, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(direct(entries, leaves), *sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| direct(field, leaves)).collect())
        }
        scalar => match (scalar, leaves.next()) {
            (DataType::Utf8, _) => DataType::Utf8View,
            (DataType::Binary, _) => DataType::BinaryView,
            (DataType::Timestamp(..), Some(leaf)) if leaf.physical_type() == Type::INT96 => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            _ => scalar.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
