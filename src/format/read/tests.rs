//! Holds the text formats to known rows, and to the same rows however their input is cut.

use std::io::{Cursor, Read};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use rand::prelude::*;

use super::types::list_of;
use super::*;
use crate::Result;
use crate::chunk::Chunk;
use crate::function::types::sql_name;
use crate::options::Options;
use DataType::{Float64, Int32, Utf8View};

fn schema(columns: &[(&str, DataType)]) -> SchemaRef {
    let fields = columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn format(format: FormatKind, schema: SchemaRef, options: &[(&str, &str)]) -> Arc<FileDecoder> {
    let columns = (0..schema.fields().len()).collect();
    Arc::new(FileDecoder::new(format, schema, columns, &options.iter().copied().collect(), "UTC").unwrap())
}

fn input(bytes: &[u8]) -> InputStream {
    InputStream { reader: Box::new(Cursor::new(bytes.to_vec())), is_live: false }
}

/// A pipe that gives a few bytes at a time.
struct Trickle(Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.by_ref().take(self.1 as u64).read(buffer)
    }
}

fn show(chunk: &Chunk) -> Vec<String> {
    let options = FormatOptions::new().with_null("∅");
    let columns =
        chunk.batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap());
    let columns: Vec<_> = columns.collect();
    let row = |row: usize| {
        let change = chunk.row_kinds.iter().map(|changes| changes[row].symbol().to_owned());
        change.chain(columns.iter().map(|column| column.value(row).to_string())).collect::<Vec<_>>().join("|")
    };
    (0..chunk.len()).map(row).collect()
}

/// Each row after its place, and the places of the bad records.
fn read(format: &Arc<FileDecoder>, input: InputStream, most: usize) -> Result<(Vec<String>, Vec<String>)> {
    let (mut blocks, mut rows, mut bad) =
        (BlockReader::open(format, input, "f".into())?, Vec::new(), Vec::new());
    loop {
        let (mut block, mut parts) = (blocks.next_block()?, Vec::new());
        let last = block.is_last;
        while block.max_rows() > most {
            parts.push(block.split_to(most));
        }
        for part in parts.into_iter().chain([block]) {
            let (promised, decoded) = (part.max_rows(), part.decode()?);
            let shown: Vec<_> = decoded.chunks.iter().flat_map(show).collect();
            assert!(shown.len() <= promised);
            rows.extend(
                shown.iter().enumerate().map(|(at, row)| format!("{} {row}", decoded.positions.describe(at))),
            );
            bad.extend(decoded.bad_records.into_iter().map(|bad| bad.position));
        }
        if last {
            return Ok((rows, bad));
        }
    }
}

fn rows(format: &Arc<FileDecoder>, text: impl AsRef<[u8]>) -> Vec<String> {
    read(format, input(text.as_ref()), usize::MAX).unwrap().0
}

fn error(format: &Arc<FileDecoder>, text: impl AsRef<[u8]>) -> String {
    read(format, input(text.as_ref()), usize::MAX).unwrap_err().to_string()
}

fn inferred(format: FormatKind, text: &[u8]) -> Result<String> {
    let mut inference = SchemaInference::new(format, &Options::default(), "UTC")?;
    inference.add_file(input(text), "f")?;
    let fields = inference.finish(&"UTC".into(), &mut Options::default());
    let columns = fields.iter().map(|field| format!("{} {}", field.name(), sql_name(field.data_type())));
    Ok(columns.collect::<Vec<_>>().join(", "))
}

fn notes(options: &[(&str, &str)]) -> Arc<FileDecoder> {
    format(FormatKind::Csv, schema(&[("id", Int32), ("note", Utf8View)]), options)
}

#[test]
fn a_stray_quote_costs_only_its_own_line() {
    let lenient = notes(&[("csv.ignore-parse-errors", "true")]);
    let (rows, bad) = read(&lenient, input(b"1,\"open\n2,b\n3,\"c\nd\"\nx,e\n5,\"open\n6,f"), 9).unwrap();
    assert_eq!(rows, ["f:2 2|b", "f:3 3|c\nd", "f:5 ∅|e", "f:7 6|f"]);
    assert_eq!(bad, ["f:1", "f:5", "f:6"]);
}

#[test]
fn flinks_csv_options_hold() {
    let options = [
        ("csv.field-delimiter", "|"),
        ("csv.quote-character", "'"),
        ("csv.escape-character", "\\"),
        ("csv.allow-comments", "true"),
        ("csv.null-literal", "-"),
    ];
    let text = "# it's a note\n1|'a|\\'b'\n-|-\n3|'-'\n4|x\\|y\n";
    assert_eq!(rows(&notes(&options), text), ["f:2 1|a|'b", "f:3 ∅|∅", "f:4 3|-", "f:5 4|x|y"]);
    let arrays = format(FormatKind::Csv, schema(&[("id", Int32), ("all", list_of(Int32))]), &[]);
    assert_eq!(
        rows(&arrays, "1,2;3\n4,\"[5,null]\"\n6,\"\"\n"),
        ["f:1 1|[2, 3]", "f:2 4|[5, ∅]", "f:3 6|[]"]
    );
}

