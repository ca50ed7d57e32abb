//! Serializes a value into a [`Tree`].

use serde::ser::{self, Serialize, Serializer};
use serde_json::{Error, Result};

use super::tree::Tree;

pub struct TreeWriter;

/// The items of a list or a tuple so far, and the variant of an enum that they belong to.
pub struct ListWriter {
    variant: Option<&'static str>,
    items: Vec<Tree>,
}

/// The same for the entries of a map, or the fields of a struct.
pub struct MapWriter {
    variant: Option<&'static str>,
    entries: Vec<(Tree, Tree)>,
}

fn in_variant(variant: Option<&'static str>, content: Tree) -> Tree {
    match variant {
        Some(name) => Tree::Map(vec![(Tree::Text(name.into()), content)]),
        None => content,
    }
}

macro_rules! widen {
    ($wide:ident: $($method:ident($narrow:ty)),*) => {
        $(fn $method(self, number: $narrow) -> Result<Tree> {
            self.$wide(number.into())
        })*
    };
}

impl Serializer for TreeWriter {
    type Ok = Tree;
    type Error = Error;
    type SerializeSeq = ListWriter;
    type SerializeTuple = ListWriter;
    type SerializeTupleStruct = ListWriter;
    type SerializeTupleVariant = ListWriter;
    type SerializeMap = MapWriter;
    type SerializeStruct = MapWriter;
    type SerializeStructVariant = MapWriter;

    widen!(serialize_i128: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64));
    widen!(serialize_u128: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64));

    fn serialize_i128(self, number: i128) -> Result<Tree> {
        Ok(u128::try_from(number).map_or(Tree::Negative(number), Tree::Unsigned))
    }

    fn serialize_u128(self, number: u128) -> Result<Tree> {
        Ok(Tree::Unsigned(number))
    }

    fn serialize_bool(self, flag: bool) -> Result<Tree> {
        Ok(Tree::Bool(flag))
    }

    fn serialize_f32(self, number: f32) -> Result<Tree> {
        Ok(Tree::F32(number.to_bits()))
    }

    fn serialize_f64(self, number: f64) -> Result<Tree> {
        Ok(Tree::F64(number.to_bits()))
    }

    fn serialize_char(self, character: char) -> Result<Tree> {
        Ok(Tree::Text(character.to_string().into()))
    }

    fn serialize_str(self, text: &str) -> Result<Tree> {
        Ok(Tree::Text(text.to_owned().into()))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Tree> {
        Ok(Tree::Bytes(bytes.to_vec()))
    }

    fn serialize_none(self) -> Result<Tree> {
        Ok(Tree::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Tree> {
        Ok(Tree::Some(Box::new(Tree::of(value)?)))
    }

    fn serialize_unit(self) -> Result<Tree> {
        Ok(Tree::Null)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<Tree> {
        Ok(Tree::Null)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<Tree> {
        Ok(Tree::Text(variant.into()))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<Tree> {
        Tree::of(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<Tree> {
        Ok(in_variant(Some(variant), Tree::of(value)?))
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<ListWriter> {
        self.serialize_tuple(len.unwrap_or(0))
    }

    fn serialize_tuple(self, len: usize) -> Result<ListWriter> {
        Ok(ListWriter { variant: None, items: Vec::with_capacity(len) })
    }

    fn serialize_tuple_struct(self, _: &'static str, len: usize) -> Result<ListWriter> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<ListWriter> {
        Ok(ListWriter { variant: Some(variant), items: Vec::with_capacity(len) })
    }

    fn serialize_map(self, len: Option<usize>) -> Result<MapWriter> {
        Ok(MapWriter { variant: None, entries: Vec::with_capacity(len.unwrap_or(0)) })
    }

    fn serialize_struct(self, _: &'static str, len: usize) -> Result<MapWriter> {
        self.serialize_map(Some(len))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<MapWriter> {
        Ok(MapWriter { variant: Some(variant), entries: Vec::with_capacity(len) })
    }
}

macro_rules! write_items {
    ($($kind:ident::$method:ident),*) => {
        $(impl ser::$kind for ListWriter {
            type Ok = Tree;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
                self.items.push(Tree::of(item)?);
                Ok(())
            }

            fn end(self) -> Result<Tree> {
                Ok(in_variant(self.variant, Tree::List(self.items)))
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

macro_rules! write_fields {
    ($($kind:ident),*) => {
        $(impl ser::$kind for MapWriter {
            type Ok = Tree;
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
                self.entries.push((Tree::Text(name.into()), Tree::of(value)?));
                Ok(())
            }

            fn end(self) -> Result<Tree> {
                Ok(in_variant(self.variant, Tree::Map(self.entries)))
            }
        })*
    };
}

write_fields!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for MapWriter {
    type Ok = Tree;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.entries.push((Tree::of(key)?, Tree::Null));
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let entry =
            self.entries.last_mut().ok_or_else(|| <Error as ser::Error>::custom("a value has no key"))?;
        entry.1 = Tree::of(value)?;
        Ok(())
    }

    fn end(self) -> Result<Tree> {
        Ok(Tree::Map(self.entries))
    }
}
