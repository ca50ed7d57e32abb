//! The logical node of `FOR SYSTEM_TIME AS OF`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, JoinConstraint, JoinType, NullEquality, Result as DfResult};
use datafusion::logical_expr::{Expr, Extension, Join, LogicalPlan, UserDefinedLogicalNodeCore};

use crate::{Error, Result};

/// Joins each row on the left with the table on the right as it was at that row's `time`.
///
/// No filter passes it: below it, one on the table would bring back a version that had been replaced.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TemporalJoinNode {
    /// Its whole condition is in its filter.
    pub join: Join,
    pub time: Expr,
}

/// The join that a node is, with or without `FOR SYSTEM_TIME AS OF`.
pub fn join_of(node: &LogicalPlan) -> Option<&Join> {
    match node {
        LogicalPlan::Join(join) => Some(join),
        LogicalPlan::Extension(extension) => {
            Some(&extension.node.as_any().downcast_ref::<TemporalJoinNode>()?.join)
        }
        _ => None,
    }
}

impl TemporalJoinNode {
    pub fn plan(
        [left, right]: [LogicalPlan; 2],
        time: Expr,
        kind: JoinType,
        condition: Expr,
    ) -> Result<LogicalPlan> {
        if !matches!(kind, JoinType::Inner | JoinType::Left) {
            let error = Error::unsupported("FOR SYSTEM_TIME AS OF in a join that is not inner or left");
            return Err(error.near("SYSTEM_TIME"));
        }
        let node = Self::new([left, right], time, kind, condition)?;
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }

    fn new(inputs: [LogicalPlan; 2], time: Expr, kind: JoinType, condition: Expr) -> DfResult<Self> {
        let [left, right] = inputs.map(Arc::new);
        let (on, nulls) = (JoinConstraint::On, NullEquality::NullEqualsNothing);
        Ok(Self {
            join: Join::try_new(left, right, Vec::new(), Some(condition), kind, on, nulls, false)?,
            time,
        })
    }
}

impl PartialOrd for TemporalJoinNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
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

    fn expressions(&self) -> Vec<Expr> {
        [&self.time].into_iter().chain(&self.join.filter).cloned().collect()
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let width = self.join.left.schema().fields().len();
        let (left, right): (Vec<_>, Vec<_>) = output_columns.iter().partition(|column| **column < width);
        Some(vec![left, right.into_iter().map(|column: usize| column - width).collect()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} join as of {}", self.join.join_type, self.time)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        let (Ok([time, condition]), Ok([left, mut right])) =
            (<[_; 2]>::try_from(exprs), <[_; 2]>::try_from(inputs))
        else {
            return Err(Error::internal("a temporal join has lost a part").into());
        };
        // A filter that reads no column, such as a random sample, is pushed into every input. Once is right.
        if let (LogicalPlan::Filter(a), LogicalPlan::Filter(b)) = (&left, &right)
            && a.predicate == b.predicate
            && b.input == self.join.right
        {
            right = LogicalPlan::clone(&self.join.right);
        }
        Self::new([left, right], time.unalias(), self.join.join_type, condition.unalias())
    }
}
