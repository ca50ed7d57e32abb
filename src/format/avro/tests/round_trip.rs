//! Property tests: any table that a sink writes as Avro reads back equal, in any projection and from any checkpoint.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray, new_null_array};
use arrow::compute::concat_batches;
use rand::prelude::*;

use super::{MessageTable, bare_messages, derived_schema, framed, random_avro_table};
use crate::chunk::{CHUNK_ROWS, Chunk, RowKind};
use crate::format::avro::schema::mapping::RecordMeaning;
use crate::format::avro::schema::parser::parse_schema;
use crate::format::avro::write::records::AvroRecordEncoder;
use crate::format::avro::{AVRO, AVRO_CONFLUENT, DEBEZIUM_AVRO_CONFLUENT};
use crate::format::test_support::{
    block_format, concatenate_files, decoder_of_all_columns, file_stream, pick, read_remaining_chunks,
    seeded_rounds, write_file,
};
use crate::format::tests::random_tables::ZONE;
use crate::format::{FileCompression, FileDecoderSpec, FormatWarnings};
use crate::options::Options;

fn random_projection(rng: &mut StdRng, table: &RecordBatch) -> Vec<usize> {
    let mut projection: Vec<usize> = (0..table.num_columns()).filter(|_| rng.random_ratio(3, 4)).collect();
    projection.shuffle(rng);
    projection
}

/// Writes `table` as two files that are concatenated, and reads it in two attempts that meet at a checkpoint.
fn assert_file_round_trip(rng: &mut StdRng, table: &RecordBatch) {
    let options = Options::from_iter([
        ("avro.codec", pick(rng, &["null", "deflate", "snappy", "zstandard"])),
        ("avro.timestamp_mapping.legacy", pick(rng, &["true", "false"])),
    ]);
    let encoding = AVRO.file_encoding(table.schema(), &options, FileCompression::None).unwrap();
    let cut = rng.random_range(0..=table.num_rows());
    let pieces = [table.slice(0, cut), table.slice(cut, table.num_rows() - cut)];
    let (mut file, _) =
        concatenate_files(&*encoding, pieces.map(|piece| write_file(&*encoding, &piece).0).into());
    if rng.random_ratio(1, 5) {
        file = zstd::bulk::compress(&file, 1).unwrap().into();
    }

    let projection = random_projection(rng, table);
    let expected = table.project(&projection).unwrap();
    let warnings = FormatWarnings::default();
    let spec =
        FileDecoderSpec { schema: table.schema(), projection, options: &options, zone: ZONE, warnings };
    let decoder = block_format(AVRO).file_decoder(spec).unwrap();
    let open = || decoder.open(file_stream(&file), "f".into()).unwrap();

    let head = open().next_block().unwrap().split_to(rng.random_range(1..=table.num_rows() + 1));
    let mut resumed = open();
    resumed.seek(head.end, &|start| Ok(file_stream(&file[start as usize..]))).unwrap();
    let mut chunks = head.decode().unwrap().chunks;
    chunks.extend(read_remaining_chunks(resumed).unwrap());
    assert!(chunks.iter().all(|chunk| chunk.len() <= CHUNK_ROWS));
    let read_back = concat_batches(&expected.schema(), chunks.iter().map(|chunk| &chunk.batch)).unwrap();
    assert!(read_back == expected, "{:?}", expected.schema());
}

#[test]
fn small_files_read_back_equal() {
    seeded_rounds(200, |rng| {
        let rows = pick(rng, &[0, 1, 2, 5, 40]);
        let table = random_avro_table(rng, rows, 0);
        assert_file_round_trip(rng, &table);
    });
}

#[test]
fn files_on_both_sides_of_a_chunk_and_a_block_read_back_equal() {
    // Avro's blocks have 64 KB, and a thread takes 1 MB or 65,536 records of them.
    seeded_rounds(1, |rng| {
        for (rows, string_padding) in [(CHUNK_ROWS, 0), (CHUNK_ROWS + 1, 0), (70_000, 0), (50, 30_000)] {
            let table = random_avro_table(rng, rows, string_padding);
            let table = if rows > 2 * CHUNK_ROWS { table.project(&[0]).unwrap() } else { table };
            assert_file_round_trip(rng, &table);
        }
    });
}

