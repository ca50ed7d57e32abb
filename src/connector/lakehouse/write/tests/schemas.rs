//! Declared columns are written in the table's types and under its field ids, or are refused.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int32Array, RecordBatch, StructArray, TimestampMillisecondArray,
};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, TimeUnit, TimestampMicrosecondType};

use super::harness::{MemoryTable, TableJob, column};
use crate::connector::BarrierKind;
use crate::format::ColumnBound;

fn nullable(name: &str, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

#[test]
fn rows_get_the_order_types_and_physical_names_of_the_table() {
    let struct_of = |name: &str| DataType::Struct(vec![nullable(name, DataType::Int64)].into());
    let mut nested = column(nullable("s", struct_of("inner")), 4);
    nested.stored_field = Some(Arc::new(nullable("col-4", struct_of("col-5"))));
    let table = MemoryTable::new(vec![
        column(nullable("t", DataType::Timestamp(TimeUnit::Microsecond, None)), 1),
        column(nullable("undeclared", DataType::Utf8View), 2),
        column(nullable("x", DataType::Float64), 3),
        nested,
    ]);
    let inner: ArrayRef = Arc::new(Int32Array::from(vec![6, 7, 8]));
    let columns: [(&str, ArrayRef); 3] = [
        ("s", Arc::new(StructArray::try_from(vec![("inner", inner)]).unwrap())),
        ("X", Arc::new(Float64Array::from(vec![0.0, 1.0, f64::NAN]))),
        ("t", Arc::new(TimestampMillisecondArray::from(vec![0, -1, 2]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap().slice(1, 2);
    let mut job = TableJob::new(&table);
    job.schema = batch.schema();
    let mut attempt = job.start(None).unwrap();
    attempt.write(&batch, 0).unwrap();
    attempt.checkpoint(0, BarrierKind::EndOfInput).unwrap();

    let file = &table.version().files[0];
    let written = &table.read(file)[0];
    assert_eq!(written["t"].as_primitive::<TimestampMicrosecondType>().values(), &[-1000, 2000]);
    assert_eq!(written["undeclared"].null_count(), 2);
    assert_eq!(written["col-4"].as_struct()["col-5"].as_primitive::<Int64Type>().values(), &[7, 8]);
    let statistics = &file.statistics.columns;
    assert_eq!(statistics[0].min, Some(ColumnBound::Integer(-1000)));
    assert_eq!(statistics[2].field_id, Some(3));
    assert_eq!(statistics[2].max, None);
    assert_eq!(statistics[2].null_count, Some(0));
}

#[test]
fn columns_that_do_not_fit_are_refused_with_nothing_written() {
    let micros = DataType::Timestamp(TimeUnit::Microsecond, None);
    let id = Field::new("id", DataType::Int32, false);
    let table = MemoryTable::new(vec![column(id.clone(), 1), column(nullable("t", micros.clone()), 2)]);
    let instant = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let nanos = DataType::Timestamp(TimeUnit::Nanosecond, None);
    let cases = [
        (vec![nullable("id", DataType::Int64)], "its column id is INT, which cannot hold BIGINT"),
        (vec![nullable("t", micros)], "its column id is NOT NULL, and is not declared"),
        (vec![id.clone(), nullable("u", DataType::Int32)], "it has no column u"),
        (vec![id.clone(), nullable("t", instant)], "which cannot hold TIMESTAMP_LTZ"),
        (vec![id, nullable("t", nanos)], "which cannot hold TIMESTAMP"),
    ];
    for (fields, cause) in cases {
        let mut job = TableJob::new(&table);
        job.schema = Arc::new(Schema::new(fields));
        let error = job.start(None).err().unwrap();
        assert!(error.message().contains(cause), "{error}");
    }
    assert!(table.orphans().is_empty());
}

#[test]
fn a_null_in_a_required_column_fails_the_job() {
    let table = MemoryTable::new(vec![column(Field::new("id", DataType::Int32, false), 1)]);
    let ids: ArrayRef = Arc::new(Int32Array::from(vec![Some(1), None]));
    let batch = RecordBatch::try_from_iter([("id", ids)]).unwrap();
    let mut job = TableJob::new(&table);
    job.schema = batch.schema();
    let error = job.start(None).unwrap().write(&batch, 0).unwrap_err();
    assert_eq!(error.message(), "cannot write the column id: a value is null, and the table requires one");
}
