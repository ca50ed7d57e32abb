//! Plans `LATERAL` subqueries, which read the tables before them in `FROM`.

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use datafusion::sql::sqlparser::ast::{FunctionArg, FunctionArgExpr, TableFactor, TableWithJoins};

use super::planner::SqlPlanner;
use super::scope::NameScope;
use crate::Error;
use crate::function::subquery::outer_columns;
use crate::plan::logical::lateral::LateralJoinNode;
use crate::sql::ast::uppercase_name;
use crate::sql::error::SqlResult;

impl SqlPlanner<'_> {
    /// Runs `plan_right`, which plans the right side of a join. If that side `is_lateral`, the columns of `left` are
    /// visible to it as those of an enclosing query.
    pub(super) fn with_left_side<T>(
        &mut self,
        left: &NameScope,
        is_lateral: bool,
        plan_right: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer_scopes = self.visible.scopes.len();
        if is_lateral {
            self.visible.scopes.push(left.clone());
        }
        let right = plan_right(self);
        self.visible.scopes.truncate(outer_scopes);
        right
    }
}

/// Rewrites each `LATERAL UNNEST(…)` among the tables of `item` as `UNNEST(…)`, which is lateral anyway.
pub fn drop_lateral_before_unnest(item: &mut TableWithJoins) {
    let joined = item.joins.iter_mut().map(|join| &mut join.relation);
    for table in std::iter::once(&mut item.relation).chain(joined) {
        let TableFactor::Function { name, args, alias, with_ordinality, .. } = table else { continue };
        let plain_value = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
            _ => None,
        };
        if uppercase_name(name) == "UNNEST"
            && let Some(array_exprs) = args.iter().map(plain_value).collect()
        {
            *table = TableFactor::UNNEST {
                alias: alias.take(),
                array_exprs,
                with_offset: false,
                with_offset_alias: None,
                with_ordinality: *with_ordinality,
            };
        }
    }
}

/// Whether `table` is a `LATERAL` subquery, or a join in parentheses that has one.
pub fn is_lateral(table: &TableFactor) -> bool {
    match table {
        TableFactor::Derived { lateral, .. } => *lateral,
        TableFactor::NestedJoin { table_with_joins, .. } => has_lateral(table_with_joins),
        _ => false,
    }
}

/// Whether one of the joined tables of `item` [is lateral](is_lateral).
pub fn has_lateral(item: &TableWithJoins) -> bool {
    is_lateral(&item.relation) || item.joins.iter().any(|join| is_lateral(&join.relation))
}

/// Whether `right`, which was planned with the columns of `left` visible, reads one of them.
pub fn reads_left_side(left: &LogicalPlan, right: &LogicalPlan) -> SqlResult<bool> {
    Ok(outer_columns(right)?.iter().any(|column| left.schema().has_column(column)))
}

/// Plans a join whose right side reads the columns of its left side.
pub fn plan_lateral_join(
    left: LogicalPlan,
    right: LogicalPlan,
    join_type: JoinType,
    condition: Option<Expr>,
) -> SqlResult<LogicalPlan> {
    if !matches!(join_type, JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti) {
        let error = Error::invalid("in a right or full join, a LATERAL subquery cannot read the left side");
        return Err(error.near("LATERAL").help("use an inner or a left join").into());
    }
    Ok(LateralJoinNode::plan(left, right, join_type, condition)?)
}
