//! The clauses of a call that DataFusion's planner would parse and then ignore.

use datafusion::sql::planner::ContextProvider;
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, NamedWindowDefinition, NamedWindowExpr, NullTreatment, Spanned, WindowSpec,
};

use super::syntax::{call, is_one_of, null, text};
use crate::{Error, Result};

/// Refuses a clause that has no meaning for the function that is called.
pub(super) fn check(function: &Function, functions: &dyn ContextProvider) -> Result<()> {
    let name = function.name.0.last().and_then(|part| part.as_ident()).map_or("", |name| &name.value);
    let is_scalar = functions.get_function_meta(name).is_some();
    let is_aggregate = !is_scalar && functions.get_aggregate_meta(name).is_some();
    if !is_scalar && !is_aggregate && functions.get_window_meta(name).is_none() {
        return Ok(());
    }
    let list = match &function.args {
        FunctionArguments::List(list) => Some(list),
        _ => None,
    };
    let is_distinct = list.is_some_and(|list| list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
    let is_ordered = list.is_some_and(|list| {
        list.clauses.iter().any(|clause| matches!(clause, FunctionArgumentClause::OrderBy(_)))
    });
    let skips_nulls_always = || {
        functions.get_aggregate_meta(name).is_some_and(|aggregate| !aggregate.supports_null_handling_clause())
    };
    let clause = match null_treatment(function) {
        Some(NullTreatment::IgnoreNulls) if is_scalar => "IGNORE NULLS",
        Some(NullTreatment::RespectNulls)
            if is_scalar || (!is_one_of(function, &["NTH_VALUE"]) && skips_nulls_always()) =>
        {
            "RESPECT NULLS"
        }
        _ if is_distinct && !is_aggregate => "DISTINCT",
        _ if function.filter.is_some() && !is_aggregate => "FILTER",
        _ if is_ordered && is_scalar => "ORDER BY",
        _ if !function.within_group.is_empty() && is_scalar => "WITHIN GROUP",
        _ if function.over.is_some() && is_scalar => "OVER",
        _ => return Ok(()),
    };
    let error = Error::invalid(format!("{} does not take {clause}", name.to_uppercase()));
    Err(error.near(name).help(format!("leave out {clause}")))
}

/// The clause may stand inside the parentheses or after them.
fn null_treatment(function: &Function) -> Option<NullTreatment> {
    let FunctionArguments::List(list) = &function.args else { return function.null_treatment };
    let inside = list.clauses.iter().find_map(|clause| match clause {
        FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => Some(*treatment),
        _ => None,
    });
    inside.or(function.null_treatment)
}

/// `FIRST_VALUE` and `LAST_VALUE` skip nulls. With `RESPECT NULLS` they pick among rows of one field, which
/// are never null, and the result is that field.
pub(super) fn respecting_nulls(mut function: Function) -> Expr {
    if is_one_of(&function, &["FIRST_VALUE", "LAST_VALUE"])
        && null_treatment(&function) == Some(NullTreatment::RespectNulls)
        && let FunctionArguments::List(list) = &mut function.args
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))] = &mut list.args[..]
    {
        let span = function.name.span();
        *value = call("row", span, vec![std::mem::replace(value, null())]);
        list.clauses.retain(|clause| !matches!(clause, FunctionArgumentClause::IgnoreOrRespectNulls(_)));
        function.null_treatment = None;
        return call("get_field", span, vec![Expr::Function(function), text("EXPR$0")]);
    }
    Expr::Function(function)
}

/// Spells out each window of a `WINDOW` clause that builds on an earlier one.
pub(super) fn resolve_definitions(definitions: &mut [NamedWindowDefinition]) -> Result<()> {
    for position in 0..definitions.len() {
        let (earlier, rest) = definitions.split_at_mut(position);
        match &mut rest[0].1 {
            NamedWindowExpr::WindowSpec(window) => inherit(window, earlier)?,
            NamedWindowExpr::NamedWindow(name) => {
                let window = defined(name, earlier)?.clone();
                rest[0].1 = NamedWindowExpr::WindowSpec(window);
            }
        }
    }
    Ok(())
}

/// For a window such as `(w ORDER BY t)`: copies the clauses of `w` into it.
pub(super) fn inherit(window: &mut WindowSpec, definitions: &[NamedWindowDefinition]) -> Result<()> {
    let Some(name) = window.window_name.take() else { return Ok(()) };
    let base = defined(&name, definitions)?;
    let clauses = [
        ("PARTITION BY", !window.partition_by.is_empty() && !base.partition_by.is_empty()),
        ("ORDER BY", !window.order_by.is_empty() && !base.order_by.is_empty()),
        ("frame", window.window_frame.is_some() && base.window_frame.is_some()),
    ];
    if let Some((clause, _)) = clauses.iter().find(|(_, is_in_both)| *is_in_both) {
        let error = Error::invalid(format!("the window {name} already has its {clause}"));
        return Err(error.near(&name.value).help("a window that builds on another can only add clauses"));
    }
    window.partition_by.extend_from_slice(&base.partition_by);
    window.order_by.extend_from_slice(&base.order_by);
    if window.window_frame.is_none() {
        window.window_frame.clone_from(&base.window_frame);
    }
    Ok(())
}

fn defined<'a>(name: &Ident, definitions: &'a [NamedWindowDefinition]) -> Result<&'a WindowSpec> {
    match definitions.iter().find(|definition| definition.0.value == name.value) {
        Some(NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(window))) => Ok(window),
        _ => Err(Error::invalid(format!("unknown window '{}'", name.value))
            .near(&name.value)
            .help("define it in the WINDOW clause, before any window that builds on it")),
    }
}
