//! Rust values as one Arrow column, and back.

use std::any::Any;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::datatypes::{DataType, Field, FieldRef};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_arrow::schema::{SchemaLike, TracingOptions};
use serde_arrow::utils::Item;
use serde_arrow::{ArrayBuilder, Deserializer};

use super::enum_columns::{retyped, with_nullable_unions};
use super::{exact, nested_options};
use crate::{Error, Result};

/// What a stream can carry and a step can keep: any owned type that serde can write and read back.
///
/// Between steps it is Arrow columns. A type whose columns cannot be told from the type alone, such as
/// `serde_json::Value`, travels as text. Either way each value comes back exactly as it was.
pub trait Element: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Element for T {}

/// What a stream can be keyed by. Two keys must be equal exactly when they serialize alike.
pub trait Key: Element + Hash + Eq {}

impl<T: Element + Hash + Eq> Key for T {}

pub struct Codec<T> {
    form: Form,
    of: PhantomData<fn(T) -> T>,
}

#[derive(Clone)]
enum Form {
    Columns(FieldRef),
    /// See [`nested_options`].
    ColumnsAndText(FieldRef),
    /// JSON, as [`exact`] writes it.
    ValueText,
    KeyText,
}

impl<T> Clone for Codec<T> {
    fn clone(&self) -> Self {
        Self { form: self.form.clone(), of: PhantomData }
    }
}

/// The column that values of `T` fill, if the type alone tells it.
pub fn trace<T: DeserializeOwned>() -> Option<Field> {
    let options = TracingOptions::new()
        .allow_null_fields(true)
        .map_as_struct(false)
        .sequence_as_large_list(false)
        .enums_without_data_as_strings(true)
        .from_type_budget(1000);
    let fields = Vec::<FieldRef>::from_type::<Item<T>>(options).ok()?;
    Some(rewritten(fields.first()?, &|field| match field.data_type() {
        DataType::LargeUtf8 | DataType::Dictionary(..) => {
            Field::new(field.name(), DataType::Utf8View, field.is_nullable())
        }
        DataType::LargeBinary => field.with_data_type(DataType::BinaryView),
        _ => field,
    }))
}

/// Applies `change` to a field and to all within it.
pub fn rewritten(field: &Field, change: &dyn Fn(Field) -> Field) -> Field {
    let inner = |field: &FieldRef| Arc::new(rewritten(field, change));
    change(field.clone().with_data_type(match field.data_type() {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::Map(entries, sorted) => DataType::Map(inner(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        DataType::Union(variants, mode) => {
            DataType::Union(variants.iter().map(|(id, variant)| (id, inner(variant))).collect(), *mode)
        }
        other => other.clone(),
    }))
}

/// Whether a field, or any within it, meets `test`.
pub fn holds(field: &Field, test: &dyn Fn(&Field) -> bool) -> bool {
    test(field)
        || match field.data_type() {
            DataType::List(inner) | DataType::Map(inner, _) => holds(inner, test),
            DataType::Struct(fields) => fields.iter().any(|field| holds(field, test)),
            DataType::Union(variants, _) => variants.iter().any(|(_, variant)| holds(variant, test)),
            _ => false,
        }
}

pub fn is_union(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Union(..))
}

/// Arrow has no null of a union, and no rows of a struct without fields.
fn is_beyond_arrow(field: &Field) -> bool {
    fn needs_a_variant(field: &Field) -> bool {
        match field.data_type() {
            DataType::Struct(fields) => fields.iter().any(|field| needs_a_variant(field)),
            _ => is_union(field),
        }
    }
    field.is_nullable() && needs_a_variant(field)
        || matches!(field.data_type(), DataType::Struct(fields) if fields.is_empty())
}

/// Lines and keys mostly are, and they need no serde.
fn is_text<T: 'static>() -> bool {
    std::any::TypeId::of::<T>() == std::any::TypeId::of::<String>()
}

pub fn unwritable<T>(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot serialize a {}: {cause}", std::any::type_name::<T>()))
}

pub fn unreadable<T>(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot deserialize a {}: {cause}", std::any::type_name::<T>()))
}

/// The columns of a key's type, if they can be hashed and compared.
fn key_columns<K: DeserializeOwned>() -> Option<Field> {
    let is_opaque =
        |field: &Field| matches!(field.data_type(), DataType::Null | DataType::Map(..) | DataType::Union(..));
    trace::<K>().filter(|field| !holds(field, &|field| is_opaque(field) || is_beyond_arrow(field)))
}

type KeyCheck<K> = fn(&K) -> Result<()>;

/// A check that refuses a key which its columns cannot tell from another, if the type has such keys. Keys cannot take
/// the form of [`nested_options`], since that would move them to other key groups.
pub fn key_check<K: Key>() -> Option<KeyCheck<K>> {
    if key_columns::<K>().is_none() || !exact::may_nest_options::<K>() {
        return None;
    }
    Some(|key| {
        if exact::text_if_options_nest(key).map_err(unwritable::<K>)?.is_none() {
            return Ok(());
        }
        let name = std::any::type_name::<K>();
        let error =
            Error::failed(format!("a key of type {name} holds Some(None), which would be taken for None"));
        Err(error.help("use an enum in place of the nested options"))
    })
}