#[test]
fn a_header_that_lacks_a_column_is_not_read_as_a_row() {
    let three = format(FormatKind::Csv, schema(&[("a", Utf8View), ("b", Utf8View), ("c", Utf8View)]), &[]);
    assert!(error(&three, "a,b,see\n1,2,3\n").starts_with("the header has no column c"));
}

#[test]
fn a_line_of_delimiters_is_a_row_wherever_it_stands() {
    assert_eq!(rows(&notes(&[]), "id,note\n,\n1,\n,\r\n,\r\n"), ["f:2 ∅|", "f:3 1|", "f:4 ∅|", "f:5 ∅|"]);
    assert_eq!(rows(&notes(&[]), "1,a\n,\n,\n").len(), 3);
}

#[test]
fn only_an_option_makes_an_empty_string_field_null() {
    let text = "1,\n2,\"\"\n";
    assert_eq!(rows(&notes(&[]), text), ["f:1 1|", "f:2 2|"]);
    assert_eq!(rows(&notes(&[("csv.empty-string-as-null", "true")]), text), ["f:1 1|∅", "f:2 2|"]);
}

#[test]
fn a_space_after_every_delimiter_is_no_data() {
    assert_eq!(
        rows(&notes(&[]), "id, note\n1, a\n2,\" b\"\n3, \"c,d\"\n"),
        ["f:2 1|a", "f:3 2| b", "f:4 3|c,d"]
    );
    assert_eq!(rows(&notes(&[]), "1, a\n2,b\n"), ["f:1 1| a", "f:2 2|b"]);
    assert_eq!(rows(&notes(&[]), "1, a\n2, b\n"), ["f:1 1| a", "f:2 2| b"]);
}

#[test]
fn inference_finds_the_header_and_the_narrowest_types() {
    let csv = "Sales\n\nid;id;;when;price;ok\n1;007;x;25.12.2024;1,5;true\n2;8;y;2024-12-26 10:00;NA;FALSE\n";
    let columns = "id BIGINT, id_2 STRING, column3 STRING, when TIMESTAMP(6), price DOUBLE, ok BOOLEAN";
    assert_eq!(inferred(FormatKind::Csv, csv.as_bytes()).unwrap(), columns);
    assert_eq!(inferred(FormatKind::Csv, b"Oslo,3\nLima,4\n").unwrap(), "column1 STRING, column2 BIGINT");
    let json = br#"[{"a": 1, "b": "12", "c": [1], "d": {"e": 1}}, {"a": "2.5", "c": [], "d": 3, "t": "2024-01-01T00:00Z"}]"#;
    let columns = "a DOUBLE, b STRING, c ARRAY<BIGINT>, d STRING, t TIMESTAMP_LTZ(6)";
    assert_eq!(inferred(FormatKind::Json, json).unwrap(), columns);
}

#[test]
fn json_fills_nested_columns_and_keeps_other_values_as_text() {
    let pair = vec![Field::new("key", Utf8View, false), Field::new("value", Int32, true)];
    let map = DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false);
    let json = format(FormatKind::Json, schema(&[("m", map), ("s", Utf8View)]), &[]);
    let text = r#"{"m": {"a": 1, "b": null}, "s": {"x": [1, " "]}}
        {"s": 1, "s": "\u00e9\ud83d\ude00\n"}"#;
    assert_eq!(rows(&json, text), ["f:1 {a: 1, b: ∅}|{\"x\":[1,\" \"]}", "f:2 ∅|é😀\n"]);
    assert_eq!(rows(&json, "{\n \"s\": \"}\"\n}\n{\n \"s\": 2\n}"), ["f:1 ∅|}", "f:4 ∅|2"]);
    assert!(error(&json, "[{\"s\": 1},\n").contains("before its array is closed"));
    assert!(error(&json, format!("{{\"x\":{}", "[".repeat(100_000))).contains("limit of 128"));
}

