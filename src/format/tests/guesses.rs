//! Tests that whatever is guessed about a text file is right, or is refused, or is named in a warning.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::util::display::array_value_to_string;

use crate::Result;
use crate::format::test_support::{
    block_format, decoder_of_all_columns, file_stream, nullable_schema, read_remaining_chunks,
};
use crate::format::{BlockReader, CSV, FileDecoder, FormatRef, FormatWarnings, JSON, RecordOffset};
use crate::options::Options;

/// A table that reads files named `f`, and keeps its warnings.
struct WarningTable {
    decoder: Arc<dyn FileDecoder>,
    warnings: FormatWarnings,
}

impl WarningTable {
    fn new(format: FormatRef, schema: SchemaRef, options: &Options) -> Self {
        let warnings = FormatWarnings::default();
        Self { decoder: decoder_of_all_columns(format, schema, options, "UTC", warnings.clone()), warnings }
    }

    /// A table of `id INT, note STRING`.
    fn notes(format: FormatRef, options: &[(&str, &str)]) -> Self {
        let schema = nullable_schema(&[("id", DataType::Int32), ("note", DataType::Utf8View)]);
        Self::new(format, schema, &options.iter().copied().collect())
    }

    /// A table whose columns are inferred from one file.
    fn inferred_from(format: FormatRef, sample: &str) -> Self {
        let mut options = Options::default();
        let mut inference = block_format(format).schema_inference(&options, "UTC").unwrap();
        inference.add_file(file_stream(sample.as_bytes()), "sample").unwrap();
        let fields = inference.finish(&"UTC".into(), &mut options);
        Self::new(format, Arc::new(Schema::new(fields)), &options)
    }

    fn read(&self, file: impl AsRef<[u8]>) -> Result<Vec<String>> {
        remaining_rows(self.decoder.open(file_stream(file.as_ref()), "f".into())?)
    }

    /// Reads a file from the offset that a checkpoint holds.
    fn resume(&self, file: &[u8], offset: RecordOffset) -> Result<Vec<String>> {
        let mut blocks = self.decoder.open(file_stream(file), "f".into())?;
        blocks.seek(offset, &|start| Ok(file_stream(&file[start as usize..])))?;
        remaining_rows(blocks)
    }

    #[track_caller]
    fn assert_fails(&self, file: impl AsRef<[u8]>, phrases: &[&str]) {
        assert_contains_all(&self.read(file).unwrap_err().to_string(), phrases);
    }

    #[track_caller]
    fn assert_warned(&self, phrases: &[&str]) {
        assert_contains_all(&self.warnings.take().join("\n"), phrases);
    }
}

#[track_caller]
fn assert_contains_all(message: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}

/// Each remaining row of a file, as its values between `|`. A null is empty.
fn remaining_rows(blocks: Box<dyn BlockReader>) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    for chunk in read_remaining_chunks(blocks)? {
        for row in 0..chunk.len() {
            let values =
                chunk.batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap());
            rows.push(values.collect::<Vec<_>>().join("|"));
        }
    }
    Ok(rows)
}

fn utf16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn plain_files_cause_no_warning() {
    for (format, file) in [
        (CSV, "id,note\n1,Zoë\n"),
        (CSV, "\u{feff}id;price;zip\n1;2,5;02134\n2;3;90210\n"),
        (CSV, "1,a\n2,b\n"),
        (JSON, "{\"id\": 1, \"zip\": \"90210\"}\n{\"id\": 2}\n"),
    ] {
        let table = WarningTable::inferred_from(format, file);
        table.read(file).unwrap();
        assert_eq!(table.warnings.take(), Vec::<String>::new(), "{file}");
    }
}

#[test]
fn a_file_that_is_not_utf8_is_named_with_the_option_that_settles_it() {
    let csv = WarningTable::notes(CSV, &[]);
    for note in ["Málaga", "Zoë", "5 €", "Ærø", "ç", "Straße", "£5", "São Tomé", "½", "Île"] {
        let line = format!("1,{note}");
        assert_eq!(csv.read(encoding_rs::WINDOWS_1252.encode(&line).0).unwrap(), [format!("1|{note}")]);
    }
    csv.assert_warned(&["f is not UTF-8", "windows-1252", "'csv.encoding'"]);
    let json = WarningTable::notes(JSON, &[]);
    assert_eq!(json.read(utf16le("\u{feff}{\"id\": 1, \"note\": \"東京\"}")).unwrap(), ["1|東京"]);
    json.assert_warned(&["'json.encoding' = 'UTF-16LE'"]);
}

