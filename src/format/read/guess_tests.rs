//! Each guess about a text file is right, or refused, or named in a warning.

use std::io::Cursor;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::display::array_value_to_string;

use super::{BlockReader, FileDecoder, FormatWarnings, InputStream, RecordOffset, SchemaInference};
use crate::Result;
use crate::format::FormatKind;
use crate::options::Options;

fn input(bytes: &[u8]) -> InputStream {
    InputStream { reader: Box::new(Cursor::new(bytes.to_vec())), is_live: false }
}

struct Table {
    format: Arc<FileDecoder>,
    warnings: FormatWarnings,
}

impl Table {
    fn new(format: FormatKind, schema: Schema, options: &Options) -> Self {
        let columns = (0..schema.fields().len()).collect();
        let warnings = FormatWarnings::default();
        let format = FileDecoder::new(format, Arc::new(schema), columns, options, "UTC").unwrap();
        Self { format: Arc::new(format.reporting_to(&warnings)), warnings }
    }

    /// A table of `id INT, note STRING`.
    fn notes(format: FormatKind, options: &[(&str, &str)]) -> Self {
        let fields =
            vec![Field::new("id", DataType::Int32, true), Field::new("note", DataType::Utf8View, true)];
        Self::new(format, Schema::new(fields), &options.iter().copied().collect())
    }

    fn inferred_from(format: FormatKind, sample: &str) -> Self {
        let mut options = Options::default();
        let mut inference = SchemaInference::new(format, &options, "UTC").unwrap();
        inference.add_file(input(sample.as_bytes()), "sample").unwrap();
        let fields = inference.finish(&"UTC".into(), &mut options);
        Self::new(format, Schema::new(fields), &options)
    }

    fn read(&self, file: impl AsRef<[u8]>) -> Result<Vec<String>> {
        rows(BlockReader::open(&self.format, input(file.as_ref()), "f".into())?)
    }

    fn resume(&self, file: &[u8], offset: RecordOffset) -> Result<Vec<String>> {
        let mut blocks = BlockReader::open(&self.format, input(file), "f".into())?;
        blocks.seek(offset, |start| Ok(input(&file[start as usize..])))?;
        rows(blocks)
    }

    #[track_caller]
    fn assert_fails(&self, file: impl AsRef<[u8]>, words: &[&str]) {
        assert_holds(&self.read(file).unwrap_err().to_string(), words);
    }

    #[track_caller]
    fn assert_warned(&self, words: &[&str]) {
        assert_holds(&self.warnings.take().join("\n"), words);
    }
}

#[track_caller]
fn assert_holds(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
}

fn rows(mut blocks: BlockReader) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    loop {
        let block = blocks.next_block()?;
        let is_last = block.is_last;
        for chunk in block.decode()?.chunks {
            for row in 0..chunk.len() {
                let values =
                    chunk.batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap());
                rows.push(values.collect::<Vec<_>>().join("|"));
            }
        }
        if is_last {
            return Ok(rows);
        }
    }
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn plain_files_give_no_warning() {
    for (format, file) in [
        (FormatKind::Csv, "id,note\n1,Zoë\n"),
        (FormatKind::Csv, "\u{feff}id;price;zip\n1;2,5;02134\n2;3;90210\n"),
        (FormatKind::Csv, "1,a\n2,b\n"),
        (FormatKind::Json, "{\"id\": 1, \"zip\": \"90210\"}\n{\"id\": 2}\n"),
    ] {
        let table = Table::inferred_from(format, file);
        table.read(file).unwrap();
        assert_eq!(table.warnings.take(), Vec::<String>::new(), "{file}");
    }
}

#[test]
fn a_file_that_is_not_utf8_is_named_with_the_option_that_settles_it() {
    let csv = Table::notes(FormatKind::Csv, &[]);
    for note in ["Málaga", "Zoë", "5 €", "Ærø", "ç", "Straße", "£5", "São Tomé", "½", "Île"] {
        let line = format!("1,{note}");
        assert_eq!(csv.read(encoding_rs::WINDOWS_1252.encode(&line).0).unwrap(), [format!("1|{note}")]);
    }
    csv.assert_warned(&["f is not UTF-8", "windows-1252", "'csv.encoding'"]);
    let json = Table::notes(FormatKind::Json, &[]);
    assert_eq!(json.read(utf16("\u{feff}{\"id\": 1, \"note\": \"東京\"}")).unwrap(), ["1|東京"]);
    json.assert_warned(&["'json.encoding' = 'UTF-16LE'"]);
}

