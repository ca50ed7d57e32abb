//! Derives the Arrow field of a Rust type, and walks nested fields.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde::de::DeserializeOwned;
use serde_arrow::schema::{SchemaLike, TracingOptions};
use serde_arrow::utils::Item;

/// How many sample values `serde_arrow` may deserialize to find all the variants of a type.
const TRACING_BUDGET: usize = 1000;

/// The Arrow field that holds values of `T`, or `None` if it cannot be derived from the type alone.
pub fn trace_field<T: DeserializeOwned>() -> Option<Field> {
    let options = TracingOptions::new()
        .allow_null_fields(true)
        .map_as_struct(false)
        .sequence_as_large_list(false)
        .enums_without_data_as_strings(true)
        .from_type_budget(TRACING_BUDGET);
    let fields = Vec::<FieldRef>::from_type::<Item<T>>(options).ok()?;
    Some(transform_fields(fields.first()?, &with_view_type))
}

/// Replaces a string or binary type with the view type that the engine uses.
fn with_view_type(field: Field) -> Field {
    match field.data_type() {
        DataType::LargeUtf8 | DataType::Dictionary(..) => {
            Field::new(field.name(), DataType::Utf8View, field.is_nullable())
        }
        DataType::LargeBinary => field.with_data_type(DataType::BinaryView),
        _ => field,
    }
}

/// Applies `transform` to every field nested in `field`, bottom up, and then to `field` itself.
pub fn transform_fields(field: &Field, transform: &dyn Fn(Field) -> Field) -> Field {
    let transform_child = |child: &FieldRef| Arc::new(transform_fields(child, transform));
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(transform_child(item)),
        DataType::Map(entries, sorted) => DataType::Map(transform_child(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(transform_child).collect()),
        DataType::Union(variants, mode) => {
            let variants = variants.iter().map(|(id, variant)| (id, transform_child(variant)));
            DataType::Union(variants.collect(), *mode)
        }
        other => other.clone(),
    };
    transform(field.clone().with_data_type(data_type))
}

/// Whether `field`, or any field nested in it, satisfies `predicate`.
pub fn any_field(field: &Field, predicate: &dyn Fn(&Field) -> bool) -> bool {
    if predicate(field) {
        return true;
    }
    match field.data_type() {
        DataType::List(child) | DataType::Map(child, _) => any_field(child, predicate),
        DataType::Struct(fields) => fields.iter().any(|field| any_field(field, predicate)),
        DataType::Union(variants, _) => variants.iter().any(|(_, variant)| any_field(variant, predicate)),
        _ => false,
    }
}

/// Whether `field` is an Arrow union, which is the type of a Rust enum with data.
pub fn is_union(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Union(..))
}
