//! The functions that read JSON text. The SQL front end passes their clauses, such as `ON ERROR`, as string literals.

use std::borrow::Cow;
use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::DataType;
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::json_path::JsonPath;
use super::json_write::push_json_string;
use crate::function::call::{KernelCall, excerpt};
use crate::function::cast::Caster;
use crate::function::definition::{BOOLEAN, CallSite, Returns, STRING, ScalarDefinition, define};
use crate::function::param::Param::{Any, Str};
use crate::{Error, Result};

/// `JSON_QUERY` sorts keys only this deep. Sorting recurses, and parses a value once more for each level around it.
const MAX_SORTED_DEPTH: usize = 128;

const STRING_ARRAY: Returns = Returns::Computed(|_| Ok(DataType::new_list(DataType::Utf8View, true)));

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define(
        "json_value",
        &[Str, Str, Str, Any, Str, Any],
        Returns::Computed(|site| check_path(site, &site.types[3])),
        json_value,
    ),
    define(
        "json_query",
        &[Str, Str, Str, Str, Str],
        Returns::Computed(|site| check_path(site, &DataType::Utf8View)),
        json_query,
    ),
    define(
        "json_exists",
        &[Str, Str, Str],
        Returns::Computed(|site| check_path(site, &DataType::Boolean)),
        json_exists,
    ),
    define("is_json", &[Str, Str], BOOLEAN, is_json).internal("IS JSON"),
    define("json", &[Str], STRING, json),
    define("json_elements", &[Str], STRING_ARRAY, json_elements).internal("JSON_QUERY"),
    define("json_unquote", &[Str], STRING, json_unquote),
];

/// Returns `return_type`, unless the second argument is a literal that is no valid path.
fn check_path(site: &CallSite, return_type: &DataType) -> Result<DataType> {
    if let Some(path) = site.string_literal(1) {
        JsonPath::new(path).map_err(|error| error.near(site.name))?;
    }
    Ok(return_type.clone())
}

/// The parsed paths of a call's second argument.
struct PathArg<'a> {
    by_source: IndexMap<&'a str, JsonPath>,
    /// For each row, the index of its path in `by_source`, or `None` if it is null. A constant has only row 0.
    indices: Vec<Option<usize>>,
}

impl<'a> PathArg<'a> {
    fn new(call: &'a KernelCall) -> Result<Self> {
        let mut by_source = IndexMap::new();
        let mut indices = Vec::new();
        for source in call.args[1].as_string_view() {
            if let Some(source) = source
                && !by_source.contains_key(source)
            {
                by_source.insert(source, JsonPath::new(source).map_err(|error| call.error(error.message()))?);
            }
            indices.push(source.and_then(|source| by_source.get_index_of(source)));
        }
        Ok(Self { by_source, indices })
    }

    fn get(&self, row: usize) -> Option<&JsonPath> {
        let row = if self.indices.len() == 1 { 0 } else { row };
        Some(&self.by_source[self.indices[row]?])
    }
}

/// Which clause applies to a document in which the path finds no suitable value.
#[derive(Clone, Copy, PartialEq)]
enum MissingValue {
    OnEmpty,
    OnError,
}

/// The JSON text of the value that `path` names, if `is_suitable` accepts it. JSON's null counts as missing.
fn find_value<'d>(
    path: &JsonPath,
    document: &'d str,
    is_suitable: impl Fn(&str) -> bool,
) -> Result<Cow<'d, str>, MissingValue> {
    match path.find(document) {
        Some(value) if value != "null" && is_suitable(&value) => Ok(value),
        _ if path.is_lax => Err(MissingValue::OnEmpty),
        _ => Err(MissingValue::OnError),
    }
}

/// The error that `ERROR ON EMPTY` or `ERROR ON ERROR` raises for `row`.
fn missing_value_error(call: &KernelCall, row: usize) -> Error {
    let document = excerpt(call.string_arg(0).get(row).unwrap_or_default());
    let path = call.string_arg(1).get(row).unwrap_or_default();
    call.error(format!("'{path}' gives no such value in {document}"))
}