#[test]
fn a_stray_byte_in_utf8_is_warned_of_and_with_the_option_costs_one_value() {
    let file = b"1,\xff\n2,Zo\xc3\xab\n";
    let detecting = WarningTable::notes(CSV, &[]);
    detecting.read(file).unwrap();
    detecting.assert_warned(&["f is not UTF-8", "'UTF-8' if only a few"]);
    WarningTable::notes(CSV, &[("csv.encoding", "UTF-8")]).assert_fails(file, &["f:1, column note"]);
    let lenient = WarningTable::notes(CSV, &[("csv.encoding", "UTF-8"), ("csv.ignore-parse-errors", "true")]);
    assert_eq!(lenient.read(file).unwrap(), ["1|", "2|Zoë"]);
}

#[test]
fn a_stray_byte_after_valid_utf8_costs_one_value() {
    let file = ["1,Zoë\n".repeat(200).as_bytes(), b"2,\xff\n", "3,Zoë\n".as_bytes()].concat();
    WarningTable::notes(CSV, &[]).assert_fails(&file, &["f:201, column note"]);
    let lenient = WarningTable::notes(CSV, &[("csv.ignore-parse-errors", "true")]);
    assert_eq!(lenient.read(&file).unwrap()[199..], ["1|Zoë", "2|", "3|Zoë"]);
}

#[test]
fn a_byte_that_does_not_fit_the_encoding_is_a_bad_record() {
    let bad_byte_after_the_head =
        [format!("1,{}\n", "x".repeat(1 << 20)).as_bytes(), b"2,M\xe1laga\n"].concat();
    WarningTable::notes(CSV, &[])
        .assert_fails(bad_byte_after_the_head, &["not UTF-8", "f:2, column note", "'csv.encoding'"]);
    let japanese = WarningTable::notes(CSV, &[("csv.encoding", "Shift_JIS")]);
    assert_eq!(japanese.read(b"1,\x93\x8c\n").unwrap(), ["1|東"]);
    japanese.assert_fails(b"1,\x93\x8c\n2,\x93\n", &["do not fit the encoding", "f:2, column note"]);
}

#[test]
fn utf16_without_a_byte_order_mark_needs_the_option() {
    WarningTable::notes(CSV, &[]).assert_fails(utf16le("1,a\n"), &["NUL", "'csv.encoding'"]);
    assert_eq!(
        WarningTable::notes(CSV, &[("csv.encoding", "UTF-16LE")]).read(utf16le("1,a\n")).unwrap(),
        ["1|a"]
    );
    let either_order = WarningTable::notes(CSV, &[("csv.encoding", "UTF-16")]);
    assert_eq!(either_order.read(utf16le("\u{feff}1,a\n")).unwrap(), ["1|a"]);
}

#[test]
fn a_checkpointed_offset_survives_a_change_of_the_encoding() {
    let file = b"1,\xff\xc3\xab\n2,b\n3,c\n";
    let as_utf8 = RecordOffset { bytes: 6, lines: 1 };
    let as_windows_1252 = RecordOffset { bytes: 9, lines: 1 };
    for encoding in ["UTF-8", "windows-1252"] {
        for offset in [as_utf8, as_windows_1252] {
            let table = WarningTable::notes(CSV, &[("csv.encoding", encoding)]);
            assert_eq!(table.resume(file, offset).unwrap(), ["2|b", "3|c"]);
        }
    }
    let array = b"[{\"note\":\"\xe1\xe1\"},{\"id\":2}]";
    let table = WarningTable::notes(JSON, &[("json.encoding", "windows-1252")]);
    assert_eq!(table.resume(array, RecordOffset { bytes: 16, lines: 0 }).unwrap(), ["2|"]);
    assert_contains_all(
        table.resume(array, RecordOffset { bytes: 14, lines: 0 }).unwrap_err().message(),
        &["another encoding"],
    );
}

