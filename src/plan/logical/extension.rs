//! What all the extension nodes have in common: how they enter and leave a `LogicalPlan`, and how they answer the
//! optimizer.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Extension, LogicalPlan, UserDefinedLogicalNodeCore};

/// Wraps an extension node in a plan.
pub fn extension_plan(node: impl UserDefinedLogicalNodeCore) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(node) })
}

/// The top node of `plan`, if it is an extension node of the type `N`.
pub fn as_extension<N: UserDefinedLogicalNodeCore>(plan: &LogicalPlan) -> Option<&N> {
    let LogicalPlan::Extension(extension) = plan else { return None };
    extension.node.as_any().downcast_ref()
}

/// The `partial_cmp` that DataFusion requires, for a node that has no order: only equal nodes are comparable.
pub fn equal_or_unordered<N: PartialEq>(left: &N, right: &N) -> Option<Ordering> {
    if left == right { Some(Ordering::Equal) } else { None }
}

/// The names of all the columns of `schema`. A node returns them to keep filters from moving below it.
pub fn all_column_names(schema: &DFSchema) -> HashSet<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

/// For a node that appends columns to those of `input`: the ones among `output_columns` that come from the input.
pub fn columns_from_input(input: &LogicalPlan, output_columns: &[usize]) -> Vec<usize> {
    let input_width = input.schema().fields().len();
    output_columns.iter().copied().filter(|column| *column < input_width).collect()
}
