//! Which pairs of rows match, and what rows a join makes of them. Side 0 is the left.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_plan::joins::utils::JoinFilter;

use crate::Result;
use crate::chunk::{Chunk, new_batch};
use crate::operator::project::{cast_exact, evaluate};

/// For each pair, its row on each side.
pub type Pairs = [Vec<u32>; 2];

pub struct JoinSpec {
    pub join_type: JoinType,
    /// The columns of each side that must be equal.
    pub keys: [Vec<usize>; 2],
    /// Those of them in which a null matches nothing.
    pub null_rejecting_keys: [Vec<usize>; 2],
    pub filter: Option<JoinFilter>,
    /// How many columns of each side are its own. Keys and the like follow them.
    pub output_widths: [usize; 2],
    pub schema: SchemaRef,
}

/// `[own, other]` as left and right, where `own` is on `side`. It is its own inverse.
pub fn by_side<T>(side: usize, [own, other]: [T; 2]) -> [T; 2] {
    if side == 0 { [own, other] } else { [other, own] }
}

/// The given rows of some columns. A null index gives nulls.
fn gather(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    let first = rows.values().first().copied().unwrap_or(0);
    let is_stretch =
        rows.null_count() == 0 && rows.values().iter().zip(first..).all(|(row, next)| *row == next);
    let one = |column: &ArrayRef| match column.len() {
        0 => Ok(new_null_array(column.data_type(), rows.len())),
        _ if is_stretch => Ok(column.slice(first as usize, rows.len())),
        _ => Ok(take(column, rows, None)?),
    };
    columns.iter().map(one).collect()
}

impl JoinSpec {
    pub fn emits_pairs(&self) -> bool {
        matches!(self.join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
    }

    /// Whether a row of `side` is in the result on its own, given whether it has a match.
    pub fn emits_alone(&self, side: usize, matched: bool) -> bool {
        use JoinType::*;
        match (self.join_type, side) {
            (Full, _) | (Left | LeftAnti, 0) | (Right | RightAnti, 1) => !matched,
            (LeftSemi, 0) | (RightSemi, 1) => matched,
            (LeftMark, 0) | (RightMark, 1) => true,
            _ => false,
        }
    }

    /// Whether it matters to the result if a row of `side` has a match.
    pub fn tracks_matches(&self, side: usize) -> bool {
        self.emits_alone(side, true) || self.emits_alone(side, false)
    }

    pub fn key(&self, side: usize, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.keys[side].iter().map(|column| rows.column(*column).clone()).collect()
    }

    /// Null for the rows that cannot match anything, if there are any.
    pub fn matchable(&self, side: usize, rows: &RecordBatch) -> Option<NullBuffer> {
        let nulls = self.null_rejecting_keys[side].iter().map(|column| rows.column(*column).logical_nulls());
        nulls
            .fold(None, |all, own| NullBuffer::union(all.as_ref(), own.as_ref()))
            .filter(|all| all.null_count() > 0)
    }

    /// Those of the pairs, whose keys are equal, that meet the rest of the condition.
    pub fn passing(&self, rows: [&RecordBatch; 2], pairs: Pairs) -> Result<Pairs> {
        let Some(filter) = self.filter.as_ref().filter(|_| !pairs[0].is_empty()) else { return Ok(pairs) };
        let pairs = pairs.map(UInt32Array::from);
        let mut columns = Vec::new();
        for read in filter.column_indices() {
            let side = usize::from(read.side == JoinSide::Right);
            columns.extend(gather(&rows[side].columns()[read.index..=read.index], &pairs[side])?);
        }
        let both = new_batch(filter.schema(), columns, pairs[0].len())?;
        let met = cast_exact(evaluate(filter.expression(), &both)?, &DataType::Boolean)?;
        let met = met.as_boolean();
        let met = met.nulls().map_or_else(|| met.values().clone(), |known| known.inner() & met.values());
        Ok(pairs.map(|rows| met.set_indices().map(|pair| rows.value(pair)).collect()))
    }

    /// The result for some pairs, where a null stands for no row.
    pub fn paired(&self, rows: [&RecordBatch; 2], pairs: [&UInt32Array; 2]) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for side in 0..2 {
            columns.extend(gather(&rows[side].columns()[..self.output_widths[side]], pairs[side])?);
        }
        new_batch(&self.schema, columns, pairs[0].len())
    }

    /// The result for some rows of `side` that it [`Self::emits_alone`].
    pub fn alone(
        &self,
        side: usize,
        rows: &RecordBatch,
        picked: &UInt32Array,
        matched: BooleanArray,
    ) -> Result<RecordBatch> {
        let mut columns = gather(&rows.columns()[..self.output_widths[side]], picked)?;
        if self.emits_pairs() {
            let others = if side == 0 {
                self.output_widths[0]..self.schema.fields().len()
            } else {
                0..self.output_widths[0]
            };
            let nulls =
                others.map(|column| new_null_array(self.schema.field(column).data_type(), picked.len()));
            columns = by_side(side, [columns, nulls.collect()]).concat();
        } else if columns.len() < self.schema.fields().len() {
            columns.push(std::sync::Arc::new(matched));
        }
        new_batch(&self.schema, columns, picked.len())
    }

    /// The result for a stretch of a stream on `side`, in its order, given all its pairs with a table.
    pub fn enriched(
        &self,
        side: usize,
        (stream, stretch): (&Chunk, Range<u32>),
        table: &RecordBatch,
        pairs: Pairs,
    ) -> Result<Chunk> {
        let [own, other] = by_side(side, pairs);
        let (own, other): (UInt32Array, UInt32Array) = if self.emits_alone(side, false) {
            let (mut all, mut next) = ((Vec::new(), Vec::new()), stretch.start);
            for (row, partner) in own.into_iter().zip(other) {
                all.extend((next..row).map(|row| (row, None)).chain([(row, Some(partner))]));
                next = row + 1;
            }
            all.extend((next..stretch.end).map(|row| (row, None)));
            (all.0.into(), all.1.into())
        } else {
            (own.into(), other.into())
        };
        let batch = self.paired(by_side(side, [&stream.batch, table]), by_side(side, [&own, &other]))?;
        Ok(stream.with_metadata_of_rows(batch, own.values().iter().map(|row| *row as usize)))
    }
}
