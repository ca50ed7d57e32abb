//! Finds the parentheses that change what an expression means, so that they can become part of its name.
//!
//! DataFusion identifies an expression by its name, which has no parentheses. Needless ones must stay out of
//! the name, since `SELECT a + 1` must still match `GROUP BY (a + 1)`.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

/// How tightly an operator binds, from the loosest to the tightest.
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
pub(super) fn regrouped_operands(expr: &mut Expr) -> Vec<&mut Expr> {
    let Some(outer) = precedence(expr) else { return Vec::new() };
    let mut regrouped = Vec::new();
    for (position, operand) in operands(expr).into_iter().enumerate() {
        let Some(inner) = parenthesized_precedence(operand) else { continue };
        // Operators associate to the left, so equal precedence changes nothing for the first operand.
        if inner < outer || (inner == outer && position > 0) {
            regrouped.push(operand);
        }
    }
    regrouped
}

/// The operands of an operator, from left to right. The members of an `IN` list do not count.
fn operands(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::BinaryOp { left, right, .. }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::Like { expr: left, pattern: right, .. }
        | Expr::SimilarTo { expr: left, pattern: right, .. } => vec![left, right],
        Expr::Between { expr, low, high, .. } => vec![expr, low, high],
        Expr::UnaryOp { expr, .. }
        | Expr::InList { expr, .. }
        | Expr::IsNull(expr)
        | Expr::IsNotNull(expr)
        | Expr::IsTrue(expr)
        | Expr::IsNotTrue(expr)
        | Expr::IsFalse(expr)
        | Expr::IsNotFalse(expr)
        | Expr::IsUnknown(expr)
        | Expr::IsNotUnknown(expr) => vec![expr],
        _ => Vec::new(),
    }
}

/// The precedence of the operator inside the parentheses, if `operand` is an operator in parentheses.
fn parenthesized_precedence(operand: &Expr) -> Option<Precedence> {
    let Expr::Nested(inner) = operand else { return None };
    precedence(inner).or_else(|| parenthesized_precedence(inner))
}

/// The precedence of the operator at the top of `expr`, if there is one.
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
