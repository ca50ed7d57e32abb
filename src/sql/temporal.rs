//! Joins with `FOR SYSTEM_TIME AS OF`.

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast;

use super::fault::{SqlError, SqlResult};
use super::query::{FromRelation, SqlPlanner};
use crate::Error;
use crate::plan::logical::temporal::TemporalJoinNode;

/// `left JOIN right FOR SYSTEM_TIME AS OF time ON condition`. `time` is over the columns of `left`, and
/// the result has the columns of both.
pub fn join(
    planner: &mut SqlPlanner,
    left: &FromRelation,
    right: LogicalPlan,
    time: ast::Expr,
    kind: JoinType,
    condition: Option<Expr>,
) -> SqlResult<LogicalPlan> {
    let time = planner.expr(time, &left.scope)?;
    Ok(TemporalJoinNode::plan([left.plan.clone(), right], time, kind, condition.unwrap_or(lit(true)))?)
}

pub fn outside_join() -> SqlError {
    Error::invalid("FOR SYSTEM_TIME AS OF belongs to a table on the right of JOIN").near("SYSTEM_TIME").into()
}
