//! `IN` with members that are not literals.
//!
//! DataFusion computes the members on an empty batch, and takes one with a scalar result for a constant. A `CASE`
//! has a scalar result there, whatever columns it reads.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::InList;

use crate::function::effects::is_random;

/// Leaves only the literals in an `IN` list, and compares the other members with `=`.
pub(super) fn expand_computed_members(in_list: InList) -> Transformed<Expr> {
    let is_literal = |member: &Expr| member.as_literal().is_some();
    // A random value must not be drawn again for each member.
    if in_list.list.iter().all(is_literal) || is_random(&in_list.expr) {
        return Transformed::no(Expr::InList(in_list));
    }
    let value = *in_list.expr;
    let (literals, computed): (Vec<_>, Vec<_>) = in_list.list.into_iter().partition(is_literal);
    let mut tests = Vec::new();
    if !literals.is_empty() {
        tests.push(value.clone().in_list(literals, false));
    }
    tests.extend(computed.into_iter().map(|member| value.clone().eq(member)));
    let is_member = balanced_or(tests);
    Transformed::yes(if in_list.negated { !is_member } else { is_member })
}

/// Joins one or more `tests` with `OR`. A balanced tree keeps a long list from overflowing the stack.
fn balanced_or(mut tests: Vec<Expr>) -> Expr {
    if tests.len() == 1 {
        return tests.remove(0);
    }
    let second_half = tests.split_off(tests.len() / 2);
    balanced_or(tests).or(balanced_or(second_half))
}