#[test]
fn a_stray_byte_in_utf8_is_warned_of_and_with_the_option_costs_one_value() {
    let file = b"1,\xff\n2,Zo\xc3\xab\n";
    let guessing = Table::notes(FormatKind::Csv, &[]);
    guessing.read(file).unwrap();
    guessing.assert_warned(&["f is not UTF-8", "'UTF-8' if only a few"]);
    Table::notes(FormatKind::Csv, &[("csv.encoding", "UTF-8")]).assert_fails(file, &["f:1, column note"]);
    let lenient =
        Table::notes(FormatKind::Csv, &[("csv.encoding", "UTF-8"), ("csv.ignore-parse-errors", "true")]);
    assert_eq!(lenient.read(file).unwrap(), ["1|", "2|Zoë"]);
}

#[test]
fn a_stray_byte_after_sound_utf8_costs_one_value() {
    let file = ["1,Zoë\n".repeat(200).as_bytes(), b"2,\xff\n", "3,Zoë\n".as_bytes()].concat();
    Table::notes(FormatKind::Csv, &[]).assert_fails(&file, &["f:201, column note"]);
    let lenient = Table::notes(FormatKind::Csv, &[("csv.ignore-parse-errors", "true")]);
    assert_eq!(lenient.read(&file).unwrap()[199..], ["1|Zoë", "2|", "3|Zoë"]);
}

#[test]
fn a_byte_that_does_not_fit_the_encoding_is_a_bad_record() {
    let late = [format!("1,{}\n", "x".repeat(1 << 20)).as_bytes(), b"2,M\xe1laga\n"].concat();
    Table::notes(FormatKind::Csv, &[])
        .assert_fails(late, &["not UTF-8", "f:2, column note", "'csv.encoding'"]);
    let japanese = Table::notes(FormatKind::Csv, &[("csv.encoding", "Shift_JIS")]);
    assert_eq!(japanese.read(b"1,\x93\x8c\n").unwrap(), ["1|東"]);
    japanese.assert_fails(b"1,\x93\x8c\n2,\x93\n", &["do not fit the encoding", "f:2, column note"]);
}

#[test]
fn utf16_without_a_mark_needs_the_option() {
    Table::notes(FormatKind::Csv, &[]).assert_fails(utf16("1,a\n"), &["NUL", "'csv.encoding'"]);
    assert_eq!(
        Table::notes(FormatKind::Csv, &[("csv.encoding", "UTF-16LE")]).read(utf16("1,a\n")).unwrap(),
        ["1|a"]
    );
    let either_order = Table::notes(FormatKind::Csv, &[("csv.encoding", "UTF-16")]);
    assert_eq!(either_order.read(utf16("\u{feff}1,a\n")).unwrap(), ["1|a"]);
}

#[test]
fn a_position_holds_when_the_file_is_now_taken_for_another_encoding() {
    let file = b"1,\xff\xc3\xab\n2,b\n3,c\n";
    let as_utf8 = RecordOffset { bytes: 6, lines: 1 };
    let as_windows_1252 = RecordOffset { bytes: 9, lines: 1 };
    for encoding in ["UTF-8", "windows-1252"] {
        for offset in [as_utf8, as_windows_1252] {
            let table = Table::notes(FormatKind::Csv, &[("csv.encoding", encoding)]);
            assert_eq!(table.resume(file, offset).unwrap(), ["2|b", "3|c"]);
        }
    }
    let array = b"[{\"note\":\"\xe1\xe1\"},{\"id\":2}]";
    let table = Table::notes(FormatKind::Json, &[("json.encoding", "windows-1252")]);
    assert_eq!(table.resume(array, RecordOffset { bytes: 16, lines: 0 }).unwrap(), ["2|"]);
    assert_holds(
        table.resume(array, RecordOffset { bytes: 14, lines: 0 }).unwrap_err().message(),
        &["another encoding"],
    );
}

#[test]
fn other_compressions_are_refused_by_their_bytes_or_their_name() {
    let table = Table::notes(FormatKind::Csv, &[]);
    table.assert_fails(b"\x04\x22\x4d\x18\x64\x40\xa7 1,a\n", &["lz4", "gzip or zstd"]);
    table.assert_fails(b"BZh11AY&SY", &["bzip2"]);
    table.assert_fails(b"\xff\x06\0\0sNaPpY", &["snappy"]);
    table.assert_fails(zstd::encode_all(&b"\xfd7zXZ\0"[..], 1).unwrap(), &["xz"]);
    let by_name = BlockReader::open(&table.format, input(b"\x8b\x01\x801,a\n\x03"), "t.csv.br".into());
    assert_holds(by_name.err().unwrap().message(), &["t.csv.br", "brotli"]);
}

