//! Tests that columns survive the conversion to Polars and back, and that jobs can use data frames.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int32Type};
use polars::prelude::{self as pl, ChunkCompareIneq, df};

use super::frames::{batch_to_frame, frame_to_batch};
use crate::ErrorKind;
use crate::api::user_data::conform_batch;
use crate::prelude::*;

const LONG_STRING: &str = "a string that is too long to stand in its view";

/// Four rows with a column of each kind of type.
fn every_type() -> RecordBatch {
    let text: ArrayRef = Arc::new(StringViewArray::from(vec![Some("x"), Some(LONG_STRING), None, Some("")]));
    let lists = [Some(vec![Some(1)]), Some(vec![Some(2), None]), None, Some(vec![])];
    let ticks = || TimestampMillisecondArray::from(vec![Some(0), Some(-1), None, Some(1 << 40)]);
    let decimals = Decimal128Array::from(vec![Some(1), Some(-250), None, Some(0)]);
    let member = Arc::new(Field::new("inner", DataType::Utf8View, true));
    let columns: [(&str, ArrayRef); 12] = [
        ("long", Arc::new(Int64Array::from(vec![Some(1), Some(i64::MIN), None, Some(4)]))),
        ("text", text.clone()),
        ("tiny", Arc::new(Int8Array::from(vec![1, 2, 3, 4]))),
        ("double", Arc::new(Float64Array::from(vec![0.5, -1.0, f64::MAX, 0.0]))),
        ("flag", Arc::new(BooleanArray::from(vec![Some(true), Some(false), None, Some(true)]))),
        (
            "bytes",
            Arc::new(BinaryViewArray::from_iter_values([&b"\xff"[..], LONG_STRING.as_bytes(), b"", b"z"])),
        ),
        ("day", Arc::new(Date32Array::from(vec![0, -1, 20_000, 3]))),
        ("time", Arc::new(ticks())),
        ("instant", Arc::new(ticks().with_timezone("UTC"))),
        ("price", Arc::new(decimals.with_precision_and_scale(10, 2).unwrap())),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ("row", Arc::new(StructArray::from(vec![(member, text)]))),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
}

#[test]
fn every_type_round_trips_whole_sliced_or_empty() {
    for (start, rows) in [(0, 4), (1, 3), (3, 1), (2, 0)] {
        let expected = every_type().slice(start, rows);
        // The source batches are dropped before the frames are read, so the frames must keep their buffers alive.
        let sliced_in_arrow = batch_to_frame(&every_type().slice(start, rows)).unwrap();
        let sliced_in_polars = batch_to_frame(&every_type()).unwrap().slice(start as i64, rows);
        for frame in [sliced_in_arrow, sliced_in_polars] {
            assert_eq!(
                conform_batch(&frame_to_batch(frame).unwrap(), expected.schema_ref()).unwrap(),
                expected
            );
        }
    }
}

#[test]
fn numbers_and_strings_are_not_copied() {
    let batch = every_type();
    let back = frame_to_batch(batch_to_frame(&batch).unwrap()).unwrap();
    for column in 0..2 {
        let addresses = |batch: &RecordBatch| {
            batch.column(column).to_data().buffers().iter().map(|buffer| buffer.as_ptr()).collect::<Vec<_>>()
        };
        assert_eq!(addresses(&back), addresses(&batch));
    }
}

#[test]
fn frames_are_read_mapped_and_collected() {
    let mut frame = df!("key" => ["a", "b", "a"], "n" => [1_i64, 2, 3]).unwrap();
    frame.vstack_mut(&df!("key" => ["b", "a"], "n" => [4_i64, -5]).unwrap()).unwrap();
    let job = Job::new().parallelism(2);
    let positive = job
        .read_frame(&frame)
        .unwrap()
        .map_frames(frame.schema(), |frame| frame.filter(&frame.column("n")?.i64()?.gt(0)))
        .unwrap();
    let last_of_two = positive
        .key_by([col("key")])
        .window(Window::tumbling_count(2))
        .map_frames(frame.schema(), |frame| frame.tail(Some(1)).select(["key", "n"]));
    let rows = last_of_two.unwrap().order_by([asc(col("n"))]).unwrap().collect().unwrap();
    job.run().unwrap();
    assert_eq!(rows.to_frame().unwrap(), df!("key" => ["a", "b"], "n" => [3_i64, 4]).unwrap());
}

#[test]
fn a_result_with_another_type_than_declared_fails_the_job() {
    let job = Job::new();
    let frame = df!("n" => [1_i64]).unwrap();
    let declared = pl::Schema::from_iter([pl::Field::new("n".into(), pl::DataType::String)]);
    job.read_frame(&frame).unwrap().map_frames(&declared, Ok).unwrap().name("same").collect().unwrap();
    let error = job.run().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Failed);
    assert_eq!(error.place(), Some("same"));
    assert_eq!(error.message(), "a batch's column n is BIGINT, not STRING");
}
