//! The nullability of the columns of enums.
//!
//! An enum with data is a union, and Arrow counts its unit variants, and variants that hold `None`, as nulls. Its kernels
//! panic if the union's field is not nullable, which is how `serde_arrow` declares it.

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::datatypes::{DataType, Field};

use super::codec::{is_union, rewritten};
use crate::Result;

fn change_fields(data_type: &DataType, change: &dyn Fn(Field) -> Field) -> DataType {
    rewritten(&Field::new("", data_type.clone(), true), change).data_type().clone()
}

/// The type that Arrow's kernels need for a column of `serde_arrow`.
pub fn with_nullable_unions(data_type: &DataType) -> DataType {
    change_fields(data_type, &|field| {
        let has_nulls = matches!(field.data_type(), DataType::Union(variants, _)
            if variants.iter().any(|(_, variant)| variant.is_nullable() || variant.data_type().is_null()));
        if has_nulls { field.with_nullable(true) } else { field }
    })
}

/// The inverse of [`with_nullable_unions`].
pub fn without_nullable_unions(data_type: &DataType) -> DataType {
    change_fields(data_type, &|field| if is_union(&field) { field.with_nullable(false) } else { field })
}

/// The same column as a type that differs from its own at most in which fields are nullable.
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
