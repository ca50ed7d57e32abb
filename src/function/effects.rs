//! Finds the expressions that are random or can fail. The optimizer must not compute those on other rows, or more
//! often, than the query says.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use super::cast::cast_operand;
use super::definition::ScalarDefinition;
use super::types::{is_bytes, is_string};

/// Whether `predicate` holds for `expr` or for any expression within it.
pub fn any_subexpression(expr: &Expr, mut predicate: impl FnMut(&Expr) -> bool) -> bool {
    expr.exists(|node| Ok(predicate(node))).unwrap_or(false)
}

/// Whether `expr` draws a random value. A clock is volatile too, but it has one value for all rows that are computed
/// together.
pub fn is_random(expr: &Expr) -> bool {
    any_subexpression(expr, |node| match node {
        Expr::ScalarFunction(call) => matches!(call.name(), "rand" | "rand_integer" | "random" | "uuid"),
        _ => false,
    })
}

/// Whether `expr` has an operation that is known to fail on some ordinary values, such as a division by a
/// column or a cast of a string to a number.
pub fn can_fail(expr: &Expr, schema: &DFSchema) -> bool {
    can_fail_under(expr, &[], schema)
}

/// Whether `expr` can fail on a row that meets all of `conditions`.
pub fn can_fail_under(expr: &Expr, conditions: &[Expr], schema: &DFSchema) -> bool {
    any_subexpression(expr, |node| match node {
        Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, right: divisor, .. }) => {
            let is_float = divisor.get_type(schema).is_ok_and(|divisor_type| divisor_type.is_floating());
            !is_float && can_be_zero(divisor, conditions)
        }
        Expr::ScalarFunction(call) => match cast_operand(node) {
            Some(operand) => !call.name().starts_with("try_") && cast_may_parse(operand, node, schema),
            None => call_can_fail(call, conditions),
        },
        _ => false,
    })
}

/// Whether `expr` is a call of a function that is not sakia's own: a user's, or DataFusion's.
pub fn is_foreign_call(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else { return false };
    call.name() != "get_field"
        && ScalarDefinition::from_udf(&call.func).is_none()
        && cast_operand(expr).is_none()
}

/// Whether `cast` of `operand` may have to parse a string, either the operand or one nested in it.
fn cast_may_parse(operand: &Expr, cast: &Expr, schema: &DFSchema) -> bool {
    operand.get_type(schema).is_ok_and(|from| is_string(&from) || from.is_nested())
        && cast.get_type(schema).is_ok_and(|to| !is_string(&to) && !is_bytes(&to))
}

/// Whether the function of `call` can itself fail on a row that meets all of `conditions`.
fn call_can_fail(call: &ScalarFunction, conditions: &[Expr]) -> bool {
    let is_error_clause =
        |arg: &Expr| arg.as_literal().and_then(ScalarValue::try_as_str) == Some(Some("ERROR"));
    match (call.name(), &call.args[..]) {
        ("decimal_divide" | "decimal_remainder" | "remainder", [_, divisor]) => {
            can_be_zero(divisor, conditions)
        }
        (
            "element" | "from_base64" | "json" | "json_object_of" | "map_from_arrays" | "single_value_of",
            _,
        ) => true,
        // A computed key may be null.
        ("map_of", args) => args.iter().step_by(2).any(|key| key.as_literal().is_none()),
        ("json_value" | "json_query" | "json_exists", args @ [_, path, ..]) => {
            path.as_literal().is_none() || args.iter().any(is_error_clause)
        }
        // A computed length, character set or occurrence may be wrong.
        ("sha2" | "encode" | "decode", [_, last]) | ("instr", [_, _, _, last]) => last.as_literal().is_none(),
        // A computed pattern may not compile.
        (name, [_, pattern, ..]) if name.starts_with("regexp") => pattern.as_literal().is_none(),
        _ => false,
    }
}

/// Whether `divisor` can be zero in a row that meets all of `conditions`.
fn can_be_zero(divisor: &Expr, conditions: &[Expr]) -> bool {
    match divisor {
        Expr::Literal(..) => is_literal_zero(divisor),
        Expr::Cast(widening) => can_be_zero(&widening.expr, conditions),
        Expr::Case(case) if case.expr.is_none() => match (&case.when_then_expr[..], &case.else_expr) {
            // `NULLIF(d, 0)` has the form `CASE WHEN d = 0 THEN NULL ELSE d END`.
            ([(when, then)], Some(otherwise)) => {
                can_be_zero(then, conditions) || comparison_with_zero(when, otherwise) != Some(Operator::Eq)
            }
            _ => true,
        },
        _ => {
            let excludes_zero = |condition| {
                let comparison = comparison_with_zero(condition, divisor);
                matches!(comparison, Some(Operator::NotEq | Operator::Gt | Operator::Lt))
            };
            !conditions.iter().any(excludes_zero)
        }
    }
}

/// The operator of `condition`, if it has `value` on its left and zero on its right.
fn comparison_with_zero(condition: &Expr, value: &Expr) -> Option<Operator> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if **left == *value && is_literal_zero(right) => {
            Some(*op)
        }
        _ => None,
    }
}

fn is_literal_zero(expr: &Expr) -> bool {
    let Some(value) = expr.as_literal() else { return false };
    ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
}
