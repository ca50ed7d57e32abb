//! The functions that write JSON text. The SQL front end passes their clauses as string literals.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::Result;
use crate::function::call::{ArgReader, KernelCall, build_strings, excerpt};
use crate::function::cast::Caster;
use crate::function::definition::{STRING, ScalarDefinition, define};
use crate::function::offsets::element_range;
use crate::function::param::Param::{Any, List, Str};
use crate::function::types::is_bytes;

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("json_string", &[Any], STRING, |call| to_json(&call.args[0], &Caster::strict(call.zone))),
    define("json_quote", &[Str], STRING, json_quote),
    define("json_array", &[Str, Str, Any], STRING, json_array).optional(1).variadic(),
    define("json_object", &[Str, Str, Any], STRING, json_object).optional(1).variadic(),
    // The JSON aggregates are these functions over an `ARRAY_AGG`.
    define("json_array_of", &[Str, List], STRING, json_array_of).internal("JSON_ARRAYAGG"),
    define("json_object_of", &[Str, List], STRING, json_object_of).internal("JSON_OBJECTAGG"),
];

/// Appends `text` as a JSON string.
pub fn push_json_string(text: &str, out: &mut String) -> Option<()> {
    let needs_escapes = text.bytes().any(|byte| matches!(byte, ..0x20 | b'"' | b'\\'));
    if needs_escapes {
        out.push_str(&serde_json::to_string(text).ok()?);
    } else {
        out.extend(["\"", text, "\""]);
    }
    Some(())
}

