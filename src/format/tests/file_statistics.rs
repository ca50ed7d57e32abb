//! Tests of the row counts and column statistics that writing or concatenating files returns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringViewArray};
use bytes::Bytes;

use crate::format::statistics::{ColumnBound, FileColumnStatistics, FileStatistics};
use crate::format::test_support::{concatenate_files, write_file};
use crate::format::{CSV, FileCompression, FileEncoding, FormatRef, PARQUET};
use crate::options::Options;

/// Concatenation keeps a file with this many rows as a row group of its own.
const ROWS_OF_A_LARGE_FILE: usize = 20_000;

/// A table in which every column is a function of these numbers. The price is infinite where the number is 9.
fn table(numbers: &[Option<i64>]) -> RecordBatch {
    let numbers = || numbers.iter().copied();
    let price = |number: i64| if number == 9 { f64::INFINITY } else { number as f64 / 2.0 };
    let amounts = Decimal128Array::from_iter(numbers().map(|number| number.map(i128::from)));
    let names = numbers().map(|number| number.map(|number| format!("n{number}")));
    let columns: [(&str, ArrayRef, bool); 4] = [
        ("id", Arc::new(Int64Array::from_iter(numbers())), true),
        ("price", Arc::new(Float64Array::from_iter(numbers().map(|number| number.map(price)))), true),
        ("amount", Arc::new(amounts.with_precision_and_scale(38, 2).unwrap()), true),
        ("name", Arc::new(StringViewArray::from_iter(names)), true),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn encoding(format: FormatRef) -> Arc<dyn FileEncoding> {
    format.file_encoding(table(&[]).schema(), &Options::default(), FileCompression::None).unwrap()
}

/// The statistics of a [`table`] of the numbers -3 to 9.
fn expected_statistics(row_count: usize, null_count: usize) -> FileStatistics {
    use ColumnBound::{Bytes, Decimal, Float, Integer};
    let column = |name: &str, min, max| FileColumnStatistics {
        field_id: None,
        path: vec![name.to_owned()],
        null_count: Some(null_count as u64),
        min: Some(min),
        max,
    };
    let decimal = |unscaled: i128| Decimal(unscaled.to_be_bytes().into());
    let columns = vec![
        column("id", Integer(-3), Some(Integer(9))),
        column("price", Float(-1.5), None),
        column("amount", decimal(-3), Some(decimal(9))),
        column("name", Bytes(b"n-3".into()), Some(Bytes(b"n9".into()))),
    ];
    FileStatistics { row_count: row_count as u64, columns }
}

#[test]
fn a_parquet_file_has_the_same_statistics_when_finished_copied_or_read() {
    let parquet = encoding(PARQUET);
    let (file, statistics) = write_file(&*parquet, &table(&[Some(2), None, Some(9), Some(-3)]));
    assert_eq!(statistics, expected_statistics(4, 1));
    assert_eq!(parquet.read_statistics(&file).unwrap().as_ref(), Some(&statistics));
    assert_eq!(concatenate_files(&*parquet, vec![file.clone()]), (file, Some(statistics.clone())));

    let json = serde_json::to_string(&statistics).unwrap();
    assert_eq!(serde_json::from_str::<FileStatistics>(&json).unwrap(), statistics);
}

#[test]
fn statistics_span_all_row_groups_and_ignore_one_of_only_nulls() {
    let parquet = encoding(PARQUET);
    let write_repeated = |number| write_file(&*parquet, &table(&vec![number; ROWS_OF_A_LARGE_FILE])).0;
    let files = [Some(2), None, Some(-3), Some(9)].map(write_repeated);
    let (file, statistics) = concatenate_files(&*parquet, files.into());
    assert_eq!(statistics, Some(expected_statistics(4 * ROWS_OF_A_LARGE_FILE, ROWS_OF_A_LARGE_FILE)));
    assert_eq!(parquet.read_statistics(&file).unwrap(), statistics);
}

#[test]
fn a_text_file_has_only_a_row_count() {
    let (file, statistics) = write_file(&*encoding(CSV), &table(&[Some(1), None]));
    assert_eq!(statistics, FileStatistics { row_count: 2, columns: Vec::new() });
    // A sink that was changed to Parquet may still have to publish a text file from before its resume.
    for file in [file, Bytes::new()] {
        assert_eq!(concatenate_files(&*encoding(PARQUET), vec![file.clone()]), (file, None));
    }
}
