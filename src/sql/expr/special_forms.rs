//! Turns SQL's special function syntax, such as `EXTRACT(unit FROM x)`, into ordinary calls and casts.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CeilFloorKind, DataType, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, Spanned, TypedString,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::clauses::rewrite_respect_nulls;
use super::types::literal_precision;
use crate::sql::ast::{
    binary, calls_one_of, cast, function_call, number_literal, string_literal, string_literal_at,
};

/// The plain call or cast that `expr` stands for. An expression with no special form is returned unchanged.
pub(super) fn desugar(expr: Expr) -> Expr {
    match expr {
        Expr::Floor { expr, field } => rounding_call("floor", *expr, field),
        Expr::Ceil { expr, field } => rounding_call("ceil", *expr, field),
        Expr::Extract { field, expr, .. } => {
            function_call("extract", expr.span(), vec![string_literal(field.to_string()), *expr])
        }
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let span = expr.span();
            let mut arguments = vec![*expr, substring_from.map_or(number_literal(1), |from| *from)];
            if let Some(length) = substring_for {
                arguments.push(*length);
            }
            function_call("substring", span, arguments)
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            let span = expr.span();
            let mut arguments = vec![*expr, *overlay_what, *overlay_from];
            if let Some(length) = overlay_for {
                arguments.push(*length);
            }
            function_call("overlay", span, arguments)
        }
        Expr::TypedString(literal) => typed_literal_as_cast(literal),
        Expr::BinaryOp { left, op: BinaryOperator::Overlaps, right } => match (*left, *right) {
            (Expr::Tuple(left), Expr::Tuple(right)) if left.len() == 2 && right.len() == 2 => {
                function_call("periods_overlap", Span::empty(), [left, right].concat())
            }
            (left, right) => binary(left, BinaryOperator::Overlaps, right),
        },
        Expr::BinaryOp { left, op, right } => binary(tuple_as_row(*left), op, tuple_as_row(*right)),
        Expr::IsDistinctFrom(left, right) => {
            Expr::IsDistinctFrom(Box::new(tuple_as_row(*left)), Box::new(tuple_as_row(*right)))
        }
        Expr::IsNotDistinctFrom(left, right) => {
            Expr::IsNotDistinctFrom(Box::new(tuple_as_row(*left)), Box::new(tuple_as_row(*right)))
        }
        Expr::InList { expr, list, negated } => Expr::InList {
            expr: Box::new(tuple_as_row(*expr)),
            list: list.into_iter().map(tuple_as_row).collect(),
            negated,
        },
        Expr::Function(mut call) => {
            quote_time_unit(&mut call);
            // Flink lists `TRANSLATE` under this name.
            if calls_one_of(&call, &["TRANSLATE3"]) {
                call.name = Ident::with_span(call.name.span(), "translate").into();
            }
            rewrite_respect_nulls(call)
        }
        other => other,
    }
}

/// The call for `FLOOR(value)`, `FLOOR(value TO unit)` or `FLOOR(value, scale)`, or the same for `CEIL`.
fn rounding_call(name: &str, value: Expr, kind: CeilFloorKind) -> Expr {
    let span = value.span();
    let arguments = match kind {
        CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => vec![value],
        CeilFloorKind::DateTimeField(unit) => vec![value, string_literal(unit.to_string())],
        CeilFloorKind::Scale(scale) => vec![value, Expr::value(scale)],
    };
    function_call(name, span, arguments)
}

/// The cast for a literal such as `DATE '2024-01-31'`. A time or timestamp with no declared precision has
/// as many fractional digits as the literal.
fn typed_literal_as_cast(mut literal: TypedString) -> Expr {
    if let DataType::Timestamp(precision @ None, _) | DataType::Time(precision @ None, _) =
        &mut literal.data_type
    {
        let string = literal.value.clone().into_string().unwrap_or_default();
        *precision = Some(literal_precision(&string));
    }
    cast(Expr::Value(literal.value), literal.data_type)
}

/// Turns `(a, b)` into `ROW(a, b)`. Only for operands: elsewhere such a list may be one of grouping keys.
fn tuple_as_row(operand: Expr) -> Expr {
    match operand {
        Expr::Tuple(fields) => function_call("row", Span::empty(), fields),
        other => other,
    }
}

/// Makes a string of the unit in `TIMESTAMPADD(MINUTE, …)` and `TIMESTAMPDIFF(MINUTE, …)`, which would
/// otherwise be read as a column.
fn quote_time_unit(call: &mut Function) {
    if calls_one_of(call, &["TIMESTAMPADD", "TIMESTAMPDIFF"])
        && let Some(first) = call_arguments_mut(call).next()
        && let Expr::Identifier(unit) = first
    {
        *first = string_literal_at(unit.value.to_uppercase(), unit.span);
    }
}

/// The expressions among the arguments of `call`, named or not.
pub(super) fn call_arguments_mut(call: &mut Function) -> impl Iterator<Item = &mut Expr> {
    let arguments = match &mut call.args {
        FunctionArguments::List(list) => list.args.as_mut_slice(),
        _ => &mut [],
    };
    arguments.iter_mut().filter_map(argument_value_mut)
}

/// The expression of one argument, or `None` if the argument is `*`.
pub(super) fn argument_value_mut(argument: &mut FunctionArg) -> Option<&mut Expr> {
    let (FunctionArg::Named { arg, .. } | FunctionArg::ExprNamed { arg, .. } | FunctionArg::Unnamed(arg)) =
        argument;
    match arg {
        FunctionArgExpr::Expr(expr) => Some(expr),
        _ => None,
    }
}
