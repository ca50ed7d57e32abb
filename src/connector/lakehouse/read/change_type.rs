//! Reads the column `_change_type`, in which a change data file records what each row does to its table.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};

use crate::chunk::{ChangeSign, Chunk, RowKind};
use crate::format::parquet::StoredField;
use crate::{Error, Result};

const CHANGE_TYPE_COLUMN: &str = "_change_type";

/// The column as it is decoded.
pub fn change_type_field() -> FieldRef {
    Arc::new(Field::new(CHANGE_TYPE_COLUMN, DataType::Utf8View, true))
}

/// The column as a file holds it.
pub fn stored_change_type() -> StoredField {
    let name = CHANGE_TYPE_COLUMN.to_owned();
    StoredField { physical_names: vec![name.clone()], name, ..StoredField::default() }
}

/// Turns the last column of `chunk`, which is the change type, into row kinds. Returns which rows have `sign`.
pub fn take_change_types(chunk: &mut Chunk, sign: ChangeSign) -> Result<BooleanBuffer> {
    let change_types = chunk.batch.remove_column(chunk.batch.num_columns() - 1);
    let row_kinds: Arc<[RowKind]> =
        change_types.as_string_view().iter().map(row_kind).collect::<Result<_>>()?;
    let has_sign: BooleanArray = row_kinds.iter().map(|kind| kind.sign() == sign).collect();
    chunk.row_kinds = Some(row_kinds);
    Ok(has_sign.into_parts().0)
}

fn row_kind(change_type: Option<&str>) -> Result<RowKind> {
    match change_type {
        Some("insert") => Ok(RowKind::Insert),
        Some("update_preimage") => Ok(RowKind::UpdateBefore),
        Some("update_postimage") => Ok(RowKind::UpdateAfter),
        Some("delete") => Ok(RowKind::Delete),
        Some(other) => Err(Error::failed(format!("'{other}' is no {CHANGE_TYPE_COLUMN}"))),
        None => Err(Error::failed(format!("a change has no {CHANGE_TYPE_COLUMN}"))),
    }
}
