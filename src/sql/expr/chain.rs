//! Makes long chains of one associative operator shallow.
//!
//! DataFusion works out an expression's type, and for a call also its name, from the leaves each time
//! that it is asked. So planning costs the square or the cube of an expression's depth.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::syntax::call;

/// A chain up to this long keeps its shape, so that a `GROUP BY` key can match the start of one.
const SHORT: usize = 16;

pub fn is_associative(op: &BinaryOperator) -> bool {
    matches!(op, BinaryOperator::And | BinaryOperator::Or | BinaryOperator::StringConcat)
}

/// The operands keep their order.
pub fn shallow(mut expr: Expr) -> Expr {
    let op = match &expr {
        Expr::BinaryOp { op, .. } if is_associative(op) => op.clone(),
        _ => return expr,
    };
    let links = std::iter::successors(Some(&expr), |link| match link {
        Expr::BinaryOp { left, op: own, .. } if *own == op => Some(left),
        _ => None,
    });
    if links.take(SHORT + 1).count() <= SHORT {
        return expr;
    }
    let mut operands = Vec::new();
    let first = loop {
        match expr {
            Expr::BinaryOp { left, op: own, right } if own == op => {
                operands.push(*right);
                expr = *left;
            }
            first => break first,
        }
    };
    operands.push(first);
    operands.reverse();
    if op == BinaryOperator::StringConcat {
        call("concat", Span::empty(), operands)
    } else {
        balanced(operands, &op)
    }
}

/// `operands` is not empty.
pub(super) fn balanced(mut operands: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if operands.len() == 1 {
        return operands.remove(0);
    }
    let right = Box::new(balanced(operands.split_off(operands.len() / 2), op));
    Expr::BinaryOp { left: Box::new(balanced(operands, op)), op: op.clone(), right }
}
