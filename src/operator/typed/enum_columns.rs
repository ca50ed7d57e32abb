//! Corrects the nullability of the columns that hold Rust enums.
//!
//! An enum with data is an Arrow union. Arrow counts unit variants, and variants that hold `None`, as nulls, and its
//! kernels panic if such a union's field is not nullable. `serde_arrow` declares it not nullable, so the engine changes
//! the type. The key of a map cannot be nullable, so a map with such keys becomes a list of its entries, which has the
//! same buffers.

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::datatypes::{DataType, Field};

use super::fields::{is_union, transform_fields};
use crate::Result;

/// The name that `serde_arrow` gives to the entries of a map, and never to the items of a list.
const MAP_ENTRIES: &str = "entries";

/// Converts a type that `serde_arrow` derived into the type that Arrow's kernels need.
pub fn with_nullable_unions(data_type: &DataType) -> DataType {
    let may_be_null = |variant: &Field| variant.is_nullable() || variant.data_type().is_null();
    transform_type(data_type, &|field| match field.data_type().clone() {
        DataType::Union(variants, _) if variants.iter().any(|(_, variant)| may_be_null(variant)) => {
            field.with_nullable(true)
        }
        DataType::Map(entries, _) if has_nullable_key(&entries) => {
            field.with_data_type(DataType::List(entries))
        }
        _ => field,
    })
}

/// The inverse of [`with_nullable_unions`].
pub fn without_nullable_unions(data_type: &DataType) -> DataType {
    transform_type(data_type, &|field| match field.data_type().clone() {
        DataType::Union(..) => field.with_nullable(false),
        DataType::List(entries) if entries.name() == MAP_ENTRIES => {
            field.with_data_type(DataType::Map(entries, false))
        }
        _ => field,
    })
}

/// Applies `transform` to every field nested in a type.
fn transform_type(data_type: &DataType, transform: &dyn Fn(Field) -> Field) -> DataType {
    let root = Field::new("", data_type.clone(), true);
    transform_fields(&root, transform).data_type().clone()
}

/// Whether the entries of a map have a nullable union as their key.
fn has_nullable_key(entries: &Field) -> bool {
    let DataType::Struct(key_and_value) = entries.data_type() else { return false };
    let key = &key_and_value[0];
    is_union(key) && key.is_nullable()
}

/// Gives `column` the type `target` without copying its values. The two types may differ only in the ways that
/// [`with_nullable_unions`] changes a type.
pub fn reinterpret_as(column: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    if column.data_type() == target {
        return Ok(column.clone());
    }
    Ok(make_array(reinterpret_data(column.to_data(), target)?))
}

fn reinterpret_data(data: ArrayData, target: &DataType) -> Result<ArrayData> {
    if data.data_type() == target {
        return Ok(data);
    }
    let child_types: Vec<&DataType> = match target {
        DataType::List(child) | DataType::Map(child, _) => vec![child.data_type()],
        DataType::Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        DataType::Union(variants, _) => variants.iter().map(|(_, variant)| variant.data_type()).collect(),
        _ => Vec::new(),
    };
    let mut children = Vec::with_capacity(child_types.len());
    for (child, child_type) in data.child_data().iter().zip(child_types) {
        children.push(reinterpret_data(child.clone(), child_type)?);
    }
    Ok(data.into_builder().data_type(target.clone()).child_data(children).build()?)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::super::fields::trace_field;
    use super::*;

    /// A fingerprint names the type without nullable unions, so the conversion must be reversible.
    #[test]
    fn a_map_with_nullable_keys_keeps_its_type_in_fingerprints() {
        type Nested = Vec<BTreeMap<std::result::Result<u32, ()>, BTreeMap<u8, u8>>>;
        let traced = trace_field::<Nested>().unwrap();
        let converted = with_nullable_unions(traced.data_type());
        assert!(matches!(&converted, DataType::List(item) if matches!(item.data_type(), DataType::List(_))));
        assert_eq!(without_nullable_unions(&converted), *traced.data_type());
    }
}