#[test]
fn a_thread_takes_about_a_megabyte_of_a_file_however_well_it_compresses() {
    let column = StringViewArray::from_iter_values(vec!["x".repeat(100_000); 40]);
    let table = RecordBatch::try_from_iter([("text", Arc::new(column) as ArrayRef)]).unwrap();
    for codec in ["null", "deflate", "snappy", "zstandard"] {
        let options = Options::from_iter([("avro.codec", codec)]);
        let encoding = AVRO.file_encoding(table.schema(), &options, FileCompression::None).unwrap();
        let (file, _) = write_file(&*encoding, &table);
        let decoder = decoder_of_all_columns(AVRO, table.schema(), &options, ZONE, FormatWarnings::default());
        let block = decoder.open(file_stream(&file), "f".into()).unwrap().next_block().unwrap();
        assert!((10..=21).contains(&block.max_rows()), "{codec}: {} rows", block.max_rows());
    }
}

#[test]
fn bare_messages_read_back_equal() {
    seeded_rounds(200, |rng| {
        let rows = rng.random_range(0..20);
        let table = random_avro_table(rng, rows, 0);
        let projection = random_projection(rng, &table);
        let expected = table.project(&projection).unwrap();
        let reader = MessageTable { projection, ..MessageTable::new(AVRO, table.schema(), &[]) };
        assert_eq!(reader.decode(&bare_messages(&table, &Options::default())).unwrap().chunk.batch, expected);
    });
}

#[test]
fn messages_of_writers_with_different_columns_keep_their_order() {
    seeded_rounds(100, |rng| {
        let table = random_avro_table(rng, 30, 0);
        let options = Options::default();
        let written_columns: Vec<Vec<usize>> = (0..3).map(|_| random_projection(rng, &table)).collect();
        let written: Vec<RecordBatch> =
            written_columns.iter().map(|columns| table.project(columns).unwrap()).collect();
        let schemas: Vec<String> =
            written.iter().map(|rows| derived_schema(&rows.schema(), RecordMeaning::Row, &options)).collect();
        let records: Vec<_> = written.iter().map(|rows| bare_messages(rows, &options)).collect();

        let mut messages = Vec::new();
        let mut expected_rows = Vec::new();
        for (row, writer) in (0..table.num_rows()).map(|row| (row, rng.random_range(0..written.len()))) {
            messages.push(framed(writer as u32 + 1, &records[writer][row]));
            let mut columns = table.slice(row, 1).columns().to_vec();
            for (index, column) in columns.iter_mut().enumerate() {
                if !written_columns[writer].contains(&index) {
                    *column = new_null_array(column.data_type(), 1);
                }
            }
            expected_rows.push(RecordBatch::try_new(table.schema(), columns).unwrap());
        }
        let schemas: Vec<&str> = schemas.iter().map(String::as_str).collect();
        let decoded = MessageTable::new(AVRO_CONFLUENT, table.schema(), &schemas).decode(&messages).unwrap();
        assert_eq!(decoded.chunk.batch, concat_batches(&table.schema(), &expected_rows).unwrap());
    });
}

#[test]
fn change_events_read_back_as_deletes_and_inserts() {
    use RowKind::*;
    seeded_rounds(50, |rng| {
        let table = random_avro_table(rng, 12, 0);
        let kinds: Vec<RowKind> =
            (0..12).map(|_| pick(rng, &[Insert, UpdateBefore, UpdateAfter, Delete])).collect();
        let schema = derived_schema(&table.schema(), RecordMeaning::ChangeEvent, &Options::default());
        let encoder = AvroRecordEncoder::new(
            table.schema(),
            parse_schema(&schema).unwrap(),
            RecordMeaning::ChangeEvent,
        )
        .unwrap();
        let records =
            encoder.encode(&Chunk { row_kinds: Some(kinds.clone().into()), ..table.clone().into() }).unwrap();
        let messages: Vec<_> = records.iter().map(|record| framed(1, &record)).collect();

        let decoded =
            MessageTable::new(DEBEZIUM_AVRO_CONFLUENT, table.schema(), &[&schema]).decode(&messages).unwrap();
        assert_eq!(decoded.chunk.batch, table);
        let expected_kinds =
            kinds.iter().map(|kind| if kind.is_addition() { Insert } else { Delete }).collect();
        assert_eq!(decoded.chunk.row_kinds, Some(expected_kinds));
    });
}
