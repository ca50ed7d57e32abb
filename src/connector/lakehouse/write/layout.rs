//! How the rows of a Delta or Iceberg table are laid out in data files.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;

use crate::Result;
use crate::store::Location;

/// The columns, the partitioning and the folder of a table that exists.
#[derive(Clone)]
pub struct TableLayout {
    /// The table's own unique id. A table that is dropped and created again has another.
    pub table_id: String,
    /// The folder below which data files are written.
    pub data_folder: Location,
    pub columns: Vec<LayoutColumn>,
    /// The outermost folder comes first.
    pub partition_fields: Vec<LayoutPartitionField>,
    /// Tells `partition_fields` from the table's earlier ones. It is 0 if a table's partitioning cannot change.
    pub partition_spec_id: i32,
}

/// One top-level column of a table.
#[derive(Clone)]
pub struct LayoutColumn {
    /// The column as users know it, in the engine's types: `Utf8View`, `BinaryView`, microseconds, and UTC as the
    /// zone of an instant. The declared columns are matched to it by name, at every level.
    pub field: FieldRef,
    /// The column as a data file holds it: `field` with physical names, and with `PARQUET:field_id` in the metadata of
    /// each field that has an id. `None` if only the table's log holds the values, as with Delta's partition columns.
    pub stored_field: Option<FieldRef>,
    /// Whether the table has a default for this column, so that a writer may not fill it with nulls.
    pub has_default: bool,
}

/// Computes a partition value for each value of a column.
pub type PartitionTransform = Arc<dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync>;

/// One level of a table's partitioning.
#[derive(Clone)]
pub struct LayoutPartitionField {
    /// The name in the folders `name=value`.
    pub name: String,
    /// The index of the source column in [`TableLayout::columns`].
    pub column: usize,
    /// Gets the column in the type of [`LayoutColumn::field`]. `None` takes the values as they are.
    pub transform: Option<PartitionTransform>,
}
