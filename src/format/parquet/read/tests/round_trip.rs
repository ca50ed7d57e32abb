//! Any table that is written as Parquet reads back equal, by our reader and by the crate's.

use arrow::array::{ArrayRef, StringViewArray};

use super::tables::{any_type, scalar_types, table};
use super::*;
use crate::format::test_support::{collect_output, concatenate_files};
use crate::format::{FileCompression, FileEncoding, PARQUET};

const CODECS: [&str; 6] = ["snappy", "zstd", "none", "gzip", "brotli", "lz4"];
/// The numbers of rows at which something changes: a packed run, a delta block, the trial of a dictionary, a
/// run of codes, a chunk, a piece that a join copies, our page and the crate's, and a row group.
const SMALL_THRESHOLDS: [usize; 7] = [1, 8, 32, 128, 2048, 4096, 8192];
const LARGE_THRESHOLDS: [usize; 4] = [16_384, 32_768, 65_536, 262_144];

fn file_format(schema: SchemaRef, codec: &str) -> Arc<dyn FileEncoding> {
    let options = [("parquet.compression", codec)].into_iter().collect();
    PARQUET.file_encoding(schema, &options, FileCompression::None).unwrap()
}

/// Writes the rows in slices of random lengths.
pub fn written(rows: &RecordBatch, codec: &str, rng: &mut StdRng) -> Bytes {
    let (file, _) = collect_output(|out| {
        let mut encoder = file_format(rows.schema(), codec).begin_file(out)?;
        let mut start = 0;
        while start < rows.num_rows() {
            let length = *[1, 63, 1000, 8191, 8192, 8192].choose(rng).unwrap();
            let length = length.min(rows.num_rows() - start);
            encoder.write(&rows.slice(start, length).into(), out)?;
            start += length;
        }
        encoder.finish(out)
    });
    file
}

fn assert_reads_back(file: &Bytes, rows: &RecordBatch, rng: &mut StdRng) {
    let schema = rows.schema();
    for (inferred, written) in inferred_schema(file).unwrap().fields().iter().zip(schema.fields()) {
        assert_eq!(inferred.data_type(), written.data_type());
    }
    let cut = |left: usize| if rng.random_bool(0.6) { left } else { rng.random_range(1..=left) };
    assert_same_rows(&read_in_splits(file, &schema, "UTC", cut).unwrap(), rows);
    assert_same_rows(&read_by_the_crate(file, &schema).unwrap(), rows);
}

/// Writes a random table as one file, or as two that are then joined.
fn round_trip(types: &[DataType], row_count: usize, codec: &str, rng: &mut StdRng) {
    println!("{row_count} rows under {codec} of {types:?}");
    let rows = table(types, row_count, rng);
    let file = if rng.random_bool(0.7) {
        written(&rows, codec, rng)
    } else {
        let middle = rng.random_range(0..=row_count);
        let halves = [rows.slice(0, middle), rows.slice(middle, row_count - middle)];
        let pieces = halves.map(|half| written(&half, codec, rng));
        concatenate_files(&*file_format(rows.schema(), codec), pieces.into()).0
    };
    assert_reads_back(&file, &rows, rng);
}

fn near(threshold: usize, rng: &mut StdRng) -> usize {
    threshold + rng.random_range(0..4) - 1
}

#[test]
fn every_scalar_type_reads_back_under_every_codec() {
    each_round(1, |rng| {
        for codec in CODECS {
            round_trip(&scalar_types(), near(128, rng), codec, rng);
        }
    });
}

#[test]
fn any_table_reads_back() {
    each_round(40, |rng| {
        let types: Vec<DataType> = (0..rng.random_range(1..4)).map(|_| any_type(3, rng)).collect();
        let row_count = near(*SMALL_THRESHOLDS.choose(rng).unwrap(), rng);
        round_trip(&types, row_count, CODECS.choose(rng).unwrap(), rng);
    });
}

#[test]
fn columns_of_several_pages_and_row_groups_read_back() {
    each_round(1, |rng| {
        for threshold in LARGE_THRESHOLDS {
            let codec = CODECS[..3].choose(rng).unwrap();
            round_trip(&[any_type(1, rng)], threshold - rng.random_range(0..2), codec, rng);
            round_trip(&[any_type(0, rng)], threshold + rng.random_range(1..3), codec, rng);
        }
    });
}

/// Long texts end a page at 256 KB, a dictionary at 1 MB and a row group at 16 MB.
#[test]
fn long_texts_read_back() {
    each_round(1, |rng| {
        for (row_count, length, distinct) in [(3, 300_000, 3), (5000, 400, 4000), (20, 1 << 20, 20)] {
            let filler = "x".repeat(length);
            let texts = (0..row_count).map(|row| format!("{}{filler}", row % distinct));
            let texts: ArrayRef = Arc::new(StringViewArray::from_iter_values(texts));
            let rows = RecordBatch::try_from_iter([("text", texts)]).unwrap();
            assert_reads_back(&written(&rows, ["zstd", "none"].choose(rng).unwrap(), rng), &rows, rng);
        }
    });
}
