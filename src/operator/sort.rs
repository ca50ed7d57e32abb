//! Puts a complete set of rows in order.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, AsArray, DynComparator, RecordBatch, UInt32Array, make_comparator};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Int64Type};

use super::Downstream;
use super::project::{PhysicalExprRef, evaluate};
use super::window::WindowEvaluator;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, concat_rows, take_rows};
use crate::float::canonicalize_floats;
use crate::time::raw_ticks;

/// An `ORDER BY`, and what settles its ties so that the answer is always the same.
#[derive(Clone)]
pub struct SortOrder {
    pub keys: Vec<(PhysicalExprRef, SortOptions)>,
    pub tie_break: TieBreak,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TieBreak {
    FirstToArrive,
    LastToArrive,
    /// The rows have no arrival order that holds at every parallelism, so their other values decide.
    ByValue,
}

/// Compares the rows of one column.
enum Compare {
    /// Values that ascend as the rows do.
    Numbers(ScalarBuffer<i64>),
    Any(DynComparator),
}

impl Compare {
    fn new(column: &ArrayRef, options: SortOptions) -> Result<Self> {
        let numbers = match column.data_type() {
            _ if column.null_count() > 0 => None,
            DataType::Timestamp(..) => Some(raw_ticks(column)?),
            DataType::Int32 | DataType::Int64 => {
                Some(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
            }
            _ => None,
        };
        Ok(match numbers {
            Some(numbers) if options.descending => {
                Self::Numbers(numbers.iter().map(|number| !number).collect())
            }
            Some(numbers) => Self::Numbers(numbers),
            None => Self::any(column, options)?,
        })
    }

    fn any(column: &ArrayRef, options: SortOptions) -> Result<Self> {
        let column = canonicalize_floats(column);
        Ok(Self::Any(make_comparator(&column, &column, options)?))
    }

    #[inline]
    fn of(&self, a: u32, b: u32) -> Ordering {
        match self {
            Self::Numbers(numbers) => numbers[a as usize].cmp(&numbers[b as usize]),
            Self::Any(compare) => compare(a as usize, b as usize),
        }
    }
}

/// Compares the rows of one batch.
pub struct RowComparator {
    by: Vec<Compare>,
    values: Vec<Compare>,
    ties: TieBreak,
}

impl SortOrder {
    /// The indices of the rows, in order.
    pub fn sort_to_indices(&self, rows: &RecordBatch) -> Result<Vec<u32>> {
        let comparison = self.comparator(rows)?;
        let mut order: Vec<u32> = (0..rows.num_rows() as u32).collect();
        order.sort_unstable_by(|a, b| comparison.compare(*a, *b));
        Ok(order)
    }

    pub fn comparator(&self, rows: &RecordBatch) -> Result<RowComparator> {
        let by = self.keys.iter().map(|(formula, options)| Compare::new(&evaluate(formula, rows)?, *options));
        let values = rows
            .columns()
            .iter()
            .filter(|column| self.tie_break == TieBreak::ByValue && !column.data_type().is_null());
        let values = values.map(|column| Compare::any(column, SortOptions::default()));
        Ok(RowComparator {
            by: by.collect::<Result<_>>()?,
            values: values.collect::<Result<_>>()?,
            ties: self.tie_break,
        })
    }
}

impl RowComparator {
    /// By the `ORDER BY` alone.
    pub fn compare_sort_keys(&self, a: u32, b: u32) -> Ordering {
        first_difference(&self.by, a, b)
    }

    /// With no ties.
    #[inline]
    pub fn compare(&self, a: u32, b: u32) -> Ordering {
        if let Some(Compare::Numbers(first)) = self.by.first()
            && first[a as usize] != first[b as usize]
        {
            return first[a as usize].cmp(&first[b as usize]);
        }
        self.of_any(a, b)
    }

    #[inline(never)]
    fn of_any(&self, a: u32, b: u32) -> Ordering {
        self.compare_sort_keys(a, b).then_with(|| match self.ties {
            TieBreak::FirstToArrive => a.cmp(&b),
            TieBreak::LastToArrive => b.cmp(&a),
            TieBreak::ByValue => first_difference(&self.values, a, b).then(a.cmp(&b)),
        })
    }
}

fn first_difference(columns: &[Compare], a: u32, b: u32) -> Ordering {
    columns.iter().map(|compare| compare.of(a, b)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

impl WindowEvaluator for SortOrder {
    fn sort_order(&self) -> Option<&SortOrder> {
        Some(self)
    }

    fn evaluate(&mut self, sides: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        if sides[0].is_empty() {
            return Ok(());
        }
        let rows = concat_rows(&sides[0])?;
        let order = self.sort_to_indices(&rows)?;
        (order.chunks(CHUNK_ROWS))
            .try_for_each(|part| out.emit(take_rows(&rows, &UInt32Array::from(part.to_vec()))?.into()))
    }
}
