//! The passes that turn a logical expression into a physical one.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};

use super::field::with_parent_nulls;
use super::floats::with_canonical_operands;
use super::in_list::expand_computed_members;
use super::junction::with_junctions;
use super::switch::with_switches;
use super::usage::ExprUsage;
use crate::Result;

/// The physical expression that computes `expr` on batches of `schema`.
pub fn compile(expr: &Expr, schema: &DFSchema, usage: ExprUsage) -> Result<PhysicalExprRef> {
    let corrected = expr.clone().transform_up(|node| match node {
        Expr::InList(in_list) => Ok(expand_computed_members(in_list)),
        Expr::ScalarFunction(call) if call.name() == "get_field" => {
            with_parent_nulls(call, schema).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    })?;
    let canonical =
        corrected.data.transform_up(|node| with_canonical_operands(node, schema).map(Transformed::yes))?;
    let context = PhysicalPlanningContext::default();
    let physical = create_physical_expr(&canonical.data, schema, &ExecutionProps::new(), &context)?;
    let guarded = with_junctions(physical, usage)?;
    with_switches(guarded, schema.as_arrow())
}
