//! Tells which expressions may not be computed on other rows, or more often, than the query says.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use super::builtin::Definition;
use super::cast_operand;
use super::types::{is_bytes, is_text};

/// Whether `test` holds for `expr` or for any part of it.
pub fn any_subexpression(expr: &Expr, mut test: impl FnMut(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(false)
}

/// Whether `expr` draws a random value. A clock is volatile too, but it gives the same value to rows that
/// are computed together.
pub fn is_random(expr: &Expr) -> bool {
    any_subexpression(expr, |part| {
        matches!(part, Expr::ScalarFunction(call)
            if matches!(call.name(), "rand" | "rand_integer" | "random" | "uuid"))
    })
}

/// Whether `expr` has an operation that is known to fail on some ordinary values, such as a division by a
/// column or a cast of text to a number.
pub fn can_fail(expr: &Expr, schema: &DFSchema) -> bool {
    can_fail_under(expr, &[], schema)
}

/// Whether `expr` can fail on a row that meets all of `conditions`.
pub fn can_fail_under(expr: &Expr, conditions: &[Expr], schema: &DFSchema) -> bool {
    any_subexpression(expr, |part| match part {
        Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, right, .. }) => {
            let is_float = right.get_type(schema).is_ok_and(|divisor| divisor.is_floating());
            !is_float && can_be_zero(right, conditions)
        }
        Expr::ScalarFunction(call) => match cast_operand(part) {
            Some(operand) => !call.name().starts_with("try_") && parses_text(operand, part, schema),
            None => call_can_fail(call, conditions),
        },
        _ => false,
    })
}

/// Whether `expr` is a call of a function that is not sakia's own: the user's, or DataFusion's.
pub fn is_foreign_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() != "get_field")
        && Definition::called_by(expr).is_none()
        && cast_operand(expr).is_none()
}

fn parses_text(operand: &Expr, cast: &Expr, schema: &DFSchema) -> bool {
    operand.get_type(schema).is_ok_and(|from| is_text(&from) || from.is_nested())
        && cast.get_type(schema).is_ok_and(|to| !is_text(&to) && !is_bytes(&to))
}

fn call_can_fail(call: &ScalarFunction, conditions: &[Expr]) -> bool {
    let is_error_clause =
        |arg: &Expr| arg.as_literal().and_then(ScalarValue::try_as_str) == Some(Some("ERROR"));
    match (call.name(), &call.args[..]) {
        ("decimal_divide" | "decimal_remainder" | "remainder", [_, divisor]) => {
            can_be_zero(divisor, conditions)
        }
        ("element" | "from_base64" | "map_from_arrays", _) => true,
        ("map_of", args) => args.iter().step_by(2).any(|key| key.as_literal().is_none()),
        ("json_value" | "json_query" | "json_exists", args) => args.iter().any(is_error_clause),
        (name, [_, pattern, ..]) if name.starts_with("regexp") => pattern.as_literal().is_none(),
        _ => false,
    }
}

fn can_be_zero(divisor: &Expr, conditions: &[Expr]) -> bool {
    match divisor {
        Expr::Literal(..) => is_zero(divisor),
        Expr::Cast(widened) => can_be_zero(&widened.expr, conditions),
        // This is the form of `NULLIF(d, 0)`.
        Expr::Case(case) if case.expr.is_none() => match (&case.when_then_expr[..], &case.else_expr) {
            ([(when, then)], Some(otherwise)) => {
                can_be_zero(then, conditions) || comparison_with_zero(when, otherwise) != Some(Operator::Eq)
            }
            _ => true,
        },
        _ => !conditions.iter().any(|condition| {
            matches!(
                comparison_with_zero(condition, divisor),
                Some(Operator::NotEq | Operator::Gt | Operator::Lt)
            )
        }),
    }
}

/// The operator of `condition`, if it compares `value` with zero.
fn comparison_with_zero(condition: &Expr, value: &Expr) -> Option<Operator> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if **left == *value && is_zero(right) => Some(*op),
        _ => None,
    }
}

fn is_zero(expr: &Expr) -> bool {
    expr.as_literal()
        .is_some_and(|value| ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value))
}
