//! A value in serde's data model, as a tree that keeps everything that JSON would lose.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The only key of the JSON object that holds an encoded [`ValueTree`]. Checkpoints store it.
pub const EXACT_FORM_KEY: &str = "$sakia.exact";

/// Any serializable value. Structs and enums are represented as they are in JSON.
///
/// Checkpoints store the names of the variants, so they must not change.
#[derive(Debug, Serialize, Deserialize)]
pub enum ValueTree {
    /// `None`, or a unit.
    Null,
    Some(Box<ValueTree>),
    Bool(bool),
    Unsigned(u128),
    Negative(i128),
    /// The bits of an `f32`.
    F32(u32),
    /// The bits of an `f64`.
    F64(u64),
    Text(Cow<'static, str>),
    Bytes(Vec<u8>),
    List(Vec<ValueTree>),
    Map(Vec<(ValueTree, ValueTree)>),
    /// A value that is being read from ordinary JSON.
    #[serde(skip)]
    Json(Value),
}

impl ValueTree {
    /// Whether this value, or any value nested in it, satisfies `predicate`.
    pub fn contains(&self, predicate: &impl Fn(&Self) -> bool) -> bool {
        if predicate(self) {
            return true;
        }
        match self {
            Self::Some(inner) => inner.contains(predicate),
            Self::List(items) => items.iter().any(|item| item.contains(predicate)),
            Self::Map(entries) => {
                entries.iter().any(|(key, value)| key.contains(predicate) || value.contains(predicate))
            }
            _ => false,
        }
    }

    /// The value without the `Some`s around it.
    pub fn inside_options(&self) -> &Self {
        if let Self::Some(inner) = self { inner.inside_options() } else { self }
    }

    /// Whether this is a null inside options, such as `Some(None)` or `Some(())`. JSON and Arrow write those as `None`.
    pub fn is_some_null(&self) -> bool {
        matches!(self, Self::Some(inner) if matches!(inner.inside_options(), Self::Null))
    }

    /// The same value, with each null inside options, such as `Some(None)`, replaced by a plain null.
    pub fn with_flat_nulls(self) -> Self {
        match self {
            _ if self.is_some_null() => Self::Null,
            Self::Some(inner) => Self::Some(Box::new(inner.with_flat_nulls())),
            Self::List(items) => Self::List(items.into_iter().map(Self::with_flat_nulls).collect()),
            Self::Map(entries) => {
                Self::Map(entries.into_iter().map(|(key, value)| (key, value.with_flat_nulls())).collect())
            }
            other => other,
        }
    }

    /// False if `serde_json` would write this value without an error, but read back a different one.
    pub fn survives_json(&self) -> bool {
        !self.contains(&|node| match node {
            Self::F32(bits) => !f32::from_bits(*bits).is_finite(),
            Self::F64(bits) => !f64::from_bits(*bits).is_finite(),
            Self::Map(entries) => {
                entries.iter().any(|(key, _)| matches!(key, Self::Text(name) if name == EXACT_FORM_KEY))
            }
            other => other.is_some_null(),
        })
    }

    /// The field of a struct, or the entry of a map, whose name in JSON is `name`.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Map(entries) = self.inside_options() else { return None };
        entries.iter().find(|(key, _)| key.to_object_key().as_deref() == Some(name)).map(|(_, value)| value)
    }

    /// Converts this value to ordinary JSON, or returns `None` if that would lose something.
    pub fn to_json(&self) -> Option<Value> {
        if self.survives_json() { self.to_lossy_json() } else { None }
    }

    /// Converts this value as `serde_json` would. Returns `None` for wide integers and for unsupported map keys.
    fn to_lossy_json(&self) -> Option<Value> {
        Some(match self {
            Self::Null => Value::Null,
            Self::Some(inner) => inner.to_lossy_json()?,
            Self::Bool(flag) => Value::from(*flag),
            Self::Unsigned(number) => Value::from(u64::try_from(*number).ok()?),
            Self::Negative(number) => Value::from(i64::try_from(*number).ok()?),
            Self::F32(bits) => Value::from(f32::from_bits(*bits)),
            Self::F64(bits) => Value::from(f64::from_bits(*bits)),
            Self::Text(text) => Value::from(text.as_ref()),
            Self::Bytes(bytes) => Value::from(bytes.clone()),
            Self::List(items) => Value::Array(items.iter().map(Self::to_lossy_json).collect::<Option<_>>()?),
            Self::Map(entries) => {
                let mut object = Map::new();
                for (key, value) in entries {
                    object.insert(key.to_object_key()?.into_owned(), value.to_lossy_json()?);
                }
                Value::Object(object)
            }
            Self::Json(json) => json.clone(),
        })
    }

    /// This value as the key of a JSON object, if it can be one.
    fn to_object_key(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(Cow::Borrowed(text.as_ref())),
            Self::Bool(flag) => Some(flag.to_string().into()),
            Self::Unsigned(number) => Some(number.to_string().into()),
            Self::Negative(number) => Some(number.to_string().into()),
            _ => None,
        }
    }
}
