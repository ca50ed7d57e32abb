//! A damaged file is refused by name, or else gives the values that the crate's reader finds in it.

use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::{WriterProperties, WriterVersion};

use super::round_trip::written;
use super::tables::{any_type, table};
use super::*;
use crate::format::catch_panic;
use crate::format::parquet::read::thrift;

const MUTATIONS_OF_EACH_FILE: usize = 25;
/// The greatest 32-bit integer as a plain varint, and as a zigzag one.
const HUGE_LENGTH: [u8; 5] = [0xff, 0xff, 0xff, 0xff, 0x07];
const HUGE_INTEGER: [u8; 5] = [0xfe, 0xff, 0xff, 0xff, 0x0f];

/// A file with the page versions, encodings and page sizes that other writers use.
fn written_by_the_crate(rows: &RecordBatch, rng: &mut StdRng) -> Bytes {
    let mut properties = WriterProperties::builder()
        .set_writer_version(*[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(rng).unwrap())
        .set_compression(if rng.random_bool(0.2) { Compression::SNAPPY } else { Compression::UNCOMPRESSED })
        .set_dictionary_enabled(rng.random())
        .set_dictionary_page_size_limit(1 << rng.random_range(5..16))
        .set_write_batch_size(rng.random_range(1..100))
        .set_data_page_row_count_limit(rng.random_range(10..200))
        .set_offset_index_disabled(true)
        .set_max_row_group_row_count(Some(rng.random_range(50..400)));
    let leaves = parquet::arrow::ArrowSchemaConverter::new().convert(&rows.schema()).unwrap();
    for leaf in leaves.columns() {
        let others: &[Encoding] = match leaf.physical_type() {
            Type::BYTE_ARRAY => &[Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY],
            Type::INT32 | Type::INT64 => &[Encoding::DELTA_BINARY_PACKED, Encoding::BYTE_STREAM_SPLIT],
            Type::BOOLEAN => &[Encoding::RLE],
            _ => &[Encoding::BYTE_STREAM_SPLIT],
        };
        let encoding = if rng.random_bool(0.6) { Encoding::PLAIN } else { *others.choose(rng).unwrap() };
        properties = properties.set_column_encoding(leaf.path().clone(), encoding);
    }
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap().into()
}

/// A small file that is known to read back.
fn sound_file(rng: &mut StdRng) -> Bytes {
    let mut types = vec![[DataType::Int32, DataType::Int64, DataType::Float64].choose(rng).unwrap().clone()];
    types.extend((0..rng.random_range(0..3)).map(|_| any_type(2, rng)));
    let rows = table(&types, rng.random_range(1..300), rng);
    let file =
        if rng.random_bool(0.2) { written(&rows, "none", rng) } else { written_by_the_crate(&rows, rng) };
    let cut = |left: usize| rng.random_range(1..=left);
    assert_same_rows(&read_in_splits(&file, &rows.schema(), "UTC", cut).unwrap(), &rows);
    file
}

fn footer_range(file: &[u8]) -> Range<usize> {
    let end = file.len() - 8;
    end - u32::from_le_bytes(file[end..end + 4].try_into().unwrap()) as usize..end
}

fn with_footer(file: &[u8], footer: &[u8]) -> Bytes {
    [&file[..footer_range(file).start], footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat().into()
}

/// Changes one byte, or puts a huge number in its place.
fn mutate(bytes: &mut Vec<u8>, at: usize, rng: &mut StdRng) {
    match rng.random_range(0..6) {
        0 => bytes[at] = rng.random(),
        1 => bytes[at] = *[0, 1, 0x7f, 0x80, 0xfc, 0xff].choose(rng).unwrap(),
        2 => bytes[at] = bytes[at].wrapping_add(*[1, 2, 254, 255].choose(rng).unwrap()),
        3 => bytes[at] ^= 1 << rng.random_range(0..8),
        4 => drop(bytes.splice(at..=at, HUGE_LENGTH)),
        _ => drop(bytes.splice(at..=at, HUGE_INTEGER)),
    }
}

fn assert_refused_or_read_as_by_the_crate(file: &Bytes) {
    match inferred_schema(file).and_then(|schema| read(file, &schema)) {
        Err(error) => assert!(error.to_string().contains(FILE_NAME), "{error}"),
        // The crate is asked only about files that we accept, as it would exhaust the memory on some others.
        Ok(rows) => {
            if let Some(expected) = catch_panic(|| read_by_the_crate(file, &rows.schema())).flatten() {
                assert_same_rows(&rows, &expected);
            }
        }
    }
}

#[test]
fn damaged_pages_are_refused_or_read_as_by_the_crate() {
    each_round(30, |rng| {
        let sound = sound_file(rng);
        let footer = footer_range(&sound);
        let metadata = ParquetMetaDataReader::decode_metadata(&sound[footer.clone()]).unwrap();
        let chunks: Vec<_> = metadata.row_groups().iter().flat_map(|group| group.columns()).collect();
        for _ in 0..MUTATIONS_OF_EACH_FILE {
            let chunk = chunks.choose(rng).unwrap();
            let (start, length) = chunk.byte_range();
            // Page headers and the headers of encodings matter most.
            let at = match rng.random_range(0..3) {
                0 => start + rng.random_range(0..length),
                1 => start + rng.random_range(0..40),
                _ => chunk.data_page_offset() as u64 + rng.random_range(0..40),
            };
            let mut pages = sound[..footer.start].to_vec();
            mutate(&mut pages, (at as usize).min(footer.start - 1), rng);
            pages.truncate(footer.start);
            assert_refused_or_read_as_by_the_crate(&[&pages[..], &sound[footer.start..]].concat().into());
        }
    });
}

#[test]
fn damaged_footers_are_refused_or_read_as_by_the_crate() {
    each_round(30, |rng| {
        let sound = sound_file(rng);
        for _ in 0..MUTATIONS_OF_EACH_FILE {
            let mut footer = sound[footer_range(&sound)].to_vec();
            for _ in 0..rng.random_range(1..3) {
                let end = if rng.random() { footer.len().min(120) } else { footer.len() };
                mutate(&mut footer, rng.random_range(0..end), rng);
            }
            // Outside the reader, a panic of our own parser is not contained.
            if thrift::has_plausible_counts(&footer)
                && let Some(rewritten) = thrift::without_optional_fields(&footer)
            {
                assert!(rewritten.len() <= footer.len());
            }
            assert_refused_or_read_as_by_the_crate(&with_footer(&sound, &footer));
        }
    });
}

#[test]
fn a_footer_without_its_optional_fields_gives_the_same_rows() {
    each_round(10, |rng| {
        let sound = sound_file(rng);
        let rewritten = thrift::without_optional_fields(&sound[footer_range(&sound)]).unwrap();
        let schema = inferred_schema(&sound).unwrap();
        let rows = read_by_the_crate(&with_footer(&sound, &rewritten), &schema).unwrap();
        assert_same_rows(&rows, &read(&sound, &schema).unwrap());
    });
}

#[test]
fn counts_that_would_exhaust_the_memory_or_the_stack_are_refused() {
    // The version, and the header of a schema whose length follows.
    let opening = [0x15, 2, 0x19, 0xfc];
    // A group with the name `g`, whose number of children follows.
    let group = [0x35, 0, 0x18, 1, b'g', 0x15];
    let no_rows = [0x16, 0];
    let many_children = [&opening[..], &[1], &group, &HUGE_INTEGER, &[0]].concat();
    let many_groups = [&opening[..], &[1], &group, &[0, 0], &no_rows, &[0x19, 0xfc], &HUGE_LENGTH].concat();
    let deep = [&opening[..], &[0x80, 0x80, 4], &[&group[..], &[2, 0]].concat().repeat(1 << 16)].concat();
    for damaged in [many_children, many_groups, deep] {
        let error = footer(&with_footer(b"PAR1\0\0\0\0PAR1", &damaged), false).err().unwrap();
        assert!(error.message().contains("its footer is corrupt"), "{error}");
    }
}

#[test]
fn page_headers_that_would_exhaust_the_memory_are_refused() {
    let texts: arrow::array::ArrayRef = Arc::new(arrow::array::StringViewArray::from(vec!["a"; 3]));
    let rows = RecordBatch::try_from_iter([("text", texts)]).unwrap();
    let sound = written(&rows, "snappy", &mut StdRng::seed_from_u64(1));
    // The file opens with the header of a dictionary page, whose numbers take one byte each.
    for (at, cause) in [(7, "a page has more bytes"), (12, "a dictionary has more values")] {
        let damaged = [&sound[..at], &HUGE_INTEGER, &sound[at + 1..]].concat();
        let error = read(&damaged.into(), &rows.schema()).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}
