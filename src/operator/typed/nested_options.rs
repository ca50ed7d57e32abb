//! The column of a Rust type in which options nest.
//!
//! Arrow has one null for both `None` and `Some(None)`. So the column is a struct of the type's usual columns and of a
//! text, which holds the whole value in those rows that the columns do not tell exactly, and is null in the others.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};

use crate::Result;

/// The name of the struct's first field.
pub const COLUMNS: &str = "__columns";
const EXACT: &str = "__exact";

fn fields(columns: &DataType) -> Fields {
    vec![Field::new(COLUMNS, columns.clone(), true), Field::new(EXACT, DataType::Utf8View, true)].into()
}

pub fn data_type(columns: &DataType) -> DataType {
    DataType::Struct(fields(columns))
}

pub fn column(columns: ArrayRef, exact: StringViewArray) -> Result<ArrayRef> {
    let fields = fields(columns.data_type());
    Ok(Arc::new(StructArray::try_new(fields, vec![columns, Arc::new(exact)], None)?))
}

/// The type of the usual columns within such a struct, or `None` for any other type.
pub fn columns_within(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::Struct(fields) if fields.len() == 2 && fields[0].name() == COLUMNS => {
            Some(fields[0].data_type())
        }
        _ => None,
    }
}
