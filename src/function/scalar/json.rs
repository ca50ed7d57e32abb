//! The functions that read and write JSON text. Their clauses arrive as literal arguments.

use std::collections::BTreeMap;
use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType;
use base64::Engine;
use serde_json::value::RawValue;

use super::collection::span;
use super::json_path::JsonPath;
use crate::function::builtin::Param::{Any, Text};
use crate::function::builtin::{BOOLEAN, Definition, Returns, STRING, Site, define};
use crate::function::call::{Arg, Call, written};
use crate::function::cast::{Conversion, OnFailure};
use crate::function::types::is_bytes;
use crate::{Error, Result};

/// Sorting keys recurses, and reads a value once more for each level around it.
const MAX_SORTED_DEPTH: usize = 128;

pub static ALL: &[Definition] = &[
    define(
        "json_value",
        &[Text, Text, Text, Any, Text, Any],
        Returns::By(|site| with_path(site, &site.types[3])),
        value,
    ),
    define(
        "json_query",
        &[Text, Text, Text, Text, Text],
        Returns::By(|site| with_path(site, &DataType::Utf8View)),
        query,
    ),
    define(
        "json_exists",
        &[Text, Text, Text],
        Returns::By(|site| with_path(site, &DataType::Boolean)),
        exists,
    ),
    define("is_json", &[Text, Text], BOOLEAN, is_json),
    define("json_string", &[Any], STRING, |call| to_json(&call.args[0], call)),
    define("json_quote", &[Text], STRING, quote),
    define("json_unquote", &[Text], STRING, unquote),
    define("json_array", &[Text, Text, Any], STRING, |call| construct(call, false)).optional(1).repeating(),
    define("json_object", &[Text, Text, Any], STRING, |call| construct(call, true)).optional(1).repeating(),
];

fn with_path(site: &Site, returns: &DataType) -> Result<DataType> {
    let path = site.text(1).ok_or_else(|| site.refuse("takes its path as a literal"))?;
    JsonPath::new(path).map_err(|error| error.near(site.name)).and(Ok(returns.clone()))
}

#[derive(Clone, Copy, PartialEq)]
enum Miss {
    Empty,
    Error,
}

/// What the path names, if `fits` accepts it. JSON's null counts as missing.
fn lookup<'d>(path: &JsonPath, document: &'d str, fits: impl Fn(&str) -> bool) -> Result<&'d str, Miss> {
    match path.find(document) {
        Ok(Some(found)) if found != "null" && fits(found) => Ok(found),
        _ if path.lax => Err(Miss::Empty),
        _ => Err(Miss::Error),
    }
}

fn failure(call: &Call, row: usize) -> Error {
    let document: String = call.text(0).get(row).unwrap_or_default().chars().take(200).collect();
    call.fail(format!("'{}' gives no such value in {document}", call.text(1).get(row).unwrap_or_default()))
}

fn is_container(json: &str) -> bool {
    json.starts_with(['{', '['])
}

fn push_unquoted(json: &str, out: &mut String) -> Option<()> {
    match json.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')) {
        Some(inner) if inner.contains('\\') => out.push_str(&serde_json::from_str::<String>(json).ok()?),
        plain => out.push_str(plain.unwrap_or(json)),
    }
    Some(())
}

fn value(call: &Call) -> Result<ArrayRef> {
    let (documents, path) = (call.text(0), JsonPath::new(call.keyword(1)?)?);
    let mut empty = vec![false; call.rows];
    let texts = call.written(|row, out| {
        let found = lookup(&path, documents.get(row)?, |found| !is_container(found));
        empty[row] = found == Err(Miss::Empty);
        push_unquoted(found.ok()?, out)
    })?;
    let mut values = Conversion { on_failure: OnFailure::Null, ..Conversion::strict(call.zone) }
        .apply(&texts, call.returns)?;
    let wrong: Vec<_> = (0..call.rows)
        .map(|row| values.is_null(row) && !empty[row] && documents.get(row).is_some())
        .collect();
    for (clause, rows) in [(2, empty), (4, wrong)] {
        match (call.keyword(clause)?, rows.iter().position(|&missed| missed)) {
            ("ERROR", Some(row)) => return Err(failure(call, row)),
            ("DEFAULT", Some(_)) => {
                values = zip(&BooleanArray::from(rows), &call.column(clause + 1)?, &values)?
            }
            _ => {}
        }
    }
    Ok(values)
}

fn query(call: &Call) -> Result<ArrayRef> {
    let (documents, path) = (call.text(0), JsonPath::new(call.keyword(1)?)?);
    let (wrapper, on_empty, on_error) = (call.keyword(2)?, call.keyword(3)?, call.keyword(4)?);
    call.try_written(|row, out| {
        match lookup(&path, documents.get(row)?, |found| wrapper != "WITHOUT" || is_container(found)) {
            Ok(found) => {
                let wrapped =
                    wrapper == "UNCONDITIONAL" || (wrapper == "CONDITIONAL" && !found.starts_with('['));
                out.push_str(if wrapped { "[" } else { "" });
                push_sorted(found, 0, out)?;
                out.push_str(if wrapped { "]" } else { "" });
            }
            Err(miss) => match if miss == Miss::Empty { on_empty } else { on_error } {
                "ARRAY" => out.push_str("[]"),
                "OBJECT" => out.push_str("{}"),
                "ERROR" => return Some(Err(failure(call, row))),
                _ => return None,
            },
        }
        Some(Ok(()))
    })
}

