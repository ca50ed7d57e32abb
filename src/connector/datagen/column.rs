//! The description of the values that `datagen` generates for one column.

use arrow::datatypes::DataType;

/// Says how the values of one column, or of one nested field, are generated.
#[derive(Clone, Debug)]
pub struct GeneratedColumn {
    pub data_type: DataType,
    pub generator: ValueGenerator,
    /// Seeds the random values, so that they differ from column to column.
    pub seed: u64,
    /// The share of the values that are null, from 0 to 1.
    pub null_rate: f64,
}

/// The kind and range of a column's values. All bounds are inclusive.
#[derive(Clone, Debug)]
pub enum ValueGenerator {
    /// Counts up from `start`. The table ends when it has reached `end`.
    Sequence {
        start: i64,
        end: i64,
    },
    Boolean,
    Integer {
        min: i64,
        max: i64,
    },
    /// The bounds are unscaled values.
    Decimal {
        min: i128,
        max: i128,
    },
    Float {
        min: f64,
        max: f64,
    },
    /// A string or binary value of `length` bytes. With a variable length, of 1 to `length` bytes.
    Bytes {
        length: usize,
        is_variable_length: bool,
    },
    /// The current date or time. A timestamp lies up to `max_past_millis` before the current time.
    CurrentTime {
        max_past_millis: u64,
    },
    /// An array of `item`, or a map whose `item` is a row of a key and a value.
    Collection {
        length: usize,
        item: Box<GeneratedColumn>,
    },
    Row(Vec<GeneratedColumn>),
}

impl GeneratedColumn {
    /// The number of rows after which a sequence in this column runs out. `None` if the column has no sequence.
    pub fn max_rows(&self) -> Option<u64> {
        match &self.generator {
            ValueGenerator::Sequence { start, end } => Some(end.abs_diff(*start).saturating_add(1)),
            ValueGenerator::Collection { length, item } => item.max_rows()?.checked_div(*length as u64),
            ValueGenerator::Row(fields) => fields.iter().filter_map(Self::max_rows).min(),
            _ => None,
        }
    }

    /// About how much memory one value takes.
    fn value_bytes(&self) -> u64 {
        const VIEW_BYTES: u64 = 16;
        const OFFSET_BYTES: u64 = 4;
        const PRIMITIVE_BYTES: u64 = 8;
        match &self.generator {
            ValueGenerator::Bytes { length, .. } => (*length as u64).saturating_add(VIEW_BYTES),
            ValueGenerator::Collection { length, item } => {
                (*length as u64).saturating_mul(item.value_bytes()).saturating_add(OFFSET_BYTES)
            }
            // A row counts for at least one byte, even if it has no fields.
            ValueGenerator::Row(fields) => row_bytes(fields).saturating_add(1),
            _ => PRIMITIVE_BYTES,
        }
    }
}

/// About how much memory one row of these columns takes.
pub fn row_bytes(columns: &[GeneratedColumn]) -> u64 {
    columns.iter().map(GeneratedColumn::value_bytes).fold(0, u64::saturating_add)
}
