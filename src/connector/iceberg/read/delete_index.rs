//! Matches the delete files of a snapshot to the data files that they apply to, by partition and sequence number.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use iceberg::spec::{DataContentType, DataFile, DataFileFormat, Literal, NestedFieldRef, PrimitiveLiteral};

use super::columns::{FieldLocator, identity_partition_index};
use super::deleted_rows::{
    DeletionVectorBlob, EqualityDeletes, FILE_PATH_FIELD_ID, ParquetAddress, PositionDeleteFile,
};
use super::planning::PlannedFile;
use crate::connector::TableSpec;
use crate::connector::iceberg::schema::{FieldForm, arrow_field, is_avro_name};
use crate::connector::iceberg::table::IcebergTable;
use crate::connector::iceberg::values::{array_of, widened};
use crate::connector::lakehouse::read::RowSubset;
use crate::{Error, Result};

/// The data files to which a delete file can apply.
#[derive(Clone, PartialEq, Eq, Hash)]
enum DeleteScope {
    Table,
    Partition {
        spec_id: i32,
        values: Vec<Option<PrimitiveLiteral>>,
    },
    /// The data file at this location.
    File(String),
}

impl DeleteScope {
    fn partition_of(planned: &PlannedFile) -> Self {
        let value = |literal: Option<&Literal>| literal?.as_primitive_literal().map(widened);
        Self::Partition {
            spec_id: planned.spec.spec_id(),
            values: planned.file.partition().iter().map(value).collect(),
        }
    }
}

/// The equality deletes of one scope that have these key columns.
struct KeyedDeletes {
    key_columns: Vec<NestedFieldRef>,
    deletes: Arc<EqualityDeletes>,
}

/// The delete files of one snapshot.
pub struct DeleteIndex {
    /// Its stores reach the table's files.
    spec: Arc<TableSpec>,
    /// By the location of their data file.
    vectors: HashMap<String, Arc<DeletionVectorBlob>>,
    /// Each file with its sequence number.
    position_deletes: HashMap<DeleteScope, Vec<(Arc<PositionDeleteFile>, i64)>>,
    equality_deletes: HashMap<DeleteScope, Vec<KeyedDeletes>>,
}

impl DeleteIndex {
    /// Indexes the delete files among `files`. None of them is read yet.
    pub fn new(
        table: &IcebergTable,
        spec: Arc<TableSpec>,
        locator: &FieldLocator,
        files: &[PlannedFile],
    ) -> Result<Self> {
        let mut index = Self {
            spec,
            vectors: HashMap::new(),
            position_deletes: HashMap::new(),
            equality_deletes: HashMap::new(),
        };
        let mut equality_files: HashMap<(DeleteScope, Vec<i32>), Vec<_>> = HashMap::new();
        for planned in files {
            match planned.file.content_type() {
                DataContentType::Data => {}
                DataContentType::PositionDeletes => index.add_position_deletes(planned)?,
                DataContentType::EqualityDeletes => {
                    let key_ids = planned.file.equality_ids().unwrap_or_default();
                    let group = equality_files.entry((equality_scope(planned)?, key_ids)).or_default();
                    group.push((ParquetAddress::new(&planned.file), planned.sequence_number));
                }
            }
        }
        for ((scope, key_ids), files) in equality_files {
            let key_columns = key_columns(table, &key_ids)?;
            let fields = key_columns.iter().map(|column| locator.stored_field(column)).collect();
            let mut arrow_fields = Vec::new();
            for column in &key_columns {
                arrow_fields
                    .push(arrow_field(column, FieldForm::InMemory)?.as_ref().clone().with_nullable(true));
            }
            let deletes = Arc::new(EqualityDeletes::new(fields, Arc::new(Schema::new(arrow_fields)), files)?);
            index.equality_deletes.entry(scope).or_default().push(KeyedDeletes { key_columns, deletes });
        }
        Ok(index)
    }

    fn add_position_deletes(&mut self, planned: &PlannedFile) -> Result<()> {
        let data_file = only_data_file(&planned.file);
        if planned.file.file_format() == DataFileFormat::Puffin {
            let data_file = data_file
                .ok_or_else(|| Error::failed("a deletion vector of the table names no data file"))?;
            if self.vectors.insert(data_file, Arc::new(DeletionVectorBlob::new(&planned.file)?)).is_some() {
                return Err(Error::failed("the table has two deletion vectors for one data file"));
            }
            return Ok(());
        }
        let scope = data_file.map_or_else(|| DeleteScope::partition_of(planned), DeleteScope::File);
        let deletes = Arc::new(PositionDeleteFile::new(&planned.file));
        self.position_deletes.entry(scope).or_default().push((deletes, planned.sequence_number));
        Ok(())
    }

