//! Property test: any table that a sink writes as CSV or JSON reads back equal under the same options.

use arrow::array::{Array, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::DataType;
use rand::prelude::*;

use super::random_tables::{
    COLUMN_NAMES, UNUSED_CHARACTER, ZONE, random_scalar_type, random_table, random_type,
};
use crate::chunk::CHUNK_ROWS;
use crate::format::test_support::{
    decoder_of_all_columns, file_stream, pick, read_remaining_chunks, seeded_rounds, write_file,
};
use crate::format::{CSV, FileCompression, FormatRef, FormatWarnings, JSON};
use crate::options::Options;

/// A name by which a reader recognizes the file as a sink's.
const SINK_FILE_NAME: &str = "out/part-01890a5d-ac96-774b-bcce-b302099a8057.txt";

/// A random choice of the options under which the format can hold every value.
fn random_options(rng: &mut StdRng, format: FormatRef) -> Vec<(&'static str, &'static str)> {
    let mut options = if format == CSV {
        vec![
            ("csv.header", pick(rng, &["true", "false"])),
            ("csv.field-delimiter", pick(rng, &[",", ";", "\t", "|", " ", "-"])),
            ("csv.quote-character", "'"),
            ("csv.escape-character", "\\"),
            ("csv.null-literal", pick(rng, &["", "NULL", "NA"])),
            ("csv.decimal-separator", ","),
            ("csv.allow-comments", "true"),
            ("csv.trim-spaces", "true"),
            ("csv.empty-string-as-null", "true"),
        ]
    } else {
        vec![("json.timestamp-format.standard", "ISO-8601"), ("json.encode.ignore-null-fields", "true")]
    };
    options.retain(|_| rng.random_ratio(1, 5));
    options.push(("csv.array-element-delimiter", UNUSED_CHARACTER));
    options
}

fn assert_round_trip(rng: &mut StdRng, format: FormatRef, table: &RecordBatch) {
    let option_pairs = random_options(rng, format);
    let options = Options::from_iter(option_pairs.clone());
    let uncompressed = FileCompression::None;
    let compression = pick(rng, &[uncompressed, uncompressed, uncompressed, FileCompression::Zstd]);
    let encoding = format.file_encoding(table.schema(), &options, compression).unwrap();
    let (file, _) = write_file(&*encoding, table);
    let file_start = file[..file.len().min(600)].escape_ascii();
    let context = format!("{option_pairs:?} {:?}\n{file_start}", table.schema().fields());

    let decoder = decoder_of_all_columns(format, table.schema(), &options, ZONE, FormatWarnings::default());
    let chunks = decoder
        .open(file_stream(&file), SINK_FILE_NAME.into())
        .and_then(read_remaining_chunks)
        .unwrap_or_else(|error| panic!("{error}\n{context}"));
    let read_back = concat_batches(&table.schema(), chunks.iter().map(|chunk| &chunk.batch)).unwrap();
    assert_eq!(read_back.num_rows(), table.num_rows(), "{context}");
    for (index, (actual, expected)) in read_back.columns().iter().zip(table.columns()).enumerate() {
        let differs = |row: &usize| actual.slice(*row, 1).to_data() != expected.slice(*row, 1).to_data();
        if actual.to_data() != expected.to_data()
            && let Some(row) = (0..actual.len()).find(differs)
        {
            panic!("row {row} of column {index} reads back as {:?}\n{context}", actual.slice(row, 1));
        }
    }
}

#[test]
fn small_tables_read_back_equal() {
    seeded_rounds(1000, |rng| {
        let format = pick(rng, &[CSV, CSV, JSON]);
        let max_depth = if format == CSV { 1 } else { 3 };
        let column_count: usize = pick(rng, &[1, 1, 2, 2, 3, COLUMN_NAMES.len()]);
        let types: Vec<DataType> = (0..column_count).map(|_| random_type(rng, format, max_depth)).collect();
        // A header is looked for in 20 records, and the delimiter in 40.
        let rows = pick(rng, &[0, 1, 1, 2, 2, 3, 5, 19, 21, 39, 41]);
        let table = random_table(rng, &types, rows, 0);
        assert_round_trip(rng, format, &table);
    });
}

#[test]
fn tables_on_both_sides_of_a_chunk_a_sample_and_a_block_read_back_equal() {
    // A sample has 10,100 records and is read 256 KB at a time. A block has 1 MB, and is copied out of a sample of
    // more than 2 MB.
    let rows_and_padding =
        [(CHUNK_ROWS, 0), (CHUNK_ROWS + 1, 0), (10_099, 30), (12_000, 30), (30, 30_000), (40, 80_000)];
    seeded_rounds(1, |rng| {
        for (rows, string_padding) in rows_and_padding {
            for format in [CSV, JSON] {
                let mut types = vec![DataType::Utf8View];
                if rng.random() {
                    types.push(random_scalar_type(rng));
                }
                let table = random_table(rng, &types, rows, string_padding);
                assert_round_trip(rng, format, &table);
            }
        }
    });
}