/// Appends a JSON value that lies `depth` deep, without spaces and with the keys of its objects sorted.
/// The last of equal keys wins.
fn push_sorted(json: &str, depth: usize, out: &mut String) -> Option<()> {
    match json.as_bytes().first()? {
        _ if depth > MAX_SORTED_DEPTH => out.extend(compact(json)),
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            out.push('{');
            for (position, (key, value)) in members.iter().enumerate() {
                out.push_str(if position > 0 { "," } else { "" });
                push_quoted(key, out)?;
                out.push(':');
                push_sorted(value.get(), depth + 1, out)?;
            }
            out.push('}');
        }
        b'[' => {
            let elements: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            out.push('[');
            for (position, element) in elements.iter().enumerate() {
                out.push_str(if position > 0 { "," } else { "" });
                push_sorted(element.get(), depth + 1, out)?;
            }
            out.push(']');
        }
        b'"' if let Ok(text) = serde_json::from_str::<String>(json) => push_quoted(&text, out)?,
        _ => out.push_str(json),
    }
    Some(())
}

/// Without the spaces between tokens.
fn compact(json: &str) -> impl Iterator<Item = char> {
    let (mut quoted, mut escaped) = (false, false);
    json.chars().filter(move |&next| {
        quoted ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        quoted || !next.is_ascii_whitespace()
    })
}

fn exists(call: &Call) -> Result<ArrayRef> {
    let (documents, path, on_error) = (call.text(0), JsonPath::new(call.keyword(1)?)?, call.keyword(2)?);
    let mut outcome = Ok(());
    let flags = call.flags(|row| match (path.find(documents.get(row)?), on_error) {
        (Ok(Some(found)), _) if found != "null" => Some(true),
        _ if path.lax => Some(false),
        (_, "TRUE" | "FALSE") => Some(on_error == "TRUE"),
        _ => {
            if on_error == "ERROR" && outcome.is_ok() {
                outcome = Err(failure(call, row));
            }
            None
        }
    });
    outcome.and(flags)
}

fn is_json(call: &Call) -> Result<ArrayRef> {
    let (documents, kind) = (call.text(0), call.keyword(1)?);
    call.flags(|row| {
        let json = documents.get(row).and_then(|document| serde_json::from_str::<&RawValue>(document).ok());
        Some(json.is_some_and(|json| match kind {
            "SCALAR" => !is_container(json.get()),
            "ARRAY" => json.get().starts_with('['),
            "OBJECT" => json.get().starts_with('{'),
            _ => true,
        }))
    })
}

/// `JSON_QUOTE` also escapes the slash, and all that is not ASCII.
fn quote(call: &Call) -> Result<ArrayRef> {
    let texts = call.text(0);
    let mut quoted = String::new();
    call.written(|row, out| {
        quoted.clear();
        push_quoted(texts.get(row)?, &mut quoted)?;
        for unit in quoted.encode_utf16() {
            match u8::try_from(unit) {
                Ok(b'/') => out.push_str("\\/"),
                Ok(byte) if byte.is_ascii() => out.push(byte.into()),
                _ => write!(out, "\\u{unit:04x}").ok()?,
            }
        }
        Some(())
    })
}

/// Text that is not a JSON string stays as it is.
fn unquote(call: &Call) -> Result<ArrayRef> {
    let texts = call.text(0);
    call.written(|row, out| {
        let text = texts.get(row)?;
        let valid = serde_json::from_str::<&RawValue>(text).is_ok();
        valid.then(|| push_unquoted(text, out)).flatten().or_else(|| out.write_str(text).ok())
    })
}

fn push_quoted(text: &str, out: &mut String) -> Option<()> {
    if text.bytes().any(|byte| matches!(byte, ..0x20 | b'"' | b'\\')) {
        out.push_str(&serde_json::to_string(text).ok()?);
    } else {
        out.extend(["\"", text, "\""]);
    }
    Some(())
}

/// An object, whose keys are sorted, or an array, which has no keys. The values are JSON already.
fn push_container(
    members: &mut Vec<(Option<&str>, Option<&str>)>,
    object: bool,
    out: &mut String,
) -> Option<()> {
    if object {
        members.reverse();
        members.sort_by_key(|member| member.0);
        members.dedup_by_key(|member| member.0);
    }
    out.push(if object { '{' } else { '[' });
    for (position, (key, value)) in members.drain(..).enumerate() {
        out.push_str(if position > 0 { "," } else { "" });
        if object {
            push_quoted(key.unwrap_or("null"), out)?;
            out.push(':');
        }
        out.push_str(value.unwrap_or("null"));
    }
    out.write_char(if object { '}' } else { ']' }).ok()
}

