//! Turns logical expressions into physical ones. DataFusion builds them, and the parts that it would compute
//! wrongly or slowly are replaced.

mod argument;
mod field;
mod floats;
mod junction;
mod switch;

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

pub use argument::{guard_with_condition, with_compiled_arguments};
pub use floats::{canonical_join_key, with_canonical_operands};

use crate::Result;

type Formula = Arc<dyn PhysicalExpr>;

/// What the result of an expression is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExprUsage {
    Value,
    /// It selects rows, so null and false have the same effect.
    Condition,
}

pub fn compile(expr: &Expr, schema: &DFSchema, usage: ExprUsage) -> Result<Formula> {
    let mended = expr.clone().transform_up(|part| match part {
        Expr::InList(list) => Ok(with_members_compared(list)),
        Expr::ScalarFunction(call) if call.name() == "get_field" => {
            field::with_parent_nulls(call, schema).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    })?;
    let mended =
        mended.data.transform_up(|part| with_canonical_operands(part, schema).map(Transformed::yes))?;
    let context = PhysicalPlanningContext::default();
    let planned = create_physical_expr(&mended.data, schema, &ExecutionProps::new(), &context)?;
    switch::with_switches(junction::with_guards(planned, usage)?, schema.as_arrow())
}

/// Leaves only literals in an `IN` list, and compares the other members with `=`.
///
/// DataFusion computes the members on an empty batch and takes a scalar result for a constant. A `CASE` gives
/// one there, whatever columns it reads.
fn with_members_compared(list: InList) -> Transformed<Expr> {
    let is_literal = |member: &Expr| member.as_literal().is_some();
    // A random value must not be drawn again for each member.
    if list.list.iter().all(is_literal) || super::is_random(&list.expr) {
        return Transformed::no(Expr::InList(list));
    }
    let value = *list.expr;
    let (literals, computed): (Vec<_>, Vec<_>) = list.list.into_iter().partition(is_literal);
    let mut tests = Vec::new();
    if !literals.is_empty() {
        tests.push(value.clone().in_list(literals, false));
    }
    tests.extend(computed.into_iter().map(|member| value.clone().eq(member)));
    let found = balanced_or(tests);
    Transformed::yes(if list.negated { !found } else { found })
}

/// `tests` is not empty. A balanced tree keeps a long list from overflowing the stack.
fn balanced_or(mut tests: Vec<Expr>) -> Expr {
    if tests.len() == 1 {
        return tests.remove(0);
    }
    let second_half = tests.split_off(tests.len() / 2);
    balanced_or(tests).or(balanced_or(second_half))
}
