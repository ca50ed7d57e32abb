//! The columns of Rust values as the first release stored them: with no text for nested options, and with no nullable
//! unions. Shapes still name those types, so that its checkpoints fit.

use arrow::array::{RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Schema};

use super::enum_columns::{retyped, without_nullable_unions};
use super::nested_options;
use crate::Result;

/// The type by which a checkpoint's shape knows a column.
pub fn fingerprint_type(data_type: &DataType) -> DataType {
    without_nullable_unions(nested_options::columns_within(data_type).unwrap_or(data_type))
}

/// Brings each restored column that has the first layout to its type in `schema`.
pub fn upgrade_columns(rows: RecordBatch, schema: &Schema) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    let mut is_changed = false;
    for (column, field) in columns.iter_mut().zip(schema.fields()) {
        let wanted = field.data_type();
        if column.data_type() == wanted || *column.data_type() != fingerprint_type(wanted) {
            continue;
        }
        *column = match nested_options::columns_within(wanted) {
            Some(inner) => {
                nested_options::column(retyped(column, inner)?, StringViewArray::new_null(rows.num_rows()))?
            }
            None => retyped(column, wanted)?,
        };
        is_changed = true;
    }
    if !is_changed {
        return Ok(rows);
    }
    let names = rows.schema_ref().fields().iter().map(|field| field.name());
    Ok(RecordBatch::try_from_iter_with_nullable(
        names.zip(columns).map(|(name, column)| (name, column, true)),
    )?)
}
