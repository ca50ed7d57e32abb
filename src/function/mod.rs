//! Flink's functions and typing rules, on top of DataFusion's.

mod aggregate;
mod analyzer;
mod builtin;
mod calendar;
mod call;
mod cast;
mod effects;
mod evaluate;
#[cfg(test)]
mod fuzz_tests;
mod identity;
mod marker;
mod memo;
pub mod pattern;
mod renamed;
mod scalar;
mod storable;
pub mod subquery;
pub mod types;
pub mod typing;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};
use datafusion::optimizer::AnalyzerRule;

#[allow(unused_imports)]
pub use aggregate::{
    Extreme, Retraction, aggregate_functions, aggregate_properties, built_in_aggregate, built_in_name,
    float_min_max_accumulator,
};
use builtin::Definition;
pub use cast::cast_operand;
pub use effects::{any_subexpression, can_fail, can_fail_under, is_foreign_call, is_random};
pub use evaluate::{
    ExprUsage, canonical_join_key, compile, guard_with_condition, with_canonical_operands,
    with_compiled_arguments,
};
pub use identity::{calls_built_in, is_variance};
pub use marker::ExprMarker;
use renamed::Renamed;
use scalar::interval::{SHIFT, nanos_of};
pub use storable::storable_fields;

/// The name of the function that gives a row's own watermark. The planner replaces its calls.
pub const CURRENT_WATERMARK: &str = "current_watermark";
/// The name of the function whose column is processing time.
pub const PROCTIME: &str = "proctime";

/// Every scalar function: Flink's, and DataFusion's wherever Flink has none of that name.
pub fn scalar_functions(zone: &Arc<str>) -> Vec<Arc<ScalarUDF>> {
    let taken: HashSet<_> = scalar::all().map(|definition| definition.name).collect();
    let mut functions: Vec<_> = scalar::all().map(|definition| Arc::new(definition.udf(zone))).collect();
    for theirs in SessionStateDefaults::default_scalar_functions() {
        let names = || [theirs.name()].into_iter().chain(theirs.aliases().iter().map(String::as_str));
        if names().any(|name| taken.contains(name)) {
            let free = names().filter(|name| !taken.contains(name));
            functions.extend(
                free.map(|name| Arc::new(Renamed { name: name.into(), function: theirs.clone() }.into())),
            );
        } else {
            functions.push(theirs);
        }
    }
    functions
}

/// The rules that coerce the types of a plan and give its casts and operators Flink's results.
pub fn analyzer_rules(zone: &Arc<str>) -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    // Flink's rule goes first to settle the types, and again last for the casts that DataFusion's add.
    let flinks: Arc<dyn AnalyzerRule + Send + Sync> = Arc::new(analyzer::FlinkTypes(zone.clone()));
    let theirs = datafusion::optimizer::Analyzer::new().rules;
    [flinks.clone()].into_iter().chain(theirs).chain([flinks]).collect()
}

/// Whether an aggregate must see all its rows in the order in which they arrive, so that it is not computed by slices.
/// A user's function of one of these names counts too: that is never wrong, and its checkpoints hold no slices.
pub fn depends_on_order(function: &AggregateUDF) -> bool {
    matches!(
        function.name(),
        "first_value" | "last_value" | "nth_value" | "array_agg" | "string_agg" | "listagg"
    )
}

/// For a time plus or minus constant day-time intervals: the time, and the nanoseconds added in all.
pub fn split_constant_shift(expr: &Expr) -> Option<(&Expr, i64)> {
    let (definition, [time, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _)]) =
        Definition::called_by(expr)?
    else {
        return None;
    };
    if *definition != SHIFT || interval.months != 0 {
        return None;
    }
    let (time, earlier) = split_constant_shift(time).unwrap_or((time, 0));
    Some((time, (nanos_of(*interval) + i128::from(earlier)).try_into().ok()?))
}
