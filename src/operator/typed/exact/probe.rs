//! Detects whether a Rust type has an `Option` directly around another `Option` or a unit.
//!
//! The probe deserializes sample values of the type, in which every option is `Some` and every collection has one item,
//! until it has visited each variant of each enum.

use std::collections::HashMap;

use serde::de::value::{Error, StrDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error as _, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use serde::forward_to_deserialize_any;

/// The probe gives up after this many sample values.
const MAX_SAMPLES: usize = 10_000;

/// Whether `T` has nested options. Also returns true if the probe cannot tell. `T` must not be recursive.
pub fn may_nest_options<T: DeserializeOwned>() -> bool {
    let mut enums = HashMap::new();
    for _ in 0..MAX_SAMPLES {
        let probe = OptionProbe { enums: &mut enums, path: Vec::new(), is_in_option: false };
        if T::deserialize(probe).is_err() {
            return true;
        }
        if enums.values().all(|seen| seen.visits >= seen.variant_count) {
            return false;
        }
    }
    true
}

/// How far the probe has explored one enum. Each visit picks the next variant.
struct EnumVisits {
    variant_count: usize,
    visits: usize,
}

/// A deserializer that makes the sample value at one position in the type. It fails when it meets a nested option.
struct OptionProbe<'a> {
    /// The enums found so far, by their paths.
    enums: &'a mut HashMap<Vec<usize>, EnumVisits>,
    /// The indices of the fields and variants that lead to this position.
    path: Vec<usize>,
    /// Whether this position is directly inside an `Option`.
    is_in_option: bool,
}

impl OptionProbe<'_> {
    fn child(&mut self, index: usize) -> OptionProbe<'_> {
        let path = [&self.path[..], &[index]].concat();
        OptionProbe { enums: self.enums, path, is_in_option: false }
    }

    fn fail_if_in_option(&self) -> Result<(), Error> {
        if self.is_in_option { Err(Error::custom("options nest")) } else { Ok(()) }
    }
}

/// Implements deserializer methods that produce the type's default value.
macro_rules! make_default {
    ($($method:ident => $visit:ident),*) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(Default::default())
        })*
    };
}

impl<'de> Deserializer<'de> for OptionProbe<'_> {
    type Error = Error;

    make_default!(
        deserialize_bool => visit_bool, deserialize_f32 => visit_f32, deserialize_f64 => visit_f64,
        deserialize_char => visit_char, deserialize_str => visit_str, deserialize_string => visit_string,
        deserialize_bytes => visit_bytes, deserialize_byte_buf => visit_byte_buf, deserialize_any => visit_u8
    );

    forward_to_deserialize_any! { i8 i16 i32 i64 u8 u16 u32 u64 identifier ignored_any }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.fail_if_in_option()?;
        visitor.visit_some(Self { is_in_option: true, ..self })
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.fail_if_in_option()?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(1, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(ProbedChildren { parent: self, remaining: len })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(ProbedChildren { parent: self, remaining: 1 })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let seen = self
            .enums
            .entry(self.path.clone())
            .or_insert(EnumVisits { variant_count: variants.len(), visits: 0 });
        let index =
            seen.visits.checked_rem(variants.len()).ok_or_else(|| Error::custom("an enum is empty"))?;
        seen.visits += 1;
        visitor.visit_enum(ProbedVariant { name: variants[index], content: self.child(index) })
    }
}

/// Makes the items of a sequence, the fields of a struct, or the one entry of a map.
struct ProbedChildren<'a> {
    parent: OptionProbe<'a>,
    remaining: usize,
}

impl<'de> SeqAccess<'de> for ProbedChildren<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.remaining == 0 {
            return Ok(None);
        }
        self.remaining -= 1;
        seed.deserialize(self.parent.child(self.remaining)).map(Some)
    }
}

impl<'de> MapAccess<'de> for ProbedChildren<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.next_element_seed(seed)
    }

    /// The map's only key is child 0, so its value is child 1.
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.parent.child(1))
    }
}

/// The enum variant that the probe has picked for this sample.
struct ProbedVariant<'a> {
    name: &'static str,
    content: OptionProbe<'a>,
}

impl<'de, 'a> EnumAccess<'de> for ProbedVariant<'a> {
    type Error = Error;
    type Variant = OptionProbe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, OptionProbe<'a>), Error> {
        Ok((seed.deserialize(StrDeserializer::<Error>::new(self.name))?, self.content))
    }
}

impl<'de> VariantAccess<'de> for OptionProbe<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(fields.len(), visitor)
    }
}
