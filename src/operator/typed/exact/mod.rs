//! JSON for Rust values that gives back exactly what went in.
//!
//! A value is ordinary JSON if that loses nothing. Otherwise, as with a NaN, an infinity or `Some(None)`, it is the
//! object `{"$sakia.exact": TEXT}`, whose text is the value's [`Tree`] as CBOR in Base64. Both forms are in checkpoints,
//! and the text of a key decides its key group, so neither may change.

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
use self::tree::Tree;

const TAG: &str = "$sakia.exact";
/// How the text of an exact form starts.
const OPENING: &str = "{\"$sakia.exact\":";
/// A level of a value takes up to four levels of CBOR, and `serde_json` reads 128 levels.
const MOST_CBOR_LEVELS: usize = 512;

/// The JSON text of an element or a state.
pub fn value_text(value: &impl Serialize) -> Result<String> {
    let tree = Tree::of(value)?;
    // JSON would give bytes back as a list of numbers, which not every type of bytes takes.
    if tree.contains(&|node| matches!(node, Tree::Bytes(_))) {
        return Ok(exact_form(&tree)?.to_string());
    }
    text(value, &tree)
}

/// The JSON text of a key.
pub fn key_text(key: &impl Serialize) -> Result<String> {
    text(key, &Tree::of(key)?)
}

fn text(value: &impl Serialize, tree: &Tree) -> Result<String> {
    // JSON refuses some values, such as a map whose keys are tuples.
    if tree.survives_json()
        && let Ok(text) = serde_json::to_string(value)
    {
        return Ok(text);
    }
    Ok(exact_form(tree)?.to_string())
}

/// The text of a value's exact form, if it holds an option that Arrow cannot tell from `None`.
pub fn text_if_options_nest(value: &impl Serialize) -> Result<Option<String>> {
    let tree = Tree::of(value)?;
    if tree.contains(&Tree::is_some_null) { Ok(Some(exact_form(&tree)?.to_string())) } else { Ok(None) }
}

pub fn from_text<T: DeserializeOwned>(text: &str) -> Result<T> {
    if text.starts_with(OPENING) {
        from_json(serde_json::from_str(text)?)
    } else {
        serde_json::from_str(text)
    }
}

pub fn to_json(value: &impl Serialize) -> Result<Value> {
    let tree = Tree::of(value)?;
    if tree.survives_json()
        && let Ok(json) = serde_json::to_value(value)
    {
        return Ok(json);
    }
    exact_form(&tree)
}

pub fn from_json<T: DeserializeOwned>(json: Value) -> Result<T> {
    T::deserialize(tree_of_json(json)?)
}

/// The fields of a value at these paths, such as `a.b`. A field that it lacks is null.
pub fn fields_to_json(value: &impl Serialize, paths: &[String]) -> Result<Vec<Value>> {
    let tree = Tree::of(value)?;
    if tree.survives_json()
        && let Ok(whole) = serde_json::to_value(value)
    {
        let field = |path: &String| path.split('.').try_fold(&whole, |json, name| json.get(name)).cloned();
        return Ok(paths.iter().map(|path| field(path).unwrap_or_default()).collect());
    }
    let field = |path: &String| match path.split('.').try_fold(&tree, Tree::field) {
        Some(field) => field.to_json().map_or_else(|| exact_form(field), Ok),
        None => Ok(Value::Null),
    };
    paths.iter().map(field).collect()
}

/// Fills a value by position from some of the results of [`fields_to_json`].
pub fn from_json_fields<T: DeserializeOwned>(fields: Vec<Value>) -> Result<T> {
    if fields.iter().all(|field| field.get(TAG).is_none()) {
        return serde_json::from_value(Value::Array(fields));
    }
    let tree =
        |fields: Vec<Value>| fields.into_iter().map(tree_of_json).collect::<Result<_>>().map(Tree::List);
    // A type with fewer options than the field has no place for `Some(None)`, and takes it as `None`.
    T::deserialize(tree(fields.clone())?).or_else(|_| T::deserialize(tree(fields)?.with_flat_nulls()))
}

/// Whether a result of [`fields_to_json`] is a null, also one inside options.
pub fn is_null_field(field: &Value) -> bool {
    let is_exact = field.get(TAG).is_some();
    field.is_null() || is_exact && tree_of_json(field.clone()).is_ok_and(|tree| tree.is_some_null())
}

/// A field as the key of a join, or `None` if it matches nothing, as a null or a NaN does.
/// A number is the same key whatever its type.
pub fn join_key(field: &Value) -> Result<Option<Value>> {
    let float = match field {
        Value::Null => return Ok(None),
        Value::Number(number) if number.is_f64() => number.as_f64(),
        _ if field.get(TAG).is_some() => match tree_of_json(field.clone())?.inside_options() {
            Tree::Null => return Ok(None),
            Tree::F32(bits) => Some(f32::from_bits(*bits).into()),
            Tree::F64(bits) => Some(f64::from_bits(*bits)),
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

fn exact_form(tree: &Tree) -> Result<Value> {
    let mut bytes = Vec::new();
    ciborium::into_writer(tree, &mut bytes).map_err(Error::custom)?;
    Ok(json!({ TAG: BASE64_STANDARD.encode(bytes) }))
}

fn tree_of_json(json: Value) -> Result<Tree> {
    let Some(text) = json.get(TAG).and_then(Value::as_str) else { return Ok(Tree::Json(json)) };
    let bytes = BASE64_STANDARD.decode(text).map_err(Error::custom)?;
    ciborium::de::from_reader_with_recursion_limit(&bytes[..], MOST_CBOR_LEVELS).map_err(Error::custom)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The text of a key decides its key group.
    #[test]
    fn a_key_that_json_holds_keeps_its_json_text() {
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
    fn a_value_that_looks_like_the_exact_form_comes_back() {
        let value = json!({ TAG: "text" });
        assert_eq!(from_text::<Value>(&value_text(&value).unwrap()).unwrap(), value);
    }

    #[test]
    fn only_types_with_nested_options_are_found_to_have_them() {
        assert!(may_nest_options::<Vec<std::result::Result<u8, (bool, Option<Option<u8>>)>>>());
        assert!(may_nest_options::<Option<()>>());
        assert!(!may_nest_options::<Option<BTreeMap<String, std::result::Result<(), Option<f32>>>>>());
    }
}
