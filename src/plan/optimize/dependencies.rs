//! Removes the functional dependencies that DataFusion derives wrongly.
//!
//! DataFusion's planner uses a dependency to add keys to `GROUP BY` and to pick the frame of an `OVER`, and its rules
//! use one to drop a `DISTINCT`, a grouping key or a sort key. Its derivation has three faults:
//!
//! - `UNNEST` repeats rows, and yet keeps the dependencies of its input.
//! - If some keys of an aggregate determine any column of its input, they are said to determine all its output.
//! - The keys that the planner adds go into every grouping set, also those sets that leave them out.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Dependency, FunctionalDependence, FunctionalDependencies, Result};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// Wraps a rule of DataFusion's that reads dependencies. Any rule that rebuilds a node derives the false ones again,
/// so they are removed just before the wrapped rule runs.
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

/// Resets the dependencies of each node of `plan` that derives a false one, and of every node above it.
pub fn without_false_dependencies(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(reset_false_dependencies(plan)?.data)
}

/// The rows of `plan` with no dependencies, as the input of a `GROUP BY` that has both plain keys and grouping sets.
#[cfg(feature = "sql")]
pub fn without_dependencies(plan: LogicalPlan) -> Result<LogicalPlan> {
    use datafusion::logical_expr::Projection;

    use crate::plan::exprs::all_columns;

    if plan.schema().functional_dependencies().is_empty() {
        return Ok(plan);
    }
    let projection = Projection::try_new(all_columns(plan.schema()), Arc::new(plan))?;
    reset_dependencies(LogicalPlan::Projection(projection))
}

fn reset_false_dependencies(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let with_inputs_reset = plan.map_children(reset_false_dependencies)?;
    let derives_false_dependency = match &with_inputs_reset.data {
        LogicalPlan::Unnest(unnest) => !unnest.input.schema().functional_dependencies().is_empty(),
        LogicalPlan::Aggregate(aggregate) => overstates_dependency(aggregate),
        _ => false,
    };
    if with_inputs_reset.transformed || derives_false_dependency {
        return reset_dependencies(with_inputs_reset.data).map(Transformed::yes);
    }
    Ok(with_inputs_reset)
}

/// Whether the source columns of one of the input's dependencies are among the keys, and do not determine all the keys.
fn overstates_dependency(aggregate: &Aggregate) -> bool {
    let input_schema = aggregate.input.schema();
    let input_names = input_schema.field_names();
    let key_names: Vec<String> =
        aggregate.group_expr.iter().map(|key| key.schema_name().to_string()).collect();
    input_schema.functional_dependencies().iter().any(|dependency| {
        let is_determined = |key: &Expr| {
            let mut key_columns =
                key.column_refs().into_iter().filter_map(|column| input_schema.maybe_index_of_column(column));
            !key.is_volatile() && key_columns.all(|column| dependency.target_indices.contains(&column))
        };
        let sources_are_keys =
            dependency.source_indices.iter().all(|source| key_names.contains(&input_names[*source]));
        sources_are_keys && !aggregate.group_expr.iter().all(is_determined)
    })
}

/// Leaves the top node of `plan` only the dependency that holds for any input: the keys of an aggregate are unique.
fn reset_dependencies(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut dependencies = Vec::new();
    let schema = match &mut plan {
        LogicalPlan::Aggregate(aggregate) => {
            if !matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)]) {
                let keys = (0..aggregate.group_expr.len()).collect();
                let columns = (0..aggregate.schema.fields().len()).collect();
                let is_nullable = true;
                let unique_keys = FunctionalDependence::new(keys, columns, is_nullable);
                dependencies.push(unique_keys.with_mode(Dependency::Single));
            }
            &mut aggregate.schema
        }
        LogicalPlan::Projection(node) => &mut node.schema,
        LogicalPlan::SubqueryAlias(node) => &mut node.schema,
        LogicalPlan::Join(node) => &mut node.schema,
        LogicalPlan::Window(node) => &mut node.schema,
        LogicalPlan::Unnest(node) => &mut node.schema,
        LogicalPlan::Union(node) => &mut node.schema,
        // The other nodes use their input's schema, or were rebuilt from it.
        _ => return Ok(plan),
    };
    let dependencies = FunctionalDependencies::new(dependencies);
    *schema = Arc::new(schema.as_ref().clone().with_functional_dependencies(dependencies)?);
    Ok(plan)
}
