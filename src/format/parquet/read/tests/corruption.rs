//! Tests that a corrupt file is either rejected with an error that names it, or reads as with the `parquet` crate.

use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::{WriterProperties, WriterVersion};

use super::random_tables::{random_table, random_type};
use super::round_trip::write_file;
use super::*;
use crate::format::catch_panic;
use crate::format::parquet::read::thrift;

const MUTATIONS_PER_FILE: usize = 25;
/// `i32::MAX` as an unsigned varint.
const HUGE_LENGTH: [u8; 5] = [0xff, 0xff, 0xff, 0xff, 0x07];
/// `i32::MAX` as a zigzag varint.
const HUGE_INTEGER: [u8; 5] = [0xfe, 0xff, 0xff, 0xff, 0x0f];

/// Writes `batch` with the `parquet` crate, in a random mix of the page versions, encodings and sizes of other writers.
fn write_with_library(batch: &RecordBatch, rng: &mut StdRng) -> Bytes {
    let mut properties = WriterProperties::builder()
        .set_writer_version(*[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(rng).unwrap())
        .set_compression(if rng.random_bool(0.2) { Compression::SNAPPY } else { Compression::UNCOMPRESSED })
        .set_dictionary_enabled(rng.random())
        .set_dictionary_page_size_limit(1 << rng.random_range(5..16))
        .set_write_batch_size(rng.random_range(1..100))
        .set_data_page_row_count_limit(rng.random_range(10..200))
        .set_offset_index_disabled(true)
        .set_max_row_group_row_count(Some(rng.random_range(50..400)));
    let leaves = parquet::arrow::ArrowSchemaConverter::new().convert(&batch.schema()).unwrap();
    for leaf in leaves.columns() {
        let other_encodings: &[Encoding] = match leaf.physical_type() {
            Type::BYTE_ARRAY => &[Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY],
            Type::INT32 | Type::INT64 => &[Encoding::DELTA_BINARY_PACKED, Encoding::BYTE_STREAM_SPLIT],
            Type::BOOLEAN => &[Encoding::RLE],
            _ => &[Encoding::BYTE_STREAM_SPLIT],
        };
        let encoding =
            if rng.random_bool(0.6) { Encoding::PLAIN } else { *other_encodings.choose(rng).unwrap() };
        properties = properties.set_column_encoding(leaf.path().clone(), encoding);
    }
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap().into()
}

/// A small random file, which is first checked to read back.
fn random_valid_file(rng: &mut StdRng) -> Bytes {
    let mut types = vec![[DataType::Int32, DataType::Int64, DataType::Float64].choose(rng).unwrap().clone()];
    types.extend((0..rng.random_range(0..3)).map(|_| random_type(2, rng)));
    let batch = random_table(&types, rng.random_range(1..300), rng);
    let file =
        if rng.random_bool(0.2) { write_file(&batch, "none", rng) } else { write_with_library(&batch, rng) };
    let split_length = |remaining_rows: usize| rng.random_range(1..=remaining_rows);
    assert_same_rows(&read_in_splits(&file, &batch.schema(), "UTC", split_length).unwrap(), &batch);
    file
}

/// Where the Thrift-encoded metadata lies in `file`.
fn footer_range(file: &[u8]) -> Range<usize> {
    let end = file.len() - 8;
    let length = u32::from_le_bytes(file[end..end + 4].try_into().unwrap()) as usize;
    end - length..end
}

/// `file` with its metadata replaced by `footer`.
fn with_footer(file: &[u8], footer: &[u8]) -> Bytes {
    [&file[..footer_range(file).start], footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat().into()
}

/// Changes the byte at `offset`, or replaces it with a huge varint.
fn mutate(bytes: &mut Vec<u8>, offset: usize, rng: &mut StdRng) {
    match rng.random_range(0..6) {
        0 => bytes[offset] = rng.random(),
        1 => bytes[offset] = *[0, 1, 0x7f, 0x80, 0xfc, 0xff].choose(rng).unwrap(),
        2 => bytes[offset] = bytes[offset].wrapping_add(*[1, 2, 254, 255].choose(rng).unwrap()),
        3 => bytes[offset] ^= 1 << rng.random_range(0..8),
        4 => drop(bytes.splice(offset..=offset, HUGE_LENGTH)),
        _ => drop(bytes.splice(offset..=offset, HUGE_INTEGER)),
    }
}

fn assert_rejected_or_matches_library(file: &Bytes) {
    match inferred_schema(file).and_then(|schema| read_file(file, &schema)) {
        Err(error) => assert!(error.to_string().contains(FILE_NAME), "{error}"),
        // The crate reads only the files that the engine accepts, because some others would exhaust its memory.
        Ok(batch) => {
            if let Some(expected) = catch_panic(|| read_with_library(file, &batch.schema())).flatten() {
                assert_same_rows(&batch, &expected);
            }
        }
    }
}

#[test]
fn corrupt_pages_are_rejected_or_match_the_library() {
    for_each_seed(30, |rng| {
        let valid = random_valid_file(rng);
        let footer = footer_range(&valid);
        let metadata = ParquetMetaDataReader::decode_metadata(&valid[footer.clone()]).unwrap();
        let chunks: Vec<_> = metadata.row_groups().iter().flat_map(|group| group.columns()).collect();
        for _ in 0..MUTATIONS_PER_FILE {
            let chunk = chunks.choose(rng).unwrap();
            let (start, length) = chunk.byte_range();
            // Page headers and the headers of encodings matter most.
            let offset = match rng.random_range(0..3) {
                0 => start + rng.random_range(0..length),
                1 => start + rng.random_range(0..40),
                _ => chunk.data_page_offset() as u64 + rng.random_range(0..40),
            };
            let mut pages = valid[..footer.start].to_vec();
            mutate(&mut pages, (offset as usize).min(footer.start - 1), rng);
            pages.truncate(footer.start);
            assert_rejected_or_matches_library(&[&pages[..], &valid[footer.start..]].concat().into());
        }
    });
}

#[test]
fn corrupt_footers_are_rejected_or_match_the_library() {
    for_each_seed(30, |rng| {
        let valid = random_valid_file(rng);
        for _ in 0..MUTATIONS_PER_FILE {
            let mut footer = valid[footer_range(&valid)].to_vec();
            for _ in 0..rng.random_range(1..3) {
                let end = if rng.random() { footer.len().min(120) } else { footer.len() };
                mutate(&mut footer, rng.random_range(0..end), rng);
            }
            // The reader catches panics, so the Thrift code is also called directly to show that it has none.
            if thrift::has_plausible_counts(&footer)
                && let Some(rewritten) = thrift::without_optional_fields(&footer)
            {
                assert!(rewritten.len() <= footer.len());
            }
            assert_rejected_or_matches_library(&with_footer(&valid, &footer));
        }
    });
}

#[test]
fn a_footer_without_its_optional_fields_gives_the_same_rows() {
    for_each_seed(10, |rng| {
        let valid = random_valid_file(rng);
        let rewritten = thrift::without_optional_fields(&valid[footer_range(&valid)]).unwrap();
        let schema = inferred_schema(&valid).unwrap();
        let batch = read_with_library(&with_footer(&valid, &rewritten), &schema).unwrap();
        assert_same_rows(&batch, &read_file(&valid, &schema).unwrap());
    });
}

#[test]
fn counts_that_would_exhaust_the_memory_or_the_stack_are_rejected() {
    // The version, and the header of a schema whose length follows.
    let footer_start = [0x15, 2, 0x19, 0xfc];
    // A group with the name `g`, whose number of children follows.
    let group = [0x35, 0, 0x18, 1, b'g', 0x15];
    let no_rows = [0x16, 0];
    let many_children = [&footer_start[..], &[1], &group, &HUGE_INTEGER, &[0]].concat();
    let many_groups =
        [&footer_start[..], &[1], &group, &[0, 0], &no_rows, &[0x19, 0xfc], &HUGE_LENGTH].concat();
    let deep =
        [&footer_start[..], &[0x80, 0x80, 4], &[&group[..], &[2, 0]].concat().repeat(1 << 16)].concat();
    for corrupt in [many_children, many_groups, deep] {
        let error = read_footer(&with_footer(b"PAR1\0\0\0\0PAR1", &corrupt), false).err().unwrap();
        assert!(error.message().contains("its footer is corrupt"), "{error}");
    }
}

#[test]
fn page_headers_that_would_exhaust_the_memory_are_rejected() {
    let strings: arrow::array::ArrayRef = Arc::new(arrow::array::StringViewArray::from(vec!["a"; 3]));
    let batch = RecordBatch::try_from_iter([("text", strings)]).unwrap();
    let valid = write_file(&batch, "snappy", &mut StdRng::seed_from_u64(1));
    // The file opens with the header of a dictionary page, whose numbers take one byte each.
    for (offset, cause) in [(7, "a page has more bytes"), (12, "a dictionary has more values")] {
        let corrupt = [&valid[..offset], &HUGE_INTEGER, &valid[offset + 1..]].concat();
        let error = read_file(&corrupt.into(), &batch.schema()).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}
