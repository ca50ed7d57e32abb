//! Fuzz tests: damaged messages harm no neighbour, and damaged files and schemas fail with an error.

use arrow::array::{Array, UInt32Array};
use arrow::compute::take_record_batch;
use rand::prelude::*;

use super::{MessageTable, bare_messages, derived_schema, random_avro_table};
use crate::ErrorKind;
use crate::format::avro::AVRO;
use crate::format::avro::schema::mapping::RecordMeaning;
use crate::format::test_support::{
    decoder_of_all_columns, file_stream, mutate, pick, read_remaining_chunks, seeded_rounds, write_file,
};
use crate::format::tests::random_tables::ZONE;
use crate::format::{FileCompression, FormatWarnings};
use crate::options::Options;

/// Small lengths and branches, and the bytes of long and negative numbers.
const ALPHABET: &[u8] = &[0, 1, 2, 3, 4, 6, 0x7f, 0x80, 0xfe, 0xff];

#[test]
fn a_damaged_message_is_one_row_or_one_bad_record() {
    let mut bad_record_count = 0;
    seeded_rounds(400, |rng| {
        let table = random_avro_table(rng, 12, 0);
        let mut messages = bare_messages(&table, &Options::default());
        let is_damaged: Vec<bool> = messages.iter().map(|_| rng.random_ratio(1, 3)).collect();
        for (message, _) in messages.iter_mut().zip(&is_damaged).filter(|(_, is_damaged)| **is_damaged) {
            mutate(rng, message, ALPHABET);
        }
        let mut reader = MessageTable::new(AVRO, table.schema(), &[]);
        let decoded = reader.decode(&messages).unwrap();
        for column in decoded.chunk.batch.columns() {
            column.to_data().validate_full().unwrap();
        }

        for (index, message) in messages.iter().enumerate() {
            let row = decoded.message_indices.iter().position(|message| *message as usize == index);
            let is_bad = decoded.bad_records.iter().any(|record| record.position == format!("#{index}"));
            assert_eq!(usize::from(row.is_some()) + usize::from(is_bad), usize::from(!message.is_empty()));
            if !is_damaged[index] {
                let row = UInt32Array::from(vec![row.unwrap() as u32]);
                assert_eq!(take_record_batch(&decoded.chunk.batch, &row).unwrap(), table.slice(index, 1));
            }
        }
        bad_record_count += decoded.bad_records.len();

        reader.options.set("avro.ignore-parse-errors", "false");
        let failure = reader.decode(&messages).err();
        let first_bad = decoded.bad_records.first().map(|record| (&*record.cause, Some(&*record.position)));
        assert_eq!(failure.as_ref().map(|error| (error.message(), error.place())), first_bad);
    });
    assert!(bad_record_count > 0);
}

#[test]
fn a_damaged_file_is_read_or_refused_with_its_name() {
    seeded_rounds(600, |rng| {
        let table = random_avro_table(rng, 20, 0);
        let options = Options::from_iter([(
            "avro.codec",
            pick(rng, &["null", "null", "deflate", "snappy", "zstandard"]),
        )]);
        let encoding = AVRO.file_encoding(table.schema(), &options, FileCompression::None).unwrap();
        let mut file = write_file(&*encoding, &table).0.to_vec();
        let is_truncated = rng.random_ratio(1, 5);
        if is_truncated {
            file.truncate(rng.random_range(encoding.header().len() + 1..file.len()));
        } else if rng.random() {
            mutate(rng, &mut file, ALPHABET);
        } else {
            let position = rng.random_range(encoding.header().len()..file.len());
            file[position] = pick(rng, ALPHABET);
        }
        let decoder = decoder_of_all_columns(AVRO, table.schema(), &options, ZONE, FormatWarnings::default());
        match decoder.open(file_stream(&file), "f.avro".into()).and_then(read_remaining_chunks) {
            Ok(_) => assert!(!is_truncated),
            Err(error) => {
                assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
                assert!(error.place().is_some_and(|place| place.starts_with("f.avro")), "{error}");
            }
        }
    });
}

#[test]
fn a_damaged_schema_is_used_or_refused() {
    seeded_rounds(600, |rng| {
        let table = random_avro_table(rng, 3, 0);
        let messages = bare_messages(&table, &Options::default());
        let mut schema = derived_schema(&table.schema(), RecordMeaning::Row, &Options::default());
        let words =
            ["null", "int", "long", "string", "bytes", "double", "array", "map", "record", "decimal", "c0"];
        let replaced = format!("\"{}\"", pick(rng, &words));
        let positions: Vec<usize> = schema.match_indices(&replaced).map(|(position, _)| position).collect();
        if let Some(&position) = positions.choose(rng) {
            schema.replace_range(position..position + replaced.len(), &format!("\"{}\"", pick(rng, &words)));
        }
        let mut reader = MessageTable::new(AVRO, table.schema(), &[]);
        reader.options.set("avro.schema", &schema);
        match reader.decode(&messages) {
            Ok(decoded) => assert!(decoded.chunk.len() + decoded.bad_records.len() <= messages.len()),
            Err(error) => assert_ne!(error.kind(), ErrorKind::Internal, "{error}\n{schema}"),
        }
    });
}