#[test]
fn other_compressions_are_refused_by_their_bytes_or_their_name() {
    let table = WarningTable::notes(CSV, &[]);
    table.assert_fails(b"\x04\x22\x4d\x18\x64\x40\xa7 1,a\n", &["lz4", "gzip or zstd"]);
    table.assert_fails(b"BZh11AY&SY", &["bzip2"]);
    table.assert_fails(b"\xff\x06\0\0sNaPpY", &["snappy"]);
    table.assert_fails(zstd::encode_all(&b"\xfd7zXZ\0"[..], 1).unwrap(), &["xz"]);
    let by_name = table.decoder.open(file_stream(b"\x8b\x01\x801,a\n\x03"), "t.csv.br".into());
    assert_contains_all(by_name.err().unwrap().message(), &["t.csv.br", "brotli"]);
}

#[test]
fn a_guess_that_drops_or_splits_text_is_warned_of() {
    let notes = WarningTable::notes(CSV, &[]);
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
        let table = WarningTable::inferred_from(CSV, file);
        table.read(file).unwrap();
        table.assert_warned(&[option]);
    }
}

#[test]
fn a_column_that_the_sample_lacks_is_warned_of() {
    let csv = WarningTable::inferred_from(CSV, "id\n1\n");
    assert_eq!(csv.read("id,extra\n2,x\n").unwrap(), ["2"]);
    csv.assert_warned(&["the column extra of f is left out"]);
    assert_eq!(csv.read("3\n").unwrap(), ["3"]);
    csv.assert_warned(&["f lacks the header"]);
    let json = WarningTable::inferred_from(JSON, r#"{"id": 1, "geo": {"lat": 1}}"#);
    json.read("{\"id\": 2}\n{\"late\": 3, \"geo\": {\"lon\": 4}}\n").unwrap();
    json.assert_warned(&["f:2: the key \"late\" is left out", "\"lon\""]);
}

#[test]
fn numbers_that_are_inferred_as_strings_are_warned_of() {
    let file = "id,qty\n1,5\n2,\"1,500\"\n3,20\n";
    let csv = WarningTable::inferred_from(CSV, file);
    csv.read(file).unwrap();
    csv.assert_warned(&["qty is inferred as STRING", "\"1,500\""]);
    let json = WarningTable::inferred_from(JSON, r#"{"qty": null}"#);
    json.read(r#"{"qty": 5}"#).unwrap();
    json.assert_warned(&["\"qty\" is inferred as STRING"]);
}

#[test]
fn an_inferred_type_does_not_alter_a_value_beyond_the_sample() {
    for (sampled, unsampled) in [
        ("90210", "02134"),
        ("90210", "7E5"),
        ("90210", "+4722334455"),
        ("1.5", "02134"),
        ("123456789012345678901", "1.5"),
        ("2024-01-01", "2024-01-02 10:00"),
        ("2024-01-01 10:00", "2024-01-02 10:00:00.123456789"),
        ("10:00:00", "10:00:00.123456789"),
    ] {
        let table = WarningTable::inferred_from(CSV, &format!("value_of_it\n{sampled}\n"));
        table.assert_fails(
            format!("value_of_it\n{sampled}\n{unsampled}\n"),
            &[unsampled, "f:3", "declare the table's columns"],
        );
    }
    WarningTable::inferred_from(JSON, r#"{"zip": 90210}"#).assert_fails(r#"{"zip": "02134"}"#, &["02134"]);
}

#[test]
fn a_partition_column_is_not_reported_as_left_out() {
    for (format, sample, file) in
        [(CSV, "id\n1\n", "id,day\n1,5\n"), (JSON, r#"{"id": 1}"#, r#"{"id": 1, "day": 5}"#)]
    {
        let table = WarningTable::inferred_from(format, sample);
        table.warnings.add_partition_column("day");
        assert_eq!(table.read(file).unwrap(), ["1"]);
        assert_eq!(table.warnings.take(), Vec::<String>::new());
    }
}
