//! Decides whether a row meets a variable's condition, without a call of DataFusion for each row.
//!
//! The terms that read only the current row are computed as a column. Any other condition is computed for a whole
//! block of rows when it is first asked for one of them, on a guess at what the others will be asked: a row that it
//! reads nearby, such as the one before, moves along with the current row, and one far back stays where it is. The
//! results are cached under that guess, so a wrong guess costs only time.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;
use foldhash::HashMap;

use super::expression::{MatchOperand, OperandReader};
use super::pattern::{LogicalOffset, MatchedRows};
use super::spec::MatchSpec;
use crate::Result;
use crate::operator::project::rows_satisfying;

const BLOCK_ROWS: u32 = u128::BITS;
/// A row is nearby up to this far before the current one, plus the offset of a `LAST`.
const MAX_NEARBY_DISTANCE: u32 = 16;
const MAX_CACHED_BLOCKS: usize = 1 << 14;

/// Tests the rows of one batch against the conditions of a pattern.
pub(super) struct ConditionEvaluator<'a> {
    spec: &'a MatchSpec,
    pub reader: OperandReader<'a>,
    /// For each variable, the rows that meet the terms that read only the current row. `None` if those fail on some
    /// row, which a match may never come to.
    columns: Vec<Option<BooleanBuffer>>,
    /// One bit for each row of a block. `None` if the condition fails on one of them.
    blocks: HashMap<BlockKey, Option<u128>>,
    /// The key of the latest question. This and `first_rows` are fields so that their allocations are reused.
    key: BlockKey,
    first_rows: Vec<u32>,
}

/// A condition, a block of current rows, and the rows that the condition's operands read for each of them.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct BlockKey {
    variable: usize,
    block: u32,
    operand_rows: Vec<Range<RowAnchor>>,
}

/// A bound of the rows that an operand reads, for any current row of a block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RowAnchor {
    /// This many rows before the end of the current row.
    Moving(u32),
    Fixed(u32),
}

impl RowAnchor {
    fn for_row(self, current_row: u32) -> u32 {
        match self {
            Self::Moving(distance) => (current_row + 1).saturating_sub(distance),
            Self::Fixed(row) => row,
        }
    }
}

impl<'a> ConditionEvaluator<'a> {
    pub fn new(spec: &'a MatchSpec, reader: OperandReader<'a>) -> Self {
        let mut columns = Vec::new();
        for condition in &spec.conditions {
            columns.push(rows_satisfying(&condition.current_row_terms, reader.rows).ok());
        }
        Self {
            spec,
            reader,
            columns,
            blocks: HashMap::default(),
            key: BlockKey::default(),
            first_rows: Vec::new(),
        }
    }

    /// One bit for each row, which is clear if no match can start at that row.
    pub fn possible_starts(&self) -> BooleanBuffer {
        let row_count = self.reader.rows.num_rows();
        let mut starts = BooleanBuffer::new_unset(row_count);
        for (variable, column) in self.spec.pattern.variables.iter().zip(&self.columns) {
            let Some(column) = column else { return BooleanBuffer::new_set(row_count) };
            starts = &starts | column;
            if variable.min_rows > 0 {
                break;
            }
        }
        starts
    }

    /// Whether the row after `partial` meets the condition of `variable`, which is the current one or a later one.
    #[inline]
    pub fn next_row_meets(&mut self, variable: usize, partial: MatchedRows) -> Result<bool> {
        if let Some(column) = &self.columns[variable] {
            let meets_terms = column.value(partial.end as usize);
            if !meets_terms || !self.spec.conditions[variable].reads_other_rows {
                return Ok(meets_terms);
            }
        }
        self.next_row_meets_whole(variable, partial)
    }

    fn next_row_meets_whole(&mut self, variable: usize, partial: MatchedRows) -> Result<bool> {
        let row = partial.end;
        self.set_key(variable, partial);
        let results = match self.blocks.get(&self.key) {
            Some(results) => *results,
            None => self.evaluate_block(),
        };
        match results {
            Some(bits) => Ok((bits >> (row % BLOCK_ROWS)) & 1 == 1),
            None => match self.evaluate(row..row + 1) {
                Ok(result) => Ok(result.value(0)),
                Err(error) => {
                    let name = &self.spec.pattern.variables[variable].name;
                    Err(error.with_prefix(format!("cannot compute the condition of {name}")))
                }
            },
        }
    }

    /// Sets the key for the question whether `variable` may take the row after `partial`. The condition sees that row
    /// as taken.
    fn set_key(&mut self, variable: usize, partial: MatchedRows) {
        let row = partial.end;
        self.first_rows.clear();
        self.first_rows.extend(partial.first_rows[..=variable].iter().map(|first_row| row.min(*first_row)));
        let extended = MatchedRows { first_rows: &self.first_rows, end: row + 1 };

        self.key.variable = variable;
        self.key.block = row / BLOCK_ROWS;
        self.key.operand_rows.clear();
        for operand in &self.spec.conditions[variable].whole.operands {
            let rows = operand.rows(extended);
            let max_distance = match operand {
                MatchOperand::Column { offset: LogicalOffset::Last(offset), .. } => {
                    offset.saturating_add(MAX_NEARBY_DISTANCE)
                }
                _ => MAX_NEARBY_DISTANCE,
            };
            let anchor = |bound: u32| match extended.end - bound {
                _ if rows.is_empty() => RowAnchor::Fixed(0),
                distance if distance <= max_distance => RowAnchor::Moving(distance),
                _ => RowAnchor::Fixed(bound),
            };
            self.key.operand_rows.push(anchor(rows.start)..anchor(rows.end));
        }
    }

    /// Computes and caches the results for the key's block.
    fn evaluate_block(&mut self) -> Option<u128> {
        let first_row = self.key.block * BLOCK_ROWS;
        let end = (first_row + BLOCK_ROWS).min(self.reader.rows.num_rows() as u32);
        let to_bits =
            |results: BooleanBuffer| results.set_indices().fold(0_u128, |bits, index| bits | (1 << index));
        let results = self.evaluate(first_row..end).ok().map(to_bits);
        if self.blocks.len() == MAX_CACHED_BLOCKS {
            self.blocks.clear();
        }
        self.blocks.insert(self.key.clone(), results);
        results
    }

    /// Computes the key's condition for each of `current_rows`.
    fn evaluate(&mut self, current_rows: Range<u32>) -> Result<BooleanBuffer> {
        let condition = &self.spec.conditions[self.key.variable].whole;
        let rows_of = |operand: usize, index: usize| {
            let current_row = current_rows.start + index as u32;
            let anchors = &self.key.operand_rows[operand];
            let end = anchors.end.for_row(current_row);
            anchors.start.for_row(current_row).min(end)..end
        };
        let operands = self.reader.read(condition, current_rows.len(), rows_of, None)?;
        rows_satisfying(&condition.exprs[0], &operands)
    }
}
