//! Gives a row for each element of a list.

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};

use super::project::cast_exact;
use super::{Downstream, Operator};
use crate::Result;
use crate::chunk::{CHUNK_ROWS, Chunk};

#[derive(Clone)]
pub struct UnnestOperator {
    /// The list, whose place its elements take.
    pub column: usize,
    /// Whether an empty or null list gives one row, with a null element.
    pub is_outer: bool,
    pub schema: SchemaRef,
}

impl Operator for UnnestOperator {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        let mut lists = chunk.batch.column(self.column).clone();
        if let DataType::LargeList(item) | DataType::FixedSizeList(item, _) = lists.data_type().clone() {
            lists = cast_exact(lists, &DataType::List(item))?;
        }
        let lists = lists.as_list::<i32>();
        let mut others = chunk;
        others.batch.remove_column(self.column);

        let mut places = lists.offsets().windows(2).enumerate().flat_map(|(row, ends)| {
            let elements = if lists.is_valid(row) { ends[0] as u32..ends[1] as u32 } else { 0..0 };
            let pad = (self.is_outer && elements.is_empty()).then_some(None);
            elements.map(Some).chain(pad).map(move |element| (row as u32, element))
        });
        loop {
            let (rows, elements): (Vec<u32>, Vec<Option<u32>>) = places.by_ref().take(CHUNK_ROWS).unzip();
            if rows.is_empty() {
                return Ok(());
            }
            let elements = take(lists.values(), &UInt32Array::from(elements), None)?;
            let spread = others.take(&rows.into())?;
            let mut columns = spread.batch.columns().to_vec();
            columns.insert(self.column, cast_exact(elements, self.schema.field(self.column).data_type())?);
            out.emit(spread.with_columns(&self.schema, columns)?)?;
        }
    }
}
