//! The column of a Rust type in which options nest.
//!
//! Arrow has one null for both `None` and `Some(None)`. So the column is a struct of the type's usual columns and of a
//! text, which holds the whole value in those rows that the columns do not tell exactly, and is null in the others.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringViewArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields, Schema};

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

/// The type by which a checkpoint's shape knows a column: without the text, which the first release did not store.
pub fn type_in_shapes(data_type: &DataType) -> &DataType {
    columns_within(data_type).unwrap_or(data_type)
}

/// Adds the text to restored rows of the first release, in each column where `schema` has one.
pub fn upgraded(rows: RecordBatch, schema: &Schema) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    let mut is_changed = false;
    for (restored, field) in columns.iter_mut().zip(schema.fields()) {
        if columns_within(field.data_type()) == Some(restored.data_type()) {
            *restored = column(restored.clone(), StringViewArray::new_null(rows.num_rows()))?;
            is_changed = true;
        }
    }
    if !is_changed {
        return Ok(rows);
    }
    let names = rows.schema_ref().fields().iter().map(|field| field.name());
    Ok(RecordBatch::try_from_iter_with_nullable(
        names.zip(columns).map(|(name, column)| (name, column, true)),
    )?)
}
