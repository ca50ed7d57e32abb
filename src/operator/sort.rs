//! Puts a complete set of rows in order.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, AsArray, DynComparator, RecordBatch, UInt32Array, make_comparator};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Int64Type};

use super::Downstream;
use super::project::{Formula, evaluate};
use super::window::Closing;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, concat_rows, take_rows};
use crate::float::canonical;
use crate::time::ticks_of;

/// An `ORDER BY`, and what settles its ties so that the answer is always the same.
#[derive(Clone)]
pub struct Order {
    pub by: Vec<(Formula, SortOptions)>,
    pub ties: Ties,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ties {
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
            DataType::Timestamp(..) => Some(ticks_of(column)?),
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
        let column = canonical(column);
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
pub struct Comparison {
    by: Vec<Compare>,
    values: Vec<Compare>,
    ties: Ties,
}

impl Order {
    /// The indices of the rows, in order.
    pub fn indices(&self, rows: &RecordBatch) -> Result<Vec<u32>> {
        let comparison = self.within(rows)?;
        let mut order: Vec<u32> = (0..rows.num_rows() as u32).collect();
        order.sort_unstable_by(|a, b| comparison.of(*a, *b));
        Ok(order)
    }

    pub fn within(&self, rows: &RecordBatch) -> Result<Comparison> {
        let by = self.by.iter().map(|(formula, options)| Compare::new(&evaluate(formula, rows)?, *options));
        let values = rows
            .columns()
            .iter()
            .filter(|column| self.ties == Ties::ByValue && !column.data_type().is_null());
        let values = values.map(|column| Compare::any(column, SortOptions::default()));
        Ok(Comparison {
            by: by.collect::<Result<_>>()?,
            values: values.collect::<Result<_>>()?,
            ties: self.ties,
        })
    }
}

impl Comparison {
    /// By the `ORDER BY` alone.
    pub fn of_peers(&self, a: u32, b: u32) -> Ordering {
        first_difference(&self.by, a, b)
    }

    /// With no ties.
    #[inline]
    pub fn of(&self, a: u32, b: u32) -> Ordering {
        if let Some(Compare::Numbers(first)) = self.by.first()
            && first[a as usize] != first[b as usize]
        {
            return first[a as usize].cmp(&first[b as usize]);
        }
        self.of_any(a, b)
    }

    #[inline(never)]
    fn of_any(&self, a: u32, b: u32) -> Ordering {
        self.of_peers(a, b).then_with(|| match self.ties {
            Ties::FirstToArrive => a.cmp(&b),
            Ties::LastToArrive => b.cmp(&a),
            Ties::ByValue => first_difference(&self.values, a, b).then(a.cmp(&b)),
        })
    }
}

fn first_difference(columns: &[Compare], a: u32, b: u32) -> Ordering {
    columns.iter().map(|compare| compare.of(a, b)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

impl Closing for Order {
    fn as_order(&self) -> Option<&Order> {
        Some(self)
    }

    fn close(&mut self, sides: &[Vec<RecordBatch>], out: &mut dyn Downstream) -> Result<()> {
        if sides[0].is_empty() {
            return Ok(());
        }
        let rows = concat_rows(&sides[0])?;
        let order = self.indices(&rows)?;
        (order.chunks(CHUNK_ROWS))
            .try_for_each(|part| out.emit(take_rows(&rows, &UInt32Array::from(part.to_vec()))?.into()))
    }
}