#[test]
fn a_guess_that_drops_or_splits_text_is_warned_of() {
    let notes = Table::notes(FormatKind::Csv, &[]);
    assert_eq!(notes.read("Report\n\nid,note\n1,a\n").unwrap(), ["1|a"]);
    notes.assert_warned(&["\"Report\" above the header of f"]);
    assert_eq!(notes.read("id, note\n1, a\n").unwrap(), ["1|a"]);
    notes.assert_warned(&["'csv.trim-spaces'"]);
    for (file, option) in [
        ("ana,Rome\nbo,Oslo\n", "'csv.header'"),
        ("country,2019,2020\nNO,1.5,2.5\n", "'csv.header'"),
        ("1|a\n2|b\n", "'csv.field-delimiter'"),
        ("id\tprice\n1\t2,5\n", "'csv.decimal-separator'"),
        ("id;price\n1;2,500\n", "'csv.decimal-separator'"),
    ] {
        let table = Table::inferred_from(FormatKind::Csv, file);
        table.read(file).unwrap();
        table.assert_warned(&[option]);
    }
}

#[test]
fn a_column_that_the_sample_lacks_is_warned_of() {
    let csv = Table::inferred_from(FormatKind::Csv, "id\n1\n");
    assert_eq!(csv.read("id,extra\n2,x\n").unwrap(), ["2"]);
    csv.assert_warned(&["the column extra of f is left out"]);
    assert_eq!(csv.read("3\n").unwrap(), ["3"]);
    csv.assert_warned(&["f lacks the header"]);
    let json = Table::inferred_from(FormatKind::Json, r#"{"id": 1, "geo": {"lat": 1}}"#);
    json.read("{\"id\": 2}\n{\"late\": 3, \"geo\": {\"lon\": 4}}\n").unwrap();
    json.assert_warned(&["f:2: the key \"late\" is left out", "\"lon\""]);
}

#[test]
fn numbers_that_are_inferred_as_text_are_warned_of() {
    let file = "id,qty\n1,5\n2,\"1,500\"\n3,20\n";
    let csv = Table::inferred_from(FormatKind::Csv, file);
    csv.read(file).unwrap();
    csv.assert_warned(&["qty is inferred as STRING", "\"1,500\""]);
    let json = Table::inferred_from(FormatKind::Json, r#"{"qty": null}"#);
    json.read(r#"{"qty": 5}"#).unwrap();
    json.assert_warned(&["\"qty\" is inferred as STRING"]);
}

#[test]
fn an_inferred_type_does_not_alter_a_value_beyond_the_sample() {
    for (sampled, late) in [
        ("90210", "02134"),
        ("90210", "7E5"),
        ("90210", "+4722334455"),
        ("1.5", "02134"),
        ("123456789012345678901", "1.5"),
        ("2024-01-01", "2024-01-02 10:00"),
        ("2024-01-01 10:00", "2024-01-02 10:00:00.123456789"),
        ("10:00:00", "10:00:00.123456789"),
    ] {
        let table = Table::inferred_from(FormatKind::Csv, &format!("value_of_it\n{sampled}\n"));
        table.assert_fails(
            format!("value_of_it\n{sampled}\n{late}\n"),
            &[late, "f:3", "declare the table's columns"],
        );
    }
    Table::inferred_from(FormatKind::Json, r#"{"zip": 90210}"#)
        .assert_fails(r#"{"zip": "02134"}"#, &["02134"]);
}

#[test]
fn a_column_that_the_folder_gives_is_not_said_to_be_left_out() {
    for (format, sample, file) in [
        (FormatKind::Csv, "id\n1\n", "id,day\n1,5\n"),
        (FormatKind::Json, r#"{"id": 1}"#, r#"{"id": 1, "day": 5}"#),
    ] {
        let table = Table::inferred_from(format, sample);
        table.warnings.add_partition_column("day");
        assert_eq!(table.read(file).unwrap(), ["1"]);
        assert_eq!(table.warnings.take(), Vec::<String>::new());
    }
}
