//! Finds the parentheses that change what an expression means, so that they can become part of its name.
//!
//! Needless ones are left out, since `SELECT a + 1` must still match `GROUP BY (a + 1)`.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Or,
    And,
    Not,
    Comparison,
    Other,
    Sum,
    Product,
}

/// The operands of `expr` that would group differently without their parentheses.
pub fn regrouped_operands(expr: &mut Expr) -> Vec<&mut Expr> {
    let Some(outer) = precedence(expr) else { return Vec::new() };
    let (first, later): (&mut Expr, Vec<&mut Expr>) = match expr {
        Expr::BinaryOp { left, right, .. }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::Like { expr: left, pattern: right, .. }
        | Expr::SimilarTo { expr: left, pattern: right, .. } => (&mut **left, vec![&mut **right]),
        Expr::Between { expr, low, high, .. } => (&mut **expr, vec![&mut **low, &mut **high]),
        Expr::UnaryOp { expr, .. }
        | Expr::InList { expr, .. }
        | Expr::IsNull(expr)
        | Expr::IsNotNull(expr)
        | Expr::IsTrue(expr)
        | Expr::IsNotTrue(expr)
        | Expr::IsFalse(expr)
        | Expr::IsNotFalse(expr)
        | Expr::IsUnknown(expr)
        | Expr::IsNotUnknown(expr) => (&mut **expr, Vec::new()),
        _ => return Vec::new(),
    };
    let mut regrouped = Vec::new();
    if enclosed_precedence(first).is_some_and(|inner| inner < outer) {
        regrouped.push(first);
    }
    for operand in later {
        if enclosed_precedence(operand).is_some_and(|inner| inner <= outer) {
            regrouped.push(operand);
        }
    }
    regrouped
}

/// The precedence of the operator in the parentheses, if `operand` has both.
fn enclosed_precedence(operand: &Expr) -> Option<Precedence> {
    let Expr::Nested(inner) = operand else { return None };
    precedence(inner).or_else(|| enclosed_precedence(inner))
}

fn precedence(expr: &Expr) -> Option<Precedence> {
    use BinaryOperator::*;
    Some(match expr {
        Expr::BinaryOp { op, .. } => match op {
            // This is the marker of a literal, a cast or a `CASE`.
            Custom(_) => return None,
            Or => Precedence::Or,
            And => Precedence::And,
            Eq | NotEq | Lt | LtEq | Gt | GtEq => Precedence::Comparison,
            Plus | Minus => Precedence::Sum,
            Multiply | Divide | Modulo => Precedence::Product,
            _ => Precedence::Other,
        },
        Expr::UnaryOp { op: UnaryOperator::Not, .. } => Precedence::Not,
        Expr::IsDistinctFrom(..)
        | Expr::IsNotDistinctFrom(..)
        | Expr::Like { .. }
        | Expr::SimilarTo { .. }
        | Expr::Between { .. }
        | Expr::InList { .. }
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsTrue(_)
        | Expr::IsNotTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsNotFalse(_)
        | Expr::IsUnknown(_)
        | Expr::IsNotUnknown(_) => Precedence::Comparison,
        _ => return None,
    })
}
