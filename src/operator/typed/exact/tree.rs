//! A value as serde sees it, with nothing left out.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::TAG;
use super::write::TreeWriter;

/// Structs and enums have the forms that they have in JSON. The names of the variants are in checkpoints.
#[derive(Debug, Serialize, Deserialize)]
pub enum Tree {
    /// `None`, or a unit.
    Null,
    Some(Box<Tree>),
    Bool(bool),
    Unsigned(u128),
    Negative(i128),
    /// A float's bits.
    F32(u32),
    F64(u64),
    Text(Cow<'static, str>),
    Bytes(Vec<u8>),
    List(Vec<Tree>),
    Map(Vec<(Tree, Tree)>),
    /// A value that is being read from ordinary JSON.
    #[serde(skip)]
    Json(Value),
}

impl Tree {
    pub fn of(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        value.serialize(TreeWriter)
    }

    /// Whether it or any value within it meets `test`.
    pub fn contains(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Some(inner) => inner.contains(test),
                Self::List(items) => items.iter().any(|item| item.contains(test)),
                Self::Map(entries) => {
                    entries.iter().any(|(key, value)| key.contains(test) || value.contains(test))
                }
                _ => false,
            }
    }

    pub fn inside_options(&self) -> &Self {
        if let Self::Some(inner) = self { inner.inside_options() } else { self }
    }

    /// Whether it is such as `Some(None)` or `Some(())`, which JSON and Arrow write as they write `None`.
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

    /// False if `serde_json` would write it without an error, and yet another value would be read back.
    pub fn survives_json(&self) -> bool {
        !self.contains(&|node| match node {
            Self::F32(bits) => !f32::from_bits(*bits).is_finite(),
            Self::F64(bits) => !f64::from_bits(*bits).is_finite(),
            Self::Map(entries) => {
                entries.iter().any(|(key, _)| matches!(key, Self::Text(name) if name == TAG))
            }
            other => other.is_some_null(),
        })
    }

    /// The field of a struct, or the entry of a map, that JSON would give this name.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Map(entries) = self.inside_options() else { return None };
        entries.iter().find(|(key, _)| key.to_name().as_deref() == Some(name)).map(|(_, value)| value)
    }

    /// `None` if ordinary JSON cannot hold it.
    pub fn to_json(&self) -> Option<Value> {
        self.survives_json().then(|| self.to_lossy_json())?
    }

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
                    object.insert(key.to_name()?.into_owned(), value.to_lossy_json()?);
                }
                Value::Object(object)
            }
            Self::Json(json) => json.clone(),
        })
    }

    /// As the key of a JSON object.
    fn to_name(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(Cow::Borrowed(text.as_ref())),
            Self::Bool(flag) => Some(flag.to_string().into()),
            Self::Unsigned(number) => Some(number.to_string().into()),
            Self::Negative(number) => Some(number.to_string().into()),
            _ => None,
        }
    }
}