/// Quotes a string. Beyond what JSON requires, it escapes the slash and all that is not ASCII.
fn json_quote(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    let mut quoted = String::new();
    call.build_strings(|row, out| {
        quoted.clear();
        push_json_string(strings.get(row)?, &mut quoted)?;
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

/// Appends an array of `elements`, which are JSON text already.
fn push_array<'a>(elements: impl Iterator<Item = Option<&'a str>>, out: &mut String) {
    out.push('[');
    for (position, element) in elements.enumerate() {
        if position > 0 {
            out.push(',');
        }
        out.push_str(element.unwrap_or("null"));
    }
    out.push(']');
}

/// One member of an object that is being written.
struct JsonMember<'a> {
    key: Option<&'a str>,
    /// JSON text.
    value: Option<&'a str>,
}

/// Appends an object of `members`, sorted by key, and leaves the list empty. Of equal keys, the last wins.
fn push_object(members: &mut Vec<JsonMember>, out: &mut String) -> Option<()> {
    // The sort is stable and `dedup_by_key` keeps the first, so reversing makes the last of equal keys win.
    members.reverse();
    members.sort_by_key(|member| member.key);
    members.dedup_by_key(|member| member.key);
    out.push('{');
    for (position, member) in members.drain(..).enumerate() {
        if position > 0 {
            out.push(',');
        }
        push_json_string(member.key.unwrap_or("null"), out)?;
        out.push(':');
        out.push_str(member.value.unwrap_or("null"));
    }
    out.push('}');
    Some(())
}

/// The JSON text of each value of `column`. A null stays null.
fn to_json(column: &ArrayRef, caster: &Caster) -> Result<ArrayRef> {
    match column.data_type() {
        DataType::List(_) => lists_to_json(column, caster),
        DataType::Map(..) => maps_to_json(column, caster),
        DataType::Struct(fields) => rows_to_json(column, fields, caster),
        DataType::Float32 => scalars_to_json(&caster.cast(column, &DataType::Float64)?, caster),
        other if is_bytes(other) => {
            let bytes = caster.cast(column, &DataType::BinaryView)?;
            let bytes = ArgReader::new(bytes.as_binary_view());
            build_strings(column.len(), |row, out| {
                push_json_string(&BASE64_STANDARD.encode(bytes.get(row)?), out)
            })
        }
        _ => scalars_to_json(column, caster),
    }
}

fn lists_to_json(lists: &ArrayRef, caster: &Caster) -> Result<ArrayRef> {
    let elements = to_json(lists.as_list::<i32>().values(), caster)?;
    let elements = ArgReader::new(elements.as_string_view());
    build_strings(lists.len(), |row, out| {
        push_array(element_range(lists, row)?.map(|index| elements.get(index)), out);
        Some(())
    })
}

fn maps_to_json(maps: &ArrayRef, caster: &Caster) -> Result<ArrayRef> {
    let keys = caster.cast_to_string(maps.as_map().keys())?;
    let keys = ArgReader::new(keys.as_string_view());
    let values = to_json(maps.as_map().values(), caster)?;
    let values = ArgReader::new(values.as_string_view());
    let mut members = Vec::new();
    build_strings(maps.len(), |row, out| {
        for index in element_range(maps, row)? {
            members.push(JsonMember { key: keys.get(index), value: values.get(index) });
        }
        push_object(&mut members, out)
    })
}

fn rows_to_json(rows: &ArrayRef, fields: &Fields, caster: &Caster) -> Result<ArrayRef> {
    let children = rows.as_struct().columns().iter().map(|child| to_json(child, caster));
    let children = children.collect::<Result<Vec<_>>>()?;
    let children: Vec<_> = children.iter().map(|child| ArgReader::new(child.as_string_view())).collect();
    let mut members = Vec::new();
    build_strings(rows.len(), |row, out| {
        if rows.is_null(row) {
            return None;
        }
        for (field, child) in fields.iter().zip(&children) {
            members.push(JsonMember { key: Some(field.name()), value: child.get(row) });
        }
        push_object(&mut members, out)
    })
}

/// Casts the values to strings, and respells those as JSON.
fn scalars_to_json(column: &ArrayRef, caster: &Caster) -> Result<ArrayRef> {
    let data_type = column.data_type();
    let strings = match data_type {
        // An instant is written in UTC, whatever the session's zone.
        DataType::Timestamp(unit, Some(_)) => {
            caster.cast_to_string(&cast(column, &DataType::Timestamp(*unit, None))?)?
        }
        _ => caster.cast_to_string(column)?,
    };
    let strings = ArgReader::new(strings.as_string_view());
    build_strings(column.len(), |row, out| {
        let text = strings.get(row)?;
        match data_type {
            DataType::Boolean => out.write_str(if text == "TRUE" { "true" } else { "false" }).ok(),
            DataType::Timestamp(_, zone) => {
                let (date, time) = text.trim_end_matches('0').trim_end_matches('.').split_once(' ')?;
                let suffix = if zone.is_some() { "Z" } else { "" };
                write!(out, "\"{date}T{time}{suffix}\"").ok()
            }
            DataType::Float64 if let Some((mantissa, exponent)) = text.split_once('E') => {
                push_like_big_decimal(mantissa, exponent.parse().ok()?, out)
            }
            // `NaN` and the infinities are no JSON numbers, and become strings.
            _ if data_type.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()) => {
                out.write_str(text).ok()
            }
            _ => push_json_string(text, out),
        }
    })
}