#[test]
fn one_json_date_settles_its_column() {
    let json = format(FormatKind::Json, schema(&[("d", DataType::Date32)]), &[]);
    assert_eq!(
        rows(&json, "{\"d\":\"3/4/2024\"}\n{\"d\":\"3\\/14\\/2024\"}"),
        ["f:1 2024-03-04", "f:2 2024-03-14"]
    );
    assert!(error(&json, r#"{"d":"3/4/2024"}"#).contains("TO_TIMESTAMP"));
}

#[test]
fn an_endless_record_is_refused_at_the_limit() {
    let endless =
        InputStream { reader: Box::new(Cursor::new(b"a\n").chain(std::io::repeat(b'x'))), is_live: false };
    let raw = format(FormatKind::Raw, schema(&[("line", Utf8View)]), &[]);
    let error = read(&raw, endless, usize::MAX).unwrap_err();
    assert_eq!((error.message(), error.place()), ("a record is longer than the limit of 64 MB", Some("f:2")));
}

#[test]
fn messages_keep_their_indices() {
    let decode = |format: FormatKind, columns: &[(&str, DataType)], messages: &[&[u8]]| {
        let options = Options::from_iter([(format!("{}.ignore-parse-errors", format.name()), "true")]);
        let decoder = MessageDecoder::new(format, schema(columns), &options, "UTC").unwrap();
        let decoded = decoder.decode(messages, &|index| format!("#{index}")).unwrap();
        let bad: Vec<_> = decoded.bad_records.into_iter().map(|bad| bad.position).collect();
        format!("{:?} {:?} {bad:?}", show(&decoded.chunk), decoded.message_indices)
    };
    let events: [&[u8]; 5] = [
        br#"{"after": {"id": 1}, "op": "c"}"#,
        b"",
        br#"{"schema": {}, "payload": {"before": {"id": 1}, "after": {"id": 2}, "op": "u"}}"#,
        br#"{"before": null, "op": "d"}"#,
        br#"{"before": {"id": 2}, "op": "d"}"#,
    ];
    let id = [("id", Int32)];
    assert_eq!(
        decode(FormatKind::DebeziumJson, &id, &events),
        r##"["+I|1", "-U|1", "+U|2", "-D|2"] [0, 2, 2, 4] ["#3"]"##
    );
    assert_eq!(
        decode(FormatKind::Json, &id, &[b"{", br#"[{"id": 1}, {}]"#]),
        r##"["1", "∅"] [1, 1] ["#0"]"##
    );
    assert_eq!(decode(FormatKind::Csv, &id, &[b"1,2", b"3\n"]), r##"["3"] [1] ["#0"]"##);
    assert_eq!(decode(FormatKind::Raw, &id, &[&[255, 255, 255, 254]]), r#"["-2"] [0] []"#);
}

#[test]
fn written_csv_reads_back_through_any_pipe() {
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..100 {
        let (mut text, mut expected) = ("id,note\r\n".to_owned(), Vec::new());
        for id in 0..rng.random_range(1..12) {
            let pieces = ["a", "é", ",", "\"", "\n", "\r\n", " ", "1,\"x\""];
            let note: String =
                (0..rng.random_range(0..5)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            expected.push(format!("f:{} {id}|{note}", text.matches('\n').count() + 1));
            text += &format!(
                "{id},\"{}\"{}",
                note.replace('"', "\"\""),
                ["\n", "\r\n\n"].choose(&mut rng).unwrap()
            );
        }
        let pipe = InputStream {
            reader: Box::new(Trickle(Cursor::new(text.into()), rng.random_range(1..30))),
            is_live: true,
        };
        assert_eq!(read(&notes(&[]), pipe, rng.random_range(1..5)).unwrap().0, expected);
    }
}

#[test]
fn any_bytes_give_the_same_outcome_at_any_budget() {
    let pieces: Vec<&[u8]> = [
        ",",
        ";",
        "\t",
        "\"",
        "\"",
        "\n",
        "\n",
        "\r\n",
        " ",
        "\\",
        "#",
        "1",
        "-",
        ".5",
        "e9",
        "a",
        "b",
        "é",
        "{",
        "}",
        "[",
        "]",
        ":",
        "null",
        "\\u",
        "d83d",
        "{\"a\":",
        "\"b\":[",
        "2024-01-01",
        " 10:00",
        "+01",
        "3/4/2024",
        "sep=",
        "{\"op\":\"u\",\"before\":{},\"after\":{}}\n",
    ]
    .map(str::as_bytes)
    .into_iter()
    .chain([&b"\xff"[..], b"\0", b"\x1f\x8b"])
    .collect();
    let types = [
        Int32,
        Float64,
        Utf8View,
        DataType::Decimal128(5, 2),
        DataType::Timestamp(TimeUnit::Nanosecond, None),
        list_of(Int32),
    ];
    let switches =
        [("csv.escape-character", "\\"), ("csv.allow-comments", "true"), ("csv.trim-spaces", "true")];
    let mut rng = StdRng::seed_from_u64(2);
    for _ in 0..2000 {
        let text: Vec<u8> =
            (0..rng.random_range(0..40)).flat_map(|_| pieces.choose(&mut rng).unwrap().to_vec()).collect();
        let kind = *[FormatKind::Csv, FormatKind::Csv, FormatKind::Json, FormatKind::DebeziumJson]
            .choose(&mut rng)
            .unwrap();
        let skipping = format!("{}.ignore-parse-errors", kind.name());
        let mut options: Vec<_> = switches.into_iter().filter(|_| rng.random_ratio(1, 4)).collect();
        options.push((&skipping, "true"));
        let format = format(
            kind,
            schema(&["a", "b"].map(|name| (name, types.choose(&mut rng).unwrap().clone()))),
            &options,
        );
        let outcome = |most| read(&format, input(&text), most).map_err(|error| error.to_string());
        assert_eq!(outcome(rng.random_range(2..5)), outcome(usize::MAX), "{}", text.escape_ascii());
        let _ = inferred(kind, &text);
    }
}
