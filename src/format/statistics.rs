//! The row count and the column statistics of a written file, as a table format such as Delta or Iceberg records them.
//! The checkpoints of such a table's sink store them, so the serialized names must stay.

use serde::{Deserialize, Serialize};

/// What is known about the rows of one complete file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileStatistics {
    pub row_count: u64,
    /// One entry for each leaf column, in the file's order. Empty for a format that stores no statistics.
    pub columns: Vec<FileColumnStatistics>,
}

/// The statistics of one leaf column over a whole file. `None` means unknown, or that the column has no value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileColumnStatistics {
    /// The names that lead from the top-level column to the leaf.
    pub path: Vec<String>,
    /// The id by which a table format knows the leaf, if the file has one.
    pub field_id: Option<i32>,
    pub null_count: Option<u64>,
    /// No value is below this bound. The bound of a long string may be cut short, and so be no value of the column.
    pub min: Option<ColumnBound>,
    /// No value is above this bound. A column that holds a NaN has neither bound.
    pub max: Option<ColumnBound>,
}

/// A lower or upper bound of a column, as the file stores the value. The column's type gives it its unit or scale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnBound {
    Boolean(bool),
    /// An integer, the ticks of a date or time, or the unscaled value of a narrow decimal.
    Integer(i64),
    /// A finite number. An infinite bound is left out, since JSON cannot hold it.
    Float(f64),
    /// The unscaled value of a wide decimal, in big-endian two's complement.
    Decimal(Vec<u8>),
    /// A string in UTF-8, or a binary value.
    Bytes(Vec<u8>),
}
