//! Finds the wanted columns in a Parquet file's row groups, and reads their statistics.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array, new_null_array};
use arrow::datatypes::{DataType, Fields, SchemaRef};
use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use super::logical_types::{SpecialType, interpret};
use super::{ParquetFooter, damaged};
use crate::chunk::new_batch;
use crate::format::convert::convert_column;
use crate::format::schema::find_field;
use crate::time::{Watermark, nanos_per_tick, raw_ticks, timestamp_column};
use crate::{Error, Result};

/// Where a wanted column is in a file.
#[derive(Clone)]
struct FileColumn {
    root: usize,
    leaves: Range<usize>,
    has_special_type: bool,
}

/// The place of the column that `name` stands for. Fails if it could stand for several.
fn find_column(columns: &Fields, name: &str) -> Result<Option<usize>> {
    let found = find_field(columns, name);
    let is_ambiguous = match found {
        Some(index) => columns[index + 1..].iter().any(|column| column.name() == name),
        None => columns.iter().any(|column| column.name().eq_ignore_ascii_case(name)),
    };
    if is_ambiguous {
        return Err(Error::failed(format!("several columns have the name {name}"))
            .help("declare the column in the file's letter case, or write the file with distinct names"));
    }
    Ok(found)
}

/// Some columns of one file.
pub struct ParquetProjection {
    pub footer: ParquetFooter,
    wanted: SchemaRef,
    /// A column that the file lacks is null.
    stored: Vec<Option<FileColumn>>,
    /// The column that is only checked for nulls, and a chunk of values to stand for it.
    filler: Option<(usize, ArrayRef)>,
    zone: Arc<str>,
}

impl ParquetProjection {
    /// Fails if the file holds a wanted column in a type that does not convert.
    pub fn new(
        footer: ParquetFooter,
        wanted: SchemaRef,
        filler: Option<(usize, ArrayRef)>,
        zone: Arc<str>,
    ) -> Result<Self> {
        let (held, leaves) = (footer.metadata.schema().clone(), &footer.schema);
        let roots: Vec<usize> =
            (0..leaves.num_columns()).map(|leaf| leaves.get_column_root_idx(leaf)).collect();
        let locate = |root: usize| {
            let own =
                roots.partition_point(|other| *other < root)..roots.partition_point(|other| *other <= root);
            let has_special_type =
                leaves.columns()[own.clone()].iter().any(|leaf| SpecialType::of(leaf).is_some());
            FileColumn { root, leaves: own, has_special_type }
        };
        let mut stored = Vec::new();
        for field in wanted.fields() {
            let root = find_column(held.fields(), field.name()).map_err(|error| error.at(&*footer.file))?;
            stored.push(root.map(locate));
        }
        let projection = Self { footer, wanted, stored, filler, zone };
        for (column, stored) in projection.stored.iter().enumerate() {
            if let Some(stored) = stored {
                projection.convert(column, &new_empty_array(held.field(stored.root).data_type()))?;
            }
        }
        Ok(projection)
    }

    fn convert(&self, column: usize, values: &ArrayRef) -> Result<ArrayRef> {
        let field = self.wanted.field(column);
        let interpreted = match self.stored[column].as_ref().filter(|stored| stored.has_special_type) {
            Some(stored) => {
                let leaves = &self.footer.schema.columns()[stored.leaves.clone()];
                interpret(values, Some(field.data_type()), &mut leaves.iter())
            }
            None => Ok(values.clone()),
        };
        interpreted
            .and_then(|values| convert_column(&values, field.data_type(), &self.zone))
            .map_err(|error| error.at(format!("{}, column {}", self.footer.file, field.name())))
    }

    fn group(&self, group: usize) -> &RowGroupMetaData {
        self.footer.metadata.metadata().row_group(group)
    }

    fn statistics(&self, group: usize, column: usize) -> Option<&Statistics> {
        let stored = self.stored[column].as_ref().filter(|stored| stored.leaves.len() == 1)?;
        self.group(group).columns().get(stored.leaves.start)?.statistics()
    }

    fn filler(&self, group: usize, column: usize) -> Option<&ArrayRef> {
        let (_, values) = self.filler.as_ref().filter(|(filled, _)| *filled == column)?;
        let stored = self.stored[column].as_ref()?;
        let required = !self.footer.metadata.schema().field(stored.root).is_nullable();
        (required || self.statistics(group, column)?.null_count_opt() == Some(0)).then_some(values)
    }

