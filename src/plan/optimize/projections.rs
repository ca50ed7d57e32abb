//! Merges projections and flattens unions with DataFusion's rules, where those rules match columns correctly.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// The rule that drops the columns that nothing reads, and merges a projection with the one below it.
#[derive(Debug)]
pub struct PruneColumns;

impl OptimizerRule for PruneColumns {
    fn name(&self) -> &str {
        "prune_columns"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let plan = plan.transform_down(distinguish_equal_projections)?.data;
        OptimizeProjections::new().rewrite(plan, config)
    }
}

/// DataFusion drops one of two equal projections, so `a + 1 AS a`, applied twice, would add one. A second alias
/// makes the lower one differ.
fn distinguish_equal_projections(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Projection(mut upper) = node else { return Ok(Transformed::no(node)) };
    let mut lower = match upper.input.as_ref() {
        LogicalPlan::Projection(lower) if lower.expr == upper.expr => lower.clone(),
        _ => return Ok(Transformed::no(LogicalPlan::Projection(upper))),
    };
    for expr in &mut lower.expr {
        if let Expr::Alias(alias) = expr {
            let inner = Alias::new(std::mem::take(&mut *alias.expr), alias.relation.clone(), &alias.name);
            *alias.expr = Expr::Alias(inner);
        }
    }
    upper.input = Arc::new(LogicalPlan::Projection(lower));
    Ok(Transformed::yes(LogicalPlan::Projection(upper)))
}

/// The rule that merges nested unions into one.
#[derive(Debug)]
pub struct FlattenUnions;

impl OptimizerRule for FlattenUnions {
    fn name(&self) -> &str {
        "flatten_unions"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match below_distinct(&plan) {
            LogicalPlan::Union(union) if union.inputs.iter().any(|input| projects_renamed_union(input)) => {
                Ok(Transformed::no(plan))
            }
            _ => OptimizeUnions::new().rewrite(plan, config),
        }
    }
}

/// The input of `plan` if `plan` is a `DISTINCT`, and otherwise `plan` itself.
fn below_distinct(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Distinct(Distinct::All(input)) => input,
        other => other,
    }
}

/// Whether `plan` is a projection of a union whose inputs name their columns differently. DataFusion copies the
/// projection onto each input, where it reads columns by name and not by position.
fn projects_renamed_union(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(projection) = below_distinct(plan) else { return false };
    let LogicalPlan::Union(union) = projection.input.as_ref() else { return false };
    let column_names = |plan: &LogicalPlan| -> Vec<String> {
        plan.schema().fields().iter().map(|field| field.name().clone()).collect()
    };
    union.inputs.iter().any(|input| column_names(input) != column_names(&projection.input))
}
