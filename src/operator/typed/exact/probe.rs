//! Finds out from a type alone whether it has an option directly around another option or a unit.
//!
//! It deserializes made-up values of the type, in which every option is `Some` and every collection has one item,
//! until each variant of each enum has been made.

use std::collections::HashMap;

use serde::de::value::{Error, StrDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error as _, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use serde::forward_to_deserialize_any;

const MOST_VALUES: usize = 10_000;

/// True also if it cannot tell. `T` must not be recursive.
pub fn may_nest_options<T: DeserializeOwned>() -> bool {
    let mut enums = HashMap::new();
    for _ in 0..MOST_VALUES {
        if T::deserialize(Probe { enums: &mut enums, path: Vec::new(), is_in_option: false }).is_err() {
            return true;
        }
        if enums.values().all(|seen| seen.visits >= seen.variants) {
            return false;
        }
    }
    true
}

struct EnumVisits {
    variants: usize,
    visits: usize,
}

/// Makes the value at one place in the type. It fails at a nested option.
struct Probe<'a> {
    /// By their paths.
    enums: &'a mut HashMap<Vec<usize>, EnumVisits>,
    /// The numbers of the fields and variants that lead here.
    path: Vec<usize>,
    is_in_option: bool,
}

impl Probe<'_> {
    fn child(&mut self, number: usize) -> Probe<'_> {
        let path = [&self.path[..], &[number]].concat();
        Probe { enums: self.enums, path, is_in_option: false }
    }

    fn refuse_in_option(&self) -> Result<(), Error> {
        if self.is_in_option { Err(Error::custom("options nest")) } else { Ok(()) }
    }
}

macro_rules! make_default {
    ($($method:ident => $visit:ident),*) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(Default::default())
        })*
    };
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    make_default!(
        deserialize_bool => visit_bool, deserialize_f32 => visit_f32, deserialize_f64 => visit_f64,
        deserialize_char => visit_char, deserialize_str => visit_str, deserialize_string => visit_string,
        deserialize_bytes => visit_bytes, deserialize_byte_buf => visit_byte_buf, deserialize_any => visit_u8
    );

    forward_to_deserialize_any! { i8 i16 i32 i64 u8 u16 u32 u64 identifier ignored_any }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.refuse_in_option()?;
        visitor.visit_some(Self { is_in_option: true, ..self })
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.refuse_in_option()?;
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
        visitor.visit_seq(Children { parent: self, left: len })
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
        visitor.visit_map(Children { parent: self, left: 1 })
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
        let seen =
            self.enums.entry(self.path.clone()).or_insert(EnumVisits { variants: variants.len(), visits: 0 });
        let number =
            seen.visits.checked_rem(variants.len()).ok_or_else(|| Error::custom("an enum is empty"))?;
        seen.visits += 1;
        visitor.visit_enum(Variant { name: variants[number], content: self.child(number) })
    }
}

struct Children<'a> {
    parent: Probe<'a>,
    left: usize,
}

impl<'de> SeqAccess<'de> for Children<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(self.parent.child(self.left)).map(Some)
    }
}

impl<'de> MapAccess<'de> for Children<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.next_element_seed(seed)
    }

    /// The only key was child 0.
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.parent.child(1))
    }
}

struct Variant<'a> {
    name: &'static str,
    content: Probe<'a>,
}

impl<'de, 'a> EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = Probe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Probe<'a>), Error> {
        Ok((seed.deserialize(StrDeserializer::<Error>::new(self.name))?, self.content))
    }
}

impl<'de> VariantAccess<'de> for Probe<'_> {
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
