//! Lossless JSON for Rust values.
//!
//! A value is written as ordinary JSON if that loses nothing. Otherwise, as with a NaN, an infinity or `Some(None)`, it
//! is written in the *exact form*: the object `{"$sakia.exact": TEXT}`, whose text is the value's [`ValueTree`] as CBOR in
//! Base64. Checkpoints store both forms, and the text of a key decides its key group, so neither form may change.

mod probe;
mod read;
mod tree;
mod write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Error, Result, Value, json};

pub use self::probe::may_nest_options;
use self::tree::{EXACT_FORM_KEY, ValueTree};
use self::write::to_tree;

/// The start of the JSON text of every exact form.
const EXACT_FORM_PREFIX: &str = "{\"$sakia.exact\":";
/// The deepest CBOR that is read. `serde_json` reads 128 levels of nesting, and each takes up to four levels of CBOR.
const MAX_CBOR_DEPTH: usize = 512;

/// The JSON text of an element or a state.
pub fn value_text(value: &impl Serialize) -> Result<String> {
    let tree = to_tree(value)?;
    // Ordinary JSON holds bytes as a list of numbers, which not every byte type can deserialize.
    if tree.contains(&|node| matches!(node, ValueTree::Bytes(_))) {
        return Ok(exact_form(&tree)?.to_string());
    }
    lossless_text(value, &tree)
}

/// The JSON text of a key.
pub fn key_text(key: &impl Serialize) -> Result<String> {
    lossless_text(key, &to_tree(key)?)
}

/// The text of `value`, whose tree is `tree`: ordinary JSON if that is lossless, and otherwise the exact form.
fn lossless_text(value: &impl Serialize, tree: &ValueTree) -> Result<String> {
    // `serde_json` rejects some values, such as a map whose keys are tuples.
    if tree.survives_json()
        && let Ok(text) = serde_json::to_string(value)
    {
        return Ok(text);
    }
    Ok(exact_form(tree)?.to_string())
}

/// The text of a value's exact form, if it holds an option that Arrow cannot tell from `None`.
pub fn text_if_options_nest(value: &impl Serialize) -> Result<Option<String>> {
    let tree = to_tree(value)?;
    if tree.contains(&ValueTree::is_some_null) { Ok(Some(exact_form(&tree)?.to_string())) } else { Ok(None) }
}

/// Reads what [`value_text`], [`key_text`] or [`text_if_options_nest`] wrote.
pub fn from_text<T: DeserializeOwned>(text: &str) -> Result<T> {
    if text.starts_with(EXACT_FORM_PREFIX) {
        from_json(serde_json::from_str(text)?)
    } else {
        serde_json::from_str(text)
    }
}

/// Converts `value` to ordinary JSON if that is lossless, and otherwise to the exact form.
pub fn to_json(value: &impl Serialize) -> Result<Value> {
    let tree = to_tree(value)?;
    if tree.survives_json()
        && let Ok(json) = serde_json::to_value(value)
    {
        return Ok(json);
    }
    exact_form(&tree)
}

/// Reads what [`to_json`] wrote.
pub fn from_json<T: DeserializeOwned>(json: Value) -> Result<T> {
    T::deserialize(json_to_tree(json)?)
}

/// Extracts the fields of `value` at these paths, such as `a.b`, as lossless JSON. A missing field is null.
pub fn fields_to_json(value: &impl Serialize, paths: &[String]) -> Result<Vec<Value>> {
    let tree = to_tree(value)?;
    if tree.survives_json()
        && let Ok(whole) = serde_json::to_value(value)
    {
        return Ok(paths.iter().map(|path| json_at_path(&whole, path)).collect());
    }
    paths.iter().map(|path| tree_at_path(&tree, path)).collect()
}

fn json_at_path(whole: &Value, path: &str) -> Value {
    let field = path.split('.').try_fold(whole, |json, name| json.get(name));
    field.cloned().unwrap_or(Value::Null)
}

fn tree_at_path(whole: &ValueTree, path: &str) -> Result<Value> {
    let Some(field) = path.split('.').try_fold(whole, ValueTree::field) else { return Ok(Value::Null) };
    match field.to_json() {
        Some(json) => Ok(json),
        None => exact_form(field),
    }
}

