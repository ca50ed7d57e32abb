//! Extracts the keys of joins and reorders cross joins, with DataFusion's rules.
//!
//! A DataFusion join has one flag that says whether nulls match in all its keys. Both rules move keys without
//! regard to that flag.

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Join, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::plan::logical::join::key_operator;
use crate::state::checkpoint::PlanVersion;

/// The rule that turns the equalities in a join's filter into keys. It adds no key to a join whose keys match nulls:
/// lowering finds the equalities that stay in such a filter.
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

/// The rule that reorders inner joins so that as few as possible are cross joins.
#[derive(Debug)]
pub struct ReorderJoins {
    /// Plan version 1 turns unmovable keys into filter terms only where reordering would lose one.
    pub version: PlanVersion,
}

impl OptimizerRule for ReorderJoins {
    fn name(&self) -> &str {
        "reorder_joins"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if !self.version.always_protects_join_keys() {
            // A key that has been a filter term comes last among its join's keys, which changes the join's state.
            let reordered = EliminateCrossJoin::new().rewrite(plan.clone(), config)?;
            if unmovable_equalities(&reordered.data)? == unmovable_equalities(&plan)? {
                return Ok(reordered);
            }
        }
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
    let op = key_operator(&join);
    let unmovable = join.on.extract_if(.., |(left, right)| is_unmovable(left, op, right));
    let terms = unmovable.map(|(left, right)| binary_expr(left, op, right));
    join.filter = conjunction(terms.chain(join.filter.take()));
    join.null_equality = NullEquality::NullEqualsNothing;
    join
}

/// The unmovable equalities in all the keys and filters of `plan`, each printed both ways round, and sorted.
fn unmovable_equalities(plan: &LogicalPlan) -> Result<Vec<String>> {
    let mut equalities = Vec::new();
    let mut add = |left: &Expr, op: Operator, right: &Expr| {
        if is_unmovable(left, op, right) {
            equalities.push(format!("{left} {op} {right}"));
            equalities.push(format!("{right} {op} {left}"));
        }
    };
    plan.apply_with_subqueries(|node| {
        let condition = match node {
            LogicalPlan::Filter(filter) => Some(&filter.predicate),
            LogicalPlan::Join(join) => {
                for (left, right) in &join.on {
                    add(left, key_operator(join), right);
                }
                join.filter.as_ref()
            }
            _ => None,
        };
        let Some(condition) = condition else { return Ok(TreeNodeRecursion::Continue) };
        for term in split_conjunction(condition) {
            if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term {
                add(left, *op, right);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    equalities.sort_unstable();
    Ok(equalities)
}

/// Whether `left op right` is an equality that reordering could lose or change, if it were a join key.
fn is_unmovable(left: &Expr, op: Operator, right: &Expr) -> bool {
    match op {
        Operator::IsNotDistinctFrom => true,
        Operator::Eq => reads_several_tables(left) || reads_several_tables(right),
        _ => false,
    }
}

fn reads_several_tables(key: &Expr) -> bool {
    let tables: HashSet<_> = key.column_refs().into_iter().map(|column| &column.relation).collect();
    tables.len() > 1
}