/// Appends `mantissa` × 10^`exponent` as Java's `BigDecimal` spells it: without the exponent, unless that
/// would take zeros after the digits or more than five after the point.
fn push_scientific(mantissa: &str, exponent: i32, out: &mut String) -> Option<()> {
    let (whole, fraction) = mantissa.split_once('.')?;
    let places = fraction.len() as i32 - exponent;
    if places < 0 || exponent < -6 {
        return write!(out, "{mantissa}E{exponent:+}").ok();
    }
    if exponent < 0 {
        let sign = if whole.starts_with('-') { "-" } else { "" };
        let zeros = "0".repeat(exponent.unsigned_abs() as usize - 1);
        return write!(out, "{sign}0.{zeros}{}{fraction}", whole.trim_start_matches('-')).ok();
    }
    let (before_point, after_point) = fraction.split_at(exponent as usize);
    let point = if after_point.is_empty() { "" } else { "." };
    write!(out, "{whole}{before_point}{point}{after_point}").ok()
}

fn to_json(column: &ArrayRef, call: &Call) -> Result<ArrayRef> {
    let (rows, convert) = (column.len(), |column, to| Conversion::strict(call.zone).apply(column, &to));
    match column.data_type() {
        DataType::List(_) | DataType::Map(..) => {
            let map = column.as_map_opt();
            let keys = map.map(|map| convert(map.keys(), DataType::Utf8View)).transpose()?;
            let values =
                to_json(map.map_or_else(|| column.as_list::<i32>().values(), |map| map.values()), call)?;
            let (keys, values) = (
                keys.as_ref().map(|keys| Arg::new(keys.as_string_view())),
                Arg::new(values.as_string_view()),
            );
            let mut members = Vec::new();
            written(rows, |row, out| {
                members.extend(
                    span(column, row)?.map(|at| (keys.and_then(|keys| keys.get(at)), values.get(at))),
                );
                push_container(&mut members, map.is_some(), out)
            })
        }
        DataType::Struct(fields) => {
            let values = column
                .as_struct()
                .columns()
                .iter()
                .map(|member| to_json(member, call))
                .collect::<Result<Vec<_>>>()?;
            let mut members = Vec::new();
            written(rows, |row, out| {
                column.is_valid(row).then_some(())?;
                let pairs = fields.iter().zip(&values);
                members.extend(pairs.map(|(field, value)| {
                    (Some(field.name().as_str()), Arg::new(value.as_string_view()).get(row))
                }));
                push_container(&mut members, true, out)
            })
        }
        other if is_bytes(other) => {
            let bytes = convert(column, DataType::BinaryView)?;
            let bytes = Arg::new(bytes.as_binary_view());
            written(rows, |row, out| {
                push_quoted(&base64::prelude::BASE64_STANDARD.encode(bytes.get(row)?), out)
            })
        }
        other => {
            let texts = match other {
                DataType::Timestamp(unit, Some(_)) => {
                    let utc = arrow::compute::cast(column, &DataType::Timestamp(*unit, None))?;
                    Conversion::strict(call.zone).apply(&utc, &DataType::Utf8View)?
                }
                DataType::Float32 => return to_json(&convert(column, DataType::Float64)?, call),
                _ => convert(column, DataType::Utf8View)?,
            };
            let texts = Arg::new(texts.as_string_view());
            written(rows, |row, out| match (other, texts.get(row)?) {
                (DataType::Boolean, text) => {
                    out.write_str(if text == "TRUE" { "true" } else { "false" }).ok()
                }
                (DataType::Timestamp(_, zone), text) => {
                    let (date, time) = text.trim_end_matches('0').trim_end_matches('.').split_once(' ')?;
                    write!(out, "\"{date}T{time}{}\"", if zone.is_some() { "Z" } else { "" }).ok()
                }
                (DataType::Float64, text) if let Some((mantissa, exponent)) = text.split_once('E') => {
                    push_scientific(mantissa, exponent.parse().ok()?, out)
                }
                (_, text) if other.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()) => {
                    out.write_str(text).ok()
                }
                (_, text) => push_quoted(text, out),
            })
        }
    }
}

/// The first argument says what to do with nulls. The second has a `J` for each of the rest that is JSON already.
fn construct(call: &Call, object: bool) -> Result<ArrayRef> {
    let (keep_nulls, kinds, step) =
        (call.keyword(0)? == "NULL", call.keyword(1)?.as_bytes(), 1 + usize::from(object));
    let texts = call.args[2..].iter().enumerate().map(|(at, arg)| {
        match kinds.get(at) == Some(&b'J') || at % step < step - 1 {
            true => Conversion::strict(call.zone).apply(arg, &DataType::Utf8View),
            false => to_json(arg, call),
        }
    });
    let texts = texts.collect::<Result<Vec<_>>>()?;
    let (texts, mut members) =
        (texts.iter().map(|text| Arg::new(text.as_string_view())).collect::<Vec<_>>(), Vec::new());
    call.written(|row, out| {
        let pairs = texts.chunks_exact(step).map(|pair| (pair[0].get(row), pair[step - 1].get(row)));
        members.extend(pairs.filter(|(_, value)| keep_nulls || value.is_some()));
        push_container(&mut members, object, out)
    })
}
