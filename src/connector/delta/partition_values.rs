//! The partition values of a data file, which only the log holds, as text.

use std::collections::HashMap;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::cast;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use delta_kernel::Snapshot;
use delta_kernel::schema::{DataType as DeltaType, PrimitiveType, StructField};

use super::schema::FieldUse;
use crate::connector::lakehouse::read::ColumnValue;
use crate::format::parse_column;
use crate::{Error, Result};

/// The partition values of one file by their physical names. A null is absent, or is an empty text.
pub type LoggedPartitionValues = HashMap<String, String>;

/// A column that a table is partitioned by.
pub struct DeltaPartitionColumn {
    pub field: StructField,
    pub physical_name: String,
}

/// The table's partition columns, outermost first.
pub fn partition_columns(snapshot: &Snapshot) -> Vec<DeltaPartitionColumn> {
    let configuration = snapshot.table_configuration();
    let schema = snapshot.schema();
    let fields = configuration.logical_partition_columns().iter().filter_map(|name| schema.field(name));
    let column = |field: &StructField| DeltaPartitionColumn {
        physical_name: field.physical_name(configuration.column_mapping_mode()).to_owned(),
        field: field.clone(),
    };
    fields.map(column).collect()
}

/// Whether two versions of a table have the same partition columns, perhaps under other names.
pub fn is_partitioned_alike(left: &Snapshot, right: &Snapshot) -> bool {
    let physical_names =
        |snapshot| partition_columns(snapshot).into_iter().map(|column| column.physical_name);
    physical_names(left).eq(physical_names(right))
}

impl DeltaPartitionColumn {
    /// This column's value among a file's `values`, as an array of one row.
    pub fn parse(&self, values: &LoggedPartitionValues) -> Result<ColumnValue> {
        let name = self.field.name();
        let data_type = FieldUse::Write.data_type(&self.field.data_type)?;
        let text = values.get(&self.physical_name).filter(|text| !text.is_empty());
        let value = match (text, &self.field.data_type) {
            // The kernel wants exactly the column's scale, which a value lacks if its column was widened since.
            (Some(text), DeltaType::Primitive(PrimitiveType::Decimal(_))) => {
                parse_column([Some(text.as_str())], &data_type, "UTC")
                    .map_err(|error| error.with_prefix(format!("the partition column {name}")))?
            }
            (Some(text), DeltaType::Primitive(primitive)) => {
                let parsed = primitive.parse_scalar(text).and_then(|scalar| scalar.to_array(1));
                let unreadable =
                    |_| Error::failed(format!("the partition value '{text}' of {name} is no {primitive}"));
                cast(&parsed.map_err(unreadable)?, &data_type)?
            }
            _ => new_null_array(&data_type, 1),
        };
        Ok((name.clone(), value))
    }
}

/// The text of a partition value, which is an array of one row. `None` for a null.
pub fn partition_text(value: &ArrayRef) -> Result<Option<String>> {
    if value.is_null(0) {
        return Ok(None);
    }
    let options = FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
    let text = ArrayFormatter::try_new(value, &options)?.value(0).try_to_string()?;
    // The JVM does not read Rust's spelling of an infinity.
    Ok(Some(if value.data_type().is_floating() { text.replace("inf", "Infinity") } else { text }))
}
