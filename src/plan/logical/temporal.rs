//! The logical node of a join with `FOR SYSTEM_TIME AS OF`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, JoinConstraint, JoinType, NullEquality, Result as DfResult};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, UserDefinedLogicalNodeCore};

use super::extension::{as_extension, equal_or_unordered, extension_plan};
use crate::{Error, Result};

/// Joins each row on the left with the table on the right as it was at that row's `time`.
///
/// No filter moves below this node. There, a filter on the table would bring back a version that had been replaced.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TemporalJoinNode {
    /// The join, with its whole condition in `filter` and nothing in `on`.
    pub join: Join,
    /// The expression after `AS OF`, over the left input.
    pub time: Expr,
}

/// The top node of `plan` if it is a join, with or without `FOR SYSTEM_TIME AS OF`.
pub fn as_join(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Join(join) => Some(join),
        _ => as_extension::<TemporalJoinNode>(plan).map(|node| &node.join),
    }
}

impl TemporalJoinNode {
    /// Builds the plan of a temporal join. `inputs` are the left and the right one.
    pub fn plan(
        inputs: [LogicalPlan; 2],
        time: Expr,
        join_type: JoinType,
        condition: Expr,
    ) -> Result<LogicalPlan> {
        if !matches!(join_type, JoinType::Inner | JoinType::Left) {
            let error = Error::unsupported("FOR SYSTEM_TIME AS OF in a join that is not inner or left");
            return Err(error.near("SYSTEM_TIME"));
        }
        Ok(extension_plan(Self::new(inputs, time, join_type, condition)?))
    }

    fn new(inputs: [LogicalPlan; 2], time: Expr, join_type: JoinType, condition: Expr) -> DfResult<Self> {
        let [left, right] = inputs.map(Arc::new);
        let is_null_aware = false;
        let join = Join::try_new(
            left,
            right,
            Vec::new(),
            Some(condition),
            join_type,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            is_null_aware,
        )?;
        Ok(Self { join, time })
    }
}

impl PartialOrd for TemporalJoinNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        equal_or_unordered(self, other)
    }
}

impl UserDefinedLogicalNodeCore for TemporalJoinNode {
    fn name(&self) -> &str {
        "AsOf"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.join.left, &self.join.right]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.join.schema
    }

    /// The time, then the join's condition.
    fn expressions(&self) -> Vec<Expr> {
        let mut exprs = vec![self.time.clone()];
        exprs.extend(self.join.filter.clone());
        exprs
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let left_width = self.join.left.schema().fields().len();
        let mut left_columns = Vec::new();
        let mut right_columns = Vec::new();
        for &column in output_columns {
            if column < left_width {
                left_columns.push(column);
            } else {
                right_columns.push(column - left_width);
            }
        }
        Some(vec![left_columns, right_columns])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} join as of {}", self.join.join_type, self.time)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        let incomplete = || Error::internal("a temporal join has lost a part");
        let [time, condition] = <[Expr; 2]>::try_from(exprs).map_err(|_| incomplete())?;
        let [left, mut right] = <[LogicalPlan; 2]>::try_from(inputs).map_err(|_| incomplete())?;
        // DataFusion pushes a filter that reads no column, such as a random sample, into every input. It must apply
        // only once, so the copy on the right is dropped.
        if let LogicalPlan::Filter(left_filter) = &left
            && let LogicalPlan::Filter(right_filter) = &right
            && left_filter.predicate == right_filter.predicate
            && right_filter.input == self.join.right
        {
            right = LogicalPlan::clone(&self.join.right);
        }
        Self::new([left, right], time.unalias(), self.join.join_type, condition.unalias())
    }
}
