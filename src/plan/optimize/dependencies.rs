//! Removes the functional dependencies that DataFusion derives wrongly.
//!
//! By a dependency, its planner adds keys to `GROUP BY` and picks the frame of an `OVER`, and its rules drop a
//! `DISTINCT`, a grouping key or a sort key. It has three faults:
//!
//! - `UNNEST` repeats rows, and yet keeps the dependencies of its input.
//! - If some keys of an aggregate determine any column of its input, they are said to determine all its output.
//! - The keys that the planner adds go into every grouping set, also those sets that leave them out.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Dependency, FunctionalDependence, FunctionalDependencies, Result};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// A rule of DataFusion's that reads dependencies. Any rule that rebuilds a node derives the wrong ones again, so
/// they are removed just before this one looks.
#[derive(Debug)]
pub struct WithTrueDependencies<R>(pub R);

impl<R: OptimizerRule> OptimizerRule for WithTrueDependencies<R> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let takes_whole_plan = self.apply_order().is_none();
        if takes_whole_plan || matches!(plan, LogicalPlan::Distinct(_) | LogicalPlan::Sort(_)) {
            return self.0.rewrite(without_false_dependencies(plan)?, config);
        }
        self.0.rewrite(plan, config)
    }
}

pub fn without_false_dependencies(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(reset_from_faults_up(plan)?.data)
}

/// The rows of `plan` with no dependencies, as the input of a `GROUP BY` that has both plain keys and grouping sets.
#[cfg(feature = "sql")]
pub fn without_dependencies(plan: LogicalPlan) -> Result<LogicalPlan> {
    if plan.schema().functional_dependencies().is_empty() {
        return Ok(plan);
    }
    let columns = plan.schema().iter().map(Expr::from).collect();
    let projection = datafusion::logical_expr::Projection::try_new(columns, Arc::new(plan))?;
    reset(LogicalPlan::Projection(projection))
}

/// Resets the dependencies of each node that derives a false one, and of every node above it.
fn reset_from_faults_up(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let inputs_reset = plan.map_children(reset_from_faults_up)?;
    let derives_false_one = match &inputs_reset.data {
        LogicalPlan::Unnest(unnest) => !unnest.input.schema().functional_dependencies().is_empty(),
        LogicalPlan::Aggregate(aggregate) => overstates_dependency(aggregate),
        _ => false,
    };
    if inputs_reset.transformed || derives_false_one {
        return reset(inputs_reset.data).map(Transformed::yes);
    }
    Ok(inputs_reset)
}

/// Whether the source of one of the input's dependencies is among the keys, and does not determine all of them.
fn overstates_dependency(aggregate: &Aggregate) -> bool {
    let input = aggregate.input.schema();
    let key_names: Vec<String> =
        aggregate.group_expr.iter().map(|key| key.schema_name().to_string()).collect();
    let input_names = input.field_names();
    input.functional_dependencies().iter().any(|dependency| {
        let is_determined = |key: &Expr| {
            let mut positions =
                key.column_refs().into_iter().filter_map(|column| input.maybe_index_of_column(column));
            !key.is_volatile() && positions.all(|position| dependency.target_indices.contains(&position))
        };
        dependency.source_indices.iter().all(|source| key_names.contains(&input_names[*source]))
            && !aggregate.group_expr.iter().all(is_determined)
    })
}

/// Leaves a node only what holds for any input: that the keys of an aggregate are unique.
fn reset(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut dependencies = Vec::new();
    let schema = match &mut plan {
        LogicalPlan::Aggregate(aggregate) => {
            if !matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)]) {
                let keys = (0..aggregate.group_expr.len()).collect();
                let columns = (0..aggregate.schema.fields().len()).collect();
                dependencies
                    .push(FunctionalDependence::new(keys, columns, true).with_mode(Dependency::Single));
            }
            &mut aggregate.schema
        }
        LogicalPlan::Projection(node) => &mut node.schema,
        LogicalPlan::SubqueryAlias(node) => &mut node.schema,
        LogicalPlan::Join(node) => &mut node.schema,
        LogicalPlan::Window(node) => &mut node.schema,
        LogicalPlan::Unnest(node) => &mut node.schema,
        LogicalPlan::Union(node) => &mut node.schema,
        // The others use their input's schema, or were rebuilt from it.
        _ => return Ok(plan),
    };
    let dependencies = FunctionalDependencies::new(dependencies);
    *schema = Arc::new(schema.as_ref().clone().with_functional_dependencies(dependencies)?);
    Ok(plan)
}