/// Appends `mantissa` × 10^`exponent` as Java's `BigDecimal` spells it: without the exponent, unless that
/// would take zeros after the digits or more than five after the point.
fn push_like_big_decimal(mantissa: &str, exponent: i32, out: &mut String) -> Option<()> {
    let (whole, fraction) = mantissa.split_once('.')?;
    let scale = fraction.len() as i32 - exponent;
    if scale < 0 || exponent < -6 {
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

/// The arguments of `JSON_ARRAY` or `JSON_OBJECT`, ready to be written.
///
/// The call's first argument is `NULL` or `ABSENT`, for `ON NULL`. The second has a letter for each of the rest,
/// which is `J` if that is JSON text already.
struct ConstructorArgs {
    keeps_nulls: bool,
    /// For each argument after the first two, a string column: keys as they are, and values as JSON text.
    columns: Vec<ArrayRef>,
}

impl ConstructorArgs {
    /// `is_key` takes a position among the arguments after the first two.
    fn new(call: &KernelCall, is_key: impl Fn(usize) -> bool) -> Result<Self> {
        let keeps_nulls = call.constant_string(0)? == "NULL";
        let kinds = call.constant_string(1)?.as_bytes();
        let caster = Caster::strict(call.zone);
        let mut columns = Vec::new();
        for (position, arg) in call.args[2..].iter().enumerate() {
            let is_verbatim = kinds.get(position) == Some(&b'J') || is_key(position);
            columns.push(if is_verbatim { caster.cast_to_string(arg)? } else { to_json(arg, &caster)? });
        }
        Ok(Self { keeps_nulls, columns })
    }
}

fn json_array(call: &KernelCall) -> Result<ArrayRef> {
    let args = ConstructorArgs::new(call, |_| false)?;
    let columns: Vec<_> = args.columns.iter().map(|column| ArgReader::new(column.as_string_view())).collect();
    call.build_strings(|row, out| {
        let elements = columns.iter().map(|column| column.get(row));
        push_array(elements.filter(|element| args.keeps_nulls || element.is_some()), out);
        Some(())
    })
}

/// After the first two arguments come keys and values in turn.
fn json_object(call: &KernelCall) -> Result<ArrayRef> {
    let args = ConstructorArgs::new(call, |position| position % 2 == 0)?;
    let columns: Vec<_> = args.columns.iter().map(|column| ArgReader::new(column.as_string_view())).collect();
    let (pairs, _) = columns.as_chunks::<2>();
    let mut members = Vec::new();
    call.build_strings(|row, out| {
        for [keys, values] in pairs {
            let value = values.get(row);
            if args.keeps_nulls || value.is_some() {
                members.push(JsonMember { key: keys.get(row), value });
            }
        }
        push_object(&mut members, out)
    })
}

/// `json_array_of(on_null, elements)`, whose elements are JSON text already. A null list has none.
fn json_array_of(call: &KernelCall) -> Result<ArrayRef> {
    let keeps_nulls = call.constant_string(0)? == "NULL";
    let lists = &call.args[1];
    let elements = Caster::strict(call.zone).cast_to_string(lists.as_list::<i32>().values())?;
    let elements = ArgReader::new(elements.as_string_view());
    call.build_strings(|row, out| {
        let elements = element_range(lists, row).unwrap_or_default().map(|index| elements.get(index));
        push_array(elements.filter(|element| keeps_nulls || element.is_some()), out);
        Some(())
    })
}

/// `json_object_of(on_null, members)`. Each member is a row of a key and JSON text, and a null list has none.
fn json_object_of(call: &KernelCall) -> Result<ArrayRef> {
    let keeps_nulls = call.constant_string(0)? == "NULL";
    let lists = &call.args[1];
    let Some([keys, values]) = lists.as_list::<i32>().values().as_struct_opt().map(|rows| rows.columns())
    else {
        return Err(call.error("each member needs a key and a value"));
    };
    let caster = Caster::strict(call.zone);
    let keys = caster.cast_to_string(keys)?;
    let keys = ArgReader::new(keys.as_string_view());
    let values = caster.cast_to_string(values)?;
    let values = ArgReader::new(values.as_string_view());
    let mut members = Vec::new();
    call.try_build_strings(|row, out| {
        for index in element_range(lists, row).unwrap_or_default() {
            let Some(key) = keys.get(index) else { return Some(Err(call.error("a key cannot be null"))) };
            let value = values.get(index);
            if keeps_nulls || value.is_some() {
                members.push(JsonMember { key: Some(key), value });
            }
        }
        members.sort_unstable_by_key(|member| member.key);
        if let Some(pair) = members.windows(2).find(|pair| pair[0].key == pair[1].key) {
            return Some(Err(call.error(format!("a group has the key '{}' twice", excerpt(pair[0].key?)))));
        }
        push_object(&mut members, out).map(Ok)
    })
}
