//! Rewrites the aggregates that are another aggregate with a scalar function around it. They so run wherever that
//! aggregate does, with its state: in windows, with `OVER` and over changelogs.

use datafusion::sql::planner::ContextProvider;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgumentClause,
    FunctionArguments, Ident, OrderByExpr, Spanned,
};

use super::special_forms::call_arguments_mut;
use crate::sql::ast::{
    binary, function_call, number_literal, parenthesized, plain_arguments, string_literal, uppercase_name,
};
use crate::{Error, Result};

/// The functions that a query can call although no registry has them.
pub const REWRITTEN_FUNCTIONS: [&str; 4] =
    ["approx_count_distinct", "json_arrayagg", "json_objectagg", "single_value"];

/// The expression that `call` stands for, or `None` if it is no such aggregate. A user's function keeps its meaning.
pub(super) fn expand_aggregate(call: &mut Function, functions: &dyn ContextProvider) -> Result<Option<Expr>> {
    let name = uppercase_name(&call.name);
    if name == "LISTAGG" {
        return Ok(expand_ordered_listagg(call));
    }
    let is_rewritten = matches!(name.as_str(), "APPROX_COUNT_DISTINCT" | "SINGLE_VALUE" | "$SUM0");
    if !is_rewritten
        || functions.get_function_meta(&name).is_some()
        || functions.get_aggregate_meta(&name).is_some()
    {
        return Ok(None);
    }
    let span = call.name.span();
    let arguments: Vec<Expr> = call_arguments_mut(call).map(|argument| argument.clone()).collect();
    Ok(Some(match (name.as_str(), &arguments[..]) {
        ("APPROX_COUNT_DISTINCT", [value]) => {
            if let FunctionArguments::List(list) = &mut call.args {
                list.duplicate_treatment = Some(DuplicateTreatment::Distinct);
            }
            parenthesized(with_clauses_of(call, "count", value.clone()))
        }
        ("SINGLE_VALUE", [value]) => {
            function_call("single_value_of", span, vec![with_clauses_of(call, "array_agg", value.clone())])
        }
        ("$SUM0", [value]) => function_call(
            "coalesce",
            span,
            vec![with_clauses_of(call, "sum", value.clone()), number_literal(0)],
        ),
        _ => {
            return Err(
                Error::invalid(format!("{name} takes 1 argument, not {}", arguments.len())).near(name)
            );
        }
    }))
}

/// A call of the aggregate `name` on `argument`, with the `DISTINCT`, `FILTER`, `OVER` and other clauses of `original`.
fn with_clauses_of(original: &Function, name: &str, argument: Expr) -> Expr {
    let mut call = original.clone();
    call.name = Ident::with_span(original.name.span(), name).into();
    if let FunctionArguments::List(list) = &mut call.args {
        list.args = vec![FunctionArg::Unnamed(argument.into())];
    }
    Expr::Function(call)
}

/// The keys of a call's `WITHIN GROUP (ORDER BY …)`, or of an `ORDER BY` among its arguments.
fn sort_keys(call: &Function) -> &[OrderByExpr] {
    match &call.args {
        FunctionArguments::List(list) if let [FunctionArgumentClause::OrderBy(keys)] = &list.clauses[..] => {
            keys
        }
        _ => &call.within_group,
    }
}

/// Rewrites a `LISTAGG` that has an order as `ARRAY_JOIN(ARRAY_AGG(value ORDER BY …), separator)`. With `OVER`, the
/// order would be ignored, so such a call stays and is refused.
fn expand_ordered_listagg(call: &Function) -> Option<Expr> {
    let keys = sort_keys(call).to_vec();
    if keys.is_empty() || call.over.is_some() {
        return None;
    }
    let mut ordered = Function { within_group: Vec::new(), filter: None, ..call.clone() };
    let FunctionArguments::List(list) = &mut ordered.args else { return None };
    list.clauses.clear();
    let duplicate_treatment = list.duplicate_treatment.take();
    let (value, separator) = match &plain_arguments(&ordered)?[..] {
        [value] => (value.clone(), string_literal(",")),
        [value, separator] => (value.clone(), separator.clone()),
        _ => return None,
    };
    if let FunctionArguments::List(list) = &mut ordered.args {
        list.clauses.push(FunctionArgumentClause::OrderBy(keys));
        list.duplicate_treatment = duplicate_treatment;
    }
    // A group of only nulls must give a null array, and so a null result.
    let mut filter = Expr::IsNotNull(Box::new(parenthesized(value.clone())));
    if let Some(own_filter) = &call.filter {
        filter = binary(parenthesized(*own_filter.clone()), BinaryOperator::And, filter);
    }
    ordered.filter = Some(Box::new(filter));
    let values = with_clauses_of(&ordered, "array_agg", value);
    Some(function_call("array_join", call.name.span(), vec![values, separator]))
}
