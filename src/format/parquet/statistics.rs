//! Combines the statistics of a Parquet file's row groups into statistics of the whole file.

use std::cmp::Ordering;

use parquet::basic::SortOrder;
use parquet::data_type::AsBytes;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};

use crate::Result;
use crate::format::file_encoding::RandomAccessFile;
use crate::format::statistics::{ColumnBound, FileColumnStatistics, FileStatistics};

/// The bytes that a Parquet file starts and ends with.
pub const MAGIC_BYTES: &[u8] = b"PAR1";

/// Reads the statistics from the footer of a file that a sink wrote. `None` if the file has no Parquet footer.
pub fn read_file_statistics(file: &dyn RandomAccessFile) -> Result<Option<FileStatistics>> {
    let Some(metadata_end) = file.length().checked_sub(FOOTER_SIZE as u64) else { return Ok(None) };
    let Ok(tail) = FooterTail::try_from(&file.read(metadata_end..file.length())?[..]) else {
        return Ok(None);
    };
    let Some(metadata_start) = metadata_end.checked_sub(tail.metadata_length() as u64) else {
        return Ok(None);
    };
    let Ok(metadata) = ParquetMetaDataReader::decode_metadata(&file.read(metadata_start..metadata_end)?)
    else {
        return Ok(None);
    };
    Ok(Some(file_statistics(metadata.file_metadata().schema_descr(), metadata.row_groups())))
}

/// The statistics of a file that consists of these row groups.
pub fn file_statistics(schema: &SchemaDescriptor, row_groups: &[RowGroupMetaData]) -> FileStatistics {
    let columns = schema.columns().iter().enumerate();
    FileStatistics {
        row_count: row_groups.iter().map(|group| group.num_rows() as u64).sum(),
        columns: columns.map(|(index, column)| column_statistics(column, index, row_groups)).collect(),
    }
}

/// The statistics of the leaf column at `index`. What one row group leaves unknown is unknown for the file.
fn column_statistics(
    column: &ColumnDescriptor,
    index: usize,
    row_groups: &[RowGroupMetaData],
) -> FileColumnStatistics {
    let mut null_counts = Vec::new();
    let mut minimums = Vec::new();
    let mut maximums = Vec::new();
    for group in row_groups {
        let chunk = group.column(index);
        let null_count = chunk.statistics().and_then(Statistics::null_count_opt);
        null_counts.push(null_count);
        // A chunk that holds only nulls has no bounds, and needs none.
        if null_count == Some(chunk.num_values() as u64) {
            continue;
        }
        let bounds =
            chunk.statistics().map(|statistics| chunk_bounds(column, statistics)).unwrap_or_default();
        minimums.push(bounds.min);
        maximums.push(bounds.max);
    }
    let all_known = |bounds: Vec<Option<ColumnBound>>| bounds.into_iter().collect::<Option<Vec<_>>>();
    let info = column.self_type().get_basic_info();
    FileColumnStatistics {
        path: column.path().parts().to_vec(),
        field_id: info.has_id().then(|| info.id()),
        null_count: null_counts.into_iter().sum(),
        min: all_known(minimums)
            .and_then(|bounds| bounds.into_iter().min_by(compare_bounds))
            .filter(is_finite),
        max: all_known(maximums)
            .and_then(|bounds| bounds.into_iter().max_by(compare_bounds))
            .filter(is_finite),
    }
}

/// Whether a bound is anything but an infinity or NaN, which JSON cannot hold.
fn is_finite(bound: &ColumnBound) -> bool {
    !matches!(bound, ColumnBound::Float(value) if !value.is_finite())
}

/// The bounds of one column in one row group. `None` means unknown.
#[derive(Default)]
struct ChunkBounds {
    min: Option<ColumnBound>,
    max: Option<ColumnBound>,
}

impl ChunkBounds {
    fn new<T>(statistics: &ValueStatistics<T>, to_bound: impl Fn(&T) -> ColumnBound) -> Self {
        Self { min: statistics.min_opt().map(&to_bound), max: statistics.max_opt().map(&to_bound) }
    }
}

/// Bounds are unknown for the types that the engine does not write, such as unsigned integers.
fn chunk_bounds(column: &ColumnDescriptor, statistics: &Statistics) -> ChunkBounds {
    use ColumnBound::{Boolean, Bytes, Decimal, Float, Integer};
    let is_signed = column.sort_order() == SortOrder::SIGNED;
    let is_decimal = column.type_precision() > 0;
    match statistics {
        Statistics::Boolean(values) => ChunkBounds::new(values, |value| Boolean(*value)),
        Statistics::Int32(values) if is_signed => ChunkBounds::new(values, |value| Integer((*value).into())),
        Statistics::Int64(values) if is_signed => ChunkBounds::new(values, |value| Integer(*value)),
        Statistics::Float(values) => ChunkBounds::new(values, |value| Float((*value).into())),
        Statistics::Double(values) => ChunkBounds::new(values, |value| Float(*value)),
        Statistics::FixedLenByteArray(values) if is_decimal => {
            ChunkBounds::new(values, |value| Decimal(value.as_bytes().to_vec()))
        }
        Statistics::ByteArray(values) if column.sort_order() == SortOrder::UNSIGNED => {
            ChunkBounds::new(values, |value| Bytes(value.as_bytes().to_vec()))
        }
        _ => ChunkBounds::default(),
    }
}

/// Orders two bounds of the same column.
fn compare_bounds(left: &ColumnBound, right: &ColumnBound) -> Ordering {
    use ColumnBound::{Boolean, Bytes, Decimal, Float, Integer};
    match (left, right) {
        (Boolean(left), Boolean(right)) => left.cmp(right),
        (Integer(left), Integer(right)) => left.cmp(right),
        (Float(left), Float(right)) => left.total_cmp(right),
        // Both have the same length, and only their first byte is signed.
        (Decimal(left), Decimal(right)) => {
            let signed_first_byte = |bytes: &[u8]| bytes.first().map(|byte| byte.cast_signed());
            signed_first_byte(left).cmp(&signed_first_byte(right)).then_with(|| left.cmp(right))
        }
        (Bytes(left), Bytes(right)) => left.cmp(right),
        _ => Ordering::Equal,
    }
}
