//! Holds the JSON tape and the framing of files to `serde_json`.

use rand::prelude::*;
use serde_json::{Value, json};

use super::Framing;
use super::tape::{Kind, Node, Tape};
use crate::format::seeded::{mutate, pick, rounds, text_of};

const PIECES: [&str; 14] = ["a", "é", "😀", "\"", "\\", "/", "\n", "\u{1}", " ", "{", "}{", "]", ",", ":"];
const ALPHABET: &[u8] = b"{}[]\",:\\ \nu0d8e.-+Etn";

fn object(rng: &mut StdRng, depth: usize) -> Value {
    let entries = (0..rng.random_range(0..4)).map(|_| (text_of(rng, &PIECES, 2), any_value(rng, depth)));
    Value::Object(entries.collect())
}

fn any_value(rng: &mut StdRng, depth: usize) -> Value {
    match rng.random_range(0..8) {
        0 if depth > 0 => object(rng, depth - 1),
        1 if depth > 0 => {
            Value::Array((0..rng.random_range(0..4)).map(|_| any_value(rng, depth - 1)).collect())
        }
        2 => pick(rng, &[Value::Null, json!(true), json!(false)]),
        3 => Value::from(rng.random::<i64>() >> rng.random_range(0..64_u32)),
        4 => Value::from(f64::from_bits(rng.random())),
        _ => Value::from(text_of(rng, &PIECES, 4)),
    }
}

/// A value on one line or on several, and sometimes with escapes that are not needed.
fn written(rng: &mut StdRng, value: &Value, is_spread: bool) -> String {
    let text = if is_spread { format!("{value:#}") } else { value.to_string() };
    if rng.random() {
        text.replace('é', "\\u00E9").replace('😀', "\\ud83d\\ude00").replace('/', "\\/")
    } else {
        text
    }
}

fn string_of(node: Node) -> String {
    String::from_utf8_lossy(node.text(&mut Vec::new())).into_owned()
}

/// `None` for a number that `serde_json` refuses, such as `NaN`.
fn value_of(node: Node) -> Option<Value> {
    Some(match node.kind() {
        Kind::Null => Value::Null,
        Kind::Boolean => Value::Bool(node.written() == b"true"),
        Kind::Number => Value::Number(serde_json::from_slice(node.written()).ok()?),
        Kind::String => Value::String(string_of(node)),
        Kind::Array => Value::Array(node.children().map(value_of).collect::<Option<_>>()?),
        Kind::Object => {
            let entries = node.entries().map(|(key, value)| Some((string_of(key), value_of(value)?)));
            Value::Object(entries.collect::<Option<_>>()?)
        }
    })
}

fn records(framing: Framing, text: &[u8]) -> Vec<Vec<u8>> {
    let mut records = Vec::new();
    let keep = |_: usize, record: &[u8]| -> crate::Result<()> {
        records.push(record.to_vec());
        Ok(())
    };
    framing.each(text, true, keep).unwrap();
    records
}

#[test]
fn the_tape_has_the_values_of_serde_json() {
    rounds(2000, |rng| {
        let value = object(rng, 3);
        let is_spread = rng.random();
        let mut text = written(rng, &value, is_spread).into_bytes();
        if rng.random_ratio(2, 3) {
            mutate(rng, &mut text, ALPHABET);
        }
        let mut tape = Tape::default();
        let parsed = tape.parse(&text);
        let value = parsed.as_ref().ok().and_then(|node| value_of(*node));
        let Ok(expected) = serde_json::from_slice::<Value>(&text) else { return };
        assert_eq!(value.as_ref(), Some(&expected), "{}", text.escape_ascii());
        let compact = serde_json::from_slice::<Value>(parsed.unwrap().compact(&mut Vec::new())).unwrap();
        assert_eq!(compact, expected, "{}", text.escape_ascii());
    });
}

#[test]
fn every_layout_of_a_file_gives_its_objects() {
    rounds(1000, |rng| {
        let objects: Vec<Value> = (0..rng.random_range(0..6)).map(|_| object(rng, 2)).collect();
        let is_spread = rng.random_ratio(1, 3);
        let texts: Vec<String> = objects.iter().map(|object| written(rng, object, is_spread)).collect();
        let text = match rng.random_range(0..3) {
            0 => format!("[{}]", texts.join(pick(rng, &[",", ",\n"]))),
            _ if is_spread => texts.join("\n"),
            _ => texts.iter().map(|text| text.clone() + pick(rng, &["\n", "\r\n\n", "", " "])).collect(),
        };
        let found = records(Framing::of(text.as_bytes()), text.as_bytes());
        let found: Vec<Option<Value>> =
            found.iter().map(|record| serde_json::from_slice(record).ok()).collect();
        assert_eq!(found, Vec::from_iter(objects.into_iter().map(Some)), "{text}");
    });
}

#[test]
fn any_text_has_the_same_records_wherever_it_is_cut() {
    rounds(1000, |rng| {
        let mut text = Vec::new();
        for _ in 0..rng.random_range(0..5) {
            let value = object(rng, 2);
            let is_spread = rng.random();
            text.extend(written(rng, &value, is_spread).bytes());
            text.extend(pick(rng, &["\n", ",", ""]).bytes());
        }
        mutate(rng, &mut text, ALPHABET);
        let framing = pick(rng, &[Framing::of(&text), Framing::Lines, Framing::Packed, Framing::Array]);
        let arrived = &text[..rng.random_range(0..=text.len())];
        let cut = framing.cut(arrived, false, pick(rng, &[1, 2, usize::MAX]));
        let mut in_blocks = records(framing, &text[..cut.bytes]);
        assert!(in_blocks.len() <= cut.records, "{framing:?} {}", text.escape_ascii());
        in_blocks.extend(records(framing, &text[cut.bytes..]));
        assert_eq!(in_blocks, records(framing, &text), "{framing:?} {}", text.escape_ascii());
    });
}
