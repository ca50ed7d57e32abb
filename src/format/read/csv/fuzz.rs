//! Holds the CSV splitters to each other on any text, and to `csv-core` on well-formed text.

use csv_core::{ReadFieldResult, ReaderBuilder};
use rand::prelude::*;

use super::dialect::{Dialect, Record};
use super::plain::Stops;
use crate::format::seeded::{mutate, pick, rounds, text_of};

const PIECES: [&str; 12] =
    ["a", "é", "1", ",", ";", "\"", "\n", "\r\n", " ", "#", "\\", "a longer stretch of plain text"];

fn well_formed(rng: &mut StdRng, delimiter: u8) -> Vec<u8> {
    let delimiter = char::from(delimiter);
    let mut text = String::new();
    for _ in 0..rng.random_range(0..8) {
        for field in 0..rng.random_range(1..6) {
            if field > 0 {
                text.push(delimiter);
            }
            let value = text_of(rng, &PIECES, 3);
            if value.contains([delimiter, '"', '\n']) || rng.random_ratio(1, 8) {
                text += &format!("\"{}\"", value.replace('"', "\"\""));
            } else {
                text += &value;
            }
        }
        text += pick(rng, &["\n", "\n", "\r\n", "\n\n"]);
    }
    text.into_bytes()
}

fn records(dialect: Dialect, text: &[u8]) -> Vec<Record> {
    let mut records = Vec::new();
    let mut record = Record::default();
    while record.end < text.len() {
        let start = record.end;
        assert!(dialect.split(text, start, true, &mut record));
        assert!(record.end > start);
        records.push(record.clone());
    }
    records
}

fn csv_core_records(delimiter: u8, mut text: &[u8]) -> Vec<Vec<Vec<u8>>> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
    let mut buffer = vec![0; text.len() + 1];
    let mut records = Vec::new();
    let mut fields = Vec::new();
    let mut length = 0_usize;
    loop {
        let (result, read, written) = reader.read_field(text, &mut buffer[length..]);
        text = &text[read..];
        length += written;
        match result {
            ReadFieldResult::End => return records,
            ReadFieldResult::Field { record_end } => {
                fields.push(buffer[..std::mem::take(&mut length)].to_vec());
                if record_end {
                    records.push(std::mem::take(&mut fields));
                }
            }
            ReadFieldResult::InputEmpty => {}
            ReadFieldResult::OutputFull => panic!("a field is longer than its text"),
        }
    }
}

/// Whether the text has what the two read differently on purpose: `csv-core` ends a record at a lone carriage
/// return, and keeps the spaces after a closing quote.
fn is_disputed(text: &[u8], records: &[Record]) -> bool {
    let has_lone_return = (0..text.len()).any(|at| text[at] == b'\r' && text.get(at + 1) != Some(&b'\n'));
    let mut fields = records.iter().flat_map(|record| &record.fields);
    has_lone_return || fields.any(|field| field.quoted && text.get(field.end + 1) == Some(&b' '))
}

#[test]
fn fields_are_those_of_csv_core() {
    rounds(500, |rng| {
        let delimiter = pick(rng, b",;\t");
        let dialect = Dialect { delimiter, quote: Some(b'"'), escape: None, comments: false, padded: false };
        let mut text = well_formed(rng, delimiter);
        let is_mutated: bool = rng.random();
        if is_mutated {
            mutate(rng, &mut text, b",;\"\"\n\r a");
        }
        let records = records(dialect, &text);
        if records.iter().any(|record| record.flaw.is_some()) || is_disputed(&text, &records) {
            assert!(is_mutated, "{}", text.escape_ascii());
            return;
        }
        let is_empty_line = |record: &Record| matches!(&text[record.start..record.end], b"\n" | b"\r\n");
        let mut values: Vec<Vec<Vec<u8>>> = Vec::new();
        for record in records.iter().filter(|record| !is_empty_line(record)) {
            values.push(
                record
                    .fields
                    .iter()
                    .map(|field| dialect.value(&text, field, &mut Vec::new()).to_vec())
                    .collect(),
            );
        }
        assert_eq!(values, csv_core_records(delimiter, &text), "{}", text.escape_ascii());
    });
}

#[test]
fn every_splitter_finds_the_same_records_in_any_text() {
    rounds(500, |rng| {
        let dialect = Dialect {
            delimiter: pick(rng, b",; "),
            quote: rng.random_ratio(5, 6).then_some(b'"'),
            escape: rng.random_ratio(1, 4).then_some(b'\\'),
            comments: rng.random_ratio(1, 4),
            padded: rng.random_ratio(1, 4),
        };
        let mut text = well_formed(rng, dialect.delimiter);
        mutate(rng, &mut text, b",;\"\"\n\r \\#");
        let context = format!("{dialect:?} {}", text.escape_ascii());
        let records = records(dialect, &text);
        let end_of = |count: usize| records[..count].last().map_or(0, |record| record.end);

        if let Some(mut stops) = Stops::new(&dialect, &text) {
            let mut found = Record::default();
            for record in &records {
                if stops.split(record.start, &mut found) {
                    assert_eq!(format!("{found:?}"), format!("{record:?}"), "{context}");
                } else {
                    stops.go_to(record.end);
                }
            }
        }
        for most in [1, 3, usize::MAX] {
            let cut = dialect.cut(&text, true, most);
            assert_eq!(cut.records, records.len().min(most), "{context}");
            assert_eq!(cut.bytes, end_of(cut.records), "{context}");
        }
        // A block is cut from the text that has arrived, and then decoded with nothing after it.
        let arrived = &text[..rng.random_range(0..=text.len())];
        let cut = dialect.cut(arrived, false, usize::MAX);
        assert_eq!(cut.bytes, end_of(cut.records), "{context}");
        let in_block = self::records(dialect, &text[..cut.bytes]);
        assert_eq!(format!("{in_block:?}"), format!("{:?}", &records[..cut.records]), "{context}");
    });
}
