//! Tests of the schemas that are derived from tables, and of those that other writers use.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, TimeUnit};
use serde_json::{Value, json};

use super::{MessageTable, derived_schema, framed};
use crate::format::avro::AVRO_CONFLUENT;
use crate::format::avro::binary::{encode_default, write_long};
use crate::format::avro::schema::mapping::RecordMeaning;
use crate::format::avro::schema::parser::parse_schema;
use crate::format::display_strings;
use crate::format::not_null::NotNullFields;
use crate::format::test_support::nullable_schema;
use crate::options::Options;

#[test]
fn a_derived_schema_has_flinks_names_and_keeps_not_null() {
    let point = Struct(vec![Field::new("x", Int16, true)].into());
    let columns = [
        ("id", Int64),
        ("at", Timestamp(TimeUnit::Millisecond, None)),
        ("path", DataType::new_list(point, true)),
    ];
    let mut options = Options::default();
    let paths = [vec!["id".into()], vec!["path".into(), "element".into()]];
    NotNullFields(paths.into()).store_in(&mut options);
    let schema = derived_schema(&nullable_schema(&columns), RecordMeaning::Row, &options);
    let point = json!({"type": "record", "name": "record_path", "fields": [
        {"name": "x", "type": ["null", "int"], "default": null},
    ]});
    let expected = json!({"type": "record", "name": "record", "namespace": "org.apache.flink.avro.generated", "fields": [
        {"name": "id", "type": "long"},
        {"name": "at", "type": ["null", {"type": "long", "logicalType": "timestamp-millis"}], "default": null},
        {"name": "path", "type": ["null", {"type": "array", "items": point}], "default": null},
    ]});
    assert_eq!(serde_json::from_str::<Value>(&schema).unwrap(), expected);
}

/// Reads one record whose field `v` has the type `written` as a column of the type `declared`. Returns the value, or
/// the cause of the bad record.
fn read_encoded(written: &Value, encoded: &[u8], declared: DataType) -> String {
    let schema =
        json!({"type": "record", "name": "r", "fields": [{"name": "v", "type": written}]}).to_string();
    let table = MessageTable::new(AVRO_CONFLUENT, nullable_schema(&[("v", declared)]), &[&schema]);
    let mut decoded = table.decode(&[framed(1, encoded)]).unwrap();
    match decoded.bad_records.pop() {
        Some(record) => record.cause,
        None => display_strings(decoded.chunk.batch.column(0)).unwrap().remove(0).unwrap_or("null".into()),
    }
}

#[test]
fn a_writers_type_is_read_as_the_declared_type_or_refused() {
    let logical = |stored: &str, name: &str| json!({"type": stored, "logicalType": name});
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 1});
    let suit = json!({"type": "enum", "name": "suit", "symbols": ["HEARTS", "SPADES"]});
    let debezium_micros = json!({"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"});
    let millis = Timestamp(TimeUnit::Millisecond, None);
    let time = Time32(TimeUnit::Millisecond);
    for (written, value, declared, expected) in [
        (json!("int"), json!(-7), Float64, "-7.0"),
        (json!("long"), json!(300), Int16, "300"),
        (json!("long"), json!(300), Int8, "column v: the value does not fit TINYINT"),
        (json!("double"), json!(1.5), Int64, "schema 1: column v: cannot read DOUBLE as BIGINT"),
        (json!("null"), json!(null), Int32, "null"),
        (json!(["string", "null"]), json!(null), Utf8View, "null"),
        (json!(["null", "int", "long"]), json!(1_i64 << 40), Int64, "1099511627776"),
        (json!(["null", "int", "long"]), json!(null), Int64, "null"),
        (
            json!(["int", "string"]),
            json!(1),
            Int32,
            "schema 1: column v: in a union: cannot read STRING as INT",
        ),
        (json!([suit, "string"]), json!("SPADES"), Utf8View, "SPADES"),
        (json!({"type": "fixed", "name": "f", "size": 2}), json!("ab"), Utf8View, "ab"),
        (logical("string", "uuid"), json!("not checked"), Utf8View, "not checked"),
        (decimal.clone(), json!("\u{ff}"), Decimal128(5, 2), "-0.10"),
        (
            decimal.clone(),
            json!("\u{7f}\u{7f}"),
            Decimal128(3, 1),
            "column v: the value does not fit DECIMAL(3, 1)",
        ),
        (decimal, json!("\u{1}"), Int32, "schema 1: column v: cannot read DECIMAL(3, 1) as INT"),
        (json!("int"), json!(1), Date32, "1970-01-02"),
        (logical("int", "date"), json!(1), Int64, "1"),
        (logical("int", "time-millis"), json!(-1), time, "column v: the value does not fit TIME(3)"),
        (json!("long"), json!(1_001), millis.clone(), "1970-01-01 00:00:01.001"),
        (logical("long", "timestamp-micros"), json!(-1), millis.clone(), "1969-12-31 23:59:59.999"),
        (logical("long", "timestamp-micros"), json!(5), Int64, "5"),
        (debezium_micros, json!(1_001_000), millis.clone(), "1970-01-01 00:00:01.001"),
        (json!("string"), json!("2024-01-02T03:04:05.678"), millis, "2024-01-02 03:04:05.678"),
    ] {
        let encoded = encode_default(&value, &parse_schema(&written.to_string()).unwrap()).unwrap();
        assert_eq!(read_encoded(&written, &encoded, declared), expected, "{written}");
    }
}

#[test]
fn a_count_or_length_cannot_exhaust_memory() {
    let mut huge = Vec::new();
    write_long(i64::MAX, &mut huge);
    let array = |items: &str| json!({"type": "array", "items": items});
    let list = DataType::new_list(Int32, true);
    assert_eq!(read_encoded(&json!("string"), &huge, Utf8View), "field v: the record is cut short");
    assert_eq!(read_encoded(&array("int"), &huge, list.clone()), "field v: the record is cut short");

    let schema =
        json!({"type": "record", "name": "r", "fields": [{"name": "unread", "type": array("null")}]});
    let table = MessageTable::new(AVRO_CONFLUENT, nullable_schema(&[("v", list)]), &[&schema.to_string()]);
    let decoded = table.decode(&[framed(1, &huge)]).unwrap();
    assert_eq!(decoded.bad_records[0].cause, "field unread: an array has too many empty items");
}

#[test]
fn an_array_may_state_the_size_of_its_blocks() {
    let array = json!({"type": "array", "items": "int"});
    let list = DataType::new_list(Int32, true);
    assert_eq!(read_encoded(&array, &[3, 4, 2, 4, 2, 6, 0], list.clone()), "[1,2,3]");
    assert!(read_encoded(&array, &[3, 6, 2, 4, 0], list).contains("its stated size"));
}

#[test]
fn a_recursive_or_exploding_schema_is_refused() {
    let node =
        json!({"type": "record", "name": "a.Node", "fields": [{"name": "next", "type": ["null", "Node"]}]});
    assert_eq!(
        parse_schema(&node.to_string()).unwrap_err().message(),
        "the recursive Avro record Node is not supported"
    );

    let mut doubled = json!({"type": "record", "name": "r0", "fields": []});
    for level in 1..30 {
        let fields =
            json!([{"name": "a", "type": doubled}, {"name": "b", "type": format!("r{}", level - 1)}]);
        doubled = json!({"type": "record", "name": format!("r{level}"), "fields": fields});
    }
    assert!(parse_schema(&doubled.to_string()).unwrap_err().message().contains("100000 types"));
}