    /// The rows of a data file that are not deleted.
    pub fn live_rows(&self, data: &PlannedFile) -> Result<RowSubset> {
        let address = ParquetAddress::new(&data.file);
        let sequence_number = data.sequence_number;
        let scopes = [
            DeleteScope::Table,
            DeleteScope::partition_of(data),
            DeleteScope::File(address.location.clone()),
        ];
        let vector = self.vectors.get(&address.location).cloned();
        let mut position_files = Vec::new();
        // A deletion vector includes all earlier deletions by position.
        if vector.is_none() {
            let candidates = scopes.iter().filter_map(|scope| self.position_deletes.get(scope)).flatten();
            let later = candidates.filter(|(_, deleted_at)| *deleted_at >= sequence_number);
            position_files.extend(later.map(|(file, _)| file.clone()));
        }
        let mut equality_groups = Vec::new();
        for keyed in scopes.iter().filter_map(|scope| self.equality_deletes.get(scope)).flatten() {
            if keyed.deletes.applies_to(sequence_number) {
                equality_groups.push((keyed.deletes.clone(), partition_constants(&keyed.key_columns, data)?));
            }
        }
        if vector.is_none() && position_files.is_empty() && equality_groups.is_empty() {
            return Ok(RowSubset::All);
        }

        let spec = self.spec.clone();
        Ok(RowSubset::Except(Arc::new(move || {
            let mut positions = Vec::new();
            if let Some(vector) = &vector {
                positions.extend(vector.deleted_positions(&spec)?);
            }
            for file in &position_files {
                positions.extend(file.deleted_positions(&spec, &address.location)?);
            }
            for (deletes, constants) in &equality_groups {
                positions.extend(deletes.deleted_positions(&spec, &address, sequence_number, constants)?);
            }
            Ok(positions)
        })))
    }
}

/// The location of the data file to which all of a file's position deletes apply, if the manifest shows one.
fn only_data_file(file: &DataFile) -> Option<String> {
    if let Some(location) = file.referenced_data_file() {
        return Some(location);
    }
    let lower = file.lower_bounds().get(&FILE_PATH_FIELD_ID)?;
    match lower.literal() {
        PrimitiveLiteral::String(location) if file.upper_bounds().get(&FILE_PATH_FIELD_ID) == Some(lower) => {
            Some(location.clone())
        }
        _ => None,
    }
}

fn equality_scope(planned: &PlannedFile) -> Result<DeleteScope> {
    if planned.spec.is_unpartitioned() {
        return Ok(DeleteScope::Table);
    }
    if let Some(field) = planned.spec.fields().iter().find(|field| !is_avro_name(&field.name)) {
        let construct = format!("an equality delete in a table with the partition field '{}'", field.name);
        return Err(Error::unsupported(construct).help("compact the table, which applies its deletes"));
    }
    Ok(DeleteScope::partition_of(planned))
}

/// The columns with these ids, each as the latest schema has it that has it. A dropped column still counts.
fn key_columns(table: &IcebergTable, ids: &[i32]) -> Result<Vec<NestedFieldRef>> {
    let refusal = |key: &str| {
        Error::unsupported(format!("an equality delete by {key}"))
            .help("compact the table, which applies its deletes")
    };
    if ids.is_empty() {
        return Err(refusal("no column"));
    }
    let mut schemas: Vec<_> = table.metadata.schemas_iter().collect();
    schemas.sort_by_key(|schema| schema.schema_id());
    let mut columns = Vec::new();
    for id in ids {
        match schemas.iter().rev().find_map(|schema| schema.as_struct().field_by_id(*id)) {
            Some(column) if column.initial_default.is_some() => {
                return Err(refusal("a column with a default"));
            }
            Some(column) if column.field_type.is_primitive() => columns.push(column.clone()),
            _ => return Err(refusal("a nested field")),
        }
    }
    Ok(columns)
}

/// For each of `columns`, its value in the partition of `data`, if the table is partitioned by it. An imported data file
/// may lack such a column.
fn partition_constants(columns: &[NestedFieldRef], data: &PlannedFile) -> Result<Vec<Option<ArrayRef>>> {
    let constant = |column: &NestedFieldRef| {
        let literal = data.file.partition().fields().get(identity_partition_index(&data.spec, column.id)?)?;
        Some(array_of(literal.as_ref(), column.field_type.as_primitive_type()?))
    };
    columns.iter().map(|column| constant(column).transpose()).collect()
}