fn is_object_or_array(json: &str) -> bool {
    json.starts_with(['{', '['])
}

/// Appends the content of a JSON string, or any other JSON value as it is.
fn push_unquoted(json: &str, out: &mut String) -> Option<()> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if content.contains('\\') => out.push_str(&serde_json::from_str::<String>(json).ok()?),
        Some(content) => out.push_str(content),
        None => out.push_str(json),
    }
    Some(())
}

/// `JSON_VALUE(document, path, on_empty, empty_default, on_error, error_default)`. The defaults have the return type.
fn json_value(call: &KernelCall) -> Result<ArrayRef> {
    const ON_EMPTY: usize = 2;
    const ON_ERROR: usize = 4;
    let documents = call.string_arg(0);
    let paths = PathArg::new(call)?;
    let mut is_empty = vec![false; call.rows];
    let strings = call.build_strings(|row, out| {
        let value = find_value(paths.get(row)?, documents.get(row)?, |value| !is_object_or_array(value));
        is_empty[row] = value == Err(MissingValue::OnEmpty);
        push_unquoted(&value.ok()?, out)
    })?;
    let values = Caster::lenient(call.zone).cast(&strings, call.return_type)?;
    let has_arguments = |row| documents.get(row).is_some() && paths.get(row).is_some();
    let is_error =
        (0..call.rows).map(|row| values.is_null(row) && !is_empty[row] && has_arguments(row)).collect();
    let values = apply_clause(call, ON_EMPTY, is_empty, values)?;
    apply_clause(call, ON_ERROR, is_error, values)
}

/// Applies to the `affected` rows of `values` the clause whose keyword is the argument at `position`. Its default
/// value is the next argument.
fn apply_clause(
    call: &KernelCall,
    position: usize,
    affected: Vec<bool>,
    values: ArrayRef,
) -> Result<ArrayRef> {
    let first_affected = affected.iter().position(|&is_affected| is_affected);
    match (call.constant_string(position)?, first_affected) {
        ("ERROR", Some(row)) => Err(missing_value_error(call, row)),
        ("DEFAULT", Some(_)) => Ok(zip(&BooleanArray::from(affected), &call.column(position + 1)?, &values)?),
        _ => Ok(values),
    }
}

/// `JSON_QUERY(document, path, wrapper, on_empty, on_error)`.
fn json_query(call: &KernelCall) -> Result<ArrayRef> {
    let documents = call.string_arg(0);
    let paths = PathArg::new(call)?;
    let wrapper = call.constant_string(2)?;
    let on_empty = call.constant_string(3)?;
    let on_error = call.constant_string(4)?;
    call.try_build_strings(|row, out| {
        match find_value(paths.get(row)?, documents.get(row)?, |value| {
            wrapper != "WITHOUT" || is_object_or_array(value)
        }) {
            Ok(value)
                if wrapper == "UNCONDITIONAL" || (wrapper == "CONDITIONAL" && !value.starts_with('[')) =>
            {
                out.push('[');
                push_with_sorted_keys(&value, 0, out)?;
                out.push(']');
            }
            Ok(value) => push_with_sorted_keys(&value, 0, out)?,
            Err(missing) => {
                let clause = if missing == MissingValue::OnEmpty { on_empty } else { on_error };
                match clause {
                    "ARRAY" => out.push_str("[]"),
                    "OBJECT" => out.push_str("{}"),
                    "ERROR" => return Some(Err(missing_value_error(call, row))),
                    _ => return None,
                }
            }
        }
        Some(Ok(()))
    })
}

/// The elements of a JSON array as strings, for `JSON_QUERY(… RETURNING ARRAY<STRING>)`. Any other value yields null.
fn json_elements(call: &KernelCall) -> Result<ArrayRef> {
    let arrays = call.string_arg(0);
    let mut unquoted = String::new();
    call.build_string_lists(|row, strings| {
        for element in serde_json::from_str::<Vec<&RawValue>>(arrays.get(row)?).ok()? {
            unquoted.clear();
            let is_valid = element.get() != "null" && push_unquoted(element.get(), &mut unquoted).is_some();
            strings.append_option(is_valid.then_some(&unquoted));
        }
        Some(())
    })
}

