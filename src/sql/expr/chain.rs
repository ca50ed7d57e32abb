//! Makes long chains of one associative operator, such as `a OR b OR c …`, shallow.
//!
//! DataFusion works out an expression's type, and for a call also its name, from the leaves each time
//! that it is asked. So planning costs the square or the cube of an expression's depth.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use datafusion::sql::sqlparser::tokenizer::Span;

use crate::sql::ast::{binary, function_call, is_associative};

/// A chain of up to this many operands is left as it is, so that a `GROUP BY` key can match its start.
const MAX_UNCHANGED_OPERANDS: usize = 16;

/// Turns a long chain of `AND` or `OR` into a balanced tree, and one of `||` into a call of `concat`. The
/// operands keep their order. Any other expression is returned unchanged.
pub(super) fn flatten_long_chain(expr: Expr) -> Expr {
    let op = match &expr {
        Expr::BinaryOp { op, .. } if is_associative(op) && is_long_chain(&expr, op) => op.clone(),
        _ => return expr,
    };
    let operands = into_operands(expr, &op);
    if op == BinaryOperator::StringConcat {
        function_call("concat", Span::empty(), operands)
    } else {
        balanced_tree(operands, &op)
    }
}

fn is_long_chain(mut expr: &Expr, chain_op: &BinaryOperator) -> bool {
    for _ in 0..MAX_UNCHANGED_OPERANDS {
        match expr {
            Expr::BinaryOp { left, op, .. } if op == chain_op => expr = left,
            _ => return false,
        }
    }
    true
}

/// The operands of a left-deep chain of `chain_op`, from left to right.
fn into_operands(mut expr: Expr, chain_op: &BinaryOperator) -> Vec<Expr> {
    let mut operands = Vec::new();
    loop {
        match expr {
            Expr::BinaryOp { left, op, right } if op == *chain_op => {
                operands.push(*right);
                expr = *left;
            }
            first => {
                operands.push(first);
                operands.reverse();
                return operands;
            }
        }
    }
}

/// Joins `operands`, of which there must be at least one, by `op` in a tree of the least depth.
pub(super) fn balanced_tree(mut operands: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if operands.len() == 1 {
        return operands.remove(0);
    }
    let right_half = operands.split_off(operands.len() / 2);
    binary(balanced_tree(operands, op), op.clone(), balanced_tree(right_half, op))
}
