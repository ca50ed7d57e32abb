//! Expands comparisons of rows that are written field by field, such as `(a, b) = (1, 2)`.
//!
//! In SQL a null field makes these unknown. Arrow compares rows as whole values, in which null equals null.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
};

use super::chain::balanced_tree;
use crate::sql::ast::{binary, calls_one_of, not};

/// The comparison in terms of the fields, if `expr` compares such rows. `<>` is not expanded, because in
/// Flink it compares whole values.
pub(super) fn expand_row_comparison(expr: &Expr) -> Option<Expr> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, Or};
    let expanded = match expr {
        Expr::BinaryOp { left, op: Eq, right } => all_equal(&field_pairs(left, right)?),
        Expr::BinaryOp { left, op: op @ (Lt | LtEq | Gt | GtEq), right } => {
            compare_lexicographically(&field_pairs(left, right)?, op)
        }
        Expr::InList { expr, list, negated } if !list.is_empty() => {
            let mut equalities = Vec::new();
            for member in list {
                equalities.push(all_equal(&field_pairs(expr, member)?));
            }
            let any_equal = balanced_tree(equalities, &Or);
            if *negated { not(any_equal) } else { any_equal }
        }
        _ => return None,
    };
    Some(Expr::Nested(Box::new(expanded)))
}

/// The fields of two rows at one position.
struct FieldPair<'a> {
    left: &'a Expr,
    right: &'a Expr,
}

impl FieldPair<'_> {
    fn compare(&self, op: &BinaryOperator) -> Expr {
        binary(parenthesize(self.left.clone()), op.clone(), parenthesize(self.right.clone()))
    }
}

/// Parentheses keep an operand together in the name of an expression. A tuple already has its own.
fn parenthesize(operand: Expr) -> Expr {
    match operand {
        Expr::Tuple(_) => operand,
        other => Expr::Nested(Box::new(other)),
    }
}

/// Pairs up the fields of two rows. `None` unless both are written as rows of the same, nonzero width.
fn field_pairs<'a>(left: &'a Expr, right: &'a Expr) -> Option<Vec<FieldPair<'a>>> {
    let left = row_fields(left)?;
    let right = row_fields(right)?;
    if left.is_empty() || left.len() != right.len() {
        return None;
    }
    Some(left.into_iter().zip(right).map(|(left, right)| FieldPair { left, right }).collect())
}

/// The fields of `(a, b)` or `ROW(a, b)`, or `None` for any other expression.
pub(super) fn row_fields(row: &Expr) -> Option<Vec<&Expr>> {
    match row {
        Expr::Nested(inner) => row_fields(inner),
        Expr::Tuple(fields) => Some(fields.iter().collect()),
        Expr::Function(call) if calls_one_of(call, &["ROW"]) => {
            let FunctionArguments::List(list) = &call.args else { return None };
            let fields = list.args.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(field)) => Some(field),
                _ => None,
            });
            fields.collect()
        }
        _ => None,
    }
}

fn all_equal(pairs: &[FieldPair]) -> Expr {
    let equalities = pairs.iter().map(|pair| pair.compare(&BinaryOperator::Eq)).collect();
    balanced_tree(equalities, &BinaryOperator::And)
}

/// The first pair of fields that differ decides. Halving the pairs keeps the expression shallow.
fn compare_lexicographically(pairs: &[FieldPair], op: &BinaryOperator) -> Expr {
    if let [only] = pairs {
        return only.compare(op);
    }
    let is_less = matches!(op, BinaryOperator::Lt | BinaryOperator::LtEq);
    let strict_op = if is_less { BinaryOperator::Lt } else { BinaryOperator::Gt };
    let (front, back) = pairs.split_at(pairs.len() / 2);
    let front_decides = compare_lexicographically(front, &strict_op);
    let back_comparison = parenthesize(compare_lexicographically(back, op));
    let back_decides = binary(all_equal(front), BinaryOperator::And, back_comparison);
    binary(front_decides, BinaryOperator::Or, back_decides)
}
