//! Holds Parquet reading and writing to the `parquet` crate, on random tables and on damaged files.
//!
//! `SAKIA_TEST_ROUNDS` sets how many random cases each test runs, and `SAKIA_TEST_SEED` picks other ones.

mod damage;
mod logical_types;
mod round_trip;
mod tables;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use rand::prelude::*;

use super::{ParquetFooter, ParquetProjection, RowGroupReader};
use crate::Result;
use crate::chunk::new_batch;
use crate::format::convert_column;
use crate::test_harness::test_env;

const FILE_NAME: &str = "t.parquet";

/// Runs `case` with a generator of its own for each round. A failure prints the seed that repeats it first.
fn each_round(default_rounds: u64, mut case: impl FnMut(&mut StdRng)) {
    let first_seed = test_env::seed(1);
    for round in 0..test_env::rounds(default_rounds) {
        let seed = first_seed.wrapping_add(round);
        println!("SAKIA_TEST_SEED={seed}");
        case(&mut StdRng::seed_from_u64(seed));
    }
}

fn footer(file: &Bytes, nanos: bool) -> Result<ParquetFooter> {
    let fetch = |range: Range<u64>| Ok(file.slice(range.start as usize..range.end as usize));
    ParquetFooter::read(FILE_NAME.into(), file.len() as u64, nanos, fetch)
}

fn inferred_schema(file: &Bytes) -> Result<SchemaRef> {
    let zone = "UTC".into();
    Ok(Arc::new(Schema::new(ParquetFooter::null_types_to_string(
        &footer(file, false)?.columns(&zone),
        &zone,
    ))))
}

/// Reads a file as a table of files does. `cut` gives the length of the next split, of so many rows left.
fn read_in_splits(
    file: &Bytes,
    schema: &SchemaRef,
    zone: &str,
    mut cut: impl FnMut(usize) -> usize,
) -> Result<RecordBatch> {
    let fields = schema.flattened_fields();
    let nanos =
        fields.iter().any(|field| matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)));
    let projection =
        Arc::new(ParquetProjection::new(footer(file, nanos)?, schema.clone(), None, zone.into())?);
    let mut batches = Vec::new();
    for (group, rows) in projection.footer.row_group_sizes().enumerate() {
        projection.byte_ranges(group)?;
        let mut start = 0;
        while start < rows {
            let end = start + cut(rows - start);
            let mut cursor = RowGroupReader::new(&projection, group, start, file.clone());
            while cursor.next_row < end {
                batches.push(cursor.next_batch(end - cursor.next_row)?);
            }
            start = end;
        }
    }
    Ok(concat_batches(schema, &batches)?)
}

fn read(file: &Bytes, schema: &SchemaRef) -> Result<RecordBatch> {
    read_in_splits(file, schema, "UTC", |rows| rows)
}

/// What the crate's own reader finds, in the types of `schema`. `None` if it refuses the file.
///
/// On damaged pages the crate disagrees with itself, by the layout of texts and by where a batch ends. So it reads
/// each row group by itself, up to the footer's number of rows, with texts as views.
fn read_by_the_crate(file: &Bytes, schema: &SchemaRef) -> Option<RecordBatch> {
    let plain = ArrowReaderMetadata::load(file, ArrowReaderOptions::new()).ok()?;
    // The crate gives no rows for a file whose total is left at zero, as some writers leave it.
    if plain.metadata().file_metadata().num_rows() == 0 && plain.metadata().num_row_groups() > 0 {
        return None;
    }
    let fields: Fields = plain.schema().fields().iter().map(with_views).collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    let metadata = ArrowReaderMetadata::try_new(plain.metadata().clone(), options).ok()?;
    let mut batches = Vec::new();
    for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata.clone());
        for batch in
            builder.with_row_groups(vec![index]).with_limit(group.num_rows() as usize).build().ok()?
        {
            let batch = batch.ok()?;
            let mut columns = Vec::new();
            for (column, field) in batch.columns().iter().zip(schema.fields()) {
                columns.push(convert_column(column, field.data_type(), "UTC").ok()?);
            }
            batches.push(new_batch(schema, columns, batch.num_rows()).ok()?);
        }
    }
    concat_batches(schema, &batches).ok()
}

fn with_views(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        DataType::List(item) => DataType::List(with_views(item)),
        DataType::Map(entries, sorted) => DataType::Map(with_views(entries), *sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(with_views).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Floats are compared bit by bit. A failure names the first row that differs.
#[track_caller]
fn assert_same_rows(found: &RecordBatch, expected: &RecordBatch) {
    assert_eq!(found.num_rows(), expected.num_rows());
    for (found, expected) in found.columns().iter().zip(expected.columns()) {
        if found != expected {
            for row in 0..expected.len() {
                assert_eq!(&found.slice(row, 1), &expected.slice(row, 1), "row {row}");
            }
        }
    }
}
