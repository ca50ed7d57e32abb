//! Builds and inspects the expressions of `sqlparser`'s abstract syntax tree.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, UnaryOperator, Value,
};
use datafusion::sql::sqlparser::tokenizer::Span;

/// The call `name(args…)`. Errors about the call point at `span`.
pub fn function_call(name: &str, span: Span, args: Vec<Expr>) -> Expr {
    let args = args.into_iter().map(|arg| FunctionArg::Unnamed(arg.into())).collect();
    let list = FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() };
    Expr::Function(Function {
        name: Ident::with_span(span, name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(list),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// `left op right`
pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

/// `(expr)`
pub fn parenthesized(expr: Expr) -> Expr {
    Expr::Nested(Box::new(expr))
}

/// `NOT condition`
pub fn not(condition: Expr) -> Expr {
    Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(condition) }
}

/// `CAST(value AS data_type)`
pub fn cast(value: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(value), data_type, array: false, format: None }
}

pub fn string_literal(string: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(string.into()))
}

/// A string literal that errors locate at `span`.
pub fn string_literal_at(string: String, span: Span) -> Expr {
    Expr::Value(Value::SingleQuotedString(string).with_span(span))
}

pub fn number_literal(number: u64) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

pub fn null_literal() -> Expr {
    Expr::value(Value::Null)
}

/// Moves an expression out of its tree, and leaves `NULL` in its place.
pub fn take_expr(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, null_literal())
}

/// Whether a chain of `op` can be regrouped without changing its result.
pub fn is_associative(op: &BinaryOperator) -> bool {
    matches!(op, BinaryOperator::And | BinaryOperator::Or | BinaryOperator::StringConcat)
}

/// Whether `expr` is a scalar subquery, an `EXISTS` or an `IN` with a subquery.
pub fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. })
}

/// The identifiers of a dotted name such as `a.b.c`.
pub fn name_parts(name: &ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

/// A function's name in capitals, without quotes.
pub fn uppercase_name(name: &ObjectName) -> String {
    let parts: Vec<String> = name_parts(name).iter().map(|part| part.value.to_uppercase()).collect();
    parts.join(".")
}

/// Whether `call` calls one of `names`, unquoted and in any letter case.
pub fn calls_one_of(call: &Function, names: &[&str]) -> bool {
    let called = call.name.to_string();
    names.iter().any(|name| name.eq_ignore_ascii_case(&called))
}

/// The arguments of `expr`, if it is a plain call of `name`, such as `DESCRIPTOR(ts)`.
pub fn arguments_if_call_of(expr: &Expr, name: &str) -> Option<Vec<Expr>> {
    match expr {
        Expr::Function(call) if uppercase_name(&call.name) == name => plain_arguments(call),
        _ => None,
    }
}

/// The arguments of a plain call. `None` if an argument is named or is `*`, or if the arguments come
/// with a clause such as `DISTINCT`, `FILTER` or `OVER`.
pub fn plain_arguments(call: &Function) -> Option<Vec<Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let is_plain = list.clauses.is_empty()
        && list.duplicate_treatment.is_none()
        && call.over.is_none()
        && call.filter.is_none();
    let plain_value = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) if is_plain => Some(value.clone()),
        _ => None,
    };
    list.args.iter().map(plain_value).collect()
}

/// For a visitor's method: ends the walk over a tree if `result` is an error.
pub fn stop_on_error<E>(result: Result<(), E>) -> ControlFlow<E> {
    match result {
        Ok(()) => ControlFlow::Continue(()),
        Err(error) => ControlFlow::Break(error),
    }
}

/// The result of a walk over a tree that an error may have ended.
pub fn walk_result<E>(walk: ControlFlow<E>) -> Result<(), E> {
    match walk {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(error),
    }
}
