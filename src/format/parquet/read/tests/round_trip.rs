//! Tests that a table written as Parquet reads back equal, with the engine's reader and with the `parquet` crate's.

use arrow::array::{ArrayRef, StringViewArray};

use super::random_tables::{random_table, random_type, scalar_types};
use super::*;
use crate::format::test_support::{collect_output, concatenate_files};
use crate::format::{FileCompression, FileEncoding, PARQUET};

const CODECS: [&str; 6] = ["snappy", "zstd", "none", "gzip", "brotli", "lz4"];
/// Row counts at which the code changes its behaviour: one row, a bit-packed group, a delta miniblock, a delta block,
/// the trial of a dictionary, a run of dictionary indices, and a chunk.
const SMALL_THRESHOLDS: [usize; 7] = [1, 8, 32, 128, 2048, 4096, 8192];
/// Larger such counts: a file that concatenation copies, the engine's page, the crate's page, and a row group.
const LARGE_THRESHOLDS: [usize; 4] = [16_384, 32_768, 65_536, 262_144];

fn file_encoding(schema: SchemaRef, codec: &str) -> Arc<dyn FileEncoding> {
    let options = [("parquet.compression", codec)].into_iter().collect();
    PARQUET.file_encoding(schema, &options, FileCompression::None).unwrap()
}

/// Writes `batch` with the engine's writer, in slices of random lengths.
pub fn write_file(batch: &RecordBatch, codec: &str, rng: &mut StdRng) -> Bytes {
    let (file, _) = collect_output(|out| {
        let mut encoder = file_encoding(batch.schema(), codec).begin_file(out)?;
        let mut start = 0;
        while start < batch.num_rows() {
            let length = *[1, 63, 1000, 8191, 8192, 8192].choose(rng).unwrap();
            let length = length.min(batch.num_rows() - start);
            encoder.write(&batch.slice(start, length).into(), out)?;
            start += length;
        }
        encoder.finish(out)
    });
    file
}

/// Asserts that `file` has the types and rows of `batch`, with both readers.
fn assert_reads_back(file: &Bytes, batch: &RecordBatch, rng: &mut StdRng) {
    let schema = batch.schema();
    for (inferred, expected) in inferred_schema(file).unwrap().fields().iter().zip(schema.fields()) {
        assert_eq!(inferred.data_type(), expected.data_type());
    }
    let split_length = |remaining_rows: usize| {
        if rng.random_bool(0.6) { remaining_rows } else { rng.random_range(1..=remaining_rows) }
    };
    assert_same_rows(&read_in_splits(file, &schema, "UTC", split_length).unwrap(), batch);
    assert_same_rows(&read_with_library(file, &schema).unwrap(), batch);
}

/// Writes a random table as one file, or as two that are then concatenated, and asserts that it reads back.
fn round_trip(types: &[DataType], row_count: usize, codec: &str, rng: &mut StdRng) {
    println!("{row_count} rows under {codec} of {types:?}");
    let batch = random_table(types, row_count, rng);
    let file = if rng.random_bool(0.7) {
        write_file(&batch, codec, rng)
    } else {
        let middle = rng.random_range(0..=row_count);
        let halves = [batch.slice(0, middle), batch.slice(middle, row_count - middle)];
        let files = halves.map(|half| write_file(&half, codec, rng));
        concatenate_files(&*file_encoding(batch.schema(), codec), files.into()).0
    };
    assert_reads_back(&file, &batch, rng);
}

/// A row count from one below `threshold` to two above it.
fn row_count_near(threshold: usize, rng: &mut StdRng) -> usize {
    threshold + rng.random_range(0..4) - 1
}

#[test]
fn every_scalar_type_reads_back_under_every_codec() {
    for_each_seed(1, |rng| {
        for codec in CODECS {
            round_trip(&scalar_types(), row_count_near(128, rng), codec, rng);
        }
    });
}

#[test]
fn any_table_reads_back() {
    for_each_seed(40, |rng| {
        let types: Vec<DataType> = (0..rng.random_range(1..4)).map(|_| random_type(3, rng)).collect();
        let row_count = row_count_near(*SMALL_THRESHOLDS.choose(rng).unwrap(), rng);
        round_trip(&types, row_count, CODECS.choose(rng).unwrap(), rng);
    });
}

#[test]
fn columns_of_several_pages_and_row_groups_read_back() {
    for_each_seed(1, |rng| {
        for threshold in LARGE_THRESHOLDS {
            let codec = CODECS[..3].choose(rng).unwrap();
            round_trip(&[random_type(1, rng)], threshold - rng.random_range(0..2), codec, rng);
            round_trip(&[random_type(0, rng)], threshold + rng.random_range(1..3), codec, rng);
        }
    });
}

/// Long strings end a page at 256 KB, a dictionary at 1 MB and a row group at 16 MB.
#[test]
fn long_strings_read_back() {
    for_each_seed(1, |rng| {
        for (row_count, length, distinct_count) in [(3, 300_000, 3), (5000, 400, 4000), (20, 1 << 20, 20)] {
            let padding = "x".repeat(length);
            let strings = (0..row_count).map(|row| format!("{}{padding}", row % distinct_count));
            let strings: ArrayRef = Arc::new(StringViewArray::from_iter_values(strings));
            let batch = RecordBatch::try_from_iter([("text", strings)]).unwrap();
            assert_reads_back(&write_file(&batch, ["zstd", "none"].choose(rng).unwrap(), rng), &batch, rng);
        }
    });
}
