//! Computes the keys of grouping sets in a projection below their aggregate.
//!
//! A key's name is how DataFusion prints it, and inside a set no alias can keep that name once a rule
//! rewrites the key.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection};

use crate::plan::exprs::all_columns;

/// Rewrites each aggregate with grouping sets so that all its keys are plain columns.
pub fn compute_grouping_keys_first(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Aggregate(aggregate) if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) => {
            rewrite_aggregate(aggregate)
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(rewritten?.data)
}

fn rewrite_aggregate(node: Aggregate) -> Result<Transformed<LogicalPlan>> {
    let keys = grouping_set_to_exprlist(&node.group_expr)?;
    let computed_keys: Vec<Expr> =
        keys.into_iter().filter(|key| key.try_as_col().is_none()).cloned().collect();
    if computed_keys.is_empty() {
        return Ok(Transformed::no(LogicalPlan::Aggregate(node)));
    }
    let key_to_column = |key: Expr| {
        if !computed_keys.contains(&key) {
            return Ok(Transformed::no(key));
        }
        let (table, name) = key.qualified_name();
        Ok(Transformed::yes(Expr::Column(Column::new(table, name))))
    };
    // The arguments of `GROUPING(…)` must stay equal to the keys.
    let rewrite_grouping_call = |expr: Expr| match &expr {
        Expr::AggregateFunction(call) if call.func.name() == "grouping" => expr.map_children(key_to_column),
        _ => Ok(Transformed::no(expr)),
    };

    let mut sets = Vec::new();
    for set in node.group_expr {
        sets.push(set.map_children(key_to_column)?.data);
    }
    let mut calls = Vec::new();
    for call in node.aggr_expr {
        let name = NamePreserver::new_for_projection().save(&call);
        calls.push(name.restore(call.transform_up(rewrite_grouping_call)?.data));
    }
    let mut input_columns = all_columns(node.input.schema());
    for key in computed_keys {
        let (table, name) = key.qualified_name();
        input_columns.push(key.alias_qualified(table, name));
    }
    let input = Arc::new(LogicalPlan::Projection(Projection::try_new(input_columns, node.input)?));
    Ok(Transformed::yes(LogicalPlan::Aggregate(Aggregate::try_new(input, sets, calls)?)))
}
