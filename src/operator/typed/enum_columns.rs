//! The nullability of the columns of enums.
//!
//! An enum with data is a union, and Arrow counts its unit variants, and variants that hold `None`, as nulls. Its kernels
//! panic if the union's field is not nullable, which is how `serde_arrow` declares it. The key of a map cannot be
//! nullable, so a map with such keys is kept as the list of its entries, which has the same buffers.

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::datatypes::{DataType, Field};

use super::codec::{is_union, rewritten};
use crate::Result;

/// The name that `serde_arrow` gives to the entries of a map, and never to the items of a list.
const ENTRIES: &str = "entries";

fn change_fields(data_type: &DataType, change: &dyn Fn(Field) -> Field) -> DataType {
    rewritten(&Field::new("", data_type.clone(), true), change).data_type().clone()
}

/// The type that Arrow's kernels need for a column of `serde_arrow`.
pub fn with_nullable_unions(data_type: &DataType) -> DataType {
    let holds_nulls = |variant: &Field| variant.is_nullable() || variant.data_type().is_null();
    change_fields(data_type, &|field| match field.data_type().clone() {
        DataType::Union(variants, _) if variants.iter().any(|(_, variant)| holds_nulls(variant)) => {
            field.with_nullable(true)
        }
        DataType::Map(entries, _) if has_nullable_key(&entries) => {
            field.with_data_type(DataType::List(entries))
        }
        _ => field,
    })
}

fn has_nullable_key(entries: &Field) -> bool {
    matches!(entries.data_type(), DataType::Struct(fields) if is_union(&fields[0]) && fields[0].is_nullable())
}

/// The inverse of [`with_nullable_unions`].
pub fn without_nullable_unions(data_type: &DataType) -> DataType {
    change_fields(data_type, &|field| match field.data_type().clone() {
        DataType::Union(..) => field.with_nullable(false),
        DataType::List(entries) if entries.name() == ENTRIES => {
            field.with_data_type(DataType::Map(entries, false))
        }
        _ => field,
    })
}

/// The same column as a type that differs from its own only as [`with_nullable_unions`] changes types.
pub fn retyped(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if column.data_type() == to {
        return Ok(column.clone());
    }
    Ok(make_array(retyped_data(column.to_data(), to)?))
}

fn retyped_data(data: ArrayData, to: &DataType) -> Result<ArrayData> {
    if data.data_type() == to {
        return Ok(data);
    }
    let child_types: Vec<&DataType> = match to {
        DataType::List(inner) | DataType::Map(inner, _) => vec![inner.data_type()],
        DataType::Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        DataType::Union(variants, _) => variants.iter().map(|(_, variant)| variant.data_type()).collect(),
        _ => Vec::new(),
    };
    let children = data.child_data().iter().zip(child_types);
    let children = children.map(|(child, to)| retyped_data(child.clone(), to)).collect::<Result<Vec<_>>>()?;
    Ok(data.into_builder().data_type(to.clone()).child_data(children).build()?)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::super::codec::trace;
    use super::*;

    /// A checkpoint's shape names the type without nullable unions.
    #[test]
    fn a_map_with_nullable_keys_keeps_its_type_in_shapes() {
        type Nested = Vec<BTreeMap<std::result::Result<u32, ()>, BTreeMap<u8, u8>>>;
        let traced = trace::<Nested>().unwrap();
        let changed = with_nullable_unions(traced.data_type());
        assert!(matches!(&changed, DataType::List(item) if matches!(item.data_type(), DataType::List(_))));
        assert_eq!(without_nullable_unions(&changed), *traced.data_type());
    }
}
