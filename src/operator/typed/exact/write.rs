//! Serializes a value into a [`ValueTree`].

use serde::ser::{self, Serialize, Serializer};
use serde_json::{Error, Result};

use super::tree::ValueTree;

/// Serializes `value` into a [`ValueTree`].
pub fn to_tree(value: &(impl Serialize + ?Sized)) -> Result<ValueTree> {
    value.serialize(TreeSerializer)
}

/// The serde serializer behind [`to_tree`].
struct TreeSerializer;

/// Collects the items of a sequence or a tuple.
struct ListSerializer {
    /// The enum variant that the items belong to, if any.
    variant: Option<&'static str>,
    items: Vec<ValueTree>,
}

/// Collects the entries of a map, or the fields of a struct.
struct MapSerializer {
    /// The enum variant that the fields belong to, if any.
    variant: Option<&'static str>,
    entries: Vec<(ValueTree, ValueTree)>,
}

/// Wraps the content of an enum variant as `{variant: content}`, as JSON does. Other content is returned unchanged.
fn tag_with_variant(variant: Option<&'static str>, content: ValueTree) -> ValueTree {
    match variant {
        Some(name) => ValueTree::Map(vec![(ValueTree::Text(name.into()), content)]),
        None => content,
    }
}

/// Implements the methods for narrow integers by calling the method for a 128-bit one.
macro_rules! widen {
    ($wide:ident: $($method:ident($narrow:ty)),*) => {
        $(fn $method(self, number: $narrow) -> Result<ValueTree> {
            self.$wide(number.into())
        })*
    };
}

impl Serializer for TreeSerializer {
    type Ok = ValueTree;
    type Error = Error;
    type SerializeSeq = ListSerializer;
    type SerializeTuple = ListSerializer;
    type SerializeTupleStruct = ListSerializer;
    type SerializeTupleVariant = ListSerializer;
    type SerializeMap = MapSerializer;
    type SerializeStruct = MapSerializer;
    type SerializeStructVariant = MapSerializer;

    widen!(serialize_i128: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64));
    widen!(serialize_u128: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64));

    fn serialize_i128(self, number: i128) -> Result<ValueTree> {
        Ok(u128::try_from(number).map_or(ValueTree::Negative(number), ValueTree::Unsigned))
    }

    fn serialize_u128(self, number: u128) -> Result<ValueTree> {
        Ok(ValueTree::Unsigned(number))
    }

    fn serialize_bool(self, flag: bool) -> Result<ValueTree> {
        Ok(ValueTree::Bool(flag))
    }

    fn serialize_f32(self, number: f32) -> Result<ValueTree> {
        Ok(ValueTree::F32(number.to_bits()))
    }

    fn serialize_f64(self, number: f64) -> Result<ValueTree> {
        Ok(ValueTree::F64(number.to_bits()))
    }

    fn serialize_char(self, character: char) -> Result<ValueTree> {
        Ok(ValueTree::Text(character.to_string().into()))
    }

    fn serialize_str(self, text: &str) -> Result<ValueTree> {
        Ok(ValueTree::Text(text.to_owned().into()))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<ValueTree> {
        Ok(ValueTree::Bytes(bytes.to_vec()))
    }

    fn serialize_none(self) -> Result<ValueTree> {
        Ok(ValueTree::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<ValueTree> {
        Ok(ValueTree::Some(Box::new(to_tree(value)?)))
    }

    fn serialize_unit(self) -> Result<ValueTree> {
        Ok(ValueTree::Null)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<ValueTree> {
        Ok(ValueTree::Null)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<ValueTree> {
        Ok(ValueTree::Text(variant.into()))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<ValueTree> {
        to_tree(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<ValueTree> {
        Ok(tag_with_variant(Some(variant), to_tree(value)?))
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<ListSerializer> {
        self.serialize_tuple(len.unwrap_or(0))
    }

    fn serialize_tuple(self, len: usize) -> Result<ListSerializer> {
        Ok(ListSerializer { variant: None, items: Vec::with_capacity(len) })
    }

    fn serialize_tuple_struct(self, _: &'static str, len: usize) -> Result<ListSerializer> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<ListSerializer> {
        Ok(ListSerializer { variant: Some(variant), items: Vec::with_capacity(len) })
    }

    fn serialize_map(self, len: Option<usize>) -> Result<MapSerializer> {
        Ok(MapSerializer { variant: None, entries: Vec::with_capacity(len.unwrap_or(0)) })
    }

    fn serialize_struct(self, _: &'static str, len: usize) -> Result<MapSerializer> {
        self.serialize_map(Some(len))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<MapSerializer> {
        Ok(MapSerializer { variant: Some(variant), entries: Vec::with_capacity(len) })
    }
}

/// Implements serde's traits for sequences and tuples on [`ListSerializer`].
macro_rules! write_items {
    ($($kind:ident::$method:ident),*) => {
        $(impl ser::$kind for ListSerializer {
            type Ok = ValueTree;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
                self.items.push(to_tree(item)?);
                Ok(())
            }

            fn end(self) -> Result<ValueTree> {
                Ok(tag_with_variant(self.variant, ValueTree::List(self.items)))
            }
        })*
    };
}

write_items!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field
);

/// Implements serde's traits for structs on [`MapSerializer`].
macro_rules! write_fields {
    ($($kind:ident),*) => {
        $(impl ser::$kind for MapSerializer {
            type Ok = ValueTree;
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
                self.entries.push((ValueTree::Text(name.into()), to_tree(value)?));
                Ok(())
            }

            fn end(self) -> Result<ValueTree> {
                Ok(tag_with_variant(self.variant, ValueTree::Map(self.entries)))
            }
        })*
    };
}

write_fields!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for MapSerializer {
    type Ok = ValueTree;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.entries.push((to_tree(key)?, ValueTree::Null));
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let (_, entry_value) =
            self.entries.last_mut().ok_or_else(|| <Error as ser::Error>::custom("a value has no key"))?;
        *entry_value = to_tree(value)?;
        Ok(())
    }

    fn end(self) -> Result<ValueTree> {
        Ok(ValueTree::Map(self.entries))
    }
}