/// `JSON(text)`, which `JSON_OBJECT` and `JSON_ARRAY` insert without quotes. Blank text yields null.
fn json(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    call.try_build_strings(|row, out| {
        let text = strings.get(row).filter(|text| !text.trim_ascii().is_empty())?;
        let value = serde_json::from_str::<&RawValue>(text).ok();
        let written = value.and_then(|value| push_with_sorted_keys(value.get(), 0, out));
        Some(written.ok_or_else(|| call.error(format!("{} is not JSON", excerpt(text)))))
    })
}

/// Appends a JSON value that lies `depth` deep, without spaces and with the keys of its objects sorted.
/// Of equal keys, the last wins.
fn push_with_sorted_keys(json: &str, depth: usize, out: &mut String) -> Option<()> {
    match json.as_bytes().first()? {
        _ if depth > MAX_SORTED_DEPTH => push_without_spaces(json, out),
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            out.push('{');
            for (position, (key, value)) in members.iter().enumerate() {
                if position > 0 {
                    out.push(',');
                }
                push_json_string(key, out)?;
                out.push(':');
                push_with_sorted_keys(value.get(), depth + 1, out)?;
            }
            out.push('}');
        }
        b'[' => {
            let elements: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            out.push('[');
            for (position, element) in elements.iter().enumerate() {
                if position > 0 {
                    out.push(',');
                }
                push_with_sorted_keys(element.get(), depth + 1, out)?;
            }
            out.push(']');
        }
        b'"' if let Ok(content) = serde_json::from_str::<String>(json) => push_json_string(&content, out)?,
        _ => out.push_str(json),
    }
    Some(())
}

/// Appends JSON text without the white space between its tokens.
fn push_without_spaces(json: &str, out: &mut String) {
    let mut is_in_string = false;
    let mut is_escaped = false;
    for character in json.chars() {
        if character == '"' && !is_escaped {
            is_in_string = !is_in_string;
        }
        is_escaped = character == '\\' && !is_escaped;
        if is_in_string || !character.is_ascii_whitespace() {
            out.push(character);
        }
    }
}

/// `JSON_EXISTS(document, path, on_error)`.
fn json_exists(call: &KernelCall) -> Result<ArrayRef> {
    let documents = call.string_arg(0);
    let paths = PathArg::new(call)?;
    let on_error = call.constant_string(2)?;
    let mut first_failed_row = None;
    let results = call.build_booleans(|row| {
        match (find_value(paths.get(row)?, documents.get(row)?, |_| true), on_error) {
            (Ok(_), _) | (Err(MissingValue::OnError), "TRUE") => Some(true),
            (Err(MissingValue::OnEmpty), _) | (_, "FALSE") => Some(false),
            _ => {
                first_failed_row.get_or_insert(row);
                None
            }
        }
    });
    match first_failed_row {
        Some(row) if on_error == "ERROR" => Err(missing_value_error(call, row)),
        _ => results,
    }
}

/// `document IS JSON kind`, which is false for null.
fn is_json(call: &KernelCall) -> Result<ArrayRef> {
    let documents = call.string_arg(0);
    let kind = call.constant_string(1)?;
    let is_of_kind = |document| {
        let Ok(json) = serde_json::from_str::<&RawValue>(document) else { return false };
        match kind {
            "SCALAR" => !is_object_or_array(json.get()),
            "ARRAY" => json.get().starts_with('['),
            "OBJECT" => json.get().starts_with('{'),
            _ => true,
        }
    };
    call.build_booleans(|row| Some(documents.get(row).is_some_and(is_of_kind)))
}

/// The content of a JSON string. Any other string stays as it is.
fn json_unquote(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    call.build_strings(|row, out| {
        let text = strings.get(row)?;
        let is_json = serde_json::from_str::<&RawValue>(text).is_ok();
        if !is_json || push_unquoted(text, out).is_none() {
            out.push_str(text);
        }
        Some(())
    })
}
