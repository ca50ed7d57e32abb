//! The logical node of a join whose right side reads the columns of its left side.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, FunctionalDependencies, JoinType, Result};
use datafusion::logical_expr::{
    Expr, Filter, LogicalPlan, UserDefinedLogicalNodeCore, build_join_schema, exists, lit,
};

use super::extension::{equal_or_unordered, extension_plan};
use crate::Error;
use crate::function::subquery::{as_subquery, outer_reference_to};

/// Joins each row of `left` with the rows that `subquery` emits for it. Decorrelation replaces this node.
///
/// The node shows `subquery` as an `EXISTS` among its expressions, and not as an input. So every pass over a plan takes
/// it for what it is: a subquery whose outer references read the node's input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LateralJoinNode {
    pub left: LogicalPlan,
    pub subquery: Arc<LogicalPlan>,
    /// An inner join, or a left outer, semi or anti join.
    pub join_type: JoinType,
    schema: DFSchemaRef,
}

impl LateralJoinNode {
    /// Builds the plan of a lateral join. `condition` reads the columns of both sides as those of a join do.
    pub fn plan(
        left: LogicalPlan,
        subquery: LogicalPlan,
        join_type: JoinType,
        condition: Option<Expr>,
    ) -> Result<LogicalPlan> {
        let Some(condition) = condition.filter(|condition| *condition != lit(true)) else {
            return Ok(extension_plan(Self::new(left, Arc::new(subquery), join_type)?));
        };
        if join_type == JoinType::Inner {
            let pairs = extension_plan(Self::new(left, Arc::new(subquery), join_type)?);
            return Ok(LogicalPlan::Filter(Filter::try_new(condition, Arc::new(pairs))?));
        }
        // The condition decides which rows of `left` have a match, so it is a part of the subquery.
        let left_schemas = [left.schema().clone()];
        let correlated = condition.transform_up(|expr| {
            let reference = expr.try_as_col().and_then(|column| outer_reference_to(column, &left_schemas));
            Ok(reference.map_or(Transformed::no(expr), Transformed::yes))
        })?;
        let matches = LogicalPlan::Filter(Filter::try_new(correlated.data, Arc::new(subquery))?);
        Ok(extension_plan(Self::new(left, Arc::new(matches), join_type)?))
    }

    /// The node for a join with no condition.
    pub fn new(left: LogicalPlan, subquery: Arc<LogicalPlan>, join_type: JoinType) -> Result<Self> {
        // A key of the subquery is unique only among its rows for one row of `left`.
        let schema = build_join_schema(left.schema(), subquery.schema(), &join_type)?
            .with_functional_dependencies(FunctionalDependencies::empty())?;
        Ok(Self { left, subquery, join_type, schema: Arc::new(schema) })
    }
}

impl PartialOrd for LateralJoinNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        equal_or_unordered(self, other)
    }
}

impl UserDefinedLogicalNodeCore for LateralJoinNode {
    fn name(&self) -> &str {
        "LATERAL"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.left]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        vec![exists(self.subquery.clone())]
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} lateral join", self.join_type)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let Some(subquery) = exprs.first().and_then(as_subquery) else {
            return Err(Error::internal("a lateral join has lost its subquery").into());
        };
        Self::new(inputs.remove(0), subquery.subquery.clone(), self.join_type)
    }
}
