//! The column of a Rust type with nested options, such as `Option<Option<u8>>`.
//!
//! Arrow has one null for both `None` and `Some(None)`. So the column is a wrapper struct with two fields: the type's
//! native Arrow column, and a fallback string. The fallback holds the whole value as [lossless JSON](super::exact) in
//! the rows where the native column is ambiguous, and is null in the others.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};

use crate::Result;

/// The name of the wrapper's first field, which is the native column. Checkpoints store it.
pub const NATIVE_FIELD: &str = "__columns";
/// The name of the wrapper's second field, which is the fallback string. Checkpoints store it.
const FALLBACK_FIELD: &str = "__exact";

fn wrapper_fields(native_type: &DataType) -> Fields {
    let native = Field::new(NATIVE_FIELD, native_type.clone(), true);
    let fallback = Field::new(FALLBACK_FIELD, DataType::Utf8View, true);
    vec![native, fallback].into()
}

/// The type of the wrapper struct around a native column of this type.
pub fn wrapper_type(native_type: &DataType) -> DataType {
    DataType::Struct(wrapper_fields(native_type))
}

/// The type of the native column in a wrapper struct, or `None` if `data_type` is not a wrapper.
pub fn native_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::Struct(fields) if fields.len() == 2 && fields[0].name() == NATIVE_FIELD => {
            Some(fields[0].data_type())
        }
        _ => None,
    }
}

/// Builds a wrapper column.
pub fn wrap(native: ArrayRef, fallback: StringViewArray) -> Result<ArrayRef> {
    let fields = wrapper_fields(native.data_type());
    Ok(Arc::new(StructArray::try_new(fields, vec![native, Arc::new(fallback)], None)?))
}

/// The native column and the fallback strings of a wrapper column.
pub fn split(wrapper: &ArrayRef) -> (&ArrayRef, &StringViewArray) {
    let wrapper = wrapper.as_struct();
    (wrapper.column(0), wrapper.column(1).as_string_view())
}