fn item(field: Field) -> FieldRef {
    Arc::new(field.with_name("item"))
}

impl<T: Element> Codec<T> {
    pub fn new() -> Self {
        let form = match trace::<T>().filter(|field| !holds(field, &is_beyond_arrow)) {
            Some(field) if exact::may_nest_options::<T>() => Form::ColumnsAndText(item(field)),
            Some(field) => Form::Columns(item(field)),
            None => Form::ValueText,
        };
        Self { form, of: PhantomData }
    }

    /// One whose column can be hashed and compared.
    pub fn for_key() -> Self {
        Self { form: key_columns::<T>().map(item).map_or(Form::KeyText, Form::Columns), of: PhantomData }
    }

    /// For a column of a table.
    pub fn of(field: Field) -> Self {
        Self { form: Form::Columns(item(field)), of: PhantomData }
    }

    pub fn data_type(&self) -> DataType {
        match &self.form {
            Form::Columns(field) => with_nullable_unions(field.data_type()),
            Form::ColumnsAndText(field) => {
                nested_options::data_type(&with_nullable_unions(field.data_type()))
            }
            Form::ValueText | Form::KeyText => DataType::Utf8View,
        }
    }

    pub fn encode<'a>(&self, values: impl IntoIterator<Item = &'a T>) -> Result<ArrayRef> {
        let values = values.into_iter();
        match &self.form {
            Form::Columns(field) => Self::encode_columns(field, values),
            Form::ColumnsAndText(field) => {
                let values: Vec<&T> = values.collect();
                let texts = values.iter().map(exact::text_if_options_nest);
                let texts = texts.collect::<Result<StringViewArray, _>>().map_err(unwritable::<T>)?;
                nested_options::column(Self::encode_columns(field, values.into_iter())?, texts)
            }
            Form::ValueText => Self::encode_texts(values.map(exact::value_text)),
            Form::KeyText => Self::encode_texts(values.map(exact::key_text)),
        }
    }

    fn encode_texts(texts: impl Iterator<Item = serde_json::Result<String>>) -> Result<ArrayRef> {
        let mut column = StringViewBuilder::new();
        for text in texts {
            column.append_value(text.map_err(unwritable::<T>)?);
        }
        Ok(Arc::new(column.finish()))
    }

    fn encode_columns<'a>(field: &FieldRef, mut values: impl Iterator<Item = &'a T>) -> Result<ArrayRef> {
        if is_text::<T>() && *field.data_type() == DataType::Utf8View {
            let mut texts = StringViewBuilder::with_capacity(values.size_hint().0);
            for value in values {
                texts.append_option((value as &dyn Any).downcast_ref::<String>());
            }
            return Ok(Arc::new(texts.finish()));
        }
        let mut column = ArrayBuilder::from_arrow(std::slice::from_ref(field)).map_err(unwritable::<T>)?;
        column.reserve(values.size_hint().0);
        values.try_for_each(|value| column.push((value,))).map_err(unwritable::<T>)?;
        let column = column.into_arrow().map_err(unwritable::<T>)?.pop();
        let column = column.ok_or_else(|| Error::internal("no column was built"))?;
        if holds(field, &is_union) {
            retyped(&column, &with_nullable_unions(field.data_type()))
        } else {
            Ok(column)
        }
    }

    /// Hands on the value of each of `rows`.
    pub fn each(
        &self,
        column: &ArrayRef,
        mut rows: impl Iterator<Item = usize>,
        mut take: impl FnMut(usize, T) -> Result<()>,
    ) -> Result<()> {
        let from_text = |text: &str| exact::from_text::<T>(text).map_err(unreadable::<T>);
        let (field, column, exact_texts) = match &self.form {
            Form::Columns(field) => (field, column, None),
            Form::ColumnsAndText(field) => {
                let both = column.as_struct();
                (field, both.column(0), Some(both.column(1).as_string_view()))
            }
            Form::ValueText | Form::KeyText => {
                let texts = column.as_string_view();
                return rows.try_for_each(|row| take(row, from_text(texts.value(row))?));
            }
        };
        if let Some(texts) =
            column.as_string_view_opt().filter(|texts| is_text::<T>() && texts.null_count() == 0)
        {
            return rows.try_for_each(|row| {
                let text: &mut dyn Any = &mut Some(texts.value(row).to_owned());
                text.downcast_mut().and_then(Option::take).map_or(Ok(()), |text| take(row, text))
            });
        }
        let columns =
            [if holds(field, &is_union) { retyped(column, field.data_type())? } else { column.clone() }];
        let values =
            Deserializer::from_arrow(std::slice::from_ref(field), &columns).map_err(unreadable::<T>)?;
        rows.try_for_each(|row| {
            if let Some(texts) = exact_texts.filter(|texts| texts.is_valid(row)) {
                return take(row, from_text(texts.value(row))?);
            }
            let value = values.get(row).ok_or_else(|| Error::internal("a row is beyond its column"))?;
            take(row, <(T,)>::deserialize(value).map_err(unreadable::<T>)?.0)
        })
    }

    pub fn decode(&self, column: &ArrayRef) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(column.len());
        self.each(column, 0..column.len(), |_, value| {
            values.push(value);
            Ok(())
        })?;
        Ok(values)
    }
}
