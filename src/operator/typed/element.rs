//! The traits of the Rust values that a stream can carry, and the errors for values that serde rejects.

use std::any::type_name;
use std::fmt::Display;
use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

/// A type that a stream can carry and a step can keep as state: any owned type that serde can serialize and
/// deserialize.
///
/// Between steps, elements travel as Arrow columns. If the columns cannot be derived from the type alone, as with
/// `serde_json::Value`, they travel as strings. Either way, each value comes back exactly as it was.
pub trait Element: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Element for T {}

/// A type that a stream can be keyed by. Two keys must be equal if and only if they serialize to the same value.
pub trait Key: Element + Hash + Eq {}

impl<T: Element + Hash + Eq> Key for T {}

/// The error for a value of `T` that cannot be serialized.
pub fn serialize_error<T>(cause: impl Display) -> Error {
    Error::failed(format!("cannot serialize a {}: {cause}", type_name::<T>()))
}

/// The error for a value of `T` that cannot be deserialized.
pub fn deserialize_error<T>(cause: impl Display) -> Error {
    Error::failed(format!("cannot deserialize a {}: {cause}", type_name::<T>()))
}
