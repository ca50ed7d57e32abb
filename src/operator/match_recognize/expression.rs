//! Computes the expressions of `DEFINE` and `MEASURES` for many matches at once.
//!
//! Each *operand* of such an expression, like `LAST(A.price, 1)` or `SUM(B.price)`, reads a range of rows. The
//! operands are gathered into columns with one row for each match, and the rest is an ordinary expression on those.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::SchemaRef;

use super::pattern::{LogicalOffset, MatchedRows};
use crate::chunk::take_rows;
use crate::operator::aggregate::segment_tree::{SegmentTree, leaf_states};
use crate::operator::aggregate::{AggregateCall, cast_to_schema};
use crate::operator::project::{PhysicalExprRef, cast_exact};
use crate::{Error, Result};

/// A value that an expression reads from a match. A `variable` of `None` stands for all rows of the match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchOperand {
    /// A column of one row, which is null if there is no such row.
    Column { variable: Option<usize>, offset: LogicalOffset, column: usize },
    /// The result of the aggregate call with this index.
    Aggregate { variable: Option<usize>, call: usize },
    /// `MATCH_ROWTIME()`.
    Time,
}

impl MatchOperand {
    /// The rows of `matched` that the operand reads.
    #[inline]
    pub(super) fn rows(self, matched: MatchedRows) -> Range<u32> {
        match self {
            Self::Column { variable, offset, .. } => offset.select(matched.rows_of(variable)),
            Self::Aggregate { variable, .. } => matched.rows_of(variable),
            Self::Time => 0..0,
        }
    }
}

/// Expressions over the operands of a match.
pub struct MatchExprs {
    pub operands: Vec<MatchOperand>,
    /// One column for each operand.
    pub operand_schema: SchemaRef,
    pub exprs: Vec<PhysicalExprRef>,
}

/// The columns of the partial states of one aggregate call, with one state for each row.
pub(super) type RowStates = Vec<ArrayRef>;

/// Reads operands from one batch of rows.
pub(super) struct OperandReader<'a> {
    pub rows: &'a RecordBatch,
    calls: &'a [AggregateCall],
    /// A tree over all rows for each of the first calls. The other calls see only the rows that they are asked for.
    trees: Vec<SegmentTree<'a>>,
}

impl<'a> OperandReader<'a> {
    pub fn new(rows: &'a RecordBatch, calls: &'a [AggregateCall]) -> Self {
        Self { rows, calls, trees: Vec::new() }
    }

    /// Prepares the first `call_count` calls for many reads. It fails, and prepares none, if an argument fails on any row.
    /// `leading_states` is empty, or has for each call the states that stand in for those of the first rows.
    pub fn build_trees(&mut self, call_count: usize, leading_states: &[RowStates]) -> Result<()> {
        let mut trees = Vec::new();
        for (index, call) in self.calls[..call_count].iter().enumerate() {
            let mut leaves = leaf_states(call, self.rows)?;
            for (column, leading) in leaves.iter_mut().zip(leading_states.get(index).into_iter().flatten()) {
                let others = column.slice(leading.len(), column.len() - leading.len());
                let leading = cast_exact(leading.clone(), column.data_type())?;
                *column = concat(&[leading.as_ref(), others.as_ref()])?;
            }
            trees.push(SegmentTree::new(call, leaves, self.rows)?);
        }
        self.trees = trees;
        Ok(())
    }

    /// For each call that has a tree, the partial state of each of `ranges`.
    pub fn partial_states(&mut self, ranges: &[Range<u32>]) -> Result<Vec<RowStates>> {
        self.trees.iter_mut().map(|tree| tree.states(ranges)).collect()
    }

    /// The operands of `exprs` for `count` matches. `rows_of` takes the index of an operand and that of a match, and
    /// returns the rows to read. `times` has each match's `MATCH_ROWTIME()`.
    pub fn read(
        &mut self,
        exprs: &MatchExprs,
        count: usize,
        rows_of: impl Fn(usize, usize) -> Range<u32>,
        times: Option<&ArrayRef>,
    ) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(exprs.operands.len());
        for (operand_index, operand) in exprs.operands.iter().enumerate() {
            let ranges = (0..count).map(|index| rows_of(operand_index, index));
            columns.push(match *operand {
                MatchOperand::Column { column, .. } => {
                    let indices: UInt32Array = ranges.map(|mut rows| rows.next()).collect();
                    take(self.rows.column(column), &indices, None)?
                }
                MatchOperand::Aggregate { call, .. } => self.aggregate(call, &ranges.collect::<Vec<_>>())?,
                MatchOperand::Time => times.cloned().ok_or_else(|| Error::internal("a match has no time"))?,
            });
        }
        cast_to_schema(&exprs.operand_schema, columns, count)
    }

    fn aggregate(&mut self, call: usize, ranges: &[Range<u32>]) -> Result<ArrayRef> {
        match self.trees.get_mut(call) {
            Some(tree) => tree.evaluate(ranges),
            None => aggregate_ranges(&self.calls[call], self.rows, ranges),
        }
    }
}

/// The result of `call` for each of `ranges`. Its arguments are computed for no row outside the ranges.
fn aggregate_ranges(call: &AggregateCall, rows: &RecordBatch, ranges: &[Range<u32>]) -> Result<ArrayRef> {
    let covered = covered_rows(ranges.to_vec());
    let renumbered: Vec<Range<u32>> = ranges
        .iter()
        .map(|range| {
            let start = position_among(&covered, range.start);
            start..start + (range.end - range.start)
        })
        .collect();
    // A tree needs at least one row, so one of nulls stands in where the ranges are all empty.
    let indices = if covered.is_empty() { UInt32Array::new_null(1) } else { UInt32Array::from(covered) };
    let covered_batch = take_rows(rows, &indices)?;
    SegmentTree::new(call, leaf_states(call, &covered_batch)?, &covered_batch)?.evaluate(&renumbered)
}

/// The rows that lie in any of `ranges`, ascending and each once.
pub(super) fn covered_rows(mut ranges: Vec<Range<u32>>) -> Vec<u32> {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut rows: Vec<u32> = Vec::new();
    for range in ranges {
        let first_new_row = rows.last().map_or(range.start, |last| range.start.max(last + 1));
        rows.extend(first_new_row..range.end);
    }
    rows
}

/// How many of the ascending `rows` come before `row`.
pub(super) fn position_among(rows: &[u32], row: u32) -> u32 {
    rows.partition_point(|other| *other < row) as u32
}