    /// The columns that must be decoded in a row group.
    fn decoded(&self, group: usize) -> impl Iterator<Item = &FileColumn> {
        let needed = move |(column, _): &(usize, _)| self.filler(group, *column).is_none();
        self.stored.iter().enumerate().filter(needed).filter_map(|(_, stored)| stored.as_ref())
    }

    fn chunks(&self, group: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let all = self.group(group).columns();
        self.decoded(group).flat_map(|stored| all.get(stored.leaves.clone()).unwrap_or_default())
    }

    /// No row of the group has an earlier value in this timestamp column, if its statistics tell.
    pub fn min_timestamp(&self, group: usize, column: usize) -> Option<Watermark> {
        let (stored, statistics) = (self.stored[column].as_ref()?, self.statistics(group, column)?);
        if statistics.null_count_opt() == Some(self.group(group).num_rows() as u64) {
            return Some(Watermark::END);
        }
        let held = self.footer.metadata.schema().field(stored.root).data_type();
        let (Statistics::Int64(values), DataType::Timestamp(from, _), DataType::Timestamp(to, _)) =
            (statistics, held, self.wanted.field(column).data_type())
        else {
            return None;
        };
        // A change of clocks soon after the least value can give a later one an earlier time. So the
        // offset of a day later is tried as well.
        let day = |unit| 86_400_000_000_000 / nanos_per_tick(unit);
        let least = *values.min_opt()?;
        let both = self
            .convert(column, &timestamp_column(vec![least, least.checked_add(day(*from))?], held).ok()?)
            .ok()?;
        let both = raw_ticks(&both).ok()?;
        Some(Watermark::from_ticks(both[0].min(both[1].checked_sub(day(*to))?), *to))
    }

    /// About the memory that a decoded row of the group takes.
    pub fn estimated_row_bytes(&self, group: usize) -> usize {
        let text = |chunk: &ColumnChunkMetaData| match chunk.column_type() {
            Type::BYTE_ARRAY => chunk.uncompressed_size().max(0) as usize,
            _ => 0,
        };
        let bytes = |chunk: &ColumnChunkMetaData| {
            let width = if text(chunk) > 0 { 16 } else { 8 };
            text(chunk).saturating_add((chunk.num_values().max(0) as usize).saturating_mul(width))
        };
        let total = self.chunks(group).map(bytes).fold(0, usize::saturating_add);
        (total / self.rows(group).max(1)).max(1)
    }

    /// The parts of the file that decoding the group reads, in order.
    pub fn byte_ranges(&self, group: usize) -> Result<Vec<Range<u64>>> {
        let range = |chunk: &ColumnChunkMetaData| {
            let start =
                u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
            let end = start.checked_add(chunk.compressed_size().try_into().ok()?)?;
            (end <= self.footer.size).then_some(start..end)
        };
        let ranges: Option<Vec<_>> = self.chunks(group).map(range).collect();
        let mut ranges = ranges.ok_or_else(|| damaged(&self.footer.file, "a column lies beyond its end"))?;
        ranges.sort_by_key(|range| range.start);
        Ok(ranges)
    }

    pub(super) fn rows(&self, group: usize) -> usize {
        self.group(group).num_rows() as usize
    }

    /// The file's columns that must be decoded in a row group, in order, each with its first leaf.
    pub(super) fn roots(&self, group: usize) -> Vec<(usize, usize)> {
        let mut roots: Vec<_> =
            self.decoded(group).map(|stored| (stored.root, stored.leaves.start)).collect();
        roots.sort_unstable();
        roots.dedup();
        roots
    }

    /// The wanted columns, given so many rows of each of [`Self::roots`].
    pub(super) fn wanted_of(
        &self,
        group: usize,
        read: &[(usize, ArrayRef)],
        rows: usize,
    ) -> Result<RecordBatch> {
        let column =
            |(column, stored): (usize, &Option<FileColumn>)| match (stored, self.filler(group, column)) {
                (_, Some(filler)) => Ok(filler.slice(0, rows)),
                (None, _) => Ok(new_null_array(self.wanted.field(column).data_type(), rows)),
                (Some(stored), _) => {
                    self.convert(column, &read[read.partition_point(|(root, _)| *root < stored.root)].1)
                }
            };
        new_batch(&self.wanted, self.stored.iter().enumerate().map(column).collect::<Result<_>>()?, rows)
    }
}
