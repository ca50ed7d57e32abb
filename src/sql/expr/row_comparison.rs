//! Spells out comparisons of rows that are written field by field, such as `(a, b) = (1, 2)`.
//!
//! A null field makes these unknown. Arrow compares rows as whole values, in which null equals null.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator,
};

use super::chain::balanced;
use super::syntax::is_one_of;

/// The comparison in terms of the fields, if `expr` is such a comparison. `<>` is left as it is, because in
/// Flink it compares whole values.
pub(super) fn by_fields(expr: &Expr) -> Option<Expr> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, Or};
    let spelt_out = match expr {
        Expr::BinaryOp { left, op: Eq, right } => equal(&field_pairs(left, right)?),
        Expr::BinaryOp { left, op: op @ (Lt | LtEq | Gt | GtEq), right } => {
            ordered(&field_pairs(left, right)?, op)
        }
        Expr::InList { expr, list, negated } if !list.is_empty() => {
            let tests =
                list.iter().map(|item| Some(equal(&field_pairs(expr, item)?))).collect::<Option<_>>()?;
            let any = balanced(tests, &Or);
            if *negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(any) } } else { any }
        }
        _ => return None,
    };
    Some(Expr::Nested(Box::new(spelt_out)))
}

/// The fields of two rows at one position.
struct FieldPair<'a> {
    left: &'a Expr,
    right: &'a Expr,
}

impl FieldPair<'_> {
    fn compared(&self, op: &BinaryOperator) -> Expr {
        Expr::BinaryOp {
            left: enclosed(self.left.clone()),
            op: op.clone(),
            right: enclosed(self.right.clone()),
        }
    }
}

/// Parentheses keep an operand together in the name of an expression. A row has its own.
fn enclosed(operand: Expr) -> Box<Expr> {
    match operand {
        Expr::Tuple(_) => Box::new(operand),
        other => Box::new(Expr::Nested(Box::new(other))),
    }
}

/// At least one pair, if both are written as rows of one width.
fn field_pairs<'a>(left: &'a Expr, right: &'a Expr) -> Option<Vec<FieldPair<'a>>> {
    let left = fields(left)?;
    let right = fields(right)?;
    if left.is_empty() || left.len() != right.len() {
        return None;
    }
    Some(left.into_iter().zip(right).map(|(left, right)| FieldPair { left, right }).collect())
}

fn fields(row: &Expr) -> Option<Vec<&Expr>> {
    match row {
        Expr::Nested(inner) => fields(inner),
        Expr::Tuple(fields) => Some(fields.iter().collect()),
        Expr::Function(function) if is_one_of(function, &["ROW"]) => {
            let FunctionArguments::List(list) = &function.args else { return None };
            let fields = list.args.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(field)) => Some(field),
                _ => None,
            });
            fields.collect()
        }
        _ => None,
    }
}

fn equal(pairs: &[FieldPair]) -> Expr {
    balanced(pairs.iter().map(|pair| pair.compared(&BinaryOperator::Eq)).collect(), &BinaryOperator::And)
}

/// The first fields that differ decide. Halving the pairs keeps the expression shallow.
fn ordered(pairs: &[FieldPair], op: &BinaryOperator) -> Expr {
    if let [only] = pairs {
        return only.compared(op);
    }
    let is_less = matches!(op, BinaryOperator::Lt | BinaryOperator::LtEq);
    let strict = if is_less { BinaryOperator::Lt } else { BinaryOperator::Gt };
    let (front, back) = pairs.split_at(pairs.len() / 2);
    let back_decides = balanced(vec![equal(front), *enclosed(ordered(back, op))], &BinaryOperator::And);
    balanced(vec![ordered(front, &strict), back_decides], &BinaryOperator::Or)
}
