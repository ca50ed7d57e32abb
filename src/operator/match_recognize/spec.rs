//! What a `MATCH_RECOGNIZE` operator computes: its keys, its order, its pattern and its expressions.

use arrow::datatypes::{SchemaRef, TimeUnit};

use super::expression::{MatchExprs, MatchOperand};
use super::pattern::{LogicalOffset, RowPattern};
use crate::operator::aggregate::AggregateCall;
use crate::operator::project::PhysicalExprRef;
use crate::operator::sort::SortOrder;
use crate::time::ticks_per_second;

const MILLIS_PER_SECOND: u128 = 1000;

/// A compiled `MATCH_RECOGNIZE`.
pub struct MatchSpec {
    /// The columns of `PARTITION BY`.
    pub partition_key: Vec<usize>,
    /// The order of a key's rows. Its ties go by arrival.
    pub order: SortOrder,
    /// The first sort key, if it is an ascending timestamp.
    pub time: Option<MatchTime>,
    pub pattern: RowPattern,
    /// One for each variable.
    pub conditions: Vec<VariableCondition>,
    /// One expression for each column of `schema`.
    pub output: MatchExprs,
    /// The aggregate calls of the conditions, and then those of the output.
    pub aggregates: Vec<AggregateCall>,
    /// How many of `aggregates` belong to the conditions.
    pub condition_aggregate_count: usize,
    pub schema: SchemaRef,
}

/// The column of the timestamps that order the rows.
#[derive(Clone, Copy)]
pub struct MatchTime {
    pub column: usize,
    pub unit: TimeUnit,
}

/// The `DEFINE` of one variable.
pub struct VariableCondition {
    /// The condition, as the only expression.
    pub whole: MatchExprs,
    /// Those terms of the condition's `AND` that read only the current row, over the input's columns.
    pub current_row_terms: PhysicalExprRef,
    /// Whether the condition has any other term.
    pub reads_other_rows: bool,
}

impl MatchSpec {
    /// The interval of `WITHIN` in ticks of the time column, rounded up.
    pub(super) fn within_ticks(&self) -> Option<i64> {
        let millis = self.pattern.within_millis? as u128;
        let ticks = (millis * ticks_per_second(self.time?.unit) as u128).div_ceil(MILLIS_PER_SECOND);
        Some(i64::try_from(ticks).unwrap_or(i64::MAX))
    }

    /// The operands of the conditions of `first_variable` and of all after it.
    pub(super) fn operands_from(&self, first_variable: usize) -> impl Iterator<Item = MatchOperand> {
        self.conditions[first_variable..]
            .iter()
            .flat_map(|condition| condition.whole.operands.iter().copied())
    }

    /// How many rows from either end of a variable's rows a quantifier counts, or a condition reads one by one.
    pub(super) fn reach(&self) -> u32 {
        let mut reach = 1;
        for variable in &self.pattern.variables {
            reach = reach.max(variable.max_rows.unwrap_or(variable.min_rows));
        }
        for operand in self.operands_from(0) {
            if let MatchOperand::Column { offset, .. } = operand {
                let (LogicalOffset::First(rows) | LogicalOffset::Last(rows)) = offset;
                reach = reach.max(rows.saturating_add(1));
            }
        }
        reach
    }
}
