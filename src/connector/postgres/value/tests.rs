//! Holds the binary and the text form of values together. `tests/interop` compares both with a real server.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array};
use arrow::datatypes::{DataType, TimeUnit};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{ColumnDecoder, ValueEncoding, ValueKind, parse_binary, parse_text, value_writer};
use crate::time::TimeZone;

#[test]
fn a_decimal_rounds_alike_from_its_binary_and_its_text_form() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..20_000 {
        let bound = 10_i128.pow(random.random_range(0..=38));
        let value = random.random_range(1 - bound..bound);
        let scale = random.random_range(0..=38);
        let decimals = Decimal128Array::from(vec![value]).with_precision_and_scale(38, scale).unwrap();
        let text = decimals.value_as_string(0);
        let column: ArrayRef = Arc::new(decimals);
        let mut binary = Vec::new();
        value_writer(&column).unwrap().write(0, &mut binary).unwrap();

        assert_eq!(parse_binary::decimal(&binary[4..], scale).unwrap().value, value);
        let other_scale = random.random_range(0..=38);
        let from_binary = parse_binary::decimal(&binary[4..], other_scale);
        assert_eq!(from_binary, parse_text::decimal(text.as_bytes(), other_scale), "{text} at {other_scale}");
    }
}

#[test]
fn random_bytes_give_a_value_or_an_error() {
    let targets = [
        (ValueKind::Numeric, DataType::Decimal128(38, 10)),
        (ValueKind::Int64, DataType::Int16),
        (ValueKind::Float64, DataType::Float32),
        (ValueKind::Date, DataType::Date32),
        (ValueKind::Time, DataType::Time64(TimeUnit::Nanosecond)),
        (ValueKind::TimestampTz, DataType::Timestamp(TimeUnit::Nanosecond, None)),
        (ValueKind::Bytes, DataType::BinaryView),
        (ValueKind::Array(Box::new(ValueKind::Text)), DataType::new_list(DataType::Utf8View, true)),
    ];
    let alphabet = b"0123456789--::. {}\",\\x\0\xff\x7f";
    let mut random = StdRng::seed_from_u64(2);
    for (kind, target) in targets {
        for encoding in [ValueEncoding::Binary, ValueEncoding::Text] {
            let decoder = ColumnDecoder {
                name: "c".into(),
                kind: kind.clone(),
                target: target.clone(),
                encoding,
                zone: TimeZone::UTC,
                refuses_rounding: false,
            };
            for _ in 0..2000 {
                let length = random.random_range(0..16);
                let bytes: Vec<u8> =
                    (0..length).map(|_| alphabet[random.random_range(0..alphabet.len())]).collect();
                match decoder.decode(&[None, Some(&bytes)], |row| format!("row {row}")) {
                    Ok(column) => assert_eq!((column.len(), column.data_type()), (2, &target)),
                    Err(error) => assert_eq!(error.place(), Some("row 1, column c")),
                }
            }
        }
    }
}
