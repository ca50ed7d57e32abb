//! Plans and inputs that only a Rust program can make, and that DataFusion's optimizer rules or kernels would get wrong.

use std::fs::File;
use std::sync::Arc;

use parquet::arrow::ArrowWriter;
use sakia::arrow::array::{ArrayRef, Int64Array, RecordBatch, StructArray};
use sakia::arrow::datatypes::{DataType, Field};
use sakia::prelude::*;

use super::{event_table, sorted_lines};

#[test]
fn the_same_projection_twice_is_applied_twice() {
    let job = Job::new();
    let mut table = event_table(&job, &[("a", 1, 10)]).select([(col("n") * lit(2)).alias("m")]).unwrap();
    for _ in 0..2 {
        table = table.with_column("m", col("m") + lit(1)).unwrap();
    }
    let rows = table.collect().unwrap();
    job.run().unwrap();
    assert_eq!(sorted_lines(&rows, &["m"]), ["22"]);
}

#[test]
fn aggregates_that_differ_only_in_parentheses_stay_apart() {
    let job = Job::new();
    let sums = [sum((col("n") + lit(1)) * lit(2)).alias("a"), sum(col("n") + lit(1) * lit(2)).alias("b")];
    let rows = event_table(&job, &[("a", 1, 10), ("a", 2, 20)]).aggregate(sums).unwrap().collect().unwrap();
    job.run().unwrap();
    assert_eq!(sorted_lines(&rows, &["a", "b"]), ["64 34"]);
}

#[test]
fn a_required_member_of_a_null_parquet_struct_is_null() {
    let members = vec![Field::new("zip", DataType::Int64, false)];
    let zips: ArrayRef = Arc::new(Int64Array::from(vec![11, 0, 33]));
    let homes = StructArray::new(members.into(), vec![zips], Some(vec![true, false, true].into()));
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 3]));
    let batch = RecordBatch::try_from_iter([("id", ids), ("home", Arc::new(homes))]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("people.parquet");
    let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();

    let job = Job::new();
    job.read(Parquet::at(&path)).unwrap().create_view("people");
    let rows = job.sql("SELECT id, home.zip AS zip FROM people").unwrap().collect().unwrap();
    let total = job.sql("SELECT SUM(home.zip) AS zips FROM people").unwrap().collect().unwrap();
    job.run().unwrap();
    assert_eq!(sorted_lines(&rows, &["id", "zip"]), ["1 11", "2 null", "3 33"]);
    assert_eq!(sorted_lines(&total, &["zips"]), ["44"]);
}
