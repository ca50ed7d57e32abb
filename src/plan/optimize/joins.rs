//! Finds the keys of joins and orders the tables of a list, with DataFusion's rules.
//!
//! A DataFusion join has one flag that says whether nulls match in all its keys. Both rules move keys without
//! regard to that flag.

use std::collections::HashSet;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// Adds no key to a join whose keys match nulls. Lowering finds the equalities that stay in its filter.
#[derive(Debug)]
pub struct ExtractJoinKeys;

impl OptimizerRule for ExtractJoinKeys {
    fn name(&self) -> &str {
        "extract_join_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match &plan {
            LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull => {
                Ok(Transformed::no(plan))
            }
            _ => ExtractEquijoinPredicate::new().rewrite(plan, config),
        }
    }
}

/// Reorders inner joins so that as few as possible are cross joins.
#[derive(Debug)]
pub struct ReorderJoins;

impl OptimizerRule for ReorderJoins {
    fn name(&self) -> &str {
        "reorder_joins"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let prepared = plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
                Ok(Transformed::yes(LogicalPlan::Join(with_only_movable_keys(join))))
            }
            other => Ok(Transformed::no(other)),
        })?;
        prepared.transform_data(|plan| EliminateCrossJoin::new().rewrite(plan, config))
    }
}

/// Turns into filter terms the keys that match nulls, and those with a side that reads several tables. DataFusion
/// drops such a key if the new order has no join with those tables on one side.
fn with_only_movable_keys(mut join: Join) -> Join {
    let matches_nulls = join.null_equality == NullEquality::NullEqualsNull;
    let op = if matches_nulls { Operator::IsNotDistinctFrom } else { Operator::Eq };
    let unmovable = join.on.extract_if(.., |(left, right)| {
        matches_nulls || reads_several_tables(left) || reads_several_tables(right)
    });
    let terms = unmovable.map(|(left, right)| binary_expr(left, op, right));
    join.filter = conjunction(terms.chain(join.filter.take()));
    join.null_equality = NullEquality::NullEqualsNothing;
    join
}

fn reads_several_tables(key: &Expr) -> bool {
    let tables: HashSet<_> = key.column_refs().into_iter().map(|column| &column.relation).collect();
    tables.len() > 1
}
