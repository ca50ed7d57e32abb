//! `UNNEST`: one row for each element of a list.

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};

use super::project::cast_exact;
use super::{Downstream, Operator};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk};

/// Repeats each input row once for each element of its list, with the element in place of the list.
#[derive(Clone)]
pub struct UnnestOperator {
    /// The index of the list column.
    pub column: usize,
    /// Whether an empty or null list emits one row with a null element, as in `LEFT JOIN UNNEST`.
    pub is_outer: bool,
    pub schema: SchemaRef,
}

impl Operator for UnnestOperator {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let mut other_columns = chunk;
        let mut lists = other_columns.batch.remove_column(self.column);
        if let DataType::LargeList(item) | DataType::FixedSizeList(item, _) = lists.data_type().clone() {
            lists = cast_exact(lists, &DataType::List(item))?;
        }
        let lists = lists.as_list::<i32>();

        // Each output row is the index of an input row and the index of an element, or no element.
        let mut output_rows = lists.offsets().windows(2).enumerate().flat_map(|(row, offsets)| {
            let elements = if lists.is_valid(row) { offsets[0] as u32..offsets[1] as u32 } else { 0..0 };
            let null_count = usize::from(self.is_outer && elements.is_empty());
            let nulls = std::iter::repeat_n(None, null_count);
            elements.map(Some).chain(nulls).map(move |element| (row as u32, element))
        });
        loop {
            let (rows, elements): (Vec<u32>, Vec<Option<u32>>) =
                output_rows.by_ref().take(CHUNK_ROWS).unzip();
            if rows.is_empty() {
                return Ok(());
            }
            let elements = take(lists.values(), &UInt32Array::from(elements), None)?;
            let repeated = other_columns.take(&rows.into())?;
            let mut columns = repeated.batch.columns().to_vec();
            columns.insert(self.column, cast_exact(elements, self.schema.field(self.column).data_type())?);
            out.emit(repeated.with_columns(&self.schema, columns)?)?;
        }
    }
}
