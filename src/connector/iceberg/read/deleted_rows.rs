//! Reads delete files and deletion vectors, and finds the rows of a data file that they delete.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use iceberg::spec::DataFile;

use super::deletion_vector::parse_deletion_vector;
use crate::connector::TableSpec;
use crate::connector::iceberg::stores::store_url;
use crate::connector::lakehouse::read::{StoredField, read_whole_file};
use crate::store::redact_urls;
use crate::{Error, Result};

/// The field ids of the columns of a position delete file.
pub const FILE_PATH_FIELD_ID: i32 = 2147483546;
const POSITION_FIELD_ID: i32 = 2147483545;

/// Where a Parquet file of the table is.
#[derive(Clone)]
pub struct ParquetAddress {
    /// The location as the table's metadata spells it.
    pub location: String,
    size: u64,
}

impl ParquetAddress {
    pub fn new(file: &DataFile) -> Self {
        Self { location: file.file_path().to_owned(), size: file.file_size_in_bytes() }
    }

    fn read(&self, spec: &TableSpec, fields: &[StoredField], schema: SchemaRef) -> Result<Vec<RecordBatch>> {
        read_whole_file(spec, store_url(&self.location), self.size, fields, schema)
    }
}

fn damaged_delete_file(location: &str, cause: &str) -> Error {
    Error::failed(redact_urls(&format!("the delete file {location} is damaged: {cause}")))
}

/// A file that deletes rows by their data file and position. It is read once, when the first data file needs it.
pub struct PositionDeleteFile {
    address: ParquetAddress,
    positions_by_file: OnceLock<Result<HashMap<String, Vec<u64>>>>,
}

impl PositionDeleteFile {
    pub fn new(file: &DataFile) -> Self {
        Self { address: ParquetAddress::new(file), positions_by_file: OnceLock::new() }
    }

    pub fn deleted_positions(&self, spec: &TableSpec, data_file: &str) -> Result<Vec<u64>> {
        let positions_by_file =
            self.positions_by_file.get_or_init(|| self.load(spec)).as_ref().map_err(Error::clone)?;
        Ok(positions_by_file.get(data_file).cloned().unwrap_or_default())
    }

    fn load(&self, spec: &TableSpec) -> Result<HashMap<String, Vec<u64>>> {
        let stored = |name: &str, id| StoredField {
            name: name.to_owned(),
            id: Some(id),
            physical_names: vec![name.to_owned()],
            ..StoredField::default()
        };
        let fields = [stored("file_path", FILE_PATH_FIELD_ID), stored("pos", POSITION_FIELD_ID)];
        let columns =
            vec![Field::new("file_path", DataType::Utf8View, true), Field::new("pos", DataType::Int64, true)];
        let mut positions_by_file: HashMap<String, Vec<u64>> = HashMap::default();
        for batch in self.address.read(spec, &fields, Arc::new(Schema::new(columns)))? {
            let paths = batch.column(0).as_string_view();
            let positions = batch.column(1).as_primitive::<Int64Type>();
            if paths.null_count() > 0 || positions.null_count() > 0 {
                return Err(damaged_delete_file(&self.address.location, "a path or a position is missing"));
            }
            for (row, position) in positions.values().iter().enumerate() {
                match positions_by_file.get_mut(paths.value(row)) {
                    Some(known) => known.push(*position as u64),
                    None => {
                        drop(positions_by_file.insert(paths.value(row).to_owned(), vec![*position as u64]))
                    }
                }
            }
        }
        Ok(positions_by_file)
    }
}

/// A bitmap of the deleted positions of one data file, within a Puffin file.
pub struct DeletionVectorBlob {
    location: String,
    offset: u64,
    size: u64,
    deleted_count: u64,
}

impl DeletionVectorBlob {
    pub fn new(file: &DataFile) -> Result<Self> {
        let location = file.file_path().to_owned();
        let (Some(offset @ 0..), Some(size @ 0..)) = (file.content_offset(), file.content_size_in_bytes())
        else {
            return Err(damaged_delete_file(
                &location,
                "its manifest does not say where the deletion vector is",
            ));
        };
        Ok(Self { location, offset: offset as u64, size: size as u64, deleted_count: file.record_count() })
    }

    pub fn deleted_positions(&self, spec: &TableSpec) -> Result<Vec<u64>> {
        let file = spec.stores.locate(store_url(&self.location))?;
        let blob = file.read_range(self.offset..self.offset + self.size)?;
        let positions =
            parse_deletion_vector(&blob).filter(|positions| positions.len() as u64 == self.deleted_count);
        positions.ok_or_else(|| damaged_delete_file(&self.location, "a deletion vector fails its checks"))
    }
}

/// The equality delete files of one partition that have the same key columns. They are read once, into one table, so a
/// row takes one look-up however many files there are.
pub struct EqualityDeletes {
    fields: Vec<StoredField>,
    schema: SchemaRef,
    converter: RowConverter,
    /// Each file, with its sequence number.
    files: Vec<(ParquetAddress, i64)>,
    /// For each key in Arrow's row format, the sequence number of its latest deletion.
    deletions: OnceLock<Result<HashMap<Box<[u8]>, i64>>>,
}

impl EqualityDeletes {
    /// `schema` has the key columns, and `fields` says how to find them.
    pub fn new(
        fields: Vec<StoredField>,
        schema: SchemaRef,
        files: Vec<(ParquetAddress, i64)>,
    ) -> Result<Self> {
        let sort_fields = schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        let converter = RowConverter::new(sort_fields.collect())?;
        Ok(Self { fields, schema, converter, files, deletions: OnceLock::new() })
    }

    /// Whether some of the deletions came after the data file with this sequence number.
    pub fn applies_to(&self, sequence_number: i64) -> bool {
        self.files.iter().any(|(_, deleted_at)| *deleted_at > sequence_number)
    }

    /// Reads the key columns of a data file, and returns the positions of the rows that were deleted after it was added.
    /// `constants` has the value of each key column that is the same throughout the file.
    pub fn deleted_positions(
        &self,
        spec: &TableSpec,
        data_file: &ParquetAddress,
        sequence_number: i64,
        constants: &[Option<ArrayRef>],
    ) -> Result<Vec<u64>> {
        let deletions = self.deletions.get_or_init(|| self.load(spec)).as_ref().map_err(Error::clone)?;
        let mut positions = Vec::new();
        let mut first_position = 0;
        for batch in data_file.read(spec, &self.fields, self.schema.clone())? {
            let mut columns = batch.columns().to_vec();
            for (column, constant) in columns.iter_mut().zip(constants) {
                if let Some(constant) = constant {
                    *column = take(constant, &UInt32Array::from_value(0, batch.num_rows()), None)?;
                }
            }
            for (position, key) in (first_position..).zip(&self.converter.convert_columns(&columns)?) {
                if deletions.get(key.data()).is_some_and(|deleted_at| *deleted_at > sequence_number) {
                    positions.push(position);
                }
            }
            first_position += batch.num_rows() as u64;
        }
        Ok(positions)
    }

    fn load(&self, spec: &TableSpec) -> Result<HashMap<Box<[u8]>, i64>> {
        let mut deletions = HashMap::default();
        for (file, sequence_number) in &self.files {
            for batch in file.read(spec, &self.fields, self.schema.clone())? {
                for key in &self.converter.convert_columns(batch.columns())? {
                    let deleted_at = deletions.entry(key.data().into()).or_insert(*sequence_number);
                    *deleted_at = (*deleted_at).max(*sequence_number);
                }
            }
        }
        Ok(deletions)
    }
}