/// Builds a `T`, by position, from fields that [`fields_to_json`] extracted.
pub fn from_json_fields<T: DeserializeOwned>(fields: Vec<Value>) -> Result<T> {
    if fields.iter().all(|field| field.get(EXACT_FORM_KEY).is_none()) {
        return serde_json::from_value(Value::Array(fields));
    }
    let to_list =
        |fields: Vec<Value>| fields.into_iter().map(json_to_tree).collect::<Result<_>>().map(ValueTree::List);
    if let Ok(value) = T::deserialize(to_list(fields.clone())?) {
        return Ok(value);
    }
    // A type with fewer levels of `Option` than the field cannot hold `Some(None)`, so it gets `None`.
    T::deserialize(to_list(fields)?.with_flat_nulls())
}

/// Whether a field that [`fields_to_json`] extracted is null. A null inside options, such as `Some(None)`, counts.
pub fn is_null_field(field: &Value) -> bool {
    if field.get(EXACT_FORM_KEY).is_none() {
        return field.is_null();
    }
    json_to_tree(field.clone()).is_ok_and(|tree| tree.is_some_null())
}

/// Normalizes a field for use as a join key, so that equal numbers are equal keys whatever their types.
/// Returns `None` for a null or a NaN, which match nothing.
pub fn join_key(field: &Value) -> Result<Option<Value>> {
    let float = match field {
        Value::Null => return Ok(None),
        Value::Number(number) if number.is_f64() => number.as_f64(),
        _ if field.get(EXACT_FORM_KEY).is_some() => match json_to_tree(field.clone())?.inside_options() {
            ValueTree::Null => return Ok(None),
            ValueTree::F32(bits) => Some(f32::from_bits(*bits).into()),
            ValueTree::F64(bits) => Some(f64::from_bits(*bits)),
            other => return exact_form(other).map(Some),
        },
        _ => None,
    };
    match float {
        None => Ok(Some(field.clone())),
        Some(float) if float.is_nan() => Ok(None),
        Some(float) if float.fract() == 0.0 && float.abs() < i128::MAX as f64 => {
            to_json(&(float as i128)).map(Some)
        }
        Some(float) => to_json(&float).map(Some),
    }
}

/// Encodes a tree as `{"$sakia.exact": TEXT}`.
fn exact_form(tree: &ValueTree) -> Result<Value> {
    let mut bytes = Vec::new();
    ciborium::into_writer(tree, &mut bytes).map_err(Error::custom)?;
    Ok(json!({ EXACT_FORM_KEY: BASE64_STANDARD.encode(bytes) }))
}

/// Decodes an exact form, or wraps ordinary JSON.
fn json_to_tree(json: Value) -> Result<ValueTree> {
    let Some(text) = json.get(EXACT_FORM_KEY).and_then(Value::as_str) else {
        return Ok(ValueTree::Json(json));
    };
    let bytes = BASE64_STANDARD.decode(text).map_err(Error::custom)?;
    ciborium::de::from_reader_with_recursion_limit(&bytes[..], MAX_CBOR_DEPTH).map_err(Error::custom)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The text of a key decides its key group.
    #[test]
    fn a_key_that_fits_json_is_written_as_ordinary_json() {
        let key = (u128::MAX, Some('é'), None::<u8>, BTreeMap::from([(2, ())]));
        assert_eq!(
            key_text(&key).unwrap(),
            r#"[340282366920938463463374607431768211455,"é",null,{"2":null}]"#
        );
    }

    #[test]
    fn the_exact_form_does_not_change() {
        let text = r#"{"$sakia.exact":"oWRTb21loWNGNjQbf/AAAAAAAAA="}"#;
        assert_eq!(value_text(&Some(f64::INFINITY)).unwrap(), text);
        assert_eq!(from_text::<Option<f64>>(text).unwrap(), Some(f64::INFINITY));
    }

    #[test]
    fn a_value_that_looks_like_the_exact_form_round_trips() {
        let value = json!({ EXACT_FORM_KEY: "text" });
        assert_eq!(from_text::<Value>(&value_text(&value).unwrap()).unwrap(), value);
    }

    #[test]
    fn only_types_with_nested_options_are_found_to_have_them() {
        assert!(may_nest_options::<Vec<std::result::Result<u8, (bool, Option<Option<u8>>)>>>());
        assert!(may_nest_options::<Option<()>>());
        assert!(!may_nest_options::<Option<BTreeMap<String, std::result::Result<(), Option<f32>>>>>());
    }
}
