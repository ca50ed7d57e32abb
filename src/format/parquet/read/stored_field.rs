//! Gives the columns of a Parquet file the names that they have in a table, which may have renamed them since.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::format::schema::find_field;

/// A column of a table, or a part of one, and how to find it in the table's files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredField {
    /// The field's name in the table.
    pub name: String,
    /// The Parquet field id. If it is set and the file has ids, only the id counts.
    pub id: Option<i32>,
    /// The names that the field may have in a file, for when no id counts.
    pub physical_names: Vec<String>,
    /// Whether the table's type is an instant. Some writers do not mark such a timestamp as one in their files.
    pub is_instant: bool,
    /// The fields of a struct. For a list, its element, and for a map, its key and its value: those match by position,
    /// and only their own children count.
    pub children: Vec<StoredField>,
}

impl StoredField {
    /// The index of this field among the `fields` of a file.
    fn find_in(&self, fields: &Fields) -> Option<usize> {
        if self.id.is_some() && fields.iter().any(|field| field_id(field).is_some()) {
            return fields.iter().position(|field| field_id(field) == self.id);
        }
        self.physical_names.iter().find_map(|name| find_field(fields, name))
    }
}

fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// The `fields` of a file under their names in the table. A field that the table lacks gets a name that no table has,
/// so that a dropped column is not taken for a later one of its name.
pub fn with_table_names(fields: &Fields, table: &[StoredField]) -> Fields {
    let mut renamed: Vec<FieldRef> = Vec::with_capacity(fields.len());
    for (index, field) in fields.iter().enumerate() {
        renamed.push(Arc::new(field.as_ref().clone().with_name(format!("\0{index}"))));
    }
    for stored in table {
        if let Some(index) = stored.find_in(fields) {
            renamed[index] =
                Arc::new(with_nested_names(&fields[index], Some(stored)).with_name(&stored.name));
        }
    }
    renamed.into()
}

/// `field` with the table's names for the fields inside it.
fn with_nested_names(field: &Field, stored: Option<&StoredField>) -> Field {
    let children = stored.map_or(&[][..], |stored| &stored.children);
    let data_type = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(with_table_names(members, children)),
        DataType::List(item) => DataType::List(Arc::new(with_nested_names(item, children.first()))),
        DataType::Map(entries, is_sorted) if let DataType::Struct(pair) = entries.data_type() => {
            let pair =
                pair.iter().enumerate().map(|(index, part)| with_nested_names(part, children.get(index)));
            let entries = entries.as_ref().clone().with_data_type(DataType::Struct(pair.collect()));
            DataType::Map(Arc::new(entries), *is_sorted)
        }
        DataType::Timestamp(unit, None) if stored.is_some_and(|stored| stored.is_instant) => {
            DataType::Timestamp(*unit, Some("UTC".into()))
        }
        other => other.clone(),
    };
    field.clone().with_data_type(data_type)
}

/// `values` as `data_type`, which differs from their own type at most in names and zones. Copies no value.
pub fn relabel(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if values.data_type() == data_type {
        return Ok(values.clone());
    }
    Ok(make_array(relabel_data(values.to_data(), data_type)?))
}

fn relabel_data(data: ArrayData, data_type: &DataType) -> Result<ArrayData> {
    let child_fields = match data_type {
        DataType::Struct(members) => &members[..],
        DataType::List(child) | DataType::Map(child, _) => std::slice::from_ref(child),
        DataType::Timestamp(..) => &[],
        _ => return Ok(data),
    };
    let mut children = Vec::with_capacity(child_fields.len());
    for (child, field) in data.child_data().iter().zip(child_fields) {
        children.push(relabel_data(child.clone(), field.data_type())?);
    }
    Ok(data.into_builder().data_type(data_type.clone()).child_data(children).build()?)
}
