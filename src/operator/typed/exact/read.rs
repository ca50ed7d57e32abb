//! Deserializes a value from a [`ValueTree`].

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::{Error, Result};

use super::tree::ValueTree;

impl IntoDeserializer<'_, Error> for ValueTree {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// As in JSON, a value can be read into a type with more or fewer levels of `Option` than it was written with.
/// Only `Some(None)` needs all its levels: see [`ValueTree::with_flat_nulls`].
impl<'de> Deserializer<'de> for ValueTree {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Null => visitor.visit_unit(),
            Self::Some(inner) if matches!(inner.inside_options(), Self::Null) => visitor.visit_some(*inner),
            Self::Some(inner) => inner.deserialize_any(visitor),
            Self::Bool(flag) => visitor.visit_bool(flag),
            // Many visitors do not accept 128-bit integers.
            Self::Unsigned(number) => match u64::try_from(number) {
                Ok(narrow) => visitor.visit_u64(narrow),
                Err(_) => visitor.visit_u128(number),
            },
            Self::Negative(number) => match i64::try_from(number) {
                Ok(narrow) => visitor.visit_i64(narrow),
                Err(_) => visitor.visit_i128(number),
            },
            Self::F32(bits) => visitor.visit_f32(f32::from_bits(bits)),
            Self::F64(bits) => visitor.visit_f64(f64::from_bits(bits)),
            Self::Text(text) => visitor.visit_string(text.into_owned()),
            Self::Bytes(bytes) => visitor.visit_byte_buf(bytes),
            Self::List(items) => SeqDeserializer::new(items.into_iter()).deserialize_any(visitor),
            Self::Map(entries) => MapDeserializer::new(entries.into_iter()).deserialize_any(visitor),
            Self::Json(json) => json.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Null => visitor.visit_none(),
            Self::Some(inner) => visitor.visit_some(*inner),
            Self::Json(json) => json.deserialize_option(visitor),
            other => visitor.visit_some(other),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            // A type may write bytes and read them as a list.
            Self::Bytes(bytes) => SeqDeserializer::new(bytes.into_iter()).deserialize_any(visitor),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        match self {
            Self::Json(json) => json.deserialize_newtype_struct(name, visitor),
            other => visitor.visit_newtype_struct(other),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self {
            Self::Some(inner) => inner.deserialize_enum(name, variants, visitor),
            Self::Text(variant) => visitor.visit_enum(variant.into_owned().into_deserializer()),
            Self::Map(entries) => {
                visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new(entries.into_iter())))
            }
            Self::Json(json) => json.deserialize_enum(name, variants, visitor),
            other => other.deserialize_any(visitor),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct tuple tuple_struct map struct identifier ignored_any
    }
}
